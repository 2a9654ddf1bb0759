import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pyirf.spectral import PowerLaw

from gammapy_nn.reco.binning import bin_index, energy_edges
from gammapy_nn.reco.lookup import LookupTable
from gammapy_nn.reco.metrics.selection import spectrum_weights
from gammapy_nn.reco.statistics import weighted_quantile
from tests.seeds import generator


def test_bins():
    edges = energy_edges(150 * u.GeV, 10 * u.TeV, per_decade=1)
    assert_allclose(edges, [0.1, 1, 10] * u.TeV)
    found = bin_index([50, 500, 1000, 10_000, np.nan] * u.GeV, edges)
    assert found.tolist() == [-1, 0, 1, 1, -1]


@given(st.lists(st.floats(-1e6, 1e6), min_size=1), st.floats(0, 1))
def test_equal_weights_give_numpys_quantile(data, level):
    found = weighted_quantile(np.array(data), level, np.full(len(data), 0.3))
    assert_allclose(found, np.quantile(data, level, method="hazen"), atol=1e-6)


def test_negative_weights_subtract_a_background():
    rng = generator()
    data = np.r_[rng.normal(size=20_000), rng.uniform(-5, 15, 40_000)]
    weights = np.r_[np.ones(40_000), -np.ones(20_000)]
    # The upper one scatters the most, by 0.023.
    assert_allclose(weighted_quantile(data, [0.16, 0.5, 0.84], weights), [-1, 0, 1], atol=0.1)


@pytest.mark.parametrize("target", [3, -3, PowerLaw(1 / u.Unit("TeV cm2 s"), -3)], ids=str)
def test_spectrum_weights(target):
    weights = spectrum_weights(Table({"true_energy": [100, 1000, np.nan] * u.GeV}), target, 2)
    assert_allclose(weights / weights[1], [10, 1, 0])


def test_lookup_table_finds_the_mean_and_the_spread():
    rng = generator()
    points = rng.uniform(size=(40_000, 2))
    value = np.sin(5 * points[:, 0]) + rng.normal(size=len(points)) * (0.2 + points[:, 1])
    mean, spread = LookupTable.from_images(points, value)(np.array([[0.3, 0.2], [0.8, 0.7]]))
    # Smoothing moves the means by 0.04. They scatter by 0.024, and the spreads by 3%.
    assert_allclose(mean, np.sin([1.5, 4]), atol=0.14)
    assert_allclose(spread, [0.4, 0.9], rtol=0.13)
