"""The cells of a text table as typed columns, whichever marks its numbers use."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import astropy.units as u
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.table import Column, MaskedColumn

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#NUM!", "#VALUE!", "#REF!", "#NAME?", "#NULL!")
MISSING = [
    spelling
    for word in ("", "-", "--", "?", "NA", "<NA>", "N/A", "NaN", "null", "None", "missing")
    for spelling in (word, word.lower(), word.upper(), word.title())
] + list(SPREADSHEET_ERRORS)
_MINUS = "\N{MINUS SIGN}"
#: Marks between thousands that never mark decimals: spaces and apostrophes.
_GROUPING = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
NUMBER = re.compile(
    rf"[-+{_MINUS}]?([.,]?\d([\d.,]|[{_GROUPING}]\d{{3}})*([eE][-+]?\d+)?|nan|inf)",
    re.IGNORECASE,
)
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_OTHER_MARK = {".": ",", ",": "."}
#: A test that fails takes long on a whole column, so it is first made on this many cells.
_SAMPLE = 100


def _cast(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for kind in (pa.int64(), pa.uint64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            cells[:_SAMPLE].cast(kind)
            return cells.cast(kind)
    return None


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(part, f"^({pattern})$"), min_count=0).as_py()
        for part in (cells[:_SAMPLE], cells)
    )


def _has(cells: pa.ChunkedArray, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, mark)).as_py())


def _numbers(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray | None:
    """``cells`` as numbers with this decimal mark, or None if they cannot all be read so."""
    if decimal == "." and (plain := _cast(cells)) is not None:
        return plain
    marks = _OTHER_MARK[decimal] + _GROUPING
    whole = rf"\d*|[1-9]\d{{0,2}}([{marks}]\d{{3}})+"
    number = rf"[-+{_MINUS}]?(({whole})([{decimal}]\d*)?([eE][-+]?\d+)?|(?i:inf))"
    if not _all_match(cells, number):
        return None
    cells = pc.replace_substring_regex(cells, f"[{marks}+]", "")
    cells = pc.replace_substring(cells, _MINUS, "-")
    return _cast(pc.replace_substring(cells, decimal, "."))


@dataclass
class _Cells:
    """A column's ``text``, its cells that are ``given``, and their values by decimal mark."""

    text: pa.ChunkedArray
    given: pa.ChunkedArray = field(init=False)
    marks: str = field(init=False)
    readings: dict[str, pa.ChunkedArray] = field(init=False)

    def __post_init__(self) -> None:
        self.given = pc.if_else(pc.is_in(self.text, pa.array(MISSING)), None, self.text)
        self.marks = "".join(mark for mark in ".," if _has(self.given, mark))
        readings = {mark: _numbers(self.given, mark) for mark in (".," if self.marks else ".")}
        self.readings = {mark: found for mark, found in readings.items() if found is not None}

    @property
    def decimal(self) -> str | None:
        """The decimal mark, if the cells leave no doubt about it."""
        return next(iter(self.readings)) if self.marks and len(self.readings) == 1 else None


def _decimal_mark(cells: _Cells, columns: list[_Cells], separator: str) -> str | None:
    """The decimal mark for cells such as ``1.200``, from the rest of the file. None if unsure."""
    shown = {column.decimal for column in columns if column.decimal}
    if len(shown) == 1:
        (decimal,) = shown
        thousands = _OTHER_MARK[decimal]
        grouped = any(column.decimal and thousands in column.marks for column in columns)
        return decimal if cells.marks == decimal or grouped else None
    if shown or cells.marks != "." or separator in ";\t":  # as spreadsheets export decimal commas
        return None
    three_decimals_throughout = pc.all(pc.match_substring(cells.given, ".")).as_py()
    between_commas = separator == "," and len(columns) > 1
    return "." if between_commas or three_decimals_throughout else None


def split_unit_of_cells(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, u.UnitBase | None]:
    """Cells such as ``1.5 TeV`` without their unit, if all have the same one, and that unit."""
    texts = (cell for cell in cells[:_SAMPLE].to_pylist() if cell not in MISSING)
    number, _, word = next(texts, "").partition(" ")
    if not (NUMBER.fullmatch(number) and word) or word[:3].isdecimal():
        return cells, None
    unit = u.Unit(word, parse_strict="silent")
    given = cells.filter(pc.invert(pc.is_in(cells, pa.array(MISSING))))
    suffix = re.escape(f" {word}")
    if isinstance(unit, u.UnrecognizedUnit) or not _all_match(given, rf"\S+{suffix}"):
        return cells, None
    return pc.replace_substring_regex(cells, f"{suffix}$", ""), unit


def _check_text(name: str, cells: _Cells, line_of: Callable[[int], int]) -> None:
    """Refuse a column that is text only through a row that is no event, or through its marks."""
    if _SUMMARY.fullmatch(last := cells.text[-1].as_py()):
        raise ValueError(f"its last row is a {last!r}, not an event. Remove it.")
    if len(cells.marks) == 2 and _all_match(cells.given, r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?"):
        rows = [pc.index(pc.match_substring(cells.given, mark), True).as_py() for mark in ".,"]
        point, comma = (f"{cells.text[row].as_py()!r} in line {line_of(row)}" for row in rows)
        raise ValueError(
            f"the column {name!r} has both {point} and {comma}, so either may mark decimals or "
            "thousands. Write the numbers with a decimal point and no other mark."
        )


def typed_cells(
    texts: dict[str, pa.ChunkedArray], separator: str, line_of: Callable[[int], int]
) -> dict[str, pa.ChunkedArray]:
    """Each column as numbers if all its cells are. ``line_of`` gives a row's line in the file."""
    columns = {name: _Cells(text) for name, text in texts.items()}
    typed = {}
    for name, cells in columns.items():
        if cells.given.null_count == len(cells.given):
            typed[name] = cells.given.cast(pa.float64())
        elif not cells.readings:
            _check_text(name, cells, line_of)
            typed[name] = cells.text
        elif len(cells.readings) == 1:
            (typed[name],) = cells.readings.values()
        elif decimal := _decimal_mark(cells, list(columns.values()), separator):
            typed[name] = cells.readings[decimal]
        else:
            row = pc.index(pc.match_substring(cells.given, cells.marks), True).as_py()
            raise ValueError(
                f"in line {line_of(row)}, the {'point' if cells.marks == '.' else 'comma'} in "
                f"{cells.text[row].as_py()!r}, column {name!r}, may mark decimals or thousands. "
                "Save the table with commas between cells, decimal points and no other mark."
            )
    return typed


def as_column(cells: pa.ChunkedArray, unit: u.UnitBase | None) -> Column:
    """One of the `typed_cells`, masked where a cell is missing."""
    if pa.types.is_string(cells.type):
        return Column(cells.to_numpy().astype(str), unit=unit, copy=False)
    data = np.array(cells.fill_null(pa.scalar(0).cast(cells.type)).to_numpy())
    if not cells.null_count:
        return Column(data, unit=unit, copy=False)
    mask = cells.is_null().to_numpy()
    return MaskedColumn(
        np.where(mask, np.nan, data) if data.dtype == float else data, mask=mask, unit=unit
    )
