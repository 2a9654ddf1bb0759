"""Sky regions from DS9 and CRTF files."""

import re
import warnings

from astropy.utils.exceptions import AstropyUserWarning
from regions import LineSkyRegion, Regions, SkyRegion, TextSkyRegion

from ..utils.files import PathLike, existing_file

MAX_REGION_BYTES = 10**7

N_NUMBERS = {
    "point": range(2, 3),
    "circle": range(3, 4),
    "annulus": range(4, MAX_REGION_BYTES),
    "ellipse": range(5, MAX_REGION_BYTES, 2),
    "box": range(5, MAX_REGION_BYTES, 2),
    "polygon": range(6, MAX_REGION_BYTES, 2),
}
"""How many numbers each DS9 shape takes. The regions package drops any that are left over."""

_SHAPE = re.compile(rf"(?i)([\s+-]*({'|'.join(N_NUMBERS)})\b)([^#]*)(.*)")
_SEXAGESIMAL = re.compile(r"([+-]?\d+)\s+(\d\d?)\s+(\d\d?(?:\.\d*)?)")
_DRAWING = re.compile(r"(?i)[\s#+-]*(text|line|vector|ruler|compass|projection|segment)\b")
_STATEMENT = re.compile(r'(?:\{[^}]*\}|="[^"]*"|[^;])+')


def read_regions(path: PathLike) -> list[SkyRegion]:
    """The sky regions of a DS9 file or, by its suffix, a CRTF file, without labels and lines."""
    path = existing_file(path)
    if path.stat().st_size > MAX_REGION_BYTES:
        raise ValueError(f"{path} is above {MAX_REGION_BYTES:,} bytes: it is no region file.")
    form = "crtf" if path.suffix.lower() == ".crtf" else "ds9"
    try:
        text = path.read_text("utf-8-sig")
        with warnings.catch_warnings():
            warnings.simplefilter("error", AstropyUserWarning)  # a line that would be skipped
            parsed = Regions.parse(_plain_ds9(text) if form == "ds9" else text, format=form)
    except Exception as error:
        raise ValueError(f"Cannot read {path} as a {form.upper()} region file: {error}") from error
    regions = [region for region in parsed if not isinstance(region, TextSkyRegion | LineSkyRegion)]
    if not regions or not all(isinstance(region, SkyRegion) for region in regions):
        raise ValueError(
            f"{path} must hold regions in sky coordinates, such as 'icrs; circle(...)'."
        )
    return regions


def _plain_ds9(text: str) -> str:
    """A statement in each line, in the spelling that the regions package reads correctly."""
    statements = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.lstrip().startswith("#"):
            continue
        for statement in _STATEMENT.findall(line):
            if shape := _SHAPE.match(statement):
                try:
                    statements.append(f"{shape[1]}({_numbers(shape[2], shape[3])}) {shape[4]}")
                except ValueError as error:
                    raise ValueError(f"line {number}, {statement.strip()!r}: {error}") from None
            elif not _DRAWING.match(statement):
                statements.append(statement)
    return "\n".join(statements)


def _numbers(shape: str, text: str) -> str:
    """The arguments of a shape, with colons in sexagesimal coordinates such as ``05 34 31.9``."""
    fields = [field.strip() for field in text.strip(" \t|()").split(",")]
    if len(fields) > 1:
        matches = [_SEXAGESIMAL.fullmatch(field) for field in fields]
        fields = [":".join(m.groups()) if m else f for m, f in zip(matches, fields, strict=True)]
    numbers, allowed = " ".join(fields).split(), N_NUMBERS[shape.lower()]
    if shape.lower() in ("box", "ellipse") and len(numbers) == 4:
        numbers.append("0")  # DS9 lets the angle be left out
    spaced = any(len(field.split()) > 1 for field in fields)
    in_pairs = shape.lower() == "polygon" and {len(field.split()) for field in fields} == {2}
    if len(numbers) not in allowed or (
        spaced and len(fields) > 1 and len(numbers) > allowed[0] and not in_pairs
    ):
        raise ValueError(
            f"cannot tell what its {len(numbers)} numbers mean. Put commas between them, and write "
            "coordinates as 83.633 or 05:34:31.9"
        )
    return ",".join(numbers)
