"""The data of one run, and its background."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from .likelihood import TINY, poisson_loss
from .linear import DesignBlock, Prediction, output


@dataclass(eq=False)
class Cube:
    """Counts and what is known about them. Cubes have the shape (energies, pixels).

    Attributes
    ----------
    counts, mask
        The mask is one in the bins to fit, and both are zero elsewhere.
    xy, log_energy
        Position of each pixel on the map, in pixels, and natural log of each bin's energy.
    template
        Expected background up to a smooth factor, positive in every fitted bin.
    response
        Counts from a source of fixed surface brightness and a typical spectrum, in any unit.
    known
        Expected counts that are neither background nor fitted.
    off
        The pixels under the hat, where the source is zero or limited.
    sphere
        For a map too wide to be flat: each pixel's direction, as long as a radian is in pixels.
    bright
        The pixels that far outshine the background. Its first fit leaves them out.
    dead
        The pixels that were taken out of the mask since they lack their counts.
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
    sphere: Tensor | None = None
    bright: Tensor | None = None
    dead: Tensor | None = None
    cells: "Cells | None" = None

    @property
    def whole(self) -> "Cube":
        """The cube with every pixel."""
        return self.cells.run.cube if self.cells else self

    def flat(self, axes: Tensor | None) -> Tensor:
        """``xy`` or, on a sphere, the equal-area projection about the last of three ``axes``."""
        if axes is None or self.sphere is None:
            return self.xy
        local = self.sphere @ axes.T
        cosine = local[:, 2:] / self.sphere[0].norm()
        # The far side stays far away, although the projection is singular there.
        return local[:, :2] * (2 / (1 + cosine).clamp(min=0.5)).sqrt() + 1e4 * (cosine < -0.5)

    def loss(self, expected: Tensor) -> float:
        """Negative log-likelihood of the ``expected`` counts."""
        return float(poisson_loss(self.counts, expected, self.mask))

    def response_by_energy(self) -> Tensor:
        """The response in the fitted bins, summed over pixels."""
        assert self.response is not None
        return (self.response * self.mask).sum(1)

    def response_by_pixel(self) -> Tensor:
        """The response in the fitted bins, summed over energy."""
        assert self.response is not None
        return (self.response * self.mask).sum(0)

    def times(self, factor: Tensor) -> "Cube":
        """The same cube with its template multiplied by ``factor``."""
        return replace(self, template=factor if self.template is None else self.template * factor)

    def without(self, bins: Tensor | None) -> "Cube":
        """The same cube with some ``bins``, or whole pixels, taken out of the fit."""
        if bins is None:
            return self
        return replace(self, counts=self.counts * ~bins, mask=self.mask * ~bins)


def field_radius(cubes: list[Cube]) -> float:
    """Of a disk that is as spread out as the fitted pixels, in pixels."""
    xy = torch.cat([cube.xy[cube.mask.any(0)] for cube in cubes])
    return math.sqrt(2 * float(xy.var(0, correction=0).sum()))


def moved(
    cubes: list[Cube], x: float, y: float, old: Tensor | None, new: Tensor | None
) -> tuple[float, float]:
    """A position in the chart ``old``, as one in the chart ``new``; to the nearest pixel."""
    if old is new:
        return x, y
    before, after = (torch.cat([cube.flat(axes) for cube in cubes]) for axes in (old, new))
    x, y = after[(before - before.new_tensor([x, y])).norm(dim=1).argmin()].tolist()
    return x, y


@dataclass
class Constraint:
    """What other data say about a run's own parameters: a quadratic term in the loss."""

    gradient: Tensor
    curvature: Tensor


@dataclass(eq=False)
class Run:
    """A cube and its background: ``base`` times the exponential of a sum of design blocks.

    The parameters of ``own`` blocks belong to this run; those of ``shared`` blocks to all runs.
    ``ceiling`` limits the background of a pixel, summed over energy. ``free_shape`` says that
    nothing but the run's own counts tells the background's shape. A sum of runs has the
    `field_radius` of one of them as its ``camera``.
    """

    cube: Cube
    base: Tensor
    own: list[DesignBlock]
    shared: list[DesignBlock] = field(default_factory=list)
    ceiling: float | None = None
    constraint: Constraint | None = None
    free_shape: bool = False
    camera: float = math.inf

    def background(self) -> Prediction:
        """Expected background in every bin, fitted or not."""
        blocks = self.own + self.shared
        counts = output(blocks).clamp_(-60, 60).exp_().mul_(self.base)
        if self.ceiling is not None:
            image = (counts * self.cube.mask).sum(0)
            counts *= torch.clamp(self.ceiling / (image + TINY), max=1)
        return Prediction(counts, blocks)

    def loss(self, expected: Tensor) -> float:
        """Negative log-likelihood of the ``expected`` counts and of the constraint."""
        return self.cube.loss(expected) + self.constraint_loss()

    def constraint_loss(self) -> float:
        """Zero where the run's own parameters are."""
        if self.constraint is None:
            return 0.0
        slope = (self.constraint.gradient + self.constraint_gradient()) / 2
        return float(self._own_values() @ slope)

    def constraint_gradient(self) -> Tensor:
        """Of the constraint's loss, by the run's own parameters."""
        assert self.constraint is not None
        return self.constraint.gradient + self.constraint.curvature @ self._own_values()

    def copy(self) -> "Run":
        """The same run with independent parameters of its own."""
        own = [replace(block, parameters=block.parameters.copy()) for block in self.own]
        return replace(self, own=own)

    def on_pixels(self, cube: Cube, base: Tensor, features: Callable[[Tensor], Tensor]) -> "Run":
        """The same parameters on other pixels, whose basis functions are ``features`` of its own.

        Blocks that share their functions go on sharing them, and so the sums over them.
        """
        spatial = {id(block.spatial): block.spatial for block in self.own + self.shared}
        new = {key: features(values) for key, values in spatial.items()}
        own, shared = (
            [replace(block, spatial=new[id(block.spatial)]) for block in blocks]
            for blocks in (self.own, self.shared)
        )
        return replace(self, cube=cube, base=base, own=own, shared=shared)

    def _own_values(self) -> Tensor:
        return torch.cat([block.parameters.value for block in self.own])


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
