"""The pixels that a background fit must leave out, once a search has found the sources."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from .model import Model, add_parts
from .run import Run
from .search import Search, unit_significances

CONTRASTS = ((0.02, 0.1), (0.06, 0.5))
"""A pixel is left out where sources add more than the first number's share to its background,
up to the second number's share of the field. A few percent over a wide area is no more than the
errors of real backgrounds."""

MARGIN = 1.6
"""In pixels, about those."""

ALPHA = 3e-4
"""Stricter than for a claim of a source: to hide a bump of the background would bias it low."""

SEED_ALPHA, CERTAIN = 0.01, 10.0
"""A source at a greater chance than the first hardly reaches `ALPHA`, and one of more sigma than
the second needs no test."""
MAX_UNITS = 12
"""A mask needs the outline of the brightest emission, not every detail of a deep field."""


def source_footprint(run: Run, xy: Tensor) -> np.ndarray:
    """Which of the positions ``xy`` lie on a source in ``run``."""
    search, fit = Search.start(Model([run]))
    search.max_units, search.seed_alpha = MAX_UNITS, SEED_ALPHA
    fit = search.grow(fit)
    if fit.model.sources:
        fit = search.settle(fit)
    model = fit.model
    if not model.sources or (
        unit_significances(fit).max() < CERTAIN and search.test(fit).p_value > ALPHA
    ):
        return np.zeros(len(xy), bool)
    background, *sources = model.parts(run)
    image = add_parts(torch.zeros_like(run.cube.mask), sources).sum(0)
    contrast = (image / (background.counts * run.cube.mask).sum(0)).nan_to_num(0.0)
    bright = contrast > min(max(low, float(contrast.quantile(1 - most))) for low, most in CONTRASTS)
    distance = KDTree(run.cube.xy[bright].numpy()).query(xy.numpy(), distance_upper_bound=MARGIN)[0]
    return np.isfinite(distance)
