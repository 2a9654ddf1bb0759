"""Background networks in field-of-view coordinates: an acceptance that runs share, and the
small corrections that each run adds to it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .background import spectral_start
from .features import energy_trends, gaussian_units
from .linear import Term
from .run import Cube, Run
from .weights import FIXED, Prior, Weights

RADIAL_CENTRES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.2)
"""Offsets of the radial hidden units, in units of the field's radius."""

PIXEL_KIND = (0, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3, 3, 3)
"""Of each feature in `fov_features`: curvature, radial unit, gradient or higher asymmetry."""

THRESHOLD_POWER = 2.0
"""Energies are shifted by cos(zenith) to this power, which is most of a threshold's drift."""


@dataclass
class View:
    """How a run sees its pixels.

    ``fov`` is each pixel's offset from the pointing in degrees, with y towards the zenith if that
    is known. ``conditions`` are the logarithms of cos(zenith) and of the optical efficiency, NaN
    where unknown.
    """

    fov: Tensor
    conditions: Tensor


def fov_features(fov: Tensor, radius: float) -> Tensor:
    """Radial units and low-order asymmetries. They level off beyond the field's ``radius``."""
    r = fov.norm(dim=1, keepdim=True) / radius
    x, y = (fov / radius / r.clamp(min=1)).T
    radial = gaussian_units(r.clamp(max=1.2), r.new_tensor(RADIAL_CENTRES)[:, None], 0.22)
    r2 = x**2 + y**2 - 0.5
    skew = torch.stack([x, y, x**2 - y**2, 2 * x * y, 2 * x * r2, 2 * y * r2], 1)
    return torch.cat([r.clamp(max=1.6) ** 2 - 0.4, radial - 0.35, skew], 1)


@dataclass(eq=False)
class Acceptance:
    """The log of a background rate, or of a correction to a template, as a smooth function of
    energy, position in the field of view and observing conditions.

    Attributes
    ----------
    radius
        Of the field of view, in degrees.
    nodes
        Centres of the hidden units in shifted log energy.
    conditions
        Rows: the mean, least and greatest of the conditions that it has seen.
    spectrum, shape
        Weights of the layer in energy alone, and of the layer in energy and position.
    scatter
        Prior of the corrections of single runs.
    """

    radius: float
    nodes: Tensor
    conditions: Tensor
    spectrum: Weights
    shape: Weights
    scatter: Prior

    @classmethod
    def start(
        cls, cubes: list[Cube], views: list[View], radius: float, learn: bool
    ) -> "Acceptance":
        """An untrained acceptance for these runs. With ``learn``, they have no template."""
        seen = torch.stack([view.conditions for view in views])
        mean = seen.nanmean(0).nan_to_num(0.0)
        seen = torch.where(seen.isnan(), mean, seen)
        conditions = torch.stack([mean, seen.amin(0), seen.amax(0)])
        shifted = torch.cat(
            [
                _shifted(cube.log_energy[cube.counts.sum(1) > 0], row - mean)
                for cube, row in zip(cubes, seen, strict=True)
            ]
        )
        low, high = float(shifted.min()), float(shifted.max()) + 1e-3
        nodes = low + (high - low) * mean.new_tensor(range(9)).div(8) ** 1.5
        return cls.blank(radius, nodes, conditions, learn)

    @classmethod
    def blank(cls, radius: float, nodes: Tensor, conditions: Tensor, learn: bool) -> "Acceptance":
        """With all weights at zero."""
        free = 10.0 if learn else 1.0
        # Features in energy are a level, a slope and the units; each comes alone, then times
        # each of the two conditions.
        energy_kind = torch.tensor([0, 1] + len(nodes) * [2])
        kind = torch.cat([energy_kind, energy_kind + 3, energy_kind + 3])
        spectral = [(5.0, 5.0, FIXED)] + [
            (free * w, free * w, 1.0) for w in (0.5, 0.2, 0.1, 0.1, 0.05)
        ]
        spatial = [
            (w, w / 2, 1.0)
            for energy in (1.0, 0.5, 0.5, 0.3, 0.15, 0.15)
            for w in (
                0.2 * free * energy,
                0.03 * math.sqrt(free) * energy,
                0.05 * energy,
                0.02 * energy,
            )
        ]
        spectrum = Weights.zeros(Prior.of(spectral, nodes), kind)
        shape = Weights.zeros(
            Prior.of(spatial, nodes), 4 * kind[:, None] + torch.tensor(PIXEL_KIND)
        )
        return cls(radius, nodes, conditions, spectrum, shape, scatter_prior(nodes, 0.5))

    def layers(self, log_energy: Tensor, view: View) -> list[Term]:
        """The two layers at these energies, for one run."""
        mean, least, most = self.conditions
        known = torch.where(view.conditions.isnan(), mean, view.conditions)
        shifted = _shifted(log_energy, known - mean)
        span = self.nodes[-1] - self.nodes[0]
        position = (shifted - self.nodes[0]) / span
        inside = position.clamp(-0.02, 1.05) * span + self.nodes[0]
        widths = torch.gradient(self.nodes)[0]
        units = (-0.5 * ((inside[:, None] - self.nodes) / widths) ** 2).exp()
        planes = torch.column_stack([position**0, 2 * position - 0.6, units])
        # Beyond the conditions it has seen, only the shift in energy goes on.
        factors = (torch.clamp(known, least, most) - mean) / 0.2
        planes = torch.cat([planes, planes * factors[0], planes * factors[1]], 1)
        return [
            Term(self.spectrum, planes, view.fov.new_ones(len(view.fov), 1)),
            Term(self.shape, planes, fov_features(view.fov, self.radius)),
        ]

    def log_factor(self, log_energy: Tensor, view: View) -> Tensor:
        """The network's output, of shape (energies, pixels)."""
        spectrum, shape = self.layers(log_energy, view)
        return spectrum.output() + shape.output()


def _shifted(log_energy: Tensor, conditions: Tensor) -> Tensor:
    return log_energy + THRESHOLD_POWER * conditions[0] + conditions[1]


def scatter_prior(like: Tensor, size: float, curvature: float = 1.0) -> Prior:
    """Prior of one run's correction, by energy trend and kind of feature.

    At ``size`` one it suits an instrument's template; ``curvature`` loosens the radial fall.
    """
    widths = [0.1 * curvature, 0.03 * math.sqrt(curvature), 0.05, 0.015]
    return Prior.of(
        [(size * w * e, size * w * e, 3.0) for e in (1, 0.8, 0.5, 0.3) for w in widths], like
    )


def pointed_run(cube: Cube, view: View, radius: float, scatter: Prior, learn: bool) -> Run:
    """A run with its own spectrum and its own smooth correction about the pointing."""
    base, spectrum, t = spectral_start(cube, learn)
    trends = energy_trends(t, 4)
    group = 4 * torch.arange(trends.shape[1])[:, None] + torch.tensor(PIXEL_KIND)
    shape = Term(Weights.zeros(scatter, group), trends, fov_features(view.fov, radius))
    return Run(cube, base, [spectrum, shape])
