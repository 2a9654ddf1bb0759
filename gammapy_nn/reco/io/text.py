"""Tables of delimited text, as people and spreadsheets save them."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import astropy.units as u
import pandas as pd
from astropy.table import Table

#: Text is read whole; beyond this size a binary format is needed.
MAX_TEXT_BYTES = 2**30
_SEPARATORS = ("\t", ";", "|", ",", " ")
_MISSING = ["", "-", "--", "?", "na", "Na", "NAN", "Nan", "none", "missing"]  # besides pandas' own
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[\d.,]*([eE][-+]?\d+)?|nan|inf)", re.IGNORECASE)
_UNIT = re.compile(r"(.+?)\s*[\[(]([^\[\]]+)[\])]")


def read_text_table(path: Path) -> Table:
    """Read ECSV, or columns separated by commas, semicolons, tabs, bars or spaces."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as stream:
        text = stream.read(MAX_TEXT_BYTES + 1) if path.stat().st_size <= MAX_TEXT_BYTES else None
    if text is None or len(text) > MAX_TEXT_BYTES:
        raise ValueError("text tables are limited to 1 GiB. Use FITS, HDF5 or Parquet.")
    if "\0" in text:
        raise ValueError("it is not FITS, HDF5, Parquet, sim_telarray or text in UTF-8")
    lines = text.split("\n")
    if text.lstrip().startswith("# %ECSV"):
        return Table.read(lines, format="ascii.ecsv")
    return _read_delimited(lines)


def _records(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that holds something."""
    uncommented = ("" if line.startswith("#") else line for line in lines)
    if separator == " ":
        uncommented = (line.strip() for line in uncommented)
    reader = csv.reader(uncommented, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if "".join(cells).strip():
            yield reader.line_num, cells


def _separator(lines: list[str]) -> tuple[str, int]:
    """The first separator that gives most rows the same number of cells, and that number."""
    for separator in _SEPARATORS:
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


def _check_rows(lines: list[str], separator: str, n_cells: int, skip: int) -> list[str]:
    """The data lines. A row with too few or too many cells would put values in the wrong column."""
    kept: list[str] = []
    for number, cells in _records(lines, separator):
        if number > skip:
            if len(cells) < n_cells or "".join(cells[n_cells:]).strip():
                raise ValueError(f"line {number} has {len(cells)} values, the header {n_cells}")
            kept.append("\x1f".join(cells[:n_cells]).replace("\n", " "))
    return kept


def _numbers(column: pd.Series, name: str) -> pd.Series:
    """A column of text as numbers, if stray spaces or decimal commas were all that hid them."""
    cells = column.str.strip().str.replace("\N{MINUS SIGN}", "-").replace(_MISSING, None)
    given = cells.dropna()
    if not given.str.fullmatch(r"(?i)[-+]?(\d*[.,]?\d*(e[-+]?\d+)?|nan|inf)").all():
        return cells
    commas = given[given.str.contains(",")]
    if len(commas) and (
        given.str.contains(".", regex=False).any()
        or commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all()
    ):
        raise ValueError(
            f"the comma in {commas.iloc[0]!r}, column {name!r}, may mark decimals or thousands. "
            "Write the numbers with a decimal point and no other mark."
        )
    return pd.to_numeric(cells.str.replace(",", "."), dtype_backend="numpy_nullable")


def _split_unit(name: str) -> tuple[str, u.UnitBase | None]:
    """``energy [TeV]`` as a name and a unit."""
    match = _UNIT.fullmatch(name)
    if match and not match[2].isdecimal() and (name.endswith("]") or " (" in name):
        unit = u.Unit(match[2], parse_strict="silent")
        if not isinstance(unit, u.UnrecognizedUnit):
            return match[1], unit
    return name, None


def _read_delimited(lines: list[str]) -> Table:
    if hint := re.fullmatch(r"sep=(.)", lines[0]):  # Excel's
        lines = ["", *lines[1:]]
    separator, n_cells = _separator(lines)
    names, skip = _header(lines, hint[1] if hint else separator, n_cells)
    while len(names) > 1 and not names[-1]:
        names.pop()
    rows = _check_rows(lines, separator, len(names), skip)
    frame = pd.read_csv(
        io.StringIO("\n".join(rows)),
        sep="\x1f",
        names=range(len(names)),
        quoting=csv.QUOTE_NONE,
        na_values=_MISSING,
        float_precision="round_trip",
        dtype_backend="numpy_nullable",
        low_memory=False,
    )
    units = {}
    for index, heading in enumerate(names):
        name, unit = _split_unit(heading or f"index{index or ''}")
        if name in units:
            raise ValueError(f"two columns are named {name!r}")
        units[name] = unit
        if frame[index].isna().all():
            frame[index] = frame[index].astype("float64")
        elif pd.api.types.is_string_dtype(frame[index]):
            frame[index] = _numbers(frame[index], name)
    frame.columns = list(units)
    return Table.from_pandas(frame, units={k: unit for k, unit in units.items() if unit})
