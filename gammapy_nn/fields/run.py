"""The data of one observation, and its background network."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from .likelihood import TINY, poisson_loss
from .linear import Part, Term


@dataclass(eq=False)
class Cube:
    """Counts and what is known about them. Cubes have the shape (planes, pixels).

    Attributes
    ----------
    counts, mask
        The mask is one in the bins to fit, and both are zero elsewhere.
    xy, log_energy
        Position of each pixel on the common sky plane, and natural log of each plane's energy.
    template
        Expected background up to a smooth factor, positive in every fitted bin.
    response
        Counts from a source of fixed surface brightness and a typical spectrum, in any unit.
    known
        Expected counts that are neither background nor fitted.
    off
        The pixels under the hat, where the source is zero or limited.
    cells
        How its pixels were merged from those of another cube, if they were. The mask then weighs
        each bin by the pixels that it stands for.
    """

    counts: Tensor
    mask: Tensor
    xy: Tensor
    log_energy: Tensor
    template: Tensor | None = None
    response: Tensor | None = None
    known: Tensor | None = None
    off: Tensor | None = None
    cells: "Cells | None" = None

    @property
    def whole(self) -> "Cube":
        """The cube with every pixel."""
        return self.cells.run.cube if self.cells else self

    def loss(self, expected: Tensor) -> float:
        """Negative log-likelihood of the ``expected`` counts."""
        return float(poisson_loss(self.counts, expected, self.mask))

    def reach(self) -> Tensor:
        """The response in the fitted bins, summed over pixels."""
        assert self.response is not None
        return (self.response * self.mask).sum(1)

    def reach_by_pixel(self) -> Tensor:
        """The response in the fitted bins, summed over planes."""
        assert self.response is not None
        return (self.response * self.mask).sum(0)

    def without(self, bins: Tensor) -> "Cube":
        """The same cube with some ``bins``, or whole pixels, taken out of the fit."""
        return replace(self, counts=self.counts * ~bins, mask=self.mask * ~bins)


@dataclass(eq=False)
class Run:
    """A cube and its background: ``base`` times the exponential of a sum of linear layers.

    The weights of ``own`` layers belong to this run; those of ``shared`` layers to all runs.
    ``ceiling`` limits the background of a pixel, summed over planes.
    """

    cube: Cube
    base: Tensor
    own: list[Term]
    shared: list[Term] = field(default_factory=list)
    ceiling: float | None = None

    def background(self) -> Part:
        """Expected background in every bin, fitted or not."""
        terms = self.own + self.shared
        log_factor = terms[0].output()
        for term in terms[1:]:
            log_factor += term.output()
        counts = log_factor.clamp_(-60, 60).exp_().mul_(self.base)
        if self.ceiling is not None:
            image = (counts * self.cube.mask).sum(0)
            counts *= torch.clamp(self.ceiling / (image + TINY), max=1)
        return Part(counts, terms)


@dataclass(eq=False)
class Cells:
    """The ``pixels`` of ``run`` that stand for cells, and the ``index`` of each pixel's cell."""

    run: Run
    pixels: Tensor
    index: Tensor

    def total(self, values: Tensor) -> Tensor:
        """Rows of values for each pixel, summed in each cell."""
        return cell_sums(values, self.index, len(self.pixels))

    @cached_property
    def profile(self) -> Tensor:
        """The background in each fitted bin, over that in the pixel that stands for it."""
        counts = self.run.background().counts * self.run.cube.mask
        return counts / (counts[:, self.pixels[self.index]] + TINY)


def cell_sums(values: Tensor, index: Tensor, n_cells: int) -> Tensor:
    """Each row of ``values``, summed over the columns with the same ``index``."""
    return values.new_zeros(len(values), n_cells).scatter_add_(1, index.expand_as(values), values)
