"""The masks that gammapy's makers need."""

from astropy.coordinates import SkyCoord
from gammapy.analysis.config import SpatialCircleConfig
from gammapy.maps import Geom, Map, WcsGeom
from regions import CircleSkyRegion, PointSkyRegion, SkyRegion

from ..estimators.exclusion import Exclusion, excluded
from ..estimators.sky import pixel_directions

REFLECTED_WIDTH, REFLECTED_BINSZ = 12.0, 0.02
"""In degrees. OFF regions lie up to twice the wobble offset from the source."""


def mask_on(exclusion: Exclusion, geom: Geom) -> Map:
    """``exclusion`` as an image that covers ``geom`` or, for a region, its reflections."""
    if geom.is_region:
        geom = WcsGeom.create(
            skydir=geom.center_skydir.icrs, width=REFLECTED_WIDTH, binsz=REFLECTED_BINSZ, proj="TAN"
        )
    image = geom.to_image()
    free = ~excluded(exclusion, pixel_directions(image))
    return Map.from_geom(image, data=free.reshape(image.data_shape))


def sky_region(circle: SpatialCircleConfig) -> SkyRegion:
    """A configured circle; with no radius, the point at its centre."""
    centre = SkyCoord(circle.lon, circle.lat, frame=circle.frame)
    if circle.radius is None:
        return PointSkyRegion(centre)
    return CircleSkyRegion(centre, circle.radius)
