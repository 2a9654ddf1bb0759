import astropy.units as u
import numpy as np
import pytest
from astropy.table import QTable, Table, vstack
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor

from gammapy_nn.reco import EnergyEvaluation, LUTEnergyEstimator, RFEnergyEstimator, apply_models
from tests.seeds import generator, seed

FEATURES = ["size", "impact"]
ESTIMATORS = {
    "forest": lambda: RFEnergyEstimator(FEATURES, n_trees=25, random_state=seed()),
    "boosted": lambda: RFEnergyEstimator(FEATURES, "boosted", random_state=seed()),
    "lut": lambda: LUTEnergyEstimator(FEATURES, random_state=seed()),
}
every_estimator = pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)


def summary(model, events):
    return EnergyEvaluation(apply_models(model, events)).summary()


@every_estimator
def test_the_scatter_that_was_put_in_comes_out(make, toy_gammas):
    model, events = make().fit(toy_gammas(3000)), toy_gammas(4000, seed=1)
    events = events[np.abs(np.log10(events["true_energy"]) - 0.25) < 1.2]
    for rows, scatter in ((events["impact"] < 140, 0.1), (events["impact"] > 160, 0.3)):
        found = summary(model, events[rows])
        # Over seeds and methods: 0.93 to 1.15 ± 0.045, up to 0.15 ± 0.045, and 0.69 ± 0.025.
        assert 0.75 * scatter < found["resolution"] < 1.35 * scatter
        assert abs(found["bias"]) < 0.35 * scatter
        assert 0.56 < found["coverage"] < 0.82


def test_errors_cover_when_showers_are_reused(toy_gammas):
    """A feature of the shower itself lets a forest recognise its other events."""

    def sample(seed):
        events = toy_gammas(2000, seed, reuse=10)
        rng = generator(seed)
        for name in ("a", "b"):
            events[name] = np.repeat(rng.normal(size=200), 10)
        events["size"] = events["true_energy"].value * np.repeat(rng.lognormal(0, 0.3, 200), 10)
        return events

    events = vstack([sample(seed) for seed in range(10, 14)])
    models = [
        RFEnergyEstimator(["size", "a", "b"], n_trees=25, random_state=seed()).fit(sample(s))
        for s in range(3)
    ]
    # Over seeds: 0.70 ± 0.03.
    assert 0.57 < np.mean([summary(model, events)["coverage"] for model in models]) < 0.83


def test_rounding_the_features_keeps_the_end_of_a_steep_spectrum():
    energy = generator().uniform(size=20_000) ** -0.6
    gammas = Table({"size": 100 * energy, "true_energy": energy * u.TeV})
    found = RFEnergyEstimator(["size"], n_trees=10, random_state=seed()).fit(gammas).predict(gammas)
    error = np.abs(found["reco_energy"] / energy - 1)
    # Over seeds: 0.015 ± 0.0015 and 0.014 ± 0.0013.
    assert error[energy < 10].max() < 0.023
    assert np.median(error[energy > 20]) < 0.02


@pytest.mark.parametrize("n_trees", [1, 12])
def test_the_forest_does_not_depend_on_threads(toy_gammas, n_trees):
    gammas = toy_gammas(100)
    models = (
        RFEnergyEstimator(FEATURES, n_trees=n_trees, n_jobs=n, random_state=seed()) for n in (1, 2)
    )
    assert_array_equal(*(model.fit(gammas).predict(gammas) for model in models))


def test_a_wrong_geometry_does_not_carry_the_energy_with_it(pair_model, pair_events):
    """With the telescopes five times as far apart, every impact distance comes out too large."""
    events = pair_events[350:]
    moved = events.copy()
    for axis in "xy":
        moved[f"tel_pos_{axis}"] *= 5
    right, wrong = (pair_model.feature_table(table) for table in (events, moved))
    change, shift = (wrong[k] - right[k] for k in ("log_image_energy", "image_energy_shift"))
    assert np.nanmean(shift) < -0.03  # -0.19 ± 0.05, with the tail below
    assert -np.nanmean(change) / np.nanmean(shift) < 0.8  # 0.55 ± 0.055


def test_it_is_scikit_learns_forest_with_the_papers_settings(toy_gammas):
    gammas, events = toy_gammas(300), toy_gammas(300, seed=1)
    model = RFEnergyEstimator(FEATURES, random_state=seed())
    assert (model.n_trees, model.max_features, model.min_samples_leaf) == (100, 5, 3)
    forest = RandomForestRegressor(min_samples_leaf=3, random_state=seed())
    forest.fit(gammas[FEATURES].to_pandas(), np.log10(gammas["true_energy"]))
    found = np.log10(model.fit(gammas).predict(events)["reco_energy"])
    # Over seeds: 0.0175 ± 0.0014, and importances that differ by 0.001.
    assert np.std(found - forest.predict(events[FEATURES].to_pandas())) < 0.025
    assert_allclose(model.importances["importance"], forest.feature_importances_, atol=0.005)


@every_estimator
def test_weights_choose_between_two_calibrations(make, toy_gammas):
    gammas = toy_gammas(1500)
    gammas["size"][::2] *= 3
    gammas["weight"] = np.tile([1e-12, 1e-9], 750) / u.s
    # It scatters by 0.02. The other calibration would give -0.67.
    assert abs(summary(make().fit(gammas), toy_gammas(500, seed=1))["bias"]) < 0.09


@every_estimator
def test_units_and_unusable_rows_in_training(make, toy_gammas):
    gammas, events = toy_gammas(200), toy_gammas(20, seed=1)
    expected = make().fit(gammas).predict(events)["reco_energy"]
    other = QTable(vstack([gammas, toy_gammas(3, seed=2)]))
    other["true_energy"] = other["true_energy"].to(u.GeV)
    other["true_energy"][-3:] = [np.nan, 0, -1] * u.GeV
    events["impact"] = events["impact"].to(u.km)
    change = np.abs(make().fit(other).predict(events)["reco_energy"] / expected - 1)
    # The last digit of an energy can tip a split, which moves single events by a few per cent.
    assert np.median(change) < 0.02 and change.max() < 0.2


@every_estimator
def test_bad_training_sets_are_named(make, toy_gammas):
    gammas = toy_gammas(50)
    for change, cause in (
        ({"true_energy": np.ones(50)}, "'true_energy' has no unit"),
        ({"true_energy": np.ones(50) * u.m}, "'true_energy' has the unit m"),
        ({"weight": np.zeros(50)}, "training set is empty"),
        ({"size": np.full(50, np.nan)}, "training set is empty.*'size'"),
    ):
        with pytest.raises(ValueError, match=cause):
            make().fit(Table({**gammas.columns, **change}))
    with pytest.raises(ValueError, match="training set is empty"):
        make().fit(gammas[:0])
    with pytest.raises(ValueError, match="no column 'impact'"):
        make().fit(gammas["true_energy", "size"])
    with pytest.raises(RuntimeError, match="not trained"):
        make().predict(gammas)


@settings(max_examples=8)
@given(
    n=st.integers(1, 40), make=st.sampled_from(list(ESTIMATORS.values())), constant=st.booleans()
)
def test_tiny_training_sets_work_or_say_so(toy_gammas, n, make, constant):
    gammas = toy_gammas(n)
    if constant:
        gammas["size"][:], gammas["impact"][:] = 100, 100
    try:
        found = make().fit(gammas).predict(gammas)
    except ValueError as error:
        assert "too few" in str(error)
    else:
        assert np.all((found["reco_energy"] > 0) & (found["reco_energy_err"] >= 0))


@pytest.mark.parametrize(
    "options", [{"method": "forrest"}, {"n_trees": 0}, {"n_trees": 1.5}, {"max_disagreement": 0.2}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RFEnergyEstimator(**options)


def test_the_papers_21_features(pair_model, pair_events):
    each = "size leakage1 leakage2 time_gradient width length disp impact"
    shared = "h_max cos_geomagnetic cherenkov_density cherenkov_radius zenith"
    paper = [f"{name}_{tel_id}" for tel_id in (1, 2) for name in each.split()] + shared.split()
    first = ["log_image_energy", "image_energy_scatter", "image_energy_shift"]
    assert pair_model.inputs.names == paper + first
    plain = RFEnergyEstimator("paper", n_trees=5, random_state=seed()).fit(pair_events[:100])
    assert plain.inputs.names == paper
    assert pair_model.importances["importance"].argmax() == 21
    assert_allclose(pair_model.importances["importance"].sum(), 1)
    derived = pair_model.feature_table(pair_events)
    valid = np.isfinite(derived["size_2"])
    assert_array_equal(derived["size_2"][valid], pair_events["tel_hillas_intensity"][valid, 1])
    # Beyond the light pool, the tail of an image arrives last.
    assert np.median(derived["time_gradient_1"][derived["impact_1"] > 160]) > 2.5  # 3.4 ± 0.12
    assert np.median(derived["time_gradient_1"][derived["impact_1"] < 80]) < -0.5  # -1.0 ± 0.11


def test_true_geometry_is_not_used_in_training(pair_events):
    gammas = pair_events[:100]
    blind = gammas.copy()
    blind.remove_columns(["true_core_x", "true_core_y", "true_x_max"])
    found = [
        RFEnergyEstimator(n_trees=3, random_state=seed()).fit(t).predict(gammas)
        for t in (gammas, blind)
    ]
    assert_array_equal(found[0]["reco_energy"], found[1]["reco_energy"])
    with pytest.raises(ValueError, match="true_core_x"):
        LUTEnergyEstimator(true_impact=True, random_state=seed()).fit(blind)
    with pytest.raises(ValueError, match="Raise max_disagreement"):
        LUTEnergyEstimator(max_disagreement=1e-4 * u.deg, random_state=seed()).fit(gammas)


@pytest.mark.parametrize(
    "estimator",
    [RFEnergyEstimator(n_trees=20, random_state=seed()), LUTEnergyEstimator(random_state=seed())],
)
def test_four_telescopes(estimator, array_events):
    found = summary(estimator.fit(array_events[:350]), array_events)
    # Over seeds: 152 ± 3, 0.12 ± 0.013 and 0 ± 0.014.
    assert found["n_events"] > 130
    assert found["resolution"] < 0.185
    assert abs(found["bias"]) < 0.06


def test_true_impact_in_a_flat_table(toy_gammas):
    """Tables filled by the truth do not learn that the estimate of the impact is too large."""
    gammas, events = toy_gammas(1500), toy_gammas(500, seed=1)
    for table in (gammas, events):
        table["true_impact"], table["impact"] = table["impact"], table["impact"].quantity + 30 * u.m
    biases = [
        summary(LUTEnergyEstimator(FEATURES, t, random_state=seed()).fit(gammas), events)["bias"]
        for t in (0, 1)
    ]
    # They lie up to 0.015 low, and scatter by 0.012.
    assert_allclose(biases, [0, np.exp(30 / 150) - 1], atol=0.07)
