"""The tables of several files joined into one."""

from pathlib import Path

import numpy as np
from astropy.table import Table, vstack

from ..columns import find_column, unit_of, values
from .overlap import check_no_overlap
from .provenance import check_same_models, record_keywords
from .run_info import THROWN


def _widen(events: Table, tel_ids: np.ndarray) -> None:
    """Give the telescope columns a place for each of ``tel_ids``."""
    own = np.asarray(events["tel_id"][0])
    if np.array_equal(own, tel_ids):
        return
    for name in events.colnames:
        if name.startswith("tel_") and events[name].shape[1:] == own.shape:
            wide = np.full((len(events), len(tel_ids)), np.nan, np.result_type(events[name], "f4"))
            unit = unit_of(events, name)
            wide[:, np.searchsorted(tel_ids, own)] = values(events, name, unit)
            events[name] = wide
            events[name].unit = unit
    events["tel_id"] = np.tile(tel_ids, (len(events), 1))


def _unify_text(tables: list[Table]) -> None:
    """Text is bytes in some formats. NumPy would join the two kinds as ASCII."""
    for name in tables[0].colnames:
        if any(table[name].info.dtype.kind == "S" for table in tables):
            for table in tables:
                if table[name].info.dtype.kind == "U":
                    encoded = np.char.encode(np.asarray(table[name]), "utf-8")
                    mask = np.ma.getmaskarray(table[name])
                    table[name] = np.ma.array(encoded, mask=mask) if mask.any() else encoded


def stack_files(parts: dict[Path, Table]) -> Table:
    """The tables one below the other, in the first one's units. They need the same columns."""
    parts = {path: table for path, table in parts.items() if len(table)} or parts
    (first_path, first), *others = parts.items()
    if not others:
        return first
    first.meta.update(record_keywords(check_same_models(parts)))
    if all("tel_id" in table.colnames and table["tel_id"].ndim == 2 for table in parts.values()):
        tel_ids = np.unique(
            np.concatenate([table["tel_id"][:1].ravel() for table in parts.values()])
        )
        for table in parts.values():
            _widen(table, np.asarray(tel_ids))
            table.remove_columns({"tels_with_trigger"} & set(table.colnames))
    for path, table in others:
        try:
            for name in first.colnames:
                if (theirs := find_column(table, name)) not in first.colnames:
                    table.rename_column(theirs, name)
                unit = unit_of(first, name)
                if unit_of(table, name) != unit:
                    table[name] = values(table, name, unit)
                    table[name].unit = unit
                if {part[name].info.dtype.name for part in (first, table)} == {"int64", "uint64"}:
                    table[name] = table[name].astype(first[name].dtype)  # NumPy would take floats
            if extra := [name for name in table.colnames if name not in first.colnames]:
                raise ValueError(f"Only it has the column {', '.join(map(repr, extra))}")
        except ValueError as error:
            raise ValueError(f"{path} does not match {first_path}. {error}") from error
        if any(table.meta.get(key) != first.meta.get(key) for key in THROWN):
            first.meta = {key: value for key, value in first.meta.items() if key not in THROWN}
    _unify_text(list(parts.values()))
    bare = [Table(dict(table.columns), copy=False) for table in parts.values()]
    events = vstack(bare, join_type="exact", metadata_conflicts="silent")
    check_no_overlap(events, parts)
    events.meta = first.meta
    return events
