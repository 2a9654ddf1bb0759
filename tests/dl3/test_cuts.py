import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gammapy_nn.dl3 import Cuts
from tests.dl3 import toy

EDGES = [0.1, 1, 10] * u.TeV


def middle(cuts):
    return (cuts.energy_edges[:-1] >= 0.3 * u.TeV) & (cuts.energy_edges[1:] <= 50 * u.TeV)


def test_efficiency_cuts_are_the_known_quantiles(cuts):
    # Over 40 seeds, a bin's cuts scatter by up to 0.012 and 2.2%. The ten bins are independent.
    assert_allclose(cuts.gh_cut[middle(cuts)], 0.3, atol=4 * 0.012)
    assert cuts.gh_cut[middle(cuts)].mean() == pytest.approx(0.3, abs=4 * 0.012 / np.sqrt(10))
    radius = toy.BLUR * np.sqrt(-2 * np.log(1 - 0.68))
    assert_allclose(cuts.theta_cut[middle(cuts)].value, radius, rtol=4 * 0.022)
    assert cuts.theta_cut[middle(cuts)].value.mean() == pytest.approx(
        radius, 4 * 0.022 / np.sqrt(10)
    )


def test_a_bin_with_few_events_gets_no_fill_value(cuts):
    assert np.isnan(cuts.gh_cut[[0, -1]]).all() and np.isnan(cuts.theta_cut[[0, -1]]).all()
    events = Table({"reco_energy": cuts.energy_edges[:1] * 1.1, "gh_score": [1.0]})
    assert not cuts.passes(events).any()


def test_fixed_cuts_and_multiplicity(gammas):
    cuts = Cuts.optimize(gammas, gh_cut=0.5, theta_cut="6 arcmin", min_multiplicity=3)
    assert_allclose(cuts.theta_cut[middle(cuts)].value, 0.1)
    error = np.sqrt(0.25 * 0.75 / len(gammas.events))
    assert cuts.passes(gammas.events).mean() == pytest.approx(0.25, abs=4 * error)


def test_sensitivity_cuts_tighten_where_the_background_is_high():
    gammas = toy.monte_carlo(10_000, obs_id=4)
    protons = toy.monte_carlo(10_000, obs_id=5, hadrons=True, cone=2.5)
    cuts = Cuts.optimize(gammas, protons, method="sensitivity", bins_per_decade=2, livetime="1 h")
    share = 1 - cuts.gh_cut
    low, high = np.searchsorted(cuts.energy_edges.value, [0.5, 50]) - 1
    # The best Q is at 0.75, and is 10% lower at the loosest cut of 0.95. Over 40 seeds the shares
    # are 0.76 +- 0.06 and 0.948 +- 0.015.
    assert 0.5 < share[low] < 0.93 and share[high] > 0.885
    left = protons.events["reco_energy"][cuts.passes(protons.events)]
    assert np.histogram(left, cuts.energy_edges.value)[0][low : high + 1].min() >= 10


@given(st.floats(allow_nan=True), st.floats(allow_nan=True), st.booleans())
def test_only_valid_events_inside_the_bins_pass(energy, score, flag):
    events = Table({"reco_energy": [energy] * u.TeV, "gh_score": [score], "gh_is_valid": [flag]})
    expected = flag and 0.1 <= energy <= 10 and score >= (0.2 if energy < 1 else 0.6)
    assert Cuts(EDGES, [0.2, 0.6]).passes(events)[0] == expected


def test_round_trip(cuts):
    again = Cuts.from_hdu(cuts.to_hdu())
    assert_array_equal(again.gh_cut, cuts.gh_cut)
    assert_array_equal(again.theta_cut, cuts.theta_cut)
    assert_array_equal(again.energy_edges, cuts.energy_edges)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gh_efficiency": 80}, "gh_efficiency"),
        ({"theta_max": 0.2}, "needs a number and a unit"),
        ({"gh_eficiency": 0.5}, "did you mean 'gh_efficiency'"),
        ({"gh_cut": 0.5, "gh_efficiency": 0.5}, "not both"),
        ({"method": "sensitivity"}, "needs hadrons"),
        ({"method": "sensitivity", "gh_cut": 0.5}, "finds its own cuts"),
        ({"gh_cut": 2}, "No gamma ray has a score above"),
        ({"min_multiplicity": 4}, "No energy bin has the 10 valid gamma rays"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        Cuts.optimize(toy.monte_carlo(2000), **settings)


def test_uneven_bins_are_refused():
    with pytest.raises(ValueError, match="equal logarithmic bins"):
        Cuts([0.1, 1, 2] * u.TeV, 0.5)
