"""The source network: localised units and a texture for the image, and a spectrum."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from .features import cover, energy_trends, gaussian_units, spectrum_layer, standardise
from .likelihood import TINY
from .linear import Part, Term
from .run import Cube
from .units import unit_images, unit_sizes, with_faint_parts
from .weights import FIXED, Prior, Weights

MAX_TEXTURE = 100
"""Most Gaussian units in a texture."""

COMPACT = 0.065
"""Size of a source whose wings no background can mimic, in units of the field's radius."""

TAILS = {True: 0.25, False: 0.08}
"""Prior width of the share by which wings fall more slowly than the units, if compact or not."""


@dataclass(eq=False)
class Energies:
    """The distinct plane energies of all runs, on which spectra are defined.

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
        seen = total.index_add(0, index, torch.cat([c.reach() for c in cubes]))
        reference = (seen / seen.max() + 1e-6).log()
        reference -= reference @ counts / counts.sum()
        one_axis = all(len(c.log_energy) == len(log_energy) for c in cubes)
        return cls(log_energy, standardise(log_energy, counts), reference * one_axis)

    def index(self, cube: Cube) -> Tensor:
        """Where the planes of ``cube`` lie among these energies."""
        return torch.searchsorted(self.log_energy, cube.log_energy)


@dataclass(eq=False)
class Source:
    """One source: the response, times an image, times a spectrum.

    The image is a sum of localised ``units``. The ``texture`` multiplies it by a smooth factor,
    and ``drift`` lets it grow, shrink or move with energy.
    """

    energies: Energies
    units: Weights
    features: Tensor
    spectrum: Weights
    texture: Weights | None = None
    drift: Weights | None = None
    layers: dict[Cube, list[Term]] = field(default_factory=dict)

    @classmethod
    def start(cls, energies: Energies, units: Weights, tilt: float) -> "Source":
        """A source whose spectrum is the response's, times ``exp(tilt * t)``."""
        features, spectrum = spectrum_layer(
            energies.t, 1.0, 0.4, (0.02, 0.003, 1), energies.reference
        )
        spectrum.value = spectrum.value.clone()
        spectrum.value[1] = tilt
        spectrum.reach = torch.full_like(spectrum.value, 2.0)
        spectrum.reach[3:] = torch.inf
        return cls(energies, units, features, spectrum)

    def plain(self, units: Weights | None = None) -> "Source":
        """An independent copy without texture or drift, with other ``units`` if given."""
        units = self.units if units is None else units
        return Source(self.energies, units.copy(), self.features, self.spectrum.copy())

    @property
    def weights(self) -> list[Weights]:
        """All weights, in the order of the terms of `part`."""
        return [w for w in (self.units, self.spectrum, self.texture, self.drift) if w is not None]

    def part(self, cube: Cube, derivatives: bool = False) -> Part:
        """Expected counts in ``cube``, on the pixels where they are not negligible."""
        assert cube.response is not None
        image = unit_images(self.units, cube.xy)[0].sum(0)
        peak = self.units.value[::8].max().exp() / len(cube.whole.xy)
        where = ((image > 1e-6 * peak) & (cube.response.sum(0) > 0)).nonzero()[:, 0]
        image, planes = image[where], self.features[self.energies.index(cube)]
        log_factor = (planes @ self.spectrum.value)[:, None]
        pixels = cube.cells.pixels[where] if cube.cells else where
        layers = [term.at(pixels) for term in self.layers.get(cube.whole, [])]
        for term in layers:
            log_factor = log_factor + term.output()
        counts = cube.response[:, where] * image * log_factor.clamp(-60, 60).exp()
        if not derivatives:
            return Part(counts, where=where)
        jacobian = unit_images(self.units, cube.xy[where], derivatives=True)[1] / image[:, None]
        terms = [
            Term(self.units, planes.new_ones(len(planes), 1), jacobian),
            Term(self.spectrum, planes, image.new_ones(len(image), 1)),
        ]
        return Part(counts, terms + layers, where)

    def detailed(
        self, cubes: list[Cube], ts: float, rng: np.random.Generator, faint: bool
    ) -> "Source":
        """A copy with a drift, and a random texture as fine as a source of this ``ts`` can show.

        ``faint`` adds the parts that the data can hardly tell from background.
        """
        xy = torch.cat([cube.xy for cube in cubes])
        size = float(unit_sizes(self.units)[self.units.value[::8].argmax()])
        compact = size < COMPACT * math.sqrt(2 * float(xy.var(0, correction=0).sum()))
        units = with_faint_parts(self.units, compact) if faint else self.units
        images = [unit_images(units, cube.xy)[0].sum(0) for cube in cubes]
        image = torch.cat(images)
        ranked, order = image.sort(descending=True)
        n_bright = int((ranked.cumsum(0) < 0.97 * ranked.sum()).sum()) + 1
        bright = xy[order[:n_bright]]
        area = len(cover(bright, 1.0, rng))
        wanted = min(0.6 * MAX_TEXTURE, 4 + math.sqrt(ts) / 3) * rng.uniform(0.5, 1)
        spacing = max(1.0, math.sqrt(area / wanted))
        while len(centres := cover(bright, spacing, rng)) > MAX_TEXTURE:
            spacing *= 1.15
        texture = Weights.zeros(
            Prior.of([(0.1, 0.05, 1.0), (TAILS[compact], TAILS[compact], FIXED)], xy),
            len(centres) * [0] + [1],
        )
        texture.reach = torch.full_like(texture.value, 2.0)
        texture.reach[-1] = 0.3
        trends = energy_trends(self.energies.t, 3)[:, 1:]
        drift_prior = Prior.of([(0.5, 0.3, 1.0), (0.1, 0.03, 1.0), (0.1, 0.03, 1.0)], xy)
        drift = Weights.zeros(drift_prior, [0, 1, 1, 1, 2, 2, 2, 2][: 4 * trends.shape[1]])
        drift.reach = torch.full_like(drift.value, 1.0)
        source = replace(self.plain(units), texture=texture, drift=drift if len(drift) else None)
        centre, size = bright.mean(0), math.sqrt(area / math.pi)
        for cube, own in zip(cubes, images, strict=True):
            ones = xy.new_ones(len(cube.counts), 1)
            level = own / (ranked[0] + TINY)
            tail = (1 + 0.05 / (level + 1e-5)).log()
            bumps = gaussian_units(cube.xy, centres, 0.7 * spacing)
            layers = [Term(texture, ones, torch.column_stack([bumps, tail]))]
            if len(drift):
                shift = torch.tanh((cube.xy - centre) / size)
                shape = torch.column_stack([(level + 0.005).log() + 1, 2 * level - 1, shift])
                layers.append(Term(drift, trends[self.energies.index(cube)], shape))
            source.layers[cube] = layers
        return source
