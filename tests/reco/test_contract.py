"""The direction and energy models keep the promises of ``contract.py``."""

import pytest

from gammapy_nn.reco import DispReconstructor, LUTEnergyEstimator, RFEnergyEstimator
from tests.reco.contract import ModelContract
from tests.seeds import seed

ESTIMATORS = {
    "forest": lambda: RFEnergyEstimator(n_trees=5, random_state=seed()),
    "boosted": lambda: RFEnergyEstimator(method="boosted", random_state=seed()),
    "lut": lambda: LUTEnergyEstimator(random_state=seed()),
}
STEREO = {
    "pair forest": ("pair_events", ESTIMATORS["forest"]),
    "array forest": ("array_events", ESTIMATORS["forest"]),
    "array lut": (
        "array_events",
        lambda: LUTEnergyEstimator(true_impact=True, random_state=seed()),
    ),
    "array disp": ("array_events", lambda: DispReconstructor(random_state=seed())),
}


class TestFlatTable(ModelContract):
    needed = "size"

    @pytest.fixture(scope="class", params=ESTIMATORS)
    @classmethod
    def train(cls, request, toy_gammas):
        return lambda: ESTIMATORS[request.param]().fit(toy_gammas(300))

    @pytest.fixture(scope="class")
    @classmethod
    def events(cls, toy_gammas):
        return toy_gammas(50, seed=1)


class TestImageParameters(ModelContract):
    needed = "tel_hillas_width"

    @pytest.fixture(scope="class", params=STEREO)
    @classmethod
    def case(cls, request):
        sample, make = STEREO[request.param]
        return request.getfixturevalue(sample), make

    @pytest.fixture(scope="class")
    @classmethod
    def train(cls, case):
        return lambda: case[1]().fit(case[0][:80])

    @pytest.fixture(scope="class")
    @classmethod
    def events(cls, case):
        return case[0][60:110]
