"""A source: components and a Gaussian-process residual for its image, and a spectrum."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from . import priors
from .bases import energy_trends, gaussians, lattice, spectrum_basis, standardise
from .components import N_PARAMETERS, component_images, component_sizes, with_faint_parts
from .likelihood import TINY
from .linear import DesignBlock, Prediction, output
from .parameters import Parameters, Prior
from .priors import Width
from .run import Cube, field_radius, moved

MAX_DETAIL = 100
"""Most basis functions of a source's ``detail``."""

LEAST_DETAIL, DETAIL_PER_SIGMA = 10, 0.4
"""How their number grows with the source's significance."""

MAX_KEPT = 10_000
"""On a cube with more pixels, those functions are evaluated when they are needed."""

COMPACT = 0.065
"""Size of a source whose wings no background can mimic, in units of the field's radius."""


def brightest(image: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Values and numbers of the fewest pixels that hold this ``share`` of ``image``, in order."""
    # All other pixels together hold less than the share that is left out.
    lit = (image >= (1 - share) * image.mean()).nonzero()[:, 0]
    ranked, order = image[lit].sort(descending=True)
    n = int((ranked.cumsum(0) < share * image.sum()).sum()) + 1
    return ranked[:n], lit[order[:n]]


@dataclass(eq=False)
class Energies:
    """The distinct energies of the bins of all runs, on which spectra are defined.

    ``t`` is standardised log energy; ``reference`` is the log of the response's own spectrum, a
    feature that lets a source follow it or not.
    """

    log_energy: Tensor
    t: Tensor
    reference: Tensor

    @classmethod
    def of(cls, cubes: list[Cube]) -> "Energies":
        """For cubes that have a response."""
        log_energy, index = torch.cat([c.log_energy for c in cubes]).unique(return_inverse=True)
        total = torch.zeros_like(log_energy)
        counts = total.index_add(0, index, torch.cat([c.counts.sum(1) for c in cubes]))
        seen = total.index_add(0, index, torch.cat([c.response_by_energy() for c in cubes]))
        reference = (seen / seen.max() + 1e-6).log()
        reference -= reference @ counts / counts.sum()
        one_axis = all(len(c.log_energy) == len(log_energy) for c in cubes)
        return cls(log_energy, standardise(log_energy, counts), reference * one_axis)

    def index(self, cube: Cube) -> Tensor:
        """Where the bins of ``cube`` lie among these energies."""
        return torch.searchsorted(self.log_energy, cube.log_energy)


@dataclass(eq=False)
class _Residual:
    """The basis functions of a source's detail and change.

    They follow the image of the ``components`` that it started with, which has this ``peak``, and
    whose bright part has this ``middle`` and ``area``. Gaussians lie at the ``centres``.
    """

    components: Parameters
    peak: Tensor
    centres: Tensor
    spacing: float
    middle: Tensor
    area: float
    trends: Tensor
    kept: dict[Cube, list[DesignBlock]] = field(default_factory=dict)

    def blocks(self, source: "Source", cube: Cube, where: Tensor) -> list[DesignBlock]:
        """On the pixels ``where`` of ``cube``."""
        if len(cube.xy) > MAX_KEPT:
            return self._evaluate(source, cube, where)
        if cube not in self.kept:
            self.kept[cube] = self._evaluate(source, cube, slice(None))
        return [block.at(where) for block in self.kept[cube]]

    def output(self, source: "Source", cube: Cube, where: Tensor) -> Tensor:
        """The sum of the blocks, of which a large source never holds all pixels at once."""
        pieces = where.split(MAX_KEPT)
        return torch.cat([output(self.blocks(source, cube, own)) for own in pieces], 1)

    def _evaluate(self, source: "Source", cube: Cube, where: Tensor | slice) -> list[DesignBlock]:
        assert source.detail is not None
        xy = cube.flat(source.axes)[where]
        level = component_images(self.components, xy)[0].sum(0) / (self.peak + TINY)
        tail = (1 + 0.05 / (level + 1e-5)).log()
        bumps = torch.column_stack([gaussians(xy, self.centres, 0.7 * self.spacing), tail])
        blocks = [DesignBlock(source.detail, xy.new_ones(len(cube.counts), 1), bumps)]
        if source.change is not None:
            shift = torch.tanh((xy - self.middle) / math.sqrt(self.area / math.pi))
            shape = torch.column_stack([(level + 0.005).log() + 1, 2 * level - 1, shift])
            trends = self.trends[source.energies.index(cube)]
            blocks.append(DesignBlock(source.change, trends, shape))
        return blocks


@dataclass(eq=False)
class Source:
    """One source: the response, times an image, times a spectrum.

    The image is a sum of localised ``components``. A Gaussian process, ``detail``, multiplies it,
    and ``change`` lets it grow, shrink or move with energy.
    """

    energies: Energies
    components: Parameters
    features: Tensor
    spectrum: Parameters
    axes: Tensor | None = None
    detail: Parameters | None = None
    change: Parameters | None = None
    residual: _Residual | None = None

    @classmethod
    def start(
        cls, energies: Energies, components: Parameters, tilt: float, axes: Tensor | None = None
    ) -> "Source":
        """A source whose spectrum is the response's, times ``exp(tilt * t)``."""
        features, spectrum = spectrum_basis(energies.t, priors.SOURCE_SPECTRUM, energies.reference)
        spectrum.value = spectrum.value.clone()
        spectrum.value[1] = tilt
        spectrum.max_step = torch.full_like(spectrum.value, 2.0)
        spectrum.max_step[3:] = torch.inf
        return cls(energies, components, features, spectrum, axes)

    def plain(self, components: Parameters | None = None) -> "Source":
        """An independent copy without detail or change, with other ``components`` if given."""
        components = self.components if components is None else components
        return Source(
            self.energies, components.copy(), self.features, self.spectrum.copy(), self.axes
        )

    def on_map(self, cubes: list[Cube]) -> "Source":
        """The same source in the coordinates of the map, and not in a chart of its own."""
        if self.axes is None:
            return self
        source = replace(self.plain(), axes=None)
        rows = self.components.value.view(-1, N_PARAMETERS).clone()
        for row in rows:
            x, y = row[1:3].tolist()
            row[1:3] = row.new_tensor(moved(cubes, x, y, self.axes, None))
        source.components.value = source.components.mean = rows.flatten()
        return source

    @property
    def parameters(self) -> list[Parameters]:
        """All parameters, in the order of the blocks of `part`."""
        return [
            w for w in (self.components, self.spectrum, self.detail, self.change) if w is not None
        ]

    def part(self, cube: Cube, derivatives: bool = False) -> Prediction:
        """Expected counts in ``cube``, on the pixels where they are not negligible."""
        assert cube.response is not None
        xy = cube.flat(self.axes)
        image = component_images(self.components, xy)[0].sum(0)
        peak = self.components.value[::8].max().exp() / len(cube.whole.xy)
        where = ((image > 1e-6 * peak) & (cube.response.sum(0) > 0)).nonzero()[:, 0]
        image, spectral = image[where], self.features[self.energies.index(cube)]
        log_factor = (spectral @ self.spectrum.value)[:, None]
        residuals = self.residual.blocks(self, cube, where) if self.residual and derivatives else []
        if residuals:
            log_factor = log_factor + output(residuals)
        elif self.residual:
            log_factor = log_factor + self.residual.output(self, cube, where)
        counts = cube.response[:, where] * image * log_factor.clamp(-60, 60).exp()
        if not derivatives:
            return Prediction(counts, where=where)
        jacobian = (
            component_images(self.components, xy[where], derivatives=True)[1] / image[:, None]
        )
        blocks = [
            DesignBlock(self.components, spectral.new_ones(len(spectral), 1), jacobian),
            DesignBlock(self.spectrum, spectral, image.new_ones(len(image), 1)),
        ]
        return Prediction(counts, blocks + residuals, where)

    def detailed(
        self, cubes: list[Cube], ts: float, rng: np.random.Generator, faint: bool
    ) -> "Source":
        """A copy with a change, and a random detail as fine as a source of this ``ts`` can show.

        ``faint`` adds the parts that the data can hardly tell from background.
        """
        xy = torch.cat([cube.flat(self.axes) for cube in cubes])
        size = float(component_sizes(self.components)[self.components.value[::8].argmax()])
        compact = size < COMPACT * field_radius(cubes)
        components = with_faint_parts(self.components, compact) if faint else self.components
        ranked, order = brightest(component_images(components, xy)[0].sum(0), 0.97)
        bright = xy[order]
        area = len(lattice(bright, 1.0, rng))
        wanted = min(
            0.6 * MAX_DETAIL, LEAST_DETAIL + DETAIL_PER_SIGMA * math.sqrt(ts)
        ) * rng.uniform(0.5, 1)
        spacing = max(1.0, math.sqrt(area / wanted))
        while len(centres := lattice(bright, spacing, rng)) > MAX_DETAIL:
            spacing *= 1.15
        wings = priors.WINGS["compact" if compact else "wide"]
        detail = Parameters.zeros(
            Prior.of([priors.SOURCE_DETAIL, Width.fixed(wings)], xy),
            len(centres) * [0] + [1],
        )
        detail.max_step = torch.full_like(detail.value, 2.0)
        detail.max_step[-1] = 0.3
        trends = energy_trends(self.energies.t, 3)[:, 1:]
        change_prior = Prior.of([priors.SHRINKING, priors.MOVING, priors.CURVED_CHANGE], xy)
        change = Parameters.zeros(change_prior, [0, 1, 1, 1, 2, 2, 2, 2][: 4 * trends.shape[1]])
        change.max_step = torch.full_like(change.value, 1.0)
        source = replace(
            self.plain(components), detail=detail, change=change if len(change) else None
        )
        source.residual = _Residual(
            components.copy(), ranked[0], centres, spacing, bright.mean(0), area, trends
        )
        return source
