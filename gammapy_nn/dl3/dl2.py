"""What DL3 takes from a DL2 table."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.table import Table, vstack

from ..reco.columns import PREDICTIONS, values
from ..reco.io import EventFile, RunInfo

#: The columns that both real and simulated events may have.
COLUMNS = (
    *("obs_id", "event_id", "pointing_alt", "pointing_az", "multiplicity", "event_type"),
    *("reco_energy", "reco_alt", "reco_az", "gh_score", *PREDICTIONS),
)
_CHUNK_SIZE = 10**6
#: ctapipe's event type of a shower, and the last of its types for calibration.
_SUBARRAY, _LAST_CALIBRATION = 32, 15


def read_columns(
    path: Path,
    names: Collection[str],
    columns: Mapping[str, str] | None,
    units: Mapping[str, str] | None,
    key: str | None,
    derive: Callable[[Table], Table] = lambda events: events,
) -> tuple[Table, RunInfo]:
    """Those of the columns ``names`` that a file has, in any letter case, and its run tables."""

    def wanted(events: Table, copy: bool) -> Table:
        events = derive(events)
        kept = {name: events[name] for name in events.colnames if name.lower() in names}
        return Table(kept, meta=events.meta, copy=copy)

    with EventFile(path, columns, units, key) as file:
        # Chunks save memory only where most of a row is not wanted.
        if file.row_bytes <= 2 * 8 * len(names):
            return wanted(file.read(), copy=False), file.info
        parts = [wanted(chunk.events, copy=True) for chunk in file.chunks(_CHUNK_SIZE)]
        return vstack(parts, metadata_conflicts="silent"), file.info


def is_reconstructed(events: Table) -> np.ndarray:
    """Which rows have no False flag and a positive energy, and are no calibration events."""
    energy = values(events, "reco_energy", u.TeV)
    valid = np.isfinite(energy) & (energy > 0)
    for flag in set(PREDICTIONS) & set(events.colnames):
        valid &= np.ma.filled(events[flag], False).astype(bool)
    kind = np.asarray(events.columns.get("event_type", []))
    if np.any(kind == _SUBARRAY):  # else the column is not ctapipe's
        valid &= kind > _LAST_CALIBRATION
    return valid
