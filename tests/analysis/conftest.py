import shutil

import pytest

from gammapy_nn.analysis import NNAnalysis
from tests.analysis.mock_store import settings, write_store


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Three simulated runs. Do not change them."""
    return write_store(tmp_path_factory.mktemp("store"), 3)


@pytest.fixture
def own_store(store, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(store, tmp_path / "store")


@pytest.fixture(scope="session")
def learnt(store, tmp_path_factory):
    """A stacked 3D analysis with our method, which has left its cache and its maker's file."""
    folder = tmp_path_factory.mktemp("learnt")
    analysis = NNAnalysis(settings(store, general={"cache_dir": str(folder)}))
    analysis.get_observations()
    analysis.get_datasets()
    analysis.background_maker.write(folder / "acceptance.fits")
    return analysis
