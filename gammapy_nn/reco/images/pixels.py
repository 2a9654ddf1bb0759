"""Where a camera's pixels lie: their lattice, if they have one, and their outlines.

Points of the camera plane are complex numbers, x + iy, in the unit of the geometry.
"""

from dataclasses import dataclass

import numpy as np
from astropy import units as u
from ctapipe.instrument import CameraGeometry, PixelShape
from scipy.spatial import KDTree

# Real pixel tables are rounded, and modules are mounted a little apart.
LATTICE_TOLERANCE = 0.1  # of the spacing


def pixel_centres(geometry: CameraGeometry) -> np.ndarray:
    """The pixel centres of ``geometry``, checked."""
    if not isinstance(geometry, CameraGeometry):
        raise TypeError(f"Expected a ctapipe CameraGeometry, not {type(geometry).__name__}")
    x, y = (xy.to_value(geometry.unit).astype(float) for xy in (geometry.pix_x, geometry.pix_y))
    area = geometry.pix_area.value
    if not (np.isfinite([x, y, area]).all() and (area > 0).all()):
        raise ValueError(f"The camera {geometry.name} has pixels without a position or an area")
    if len(x) < 2 or len(np.unique(x + 1j * y)) < len(x):
        raise ValueError(f"The camera {geometry.name} needs two or more pixels, at distinct places")
    return x + 1j * y


def as_pairs(points: np.ndarray) -> np.ndarray:
    """Complex points as (x, y) along a new last axis."""
    return np.stack([points.real, points.imag], axis=-1)


@dataclass(frozen=True)
class Lattice:
    """A hexagonal lattice: pixel i lies at ``origin + step * (q[i] + r[i] * exp(60° i))``."""

    origin: complex
    step: complex
    q: np.ndarray
    r: np.ndarray


def fit_lattice(centres: np.ndarray) -> Lattice | None:
    """The hexagonal lattice that holds all ``centres``, or None. Its origin is the central pixel.

    It comes from the positions alone, since tables disagree on what their pixel rotation means.
    """
    tree = KDTree(as_pairs(centres))
    spacing = np.median(tree.query(tree.data, k=2)[0][:, 1])
    first, second = tree.query_pairs(1.2 * spacing, output_type="ndarray").T
    links = centres[second] - centres[first]
    # The angle lies in (-15°, 45°], away from the common 0° and 30°, where rounding would decide.
    angle = np.angle(np.sum(links**6) * -1j) / 6 + np.pi / 12
    step, sixth = np.abs(links).mean() * np.exp(1j * angle), np.exp(1j * np.pi / 3)
    off_centre = (centres - centres.mean()) / step - (0.03 + 0.02j)  # settles ties
    origin = centres[np.argmin(np.abs(off_centre))]

    steps = (centres - origin) / step
    r = np.rint(steps.imag / sixth.imag)
    q = np.rint(steps.real - r * sixth.real)
    sites = q + r * sixth
    if np.abs(steps - sites).max() > LATTICE_TOLERANCE or len(np.unique(sites)) < len(sites):
        return None
    return Lattice(complex(origin), complex(step), q.astype(int), r.astype(int))


def pixel_outlines(geometry: CameraGeometry) -> np.ndarray:
    """The corners of each pixel, anticlockwise: shape (pixels, corners).

    Pixels on a hexagonal lattice fill their cell of it, as their light guides do, even where the
    table gives the smaller area of the sensor.
    """
    centres = pixel_centres(geometry)
    lattice = None if geometry.pix_type == PixelShape.SQUARE else fit_lattice(centres)
    if lattice is not None:
        corners = lattice.step / np.sqrt(3) * np.exp(1j * np.pi * (np.arange(6) + 0.5) / 3)
        return centres[:, None] + corners
    n = {PixelShape.SQUARE: 4, PixelShape.HEXAGON: 6}.get(geometry.pix_type, 12)
    area = geometry.pix_area.to_value(geometry.unit**2).astype(float)
    radius = np.sqrt(2 * area / (n * np.sin(2 * np.pi / n)))
    angles = geometry.pix_rotation.to_value(u.rad) + 2 * np.pi * (np.arange(n) + 0.5) / n
    return centres[:, None] + radius[:, None] * np.exp(1j * angles)


def outline_areas(outlines: np.ndarray) -> np.ndarray:
    """The area inside each outline."""
    corners = outlines - outlines[:, :1]
    return (corners.conj() * np.roll(corners, -1, axis=1)).imag.sum(axis=1) / 2
