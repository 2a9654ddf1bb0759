"""The counts and their prediction in a disk about every pixel of a profiled dataset."""

from collections.abc import Callable

import numpy as np
import torch
from gammapy.maps import Geom

from ..adapters.disks import disk_sums
from ..adapters.sky import pixel_directions
from ..fields.apertures import LinearFit
from ..fields.profile import Profile
from .pointings import PointingSum


def disks(
    geom: Geom, directions: np.ndarray, pixels: np.ndarray, centres: np.ndarray, radius: float
) -> Callable[[np.ndarray], np.ndarray]:
    """`disk_sums` in which, as in gammapy's excess map, a pixel on the edge is inside."""
    return disk_sums(geom.to_image(), directions, pixels, centres, radius * (1 + 1e-6))


def aperture_sums(
    profile: Profile,
    sums: list[PointingSum],
    signals: list[np.ndarray],
    skies: list[np.ndarray],
    geom: Geom,
    radius: float,
) -> np.ndarray:
    """Counts, background plus ``signals``, and the variance of that; NaN in unfitted pixels.

    ``profile`` is at its minimum for these ``skies``.
    """
    model, directions = profile.tangent(skies), pixel_directions(geom)
    pairs = zip(sums, model.runs, strict=True)
    centres = np.unique(np.concatenate([p.columns[r.cube.mask.any(0).numpy()] for p, r in pairs]))
    images = np.full((3, len(directions)), np.nan)
    if len(centres):
        each = [disks(geom, directions, part.columns, centres, radius) for part in sums]
        known = [torch.tensor(s) * r.cube.mask for s, r in zip(signals, model.runs, strict=True)]
        images[:, centres] = LinearFit(model, known).in_every_aperture(
            lambda r, rows: torch.as_tensor(each[r](rows.numpy()))
        )
    images[0] = images[0].round(6).clip(min=0)
    return images
