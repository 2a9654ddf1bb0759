"""Where the telescopes of a ctapipe file pointed at each event."""

from collections.abc import Callable
from functools import cached_property

import astropy.units as u
import numpy as np
import pandas as pd
import tables
from astropy.table import Column, Table
from astropy.time import Time
from ctapipe.containers import CoordinateFrameType
from ctapipe.instrument import SubarrayDescription
from ctapipe.io import read_table
from ctapipe.monitoring import PointingInterpolator

from ..columns import values
from ..frames import alt_az, direction
from .dl2_names import TRIGGER
from .run_info import RunInfo

_MONITORED = "/dl0/monitoring/telescope/pointing"
#: Up to ctapipe 0.20: a row, with no ids, for each event at which the pointing has changed.
_CHANGES = "/dl1/monitoring/telescope/pointing"
_FIXED = "/configuration/telescope/pointing"
#: How long a monitored pointing holds before its first sample and after its last, in days.
_HOLD = 2 / 86400
#: How far a telescope's trigger may lag behind the array's, in days. MJDs resolve a microsecond.
_LAG = 1e-5 / 86400

#: Gives the altitude and azimuth in deg for the rows of a trigger table.
_Source = Callable[[Table], tuple[np.ndarray, np.ndarray]]


def _mjd(table: Table) -> np.ndarray:
    return table["time" if "time" in table.colnames else "telescopetrigger_time"].tai.mjd


class _Track:
    """Pointings over time, as ctapipe interpolates them. They hold a little beyond either end."""

    def __init__(self, table: Table) -> None:
        mjd = _mjd(table)
        self.first, self.last = mjd.min(), mjd.max()
        track = Table(
            {name: values(table, name, u.rad) * u.rad for name in ("altitude", "azimuth")}
        )
        track["time"] = Time(mjd, format="mjd", scale="tai")
        self.interpolator = PointingInterpolator()
        self.interpolator.add_table(0, track)

    def __call__(self, trigger: Table) -> tuple[np.ndarray, np.ndarray]:
        mjd = _mjd(trigger)
        time = Time(np.clip(mjd, self.first, self.last), format="mjd", scale="tai")
        alt, az = (angle.to_value(u.deg) for angle in self.interpolator(0, time))
        covered = (mjd > self.first - _HOLD) & (mjd < self.last + _HOLD)
        return np.where(covered, alt, np.nan), np.where(covered, az % 360, np.nan)


class _Steps:
    """Pointings over time, of which each holds until the next. A single one holds for all times."""

    def __init__(self, table: Table) -> None:
        order = np.argsort(_mjd(table))
        self.mjd = _mjd(table)[order]
        self.alt, self.az = (values(table, name, u.deg)[order] for name in ("altitude", "azimuth"))

    def __call__(self, trigger: Table) -> tuple[np.ndarray, np.ndarray]:
        rows = np.searchsorted(self.mjd[1:], _mjd(trigger) + _LAG, side="right")
        return self.alt[rows], self.az[rows] % 360


class _Fixed:
    """One pointing for each run."""

    def __init__(self, table: Table, alt: str, az: str) -> None:
        angles = {name: values(table, name, u.deg) for name in (alt, az)}
        runs = pd.DataFrame({"obs_id": np.asarray(table["obs_id"], dtype=np.int64), **angles})
        runs = runs.drop_duplicates()
        self.runs = pd.Index(runs["obs_id"])
        if not self.runs.is_unique:
            raise ValueError(
                f"the run {self.runs[self.runs.duplicated()][0]} has several pointings. Were runs "
                "with one obs_id merged? Give each its own."
            )
        self.alt, self.az = (np.append(runs[name].to_numpy(), np.nan) for name in (alt, az))

    def __call__(self, trigger: Table) -> tuple[np.ndarray, np.ndarray]:
        rows = self.runs.get_indexer(np.asarray(trigger["obs_id"], dtype=np.int64))
        return self.alt[rows], self.az[rows]


class Pointing:
    """The pointing of each telescope: monitored, else fixed, else that of the observation block."""

    def __init__(
        self, h5: tables.File, subarray: SubarrayDescription, tel_ids: list[int], info: RunInfo
    ) -> None:
        self._h5, self._subarray = h5, subarray
        self._simulated = info.simulation is not None or "/simulation" in h5
        self._array, observations = None, info.observations
        if observations is not None and "subarray_pointing_frame" in observations.colnames:
            fixed = observations["subarray_pointing_frame"] == CoordinateFrameType.ALTAZ.value
            if fixed.any():
                names = "subarray_pointing_lat", "subarray_pointing_lon"
                self._array = _Fixed(observations[fixed], *names)
        self._telescopes = [self._find(tel_id) for tel_id in tel_ids]

    def _table(self, group: str, tel_id: int) -> Table | None:
        path = f"{group}/tel_{tel_id:03d}"
        filled = path in self._h5 and self._h5.get_node(path).nrows
        return read_table(self._h5, path) if filled else None

    def _find(self, tel_id: int) -> _Source | None:
        if (table := self._table(_MONITORED, tel_id)) is not None:
            return _Track(table) if len(table) > 1 else _Steps(table)
        if (table := self._table(_FIXED, tel_id)) is not None:
            return _Fixed(table, "telescope_pointing_altitude", "telescope_pointing_azimuth")
        if (table := self._table(_CHANGES, tel_id)) is not None:
            return self._from_changes(table, tel_id)
        return self._array

    @cached_property
    def _trigger(self) -> Table:
        return read_table(self._h5, TRIGGER)

    def _from_changes(self, table: Table, tel_id: int) -> _Source:
        """A simulated event's time is when it was computed, so merged runs overlap in time."""
        if all(np.ptp(values(table, name, u.deg)) == 0 for name in ("altitude", "azimuth")):
            return _Steps(table[:1])
        if (runs := self._run_of_each_row(table, tel_id)) is not None:
            table["obs_id"] = runs
            return _Fixed(table, "altitude", "azimuth")
        if not self._simulated:
            return _Track(table)
        if np.all(np.diff(_mjd(table)) > 0) and np.all(np.diff(_mjd(self._trigger)) > _LAG):
            return _Steps(table)
        if self._array is not None and len(table) <= len(self._array.runs):
            return self._array
        raise ValueError(
            f"the {len(table)} pointings of telescope {tel_id} have no ids, as up to ctapipe 0.20, "
            "and neither their number nor their times tell which events they belong to. Read the "
            "files from before the merge."
        )

    def _run_of_each_row(self, table: Table, tel_id: int) -> np.ndarray | None:
        """The runs in the order of the merge, if ``table`` has a row for each."""
        obs_id = np.asarray(self._trigger["obs_id"], dtype=np.int64)
        runs = pd.unique(obs_id)
        if len(runs) > len(table) and "tels_with_trigger" in self._trigger.colnames:
            slot = self._subarray.tel_indices[tel_id]
            runs = pd.unique(obs_id[np.asarray(self._trigger["tels_with_trigger"], bool)[:, slot]])
        if len(runs) != len(table):
            return None
        if self._simulated:
            return runs
        spans = pd.Series(_mjd(self._trigger)).groupby(obs_id).agg(["min", "max"]).loc[runs]
        inside = (_mjd(table) > spans["min"] - _HOLD) & (_mjd(table) < spans["max"] + _HOLD)
        return runs if inside.all() else None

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
