"""Where the telescopes of a ctapipe file pointed at each event."""

import astropy.units as u
import numpy as np
import pandas as pd
import tables
from astropy.table import Column, Table
from ctapipe.containers import CoordinateFrameType
from ctapipe.io import read_table

from ..columns import values
from ..frames import alt_az, direction

_MONITORED = ("/dl0/monitoring/telescope/pointing", "/dl1/monitoring/telescope/pointing")
_FIXED = "/configuration/telescope/pointing"
#: How long a monitored pointing holds before its first sample and after its last, in days.
_HOLD = 2 / 86400


class _Track:
    """Pointings over time, interpolated. A single one holds for all times."""

    def __init__(self, table: Table) -> None:
        time = table["time" if "time" in table.colnames else "telescopetrigger_time"].tai.mjd
        order = np.argsort(time)
        self.mjd = time[order]
        self.alt = values(table, "altitude", u.deg)[order]
        self.az = np.unwrap(values(table, "azimuth", u.deg)[order], period=360)

    def __call__(self, trigger: Table) -> tuple[np.ndarray, np.ndarray]:
        mjd = trigger["time"].tai.mjd
        alt, az = np.interp(mjd, self.mjd, self.alt), np.interp(mjd, self.mjd, self.az) % 360
        covered = (len(self.mjd) == 1) | (mjd > self.mjd[0] - _HOLD) & (mjd < self.mjd[-1] + _HOLD)
        return np.where(covered, alt, np.nan), np.where(covered, az, np.nan)


class _Fixed:
    """One pointing for each run."""

    def __init__(self, table: Table, alt: str, az: str) -> None:
        runs, rows = np.unique(np.asarray(table["obs_id"], dtype=np.int64), return_index=True)
        self.runs = pd.Index(runs)
        self.alt, self.az = (np.append(values(table, n, u.deg)[rows], np.nan) for n in (alt, az))

    def __call__(self, trigger: Table) -> tuple[np.ndarray, np.ndarray]:
        rows = self.runs.get_indexer(np.asarray(trigger["obs_id"], dtype=np.int64))
        return self.alt[rows], self.az[rows]


class Pointing:
    """The pointing of each telescope: monitored, else fixed, else that of the observation block."""

    def __init__(self, h5: tables.File, tel_ids: list[int], observations: Table | None) -> None:
        self._array = None
        if observations is not None and "subarray_pointing_frame" in observations.colnames:
            fixed = observations["subarray_pointing_frame"] == CoordinateFrameType.ALTAZ.value
            if fixed.any():
                names = "subarray_pointing_lat", "subarray_pointing_lon"
                self._array = _Fixed(observations[fixed], *names)
        self._telescopes = [self._find(h5, tel_id) for tel_id in tel_ids]

    def _find(self, h5: tables.File, tel_id: int) -> _Track | _Fixed | None:
        for group in (_MONITORED[0], _FIXED, _MONITORED[1]):
            path = f"{group}/tel_{tel_id:03d}"
            if path in h5 and h5.get_node(path).nrows:
                table = read_table(h5, path)
                if group != _FIXED:
                    return _Track(table)
                return _Fixed(table, "telescope_pointing_altitude", "telescope_pointing_azimuth")
        return self._array

    def columns(self, trigger: Table) -> dict[str, Column]:
        """The pointing of each telescope and of the array, which is their mean direction."""
        if not any(self._telescopes):
            return {}
        alt, az = np.full((2, len(self._telescopes), len(trigger)), np.nan)
        for slot, source in enumerate(self._telescopes):
            if source is not None:
                alt[slot], az[slot] = source(trigger)
        mean_alt, mean_az = np.fmax.reduce(alt), np.fmax.reduce(az)
        differ = (mean_alt > np.fmin.reduce(alt)) | (mean_az > np.fmin.reduce(az))
        vectors = direction(np.deg2rad(alt[:, differ]), np.deg2rad(az[:, differ]))
        mean_alt[differ], mean_az[differ] = np.rad2deg(alt_az(np.nansum(vectors, axis=0)))
        angles = {
            "pointing_alt": mean_alt,
            "pointing_az": mean_az,
            "tel_pointing_alt": alt.T,
            "tel_pointing_az": az.T,
        }
        return {name: Column(angle, unit=u.deg, copy=False) for name, angle in angles.items()}
