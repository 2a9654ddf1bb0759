"""Predictions written a chunk at a time: into ctapipe's DL2 format, or as a FITS table."""

import io
import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Column, Table
from astropy.time import Time

from ..columns import KINDS, values
from .dl2_names import DL2_GROUPS, DL2_VERSION, OUR_GROUP, TRAINING_TABLE, DL2Group
from .files import EventFile
from .multiplicity import STORED_FIELD, listed, with_image
from .run_info import EXTENSIONS

FITS_BLOCK = 2880
#: A chunk's events with their predictions, and the names of the predicted columns.
Predicted = tuple[Table, list[str]]


def _fits_table(table: Table) -> tuple[fits.Header, memoryview]:
    """The header and the data that astropy writes for ``table``."""
    table = Table(table, copy=False, names=[ascii(name)[1:-1] for name in table.colnames])
    for name, column in table.columns.items():
        if not isinstance(column, Time) and column.info.dtype.kind == "M":
            table[name] = Time(np.asarray(column), scale="utc")
        elif isinstance(column, Column):
            column.description, column.meta = None, {}
            if column.dtype == np.int8:  # FITS has no signed byte
                table[name] = column.astype(np.int16)
            if hasattr(column, "mask") and column.dtype.kind in "iu":
                limits = np.iinfo(table[name].dtype)
                table[name].fill_value = limits.min or limits.max
    buffer = io.BytesIO()
    table.write(buffer, format="fits")
    buffer.seek(0)
    fits.Header.fromfile(buffer)
    header = fits.Header.fromfile(buffer)
    if header["PCOUNT"]:
        raise ValueError("Columns of varying length cannot be written a chunk at a time")
    start = buffer.tell()
    # Not getbuffer(): Python 3.12 can crash when it collects that view with a traceback.
    data = memoryview(buffer.getvalue())
    return header, data[start : start + header["NAXIS1"] * header["NAXIS2"]]


def _layout(header: fits.Header) -> dict[str, Any]:
    keys = ("TTYPE", "TFORM", "TUNIT", "TZERO", "TNULL", "TDIM")
    return {key: value for key, value in header.items() if key.startswith(keys)}


def _keywords(meta: dict[str, Any]) -> dict[str, Any]:
    """The entries of a table's meta that a FITS header can hold, and that stay true."""
    return {
        key: value
        for key, value in meta.items()
        if key.upper() not in ("CHECKSUM", "DATASUM", "NNMODELS")
        and len(key) <= 8
        and key.replace("-", "_").isidentifier()
        and f"{key}{value}".isascii()
        and f"{value}".isprintable()
        and (isinstance(value, str | int) or isinstance(value, float) and np.isfinite(value))
    }


def write_fits(path: Path, file: EventFile, chunks: Iterable[Predicted], models: list[Any]) -> None:
    """Write the extension EVENTS without the telescope columns, and then the file's run tables.

    astropy makes the headers and the rows, and Python writes them. With astropy's own streaming and
    appending, a disk that fills in the last block leaves a short file and raises no error.
    """
    first = None
    with path.open("wb") as stream:
        stream.write(fits.PrimaryHDU().header.tostring().encode())
        for events, _ in chunks:
            flat = {
                name: column
                for name, column in events.columns.items()
                if not (name.startswith(("tel_", "tels_")) or name.endswith("_telescopes"))
                or column.ndim == 1
            }
            header, data = _fits_table(Table(flat, meta=_keywords(events.meta), copy=False))
            if first is None:
                first = header
                header.update(NAXIS2=len(file), EXTNAME="EVENTS", NNFORMAT=DL2_VERSION)
                header["NNMODELS"] = json.dumps(models)
                stream.write(header.tostring().encode())
            elif changed := _layout(header).items() ^ _layout(first).items():
                raise ValueError(f"The columns of {file.path} change along the file: {changed}")
            stream.write(data)
        stream.write(bytes(-stream.tell() % FITS_BLOCK))
        for name, extension in EXTENSIONS.items():
            if (table := getattr(file.info, name)) is not None:
                header, data = _fits_table(Table(table, meta=_keywords(table.meta), copy=False))
                header["EXTNAME"] = extension
                stream.write(header.tostring().encode() + data + bytes(-len(data) % FITS_BLOCK))


def _telescope_mask(events: Table, file: EventFile) -> np.ndarray:
    """Which of the subarray's telescopes have an image of each event, as far as the file tells."""
    mask = np.zeros((len(events), len(file.subarray.tel)), dtype=bool)
    images = with_image(events.columns)
    if images is None:
        earlier = listed(events.columns, [n.removesuffix("_telescopes") for n in events.colnames])
        return mask if earlier is None else earlier
    if len(events):
        mask[:, file.subarray.tel_ids_to_indices(np.asarray(events["tel_id"][0]))] = images
    return mask


def _dl2_table(events: Table, group: DL2Group, telescopes: np.ndarray) -> Table:
    """Every field of ctapipe's container, so that its event source reads the table too."""
    from ctapipe import containers

    valid = np.asarray(events[group.flag], dtype=bool)
    known = {
        field: Column(values(events, ours, unit), unit=unit)
        for ours, (field, unit) in group.fields.items()
        if ours in events.colnames
    }
    known |= {"is_valid": Column(valid), "telescopes": Column(telescopes & valid[:, None])}
    table = Table({name: np.asarray(events[name]) for name in ("obs_id", "event_id")})
    for name, field in getattr(containers, group.container).fields.items():
        unit = field.unit or (field.default.unit if isinstance(field.default, u.Quantity) else None)
        column = known[name] if name in known else Column(np.full(len(events), np.nan), unit=unit)
        column.description = field.description
        table[f"{group.prefix}_{name}"] = column
    if "multiplicity" in events.colnames:
        table[f"{group.prefix}_{STORED_FIELD}"] = np.asarray(events["multiplicity"], dtype=np.int16)
    return table


def write_dl2(path: Path, file: EventFile, chunks: Iterable[Predicted], models: list[Any]) -> None:
    """Copy a ctapipe file, and add a DL2 table for each kind of prediction."""
    import tables
    from ctapipe.io import write_table

    shutil.copyfile(file.loader.input_url, path)
    standard = {name for group in DL2_GROUPS for name in group.fields}
    with tables.open_file(path, "r+") as h5:
        earlier = h5.get_node(TRAINING_TABLE).colnames if TRAINING_TABLE in h5 else []
        for number, (events, predicted) in enumerate(chunks):
            telescopes = _telescope_mask(events, file)
            new = {
                group.path: _dl2_table(events, group, telescopes)
                for group in DL2_GROUPS
                if group.flag in predicted
            }
            others = dict.fromkeys(["obs_id", "event_id", *earlier, *predicted])
            new[TRAINING_TABLE] = Table(
                {
                    name: Column(events[name], meta={})
                    for name in others
                    if name in events.colnames and name not in standard and name[:4] != "tel_"
                }
            )
            for node, table in new.items():
                write_table(table, h5, node, append=number > 0, overwrite=number == 0)
        for kind, group in zip(KINDS, DL2_GROUPS, strict=True):
            if group.path in new:  # on the table itself, where ctapipe-merge keeps it
                h5.get_node(group.path).attrs[kind.keyword] = events.meta[kind.keyword]
        ours = h5.get_node(OUR_GROUP)._v_attrs
        ours["version"] = np.int64(DL2_VERSION)
        ours["models"] = json.dumps(json.loads(getattr(ours, "models", "[]")) + models)
        _mark_as_new_product(h5.root._v_attrs)
    _check_written(path, new, len(file))


def _check_written(path: Path, nodes: Iterable[str], n_events: int) -> None:
    """PyTables says nothing when a write fails, so read the new tables back."""
    import tables

    try:
        with tables.open_file(path) as h5:
            rows = {
                sum(len(node.read(at, at + 100_000)) for at in range(0, node.nrows, 100_000))
                for node in map(h5.get_node, nodes)
            }
    except (tables.HDF5ExtError, tables.NodeError, tables.NoSuchNodeError, OSError):
        rows = set()
    if rows != {n_events}:
        raise OSError(f"{path.name} could not be written in full. Is the disk full?")


def _mark_as_new_product(attrs: Any) -> None:
    """ctapipe's merger takes two files with one product id for the same file."""
    import uuid
    import warnings

    from tables import NaturalNameWarning

    levels = str(getattr(attrs, "CTA PRODUCT DATA LEVELS", "")).split(",")
    with warnings.catch_warnings(action="ignore", category=NaturalNameWarning):
        attrs["CTA PRODUCT DATA LEVELS"] = ",".join(dict.fromkeys(filter(None, [*levels, "DL2"])))
        attrs["CTA PRODUCT ID"] = str(uuid.uuid4())
