import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal

from gammapy_nn.reco import split_events
from gammapy_nn.reco.classifier import HILLAS_FEATURES, ROC
from tests.reco.classifier.toy import quick


@pytest.fixture(scope="module")
def halves(array_events, proton_events):
    return list(
        zip(*(split_events(t, (0.6, 0.4)) for t in (array_events, proton_events)), strict=True)
    )


@pytest.fixture(scope="module")
def model(halves):
    return quick(features="hillas").fit(*halves[0])


def stereo(model, events):
    table = model.feature_table(events)
    return table[np.isfinite(table["mrsw"])]


def test_scaled_parameters_are_standard_for_their_own_class(model, halves):
    gammas, protons = (stereo(model, events) for events in halves[1])
    for name in ("mrsw", "mrsl"):
        assert abs(np.mean(gammas[name])) < 0.35
        assert 0.4 < np.std(gammas[name]) < 1.4
        assert abs(np.mean(protons[f"{name}_off"])) < 0.35
        assert np.mean(protons[name]) > 1.5
    assert np.median(protons["energy_spread"]) > np.median(gammas["energy_spread"])


def test_energy_and_height_follow_the_truth(model, halves):
    gammas = stereo(model, halves[1][0])
    assert np.median(np.abs(gammas["log_energy"] - np.log10(gammas["true_energy"].data))) < 0.12
    assert 6 * u.km < np.median(gammas["h_max"].quantity) < 10 * u.km
    assert np.corrcoef(gammas["h_max"], gammas["true_x_max"])[0, 1] < -0.5


def test_the_hillas_bdt_separates_unseen_showers(model, halves):
    assert model.inputs.names == list(HILLAS_FEATURES)
    assert ROC(*(model.predict(events)["gh_score"] for events in halves[1])).auc > 0.85


def test_features_ignore_the_order_of_telescopes_and_the_azimuth(model, array_events):
    events = array_events[:40].copy()
    expected = model.feature_table(events)
    for name in events.colnames:
        if name.startswith("tel_"):
            events[name][:] = events[name][:, ::-1].copy()
    for name in ("pointing_az", "tel_pointing_az"):
        events[name] = events[name].quantity + 180 * u.deg
    for name in ("tel_pos_x", "tel_pos_y"):
        events[name] *= -1
    found = model.feature_table(events)
    for name in HILLAS_FEATURES:
        assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-3, err_msg=name)


def test_a_nan_width_drops_its_image_and_one_image_is_too_few(model, array_events):
    events = array_events[array_events["multiplicity"] == 4][:2]
    events["tel_hillas_width"][0, 0] = events["tel_hillas_width"][1, 1:] = np.nan
    assert model.predict(events)["gh_is_valid"].tolist() == [True, False]
    assert model.feature_table(events)["n_images"][0] == 3


def test_other_telescopes_are_refused(model, pair_events):
    with pytest.raises(ValueError, match="mirror area"):
        model.predict(pair_events)


def test_a_named_column_of_the_table_is_not_replaced(halves):
    gammas, protons = (Table(events, copy=False) for events in halves[0])
    gammas["h_max"], protons["h_max"] = np.arange(len(gammas)), np.arange(len(protons))
    model = quick(features=["mrsw", "h_max"]).fit(gammas, protons)
    assert_array_equal(model.feature_table(gammas)["h_max"], gammas["h_max"])
    with pytest.raises(ValueError, match="no column 'mrws'"):
        quick(features=["mrsl", "mrws"]).fit(gammas, protons)


def test_one_telescope_uses_the_shape_of_its_image(halves):
    def first(events):
        return Table({k: c[:, :1] if k.startswith("tel_") else c for k, c in events.items()})

    model = quick(features=None).fit(*map(first, halves[0]))
    assert "tel_hillas_width" in model.inputs.names
    assert ROC(*(model.predict(first(events))["gh_score"] for events in halves[1])).auc > 0.75
