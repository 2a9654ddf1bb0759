"""HAWC's public Crab events (HAWC collaboration, CC BY-NC-SA 4.0), as they are."""

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose

from gammapy_nn.reco import GammaHadronClassifier, apply_to_file, read_events
from gammapy_nn.reco.water import (
    HAWC_LIST_FEATURES,
    WaterReconstructor,
    fhit_binning,
    with_hawc_features,
)
from tests.reco.water import toy
from tests.seeds import seed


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
    assert 40 < table["zenith"].max() < 45.1
    assert len(set(table["shower_id"])) == len(table)


@pytest.fixture(scope="module")
def simulated():
    samples = [toy.with_hits(150, seed, muons=4 * seed) for seed in range(2)]
    return list(
        map(WaterReconstructor(random_state=seed()).fit(samples[0], toy.array()).predict, samples)
    )


def test_a_model_trained_on_hits_scores_the_real_events(simulated, path, events, tmp_path):
    names = ["f_hit", "core_distance", "pincness", "compactness", "log_energy_gp"]
    model = GammaHadronClassifier(names, "bdt", random_state=seed()).fit(*simulated)
    counts = apply_to_file(model, path, tmp_path / "scored.fits")
    assert counts["events"] == len(events)
    assert counts["gh_is_valid"] > 0.8 * len(events)
    scored = Table.read(tmp_path / "scored.fits", hdu="EVENTS", mask_invalid=False)
    assert_allclose(scored["gh_score"], model.predict(events)["gh_score"])


def test_real_events_stand_as_the_hadrons_with_the_features_that_both_have(simulated, events):
    model = GammaHadronClassifier(method="bdt", random_state=seed()).fit(simulated[0], events[::2])
    assert set(model.inputs.names) == set(HAWC_LIST_FEATURES)
    assert model.trained_on(events).tolist() == [True, False] * (len(events) // 2)
    with pytest.raises(ValueError, match="annulus_0"):
        GammaHadronClassifier("hawc", "bdt", random_state=seed()).fit(simulated[0], events)
