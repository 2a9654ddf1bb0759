"""Hidden layers: smooth functions of energy or position, scaled to a unit Gaussian prior."""

import math

import numpy as np
import torch
from torch import Tensor

from .weights import FIXED, Prior, Weights


def gaussian_units(points: Tensor, centres: Tensor, width: float) -> Tensor:
    """A Gaussian of ``width`` about each centre, at each point."""
    points, centres = points / width, centres / width
    exponent = torch.addmm(centres.square().sum(1), points, centres.T, beta=-0.5)
    return exponent.sub_(0.5 * points.square().sum(1, keepdim=True)).clamp_(min=-60).exp_()


def smooth_layer(points: Tensor, centres: Tensor, length: float, size: int) -> Tensor:
    """At most ``size`` mixtures of Gaussian units, the smoothest first.

    With unit-variance weights, their sum is a random field of variance near one and correlation
    ``length`` over the area that the ``centres`` cover.
    """
    values, vectors = torch.linalg.eigh(gaussian_units(centres, centres, length))
    values, vectors = values.flip(0)[:size], vectors.flip(1)[:, :size]
    keep = values > 1e-9 * values[0]
    mixing = vectors[:, keep] / values[keep].sqrt()
    return torch.cat([gaussian_units(p, centres, length) @ mixing for p in points.split(8192)])


def cover(points: Tensor, spacing: float, rng: np.random.Generator) -> Tensor:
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


def standardise(values: Tensor, weight: Tensor) -> Tensor:
    """``values`` about their weighted mean, in units of their weighted spread."""
    weight = weight / weight.sum()
    centred = values - weight @ values
    floor = 0.1 * (values.max() - values.min()) + 1e-12
    return centred / torch.maximum((weight @ centred**2).sqrt(), floor)


def energy_trends(t: Tensor, n: int) -> Tensor:
    """A constant and ``n - 1`` ever faster waves in standardised energy, flat far from the data."""
    phase = torch.acos(torch.tanh(t / 2.5))
    return torch.cos(phase[:, None] * torch.arange(min(n, len(t)), device=t.device))


def spectrum_layer(
    t: Tensor,
    slope: float,
    bend: float,
    jump: tuple[float, float, float],
    extra: Tensor | None = None,
) -> tuple[Tensor, Weights]:
    """Features of a log-spectrum at standardised energies ``t``, and their weights.

    The features are a level (or ``extra`` in its place), a slope, a curvature, a spline whose
    stiffness the data choose, and one free value for each bin. The free values have a
    heavy-tailed prior: they vanish on a smooth spectrum, and follow a threshold or a line.

    ``slope`` and ``bend`` are prior widths, and ``jump`` is each free value's, as in `Prior.of`.
    """
    n = len(t)
    waves = torch.arange(1, min(n, 24), device=t.device, dtype=t.dtype)
    position = (t - t.min()) / (t.max() - t.min() + 1e-12)
    if extra is None:  # a background bends most at the ends, where the instrument gives out
        position = torch.acos(0.995 * (1 - 2 * position)) / math.pi
    else:
        position = 0.1 + 0.8 * position
    spline = torch.cos(math.pi * position[:, None] * (waves + 1)) / waves**3
    first = torch.ones_like(t) if extra is None else extra
    features = [first[:, None], t[:, None], t[:, None] ** 2 / 2, spline, torch.diag(t * 0 + 1)]
    level = 10.0 if extra is None else 0.6
    groups = [(level, level, FIXED), (slope, slope, FIXED), (bend, bend, FIXED), (bend, bend, 0.5)]
    prior = Prior.of(groups + n * [jump], t)
    group = [0, 1, 2] + len(waves) * [3] + list(range(4, 4 + n))
    return torch.cat(features, 1), Weights.zeros(prior, group)
