import numpy as np
import pytest
from astropy import units as u
from astropy.table import Table
from ctapipe.instrument import CameraGeometry

REAL_CAMERAS = "DigiCam FACT FlashCam HESS-I HESS-II LSTCam MAGICCam NectarCam VERITAS".split()


def _hexagonal_camera(rings=8, spacing=0.04, angle=0.0, name="Toy"):
    q, r = np.mgrid[-rings : rings + 1, -rings : rings + 1].reshape(2, -1)
    sites = (q + r * np.exp(1j * np.pi / 3))[np.abs(q + r) <= rings]
    xy = sites * spacing * np.exp(1j * np.radians(angle)) * u.m
    area = np.full(len(xy), np.sqrt(3) / 2 * spacing**2) * u.m**2
    return CameraGeometry(name, np.arange(len(xy)), xy.real, xy.imag, area, "hex", angle * u.deg)


@pytest.fixture(scope="session")
def hexagonal_camera():
    """Makes a hexagon of hexagonal pixels."""
    return _hexagonal_camera


@pytest.fixture(scope="session", params=REAL_CAMERAS)
def real_camera(request, events_data):
    table = Table.read(events_data / "camera-geometries" / f"{request.param}.camgeom.fits")
    table.meta.setdefault("TAB_VER", "1.0")
    return CameraGeometry.from_table(table)
