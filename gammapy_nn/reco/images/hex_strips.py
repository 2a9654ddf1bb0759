"""Hexagonal convolution of float32 maps with few channels on the CPU, in numba.

The rows of the lattice are laid end to end in one strip, with zeros between them. Each neighbour of
a pixel then lies a fixed number of places away, and the convolution is a weighted sum of shifted
strips. For few channels, gathering each pixel's window in torch takes about twice as long.

The strips of all input channels lie end to end too, so a kernel is one list of weights and shifts.
The loops take five of those and four output channels at a time, which fills the processor's
registers. Kernels are padded with zeros to such multiples.
"""

import math
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from .batch_threads import as_array, on_threads

_TAPS, _CHANNELS = 5, 4
#: Numbers in a line of the processor's cache. Strips that start on one are summed faster.
_LINE = 16
_REORDER_SUMS = {"contract", "reassoc"}


@dataclass(frozen=True)
class Strip:
    """The ``places`` of a camera's pixels in the strip, and the ``shifts`` to their neighbours."""

    places: np.ndarray
    shifts: np.ndarray

    @classmethod
    def shortest(cls, pixels: np.ndarray, window: np.ndarray) -> Self:
        """The strip for the axial coordinates, of shape (n, 2), of the pixels and of a window."""
        reached = np.unique((pixels[:, None] + window).reshape(-1, 2), axis=0)
        strips = []
        for along, across in ([1, 0], [0, 1]), ([0, 1], [1, 0]), ([1, 0], [1, 1]):
            for pitch in count(1):
                step = along + pitch * np.array(across)
                # No pixel may share its place with another, or with a missing neighbour.
                places = pixels @ step
                if np.isin(reached @ step, places).sum() == len(np.unique(places)):
                    break
            strips.append(cls(places - places.min(), window @ step))
        return min(strips, key=lambda strip: strip.places.max())

    def mirrored(self) -> Self:
        """The strip whose shifts lead from a neighbour back to the pixel."""
        return type(self)(self.places, -self.shifts)

    def layout(self, n_channels: int) -> tuple[np.ndarray, np.ndarray, int, int]:
        """What the loops take: places, shifts from the first strip's start, length and margin."""
        # With an odd number of lines, the strips of many channels do not compete in the cache.
        length = _LINE * (math.ceil((self.places.max() + 1) / _LINE) | 1)
        margin = _LINE * math.ceil(np.abs(self.shifts).max() / _LINE)
        shifts = np.add.outer((length + 2 * margin) * np.arange(n_channels), self.shifts + margin)
        shifts = np.append(shifts, np.zeros(-shifts.size % _TAPS))
        return self.places.astype(np.uint64), shifts.astype(np.uint64), length, margin


def convolve_strips(maps: Tensor, weight: Tensor, bias: Tensor | None, strip: Strip) -> Tensor:
    """Convolve ``maps`` (batch, pixels, in) with ``weight`` (out, in, window)."""
    return _ShiftedSum.apply(maps.contiguous(), weight, bias, strip)


def _sum_of_shifts(maps: Tensor, weight: Tensor, bias: Tensor | None, strip: Strip) -> Tensor:
    n_out, n_terms = (weight := weight.flatten(1)).shape
    padded = as_array(functional.pad(weight, (0, -n_terms % _TAPS, 0, -n_out % _CHANNELS)))
    start = np.zeros(n_out, np.float32) if bias is None else as_array(bias)
    result = maps.new_empty(*maps.shape[:2], n_out)
    x, out, layout = as_array(maps), result.numpy(), strip.layout(maps.shape[2])
    on_threads(lambda part: _convolve(x[part], padded, start, layout, out[part]), len(x))
    return result


class _ShiftedSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, strip: Strip
    ) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.strip = strip
        return _sum_of_shifts(maps, weight, bias, strip)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        by_maps = by_weight = by_bias = None
        if ctx.needs_input_grad[0]:
            by_maps = _sum_of_shifts(gradient, weight.transpose(0, 1), None, ctx.strip.mirrored())
        if ctx.needs_input_grad[1]:
            x, g, layout = as_array(maps), as_array(gradient), ctx.strip.layout(maps.shape[2])
            parts = on_threads(lambda part: _correlate(x[part], g[part], layout), len(x))
            by_weight = torch.from_numpy(sum(parts))[: len(weight), : weight[0].numel()]
            by_weight = by_weight.reshape(weight.shape)
        if ctx.needs_input_grad[2]:
            by_bias = gradient.sum(dim=0).sum(dim=0)
        return by_maps, by_weight, by_bias, None


@njit(cache=True, nogil=True)
def _empty_strips(n_channels: int, length: int) -> np.ndarray:
    memory = np.zeros(n_channels * length + _LINE, np.float32)
    start = -np.intp(memory.ctypes.data // memory.itemsize) % _LINE
    return memory[start : start + n_channels * length].reshape(n_channels, length)


@njit(cache=True, nogil=True)
def _lay_out(image: np.ndarray, places: np.ndarray, strips: np.ndarray) -> None:
    for p, place in enumerate(places):
        for c in range(image.shape[1]):
            strips[c, place] = image[p, c]


@njit(inline="always")
def _five(row: np.ndarray, k: int) -> tuple:
    return row[k], row[k + 1], row[k + 2], row[k + 3], row[k + 4]


@njit(inline="always")
def _neighbours(strips: np.ndarray, p: int, shifts: tuple) -> tuple:
    a, b, c, d, e = shifts
    return strips[p + a], strips[p + b], strips[p + c], strips[p + d], strips[p + e]


@njit(inline="always")
def _plus_dot(total: float, w: tuple, x: tuple) -> float:
    return total + w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3] + w[4] * x[4]


@njit(inline="always")
def _plus_scaled(s: tuple, g: float, x: tuple) -> tuple:
    return s[0] + g * x[0], s[1] + g * x[1], s[2] + g * x[2], s[3] + g * x[3], s[4] + g * x[4]


@njit(cache=True, nogil=True, fastmath=_REORDER_SUMS)
def _convolve(
    maps: np.ndarray, weight: np.ndarray, bias: np.ndarray, layout: tuple, out: np.ndarray
) -> None:
    places, shifts, length, margin = layout
    strips = _empty_strips(maps.shape[2], length + 2 * margin)
    results = _empty_strips(len(weight), length)
    inner, joined = places + np.uint64(margin), strips.ravel()
    for n in range(len(maps)):
        _lay_out(maps[n], inner, strips)
        for o in range(0, len(weight), _CHANNELS):
            sums = results[o : o + _CHANNELS]
            sums[:] = 0
            for k in range(0, len(shifts), _TAPS):
                taps, w0, w1 = _five(shifts, k), _five(weight[o], k), _five(weight[o + 1], k)
                w2, w3 = _five(weight[o + 2], k), _five(weight[o + 3], k)
                for p in range(np.uint64(length)):
                    x = _neighbours(joined, p, taps)
                    sums[0, p] = _plus_dot(sums[0, p], w0, x)
                    sums[1, p] = _plus_dot(sums[1, p], w1, x)
                    sums[2, p] = _plus_dot(sums[2, p], w2, x)
                    sums[3, p] = _plus_dot(sums[3, p], w3, x)
        for p, place in enumerate(places):
            for c in range(len(bias)):
                out[n, p, c] = results[c, place] + bias[c]


@njit(cache=True, nogil=True, fastmath=_REORDER_SUMS)
def _correlate(maps: np.ndarray, gradient: np.ndarray, layout: tuple) -> np.ndarray:
    """The gradient of the padded weights."""
    places, shifts, length, margin = layout
    n_in, n_out = maps.shape[2], gradient.shape[2] + -gradient.shape[2] % _CHANNELS
    strips, errors = _empty_strips(n_in, length + 2 * margin), _empty_strips(n_out, length)
    result = np.zeros((n_out, len(shifts)), np.float32)
    inner, joined = places + np.uint64(margin), strips.ravel()
    for n in range(len(maps)):
        _lay_out(maps[n], inner, strips)
        _lay_out(gradient[n], places, errors)
        for o in range(0, n_out, _CHANNELS):
            for k in range(0, len(shifts), _TAPS):
                taps, s0, s1 = _five(shifts, k), _five(result[o], k), _five(result[o + 1], k)
                s2, s3 = _five(result[o + 2], k), _five(result[o + 3], k)
                for p in range(np.uint64(length)):
                    x = _neighbours(joined, p, taps)
                    s0 = _plus_scaled(s0, errors[o, p], x)
                    s1 = _plus_scaled(s1, errors[o + 1, p], x)
                    s2 = _plus_scaled(s2, errors[o + 2, p], x)
                    s3 = _plus_scaled(s3, errors[o + 3, p], x)
                for i, sums in enumerate((s0, s1, s2, s3)):
                    for j in range(_TAPS):
                        result[o + i, k + j] = sums[j]
    return result
