"""HAWC's public Crab events (HAWC collaboration, CC BY-NC-SA 4.0), as they are."""

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose

from gammapy_nn.reco import GammaHadronClassifier, apply_to_file, read_events
from gammapy_nn.reco.classifier import ROC
from gammapy_nn.reco.water import WaterReconstructor, fhit_binning, with_hawc_features
from tests.reco.water import toy


@pytest.fixture(scope="module")
def path(gammapy_data):
    return gammapy_data / "hawc/crab_events_pass4/events/EventList_Crab_fHitbin7GP.fits.gz"


@pytest.fixture(scope="module")
def events(path):
    return read_events(path)


def test_derived_features_agree_with_hawcs_own_bins_and_energies(events):
    table = with_hawc_features(events)
    assert "f_hit" not in events.colnames
    assert np.mean(fhit_binning("pass4").index(table) == 2 * 7) > 0.95
    assert_allclose(10 ** table["log_energy_gp"], events["ENERGY"], rtol=1e-3)
    assert 2 < table["zenith"].min() < table["zenith"].max() < 60
    assert len(set(table["shower_id"])) == len(table)


def test_a_model_trained_on_hits_scores_the_real_events(path, events, tmp_path):
    samples = [toy.with_hits(150, seed, muons=4 * seed) for seed in range(2)]
    reconstructor = WaterReconstructor().fit(samples[0], toy.array())
    names = ["f_hit", "core_distance", "pincness", "compactness", "log_energy_gp"]
    model = GammaHadronClassifier(names, "bdt").fit(*map(reconstructor.predict, samples))
    counts = apply_to_file(model, path, tmp_path / "scored.fits")
    assert counts["events"] == len(events)
    assert counts["gh_is_valid"] > 0.8 * len(events)
    scored = Table.read(tmp_path / "scored.fits", hdu="EVENTS", mask_invalid=False)
    assert_allclose(scored["gh_score"], model.predict(events)["gh_score"])
    with pytest.raises(ValueError, match="annulus_0"):
        GammaHadronClassifier("hawc", "bdt").fit(reconstructor.predict(samples[0]), events)


def test_real_events_train_a_classifier_that_finds_the_crab(events):
    offset = np.hypot((events["RA"] - 83.633) * np.cos(np.radians(22)), events["DEC"] - 22.0145)
    on, off = events[offset < 0.25], events[offset > 1]
    model = GammaHadronClassifier(method="bdt").fit(on[::2], off[::2])
    assert not {"RA", "ra", "dec"} & set(model.inputs.names)
    assert not model.trained_on(off[1::2]).any()
    roc = ROC(*(model.predict(table[1::2])["gh_score"] for table in (on, off)))
    assert roc.auc > 0.5 + 3 * roc.auc_err
