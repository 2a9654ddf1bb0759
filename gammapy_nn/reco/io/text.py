"""Tables of delimited text, as people and spreadsheets save them.

pyarrow and the csv module split the cells, and astropy reads ECSV. Finding the separator and the
header is left to neither pandas nor astropy: their guesses misread titles, rows of units or decimal
commas without an error.
"""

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
from astropy.table import Table
from astropy.table.meta import get_header_from_yaml
from pyarrow import csv as arrow_csv

from .text_cells import (
    MISSING,
    NUMBER,
    SPREADSHEET_ERRORS,
    as_column,
    split_unit_of_cells,
    typed_cells,
)

#: Text is read whole; beyond this size a binary format is needed.
MAX_TEXT_BYTES = 2**30
_SEPARATORS = "\t;|, "
_HEAD = 2**22  # characters in which the separator and the header are sought
_SURVEY_ROWS = 200  # and the rows among them that are looked at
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
        return _read_ecsv(text.split("\n"))
    return _read_delimited(text)


def _read_ecsv(lines: list[str]) -> Table:
    """astropy writes a first cell such as ``#1`` bare, and would read its row as a comment."""
    names_at = next(
        (i for i, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), len(lines)
    )
    labelled = [i for i in range(names_at, len(lines)) if lines[i].startswith("#")]
    if labelled:
        yaml = [line.strip()[2:] for line in lines[:names_at] if line.strip()]
        header = get_header_from_yaml(yaml[1:])
        delimiter, columns = header.get("delimiter", " "), header["datatype"]
        for index in labelled if columns[0]["datatype"] == "string" else []:
            cells = next(csv.reader([lines[index]], delimiter=delimiter, skipinitialspace=True))
            if len(cells) == len(columns):
                lines[index] = _with_first_quoted(lines[index], cells[0])
    return Table.read(lines, format="ascii.ecsv")


def _with_first_quoted(line: str, first_cell: str) -> str:
    return f'"{first_cell}"{line.removeprefix(first_cell)}'


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not line.startswith(SPREADSHEET_ERRORS)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that holds something."""
    uncommented = ("" if _is_comment(line) else line for line in lines)
    if separator == " ":
        uncommented = (line.strip() for line in uncommented)
    else:  # a line break within quotes becomes a space
        uncommented = (f"{line} " for line in uncommented)
    reader = csv.reader(uncommented, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if "".join(cells).strip():
            yield reader.line_num, cells


def _has_number(cells: list[str]) -> bool:
    return any(NUMBER.fullmatch(cell.strip()) for cell in cells)


def _usual_length(rows: list[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda n: (counts[n], n))


def _share_of_numbers(rows: list[list[str]]) -> float:
    return float(np.mean([bool(NUMBER.fullmatch(cell.strip())) for row in rows for cell in row]))


def _separator(lines: list[str], candidates: str) -> tuple[str, int]:
    """The first separator that gives most rows the same number of cells, and that number.

    It yields to one that splits every row alike and gives more numbers, as a space does in
    ``1,5 2,5``.
    """
    rows = {s: [cells for _, cells in islice(_records(lines, s), _SURVEY_ROWS)] for s in candidates}
    if not all(rows.values()):
        raise ValueError("it is empty, apart from any lines that start with '#'")
    splitting = [s for s in candidates if _usual_length(rows[s]) > 1]
    if not splitting:
        return ",", 1
    best = splitting[0]
    even = [s for s in splitting if len(set(map(len, rows[s]))) == 1]
    if best not in even:
        best = max([best, *even], key=lambda s: _share_of_numbers(rows[s]))
    return best, _usual_length(rows[best])


def _header(lines: list[str], separator: str, n_cells: int) -> tuple[list[str], int]:
    """The column names, and the number of lines before the data. Titles are passed over."""
    names, skip, most = [f"col{index + 1}" for index in range(n_cells)], 0, 0
    for number, cells in islice(_records(lines, separator), _SURVEY_ROWS):
        filled = [cell.strip() for cell in cells if cell.strip()]
        n_numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in filled)
        is_row = len(cells) == n_cells and (most > n_cells / 2 or 2 * n_numbers > n_cells)
        if (n_numbers and is_row) or n_numbers == len(filled) > 1:
            if most == 0 and number > 1:  # numpy.savetxt writes the header as a comment
                comment = lines[number - 2].lstrip("# ")
                cells = next(_records([comment], separator), (0, []))[1]
                if len(cells) == n_cells and not _has_number(cells):
                    names = [cell.strip() for cell in cells]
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
            unknown = isinstance(units[index], u.UnrecognizedUnit) or word in MISSING
            if unknown or NUMBER.fullmatch(word) or not NUMBER.fullmatch(below.strip()):
                return {}, skip
    return units, rows[0][0]


def _with_labels_quoted(text: str, separator: str) -> str:
    """``text`` with quotes around a first cell such as ``#1``, whose row is no comment.

    A line that looks like a row is one that was commented out if the first column holds numbers.
    """
    if not text.startswith("#") and "\n#" not in text:
        return text
    lines = text.split("\n")
    rows = [cells for _, cells in islice(_records(lines, separator), _SURVEY_ROWS)]
    n_cells = _usual_length(rows) if rows else 0
    firsts = [cells[0].strip() for cells in rows if len(cells) == n_cells and _has_number(cells)]
    if n_cells < 2 or (firsts and all(NUMBER.fullmatch(c) or c in MISSING for c in firsts)):
        return text
    names, skip = _header(lines, separator, n_cells)
    for index in range(skip if names[0] != "col1" else 0, len(lines)):
        if not (_is_comment(lines[index]) and re.match(r"#\S", lines[index])):
            continue
        cells = next(csv.reader([lines[index]], delimiter=separator, skipinitialspace=True))
        if len(cells) < n_cells or "".join(cells[n_cells:]).strip():
            continue
        if cells[0][1:].strip().isdecimal():
            lines[index] = _with_first_quoted(lines[index], cells[0])
        elif _has_number(cells):
            raise ValueError(
                f"line {index + 1}, which starts with {cells[0]!r}, may be a row or a comment. Put "
                "quotes around that cell, or a space after the '#' of a comment."
            )
    return "\n".join(lines)


def _check_quotes(text: str, separator: str, n_cells: int) -> None:
    """A quote that is never closed would make one cell of the rows below it."""
    lines = ["" if _is_comment(line) else line for line in text.split("\n")]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    start = 1
    with suppress(csv.Error):  # a cell beyond the size limit of the csv module
        for cells in reader:
            below = [cell.partition("\n")[2] for cell in cells]
            if separator != " " and any(c.count(separator) >= n_cells - 1 > 0 for c in below):
                break
            start = reader.line_num + 1
        else:
            return
    raise ValueError(f"a quote in line {start} is not closed before the next row")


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


def _split_unit(name: str) -> tuple[str, u.UnitBase | None]:
    """``energy [TeV]`` as a name and a unit."""
    match = _UNIT.fullmatch(name)
    if match and not match[2].isdecimal() and (name.endswith("]") or " (" in name):
        unit = u.Unit(match[2], parse_strict="silent")
        if not isinstance(unit, u.UnrecognizedUnit):
            return match[1], unit
    return name, None


def _read_delimited(text: str) -> Table:
    if hint := re.match(r"sep=(.)(?=\n)", text):  # Excel's
        text = text[hint.end() :]
    separator, n_cells = _separator(text[:_HEAD].split("\n"), hint[1] if hint else _SEPARATORS)
    if '"' in text:
        _check_quotes(text, separator, n_cells)
    text = _with_labels_quoted(text, separator)
    head = text[:_HEAD].split("\n")
    headings, skip = _header(head, separator, n_cells)
    units, skip = _units_row(head, separator, skip)
    while len(headings) > 1 and not headings[-1]:
        headings.pop()
    texts, column_units = {}, {}
    for index, cells in enumerate(_cells(text, separator, len(headings), skip)):
        name, unit = _split_unit(headings[index] or f"index{index or ''}")
        if name in texts:
            raise ValueError(f"two columns are named {name!r}")
        texts[name], own = split_unit_of_cells(cells)
        column_units[name] = unit or units.get(index) or own
        if own is not None and own != column_units[name]:
            raise ValueError(f"the column {name!r} is in {column_units[name]}, its cells in {own}")

    def line_of(row: int) -> int:
        numbers = (number for number, _ in _records(text.split("\n"), separator) if number > skip)
        return next(islice(numbers, row, None))

    row = pc.index(list(texts.values())[-1], headings[-1]).as_py()
    if row >= 0 and [cells[row].as_py() for cells in texts.values()] == headings:
        raise ValueError(f"line {line_of(row)} repeats the header. Remove it.")
    typed = typed_cells(texts, separator, line_of)
    return Table({name: as_column(typed[name], column_units[name]) for name in typed}, copy=False)
