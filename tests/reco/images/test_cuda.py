"""Networks train on CUDA, and then predict there what they predict on the CPU."""

import pytest
import torch

from gammapy_nn.reco import read_model
from gammapy_nn.reco.images import ImageReconstructor, compare_to_data
from tests.reco.contract import assert_same
from tests.seeds import seed

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"shape_cuts": {}, "augmentation": {"night_sky": 2, "dead_fraction": 0.1}},
        {"network": "crnn"},
        {"network": "crnn", "mapping": "hexagonal"},
        {"network": "crnn-paper"},
        {"network": "cnn"},
        {"network": "cnn", "mapping": "hexagonal"},
        {"network": "cnn-paper"},
    ],
    ids=str,
)
def test_each_network(settings, gammas, protons, tmp_path):
    model = ImageReconstructor(max_epochs=3, random_state=seed(), **settings)
    model.fit(gammas, None if model.settings.family == "cnn" else protons, device="cuda")
    assert model.history.training[-1] < model.history.training[0]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        on_gpu = model.predict(gammas[:50], "cuda")
    model.write(tmp_path / "model")
    assert_same(on_gpu, read_model(tmp_path / "model").predict(gammas[:50]), 1e-4)


def test_mismatch(gammas, protons):
    assert compare_to_data(gammas, protons, device="cuda", random_state=seed()).auc > 0.9
