"""Convolution and pooling over a table of neighbours.

Maps have the shape (batch, pixels, channels). ``table[p, k]`` is the input pixel under the weight
k of the output pixel p, or the number of input pixels where there is none. float32 on the CPU runs
in compiled kernels; everything else in torch.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from .tiles import LANES, ROWS, add_outer, load_offsets, load_tile, store_tile

_IN_A_ROW = tuple(range(ROWS))


def windows(maps: Tensor, table: Tensor, fill: float = 0.0) -> Tensor:
    """Each output pixel's window: shape (batch, pixels, window, channels)."""
    padded = functional.pad(maps, (0, 0, 0, 1), value=fill)
    return padded.index_select(1, table.flatten()).unflatten(1, table.shape)


def convolve(
    maps: Tensor, kernel: Tensor, bias: Tensor | None, table: Tensor, inverse: Tensor
) -> Tensor:
    """Convolve with ``kernel`` (window, in, out). ``inverse`` is the table from output to input."""
    if _is_compiled(maps) and _is_compiled(kernel):
        return _Convolution.apply(maps, kernel, bias, table, inverse)
    return functional.linear(windows(maps, table).flatten(2), kernel.flatten(0, 1).T, bias)


def largest(maps: Tensor, table: Tensor) -> Tensor:
    """The maximum of each window. The middle column of ``table`` must have no gaps."""
    if _is_compiled(maps):
        return _Maximum.apply(maps, table)
    return windows(maps, table, -torch.inf).max(dim=2).values


def _is_compiled(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _on_threads(work: Callable[[slice], Any], n: int) -> list[Any]:
    """``work`` on parts of a batch of ``n``, on as many threads as torch uses."""
    threads = min(torch.get_num_threads(), n // 4)
    if threads <= 1:
        return [work(slice(0, n))]
    parts = [slice(n * i // threads, n * (i + 1) // threads) for i in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))


def _product(maps: Tensor, kernel: Tensor, bias: Tensor | None, table: Tensor) -> Tensor:
    n_out = kernel.shape[2]
    # Blocks of LANES output channels, each contiguous.
    blocks = functional.pad(kernel, (0, -n_out % LANES)).unflatten(2, (-1, LANES))
    weights = _array(blocks.permute(2, 0, 1, 3))
    start = np.zeros(n_out, np.float32) if bias is None else _array(bias)
    padded = functional.pad(table, (0, 0, 0, -len(table) % ROWS))
    rows = _array(padded.unflatten(0, (-1, ROWS)).transpose(1, 2)) * maps.shape[2]
    result = maps.new_empty(len(maps), len(table), n_out)
    x, out = _array(maps), result.numpy()
    _on_threads(lambda part: _convolve(x[part], weights, start, rows, out[part]), len(x))
    return result


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, kernel: Tensor, bias: Tensor | None, table: Tensor, inverse: Tensor
    ) -> Tensor:
        maps = maps.contiguous()
        ctx.save_for_backward(maps, kernel, table, inverse)
        return _product(maps, kernel, bias, table)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, kernel, table, inverse = ctx.saved_tensors
        gradient = gradient.contiguous()
        by_maps = by_kernel = by_bias = None
        if ctx.needs_input_grad[0]:
            by_maps = _product(gradient, kernel.transpose(1, 2), None, inverse)
        if ctx.needs_input_grad[1]:
            x, g, rows = _array(maps), _array(gradient), _array(table.T)
            parts = _on_threads(lambda part: _correlate(x[part], g[part], rows), len(x))
            by_kernel = torch.from_numpy(sum(parts))[:, : x.shape[2], : g.shape[2]]
        if ctx.needs_input_grad[2]:
            by_bias = gradient.sum(dim=0).sum(dim=0)
        return by_maps, by_kernel, by_bias, None, None


class _Maximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, table: Tensor) -> Tensor:
        result = maps.new_empty(len(maps), len(table), maps.shape[2])
        x, rows, out = _array(maps), _array(table), result.numpy()
        source = np.empty(out.shape, np.int32)
        _on_threads(lambda part: _maximum(x[part], rows, out[part], source[part]), len(x))
        ctx.source, ctx.shape = source, maps.shape
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        result = gradient.new_empty(ctx.shape)
        g, out = _array(gradient), result.numpy()
        _on_threads(lambda part: _scatter(g[part], ctx.source[part], out[part]), len(g))
        return result, None


@njit(cache=True, nogil=True)
def _aligned(rows: int, columns: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(rows * columns + LANES, np.float32)
    start = -np.intp(memory.ctypes.data // 4) % LANES
    return memory[start : start + rows * columns].reshape(rows, columns)


@njit(cache=True, nogil=True)
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy the upper left corner that the two arrays share."""
    rows, columns = min(len(source), len(target)), min(source.shape[1], target.shape[1])
    if source.shape[1] == target.shape[1]:
        flat_source, flat_target = source.reshape(-1), target.reshape(-1)
        for i in range(rows * columns):
            flat_target[i] = flat_source[i]
    else:
        for j in range(columns):
            for i in range(rows):
                target[i, j] = source[i, j]


@njit(cache=True, nogil=True)
def _convolve(
    maps: np.ndarray, weights: np.ndarray, bias: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    n_blocks, window, n_in, _ = weights.shape
    n_out = n_blocks * LANES
    image = _aligned(maps.shape[1] + 1, n_in)  # its last row stands for missing pixels
    sums, start = _aligned(len(rows) * ROWS, n_out), _aligned(1, n_out)
    start[0, : len(bias)] = bias
    kernel = _aligned(n_blocks * window * n_in, LANES)
    _copy(weights.reshape(-1, LANES), kernel)
    direct = sums.shape == out.shape[1:]
    for n in range(len(maps)):
        _copy(maps[n], image)
        target = out[n] if direct else sums
        for block in range(n_blocks):
            for t in range(len(rows)):
                tile = load_tile(start, block * LANES, 0)
                for k in range(window):
                    pixels, first = load_offsets(rows, (t * window + k) * ROWS), block * window + k
                    for c in range(n_in):
                        tile = add_outer(tile, image, pixels, c, kernel, (first * n_in + c) * LANES)
                store_tile(target, t * ROWS * n_out + block * LANES, n_out, tile)
        if not direct:
            _copy(sums, out[n])


@njit(cache=True, nogil=True)
def _correlate(maps: np.ndarray, gradient: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The gradient of the kernel, with its channels padded to whole tiles."""
    window, n_pixels = rows.shape
    n_in, n_out = -(-maps.shape[2] // ROWS) * ROWS, -(-gradient.shape[2] // LANES) * LANES
    image, errors = _aligned(maps.shape[1] + 1, n_in), _aligned(n_pixels, n_out)
    result = _aligned(window * n_in, n_out)
    rows = rows * n_in
    for n in range(len(maps)):
        _copy(maps[n], image)
        _copy(gradient[n], errors)
        for first in range(0, n_pixels, 64):  # few enough to stay in the nearest cache
            pixels = range(np.uintp(first), np.uintp(min(first + 64, n_pixels)))
            for k in range(window):
                for c in range(0, n_in, ROWS):
                    for o in range(0, n_out, LANES):
                        corner = (k * n_in + c) * n_out + o
                        tile = load_tile(result, corner, n_out)
                        for p in pixels:
                            at = np.intp(p) * n_out + o
                            tile = add_outer(tile, image, _IN_A_ROW, rows[k, p] + c, errors, at)
                        store_tile(result, corner, n_out, tile)
    return result.reshape(window, n_in, n_out)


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
