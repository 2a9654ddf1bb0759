"""The networks on images keep the promises of every model."""

import pytest

from gammapy_nn.reco.images import ImageReconstructor
from tests.reco.contract import ModelContract
from tests.seeds import seed

NETWORKS = {
    "default": {"shape_cuts": {}, "augmentation": {"night_sky": 1, "dead_fraction": 0.1}},
    "crnn": {},
    "cnn": {"loss": "l2"},
    "crnn-paper": {"mapping": "hexagonal"},
    "cnn-paper": {"npix": 16},
}


class TestImages(ModelContract):
    needed = "tel_image"
    rtol = 2e-4

    @pytest.fixture(scope="class", params=NETWORKS)
    @classmethod
    def train(cls, request, gammas, protons):
        name = request.param
        settings = {"max_epochs": 1, "channels": [4, 4], "dense": [16, 16], **NETWORKS[name]}
        hadrons = None if name.startswith("cnn") else protons[:50]
        return lambda: ImageReconstructor(name, random_state=seed(), **settings).fit(
            gammas[:50], hadrons
        )

    @pytest.fixture(scope="class")
    @classmethod
    def events(cls, gammas):
        return gammas[40:70]
