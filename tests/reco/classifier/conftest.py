import pytest

from gammapy_nn.reco import read_events
from tests.seeds import seed


@pytest.fixture(scope="session")
def proton_file(tmp_path_factory):
    """Protons for ``array_file``."""
    from gammapy_nn.simulation.showers import Primaries, simulate_telescopes

    primaries = Primaries(
        "proton", "700 GeV", "5 TeV", view_cone="1 deg", max_impact="200 m", reuse=4
    )
    path = tmp_path_factory.mktemp("dl1") / "protons.h5"
    simulate_telescopes(path, primaries, 130, images=False, obs_id=31, random_state=seed())
    return path


@pytest.fixture(scope="session")
def proton_events(proton_file):
    return read_events(proton_file)
