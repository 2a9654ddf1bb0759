"""The hat and the background threshold, which both recipes obey."""

import torch
from torch import Tensor

from .run import Cube


def hat_factor(source: Tensor, background: Tensor, off: Tensor, fraction: float) -> Tensor:
    """Factor that holds a source image to ``fraction`` of the background in the ``off`` pixels."""
    allowed = fraction * background
    over = off & (source > allowed)
    return torch.where(over, allowed / torch.where(over, source, 1), 1)


def background_ceiling(cube: Cube) -> float:
    """The background threshold: the mean over pixels of the counts summed over energy."""
    return float(cube.counts.sum() / cube.mask.any(0).sum())


def pedestal_range(
    image: Tensor, margin: Tensor | float, level: Tensor, cube: Cube, fraction: float
) -> tuple[Tensor, Tensor]:
    """The least and most counts that a flat pedestal can add to each pixel of a source ``image``.

    A source that fills the field trades such a pedestal with the background ``level`` at no cost
    in likelihood. It ends where the source, give or take ``margin``, touches zero or the hat.
    """
    assert cube.off is not None
    seen = cube.mask.any(0)
    room = (fraction * level - image + margin)[cube.off & seen].min()
    return -(image + margin)[seen].min(), room.clamp(min=0)
