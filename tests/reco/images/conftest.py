import numpy as np
import pytest
from astropy import units as u
from astropy.table import Table
from ctapipe.instrument import CameraGeometry

from gammapy_nn.reco import EventFile
from gammapy_nn.reco.images import ImageReconstructor, image_table
from gammapy_nn.simulation.showers import Primaries, simulate_telescopes
from tests.seeds import seed

REAL_CAMERAS = [
    "DigiCam",
    "FACT",
    "FlashCam",
    "HESS-I",
    "HESS-II",
    "LSTCam",
    "MAGICCam",
    "NectarCam",
    "VERITAS",
]


def _hexagonal_camera(rings=8, spacing=0.04, angle=0.0, name="Toy"):
    q, r = np.mgrid[-rings : rings + 1, -rings : rings + 1].reshape(2, -1)
    sites = (q + r * np.exp(1j * np.pi / 3))[np.abs(q + r) <= rings]
    xy = sites * spacing * np.exp(1j * np.radians(angle)) * u.m
    area = np.full(len(xy), np.sqrt(3) / 2 * spacing**2) * u.m**2
    ids, turn = np.arange(len(xy)), angle * u.deg
    return CameraGeometry(name, ids, xy.real, xy.imag, area, "hex", pix_rotation=turn)


@pytest.fixture(scope="session")
def hexagonal_camera():
    """Makes a hexagon of hexagonal pixels."""
    return _hexagonal_camera


@pytest.fixture(scope="session", params=REAL_CAMERAS)
def real_camera(request, events_data):
    table = Table.read(events_data / "camera-geometries" / f"{request.param}.camgeom.fits")
    table.meta.setdefault("TAB_VER", "1.0")
    return CameraGeometry.from_table(table)


def _simulate(folder, particle, energies, obs_id):
    sky = {"zenith": "12 deg", "view_cone": "1.5 deg"}
    primaries = Primaries(particle, *energies, **sky, max_impact="200 m", reuse=4)
    path = folder.mktemp("images") / f"{particle}.h5"
    simulate_telescopes(path, primaries, 160, obs_id=obs_id, random_state=seed())
    return path


def _as_table(path):
    with EventFile(path) as file:
        events = file.read()
        pixels = np.full((2, len(events), 4, 960), np.nan, np.float32)
        for tel_id, rows, table in file.images(0, len(events)):
            pixels[:, rows, tel_id - 1] = table["image"], table["peak_time"]
        events.remove_columns(["tel_pointing_alt", "tel_pointing_az"])
        return image_table(events, file.subarray, *pixels)


@pytest.fixture(scope="session")
def gamma_file(tmp_path_factory):
    """A DL1 file of some 600 gamma rays, with images."""
    return _simulate(tmp_path_factory, "gamma", ("200 GeV", "3 TeV"), 11)


@pytest.fixture(scope="session")
def proton_file(tmp_path_factory):
    return _simulate(tmp_path_factory, "proton", ("600 GeV", "6 TeV"), 12)


@pytest.fixture(scope="session")
def gammas(gamma_file):
    """The events of ``gamma_file`` as an image table."""
    return _as_table(gamma_file)


@pytest.fixture(scope="session")
def protons(proton_file):
    return _as_table(proton_file)


@pytest.fixture(scope="session")
def network(gamma_file, proton_file):
    """A small default network, trained on 70% of the showers."""
    model = ImageReconstructor(
        max_epochs=10, batch_size=64, channels=[16, 16], dense=[48, 48], random_state=seed()
    )
    return model.fit(gamma_file, proton_file, test_fraction=0.3)
