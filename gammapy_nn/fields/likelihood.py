"""The Poisson likelihood and the measures built on it."""

import torch
from torch import Tensor

TINY = 1e-30
"""Floor on expected counts, which keeps logarithms and ratios finite."""


def poisson_loss(counts: Tensor, expected: Tensor, mask: Tensor) -> Tensor:
    """Negative log-likelihood over the last two axes, without the block in counts alone.

    ``counts`` must be zero where ``mask`` is zero.
    """
    blocks = (expected + TINY).log_().mul_(counts).neg_().addcmul_(expected, mask)
    return blocks.sum((-2, -1), dtype=torch.float64)


def poisson_residual(counts: Tensor, expected: Tensor, mask: Tensor) -> Tensor:
    """Derivative of the log-likelihood by the expected counts."""
    return (counts / (expected + TINY)).sub_(mask)


def log_probability(counts: Tensor, expected: Tensor) -> Tensor:
    """Logarithm of the Poisson probability of each bin."""
    return torch.xlogy(counts, expected + TINY) - expected - torch.lgamma(counts + 1)


def one_component(counts: Tensor, mask: Tensor) -> Tensor:
    """The best product of one free image and one free spectrum.

    With no masked bins this is the outer product of the data's own two projections.
    """
    image, spectrum = counts.sum(0), counts.sum(1)
    shape = spectrum
    for _ in range(50):
        level = image / (shape @ mask + TINY)
        shape, previous = spectrum / (mask @ level + TINY), shape
        if torch.allclose(shape, previous, rtol=1e-9):
            break
    return torch.outer(shape, level) * mask
