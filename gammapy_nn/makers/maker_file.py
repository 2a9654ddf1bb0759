"""The FITS file of a `NNBackgroundMaker`."""

from dataclasses import asdict
from typing import Any

import numpy as np
from astropy.io import fits
from gammapy.maps import Map

from ..adapters.exclusion import Exclusion, exclusion_parts
from ..adapters.pointing import Pointing
from ..utils.files import PathLike
from ..utils.fits_file import read_fits, write_fits
from .learned import Learned
from .region_file import region_from_dict, region_to_dict

KIND, VERSION = "background maker", 1


def write_maker(
    path: PathLike,
    settings: dict[str, Any],
    exclusion: Exclusion,
    learned: Learned | None,
    overwrite: bool,
) -> None:
    """Write the ``settings``, the exclusion mask and what has been ``learned``."""
    hdus: list = []

    def stored(part: Any) -> str | dict:
        if not isinstance(part, Map):
            return region_to_dict(part)
        name = f"MASK{len(hdus)}"
        free = np.nan_to_num(part.data, nan=1) > 0.5
        hdus.extend(Map.from_geom(part.geom, data=free.astype(np.int16)).to_hdulist(name)[1:])
        return name

    meta: dict[str, Any] = {"settings": settings, "exclusion": None, "learned": None}
    if exclusion is not None:
        meta["exclusion"] = [stored(part) for part in exclusion_parts(exclusion)]
        meta["single"] = (
            exclusion_parts(exclusion)[:1] and exclusion_parts(exclusion)[0] is exclusion
        )
    if learned is not None:
        hdus += [fits.ImageHDU(array, name=name) for name, array in learned.arrays.items()]
        meta["learned"] = {
            "arrays": list(learned.arrays),
            "radius": learned.radius,
            "outright": learned.outright,
            "pointings": {
                name: asdict(p) | {"direction": p.direction.tolist()}
                for name, p in learned.pointings.items()
            },
            "sources": [stored(mask) for mask in learned.sources],
        }
    write_fits(path, KIND, VERSION, meta, hdus, overwrite)


def read_maker(path: PathLike) -> tuple[dict[str, Any], Exclusion, Learned | None]:
    """The inverse of `write_maker`."""
    with read_fits(path, KIND, VERSION) as (hdus, meta):

        def loaded(part: str | dict) -> Any:
            if isinstance(part, dict):
                return region_from_dict(part)
            mask = Map.from_hdulist(hdus, hdu=part)
            return Map.from_geom(mask.geom, data=mask.data > 0)

        exclusion = meta["exclusion"] and [loaded(part) for part in meta["exclusion"]]
        learned = (state := meta["learned"]) and Learned(
            {name: hdus[name].data.astype(float) for name in state["arrays"]},
            state["radius"],
            state["outright"],
            {
                name: Pointing(**p | {"direction": np.array(p["direction"])})
                for name, p in state["pointings"].items()
            },
            [loaded(name) for name in state["sources"]],
        )
        return meta["settings"], exclusion[0] if meta.get("single") else exclusion, learned
