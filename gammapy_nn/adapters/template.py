"""Repairs to a background template, and the pixels that were never observed."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

NEGLIGIBLE = 1e-8
"""Template values below this share of their plane's greatest count as missing."""

MISSING_COUNTS = 25
"""An empty area was not observed if its surroundings predict so many counts in it."""


def repair_template(
    template: np.ndarray, counts: np.ndarray, mask: np.ndarray, xy: np.ndarray
) -> np.ndarray | None:
    """``template`` made finite and positive wherever ``mask`` is True; None if it holds nothing.

    A hole takes the value of the nearest good pixel, and an empty plane the shape of the nearest
    good plane. A hole where no counts arrived was not observed, and stays next to zero.
    """
    template = np.where(np.isfinite(template) & (template > 0), template, 0.0)
    good = template > NEGLIGIBLE * template.max(1, keepdims=True)
    holes = mask & ~good
    if not holes.any():
        return template
    planes = np.flatnonzero((good & mask).any(1))
    if not len(planes):
        return None
    for plane in planes[holes[planes].any(1)]:
        nearest = KDTree(xy[good[plane]]).query(xy[holes[plane]])[1]
        template[plane, holes[plane]] = template[plane, good[plane]][nearest]
    patches = np.zeros_like(holes)
    patches[planes] = holes[planes]
    pixels = np.flatnonzero(patches.any(0))
    if len(pixels):
        near = KDTree(xy[pixels]).query(xy[pixels], k=np.arange(min(60, len(pixels))) + 1)[1]
        level = counts[good & mask].sum() / template[good & mask].sum()
        seen, filled = ((cube * patches).sum(0)[pixels][near].sum(1) for cube in (counts, template))
        dark = np.zeros(len(xy), bool)
        dark[pixels] = (seen < 0.1 * level * filled) & ((counts * patches).sum(0)[pixels] == 0)
        template[patches & dark] *= 1e-6
    for plane in np.setdiff1d(np.flatnonzero(holes.any(1)), planes):
        shape = template[planes[np.abs(planes - plane).argmin()]]
        shape = np.maximum(shape, 1e-6 * shape.max())
        total = max(counts[plane, mask[plane]].sum(), 0.01)
        template[plane] = shape * total / shape[mask[plane]].sum()
    return template


def unobserved(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Pixels in empty areas with a sharp edge, such as the corners beyond an offset cut."""
    empty = image == 0
    none = np.zeros_like(empty)
    if empty.sum() < 4 or empty.all():
        return none
    level = max(-np.log(empty.mean()), float(np.median(image)))
    radius = max(np.sqrt(MISSING_COUNTS / level / np.pi), 1.0)
    core = empty.copy()
    core[empty] = KDTree(xy[~empty]).query(xy[empty])[0] > radius
    if not core.any():
        return none
    cores = KDTree(xy[core])
    distance, nearest = cores.query(xy, distance_upper_bound=2 * radius + 3)
    dead = empty & (distance <= radius + 0.5)
    rim = ~dead & np.isfinite(distance)
    if not image[rim].mean() > 0.15 * image[~dead].mean():
        return none
    # Where the acceptance is low, as in a corner, a few pixels are empty by chance.
    pairs = cores.query_pairs(1.5, output_type="ndarray").T
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(cores.n, cores.n))
    n_areas, labels = connected_components(links, directed=False)
    inner, outer = labels[nearest[dead]], labels[nearest[rim]]
    around = np.bincount(outer, image[rim], n_areas) / np.bincount(outer, None, n_areas).clip(min=1)
    dead[dead] = (np.bincount(inner, None, n_areas) * around > MISSING_COUNTS)[inner]
    return dead
