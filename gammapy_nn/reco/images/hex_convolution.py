"""Hexagonal convolution of many channels on the CPU: each pixel's window times the kernel.

The gradient is gathered from windows too. Left to autograd, it would be scattered, and the windows
of a whole batch would be kept for it, which takes longer.
"""

import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional
from torch.nn.grad import conv2d_weight

#: The numbers in the windows of one pass, which stay in the processor's cache.
_PASS = 2**21
#: It changes nothing in a 1 x 1 kernel. But with it torch calls oneDNN on one thread too, and not
#: its matrix product, which takes twice as long on an AMD processor.
_DILATION = 2
_own = threading.local()


def convolve_windows(maps: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> Tensor:
    """Convolve float32 ``maps`` (batch, pixels, in) with ``weight`` (out, in, window).

    ``table`` (pixels, window) holds each pixel's neighbours, or the number of pixels for none.
    Reversed, a window must lead in the opposite directions.
    """
    return _WindowProduct.apply(maps, weight, bias, table)


def _as_row(maps: Tensor) -> Tensor:
    """All pixels of ``maps`` as one image of one row, with its channels last in memory."""
    return maps.reshape(1, 1, -1, maps.shape[-1]).permute(0, 3, 1, 2)


def _scratch(size: int) -> Tensor:
    """The thread's own memory. Fresh pages can take longer than the gathering that fills them."""
    if len(getattr(_own, "memory", ())) < size:
        _own.memory = torch.empty(size, dtype=torch.float32).numpy()  # outlives inference mode
    return torch.from_numpy(_own.memory[:size])


def _windows(maps: Tensor, table: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Parts of the batch, and their windows `_as_row`. Each overwrites the one before."""
    n_maps, n_pixels, n_channels = maps.shape
    step = max(1, min(_PASS // (table.numel() * n_channels), n_maps))
    sizes = [table.numel() * step * n_channels, (n_pixels + 1) * step * n_channels]
    windows, padded = (own.view(step, -1, n_channels) for own in _scratch(sum(sizes)).split(sizes))
    padded[:, -1] = 0
    for start in range(0, n_maps, step):
        part, n = slice(start, start + step), min(step, n_maps - start)
        padded[:n, :-1] = maps[part]
        torch.index_select(padded[:n], 1, table.flatten(), out=windows[:n])
        yield part, _as_row(windows[:n].view(n * n_pixels, -1))


def _kernel(weight: Tensor) -> Tensor:
    """``weight`` (out, in, window) as a 1 x 1 kernel over windows."""
    return weight.transpose(1, 2).reshape(len(weight), -1, 1, 1)


class _WindowProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor
    ) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.table = table
        result, kernel = maps.new_empty(*maps.shape[:2], len(weight)), _kernel(weight)
        for part, row in _windows(maps, table):
            _as_row(result[part]).copy_(functional.conv2d(row, kernel, bias, dilation=_DILATION))
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        (n_out, n_in, size), kernel = weight.shape, _kernel(weight.transpose(0, 1))
        by_maps = maps.new_empty(maps.shape) if ctx.needs_input_grad[0] else None
        by_weight = weight.new_zeros(size * n_out, n_in, 1, 1)
        by_bias = gradient.sum(dim=0).sum(dim=0) if ctx.needs_input_grad[2] else None
        for part, row in _windows(gradient, ctx.table.flip(1)):
            inputs = _as_row(maps[part])
            by_weight += conv2d_weight(inputs, by_weight.shape, row, dilation=_DILATION)
            if by_maps is not None:
                _as_row(by_maps[part]).copy_(functional.conv2d(row, kernel, dilation=_DILATION))
        return by_maps, by_weight.view(size, n_out, n_in).permute(1, 2, 0), by_bias, None
