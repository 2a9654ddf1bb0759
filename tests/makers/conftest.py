from functools import cache

import pytest
from astropy.coordinates import SkyCoord
from gammapy.data import DataStore
from gammapy.datasets import MapDataset
from gammapy.makers import MapDatasetMaker, SafeMaskMaker
from gammapy.maps import MapAxis, WcsGeom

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


@pytest.fixture(scope="session")
def hess(gammapy_data):
    return DataStore.from_dir(gammapy_data / "hess-dl3-dr1")


@pytest.fixture(scope="session")
def crab(hess):
    """The four Crab runs, and their datasets with counts and templates."""
    observations = hess.get_observations([23523, 23526, 23559, 23592])
    axis = MapAxis.from_energy_bounds(10**-0.5, 10**1.5, 8, unit="TeV")
    geom = WcsGeom.create(
        skydir=SkyCoord(83.633, 22.0145, unit="deg"), width=4, binsz=0.04, axes=[axis]
    )
    safe = SafeMaskMaker(["aeff-default", "offset-max"], offset_max="2 deg")
    maker = MapDatasetMaker(["counts", "background"], background_interp_missing_data=False)
    empty = MapDataset.create(geom, binsz_irf=4)
    return observations, [
        safe.run(maker.run(empty.copy(str(obs.obs_id)), obs), obs) for obs in observations
    ]
