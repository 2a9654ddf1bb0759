from functools import cache

import pytest
from gammapy.datasets import MapDataset
from gammapy.makers import MapDatasetMaker, SafeMaskMaker

from gammapy_nn import NNBackgroundMaker
from tests.sky import GEOM, wobble_events

SAFE = SafeMaskMaker(["offset-max"], offset_max="2.2 deg")


@pytest.fixture(scope="session")
def runs():
    return wobble_events()


@pytest.fixture(scope="session")
def reduced(runs):
    """A function that gives a fresh dataset of the run with this number."""

    @cache
    def made(i):
        empty = MapDataset.create(GEOM, name=f"run-{i}", binsz_irf=1.6)
        return SAFE.run(MapDatasetMaker().run(empty, runs[i]), runs[i])

    return lambda i=0: made(i).copy(name=f"run-{i}")


@pytest.fixture(scope="session")
def fitted(runs):
    return NNBackgroundMaker().fit(runs)


@pytest.fixture(scope="session")
def outright(runs):
    return NNBackgroundMaker(use_irf=False).fit(runs)
