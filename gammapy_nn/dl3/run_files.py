"""Tables and files of real DL2 events, divided into runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable, Table, vstack

from ..reco.columns import find_column, require, values
from ..reco.io import RunInfo, unique_files
from ..reco.water.hawc import with_hawc_features
from ..utils.config import validate
from ..utils.files import PathLike
from . import good_time
from .dl2 import COLUMNS, read_columns
from .runs import Run
from .settings import RunSettings
from .sky import TIME_KEYWORDS, column_seconds

_COLUMNS = {*COLUMNS, "time", "ra", "dec", "f_hit", "core_distance", "zenith"}
_ICRS = 1  # ctapipe's CoordinateFrameType


def split_runs(events: Table, gti: Any = None, drift: bool = False, **settings: Any) -> list[Run]:
    """A `Run` for each ``obs_id`` of a table. The other parameters are those of `Run`."""
    return _runs([("The table", events, RunInfo(gti=getattr(gti, "table", gti)))], drift, settings)


def read_runs(
    paths: PathLike | Iterable[PathLike],
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    key: str | None = None,
    drift: bool = False,
    **settings: Any,
) -> list[Run]:
    """The runs of DL2 files, by rising id. A run may be spread over several files.

    Parameters
    ----------
    paths : path or list of paths
        ctapipe DL2 files, or tables with a row for each event.
    columns, units, key : optional
        As for `~gammapy_nn.reco.EventFile`.
    drift, **settings : optional
        As for `Run`. Drift-mode files with no run number together are run 1.
    """
    files = [
        (str(path), *read_columns(path, _COLUMNS, columns, units, key, with_hawc_features))
        for path in unique_files(paths)
    ]
    return _runs(files, drift, settings)


def _runs(
    files: list[tuple[str, Table, RunInfo]], drift: bool, settings: dict[str, Any]
) -> list[Run]:
    options = validate(RunSettings, settings)
    parts, intervals = defaultdict(list), defaultdict(list)
    pointings: dict[int, SkyCoord] = {}
    for name, events, info in files:
        try:
            for obs_id, part, gti in _parts(events, info, drift, options):
                parts[obs_id].append(part)
                intervals[obs_id].append(gti)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
        pointings |= _tracked_positions(info.observations)
    runs = []
    for obs_id, own in sorted(parts.items()):
        gti = None
        if known := [part for part in intervals[obs_id] if part is not None]:
            if len(known) < len(own):
                raise ValueError(f"Only some files of run {obs_id} have good time intervals")
            gti = Table(np.vstack(known), names=["START", "STOP"], meta=TIME_KEYWORDS)
        events, plain = _joined(obs_id, own), settings | {"time_format": None}
        runs.append(Run(events, obs_id, gti, pointings.get(obs_id), drift, **plain))
    return runs


def _parts(
    events: Table, info: RunInfo, drift: bool, options: RunSettings
) -> Iterator[tuple[int, Table, np.ndarray | None]]:
    """Each run of one file: its id, its events with times in our seconds, and its good time."""
    require(events, [])
    if len(events) == 0:
        raise ValueError("there are no events")
    seconds = column_seconds(events, "time", options)
    gti = None if info.gti is None else good_time.from_table(info.gti, options)
    events = Table(events, copy=False)
    events.remove_column(find_column(events, "time"))
    events["time"] = seconds * u.s
    events.meta = {**events.meta, **TIME_KEYWORDS}
    if "obs_id" not in events.colnames:
        number = str(events.meta.get("OBS_ID"))
        if not (number.isdecimal() or drift):
            raise ValueError("the runs have no number: there is no column 'obs_id'")
        yield int(number) if number.isdecimal() else 1, events, gti
        return
    ids = np.asarray(events["obs_id"])
    if ids.dtype.kind not in "iuf" or not np.all(values(events, "obs_id") % 1 == 0):
        raise ValueError("the column 'obs_id' must hold a whole number in each row")
    if np.all(ids == ids[0]):
        yield int(ids[0]), events, gti
        return
    for key in ("RA_PNT", "DEC_PNT"):
        events.meta.pop(key, None)
    for part in events.group_by("obs_id").groups:
        yield int(part["obs_id"][0]), part, _own_intervals(gti, np.asarray(part["time"]))


def _own_intervals(gti: np.ndarray | None, seconds: np.ndarray) -> np.ndarray | None:
    """The share of a file's good time in which one of its runs had events."""
    seconds = seconds[np.isfinite(seconds)]
    if gti is None or len(seconds) == 0:
        return None
    wait = np.ptp(seconds) / max(len(seconds) - 1, 1)
    own = np.clip(gti, seconds.min() - 10 * wait, seconds.max() + 10 * wait)
    return own[own[:, 1] > own[:, 0]]


def _joined(obs_id: int, parts: list[Table]) -> Table:
    if len(parts) == 1:
        return parts[0]
    if len({frozenset(part.colnames) for part in parts}) > 1:
        raise ValueError(f"The files of run {obs_id} have different columns")
    times = [np.unique(part["time"]) for part in parts]
    if len(np.unique(np.concatenate(times))) < 0.99 * sum(map(len, times)):
        raise ValueError(f"The files of run {obs_id} repeat events: they have the same times")
    return Table(vstack([QTable(part) for part in parts], metadata_conflicts="silent"))


def _tracked_positions(blocks: Table | None) -> dict[int, SkyCoord]:
    """The positions that ctapipe's observation blocks give in ICRS."""
    if blocks is None or "subarray_pointing_frame" not in blocks.colnames:
        return {}
    ra, dec = (values(blocks, f"subarray_pointing_{axis}", u.deg) for axis in ("lon", "lat"))
    tracked = (np.asarray(blocks["subarray_pointing_frame"]) == _ICRS) & np.isfinite(ra + dec)
    return {
        int(blocks["obs_id"][row]): SkyCoord(ra[row], dec[row], unit="deg")
        for row in np.flatnonzero(tracked)
    }
