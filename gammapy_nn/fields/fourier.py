"""Fourier transforms of stacks of images, for convolutions.

Spectra are kept transposed. Each one-dimensional transform then runs along contiguous memory, and
rows that are not wanted are dropped before the last one.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def spectra_of(images: Tensor, size: Sequence[int]) -> Tensor:
    """Of ``images`` that are padded with zeros to ``size`` rows and columns."""
    return torch.fft.fft(torch.fft.rfft(images, size[1]).mT, size[0]).contiguous()


def images_from(spectra: Tensor, size: Sequence[int], rows: slice = slice(None)) -> Tensor:
    """These ``rows`` of the images that have these ``spectra``."""
    return torch.fft.irfft(torch.fft.ifft(spectra)[..., rows].mT, size[1])
