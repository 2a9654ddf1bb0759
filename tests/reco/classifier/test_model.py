import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table, vstack
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from gammapy_nn.reco import GammaHadronClassifier, split_events
from gammapy_nn.reco.classifier import ROC
from gammapy_nn.reco.classifier.training_set import balanced_weights
from tests.reco.classifier.toy import BEST_AUC, FEATURES, both, quick, toy
from tests.seeds import generator, seed


def scores(model, tables):
    return [np.asarray(model.predict(table)["gh_score"]) for table in tables]


@pytest.fixture(scope="module")
def model():
    return quick("blend").fit(*both(300))


@pytest.mark.parametrize(
    ("method", "loss"), [("blend", 0.016), ("bdt", 0.05), ("mlp", 0.017), ("cnn", 0.012)]
)
def test_methods_come_close_to_the_best_possible(method, loss):
    model = GammaHadronClassifier(FEATURES, method, random_state=seed()).fit(*both(600))
    gammas, hadrons = scores(model, both(5000, seed=1))
    # Over seeds they lose 0.004, 0.027, 0.006 and 0.002; bdt scatters by 0.006, the rest by 0.0025.
    assert ROC(gammas, hadrons).auc == pytest.approx(BEST_AUC, abs=loss)
    # At worst 0.88 ± 0.04 and 0.11 ± 0.02.
    assert np.nanmedian(gammas) > 0.7 > 0.22 > np.nanmedian(hadrons)


def test_the_cnn_reads_a_profile_from_one_column():
    tables = both(600)
    for table, peak in zip(tables, (1, 4), strict=True):
        table["rings"] = generator(peak).normal(np.arange(6) == peak, 0.5, (600, 6))
    model = GammaHadronClassifier(
        ["rings"], "cnn", settings={"sequence": ["rings"], "max_epochs": 15}, random_state=seed()
    )
    model.fit(*(table[:400] for table in tables))
    # Over seeds: 0.960 ± 0.009.
    assert ROC(*scores(model, (table[400:] for table in tables))).auc > 0.92


def test_scores_are_probabilities_for_equal_classes_whatever_their_sizes_and_weights():
    gammas, hadrons = toy(400, 0, True), toy(4000, 0, False)
    hadrons["weight"] = 1e6
    model = GammaHadronClassifier(
        FEATURES[:2], "mlp", settings={"max_epochs": 8}, random_state=seed()
    )
    gamma_scores, hadron_scores = scores(model.fit(gammas, hadrons), both(5000, seed=1))
    # Over seeds: 0.497 ± 0.01.
    assert np.nanmean([gamma_scores, hadron_scores]) == pytest.approx(0.5, abs=0.045)


@pytest.mark.parametrize("method", ["bdt", "mlp"])
def test_weights_set_the_likelihood_ratio(method):
    rng = generator()
    gammas, hadrons = (Table({"x": rng.uniform(-1, 1, 2000)}) for _ in range(2))
    gammas["weight"] = np.where(gammas["x"] > 0, 9.0, 1.0)
    settings = {"max_epochs": 10} if method == "mlp" else {}
    model = GammaHadronClassifier(None, method, settings=settings, random_state=seed()).fit(
        gammas, hadrons
    )
    assert model.inputs.names == ["x"]
    x = np.linspace(0.3, 0.9, 50)
    found = scores(model, [Table({"x": -x}), Table({"x": x})])
    # They scatter by up to 0.014.
    assert_allclose(np.mean(found, axis=1), [0.2 / 1.2, 1.8 / 2.8], atol=0.065)


@given(st.integers(0, 1000), st.floats(-30, 30))
def test_balanced_weights(seed, exponent):
    rng = generator(seed)
    is_gamma, index = np.arange(200) % 4 == 0, np.arange(200) % 3 - 1
    weight = rng.lognormal(size=200)
    found = balanced_weights(weight, is_gamma, index)
    assert_allclose(*(np.bincount(index[s] + 1, found[s]) for s in (is_gamma, ~is_gamma)))
    assert found.mean() == pytest.approx(1)
    assert_allclose(balanced_weights(weight * 10 ** (exponent * is_gamma), is_gamma, index), found)


def test_rows_without_weight_or_values_do_not_train():
    gammas, hadrons = both(200)
    gammas["weight"] = 1.0
    junk = toy(100, 5, False)
    junk["weight"] = 0.0
    expected = scores(quick().fit(gammas, hadrons), [junk])
    assert_array_equal(scores(quick().fit(vstack([junk, gammas]), hadrons), [junk]), expected)
    gammas["size"][:20] = np.inf
    assert np.isfinite(quick().fit(gammas, hadrons).inputs.ranges).all()


def test_reused_showers_are_not_learnt_by_heart():
    """Each shower comes ten times, and the classes are alike: a fair validation stops at once."""
    rng, tables = generator(), []
    for run in range(2):
        table = Table(np.repeat(rng.normal(size=(100, 3)), 10, axis=0), names=list("abc"))
        table["obs_id"], table["shower_id"] = run, np.arange(1000) // 10
        tables.append(table)
    model = GammaHadronClassifier(method="bdt", random_state=seed()).fit(*tables)
    assert len(model.learner.trees) < 20  # mostly 1; with showers shared between folds, hundreds


def test_standard_cuts_find_the_best_q_in_each_bin():
    rng = generator()
    gammas, hadrons = (Table({"size": rng.uniform(0, 2, 20_000)}) for _ in range(2))
    gammas["a"], gammas["b"] = rng.normal(size=(2, 20_000))
    hadrons["a"] = rng.normal(2.0 * (hadrons["size"] < 1))
    hadrons["b"] = rng.normal(-2.0 * (hadrons["size"] > 1))
    model = GammaHadronClassifier(["a", "b"], "cuts", {"size": [0, 1, 2]}, random_state=seed()).fit(
        gammas, hadrons
    )
    table = model.cut_table()
    # The cuts scatter by 0.015, and Q by 5%.
    assert_allclose([table["a_max"][0], table["b_min"][1]], 0, atol=0.12)
    result = model.evaluate(gammas, hadrons).table
    assert np.all(result["gamma_efficiency"] >= 0.5)
    assert_allclose(result["q_factor"], 0.5 / np.sqrt(norm.sf(2)), rtol=0.22)
    box = np.ones(len(gammas), bool)
    for name in "ab":
        limits = table[(gammas["size"] > 1).astype(int)]
        x = gammas[name].astype("f4")
        box &= (x >= limits[f"{name}_min"]) & (x <= limits[f"{name}_max"])
    assert_array_equal(model.predict(gammas)["gh_score"] >= 0.5, box)
    assert not model.predict(Table({"size": [3.0], "a": [0.0], "b": [0.0]}))["gh_is_valid"][0]


def test_standard_cuts_still_cut_where_the_classes_do_not_overlap():
    gammas, hadrons = (Table({"x": np.linspace(low, low + 1, 500)}) for low in (2, 0))
    passed = (
        GammaHadronClassifier(["x"], "cuts", random_state=seed())
        .fit(gammas, hadrons)
        .predict(hadrons)["gh_score"]
    )
    assert 20 <= np.sum(passed >= 0.5) < 30


def test_a_feature_that_gives_the_label_away_is_reported(caplog):
    gammas, hadrons = both(300)
    gammas["azimuth"], hadrons["azimuth"] = 0.0, 180.0
    named = quick(features=["width", "azimuth"]).fit(gammas, hadrons)
    assert "'azimuth' gives the label away" in caplog.text
    assert named.feature_report["gives_label"].tolist() == [False, True]
    assert named.inputs.names == ["width", "azimuth"]
    assert quick(features=None).fit(gammas, hadrons).inputs.names == [*FEATURES, "zenith"]
    assert "It is left out" in caplog.text


def test_the_direction_of_a_point_source_is_no_default_feature(caplog):
    gammas, hadrons = both(300)
    gammas["Hillas_alt"], hadrons["Hillas_alt"] = np.linspace([69.5, 67], [70.5, 73], 300).T
    assert "Hillas_alt" not in quick(features=None).fit(gammas, hadrons).inputs.names
    assert "'Hillas_alt' is left out as a direction" in caplog.text


def test_tank_events_need_their_reconstruction_first():
    tables = (Table({"n_hits": np.arange(50) + shift}) for shift in (0, 9))
    with pytest.raises(ValueError, match="task: water"):
        quick(features=None).fit(*tables)


def test_a_label_in_a_pattern_of_values_is_found_too():
    gammas, hadrons = both(1000)
    gammas["run"], hadrons["run"] = np.arange(1000) % 5 * 2, np.arange(1000) % 5 * 2 + 1
    report = quick(features=["width", "run"]).fit(gammas, hadrons).feature_report
    assert report["gives_label"].tolist() == [False, True]


@pytest.mark.parametrize("method", ["blend", "cuts"])
def test_a_constant_feature_is_named_and_has_no_effect(method, caplog):
    gammas, hadrons = both(300)
    gammas["gain"] = hadrons["gain"] = 3.0
    model = quick(method, ["width", "gain"]).fit(gammas, hadrons)
    assert "'gain' is constant" in caplog.text
    (expected,) = scores(model, [gammas])
    gammas["gain"] = -50.0
    assert expected.std() > 0
    assert_array_equal(scores(model, [gammas])[0], expected)
    with pytest.raises(ValueError, match="gain is constant"):
        quick(method, ["gain"]).fit(hadrons[:100], hadrons[100:])


def test_classes_at_different_zenith_angles_are_reported(caplog):
    gammas, hadrons = both(100)
    hadrons["zenith"] = np.linspace(45, 60, 100) * u.deg
    quick().fit(gammas, hadrons)
    assert "hadrons 45 to 60 deg" in caplog.text
    with pytest.raises(ValueError, match="hadrons 45 to 60 deg"):
        quick(features=None).fit(gammas, hadrons)


def test_a_score_needs_both_classes_at_its_zenith_angle():
    gammas, hadrons = both(100)
    hadrons["zenith"] = np.linspace(10, 60, 100) * u.deg
    valid = quick(features=None).fit(gammas, hadrons).predict(hadrons)["gh_is_valid"]
    assert valid[hadrons["zenith"] < 30].all() and not valid[hadrons["zenith"] > 36].any()


def changed(table, **columns):
    table = table.copy()
    for name, value in columns.items():
        table[name] = value
    return table


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda g, h: (g, h[:0]), "one class only: the table of hadrons is empty"),
        (lambda g, h: (Table(), h), "one class only: the table of gammas is empty"),
        (lambda g, h: (g, g), "one class only"),
        (lambda g, h: (changed(g, weight=0.0), h), "one class only: all gammas have the weight 0"),
        (lambda g, h: (g, changed(h, true_shower_primary_id=0)), "the hadrons are gammas too"),
        (lambda g, h: (changed(g, true_shower_primary_id=101), h), "gammas first"),
        (lambda g, h: (g, changed(h, weight=-1.0)), "hadrons: The column 'weight' is negative"),
        (lambda g, h: (changed(g, weight=np.nan), h), "'weight' is not finite"),
        (lambda g, h: (g, h[["width"]]), "no column 'size'"),
        (lambda g, h: (g, changed(h, size=np.nan)), "empty.*'size'"),
        (lambda g, h: (g, changed(h, width=np.ones(50) * u.m)), "'width' has the unit m"),
        (lambda g, h: (g, changed(h, width=np.ones(50))), "'width' has no unit"),
        (lambda g, h: (g[:5], h), "5 usable showers"),
    ],
)
def test_bad_training_sets(spoil, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(*spoil(*both(50)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "mpl"}, "did you mean 'mlp'"),
        ({"method": "bdt", "settings": {"ntrees": 5}}, "did you mean 'n_trees'"),
        ({"method": "mlp", "settings": {"dropout": 20}}, "dropout"),
        ({"features": []}, "no features"),
        ({"features": ["width"], "method": "cnn"}, "annulus"),
        ({"method": "cuts", "settings": {"min_hadrons": 100}}, "No bin has"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(ValueError, match=message):
        GammaHadronClassifier(**arguments).fit(*both(50))


def test_units_are_converted_and_far_zenith_angles_flagged(model):
    events = toy(30, 1, True)
    (expected,) = scores(model, [events])
    events["width"] = events["width"].to(u.arcmin)
    events["zenith"][:2] = [33, 50]
    found = model.predict(events)
    assert_array_equal(np.flatnonzero(~found["gh_is_valid"]), [1])
    assert_allclose(np.delete(found["gh_score"], 1), np.delete(expected, 1), atol=1e-5)


@given(st.lists(st.floats(), min_size=5, max_size=5))
def test_any_number_gives_a_score_or_a_flag(model, numbers):
    events = Table(np.array([numbers]), names=FEATURES, units={"width": u.deg})
    ((score, valid),) = model.predict(events)
    assert 0 <= score <= 1 if valid else np.isnan(score)


def test_evaluation_refuses_the_training_events(model):
    with pytest.raises(ValueError, match="showers that trained the model"):
        model.evaluate(*both(300))
    assert model.evaluate(*both(1000, seed=1)).table["q_factor"][0] > 1.25  # 2.5 ± 0.3


def test_an_untrained_model_says_so():
    with pytest.raises(RuntimeError, match="not trained"):
        GammaHadronClassifier().predict(toy(5, 0, True))


def test_magic_data(events_data):
    names = [f"x{i}" for i in range(10)]
    path = events_data / "magic04-uci" / "magic04.data"
    events = Table.read(path, format="ascii.no_header", delimiter=",", names=[*names, "class"])
    (g1, g2), (h1, h2) = (
        split_events(events[events["class"] == c], (0.2, 0.8), random_state=seed()) for c in "gh"
    )
    model = GammaHadronClassifier(random_state=seed()).fit(g1, h1)
    assert model.inputs.names == names
    assert ROC(*scores(model, [g2, h2])).auc > 0.925  # 0.933 ± 0.002 over seeds
