"""The FITS file of an `NNDataset`."""

from dataclasses import fields

import numpy as np
from astropy.io import fits
from gammapy.datasets import MapDataset
from gammapy.maps import Map

from ..fields.profile import Basis, RunSum
from ..utils.files import PathLike
from ..utils.fits_file import read_fits, write_fits
from .pointings import PointingSum

KIND, VERSION = "profiled dataset", 2

ARRAYS = ("counts", "background", "found", "cells", "gradient", "curvature")


def write_dataset(
    path: PathLike, meta: dict, masks: dict[str, Map], sums: list[PointingSum], overwrite: bool
) -> None:
    """The HDUs of sum number 3 are "3.COUNTS" and so on, and "3.IRF.PSF" and so on."""
    hdus: list = []
    for name, mask in masks.items():
        hdus += Map.from_geom(mask.geom, data=mask.data.astype(np.int16)).to_hdulist(name)[1:]
    for i, part in enumerate(sums):
        arrays = {name: getattr(part.data, name) for name in (*ARRAYS, "departure")}
        arrays |= {"pixels": part.pixels, "columns": part.columns}
        for k, basis in enumerate(part.data.own + part.data.shared):
            arrays |= {f"basis{k}.{name}": values for name, values in vars(basis).items()}
        hdus += [fits.ImageHDU(values, name=f"{i}.{name}") for name, values in arrays.items()]
        for hdu in part.response.to_hdulist()[1:]:
            hdu.name = f"{i}.IRF.{hdu.name}"
            hdus.append(hdu)
    bases = [(len(part.data.own), len(part.data.shared)) for part in sums]
    write_fits(path, KIND, VERSION, meta | {"masks": list(masks), "bases": bases}, hdus, overwrite)


def read_dataset(path: PathLike) -> tuple[dict, dict[str, Map], list[PointingSum]]:
    """The inverse of `write_dataset`."""
    with read_fits(path, KIND, VERSION) as (hdus, meta):
        masks = {name: Map.from_hdulist(hdus, hdu=name) for name in meta.pop("masks")}
        masks = {name: Map.from_geom(m.geom, data=m.data > 0) for name, m in masks.items()}
        by_sum: dict[str, dict] = {}
        for hdu in hdus:
            number, _, name = hdu.name.partition(".")
            by_sum.setdefault(number, {})[name] = hdu
        sums = [_sum(by_sum[str(i)], *sizes) for i, sizes in enumerate(meta.pop("bases"))]
        return meta, masks, sums


def _sum(hdus: dict, n_own: int, n_shared: int) -> PointingSum:
    def array(name: str) -> np.ndarray:
        data = hdus[name.upper()].data
        return data.astype(float if data.dtype.kind == "f" else int)

    bases = [
        Basis(*(array(f"basis{k}.{field.name}") for field in fields(Basis)))
        for k in range(n_own + n_shared)
    ]
    arrays = {name: array(name) for name in ARRAYS}
    in_version_1 = np.zeros((len(bases[0].spectral), len(bases[0].spatial)))
    arrays["departure"] = array("departure") if "DEPARTURE" in hdus else in_version_1
    data = RunSum(own=bases[:n_own], shared=bases[n_own:], **arrays)
    irfs = fits.HDUList([fits.PrimaryHDU()])
    for name in (name for name in hdus if name.startswith("IRF.")):
        irfs.append(hdus[name].copy())
        irfs[-1].name = name.removeprefix("IRF.")
    return PointingSum(data, MapDataset.from_hdulist(irfs), array("pixels"), array("columns"))
