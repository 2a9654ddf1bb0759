"""Splits that keep the events of a shower together, since simulations reuse each shower."""

from collections.abc import Callable, Sequence
from typing import Any

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.table import Table
from astropy.time import Time

from ..utils.seeds import RandomState, make_rng
from .columns import find_column, require, unit_of, values

#: The folds into which a model deals its own training events.
N_FOLDS = 5
#: What tells simulated events apart if they share their ids.
EVENT_TRUTH = ("true_energy", "true_alt", "true_az", "true_core_x", "true_core_y")


def has_ids(events: Table) -> bool:
    """Whether the showers of ``events`` can be recognised in another table."""
    return "event_id" in events.colnames or "shower_id" in events.colnames


def hash_columns(*columns: np.ndarray) -> np.ndarray:
    """One 64-bit number for each row, whatever the width and byte order of integer columns."""
    mixed = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        column = np.asarray(column)
        if column.dtype.kind == "S":
            column = np.char.decode(column, "utf-8", "replace")
        if column.dtype.kind in "UO":
            bits = pd.util.hash_array(column.astype(str).astype(object))
        elif column.dtype.kind == "f":
            whole = (column == np.floor(column)) & (np.abs(column) <= 2.0**53)
            integers = np.where(whole, column, 0).astype(np.int64)
            bits = np.where(whole, integers, column.astype(float).view(np.int64)).view(np.uint64)
        else:
            bits = column.astype(np.uint64)
        # SplitMix64, spelt out because model files store the result.
        mixed = mixed + bits + np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        mixed ^= mixed >> np.uint64(31)
    return mixed


def telescope_id_columns(events: Table) -> list[str]:
    """The columns that name one telescope for each row, as a table of images has."""
    names = [find_column(events, name) for name in ("tel_id", "telescope_id")]
    return [name for name in names if name in events.colnames and events[name].ndim == 1]


def event_keys(events: Table) -> np.ndarray:
    """A 64-bit number for each row, shared by the rows of one event. 0 where that is unknown.

    Ids alone do not settle it: simulations share theirs, HAWC's ``event_id`` wraps around, and a
    table may hold several runs without an ``obs_id``. So the truth and the time count too.
    """
    require(events, [])
    if "event_id" not in events.colnames:
        return np.zeros(len(events), dtype=np.uint64)
    by_telescope = bool(telescope_id_columns(events))
    names = ["obs_id", *EVENT_TRUTH]
    if not by_telescope:  # each telescope has its own clock
        names.append(find_column(events, "time"))
    columns = [events[name] for name in names if name in events.colnames and events[name].ndim == 1]
    if not columns and not by_telescope:
        return np.zeros(len(events), dtype=np.uint64)
    plain = [part for c in columns for part in ((c.jd1, c.jd2) if isinstance(c, Time) else (c,))]
    ids = events["event_id"]
    unknown = np.ma.getmaskarray(ids) | pd.isna(np.asarray(ids))
    return np.where(unknown, np.uint64(0), hash_columns(ids, *plain))


def repeated_rows(keys: np.ndarray) -> np.ndarray:
    """The rows whose `event_keys` repeat an earlier row's."""
    rows = np.flatnonzero(keys)
    return rows[pd.Index(keys[rows]).duplicated()]


def repeated_event_error(repeat: Table) -> ValueError:
    """The error for the first row of ``repeat``, whose event stands in an earlier row too."""
    ids = [f"{name} {repeat[name][0]}" for name in ("obs_id", "event_id") if name in repeat.columns]
    return ValueError(
        f"The event with {' and '.join(ids)} has several rows, and would count once for each. "
        "For a table with a row for each telescope, make one for each event with "
        "telescope_columns. Otherwise remove the repeats, or give each run its own obs_id."
    )


def check_one_row_each(events: Table) -> None:
    """Refuse a table in which an event has several rows, such as one for each telescope."""
    if len(rows := repeated_rows(event_keys(events))):
        raise repeated_event_error(events[rows[:1]])


def _truth(events: Table, name: str, unit: u.UnitBase) -> np.ndarray:
    if name not in events.colnames:
        return np.full(len(events), np.nan)
    with np.errstate(over="ignore"):
        return values(events, name, unit_of(events, name) and unit).astype(np.float32)


def shower_ids(events: Table) -> np.ndarray:
    """A 64-bit number for each event, shared by the events of one air shower.

    The first of these rules that applies decides:

    1. A column ``shower_id`` numbers the showers of each ``obs_id``.
    2. Without ``event_id``, each row is a shower.
    3. Events with the same ``true_energy`` and ``true_h_first_int`` are one shower.
    4. Events with the same ``obs_id`` and ``true_energy`` are one shower.
    5. Each event is a shower, as in real data.

    A table in which an event has several rows is refused.

    Parameters
    ----------
    events : `~astropy.table.Table`
        A row for each event.

    Returns
    -------
    showers : array of uint64
        A shower has the same number in every table.

    Examples
    --------
    >>> from astropy.table import Table
    >>> from gammapy_nn.reco import shower_ids
    >>> events = Table({"event_id": [100, 101, 200], "true_energy": [0.3, 0.3, 2.0]})
    >>> len(set(shower_ids(events)))
    2
    """
    check_one_row_each(events)
    if not has_ids(events):
        return hash_columns(np.arange(len(events)))
    run = events["obs_id"] if "obs_id" in events.colnames else np.zeros(len(events), dtype=int)
    if "shower_id" in events.colnames:
        return hash_columns(run, events["shower_id"])
    energy = _truth(events, "true_energy", u.TeV)
    height = _truth(events, "true_h_first_int", u.m)
    simulated = np.where(height > 0, hash_columns(height, energy), hash_columns(run, energy))
    return np.where(energy > 0, simulated, hash_columns(run, events["event_id"]))


def _shuffled_ranks(showers: np.ndarray, random_state: RandomState) -> tuple[np.ndarray, int]:
    distinct, index = np.unique(showers, return_inverse=True)
    return make_rng(random_state).permutation(len(distinct))[index], len(distinct)


def shower_folds(
    events: Table,
    n_folds: int = N_FOLDS,
    random_state: RandomState = 0,
    rows: np.ndarray | None = None,
) -> np.ndarray:
    """The fold of each event, from 0 to ``n_folds - 1``. Folds hold equally many showers.

    Parameters
    ----------
    events : `~astropy.table.Table`
        Their showers are those of `shower_ids`.
    n_folds : int, optional
        Default is 5.
    random_state : int, optional
        Seed. Default is 0.
    rows : array of bool, optional
        Only these events are dealt out and returned. Default is all.

    Returns
    -------
    fold : array of int

    Examples
    --------
    >>> from astropy.table import Table
    >>> from gammapy_nn.reco import shower_folds
    >>> fold = shower_folds(Table({"shower_id": [7, 7, 8, 9]}), n_folds=3)
    >>> print(fold[0] == fold[1], len(set(fold)))
    True 3
    """
    if n_folds < 2:
        raise ValueError(f"n_folds must be at least 2, not {n_folds}")
    showers = shower_ids(events)
    ranks, n_showers = _shuffled_ranks(showers if rows is None else showers[rows], random_state)
    if n_showers < n_folds:
        raise ValueError(
            f"The {len(ranks)} events come from {n_showers} showers, too few for {n_folds} folds. "
            "Add events, or tell the showers apart with a column 'shower_id'."
        )
    return ranks % n_folds


def out_of_fold(
    predict: Callable[[int], Sequence[Any]],
    folds: Sequence[np.ndarray],
    join: Callable[[list[Any]], Any] = np.concatenate,
) -> list[Any]:
    """For each sample, a row for each event from a model that never saw the event's fold.

    Parameters
    ----------
    predict : callable
        ``predict(k)`` trains without the fold k, and returns for each sample the rows of that fold.
    folds : list of arrays
        For each sample, the fold of each event.
    join : callable, optional
        Puts the folds' rows one below the other. Default is that of arrays.
    """
    parts = [predict(k) for k in np.unique(np.concatenate(folds)).tolist()]
    return [
        join([part[sample] for part in parts])[np.argsort(np.argsort(fold, kind="stable"))]
        for sample, fold in enumerate(folds)
    ]


def split_events(
    events: Table, fractions: Sequence[float] = (0.5, 0.5), random_state: RandomState = 0
) -> list[Table]:
    """Tables that share no shower, with the given ``fractions`` of the showers.

    Parameters
    ----------
    events : `~astropy.table.Table`
        Their showers are those of `shower_ids`.
    fractions : list of float, optional
        They sum to 1. Default is two halves.
    random_state : int, optional
        Seed. Default is 0.

    Returns
    -------
    parts : list of `~astropy.table.Table`
        Each keeps the order of its events.

    Examples
    --------
    >>> from astropy.table import Table
    >>> from gammapy_nn.reco import split_events
    >>> train, test = split_events(Table({"shower_id": [1, 2, 3, 4] * 10}), (0.75, 0.25))
    >>> len(train), len(test)
    (30, 10)
    """
    if min(fractions) <= 0 or not np.isclose(sum(fractions), 1):
        raise ValueError(f"The fractions must be positive and sum to 1: {list(fractions)}")
    ranks, n_showers = _shuffled_ranks(shower_ids(events), random_state)
    part = np.searchsorted(np.cumsum(fractions[:-1]) * n_showers, ranks + 0.5)
    return [events[part == index] for index in range(len(fractions))]
