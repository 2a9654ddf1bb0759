"""Basis functions of energy and of position. Each returns a matrix (points, functions)."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from .parameters import Parameters, Prior
from .priors import FREE, Spectrum, Width

RADIAL_CENTRES, RADIAL_WIDTH = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5), 0.22
"""Of the Gaussian rings in `camera_basis`, in units of the field's radius."""

RIM_RADII, RIM_WIDTH = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2), 0.06

OCTAVES = (3.2, 6.2, 9.2, 13.2)
"""The most half-periods across the box that each band of `waves` has."""

CROWDING = 0.25
"""How far nodes in energy follow the events, which crowd at the threshold, and not a log scale."""


def gaussians(points: Tensor, centres: Tensor, width: float) -> Tensor:
    """A Gaussian of ``width`` about each centre."""
    points, centres = points / width, centres / width
    exponent = torch.addmm(centres.square().sum(1), points, centres.T, beta=-0.5)
    return exponent.sub_(0.5 * points.square().sum(1, keepdim=True)).clamp_(min=-60).exp_()


def camera_basis(fov: Tensor, radius: float) -> Tensor:
    """17 functions of the offset ``fov`` from the pointing, which level off beyond ``radius``.

    In order: a curvature, a second one for the edge alone, a cone, eight rings, two gradients, two
    quadrupoles and two terms of third order. Makers' files hold coefficients of these.
    """
    r = fov.norm(dim=1, keepdim=True) / radius
    x, y = (fov / radius / r.clamp(min=1)).T
    rings = gaussians(r.clamp(max=1.5), r.new_tensor(RADIAL_CENTRES)[:, None], RADIAL_WIDTH)
    r2 = x**2 + y**2 - 0.5
    skew = torch.stack([x, y, x**2 - y**2, 2 * x * y, 2 * x * r2, 2 * y * r2], 1)
    edge = (r**2 - 0.3).clamp(0, 1.2) ** 2 * 2
    # The constants make each function about zero on average, so that it leaves the level alone.
    radial = [r.clamp(max=2) ** 2 - 0.4, edge - 0.2, 3 * r.clamp(max=1) - 2, rings - 0.3]
    return torch.cat([*radial, skew], 1)


def surface(xy: Tensor, seen: Tensor) -> Tensor:
    """A quadratic, then the terms that an acceptance about a point near the middle adds to it.

    Over the positions ``seen``, each has an r.m.s. of one and is orthogonal to those before it.
    """

    def powers(points: Tensor) -> Tensor:
        (x, y), r = points.T, points.norm(dim=1).clamp(max=1.6)
        quadratic = [r**0, x, y, r**2, x**2 - y**2, 2 * x * y]
        return torch.stack([*quadratic, r**4, r**3, r**6, x * r**2, y * r**2, x * r, y * r], 1)

    sample = powers(seen[:: max(1, len(seen) // 5000)])
    moments = sample.T @ sample / len(sample) + 1e-9 * torch.diag(sample[0] * 0 + 1)
    upper = torch.linalg.cholesky(moments, upper=True)
    return torch.linalg.solve_triangular(upper, powers(xy), upper=True, left=False)[:, 1:]


def rim(xy: Tensor) -> Tensor:
    """Narrow rings in the outer part of a field of radius one, times waves around it.

    They follow the steps where stacked runs end. The first `len(RIM_RADII)` are round.
    """
    r, angle = xy.norm(dim=1, keepdim=True), torch.atan2(xy[:, 1], xy[:, 0])
    rings = gaussians(r, r.new_tensor(RIM_RADII)[:, None], RIM_WIDTH)
    around = [angle**0] + [f(m * angle) / 2 for m in (1, 2, 3, 4) for f in (torch.cos, torch.sin)]
    return torch.cat([rings * wave[:, None] for wave in around], 1)


@cache
def wave_numbers(edges: tuple[float, ...], aspect: float = 1.0) -> np.ndarray:
    """Rows: half-periods in x, those in y, and the band among ``edges``; the longest waves first.

    The box is ``aspect`` times as wide as it is high.
    """
    root = math.sqrt(aspect)
    i, k = np.indices((int(edges[-1] * root) + 1, int(edges[-1] / root) + 1)).reshape(2, -1)
    frequency = np.hypot(i / root, k / root).round(9)
    order = frequency.argsort(kind="stable")[1:]
    band = np.searchsorted(edges, frequency[order])
    return np.array([i[order], k[order], band])[:, band < len(edges)]


def waves(xy: Tensor, numbers: np.ndarray) -> Tensor:
    """Standing waves in the box from -1 to 1, constant beyond it.

    With coefficients of unit variance, each band is a Gaussian process of about unit variance.
    """
    i, k, band = torch.tensor(numbers, device=xy.device)
    steps = torch.arange(int(numbers[:2].max(initial=0)) + 1, device=xy.device)
    x, y = torch.cos((xy.T.clamp(-1, 1)[:, None] + 1) * (steps[:, None] * (math.pi / 2)))
    return (x[i] * y[k]).mul_(2 / torch.bincount(band)[band, None].to(xy).sqrt()).T


def visible_bands(counts: float, size: float) -> int:
    """In how many `OCTAVES` structure of this relative ``size`` would show among ``counts``."""
    n_waves = np.bincount(wave_numbers(OCTAVES)[2])
    return int((counts * size**2 > 0.3 * n_waves).sum())


def lattice(points: Tensor, spacing: float, rng: np.random.Generator) -> Tensor:
    """The nodes nearest to ``points`` of a square lattice with a random angle and origin."""
    angle = rng.uniform(0, math.pi / 2)
    cos, sin = math.cos(angle), math.sin(angle)
    turn = points.new_tensor([[cos, -sin], [sin, cos]])
    origin = points.new_tensor(rng.uniform(size=2))
    cells = (points @ turn / spacing - origin).round().long()
    low = cells.amin(0)
    stride = int((cells[:, 1] - low[1]).max()) + 1
    keys = torch.unique((cells[:, 0] - low[0]) * stride + cells[:, 1] - low[1])
    nodes = torch.stack([keys // stride, keys % stride], 1) + low
    return (nodes + origin) * spacing @ turn.T


def quantiles(values: Tensor, weight: Tensor, shares: list[float]) -> Tensor:
    """The ``values`` below which these ``shares`` of the ``weight`` lie."""
    values, order = values.sort()
    total = weight[order].cumsum(0)
    return values[torch.searchsorted(total, total.new_tensor(shares) * total[-1])]


def standardise(values: Tensor, weight: Tensor) -> Tensor:
    """``values`` about their weighted mean, in units of their weighted spread."""
    weight = weight / weight.sum()
    centred = values - weight @ values
    floor = 0.1 * (values.max() - values.min()) + 1e-12
    return centred / torch.maximum((weight @ centred**2).sqrt(), floor)


def energy_nodes(log_energy: Tensor, weight: Tensor, n: int) -> Tensor:
    """``n`` energies that span the counts, and lie closer where there are more."""
    shares = np.linspace(0.001, 0.999, 200)
    knots = quantiles(log_energy, weight, shares.tolist()).cpu().numpy()
    knots = knots + np.linspace(0, max(0.1 - np.ptp(knots), 1e-6), len(knots))
    scale = CROWDING * shares + (1 - CROWDING) * (knots - knots[0]) / np.ptp(knots)
    return log_energy.new_tensor(np.interp(np.linspace(scale[0], scale[-1], n), scale, knots))


def energy_basis(log_energy: Tensor, nodes: Tensor) -> Tensor:
    """A level, a slope and a Gaussian on each node, as wide as the nodes are apart."""
    steps = np.arange(len(nodes))
    place = nodes.new_tensor(np.interp(log_energy.cpu(), nodes.cpu(), steps))
    bumps = gaussians(place[:, None], nodes.new_tensor(steps)[:, None], 0.9)
    slope = 2 * (log_energy - nodes[0]) / (nodes[-1] - nodes[0]) - 0.6
    return torch.column_stack([slope**0, slope, bumps])


def energy_trends(t: Tensor, n: int) -> Tensor:
    """A constant and ``n - 1`` ever faster waves in standardised energy, flat far from the data."""
    phase = torch.acos(torch.tanh(t / 2.5))
    return torch.cos(phase[:, None] * torch.arange(min(n, len(t)), device=t.device))


def spectrum_basis(
    t: Tensor, priors: Spectrum, reference: Tensor | None = None
) -> tuple[Tensor, Parameters]:
    """The basis of a log-spectrum at standardised energies ``t``, and its parameters.

    It has a level, a slope, a curvature, a spline whose stiffness the data choose, and one free
    value for each bin. The free values have a heavy-tailed prior: they vanish on a smooth spectrum,
    and follow a threshold or a line. A source has its level elsewhere, and in its place the log of
    a ``reference`` spectrum, which it may follow or not.
    """
    n = len(t)
    order = torch.arange(1, min(n, 24), device=t.device, dtype=t.dtype)
    position = (t - t.min()) / (t.max() - t.min() + 1e-12)
    if reference is None:  # a background bends most at the ends, where the instrument gives out
        first, level = torch.ones_like(t), FREE
        position = torch.acos(0.995 * (1 - 2 * position)) / math.pi
    else:
        first, level, position = reference, Width.fixed(0.6), 0.1 + 0.8 * position
    spline = torch.cos(math.pi * position[:, None] * (order + 1)) / order**3
    basis = torch.column_stack([first, t, t**2 / 2, spline, torch.diag(t * 0 + 1)])
    slope, curvature, single_bin = priors
    smooth = [level, Width.fixed(slope), Width.fixed(curvature), Width(curvature, curvature, 0.5)]
    group = [0, 1, 2] + len(order) * [3] + list(range(4, 4 + n))
    return basis, Parameters.zeros(Prior.of(smooth + n * [single_bin], t), group)
