"""Several sources."""

import numpy as np
import pytest
from astropy import units as u
from gammapy.datasets import MapDataset

from gammapy_nn import EnsembleSeparationEstimator as Estimator
from gammapy_nn.simulation import MockCube
from tests.seeds import seed
from tests.sky import TARGET, blob, circle, total, wobble_runs

HARD, SOFT = blob(6e-11, 2.0, 0.12, -0.12, "hard"), blob(3e-11, 3.0, 0.12, 0.12, "soft")


def stacked(*models):
    truth = wobble_runs().with_sky(list(models)).truth
    return MockCube(truth[0].source + truth[2].source, truth[0].background + truth[2].background)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_sources": 2},
        {"n_sources": "auto"},
        {"anchors": [circle(0.1, model.position) for model in (HARD, SOFT)]},
    ],
    ids=["two", "auto", "anchors"],
)
def test_overlapping_sources_are_told_apart_by_their_spectra(settings):
    result = Estimator(n_members=3, **settings).run(stacked(HARD, SOFT).sample(seed()))
    assert len(result.sources) == 2
    for part, model in zip(result.sources, (HARD, SOFT), strict=True):
        assert abs(part.counts - total(stacked(model).source)) < 3 * part.counts_err
        assert part.position.separation(model.position) < 0.05 * u.deg
    assert sum(part.counts for part in result.sources) == pytest.approx(result.source_counts)
    assert len(result.plot_sources().axes) >= 3


@pytest.mark.parametrize("n", [0, 1, 3])
def test_auto_counts_sources(n):
    models = [blob(east=0.9 * (i - 1), name=str(i)) for i in range(n)]
    assert (
        len(Estimator(n_members=1, n_sources="auto").run(stacked(*models).sample(seed())).sources)
        == n
    )


def test_point_source_on_wide_emission_of_the_same_spectrum():
    models = blob(1.5e-10, sigma=0.55, name="wide"), blob(1e-11, sigma=0.01, east=0.5, name="point")
    mock = stacked(*models)
    dataset = MapDataset(counts=mock.sample(seed()), background=mock.background)
    result = Estimator(n_members=1, n_sources="auto").run(dataset)
    assert len(result.sources) == 2
    assert abs(result.source_counts - total(mock.source)) < 3 * result.source_counts_err
    assert result.sources[1].position.separation(models[1].position) < 0.04 * u.deg


def test_source_that_shrinks_with_energy_keeps_its_total():
    mock = stacked(blob(5e-11))
    radius = mock.source.geom.to_image().separation(TARGET).deg
    images = np.exp(-0.5 * (radius / np.geomspace(0.35, 0.08, 6)[:, None, None]) ** 2)
    mock.source.data = images * (mock.source.data.sum((1, 2)) / images.sum((1, 2)))[:, None, None]
    result = Estimator(n_members=3, n_sources="auto").run(mock.sample(seed()))
    assert len(result.sources) == 1
    assert result.source_counts == pytest.approx(total(mock.source), rel=0.1)
