"""Events that come more than once: in a row for each telescope, or in files that overlap."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.table import Table

from ..reco.columns import PREDICTIONS, find_column, unit_of, values
from ..reco.splits import hash_columns, telescope_id_columns
from .dl2 import event_ids

_RESULTS = {"reco_energy": u.TeV, "gh_score": None}
_RESULTS |= dict.fromkeys(("reco_alt", "reco_az", "ra", "dec"), u.deg)
_TRUTH = {"true_energy": u.TeV, "true_alt": u.deg, "true_az": u.deg}
#: The rows of one event must agree in these. Their times and pointings may differ a little.
_PER_EVENT = (*_RESULTS, *_TRUTH, *PREDICTIONS, "multiplicity", "f_hit", "core_distance")
#: Rows of a telescope's run that have one id, and times this close in seconds, are one event.
_SAME_EVENT = 1.0
#: An id in more rows than any array has telescopes is a placeholder.
_MOST_TELESCOPES = 200
#: Coincidences prove nothing until there are this many, and they make up this share of the rows.
_CHANCE_ROWS, _CHANCE_SHARE = 3, 0.01


def _marks(events: Table, columns: dict[str, u.UnitBase | None]) -> np.ndarray:
    """A hash of those of ``columns`` that the table has, in the precision that any file keeps."""
    found = [np.zeros(len(events), dtype=int)]
    for name, unit in columns.items():
        if (name := find_column(events, name)) in events.colnames:
            with np.errstate(over="ignore"):
                found.append(values(events, name, unit).astype(np.float32))
    return hash_columns(*found)


def _has_energy(events: Table) -> np.ndarray:
    if "reco_energy" not in events.colnames:
        return np.zeros(len(events), dtype=bool)
    return values(events, "reco_energy", u.TeV) > 0


def _repeated(keys: np.ndarray) -> np.ndarray:
    return pd.Index(keys).duplicated()


def _first_rows(keys: np.ndarray) -> np.ndarray:
    """For each row, the first that has its key."""
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first[group]


def _telescope_ids(events: Table) -> np.ndarray | None:
    """The telescope of each row, if the table has a row for each of several."""
    names = telescope_id_columns(events)
    column = np.asarray(events[names[0]] if names else [])
    if np.all(column == column[:1]):
        return None
    if event_ids(events) is None:
        raise ValueError(
            "the table has a row for each telescope, and no column 'event_id' tells which rows "
            "are one event"
        )
    return column


def _kept_rows(events: Table, first: np.ndarray) -> np.ndarray:
    """Which rows are the ``first`` of their event. The others must say the same."""
    kept = first == np.arange(len(events))
    for name in (find_column(events, name) for name in _PER_EVENT):
        if name in events.colnames and not kept.all():
            column = values(events, name, unit_of(events, name))
            differ = ~np.isclose(column, column[first], rtol=1e-6, atol=0, equal_nan=True)
            if differ.any():
                number = events[find_column(events, "event_id")][differ.argmax()]
                raise ValueError(
                    f"the event {number} has several rows, as in a table with a row for each "
                    f"telescope, and they differ in {name!r}. Combine them into one row for each "
                    "event, alike in the runs and the simulations"
                )
    return kept


def distinct_events(events: Table, seconds: np.ndarray, drift: bool) -> np.ndarray:
    """Which rows of a run to keep, so that each event has one."""
    ids, kept = event_ids(events), np.ones(len(events), dtype=bool)
    if _telescope_ids(events) is not None and ids is not None:
        kept = _kept_rows(events, _first_rows(ids))
    elif ids is not None and not np.all(ids[1:] > ids[:-1]):
        # The counters of water-Cherenkov arrays start again within a second.
        kept = _kept_rows(events, _first_by_id_and_time(ids, seconds, 0 if drift else _SAME_EVENT))
    timed = kept & np.isfinite(seconds)
    order = np.flatnonzero(timed)
    if not np.all(seconds[1:] >= seconds[:-1]):
        order = order[np.argsort(seconds[order])]
    waits = np.diff(seconds[order])
    if len(ties := np.flatnonzero(waits == 0)):
        rows, tied = timed & _has_energy(events), order[np.union1d(ties, ties + 1)]
        tied = tied[rows[tied]]
        alike = _repeated(hash_columns(seconds[tied], _marks(events[tied], _RESULTS))).any()
        copies = alike and len(np.unique(_marks(events, _RESULTS)[rows])) > 1
        if copies or _too_many_ties(waits):
            raise ValueError(
                "the table repeats events: several rows have the same time. Give one row for each "
                "event, or a column 'event_id' that tells which rows are one event"
            )
    return kept


def _first_by_id_and_time(ids: np.ndarray, seconds: np.ndarray, tolerance: float) -> np.ndarray:
    """For each row, the first that has its id and its time."""
    order = np.lexsort((seconds, ids))
    _, counts = np.unique(ids, return_counts=True)
    is_id = np.repeat(counts <= min(_MOST_TELESCOPES, len(ids) - 1), counts) & (ids[order] >= 0)
    same_id = (ids[order[1:]] == ids[order[:-1]]) & is_id[1:]
    same = same_id & (np.diff(seconds[order]) <= tolerance)
    if same.any():  # then the rows with no time repeat too
        same |= same_id & np.isnan(seconds[order[:-1]])
    event = np.empty(len(ids), dtype=int)
    event[order] = np.r_[0, np.cumsum(~same)]
    return _first_rows(event)


def _too_many_ties(waits: np.ndarray) -> bool:
    """Whether more of the ``waits`` between events are zero than the ticks of the clock explain."""
    n_ties, harmless = np.sum(waits == 0), _CHANCE_ROWS + _CHANCE_SHARE * len(waits)
    if n_ties <= harmless or n_ties == len(waits):
        return False
    tick, typical = np.quantile(waits[waits > 0], [0.01, 0.5])
    # For random arrivals, the share of ties is below tick / typical.
    return bool(n_ties > harmless + len(waits) * 2 * tick / typical)


class Recorded(NamedTuple):
    """Real events and their times, under the name by which a message calls them."""

    name: str
    events: Table
    seconds: np.ndarray

    def between(self, start: float, stop: float) -> Self:
        """The events from ``start`` to ``stop``."""
        rows = (self.seconds >= start) & (self.seconds <= stop)
        return self._replace(events=self.events[rows], seconds=self.seconds[rows])


def find_shared_events(parts: Sequence[Recorded], by_id: bool = False) -> tuple[str, str] | None:
    """The names of two of ``parts`` that hold the same event, if there are such.

    With ``by_id``, the parts are of one run whose ids do not start again.
    """
    timed = [part for part in parts if np.isfinite(part.seconds).any()]
    starts = np.array([np.nanmin(part.seconds) for part in timed])
    stops = np.array([np.nanmax(part.seconds) for part in timed])
    for i, one in enumerate(timed):
        for k in np.flatnonzero((starts[:i] <= stops[i]) & (stops[:i] >= starts[i])):
            span = max(starts[i], starts[k]), min(stops[i], stops[k])
            if _share_events(timed[k].between(*span), one.between(*span), by_id):
                return timed[k].name, one.name
    return None


def _share_events(one: Recorded, other: Recorded, by_id: bool) -> bool:
    """Whether two sets of events from one span of time have any in common."""
    ids = event_ids(one.events), event_ids(other.events)
    if by_id and ids[0] is not None and ids[1] is not None and np.isin(ids[0], ids[1]).any():
        return True
    times, marks = [], []
    for part in (one, other):
        rows = _has_energy(part.events)
        times.append(part.seconds[rows])
        marks.append(_marks(part.events, _RESULTS)[rows])
    if np.isin(hash_columns(times[0], marks[0]), hash_columns(times[1], marks[1])).any():
        return True
    # A copy may have rounded times, or the results of other models.
    n_alike = len(np.intersect1d(*marks))
    return n_alike > _CHANCE_ROWS + min(map(len, marks)) / 2 or _too_many_ties(
        np.diff(np.sort(np.r_[np.unique(one.seconds), np.unique(other.seconds)]))
    )


def distinct_simulated_events(events: Table) -> np.ndarray:
    """Which rows of a simulation to keep, so that each event has one.

    Only the rows of different telescopes are merged. Of other repeats it is unknown whether the
    number of thrown showers counts them.
    """
    ids, telescopes = event_ids(events), _telescope_ids(events)
    kept, twice = np.ones(len(events), dtype=bool), np.zeros(len(events), dtype=bool)
    if ids is not None:
        # Merged productions number their runs and events alike, so the truth is part of the key.
        run = events.columns.get("obs_id", np.zeros(len(events), dtype=int))
        keys = hash_columns(run, ids, _marks(events, _TRUTH))
        if telescopes is not None:
            kept = _kept_rows(events, _first_rows(keys))
            keys = hash_columns(keys, telescopes)
        twice = _repeated(keys)
    rows = kept & _has_energy(events)
    twice[rows] |= _repeated(_marks(events, _TRUTH | _RESULTS)[rows])
    if twice.any():
        raise ValueError(
            f"{twice.sum()} of the {len(events)} simulated rows repeat an earlier event, first row "
            f"{twice.argmax()}. Give each event once, and each reuse of a shower its own "
            "'event_id'. A table with a row for each telescope needs the column 'tel_id'"
        )
    return kept


def check_distinct_simulations(names: Sequence[str], tables: Sequence[Table]) -> None:
    """Refuse simulated tables that have events in common, even if other models processed them."""
    if len(tables) < 2:
        return
    whole = [_marks(table, _TRUTH | _RESULTS)[_has_energy(table)] for table in tables]
    numbered = []
    for table in tables:
        ids, truth = event_ids(table), _marks(table, _TRUTH)
        numbered.append(truth[:0] if ids is None else np.unique(hash_columns(ids, truth)))
    # A 32-bit energy and an id coincide now and then; with all the results, they never do.
    for keys, by_chance in ((whole, False), (numbered, True)):
        sizes = np.array([len(own) for own in keys])
        table_of = np.repeat(np.arange(len(tables)), sizes)
        first_in = table_of[_first_rows(np.concatenate(keys))]
        again = first_in != table_of
        pairs, counts = np.unique([first_in[again], table_of[again]], axis=1, return_counts=True)
        for (one, other), count in zip(pairs.T, counts, strict=True):
            if not by_chance or count > _CHANCE_ROWS + _CHANCE_SHARE * sizes[[one, other]].min():
                raise ValueError(
                    f"The same simulated events are given twice: {names[one]} and {names[other]} "
                    f"have {count} in common"
                )
