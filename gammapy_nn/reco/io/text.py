"""Tables of delimited text, as people and spreadsheets save them."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import astropy.units as u
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.table import Column, MaskedColumn, Table
from pyarrow import csv as arrow_csv

#: Text is read whole; beyond this size a binary format is needed.
MAX_TEXT_BYTES = 2**30
_SEPARATORS = "\t;|, "
_HEAD = 2**22  # characters in which the separator and the header are sought
_EXCEL_ERRORS = ("#N/A", "#DIV/0!", "#NUM!", "#VALUE!")
_MISSING = [
    spelling
    for word in ("", "-", "--", "?", "NA", "<NA>", "N/A", "NaN", "null", "None", "missing")
    for spelling in (word, word.lower(), word.upper(), word.title())
] + list(_EXCEL_ERRORS)
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[\d.,]*([eE][-+]?\d+)?|nan|inf)", re.IGNORECASE)
_UNIT = re.compile(r"(.+?)\s*[\[(]([^\[\]]+)[\])]")


def read_text_table(path: Path) -> Table:
    """Read ECSV, or columns separated by commas, semicolons, tabs, bars or spaces."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    blocks: list[str] = []
    with opener(path, "rt", encoding="utf-8-sig") as stream:
        size = path.stat().st_size
        while size <= MAX_TEXT_BYTES and (block := stream.read(_HEAD)):
            blocks.append(block)
            size = sum(map(len, blocks))
    if size > MAX_TEXT_BYTES:
        raise ValueError("text tables are limited to 1 GiB. Use FITS, HDF5 or Parquet.")
    text = "".join(blocks)
    del blocks
    if "\0" in text:
        raise ValueError("it is not FITS, HDF5, Parquet, sim_telarray or text in UTF-8")
    if text[:_HEAD].lstrip().startswith("# %ECSV"):
        return Table.read(text.split("\n"), format="ascii.ecsv")
    return _read_delimited(text)


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not line.startswith(_EXCEL_ERRORS)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that holds something."""
    uncommented = ("" if _is_comment(line) else line for line in lines)
    if separator == " ":
        uncommented = (line.strip() for line in uncommented)
    reader = csv.reader(uncommented, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if "".join(cells).strip():
            yield reader.line_num, cells


def _separator(lines: list[str], candidates: str) -> tuple[str, int]:
    """The first separator that gives most rows the same number of cells, and that number."""
    for separator in candidates:
        counts = Counter(len(cells) for _, cells in islice(_records(lines, separator), 200))
        if not counts:
            raise ValueError("it is empty")
        n_cells = max(counts, key=lambda n: (counts[n], n))
        if n_cells > 1:
            return separator, n_cells
    return ",", 1


def _header(lines: list[str], separator: str, n_cells: int) -> tuple[list[str], int]:
    """The column names, and the number of lines before the data. Titles are passed over."""
    names, skip, most = [f"col{index + 1}" for index in range(n_cells)], 0, 0
    for number, cells in islice(_records(lines, separator), 200):
        filled = [cell.strip() for cell in cells if cell.strip()]
        n_numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        if n_numbers and len(cells) == n_cells and (most > n_cells / 2 or 2 * n_numbers > n_cells):
            if most == 0 and number > 1:  # numpy.savetxt writes the header as a comment
                comment = lines[number - 2].lstrip("# ")
                cells = next(_records([comment], separator), (0, []))[1]
                names = [cell.strip() for cell in cells] if len(cells) == n_cells else names
            return names, skip or number - 1
        if not n_numbers and len(filled) > most and abs(len(cells) - n_cells) <= 1:
            names, skip, most = [cell.strip() for cell in cells], number, len(filled)
    return names, skip


def _units_row(lines: list[str], separator: str, skip: int) -> tuple[dict[int, u.UnitBase], int]:
    """The units in a row below the header, by column, and the number of lines before the data."""
    rows = list(islice((row for row in _records(lines, separator) if row[0] > skip), 2))
    if not skip or len(rows) < 2:
        return {}, skip
    units = {}
    for index, (cell, below) in enumerate(zip(rows[0][1], rows[1][1], strict=False)):
        if (word := cell.strip(" []()")) not in ("", "-"):
            units[index] = u.Unit(word, parse_strict="silent")
            unknown = isinstance(units[index], u.UnrecognizedUnit) or word in _MISSING
            if unknown or _NUMBER.fullmatch(word) or not _NUMBER.fullmatch(below.strip()):
                return {}, skip
    return units, rows[0][0]


def _tidied(text: str, separator: str, n_cells: int, skip: int) -> str:
    """The data rows, each with ``n_cells`` cells. Any other number would shift values."""
    kept: list[str] = []
    for number, cells in _records(text.split("\n"), separator):
        if number > skip:
            if len(cells) < n_cells or "".join(cells[n_cells:]).strip():
                raise ValueError(f"line {number} has {len(cells)} values, the header {n_cells}")
            kept.append("\x1f".join(cells[:n_cells]))
    return "\n".join(kept)


def _split(rows: str, separator: str, n_cells: int) -> list[pa.ChunkedArray]:
    """The cells of each column, less the rows that hold nothing."""
    names = [str(index) for index in range(n_cells)]
    table = arrow_csv.read_csv(
        pa.BufferReader((rows + "\n").encode()),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=_HEAD),
        arrow_csv.ParseOptions(delimiter=separator, quote_char=False),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    filled = np.any([pc.binary_length(column).to_numpy() for column in columns], axis=0)
    return columns if filled.all() else [column.filter(filled) for column in columns]


def _cells(text: str, separator: str, n_cells: int, skip: int) -> list[pa.ChunkedArray]:
    rows = "".join(text.split("\n", skip)[skip:])
    if separator != " " and '"' not in rows and "#" not in rows:
        with suppress(pa.ArrowInvalid):
            return _split(rows, separator, n_cells)
    return _split(_tidied(text, separator, n_cells, skip), "\x1f", n_cells)


def _cast(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for kind in (pa.int64(), pa.uint64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(kind)  # a cast that fails takes long
            return cells.cast(kind)
    return None


def _typed(cells: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """The cells as numbers if they all are, with a decimal point or a decimal comma."""
    given = pc.if_else(pc.is_in(cells, pa.array(_MISSING)), None, cells)
    if given.null_count == len(given):
        return given.cast(pa.float64())
    if (typed := _cast(given)) is not None:
        return typed
    given = pc.replace_substring(given, "\N{MINUS SIGN}", "-")
    if (typed := _cast(pc.replace_substring(given, ",", "."))) is None:
        if re.fullmatch(r"(?i)(grand )?(total|sum|mean|average):?", cells[-1].as_py()):
            raise ValueError(f"its last row is a {cells[-1].as_py()!r}, not an event. Remove it.")
        return cells
    commas = given.filter(pc.match_substring(given, ","))
    if len(commas) and (
        pc.any(pc.match_substring(given, ".")).as_py()
        or pc.all(pc.match_substring_regex(commas, r"^[-+]?[1-9]\d{0,2},\d{3}$")).as_py()
    ):
        raise ValueError(
            f"the comma in {commas[0].as_py()!r}, column {name!r}, may mark decimals or thousands. "
            "Write the numbers with a decimal point and no other mark."
        )
    return typed


def _column(cells: pa.ChunkedArray, unit: u.UnitBase | None) -> Column:
    if pa.types.is_string(cells.type):
        return Column(cells.to_numpy().astype(str), unit=unit, copy=False)
    data = np.array(cells.fill_null(pa.scalar(0).cast(cells.type)).to_numpy())
    if not cells.null_count:
        return Column(data, unit=unit, copy=False)
    mask = cells.is_null().to_numpy()
    return MaskedColumn(
        np.where(mask, np.nan, data) if data.dtype == float else data, mask=mask, unit=unit
    )


def _split_unit(name: str) -> tuple[str, u.UnitBase | None]:
    """``energy [TeV]`` as a name and a unit."""
    match = _UNIT.fullmatch(name)
    if match and not match[2].isdecimal() and (name.endswith("]") or " (" in name):
        unit = u.Unit(match[2], parse_strict="silent")
        if not isinstance(unit, u.UnrecognizedUnit):
            return match[1], unit
    return name, None


def _read_delimited(text: str) -> Table:
    head = text[:_HEAD].split("\n")
    if hint := re.fullmatch(r"sep=(.)", head[0]):  # Excel's
        head[0] = ""
    separator, n_cells = _separator(head, hint[1] if hint else _SEPARATORS)
    headings, skip = _header(head, separator, n_cells)
    units, skip = _units_row(head, separator, skip)
    while len(headings) > 1 and not headings[-1]:
        headings.pop()
    columns = {}
    for index, cells in enumerate(_cells(text, separator, len(headings), skip)):
        name, unit = _split_unit(headings[index] or f"index{index or ''}")
        if name in columns:
            raise ValueError(f"two columns are named {name!r}")
        columns[name] = _column(_typed(cells, name), unit or units.get(index))
    return Table(columns, copy=False)
