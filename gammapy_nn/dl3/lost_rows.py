"""Rows of a run that have no time or no pointing, and the live time that is lost with them.

Simulations lose no events in this way, so the effective area does not allow for it. A stretch of
such rows is cut out of the good time. Scattered ones lower the live fraction, as dead time does.
"""

from typing import NamedTuple

import numpy as np
from astropy.table import Table
from astropy.time import Time
from scipy.ndimage import median_filter

from . import good_time
from .dl2 import TooFewEvents, event_ids, has_failed, is_calibration
from .sky import to_seconds

#: This many lost rows in a row are a stretch. Cutting out fewer would shred the good time.
STRETCH = 10
#: Clocks that are not set count from 1970 (Unix) or 1980 (GPS).
_UNSET_UNTIL = float(to_seconds(Time("1985-01-01", scale="tai")))
#: A time is stuck if this many times as many rows have it as have the times around it.
_STUCK, _NEIGHBOURS = 10, 11
#: Up to so many distinct times are strays, if so many seconds and median waits from all others.
_STRAY_TIMES, _STRAY_SECONDS, _STRAY_WAITS = 3, 3600, 1000
#: Rows are in time order if none is earlier than a previous one by more than this, in seconds.
_DISORDER = 1.0
#: Up to this share of the rows may be lost at unknown times. It bounds the error of the live time.
_MOST_UNPLACED = 0.005
#: Failed reconstructions are an outage if they last this many rows, and have this chance in a run.
_OUTAGE_ROWS, _OUTAGE_CHANCE = 50, 1e-6


class Usable(NamedTuple):
    """What is left of a run.

    Attributes
    ----------
    rows : array
        The rows that are kept, in time order.
    intervals : array
        The good time.
    n_triggers : int
        All rows in the good time, lost ones included: each has caused dead time.
    share : float
        The share of the showers in the good time that are not lost.
    n_lost : int
        The lost rows, in the good time or not.
    """

    rows: np.ndarray
    intervals: np.ndarray
    n_triggers: int
    share: float
    n_lost: int


def without_placeholders(seconds: np.ndarray) -> np.ndarray:
    """The times of one run, with NaN for those of a clock that was stuck or not set."""
    known = seconds[np.isfinite(seconds)]
    waits = np.diff(known)
    in_order = len(waits) == 0 or 0 <= waits.min() <= waits.max() < _STRAY_SECONDS
    if in_order and not np.any(known[_STUCK:] == known[:-_STUCK]):
        return seconds
    times, counts = np.unique(known, return_counts=True)
    false = _strays(times)
    if counts.max() > _STUCK:
        # As one row of an image: SciPy's filter for one dimension is wrong on short arrays.
        false |= counts > _STUCK * median_filter(counts[None], (1, _NEIGHBOURS), mode="mirror")[0]
    if np.any(times[~false] >= _UNSET_UNTIL):
        false |= times < _UNSET_UNTIL
    return np.where(np.isin(seconds, times[false]), np.nan, seconds)


def _strays(times: np.ndarray) -> np.ndarray:
    """Which of the sorted, distinct times lie far from the run, alone or in a small group."""
    if len(times) <= _STRAY_TIMES:
        return np.zeros(len(times), dtype=bool)
    waits = np.diff(times)
    group = np.r_[0, np.cumsum(waits > max(_STRAY_SECONDS, _STRAY_WAITS * np.median(waits)))]
    sizes = np.bincount(group)
    return ((sizes <= _STRAY_TIMES) & (sizes < sizes.max()))[group]


def usable_part(
    events: Table, seconds: np.ndarray, pointed: np.ndarray, intervals: np.ndarray | None
) -> Usable:
    """The rows of a run that can be used, and the time that they stand for.

    Parameters
    ----------
    events : `~astropy.table.Table`
        A row for each trigger.
    seconds : array
        Their times; NaN where unknown.
    pointed : array of bool
        Which have a pointing, or need none.
    intervals : array or None
        The good time, if the file has one.
    """
    timed = np.isfinite(seconds)
    if not timed.any():
        raise TooFewEvents("the times are missing: no event has one")
    if not timed.all():
        seconds = _estimated_times(seconds, event_ids(events))
    rows = np.flatnonzero(np.isfinite(seconds))
    if np.any(np.diff(seconds[rows]) < 0):
        rows = rows[np.argsort(seconds[rows], kind="stable")]
    n_unplaced, seconds = len(events) - len(rows), seconds[rows]
    if intervals is None:
        intervals = good_time.from_triggers(seconds)

    lost = ~(timed & pointed)[rows]
    lost[~lost] = _outages(has_failed(events)[rows[~lost]])
    if lost.any():
        intervals = good_time.without(intervals, _stretches(seconds, lost))
    inside = good_time.contains(intervals, seconds)
    if not np.any(inside & ~lost):
        raise TooFewEvents("no event lies within its good time intervals")
    showers = inside & ~is_calibration(events)[rows]
    n_scattered = np.sum(showers & lost) + n_unplaced
    return Usable(
        rows=rows[inside & ~lost],
        intervals=intervals,
        n_triggers=int(inside.sum()) + n_unplaced,
        share=float(1 - n_scattered / max(showers.sum() + n_unplaced, 1)),
        n_lost=int(lost.sum()) + n_unplaced,
    )


def _estimated_times(seconds: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
    """The times, with the missing ones interpolated in the order of the ids or of the rows."""
    orders = [np.arange(len(seconds))]
    if ids is not None and len(np.unique(ids)) == len(ids):
        orders.insert(0, np.argsort(ids))
    for order in orders:
        places = np.flatnonzero(np.isfinite(seconds[order]))
        known = seconds[order[places]]
        if np.max(np.maximum.accumulate(known) - known) <= _DISORDER:
            every = np.arange(len(seconds))
            wait = np.ptp(known) / max(np.ptp(places), 1)
            beyond_ends = every - np.clip(every, places[0], places[-1])
            estimated = np.empty(len(seconds))
            estimated[order] = np.interp(every, places, known) + wait * beyond_ends
            return estimated
    n_missing = np.sum(~np.isfinite(seconds))
    if n_missing > _MOST_UNPLACED * len(seconds):
        raise ValueError(
            f"{n_missing} of its {len(seconds)} events have no time, and neither the order of the "
            "rows nor 'event_id' tells when they came, so the live time is unknown. Give the rows "
            "in the order in which they were recorded"
        )
    return seconds


def _streaks(flags: np.ndarray) -> np.ndarray:
    """The first row of each streak of True, and the row after its last."""
    return np.flatnonzero(np.diff(np.r_[False, flags, False])).reshape(-1, 2).T


def _outages(failed: np.ndarray) -> np.ndarray:
    """Which rows lie in a streak of failures too long for chance.

    Failures that come at random are lost alike in the simulation. These are not: their cause is
    a pointing that went missing earlier in the chain, or the like.
    """
    outage = np.zeros(len(failed), dtype=bool)
    if failed.any() and not failed.all():
        by_chance = np.log(_OUTAGE_CHANCE / len(failed)) / np.log(failed.mean())
        starts, stops = _streaks(failed)
        long = stops - starts >= max(_OUTAGE_ROWS, by_chance)
        for start, stop in zip(starts[long], stops[long], strict=True):
            outage[start:stop] = True
    return outage


def _stretches(seconds: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """The times of the stretches of lost rows. Each row owns the time nearest to it."""
    starts, stops = _streaks(lost)
    stretch = (stops - starts >= STRETCH) | (starts == 0) | (stops == len(lost))
    borders = np.r_[-np.inf, (seconds[:-1] + seconds[1:]) / 2, np.inf]
    return np.column_stack([borders[starts[stretch]], borders[stops[stretch]]])
