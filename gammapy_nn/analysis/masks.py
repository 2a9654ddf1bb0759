"""Exclusion files, and the masks that gammapy's makers need."""

from astropy.coordinates import SkyCoord
from gammapy.analysis.config import SpatialCircleConfig
from gammapy.maps import Geom, Map, WcsGeom
from regions import CircleSkyRegion, PointSkyRegion, SkyRegion

from ..estimators.exclusion import Exclusion, excluded, exclusion_parts
from ..estimators.input_files import read_regions
from ..estimators.sky import pixel_directions
from ..utils.files import PathLike, existing_file
from ..utils.fits_file import open_fits

REFLECTED_WIDTH, REFLECTED_BINSZ = 12.0, 0.02
"""In degrees. OFF regions lie up to twice the wobble offset from the source."""


def read_exclusion(path: PathLike | None) -> Map | list[SkyRegion] | None:
    """A FITS mask that is True where there is no source, read as gammapy does, or regions."""
    if path is None:
        return None
    path = existing_file(path)
    if path.suffix.lower() not in (".reg", ".ds9", ".crtf"):
        with open_fits(path, "an exclusion mask") as hdus:
            mask = Map.from_hdulist(hdus)
            mask.data = mask.data.astype(bool)
            exclusion_parts(mask)
        return mask
    regions = read_regions(path)
    if not all(region.meta.get("include", True) for region in regions):
        raise ValueError(f"Every region in {path} is excluded, so leave out the minus sign.")
    exclusion_parts(regions)
    return regions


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
