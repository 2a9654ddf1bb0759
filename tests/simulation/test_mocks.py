"""Mock cubes and observations."""

import numpy as np
import pytest
from gammapy.maps import Map

from gammapy_nn.estimators import relative_difference
from gammapy_nn.simulation import dark_matter_cube, shape_cube, toy_cube
from tests.sky import GEOM, total, wobble_events, wobble_runs


def test_toy_is_the_papers(cases_data):
    path = next(cases_data.glob("toy*"))
    for name in ("source", "background"):
        assert relative_difference(getattr(toy_cube(), name), Map.read(path, name.upper())) < 0.1


def test_dark_matter_ends_at_the_particles_mass(gammapy_data):
    mock = dark_matter_cube(npix=10)
    energy, source = mock.source.geom.axes[0].center.value, mock.source.data
    assert source[energy > 1.6].sum() < 1e-3 * source.sum()
    assert source.sum(0).max() == pytest.approx(mock.background.data.sum(0).mean())
    assert np.unravel_index(source.sum(0).argmax(), (10, 10)) in [(4, 4), (4, 5), (5, 4), (5, 5)]


def test_shapes_have_the_significance_asked_for():
    assert shape_cube("shell", 12, falling=True).aperture_significance() == pytest.approx(12)


def test_events_and_binned_runs_agree():
    counts = Map.from_geom(GEOM)
    for events in (observation.events for observation in wobble_events()):
        counts.fill_events(events.select_row_subset(events.table["MC_ID"] > 0))
    assert abs(total(counts) - wobble_runs().source_counts) < 4 * total(counts) ** 0.5
