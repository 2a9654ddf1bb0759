"""The table of true values of the events that triggered."""

import astropy.units as u
import numpy as np
from astropy.table import Table

from .cascade import Shower
from .primaries import MAX_REUSE, Thrown, alt_az


class Truth:
    """Collects triggered events, and gives their truth with ctapipe's column names."""

    def __init__(self, thrown: Thrown) -> None:
        self._thrown = thrown
        self._rows: list[tuple[float, ...]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, index: int, use: int, core: np.ndarray, shower: Shower) -> None:
        """Record that thrown shower ``index`` triggered at its impact point number ``use``."""
        self._rows.append((index, use, core[0], core[1], shower.h_first_int, shower.x_max))

    def table(self) -> Table:
        """A row for each recorded event."""
        number, use, x, y, h_first_int, x_max = np.reshape(self._rows, (-1, 6)).T
        index = number.astype(np.int64)
        alt, az = alt_az(self._thrown.source[index])
        return Table(
            {
                "event_id": (index + 1) * MAX_REUSE + use.astype(np.int64),
                "true_energy": self._thrown.energy[index] * u.TeV,
                "true_alt": np.degrees(alt) * u.deg,
                "true_az": np.degrees(az) * u.deg,
                "true_core_x": x * u.m,
                "true_core_y": y * u.m,
                "true_h_first_int": h_first_int * u.m,
                "true_x_max": x_max * u.g / u.cm**2,
                "true_shower_primary_id": self._thrown.primary_id[index],
            }
        )
