import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
import pytest
from astropy.table import Table, vstack
from numpy.testing import assert_allclose
from scipy.stats import norm

from gammapy_nn.reco.energy import EnergyEvaluation, FeatureComparison, TelescopeAgreement
from tests.seeds import generator

EDGES = [0.1, 1, 10] * u.TeV


def gaussian(n=40_000, bias=0.05, sigma=0.2, seed=0):
    rng = generator(seed)
    true = 10 ** rng.uniform(-2, 2, n) * u.TeV
    events = Table({"true_energy": true, "reco_energy": true * rng.normal(1 + bias, sigma, n)})
    events["reco_energy_err"] = sigma * true
    events["zenith"], events["offset"] = rng.uniform(0, [[60], [2]], (2, n)) * u.deg
    events["width"] = rng.normal(0.1, 0.01, n) * u.deg
    events.meta["MC_INDEX"] = 1
    return events


def test_a_gaussian_comes_back():
    table = EnergyEvaluation(gaussian(), EDGES).resolution()
    expected = {"bias": 0.05, "mean": 0.05, "resolution": 0.2, "std": 0.2, "containment_68": 0.199}
    for name, value in expected.items():
        # With 10,000 events a bin, the tolerances are four times the errors.
        assert_allclose(table[name], value, atol=0.011, err_msg=name)
    assert_allclose(table["quantile_ratio"], 1.97, atol=0.09)
    assert_allclose(table["coverage"], norm.cdf(0.75) - norm.cdf(-1.25), atol=0.02)


def test_quoted_errors_match_the_scatter_between_samples():
    found = Table([EnergyEvaluation(gaussian(400, seed=seed)).summary() for seed in range(150)])
    for name in ("bias", "resolution"):
        # A standard deviation of 150 values is uncertain by 6%, and these lie up to 4% low.
        assert_allclose(np.std(found[name]), np.mean(found[f"{name}_err"]), rtol=0.3)


def test_copies_of_an_event_shrink_no_error():
    once = gaussian(4000)
    once["shower_id"] = np.arange(len(once))
    once["tel_reco_energy"] = (
        generator(1).normal(1, 0.1, (4000, 2)) * once["reco_energy"].quantity[:, None]
    )

    def errors(events):
        evaluation = EnergyEvaluation(events, EDGES)
        shares = FeatureComparison(events, once, once, 0.5, EDGES).distributions("width")
        return [
            *evaluation.resolution()["bias_err", "resolution_err"].itercols(),
            evaluation.purity()["purity_err"],
            evaluation.spillover()["ratio_err"],
            TelescopeAgreement(events, edges=EDGES).to_table()["peak_err"],
            shares["simulated_err"],
        ]

    for found, expected in zip(errors(vstack([once] * 9)), errors(once), strict=True):
        assert_allclose(found, expected, rtol=0.1)


def test_outliers_move_the_deviation_but_not_the_width():
    events = gaussian()
    events["reco_energy"][::15] *= 3
    found = EnergyEvaluation(events).summary()
    # Over seeds: ± 0.0013, 0.581 ± 0.003 and 7.7 ± 0.1.
    assert_allclose(found["resolution"], 0.2, atol=0.006)
    assert 0.565 < found["std"] < 0.6
    assert 7.2 < found["quantile_ratio"] < 8.2


def test_migration_purity_and_spillover_by_hand():
    true, reco = [0.5, 0.5, 0.5, 5, 5, 5], [0.5, 0.5, 5, 5, 50, 0.5]
    events = Table({"true_energy": true * u.TeV, "reco_energy": reco * u.TeV})
    events["weight"], events["in_training"] = [1, 1, 2, 1, 3, 9], [False] * 5 + [True]
    evaluation = EnergyEvaluation(events, EDGES)
    assert_allclose(evaluation.migration()["probability"], [0.5, 0.5, 0, 0.25])
    assert_allclose(evaluation.purity()["purity"], [1, 1 / 3])
    assert_allclose(evaluation.spillover(1 * u.TeV)["ratio"], [0.5, 0.5])
    assert np.isnan(evaluation.resolution()["resolution"]).all()
    with pytest.raises(ValueError, match="such as 1 TeV"):
        evaluation.spillover(2 * u.TeV)


def test_reweighting_to_a_steep_spectrum():
    """A log-normal error s on an index g raises each bin by exp((g - 1)**2 s**2 / 2)."""
    events = gaussian(100_000)
    error = generator(1).lognormal(0, 0.2, len(events))
    events["reco_energy"] = events["true_energy"].quantity * error
    evaluation = EnergyEvaluation(events, np.logspace(-1, 1, 15) * u.TeV).reweighted(5)
    # It lies 0.5% low, and scatters by as much.
    assert_allclose(evaluation.spillover(10 * u.TeV)["ratio"].mean(), np.exp(8 * 0.04), rtol=0.028)
    del events.meta["MC_INDEX"]
    with pytest.raises(ValueError, match="give thrown_index"):
        EnergyEvaluation(events, spectrum=5)


def test_ranges_of_zenith_and_offset():
    events = gaussian()
    events["reco_energy"][(events["zenith"] > 35) & (events["offset"] > 1)] *= 1.5
    evaluation = EnergyEvaluation(events, EDGES)
    far = evaluation.select([35, 65] * u.deg, [1, 2] * u.deg)
    assert_allclose(far.summary()["bias"], 0.575, atol=0.02)  # five times its error
    assert_allclose(evaluation.select(zenith=[0, 35] * u.deg).summary()["bias"], 0.05, atol=0.01)
    assert len(far.peek().axes) == 5
    plt.close("all")


def with_background(signal, **changes):
    """ON events, and three times the exposure of OFF events."""
    background = gaussian(2 * len(signal), seed=9)
    background.update({name: make(background) for name, make in changes.items()})
    return vstack([signal, background[: len(signal) // 2]]), background[len(signal) // 2 :]


def test_agreement_finds_a_miscalibrated_telescope_under_a_background():
    def energies(events, scale, sigma):
        scatter = generator(3).normal(1, sigma, (len(events), 2))
        return events["reco_energy"].quantity[:, None] * scatter * [scale, 1]

    signal = gaussian(10_000)
    signal["tel_reco_energy"] = energies(signal, 1.1, 0.1)
    on, off = with_background(signal, tel_reco_energy=lambda events: energies(events, 1, 0.3))
    table = TelescopeAgreement(on, off, alpha=1 / 3, edges=EDGES).to_table()
    # The peaks scatter by 0.004, and the containments by 3.5%.
    assert_allclose(table["peak"], 0.1, atol=0.02)
    assert_allclose(table["containment_68"], np.hypot(0.11, 0.1), rtol=0.17)


@pytest.mark.parametrize("shift", [0, 0.003])
def test_comparison_tells_a_wrong_simulation(shift):
    signal = gaussian(10_000, seed=1)
    signal["width"] += shift
    on, off = with_background(signal, width=lambda events: 1.3 * events["width"].quantity)
    table = FeatureComparison(gaussian(), on, off, 1 / 3, EDGES).to_table("width")
    # Under the background, the mean is uncertain by 0.00055.
    assert_allclose(table["excess_mean"] - table["simulated_mean"], shift, atol=0.0023)
    assert np.all(table["p_value"] < 1e-6 if shift else table["p_value"] > 3e-5)
