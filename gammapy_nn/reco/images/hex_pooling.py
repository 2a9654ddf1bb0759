"""The maximum over hexagonal windows of float32 maps on the CPU, in numba."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable

from .batch_threads import as_array, on_threads


def largest(maps: Tensor, table: Tensor) -> Tensor:
    """The maximum of ``maps`` (batch, pixels, channels) over the pixels in each row of ``table``.

    Its gaps hold the number of pixels, and its middle column has none.
    """
    return _Maximum.apply(maps, table)


class _Maximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, table: Tensor) -> Tensor:
        result = maps.new_empty(len(maps), len(table), maps.shape[2])
        x, rows, out = as_array(maps), as_array(table), result.numpy()
        source = np.empty(out.shape, np.int32)
        on_threads(lambda part: _maximum(x[part], rows, out[part], source[part]), len(x))
        ctx.source, ctx.shape = source, maps.shape
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        result = gradient.new_empty(ctx.shape)
        g, out = as_array(gradient), result.numpy()
        on_threads(lambda part: _scatter(g[part], ctx.source[part], out[part]), len(g))
        return result, None


@njit(cache=True, nogil=True)
def _maximum(maps: np.ndarray, table: np.ndarray, out: np.ndarray, source: np.ndarray) -> None:
    for n in range(len(maps)):
        for p in range(len(table)):
            centre = table[p, table.shape[1] // 2]
            for c in range(maps.shape[2]):
                out[n, p, c], source[n, p, c] = maps[n, centre, c], centre
            for k in range(table.shape[1]):
                pixel = np.uint32(table[p, k])
                if pixel < maps.shape[1]:
                    for c in range(maps.shape[2]):
                        value, best = maps[n, pixel, c], out[n, p, c]
                        wins = (value > best) | (value != value)
                        out[n, p, c] = value if wins else best
                        source[n, p, c] = np.int32(pixel) if wins else source[n, p, c]


@njit(cache=True, nogil=True)
def _scatter(gradient: np.ndarray, source: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(gradient)):
        out[n] = 0
        for p in range(gradient.shape[1]):
            for c in range(gradient.shape[2]):
                out[n, np.uint32(source[n, p, c]), c] += gradient[n, p, c]
