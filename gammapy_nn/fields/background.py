"""The background network of a cube about which nothing else is known."""

import math

import numpy as np
import torch
from torch import Tensor

from .features import cover, energy_trends, smooth_layer, spectrum_layer, standardise
from .likelihood import TINY
from .linear import Term
from .run import Cube, Run
from .weights import Prior, Weights

COARSE, FINE = 0.9, 0.33
"""Correlation lengths of the two hidden layers, in units of the field's radius."""


def spectral_start(cube: Cube, learn: bool) -> tuple[Tensor, Term, Tensor]:
    """The base cube, the spectral layer started from the data, and standardised energy.

    With ``learn``, the template gives only the shape in each plane, and not the spectrum.
    """
    counts = cube.counts.sum(1)
    t = standardise(cube.log_energy, counts)
    base = torch.ones_like(cube.counts[:, :1]) if cube.template is None else cube.template
    if learn:
        base = base / (base.amax(1, keepdim=True) + TINY)
    expected = (base * cube.mask).sum(1)
    scale = counts.sum() / expected.sum()
    features, weights = spectrum_layer(t, *((3.0, 1.5, 0.3) if learn else (0.3, 0.1, 0.1)))
    # A weighted linear fit to the logarithm of the counts in each plane.
    trust = (counts + 0.3) * (expected > 0)
    prior_counts = 0.3 * (1 if learn else (scale * expected).clamp(max=1)) + TINY
    target = (
        (counts + prior_counts) / (scale * expected + (0 if learn else prior_counts) + TINY)
    ).log()
    normal = features.T @ (trust[:, None] * features) + torch.diag(weights.width**-2)
    weights.value = torch.linalg.solve(normal, features.T @ (trust * target))
    return base * scale, Term(weights, features, cube.xy.new_ones(len(cube.xy), 1)), t


def field_run(
    cube: Cube, kind: str, rng: np.random.Generator, stretch: float = 1.0, like: Run | None = None
) -> Run:
    """A run whose background is "flat", "smooth", or a "template" with a smooth correction.

    A polynomial surface and a coarse hidden layer change with energy; a fine layer does not, and
    stays shut unless the data demand it. ``stretch`` scales both layers' correlation lengths, and
    ``like`` is a fitted run of the same kind to start from.
    """
    base, spectrum, t = spectral_start(cube, learn=kind != "template")
    run = Run(cube, base, [spectrum])
    if kind != "flat":
        seen = cube.xy[cube.mask.any(0)]
        radius = max(math.sqrt(float(2 * seen.var(0, correction=0).sum())), 2.0)
        xy, seen = (cube.xy - seen.mean(0)) / radius, (seen - seen.mean(0)) / radius
        x, y = xy.T
        r2 = x**2 + y**2
        quadratic = [x, y, r2 - 0.5, x**2 - y**2, 2 * x * y]
        surface = torch.stack([*quadratic, r2**2 - r2, x * (r2 - 0.7), y * (r2 - 0.7)], 1)
        coarse = smooth_layer(xy, cover(seen, 0.3, rng), COARSE * stretch, 15)
        fine = smooth_layer(xy, cover(seen, 0.25, rng), FINE * stretch, 40)
        trends = energy_trends(t, 4)
        # Starting and typical widths of the quadratic, the quartic and the coarse layer.
        free = 1.0 if kind == "template" else 5.0
        sizes = [(0.1 * free, 0.03 * free), (0.02 * free, 0.01), (0.03, 0.02)]
        by_trend = (1, 1, 0.5, 0.3)
        prior = Prior.of(
            [(start * w, usual * w, 1.0) for start, usual in sizes for w in by_trend], t
        )
        prior.loose = t.new_tensor(8 * [math.inf] + [0.5 * w for w in by_trend])
        layer = torch.tensor(5 * [0] + 3 * [1] + coarse.shape[1] * [2])
        weights = Weights.zeros(prior, torch.arange(trends.shape[1])[:, None] + 4 * layer)
        ripple = Weights.zeros(Prior.of([(0.002, 0.002, 1.0)], t), fine.shape[1] * [0])
        ripple.prior.loose = t.new_tensor([0.03])
        run.own += [
            Term(weights, trends, torch.cat([surface, coarse], 1)),
            Term(ripple, trends[:, :1], fine),
        ]
    if like is not None:
        _start_from(run, like)
    return run


def _start_from(run: Run, fitted: Run) -> None:
    """Set the weights so that ``run`` has about the background and stiffness of ``fitted``."""
    run.own[0].weights = fitted.own[0].weights.copy()
    for new, old in zip(run.own[1:], fitted.own[1:], strict=True):
        new.weights.prior = old.weights.prior.copy()
        rows = slice(None, None, max(1, len(new.pixels) // 2000))
        target = old.pixels[rows] @ old.weights.value.view(old.planes.shape[1], -1).T
        features = new.pixels[rows]
        widths = new.weights.width.view(new.planes.shape[1], -1)
        ridge = torch.diag_embed(widths**-2) * float(len(features) / fitted.cube.counts.sum())
        normal = features.T @ features + ridge
        new.weights.value = torch.linalg.solve(normal, target.T @ features).flatten()
