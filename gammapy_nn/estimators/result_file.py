"""The FITS file of a `SeparationResult`."""

import numpy as np
from astropy.io import fits
from astropy.table import Table
from gammapy.maps import Map

from ..utils.files import PathLike
from ..utils.fits_file import read_fits, write_fits
from .result import Component, SeparationResult

KIND, VERSION = "separation result", 1
MAPS = {"cube": "", "cube_err": "_ERR", "image": "_IMAGE", "image_err": "_IMAGE_ERR"}
"""Each map of a component, and what follows the component's name in its HDU."""

SCALARS = ("ts", "p_value", "accepted", "one_component", "meta")


def write_result(result: SeparationResult, path: PathLike, overwrite: bool) -> None:
    """Write the maps, the source first, then the tables."""
    maps = {
        _hdu_name(name) + suffix: getattr(result.components[name], attribute)
        for name in sorted(result.components, key=lambda name: name != "source")
        for attribute, suffix in MAPS.items()
    }
    hdus = [
        h for name, m in (maps | {"COUNTS": result.counts}).items() for h in m.to_hdulist(name)[1:]
    ]
    for name, table in (
        ("SPECTRA", result.spectra),
        ("MEMBERS", result.members),
        ("RUNS", result.runs),
    ):
        hdus.append(fits.table_to_hdu(table[[c for c in table.colnames if c != "name"]]))
        hdus[-1].name = name
    meta = {name: getattr(result, name) for name in SCALARS} | {
        "interval": result.source_counts_interval,
        "totals": {
            name: (part.counts, part.counts_err) for name, part in result.components.items()
        },
        "run_names": result.runs["name"].tolist(),
    }
    write_fits(path, KIND, VERSION, meta, hdus, overwrite)


def read_result(path: PathLike) -> SeparationResult:
    """The inverse of `write_result`."""
    with read_fits(path, KIND, VERSION) as (hdus, meta):
        spectra, members, runs = (_table(hdus[name]) for name in ("SPECTRA", "MEMBERS", "RUNS"))
        runs.add_column(meta["run_names"], 0, "name")
        components = {}
        for name, (counts, error) in meta["totals"].items():
            column = name.replace(" ", "_")
            components[name] = Component(
                **{key: _map(hdus, _hdu_name(name) + suffix) for key, suffix in MAPS.items()},
                spectrum=np.array(spectra[column]),
                spectrum_err=np.array(spectra[f"{column}_err"]),
                counts=counts,
                counts_err=error,
            )
        return SeparationResult(
            counts=_map(hdus, "COUNTS"),
            components=components,
            source_counts_interval=tuple(meta["interval"]),
            members=members,
            runs=runs,
            **{name: meta[name] for name in SCALARS},
        )


def _hdu_name(component: str) -> str:
    return component.upper().replace(" ", "_")


def _map(hdus: fits.HDUList, name: str) -> Map:
    data = Map.from_hdulist(hdus, hdu=name)
    data.data = data.data.astype(float)
    return data


def _table(hdu: fits.BinTableHDU) -> Table:
    return Table(Table.read(hdu).as_array())
