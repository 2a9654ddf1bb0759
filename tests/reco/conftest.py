import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table

from gammapy_nn.reco import RFEnergyEstimator, read_events
from tests.seeds import generator, seed


def _toy_gammas(n=1500, seed=0, reuse=1):
    """Sizes that follow the energy and the impact, with a scatter of 10%, or 30% beyond 150 m."""
    rng = generator(seed)
    energy = np.repeat(10 ** rng.uniform(-1.5, 2, n // reuse), reuse)
    impact = rng.uniform(0, 300, len(energy))
    scatter = np.where(impact < 150, 0.1, 0.3) * rng.normal(size=len(energy))
    return Table(
        {
            "obs_id": np.full(len(energy), seed + 1),
            "event_id": np.arange(len(energy)),
            "true_energy": energy * u.TeV,
            "size": 1000 * energy * np.exp(scatter - impact / 150),
            "impact": impact * u.m,
            "zenith": rng.uniform(5, 35, len(energy)) * u.deg,
        }
    )


@pytest.fixture(scope="session")
def toy_gammas():
    """A function that makes a flat table of gamma rays."""
    return _toy_gammas


@pytest.fixture(scope="session")
def toy_model():
    return RFEnergyEstimator(["size", "impact"], n_trees=20, random_state=seed()).fit(_toy_gammas())


def _simulate(folder, array, obs_id):
    from gammapy_nn.simulation.showers import Primaries, simulate_telescopes

    primaries = Primaries(
        energy_min="150 GeV", energy_max="3 TeV", view_cone="1 deg", max_impact="200 m", reuse=4
    )
    path = folder.mktemp("dl1") / f"{array}.h5"
    simulate_telescopes(
        path, primaries, 130, array, images=False, obs_id=obs_id, random_state=seed()
    )
    return path


@pytest.fixture(scope="session")
def pair_file(tmp_path_factory):
    """A DL1 file of some 500 gamma rays in two telescopes, without images."""
    return _simulate(tmp_path_factory, "magic", 1)


@pytest.fixture(scope="session")
def array_file(tmp_path_factory):
    """The same for four telescopes."""
    return _simulate(tmp_path_factory, "hess", 2)


@pytest.fixture(scope="session")
def pair_events(pair_file):
    return read_events(pair_file)


@pytest.fixture(scope="session")
def array_events(array_file):
    return read_events(array_file)


@pytest.fixture(scope="session")
def pair_model(pair_events):
    """A forest trained on the first 350 of ``pair_events``."""
    return RFEnergyEstimator(n_trees=20, random_state=seed()).fit(pair_events[:350])
