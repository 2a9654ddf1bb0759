"""A run on larger pixels. A background is smooth, so its fit loses nothing by them."""

import math

import torch
from torch import Tensor

from .likelihood import TINY
from .linear import Term
from .run import Cube, Run, cell_sums


def coarsened(run: Run, n_cells: int) -> tuple[Run, int]:
    """The fitted bins of ``run`` summed in square cells, and the side of a cell in pixels.

    At least ``n_cells`` remain. Both runs have the same weights: a fit of one is one of the other.
    """
    cube = run.cube
    seen = cube.mask.any(0).nonzero()[:, 0]
    side = max(1, math.floor(math.sqrt(len(seen) / n_cells)))
    places, index = cell_numbers(cube.xy[seen], side)

    def total(values: Tensor) -> Tensor:
        return cell_sums(values[:, seen], index, len(places))

    base = run.base * cube.mask
    weight = base.sum(0, keepdim=True) + TINY
    terms = [
        Term(t.weights, t.planes, (total(t.pixels.T * weight) / total(weight)).T.contiguous())
        for t in run.own
    ]
    base = total(base)
    xy = places.to(base.dtype)
    known = None if cube.known is None else total(cube.known * cube.mask)
    mask = (base > 0).to(base.dtype)
    return Run(Cube(total(cube.counts), mask, xy, cube.log_energy, known=known), base, terms), side


def cell_positions(xy: Tensor, side: int) -> Tensor:
    """Positions in units of cells."""
    return (xy + 0.5) / side - 0.5


def cell_numbers(xy: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Column and row of each square cell that holds one of ``xy``, and the cell of each."""
    places = cell_positions(xy, side).round().long()
    low = places.amin(0)
    stride = int(places[:, 0].max() - low[0]) + 1
    keys = (places[:, 1] - low[1]) * stride + places[:, 0] - low[0]
    keys, index = keys.unique(return_inverse=True)
    return torch.stack([keys % stride, keys // stride], 1) + low, index
