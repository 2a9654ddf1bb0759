"""How the bins of two energy axes relate."""

import numpy as np
from gammapy.maps import MapAxis

ROUNDING = 1e-4
"""Edges that differ by less than this share are the same edge."""


def log_edges(axis: MapAxis) -> np.ndarray:
    """Natural logarithm of the edges in TeV."""
    return np.log(axis.edges.to_value("TeV").clip(min=1e-30))


def overlaps(edges: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which bins share energies: a row for each bin of ``edges``, a column for each of ``others``.

    Both are logarithms. ``edges`` may be a stack of axes.
    """
    low, high = edges[..., :-1, None], edges[..., 1:, None]
    return (low < others[1:] - ROUNDING) & (high > others[:-1] + ROUNDING)
