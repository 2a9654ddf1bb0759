"""Tables with a row for each event, read a range of rows at a time.

astropy's readers take whole files, so each range is handed to them as a table in memory. Units,
masks and times then come out as they would for the whole.

astropy has no reader of FITS rows in bounded memory. Its memory map holds every unsigned, boolean
or time column whole, and all of a gzipped file. A slice of an HDU converts those columns anew each
time, which took 25 times as long for 4 million rows.
"""

import io
import mmap
from contextlib import ExitStack
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Column, MaskedColumn, Table
from astropy.time import Time

from ...utils.config import suggest
from .dl2_names import check_version
from .run_info import EXTENSIONS, RunInfo
from .text import read_text_table

_FITS_BLOCK = 2880  # bytes


def choose_table(names: list[str], key: str | None) -> str:
    """The table that ``key`` names; without one, the only table or the one called ``events``."""
    by_case = {name.strip("/").lower(): name for name in names}
    if key is not None:
        if key.strip("/").lower() not in by_case:
            raise ValueError(f"it has no table {key!r} ({suggest(key, names)})")
        return key if key in names else by_case[key.strip("/").lower()]
    if not names:
        raise ValueError("it holds no table")
    if len(names) > 1 and "events" not in by_case:
        raise ValueError(f"it holds several tables: {', '.join(names)}. Choose one with 'key'.")
    return by_case.get("events", names[0])


def _storable(text: Column) -> Column:
    """Text beyond ASCII as UTF-8 bytes: astropy shows them as text, and can write them to FITS."""
    data = np.asarray(text)
    if all(cell.isascii() for cell in data.ravel().tolist()):
        return text
    return Column(np.char.encode(data, "utf-8"))


class TextSource:
    """CSV or ECSV, which is read whole."""

    row_bytes = 1

    def __init__(self, path: Path) -> None:
        self._table = read_text_table(path)
        for name, column in self._table.columns.items():
            if column.info.dtype.kind == "U" and isinstance(column, Column):
                self._table[name] = _storable(column)
        self.info = RunInfo()

    def __len__(self) -> int:
        return len(self._table)

    def read(self, start: int, stop: int) -> Table:
        """The rows ``start`` to ``stop``."""
        return self._table[start:stop].copy()


def _prepare_times(rows: fits.FITS_rec, header: fits.Header) -> list[np.ndarray]:
    """The values of the time coordinates among ``rows``.

    Julian dates lose their unit, since astropy is slow to turn days into days. No FITS column may
    outlive this call, or astropy copies its data when the rows are freed.
    """
    columns = [column for column in rows.columns if column.coord_type]
    absolute = header.get("JDREF") == 0 and "MJDREF" not in header
    for column in columns:
        if absolute and column.unit == "d" and column.coord_type.lower() in Time.SCALES:
            column.unit = None
    return [rows[column.name] for column in columns]


class FitsSource:
    """A table of a FITS file."""

    def __init__(self, stream: io.BufferedIOBase, key: str | None, stack: ExitStack) -> None:
        self._stream, hdus = stream, stack.enter_context(fits.open(stream, memmap=False))
        if "NN_KIND" in hdus[0].header and key is None:
            raise ValueError(f"it is a {hdus[0].header['NN_KIND']}, and holds no events")
        found = {
            hdu.name or str(index): index
            for index, hdu in enumerate(hdus)
            if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)
            and (key is not None or hdu.name not in EXTENSIONS.values())
        }
        self._hdu = hdus[found[choose_table(list(found), key)]]
        check_version(self._hdu.header.get("NNFORMAT", 0))
        self.info = RunInfo.from_hdus(hdus, self._hdu.header)
        self.row_bytes = self._hdu.header["NAXIS1"]

    def __len__(self) -> int:
        return self._hdu.header["NAXIS2"]

    def read(self, start: int, stop: int) -> Table:
        """The rows ``start`` to ``stop``."""
        header = self._hdu.header.copy()
        header["NAXIS2"] = stop - start
        n_bytes, origin = (stop - start) * self.row_bytes, self._hdu.fileinfo()["datLoc"]
        heap = header.pop("THEAP", len(self) * self.row_bytes)  # of variable-length columns
        head = header.tostring().encode()
        size = len(head) + n_bytes + header["PCOUNT"]
        # astropy takes no other writable buffer without copying it, and reads whole blocks.
        buffer = mmap.mmap(-1, size + _FITS_BLOCK, access=mmap.ACCESS_COPY)
        buffer.write(head)
        data = memoryview(buffer)[len(head) : size]
        self._stream.seek(origin + start * self.row_bytes)
        if self._stream.readinto(data[:n_bytes]) < n_bytes:
            raise ValueError("it ends in the middle of its table")
        if header["PCOUNT"]:
            self._stream.seek(origin + heap)
            self._stream.readinto(data[n_bytes:])
        hdu = type(self._hdu).fromstring(buffer, uint=True, character_as_bytes=True)
        times = _prepare_times(hdu.data, header)
        # astropy makes no Time of a column with a plain NaN.
        masked = any(time.dtype.kind != "f" or np.isnan(time).any() for time in times)
        table = Table.read(
            hdu,
            format="fits",
            mask_invalid=masked,
            unit_parse_strict="silent",
            astropy_native=bool(times),
        )
        for name, column in list(table.columns.items()) if masked else []:
            if isinstance(column, MaskedColumn) and column.dtype.kind in "fS":
                table[name] = column.filled(np.nan if column.dtype.kind == "f" else b"")
        return table


class ParquetSource:
    """A Parquet file, of which one row group at a time is in memory."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        from pyarrow import parquet

        self._file = stack.enter_context(parquet.ParquetFile(path))
        meta = self._file.metadata
        self._starts = np.cumsum(
            [0] + [meta.row_group(i).num_rows for i in range(meta.num_row_groups)]
        )
        self._loaded = (range(0), self._file.schema_arrow.empty_table())
        self._by_astropy = b"table_meta_yaml" in (self._file.schema_arrow.metadata or {})
        self._dtypes, self._masked = self._survey()
        self.row_bytes = 8 * meta.num_columns
        self.info = RunInfo()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _survey(self) -> tuple[dict[str, np.dtype], set[str]]:
        """The type of each column, and those that need a mask, so that all chunks agree."""
        import pyarrow as pa

        dtypes, masked = {}, set()
        for field in [] if self._by_astropy else self._file.schema_arrow:
            kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            is_text = kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
            if not (is_text or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
                continue
            width, code = 1, "U"
            for batch in self._file.iter_batches(columns=[field.name]):
                masked |= {field.name} if batch[0].null_count else set()
                if is_text:
                    texts = (
                        batch[0].cast(kind).cast(pa.large_binary()).drop_null().unique().to_pylist()
                    )
                    width = max([width, *map(len, texts)])
                    code = code if all(map(bytes.isascii, texts)) else "S"  # see _storable
            dtypes[field.name] = np.dtype(f"{code}{width}" if is_text else kind.to_pandas_dtype())
        return dtypes, masked

    def read(self, start: int, stop: int) -> Table:
        """The rows ``start`` to ``stop``."""
        from pyarrow import parquet

        first = np.searchsorted(self._starts, start, side="right") - 1
        groups = range(first, np.searchsorted(self._starts, stop) if stop > start else first)
        if groups and not set(groups) <= set(self._loaded[0]):
            self._loaded = (groups, self._file.read_row_groups(groups))
        offset = start - self._starts[self._loaded[0].start] if groups else 0
        part = self._loaded[1].slice(offset, stop - start)
        if self._by_astropy:
            buffer = io.BytesIO()
            parquet.write_table(part, buffer, compression="none", use_dictionary=False)
            return Table.read(buffer, format="parquet", schema_only=not groups)
        table = Table()
        for field, column in zip(part.schema, part.columns, strict=True):
            unit = (field.metadata or {}).get(b"unit", b"").decode() or None
            if (dtype := self._dtypes.get(field.name)) is None:
                data = np.array(column.to_numpy())
                if data.dtype == object and len(data) and isinstance(data[0], np.ndarray):
                    data = np.stack(list(data))
            else:
                kind = getattr(field.type, "value_type", field.type)
                column = column.cast(kind).cast("large_binary" if dtype.kind == "S" else kind)
                data = np.array(column.fill_null(dtype.type().item()).to_numpy(), dtype=dtype)
            if field.name in self._masked:
                data = MaskedColumn(data, mask=column.is_null().to_numpy())
            table[field.name] = data
            table[field.name].unit = unit and u.Unit(unit, parse_strict="silent")
        return table
