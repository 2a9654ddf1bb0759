"""The classifier's networks learn as well on CUDA as on the CPU."""

import pytest

from gammapy_nn.reco import GammaHadronClassifier
from gammapy_nn.reco.classifier import ROC
from tests.reco.classifier.toy import BEST_AUC, FEATURES, both
from tests.seeds import seed


@pytest.mark.cuda
@pytest.mark.parametrize("method", ["blend", "mlp", "cnn"])
def test_reaches_the_best_separation(method):
    model = GammaHadronClassifier(FEATURES, method, device="cuda", random_state=seed()).fit(
        *both(2000)
    )
    roc = ROC(*(model.predict(table)["gh_score"] for table in both(5000, seed=1)))
    assert roc.auc == pytest.approx(BEST_AUC, abs=0.015)
