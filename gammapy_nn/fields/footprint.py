"""The pixels that a background fit must leave out, once a search has found the sources."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from .model import Model, add_parts
from .run import Run
from .search import find_sources

CONTRAST = 0.02
"""A pixel is left out where sources add more than this share to its background."""

MOST = 0.5
"""The brightest pixels are left out first, and at most this share of the field."""

MARGIN = 1.6
"""In pixels, about those."""


def source_footprint(run: Run, xy: Tensor) -> tuple[Tensor, int]:
    """Which of the positions ``xy`` lie on a source in ``run``, and the number of sources."""
    model = find_sources(Model([run])).fit.model
    if not model.sources:
        return xy.new_zeros(len(xy), dtype=torch.bool), 0
    background, *sources = model.parts(run)
    image = add_parts(torch.zeros_like(run.cube.mask), sources).sum(0)
    contrast = (image / (background.counts * run.cube.mask).sum(0)).nan_to_num(0.0)
    bright = contrast > max(CONTRAST, float(contrast.quantile(1 - MOST)))
    distance = KDTree(run.cube.xy[bright].numpy()).query(xy.numpy(), distance_upper_bound=MARGIN)[0]
    return torch.as_tensor(np.isfinite(distance)), len(model.sources)
