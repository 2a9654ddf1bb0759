"""Good time intervals, as arrays of start and stop in seconds."""

from typing import Any

import numpy as np
from astropy.table import Table

from .dl2 import TooFewEvents
from .settings import RunSettings
from .sky import column_seconds

#: A pause of this many mean waits between triggers, and of at least a second, is not good time.
GAP = 50


def merged(intervals: np.ndarray) -> np.ndarray:
    """The intervals in order, with those that touch or overlap joined."""
    if len(intervals) == 0:
        return intervals
    start, stop = intervals[np.argsort(intervals[:, 0])].T
    stop = np.maximum.accumulate(stop)
    breaks = start[1:] > stop[:-1]
    return np.column_stack([start[np.r_[True, breaks]], stop[np.r_[breaks, True]]])


def from_table(gti: Any, settings: RunSettings) -> np.ndarray:
    """The intervals of gammapy's `~gammapy.data.GTI`, or of a table with START and STOP."""
    table: Table = getattr(gti, "table", gti)
    if "MJDREFI" in table.meta:
        settings = settings.model_copy(update={"time_format": None})
    intervals = np.column_stack([column_seconds(table, end, settings) for end in ("START", "STOP")])
    if len(intervals) == 0 or not np.all(intervals[:, 1] >= intervals[:, 0]):
        raise ValueError(
            "the good time intervals are empty, or one lacks an end or stops before it starts"
        )
    return merged(intervals)


def from_triggers(seconds: np.ndarray) -> np.ndarray:
    """The spans in which events came, each widened at both ends by the mean wait."""
    waits = np.diff(seconds)
    if not waits.any():
        raise TooFewEvents(
            "all its events have the same time, as in a simulation, and it has no good time "
            "intervals"
        )
    # The median withstands the pauses. Leaving out zeros, it withstands a coarse clock.
    breaks = waits > max(GAP * np.median(waits[waits > 0]) / np.log(2), 1)
    edge = waits[~breaks].mean()
    start, stop = seconds[np.r_[True, breaks]] - edge, seconds[np.r_[breaks, True]] + edge
    return merged(np.column_stack([start, stop]))


def without(intervals: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """What is left of the `merged` intervals outside ``cuts``."""
    ends = np.unique(np.r_[intervals.ravel(), cuts[np.isfinite(cuts)]])
    pieces = np.column_stack([ends[:-1], ends[1:]])
    middles = pieces.mean(axis=1)
    return merged(pieces[contains(intervals, middles) & ~contains(merged(cuts), middles)])


def contains(intervals: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Which times lie in one of the `merged` intervals."""
    if len(intervals) == 0:
        return np.zeros(len(seconds), dtype=bool)
    index = np.searchsorted(intervals[:, 0], seconds, side="right") - 1
    return (index >= 0) & (seconds <= intervals[index, 1])
