"""Background networks in field-of-view coordinates: an acceptance that runs share, and the
small corrections that each run adds to it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .background import spectral_start
from .features import energy_trends, gaussian_units
from .linear import Term
from .run import Cube, Run
from .weights import FIXED, Prior, Weights

RADIAL_CENTRES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5)
"""Offsets of the radial hidden units, in units of the field's radius."""

PIXEL_KIND = (0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3, 3, 3)
"""Of each feature in `fov_features`: curvature, radial unit, gradient or higher asymmetry."""

MAIN = [0, 1, 11, 12]
"""The two curvatures and the two gradients among those features."""

HELD = 1.5
"""How far a search lets radial units loosen before it has found the sources that they mimic."""

N_NODES = 12

CROWDING = 0.25
"""How far nodes in energy follow the events, which crowd at the threshold, and not a log scale."""


@dataclass
class View:
    """How a run sees its pixels.

    ``fov`` is each pixel's offset from the pointing in degrees, with y towards the zenith if that
    is known. ``conditions`` are the logarithms of cos(zenith), of the optical efficiency and of the
    events' median energy, NaN where unknown.
    """

    fov: Tensor
    conditions: Tensor


def fov_features(fov: Tensor, radius: float) -> Tensor:
    """Radial units and low-order asymmetries. They level off beyond the field's ``radius``."""
    r = fov.norm(dim=1, keepdim=True) / radius
    x, y = (fov / radius / r.clamp(min=1)).T
    radial = gaussian_units(r.clamp(max=1.5), r.new_tensor(RADIAL_CENTRES)[:, None], 0.22)
    r2 = x**2 + y**2 - 0.5
    skew = torch.stack([x, y, x**2 - y**2, 2 * x * y, 2 * x * r2, 2 * y * r2], 1)
    # Templates are least sure at the edge, so the second curvature leaves the middle alone.
    edge = (r**2 - 0.3).clamp(0, 1.2) ** 2 * 2 - 0.2
    cone = 3 * r.clamp(max=1) - 2
    return torch.cat([r.clamp(max=2) ** 2 - 0.4, edge, cone, radial - 0.3, skew], 1)


def energy_nodes(log_energy: Tensor, weight: Tensor, n: int) -> Tensor:
    """``n`` energies that span the counts, and lie closer where there are more."""
    shares = np.linspace(0.001, 0.999, 200)
    knots = quantiles(log_energy, weight, shares.tolist()).cpu().numpy()
    knots = knots + np.linspace(0, max(0.1 - np.ptp(knots), 1e-6), len(knots))
    scale = CROWDING * shares + (1 - CROWDING) * (knots - knots[0]) / np.ptp(knots)
    return log_energy.new_tensor(np.interp(np.linspace(scale[0], scale[-1], n), scale, knots))


def quantiles(values: Tensor, weight: Tensor, shares: list[float]) -> Tensor:
    """The ``values`` below which these ``shares`` of the ``weight`` lie."""
    values, order = values.sort()
    total = weight[order].cumsum(0)
    return values[torch.searchsorted(total, total.new_tensor(shares) * total[-1])]


@dataclass(eq=False)
class Acceptance:
    """The log of a background rate, or of a correction to a template, as a smooth function of
    energy, position in the field of view and observing conditions.

    Attributes
    ----------
    radius
        Of the field of view, in degrees.
    nodes
        Centres of the hidden units in log energy, counted from a run's median energy. The trigger
        shapes the field within a few tenths of that, and it moves with zenith angle and optics.
    conditions
        Rows: the mean, least and greatest of the conditions that it has seen, and how the
        median energy follows the other two.
    spectrum, shape, drift
        Weights of the layers in energy and conditions, in energy and position, and in all three.
    scatter
        Prior of the corrections of single runs.
    """

    radius: float
    nodes: Tensor
    conditions: Tensor
    spectrum: Weights
    shape: Weights
    drift: Weights
    scatter: Prior

    @classmethod
    def start(
        cls,
        spectra: list[tuple[Tensor, Tensor]],
        seen: Tensor,
        radius: float,
        learn: bool,
        n_nodes: int = N_NODES,
    ) -> "Acceptance":
        """An untrained acceptance for runs with these (log energy, counts) and conditions.

        With ``learn``, they have no template.
        """
        mean = seen.nanmean(0).nan_to_num(0.0)
        away = (seen - mean).nan_to_num(0.0)
        # Energies go as cos(zenith) ** -2.5 / efficiency, unless the runs show otherwise.
        ridge = 0.05**2 * torch.diag(mean.new_tensor([1.0, 4.0]))
        pull = ridge @ mean.new_tensor([-2.5, -1.0]) + away[:, :2].T @ away[:, 2]
        slopes = torch.linalg.solve(away[:, :2].T @ away[:, :2] + ridge, pull)
        levels = mean[2] + away[:, 2]
        energies = torch.cat([s[0] - level for s, level in zip(spectra, levels, strict=True)])
        nodes = energy_nodes(energies, torch.cat([s[1] for s in spectra]), n_nodes)
        rows = [mean, mean + away.amin(0), mean + away.amax(0), torch.cat([slopes, mean[:1] * 0])]
        return cls.blank(radius, nodes, torch.stack(rows), learn)

    @classmethod
    def blank(cls, radius: float, nodes: Tensor, conditions: Tensor, learn: bool) -> "Acceptance":
        """With all weights at zero."""
        free = 10.0 if learn else 1.0

        def kinds(centres: Tensor) -> Tensor:
            """A level, a slope, the units above the median energy and those below it."""
            return torch.tensor([0, 1, *(2 + (centres < -0.05)).tolist()])

        fine, kind, by_energy = kinds(_halved(nodes)), kinds(nodes), (1.0, 0.5, 0.3, 1.0)
        spectral = [(20.0, 20.0, FIXED)] + [
            (w, w, 1.0) for w in (0.5 * free, 0.1 * free, 0.5 * free, 0.1, 0.05, 0.03, 0.1)
        ]
        by_pixel = (0.15 * free, 0.02 * free, 0.04, 0.02)
        spatial = [(w * e, w * e / 2, 1.0) for e in by_energy for w in by_pixel]
        moving = [(w * e, w * e / 2, 1.0) for e in by_energy for w in (0.05, 0.02)]
        return cls(
            radius,
            nodes,
            conditions,
            Weights.zeros(Prior.of(spectral, nodes), torch.cat([fine, fine + 4, fine + 4])),
            Weights.zeros(
                Prior.of(spatial, nodes).held(HELD), 4 * kind[:, None] + torch.tensor(PIXEL_KIND)
            ),
            Weights.zeros(
                Prior.of(moving, nodes), 2 * kind.repeat(2)[:, None] + torch.tensor([0, 0, 1, 1])
            ),
            scatter_prior(nodes, 0.5),
        )

    def layers(self, log_energy: Tensor, view: View) -> list[Term]:
        """The layers that depend on position, for one run."""
        shifted, factors = self._seen_from(log_energy, view.conditions)
        planes = _energy_features(shifted.clamp(self.nodes[0], self.nodes[-1]), self.nodes)
        pixels = fov_features(view.fov, self.radius)
        return [
            Term(self.shape, planes, pixels),
            Term(self.drift, torch.cat([planes * f for f in factors], 1), pixels[:, MAIN]),
        ]

    def spectral_layer(self, log_energy: Tensor, conditions: Tensor) -> Term:
        """The layer that does not, on a single pixel."""
        shifted, factors = self._seen_from(log_energy, conditions)
        planes = _energy_features(shifted.clamp(min=self.nodes[0]), _halved(self.nodes))
        planes = torch.cat([planes, *(planes * f for f in factors)], 1)
        return Term(self.spectrum, planes, planes.new_ones(1, 1))

    def log_shape(self, log_energy: Tensor, view: View) -> Tensor:
        """The output of `layers`, of shape (energies, pixels)."""
        shape, drift = self.layers(log_energy, view)
        return shape.output() + drift.output()

    def in_bins(self, log_edges: Tensor, view: View, learn: bool) -> Tensor:
        """With ``learn``, the rate integrated over each energy bin; else the mean correction."""
        shifted = self._seen_from(log_edges, view.conditions)[0]
        inner = _halved(self.nodes)
        cuts = torch.cat([shifted, inner[(inner > shifted[0]) & (inner < shifted[-1])]]).sort()[0]
        middle = (cuts[1:] + cuts[:-1]) / 2
        energy = middle + log_edges[0] - shifted[0]
        log_factor = self.log_shape(energy, view)
        log_factor += self.spectral_layer(energy, view.conditions).output()
        weight = ((middle >= shifted[:-1, None]) & (middle < shifted[1:, None])) * cuts.diff()
        if learn:  # next to nothing was seen below the first node
            weight *= (-10 * (self.nodes[0] - middle).clamp(0, 2)).exp()
        else:
            weight *= (-1.5 * middle.abs()).exp()
            weight /= weight.sum(1, keepdim=True)
        return weight @ log_factor.clamp_(-60, 60).exp_()

    def _seen_from(self, log_energy: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        """Energies from the run's median, and its other conditions, held to the range seen."""
        mean, least, most, slopes = self.conditions
        known = torch.where(conditions.isnan(), mean, conditions)
        level = known[2] + conditions[2].isnan() * ((known - mean) @ slopes)
        return log_energy - level, (torch.clamp(known, least, most) - mean)[:2] / 0.2


def _halved(nodes: Tensor) -> Tensor:
    return torch.cat([nodes, (nodes[1:] + nodes[:-1]) / 2]).sort()[0]


def _energy_features(log_energy: Tensor, nodes: Tensor) -> Tensor:
    """A level, a slope and a Gaussian unit on each node, as wide as the nodes are apart."""
    steps = np.arange(len(nodes))
    place = nodes.new_tensor(np.interp(log_energy.cpu(), nodes.cpu(), steps))
    units = gaussian_units(place[:, None], nodes.new_tensor(steps)[:, None], 0.9)
    slope = 2 * (log_energy - nodes[0]) / (nodes[-1] - nodes[0]) - 0.6
    return torch.column_stack([slope**0, slope, units])


def scatter_prior(like: Tensor, size: float, curvature: float = 1.0) -> Prior:
    """Prior of one run's correction, by energy trend and kind of feature.

    At ``size`` one it suits an instrument's template; ``curvature`` loosens the radial fall.
    """
    widths = [0.06 * curvature, 0.015 * math.sqrt(curvature), 0.04, 0.01]
    groups = [(size * w * e, size * w * e, 3.0) for e in (1, 0.8, 0.5, 0.3) for w in widths]
    return Prior.of(groups, like).held(HELD)


def pointed_run(cube: Cube, view: View, radius: float, scatter: Prior, learn: bool) -> Run:
    """A run with its own spectrum and its own smooth correction about the pointing.

    Up to the peak of the counts, the trigger shapes the field and nothing is smooth in energy. So
    each of those planes has a curvature and gradients of its own, which vanish if not needed.
    """
    base, spectrum, t = spectral_start(cube, learn)
    trends, pixels = energy_trends(t, 4), fov_features(view.fov, radius)
    group = 4 * torch.arange(trends.shape[1])[:, None] + torch.tensor(PIXEL_KIND)
    run = Run(cube, base, [spectrum, Term(Weights.zeros(scatter, group), trends, pixels)])
    counts = cube.counts.sum(1)
    low = counts[: int(counts.argmax()) + 1].nonzero()[:, 0]
    prior = Prior.of(len(low) * [(0.1, 0.01, 1.0)], t)
    weights = Weights.zeros(prior, torch.arange(len(low)).repeat_interleave(len(MAIN)))
    run.own.append(Term(weights, torch.diag(t * 0 + 1)[:, low], pixels[:, MAIN]))
    return run


def shared_runs(
    cubes: list[Cube], views: list[View], acceptances: list[Acceptance], learn: list[bool]
) -> list[Run]:
    """Runs that each have their own correction to one of some shared ``acceptances``."""
    runs = []
    for cube, view, mine, free in zip(cubes, views, acceptances, learn, strict=True):
        runs.append(pointed_run(cube, view, mine.radius, mine.scatter, free))
        for acceptance in dict.fromkeys(acceptances):
            for term in acceptance.layers(cube.log_energy, view):
                if (
                    term.weights is acceptance.shape
                    or acceptance.conditions[1:3, :2].diff(dim=0).any()
                ):
                    # The run's own layers have the same features: share them, and their sums.
                    twin = runs[-1].own[1 if term.weights is acceptance.shape else 2]
                    planes = term.planes * (acceptance is mine)
                    runs[-1].shared.append(Term(term.weights, planes, twin.pixels))
    return runs
