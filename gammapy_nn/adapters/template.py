"""Repairs to a background template, and the pixels that were never observed."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

NEGLIGIBLE = 1e-8
"""Template values below this share of their energy bin's greatest count as missing."""

MISSING_COUNTS = 25
"""An empty area was not observed if its surroundings predict so many counts in it."""


WILD, WILD_EDGE = 4.0, 1.3
"""A cell is wild at the first factor from its surroundings, and reaches out to the second."""


def repair_template(
    template: np.ndarray, counts: np.ndarray, mask: np.ndarray, fitted: np.ndarray, xy: np.ndarray
) -> np.ndarray | None:
    """``template`` made finite and positive wherever ``mask`` is True; None if it holds nothing.

    A hole or a wild cell takes the value of the nearest good pixel, and an empty energy bin the
    shape of the nearest good one. A hole where no counts arrived was not observed, and stays next
    to zero. Only the ``fitted`` bins have ``counts``.
    """
    template = np.where(np.isfinite(template) & (template > 0), template, 0.0)
    template[wild_cells(template, counts, mask, fitted, xy)] = 0
    good = template > NEGLIGIBLE * template.max(1, keepdims=True)
    holes = mask & ~good
    if not holes.any():
        return template
    filled_bins = np.flatnonzero((good & mask).any(1))
    if not len(filled_bins):
        return None
    for k in filled_bins[holes[filled_bins].any(1)]:
        nearest = KDTree(xy[good[k]]).query(xy[holes[k]])[1]
        template[k, holes[k]] = template[k, good[k]][nearest]
    patches = np.zeros_like(holes)
    patches[filled_bins] = (holes & fitted)[filled_bins]
    pixels = np.flatnonzero(patches.any(0))
    if len(pixels):
        near = KDTree(xy[pixels]).query(xy[pixels], k=np.arange(min(60, len(pixels))) + 1)[1]
        level = counts[good & mask].sum() / (template[good & fitted].sum() + 1e-300)
        seen, filled = ((cube * patches).sum(0)[pixels][near].sum(1) for cube in (counts, template))
        dark = np.zeros(len(xy), bool)
        dark[pixels] = (seen < 0.1 * level * filled) & ((counts * patches).sum(0)[pixels] == 0)
        template[patches & dark] *= 1e-6
    for k in np.setdiff1d(np.flatnonzero(holes.any(1)), filled_bins):
        shape = template[filled_bins[np.abs(filled_bins - k).argmin()]]
        shape = np.maximum(shape, 1e-6 * shape.max())
        total = max(counts[k, mask[k]].sum(), 0.01)
        template[k] = shape * total / shape[(fitted if fitted[k].any() else mask)[k]].sum()
    return template


def wild_cells(
    template: np.ndarray, counts: np.ndarray, mask: np.ndarray, fitted: np.ndarray, xy: np.ndarray
) -> np.ndarray:
    """The bins in ``mask`` that stand out from their surroundings, where the counts do not.

    A measured template has cells with a few events or none, and their interpolation runs wild.
    """
    wild, neighbours = np.zeros(template.shape, bool), None
    pixels = np.flatnonzero(mask.any(0))
    some = pixels[np.random.default_rng(0).permutation(len(pixels))[:600]]
    for k, (values, inside) in enumerate(zip(template, mask & (template > 0), strict=True)):
        if inside[some].sum() < 50:
            continue
        low, high = np.quantile(values[some][inside[some]], [0.1, 0.9])
        if values[inside].max() < WILD * high and values[inside].min() > low / WILD**2:
            continue
        if neighbours is None:
            tree = KDTree(xy[some])
            neighbours, nearest = tree.query(xy[some], len(some) // 8)[1], tree.query(xy)[1]
        usual = np.ma.median(np.ma.masked_equal(values[some][neighbours], 0), 1).filled(high)
        usual = usual[nearest]
        away = np.abs(np.log(values.clip(min=1e-300) / usual)) * inside
        for side in (values > usual, values < usual):
            cores = side & (away > np.log(WILD))
            if not cores.any():
                continue
            near = KDTree(xy[cores]).query(xy, distance_upper_bound=1.5 + cores.sum() ** 0.5 / 3)[0]
            chosen = side & np.isfinite(near) & (away > np.log(WILD_EDGE))
            seen = fitted[k] & inside
            old, new = values[seen], np.where(chosen, usual, values)[seen]
            gain = counts[k, seen] @ np.log(new / old * old.sum() / (new.sum() + 1e-300))
            # Under a mask no counts can speak for a cell.
            if gain > 5 or (gain > -5 and not fitted[k, cores].any()):
                wild[k] |= chosen
                values = np.where(chosen, usual, values)
    return wild


def unobserved(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Pixels in empty outer areas with a sharp edge, such as the corners beyond an offset cut."""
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
    angles = np.arange(16) * np.pi / 8
    heights = xy @ np.array([np.cos(angles), np.sin(angles)])
    outermost = (heights > heights.max(0) - 1).any(1)
    outside = np.bincount(inner, outermost[dead], n_areas) > 0
    dead[dead] = (outside & (np.bincount(inner, None, n_areas) * around > MISSING_COUNTS))[inner]
    return dead
