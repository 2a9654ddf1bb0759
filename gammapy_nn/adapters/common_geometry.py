"""One geometry that covers several fields, on which their counts are summed."""

import numpy as np
from astropy import units as u
from gammapy.maps import Geom, Map, MapAxis, WcsGeom

from .exclusion import pixel_index
from .field import Field, check_geom
from .sky import pixel_directions, pixel_size, plane_coordinates


class CommonGeometry:
    """The fields' own geometry if they share one; else the coarsest pixels, over all of them."""

    def __init__(self, fields: list[Field], geom: Geom | None = None) -> None:
        geoms = [field.geom for field in fields]
        first = geom or geoms[0]
        same = all(other is first or other == first for other in geoms)
        self.geom = geom or (first if same else _covering(geoms))
        self.pixels = [f.pixels if same else pixel_index(self.geom, f.directions) for f in fields]
        self.energies = [
            np.eye(len(f.counts)) if same else _overlaps(self.geom.axes[0], f.axis) for f in fields
        ]
        self.n_pixels = int(np.prod(self.geom.to_image().data_shape))
        self._is_own = same and len(fields) == 1 and len(self.pixels[0]) == self.n_pixels

    def add(self, values: list[np.ndarray], view: str) -> np.ndarray:
        """Sum one "cube", "image" or "spectrum" of each field. One whole map is not copied."""
        if self._is_own:
            own = np.asarray(values[0], float)
            return own[None] if view == "image" else own
        n_energies = 1 if view == "image" else len(self.energies[0])
        total = np.zeros((n_energies, 1 if view == "spectrum" else self.n_pixels))
        for value, energies, pixels in zip(values, self.energies, self.pixels, strict=True):
            value = value[None] if view == "image" else energies @ value
            if view == "spectrum":
                total[:, 0] += value
            else:
                for row, part in zip(total, value, strict=True):
                    row += np.bincount(pixels, part, self.n_pixels)
        return total[:, 0] if view == "spectrum" else total

    def map(self, values: np.ndarray, view: str) -> Map:
        """The output of `add` as a cube or an image."""
        geom = self.geom if view == "cube" else self.geom.to_image()
        return Map.from_geom(geom, data=values.reshape(geom.data_shape))


def _covering(geoms: list[Geom]) -> WcsGeom:
    if any(geom.is_hpx or not geom.axes for geom in geoms):
        raise ValueError("Datasets whose geometries differ must be WCS maps with an energy axis.")
    coarsest = max(geoms, key=lambda geom: round(pixel_size(geom), 6))
    xy = np.concatenate([plane_coordinates(coarsest, pixel_directions(geom)) for geom in geoms])
    low, high = np.floor(np.nanmin(xy, 0) + 0.5), np.floor(np.nanmax(xy, 0) + 0.5)
    wcs = coarsest.wcs.deepcopy()
    wcs.wcs.crpix -= low
    axis = coarsest.axes[0]
    if any(geom.axes[0] != axis for geom in geoms):
        edges = np.sort(np.concatenate([geom.axes[0].edges.to_value("TeV") for geom in geoms]))
        axis = MapAxis.from_energy_edges(edges[np.diff(np.log(edges), prepend=-99) > 1e-4] * u.TeV)
    geom = WcsGeom(wcs, npix=tuple(int(n) for n in high - low + 1), axes=[axis])
    check_geom(geom)
    return geom


def _overlaps(new: MapAxis, old: MapAxis) -> np.ndarray:
    """Share of each old bin (columns) that lies in each new bin (rows), in log energy."""
    edges, own = (np.log(axis.edges.to_value("TeV")) for axis in (new, old))
    overlap = np.minimum(edges[1:, None], own[1:]) - np.maximum(edges[:-1, None], own[:-1])
    overlap = overlap.clip(min=0)
    return overlap / overlap.sum(0)
