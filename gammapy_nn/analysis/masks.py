"""The masks that gammapy's makers need."""

import numpy as np
from gammapy.maps import Geom, Map, WcsGeom
from regions import SkyRegion

from ..adapters.exclusion import (
    Exclusion,
    excluded,
    excluded_bins,
    exclusion_parts,
    inside,
    pixel_index,
)
from ..adapters.sky import direction, pixel_directions

REFLECTED_WIDTH, REFLECTED_BINSZ = 12.0, 0.02
"""In degrees. OFF regions lie up to twice the wobble offset from the source."""


def mask_on(exclusion: Exclusion, geom: Geom, by_energy: bool = False) -> Map:
    """``exclusion`` as an image that covers ``geom`` or, for a region, its reflections.

    With ``by_energy`` it has the energy axis of ``geom``.
    """
    image, axis = _image(geom), geom.axes[0] if geom.axes else None
    if by_energy and axis is not None:
        cube = image.to_cube([axis])
        free = ~excluded_bins(exclusion, pixel_directions(image), axis)
        return Map.from_geom(cube, data=free.reshape(cube.data_shape))
    free = ~excluded(exclusion, pixel_directions(image), axis)
    return Map.from_geom(image, data=free.reshape(image.data_shape))


def check_reaches(exclusion: Exclusion, geom: Geom, name: str) -> None:
    """Refuse a mask that lies off the sky of ``geom``, or regions that hold none of its pixels.

    That is a mistaken coordinate or file, and would leave every source in the background.
    """
    if not (parts := exclusion_parts(exclusion)):
        return

    def covers(part: Map | SkyRegion, directions: np.ndarray) -> bool:
        is_map = isinstance(part, Map)
        return bool(
            (pixel_index(part.geom, directions) >= 0 if is_map else inside(part, directions)).any()
        )

    if any(covers(part, direction(geom.center_skydir)[None]) for part in parts):
        return
    directions = pixel_directions(_image(geom))
    if any(covers(part, directions) for part in parts):
        return
    raise ValueError(
        f"{name} covers no pixel of the field about {geom.center_skydir.icrs.to_string()} deg "
        "(ICRS). Check its coordinates, frame and sizes, or give no mask."
    )


def _image(geom: Geom) -> Geom:
    if not geom.is_region:
        return geom.to_image()
    return WcsGeom.create(
        skydir=geom.center_skydir.icrs, width=REFLECTED_WIDTH, binsz=REFLECTED_BINSZ, proj="TAN"
    )
