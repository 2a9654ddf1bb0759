"""Every method keeps the promises of ``contract.py``, and old model files stay readable."""

from pathlib import Path

import pytest
from astropy.table import Table
from numpy.testing import assert_allclose

from gammapy_nn.reco import GammaHadronClassifier
from tests.reco.classifier.toy import QUICK, both, quick, toy
from tests.reco.contract import ModelContract

DATA = Path(__file__).parent / "data"


class TestFlatTable(ModelContract):
    needed = "width"

    @pytest.fixture(scope="class", params=QUICK)
    @classmethod
    def train(cls, request):
        return lambda: quick(request.param).fit(*both(200))

    @pytest.fixture(scope="class")
    @classmethod
    def events(cls):
        return toy(50, 1, True)


class TestImageParameters(ModelContract):
    needed = "tel_hillas_width"

    @pytest.fixture(scope="class", params=["hillas", None])
    @classmethod
    def train(cls, request, array_events, proton_events):
        return lambda: quick(features=request.param).fit(array_events[:80], proton_events[:80])

    @pytest.fixture(scope="class")
    @classmethod
    def events(cls, array_events):
        return array_events[60:110]


@pytest.mark.parametrize("name", ["blend", "cnn", "cuts", "telescopes"])
def test_version_1_files_predict_their_recorded_scores(name):
    events = Table.read(DATA / "events_v1.ecsv")
    model = GammaHadronClassifier.read(DATA / f"{name}_v1.safetensors")
    assert events[name].std() > 0
    assert_allclose(model.predict(events)["gh_score"], events[name], atol=1e-5)
