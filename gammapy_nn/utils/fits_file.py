"""FITS files of this package: a kind, a format version and JSON settings beside the arrays."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from astropy.io import fits

from .. import __version__
from .files import PathLike, atomic_path, existing_file


def write_fits(
    path: PathLike, kind: str, version: int, meta: dict[str, Any], hdus: list, overwrite: bool
) -> None:
    """Write ``hdus`` and ``meta`` with checksums, all or nothing."""
    primary = fits.PrimaryHDU()
    primary.header.update(CREATOR=f"gammapy_nn {__version__}", NN_KIND=kind, NN_VERS=version)
    column = fits.Column("JSON", "B", array=np.frombuffer(json.dumps(meta).encode(), np.uint8))
    settings = fits.BinTableHDU.from_columns([column], name="SETTINGS")
    with atomic_path(path, overwrite) as partial:
        fits.HDUList([primary, *hdus, settings]).writeto(partial, checksum=True)


@contextmanager
def open_fits(path: PathLike, what: str) -> Iterator[fits.HDUList]:
    """Open any FITS file; damage found inside the block becomes an error that names the file."""
    path = existing_file(path)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "error", "(?s).*(truncated|verification failed|Error validating)"
            )
            with fits.open(path, memmap=False, lazy_load_hdus=False) as hdus:
                yield hdus
    except (OSError, EOFError, KeyError, IndexError, TypeError, ValueError, Warning) as error:
        raise ValueError(f"Cannot read {path} as {what}: {error}") from error


@contextmanager
def read_fits(path: PathLike, kind: str, version: int) -> Iterator[tuple[fits.HDUList, dict]]:
    """Open a file that `write_fits` made, and yield its HDUs and settings."""
    with open_fits(path, f"a {kind}") as hdus:
        header = hdus[0].header
        if header.get("NN_KIND") != kind:
            raise ValueError(f"it holds {header.get('NN_KIND', 'something else')}")
        if header["NN_VERS"] > version:
            raise ValueError(
                f"its format version is {header['NN_VERS']}, and this release reads up to "
                f"{version}. Upgrade gammapy_nn."
            )
        if damaged := [hdu.name for hdu in hdus if hdu.verify_datasum() == 0]:
            raise ValueError(f"the checksum of {damaged[0]} is wrong, so the file is damaged")
        yield hdus, json.loads(np.asarray(hdus["SETTINGS"].data["JSON"]).tobytes())
