"""Events that stand in two of the files that are read together.

Ids settle it for real data. Simulations often share their ids, and many tables have none. There an
event is known by its values, which may have been rounded on the way to another format. Tables of a
few coarse columns have equal rows by chance, so the matches are weighed against that chance.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.table import Table
from astropy.time import Time
from scipy.special import pdtrc

from ..columns import unit_of, values
from ..splits import EVENT_TRUTH, hash_columns, telescope_id_columns

#: The binary digits of a number that are compared. Most values keep them in single precision, and
#: in text of six digits.
_DIGITS = 17
#: Files overlap if chance gives as many equal rows less often than this.
_FALSE_ALARM = 1e-6


def _comparable(events: Table, name: str) -> np.ndarray | None:
    """A number or a text for each row, which a copy in another format shares."""
    column = events[name]
    if isinstance(column, Time) or not isinstance(column, np.ndarray):
        return None
    if column.dtype.kind == "f":
        numbers = values(events, name, unit_of(events, name))
        numbers = np.where(np.isfinite(numbers), numbers, 0).reshape(len(events), -1).sum(axis=1)
        mantissa, exponent = np.frexp(numbers)
        return np.ldexp(np.round(np.ldexp(mantissa, _DIGITS)), exponent - _DIGITS)
    if column.ndim > 1 or column.dtype.kind not in "biuSU":
        return None
    return np.asarray(np.ma.filled(column, column.dtype.type()))


def _chance_of_equal_rows(columns: list[np.ndarray]) -> float:
    """The probability that two events agree in all ``columns``, were these independent."""
    n_rows = len(columns[0])
    chance = 1.0
    for column in columns:
        counts = np.unique(column, return_counts=True)[1].astype(float)
        chance *= np.sum(counts * (counts - 1)) / max(n_rows * (n_rows - 1), 1)
    return chance


def _rows_in_two_files(keys: np.ndarray, file: np.ndarray) -> tuple[np.ndarray, int]:
    """The rows whose key an earlier file has too, and the number of keys that repeat in a file.

    A key that repeats within its own file does not identify an event, and is left out.
    """
    in_file = pd.Index(hash_columns(keys, file))
    repeated = in_file.duplicated(keep=False)
    rows = np.flatnonzero(~repeated)
    return rows[pd.Index(keys[rows]).duplicated()], in_file[repeated].nunique()


def _rows_beyond_chance(columns: list[np.ndarray], file: np.ndarray) -> np.ndarray:
    """The rows that an earlier file has too, if they are more than chance would give."""
    keys = hash_columns(*columns)
    shared, n_repeated = _rows_in_two_files(keys, file)
    if len(shared) == 0:
        return shared
    sizes = np.bincount(file).astype(float)
    pairs_across = (sizes.sum() ** 2 - np.sum(sizes**2)) / 2
    pairs_within = np.sum(sizes * (sizes - 1)) / 2
    distinct = ~pd.Index(keys).duplicated()
    chance = max(
        _chance_of_equal_rows([column[distinct] for column in columns]),
        n_repeated / max(pairs_within, 1),  # which also holds for correlated columns
    )
    return shared if pdtrc(len(shared) - 1, chance * pairs_across) < _FALSE_ALARM else shared[:0]


def _run_numbers(events: Table, parts: Mapping[Path, Table], file: np.ndarray) -> list[np.ndarray]:
    """The run of each event, from its column or the files' headers. Empty if they do not say."""
    if "obs_id" in events.colnames:
        return [np.asarray(events["obs_id"])]
    numbers = [str(part.meta.get("OBS_ID")) for part in parts.values()]
    return [np.array(numbers, dtype=float)[file]] if all(map(str.isdecimal, numbers)) else []


def check_no_overlap(events: Table, parts: Mapping[Path, Table]) -> None:
    """Refuse ``events``, which are ``parts`` one below the other, if two parts share an event."""
    file = np.repeat(np.arange(len(parts)), [len(part) for part in parts.values()])

    def refuse(columns: list[np.ndarray], rows: np.ndarray, sign: str, advice: str = "") -> None:
        keys, row = hash_columns(*columns), rows[0]
        twin = np.argmax(keys == keys[row])
        first, second = (
            f"row {at - np.searchsorted(file, file[at])} of {list(parts)[file[at]]}"
            for at in (twin, row)
        )
        raise ValueError(
            f"The same events are given twice: {second} has the {sign} of {first} "
            f"({len(rows)} such rows). Leave out the copy or the overlap{advice}."
        )

    def compare(ids: list[np.ndarray], names: list[str], sign: str) -> None:
        found = [_comparable(events, name) for name in names]
        columns = ids + [column for column in found if column is not None]
        if columns and len(rows := _rows_beyond_chance(columns, file)):
            refuse(columns, rows, sign)

    run = _run_numbers(events, parts, file)
    if "event_id" in events.colnames:
        ids = run + [np.asarray(events[n]) for n in ("event_id", *telescope_id_columns(events))]
        keys = hash_columns(*ids)
        if pd.Index(keys).is_unique:
            return
        if truth := [name for name in EVENT_TRUTH if name in events.colnames]:
            compare(ids, truth, "ids and the truth")
        elif run:
            rows, n_repeated = _rows_in_two_files(keys, file)
            if len(rows) and not n_repeated:
                refuse(ids, rows, "obs_id and event_id", ", or give each run its own obs_id")
    compare(run, [name for name in events.colnames if name != "obs_id"], "values")
