"""Counts, masks and regions from the files that users have."""

import math

from astropy.io import fits
from gammapy.datasets import MapDataset, MapDatasetOnOff
from gammapy.maps import Map
from regions import PointSkyRegion, SkyRegion

from ..utils.files import PathLike, existing_file
from ..utils.fits_file import open_fits
from .exclusion import exclusion_parts
from .field import MAX_BINS
from .region_files import read_regions


def read_counts(path: PathLike, hdu: str | None = None) -> MapDataset:
    """The dataset in a FITS file or, if it holds none or ``hdu`` is given, one of a counts map."""
    name = existing_file(path).name
    with open_fits(path, "a dataset or counts map") as hdus:
        if "NN_KIND" in hdus[0].header and hdu is None:
            raise ValueError(f"it is a {hdus[0].header['NN_KIND']}")
        if "EVENTS" in hdus:
            raise ValueError("it is an event list. Bin it first, or use 'gammapy-nn run'.")
        if hdu is None and "COUNTS" in hdus:
            _check_size(hdus["COUNTS"])
            kind = MapDatasetOnOff if "COUNTS_OFF" in hdus else MapDataset
            return kind.from_hdulist(hdus, name=name)
        return MapDataset(counts=_only_map(hdus, hdu), name=name)


def read_exclusion(path: PathLike | None) -> Map | list[SkyRegion] | None:
    """A FITS mask that is True where there is no source, read as gammapy does, or regions."""
    if path is None:
        return None
    path = existing_file(path)
    if path.suffix.lower() not in (".reg", ".ds9", ".crtf"):
        with open_fits(path, "an exclusion mask") as hdus:
            for hdu in hdus:
                _check_size(hdu)
            mask = Map.from_hdulist(hdus)
            mask.data = mask.data.astype(bool)
            exclusion_parts(mask)
        return mask
    regions = read_regions(path)
    if not all(region.meta.get("include", True) for region in regions):
        raise ValueError(f"Every region in {path} is excluded, so leave out the minus sign.")
    if any(isinstance(region, PointSkyRegion) for region in regions):
        raise ValueError(f"{path} holds a point region, which excludes nothing. Give it a size.")
    return regions


def _only_map(hdus: fits.HDUList, hdu: str | None) -> Map:
    if hdu is None:
        maps = [h.name for h in hdus if h.is_image and h.size or "PIXTYPE" in h.header]
        if len(maps) != 1:
            raise ValueError(f"it has {len(maps)} maps {maps}, and one is needed. Name its HDU.")
        hdu = maps[0]
    _check_size(hdus[hdu])
    data = Map.from_hdulist(hdus, hdu=hdu.upper())
    if not data.geom.is_hpx and not data.geom.is_region and not data.geom.wcs.has_celestial:
        raise ValueError("its map has no sky coordinates")
    return data


def _check_size(hdu: fits.ImageHDU) -> None:
    if hdu.is_image and (n_bins := math.prod(hdu.shape)) > MAX_BINS:
        raise ValueError(f"its map has {n_bins:,} bins, above the limit of {MAX_BINS:,}")
