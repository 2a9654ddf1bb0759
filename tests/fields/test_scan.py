"""A large map is scanned in tiles and strips, against the same scan of all its pixels at once."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gammapy_nn.fields import filters
from gammapy_nn.fields.background import map_run
from gammapy_nn.fields.filters import Candidate, Filter
from gammapy_nn.fields.model import Model
from gammapy_nn.fields.search import Search
from tests.fields.test_engine import noise_cube
from tests.seeds import seed


def started(cube, blobs):
    for x, y in blobs:
        cube.counts += (
            40 * Filter(1.5).at(cube.xy[:, 0] - x, cube.xy[:, 1] - y)
        ).round() * cube.mask
    search, fit = Search.start(Model([map_run(cube, "smooth")]))
    return search.scanner, fit


@settings(max_examples=6)
@given(st.integers(0, 1000), st.lists(st.tuples(*2 * [st.floats(18, 42)]), max_size=3))
def test_tiles_have_the_peaks_of_the_whole(number, blobs):
    scanner, fit = started(noise_cube(number, n=60, planes=2), blobs)

    def peaks():
        found = scanner.candidates(fit, free=False)
        return {(p.shape, p.x, p.y, c.n_cells): p.sigma for c in found for p in (c, *c.lesser)}

    whole = peaks()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(filters, "TILE", 20)
        assert peaks() == pytest.approx(whole, abs=1e-5)


def test_strips_give_the_sums_over_all_pixels():
    scanner, fit = started(noise_cube(seed(), n=200, planes=2), [])
    shapes = Filter(1.0), Filter(3, ring=9), Filter(5, ratio=10, angle=1.4), Filter(60, power=6)
    trials = [Candidate(70, y, shape) for shape in shapes for y in (3, 82, 160)]
    cube = fit.model.runs[0].cube
    information = (cube.response**2 * cube.mask / fit.model.expected(fit.model.runs[0])).sum(0)
    exact = torch.stack([trial.profile(cube.xy) ** 2 @ information for trial in trials])
    assert scanner.profiled_scores(trials, fit)[1].tolist() == pytest.approx(exact.tolist())
