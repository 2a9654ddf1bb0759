"""Sources in the sum of many runs, where the sky stays put and the acceptance does not."""

import numpy as np
import torch
from gammapy.maps import Map, WcsGeom

from ..adapters.exclusion import pixel_index
from ..adapters.sky import sky_coord
from ..fields.acceptance import Acceptance
from ..fields.background import field_run
from ..fields.footprint import source_footprint
from ..fields.run import Cube
from .field_of_view import MIN_COUNTS
from .sample import N_PLANES, Sample

TILE = 0.75
"""Pointings this close to a tile's centre need no tile of their own, in field radii."""

BAND = 3
"""Planes that are summed for the search."""


def search_sky(
    samples: list[Sample],
    acceptance: Acceptance,
    hidden: dict[Sample, np.ndarray],
    rng: np.random.Generator,
) -> list[Map]:
    """Exclusion masks about the sources, one for each tile with any.

    Each run's level comes from its pixels that are not ``hidden``. Its own correction to the
    shape is left out, since that would take in much of an extended source.
    """
    pointings = np.array([sample.pointing.direction for sample in samples])
    masks = []
    for centre in _tile_centres(pointings, TILE * acceptance.radius):
        reach = 1.6 * acceptance.radius
        pixel = samples[0].pixel
        geom = WcsGeom.create(int(2 * reach / pixel), pixel, "TAN", skydir=sky_coord(centre))
        near = pointings @ centre > np.cos(np.radians(reach + 0.7 * acceptance.radius))
        runs = [sample for sample, close in zip(samples, near, strict=True) if close]
        cube = _stack(runs, acceptance, hidden, geom)
        if cube is None:
            continue
        found = source_footprint(field_run(cube, "template", rng), _positions(geom))
        if found.any():
            masks.append(Map.from_geom(geom, data=~found.reshape(geom.data_shape)))
    return masks


def _tile_centres(pointings: np.ndarray, size: float) -> list[np.ndarray]:
    """Cover the pointings with tiles, the most crowded first."""
    centres = []
    while len(pointings):
        some = pointings[:: len(pointings) // 200 + 1]
        close = some @ pointings.T > np.cos(np.radians(size))
        seed = some[close.sum(1).argmax()]
        # The middle of a wobble pattern, if that is still close enough.
        centre = pointings[pointings @ seed > np.cos(np.radians(1.8 * size))].mean(0)
        centre /= np.linalg.norm(centre)
        centres.append(centre if centre @ seed > np.cos(np.radians(size)) else seed)
        pointings = pointings[pointings @ centres[-1] <= np.cos(np.radians(size))]
    return centres


def _positions(geom: WcsGeom) -> torch.Tensor:
    return torch.as_tensor(np.indices(geom.data_shape)[::-1].reshape(2, -1).T.astype(float))


def _stack(
    samples: list[Sample],
    acceptance: Acceptance,
    hidden: dict[Sample, np.ndarray],
    geom: WcsGeom,
) -> Cube | None:
    """Counts and expected background of the runs' inner fields, above their thresholds."""
    n_bands = N_PLANES // BAND
    n_pixels = int(np.prod(geom.data_shape))
    sums = np.zeros((2, n_bands * n_pixels))
    for sample in samples:
        inner = sample.directions @ sample.pointing.direction > np.cos(
            np.radians(acceptance.radius)
        )
        expected, free = sample.shaped(acceptance), inner & ~hidden[sample].any(0)
        spectrum = sample.counts[:, free].sum(1, dtype=float)
        expected *= (spectrum / (expected[:, free].sum(1) + 1e-300))[:, None]
        above = sample.energies > sample.pointing.conditions[2]
        planes = np.flatnonzero(above & (spectrum >= 5))
        place = pixel_index(geom, sample.directions)
        pixels = np.flatnonzero(inner & (place >= 0))
        index = (planes // BAND)[:, None] * n_pixels + place[pixels]
        for total, values in zip(sums, (sample.counts, expected), strict=True):
            total += np.bincount(index.ravel(), values[np.ix_(planes, pixels)].ravel(), len(total))
    counts, template = torch.as_tensor(sums.reshape(2, n_bands, n_pixels))
    if counts.sum() < 10 * MIN_COUNTS:
        return None
    bands, pixels = template.any(1), template.any(0)
    log_energy = samples[0].log_energy[BAND // 2 :: BAND]
    counts, template = counts[bands][:, pixels], template[bands][:, pixels]
    xy, energies = _positions(geom)[pixels], log_energy[bands]
    return Cube(counts, (template > 0).double(), xy, energies, template)
