"""Tank files: FITS with the tables EVENTS, HITS and PMTS."""

import numpy as np
from astropy.table import Table, vstack

from ...utils.files import PathLike
from ..columns import require
from ..io import EventFile, read_events
from .hits import attach_hits

_HITS_AT_ONCE = 2_000_000


def read_tank_events(path: PathLike) -> tuple[Table, Table]:
    """The events of a tank file with their hits, and its PMTs.

    Parameters
    ----------
    path : str or `~pathlib.Path`
        A FITS or HDF5 file with the tables EVENTS and HITS, as `attach_hits` takes them, and
        PMTS, as `WaterReconstructor` does.

    Returns
    -------
    events, pmts : `~astropy.table.Table`

    Examples
    --------
    ::

        gammas, pmts = read_tank_events("tank_gammas.fits")
    """
    return read_hits(path, read_events(path, key="EVENTS")), read_pmts(path)


def read_pmts(path: PathLike) -> Table:
    """The table PMTS."""
    return read_events(path, key="PMTS")


def read_hits(path: PathLike, events: Table, start: int = 0) -> Table:
    """``events``, which are the rows of EVENTS from ``start`` on, with their hits.

    If a column ``n_hits`` counts the rows of HITS in order, only those of ``events`` are read.
    Otherwise all are searched, a part at a time.
    """
    require(events, ["event_id"])
    with EventFile(path, key="HITS") as hits:
        if "n_hits" in events.colnames:
            counts = _hit_counts(path)
            if counts.sum() == len(hits):
                first, own = counts[:start].sum(), counts[start : start + len(events)]
                found = attach_hits(events, hits.read(first, first + own.sum()))
                if np.array_equal([len(charge) for charge in found["hit_charge"]], own):
                    return found
        parts = []
        for chunk in hits.chunks(_HITS_AT_ONCE):
            require(chunk.events, ["event_id"])
            parts.append(chunk.events[np.isin(chunk.events["event_id"], events["event_id"])])
    return attach_hits(events, vstack(parts))


def _hit_counts(path: PathLike) -> np.ndarray:
    with EventFile(path, key="EVENTS") as file:
        return np.concatenate(
            [np.array(chunk.events["n_hits"], dtype=np.int64) for chunk in file.chunks()]
        )
