"""astropy's times and horizon coordinates, with no download."""

from collections.abc import Iterator
from contextlib import contextmanager

from astropy.utils import iers


@contextmanager
def offline() -> Iterator[None]:
    """Use the Earth-rotation tables that astropy ships, however old, and download none."""
    with iers.conf.set_temp("auto_download", False), iers.conf.set_temp("auto_max_age", None):
        yield
