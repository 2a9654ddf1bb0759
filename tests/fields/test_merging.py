"""A fit on merged pixels, against the same fit on all of them."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gammapy_nn import EnsembleSeparationEstimator
from gammapy_nn.fields import diffuse, merging
from gammapy_nn.fields.background import map_run
from gammapy_nn.fields.components import new_component
from gammapy_nn.fields.merging import exact_loss, merged
from gammapy_nn.fields.model import Model
from gammapy_nn.fields.source import Energies, Source
from gammapy_nn.simulation import shape_cube
from tests.fields.test_engine import noise_cube
from tests.seeds import seed


@settings(max_examples=8)
@given(st.integers(0, 1000), st.floats(0.7, 3), st.floats(3, 7))
def test_cells_keep_the_sums_and_spare_a_sharp_source(number, width, log_counts):
    cube = noise_cube(number, n=100, planes=2)
    component = new_component(10**log_counts, 41.3, 57.8, width, 0, cube.xy)
    source = Source.start(Energies.of([cube]), component, 0.0)
    whole = Model([map_run(cube, "smooth")], [source])
    model = merged(whole)
    (run,), cells = model.runs, model.runs[0].cube.cells
    assert len(cells.pixels) < 0.3 * len(cube.xy)
    assert_allclose(run.cube.counts.sum(1), cube.counts.sum(1))
    assert_allclose(exact_loss(model), (whole.loss(), 0), atol=1e-9)
    assert_allclose(cube.mask[:, cells.pixels[cells.index]], cube.mask)
    core = (cube.xy - cube.xy.new_tensor([41.3, 57.8])).norm(dim=1) < 1.5 * width
    assert torch.bincount(cells.index)[cells.index[core]].double().mean() < 1.5


@pytest.mark.parametrize(
    ("shape", "sigma", "counts"), [("point", 150, 1e4), ("disk", 30, 1e7), ("disk", 0, 1e8)]
)
def test_separation_is_that_of_all_pixels(shape, sigma, counts, monkeypatch):
    data = shape_cube(shape, sigma, True, counts, npix=96, n_energy=3, random_state=seed(2)).sample(
        seed()
    )
    monkeypatch.setattr(diffuse, "FAINT", 0.0)  # two members that draw their shapes would scatter
    quick = EnsembleSeparationEstimator(n_members=2).run(data)
    monkeypatch.setattr(merging, "N_CELLS", 10**6)
    slow = EnsembleSeparationEstimator(n_members=2).run(data)
    assert quick.accepted == slow.accepted == (sigma > 0)
    assert quick.ts == pytest.approx(slow.ts, rel=0.1)
    for name, part in slow.components.items():
        other = quick.components[name]
        assert abs(other.counts - part.counts) <= part.counts_err
        assert other.counts_err == pytest.approx(part.counts_err, rel=0.15)
        if (bright := part.image.data > 0.02 * part.image.data.max()).any():
            error = part.image_err.data[bright]
            assert np.std((other.image.data - part.image.data)[bright] / error) < 0.7
            assert np.median(other.image_err.data[bright] / error) == pytest.approx(1, abs=0.15)
