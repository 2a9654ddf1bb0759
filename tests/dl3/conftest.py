import pytest

from gammapy_nn.dl3 import Cuts, make_irfs, split_runs
from tests.dl3 import toy


@pytest.fixture(scope="session")
def gammas():
    return toy.monte_carlo(150_000)


@pytest.fixture(scope="session")
def protons():
    return toy.monte_carlo(60_000, obs_id=2, hadrons=True, cone=2.5)


@pytest.fixture(scope="session")
def cuts():
    return Cuts.optimize(toy.monte_carlo(60_000, obs_id=3, index=1.2), gh_efficiency=0.7)


@pytest.fixture(scope="session")
def irfs(gammas, cuts, protons):
    return make_irfs(gammas, cuts, protons, hadron_scale=0.02)[0]


@pytest.fixture(scope="session")
def point_irfs(gammas, cuts):
    return make_irfs(gammas, cuts, point_like=True)[0]


@pytest.fixture(scope="session")
def _observed():
    return toy.observe()


@pytest.fixture
def observed(_observed):
    """The DL2 table of two runs, to change at will."""
    return _observed.copy()


@pytest.fixture(scope="session")
def runs(_observed):
    return split_runs(_observed)
