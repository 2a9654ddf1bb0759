"""A run on larger pixels. A background is smooth, so its fit loses nothing by them."""

import math

import torch
from torch import Tensor

from .likelihood import TINY
from .linear import Term
from .run import Cube, Run

N_CELLS = 1600
"""Pixels are merged for as long as this many remain."""


def coarsened(run: Run) -> tuple[Run, int]:
    """The fitted bins of ``run`` summed in square cells, and the side of a cell in pixels.

    Both runs have the same weights, so a fit of one is a fit of the other.
    """
    cube = run.cube
    seen = cube.mask.any(0).nonzero()[:, 0]
    side = max(1, math.floor(math.sqrt(len(seen) / N_CELLS)))
    places = cell_positions(cube.xy[seen], side).round().long()
    low = places.amin(0)
    stride = int(places[:, 0].max() - low[0]) + 1
    keys = (places[:, 1] - low[1]) * stride + places[:, 0] - low[0]
    keys, index = keys.unique(return_inverse=True)

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(len(values), len(keys)).index_add_(1, index, values[:, seen])

    base = run.base * cube.mask
    weight = base.sum(0, keepdim=True) + TINY
    terms = [
        Term(t.weights, t.planes, (total(t.pixels.T * weight) / total(weight)).T.contiguous())
        for t in run.own
    ]
    base = total(base)
    xy = (torch.stack([keys % stride, keys // stride], 1) + low).to(base.dtype)
    known = None if cube.known is None else total(cube.known * cube.mask)
    mask = (base > 0).to(base.dtype)
    return Run(Cube(total(cube.counts), mask, xy, cube.log_energy, known=known), base, terms), side


def cell_positions(xy: Tensor, side: int) -> Tensor:
    """Positions in units of cells."""
    return (xy + 0.5) / side - 0.5
