import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
import pytest
from astropy.table import Table
from scipy.stats import norm

from gammapy_nn.reco.classifier import Binning, ClassifierEvaluation, ScoreCuts, plot_bins
from tests.seeds import generator

BINS = {"size": [0, 1, 2]}


def events(rng, n, separation):
    """Gaussian scores, twice as far from zero in the second bin."""
    size = rng.uniform(0, 2, n)
    score = rng.normal(separation * np.ceil(size), 1)
    table = Table({"size": size, "gh_score": score, "worse": score + rng.normal(0, 1, n)})
    table["weight"] = rng.uniform(0.5, 1.5, n)
    return table


@pytest.fixture(scope="module")
def samples():
    rng = generator()
    return events(rng, 20_000, 1), events(rng, 40_000, 0)


def largest_pull(table, name, truth):
    return np.max(np.abs(table[name] - truth) / table[f"{name}_err"])


def test_constant_efficiency_gives_the_gaussian_figures(samples):
    table = ClassifierEvaluation(*samples, BINS, rule="efficiency", gamma_efficiency=0.7).table
    assert largest_pull(table, "gamma_efficiency", 0.7) < 1  # the cut is chosen to give it
    # The errors hold for the chosen cut, which itself scatters by 0.014.
    np.testing.assert_allclose(table["cut"], np.array([1, 2]) + norm.isf(0.7), atol=0.06)
    hadrons = norm.sf(table["cut"])
    assert largest_pull(table, "hadron_efficiency", hadrons) < 4
    assert largest_pull(table, "q_factor", 0.7 / hadrons**0.5) < 4
    assert largest_pull(table, "auc", norm.cdf(np.array([1, 2]) / 2**0.5)) < 4


def test_best_q_respects_the_floor_of_each_bin(samples):
    table = ClassifierEvaluation(*samples, BINS, gamma_efficiency=[0.2, 0.8]).table
    cuts = np.linspace(-2, 1.8, 200)
    best = np.max(norm.sf(cuts - 1) / norm.sf(cuts) ** 0.5)
    # Q lies 1% low and scatters by 1.4%. The efficiency scatters by 0.0005.
    assert table["q_factor"][0] == pytest.approx(best, rel=0.07)
    assert table["gamma_efficiency"][1] == pytest.approx(0.8, abs=0.003)
    assert not table["is_limited"].any()


def test_a_useless_score_gains_nothing_because_cuts_come_from_other_events():
    rng = generator(2)
    honest, tuned = [], []
    for _ in range(40):
        pair = events(rng, 100, 0), events(rng, 100, 0)
        honest.append(ClassifierEvaluation(*pair, gamma_efficiency=0.1).table["q_factor"][0])
        cuts = ScoreCuts.optimize(*pair, gamma_efficiency=0.1)
        tuned.append(ClassifierEvaluation(*pair, cuts=cuts).table["q_factor"][0])
    # Over seeds: 0.981 ± 0.004 and 1.010 ± 0.002.
    assert np.nanmean(honest) < 1 < np.nanmean(tuned)


def test_no_hadron_left_is_no_infinite_q():
    rng = generator()
    pair = events(rng, 500, 20), events(rng, 500, 0)
    fixed = ClassifierEvaluation(*pair, rule="efficiency")
    assert fixed.table["hadron_efficiency"][0] == 0
    assert np.isnan(fixed.table["q_factor"][0]) and not fixed.table["is_valid"][0]
    assert np.isnan(fixed.significance().meta["significance"])
    assert np.isnan(fixed.compare(fixed).meta["q_gain"])
    # The search loosens the cut until it can measure something.
    searched = ClassifierEvaluation(*pair).table[0]
    assert searched["n_hadrons_left"] >= 10 and searched["is_limited"]
    assert 3.5 < searched["q_factor"] < 5  # 4.25 ± 0.16 over seeds


def test_empty_bins_hold_nan(samples):
    table = ClassifierEvaluation(*samples, {"size": [-2, -1, 2]}).table
    assert list(table["is_valid"]) == [False, True]
    assert np.isnan([table[name][0] for name in ("auc", "cut", "gamma_efficiency")]).all()


def test_significance_is_the_poisson_likelihood_ratio(samples):
    evaluation = ClassifierEvaluation(*samples, BINS, cuts=1.0)
    table = evaluation.significance(0.01, [0.1, 0.01])
    gammas = samples[0]
    passing = (gammas["gh_score"] >= 1) & (gammas["size"] < 1)
    assert table["n_signal"][0] == pytest.approx(0.01 * gammas["weight"][passing].sum())
    s, b = np.array(table["n_signal"]), np.array(table["n_background"])
    squares = 2 * ((s + b) * np.log(1 + s / b) - s)
    np.testing.assert_allclose(table["significance"], squares**0.5)
    assert table.meta["significance"] == pytest.approx(squares.sum() ** 0.5)
    faint = evaluation.significance(1e-12, 1e3)
    np.testing.assert_allclose(
        faint["significance"], faint["n_signal"] / faint["n_background"] ** 0.5
    )


def test_errors_are_the_scatter_of_repeated_samples():
    rng = generator(3)
    rows = []
    for _ in range(300):
        pair = events(rng, rng.poisson(1000), 1), events(rng, rng.poisson(2000), 0)
        ours = ClassifierEvaluation(*pair, BINS, cuts=1.0)
        gain = ours.compare(ClassifierEvaluation(*pair, BINS, cuts=1.0, score="worse"))
        sigma = ours.significance(0.1, 1)
        sources = [(ours.table[1], "q_factor"), (gain[1], "sensitivity_gain")]
        sources += [(gain.meta, "q_gain"), (gain.meta, "mean_q_gain")]
        sources += [(sigma[0], "significance"), (sigma.meta, "significance")]
        rows.append([(source[name], source[f"{name}_err"]) for source, name in sources])
    measured, errors = np.transpose(rows)
    # Over seeds the ratios are up to 1.05, and scatter by 0.055.
    np.testing.assert_allclose(errors.mean(axis=1), measured.std(axis=1), rtol=0.28)


def test_gain_is_the_ratio_of_q_factors(samples):
    ours, theirs = (ClassifierEvaluation(*samples, BINS, score=s) for s in ("gh_score", "worse"))
    gain = ours.compare(theirs)
    ratio = ours.table["q_factor"] / theirs.table["q_factor"]
    np.testing.assert_allclose(gain["sensitivity_gain"], 1 - 1 / ratio)
    totals = [method.significance(1e-9).meta["significance"] for method in (ours, theirs)]
    assert gain.meta["q_gain"] == pytest.approx(totals[0] / totals[1] - 1)
    with pytest.raises(ValueError, match="different events"):
        ours.compare(ClassifierEvaluation(samples[0][1:], samples[1], BINS))


def test_binning_crosses_columns_and_converts_units():
    binning = Binning(
        {"reco_energy": ["1 TeV", "10 TeV", "100000 GeV"], "zenith": [0, 30, 60] * u.deg}
    )
    table = Table(
        {
            "reco_energy": [2e3, 2e4, 1e5, 500, np.nan] * u.GeV,
            "pointing_alt": [50, 80, 35, 80, 80] * u.deg,
        }
    )
    assert list(binning.index(table)) == [1, 2, 3, -1, -1]
    assert list(binning.to_table()["zenith_low"]) == [0, 30, 0, 30]
    assert Binning(binning.to_dict()) == binning
    table["gh_score"] = [0.5, 0.5, 0.5, 1, 1]
    assert list(ScoreCuts([0, 0.5, 0.6, np.nan], binning).passes(table)) == [1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "best"}, "Unknown rule"),
        ({"gamma_efficiency": 50}, "fraction"),
        ({"gamma_efficiency": [0.5, 0.6]}, "2 values for 1 bins"),
        ({"min_hadrons": 0}, "min_hadrons"),
        ({"binning": {"size": [1, 0]}}, "rising"),
        ({"binning": {"zenith": [0, 30]}}, "unit of an angle"),
        ({"binning": {"sise": [0, 1]}}, "sise"),
    ],
)
def test_bad_settings(samples, settings, message):
    with pytest.raises(ValueError, match=message):
        ClassifierEvaluation(*samples, **settings)


@pytest.mark.parametrize("binning", [None, BINS | {"weight": [0, 1, 2, 3]}])
def test_plots_show_the_table(samples, binning):
    evaluation = ClassifierEvaluation(*(sample[:2000] for sample in samples), binning)
    figure = evaluation.peek()
    drawn = np.concatenate([bars.lines[0].get_ydata() for bars in figure.axes[3].containers])
    np.testing.assert_array_equal(
        np.sort(drawn.astype(float)), np.sort(evaluation.table["q_factor"])
    )
    ax = plot_bins(evaluation.significance(), "significance", plt.subplots()[1])
    assert ax.get_ylabel() == "Significance"
    plt.close("all")
