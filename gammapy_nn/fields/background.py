"""The background network of a cube about which nothing else is known."""

import math
from dataclasses import replace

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

FREE_SPECTRUM, CORRECTION = (3.0, 1.5, (0.3, 0.003, 1.0)), (0.15, 0.05, (0.04, 0.04, 3.0))
"""Priors of a background's `spectrum_layer`: without a template, and with one."""


def spectral_start(cube: Cube, learn: bool) -> tuple[Tensor, Term, Tensor]:
    """The base cube, the spectral layer started from the data, and standardised energy.

    With ``learn``, the template gives only the shape in each plane, and not the spectrum.
    """
    counts = cube.counts.sum(1)
    t = standardise(cube.log_energy, counts)
    if not learn:  # a correction does not grow beyond the energies that are fitted
        t = t.clamp(*t[cube.mask.any(1)].aminmax())
    base = torch.ones_like(cube.counts[:, :1]) if cube.template is None else cube.template
    if learn:
        base = base / (base.amax(1, keepdim=True) + TINY)
    expected = (base * cube.mask).sum(1)
    scale = counts.sum() / expected.sum()
    features, weights = spectrum_layer(t, *(FREE_SPECTRUM if learn else CORRECTION))
    peak = int(counts.argmax())
    if not learn and (cube.mask.any(1) & (counts < counts[peak] / 2))[:peak].any():
        # The threshold is among the fitted energies. Nothing predicts the counts near it.
        doubt = 0.04 + (-(cube.log_energy - cube.log_energy[peak]).clamp(min=0) / 0.3).exp()
        weights.prior.width[-len(t) :] = weights.prior.typical[-len(t) :] = doubt
    # A weighted linear fit to the logarithm of the counts in each plane.
    trust = (counts + 0.3) * (expected > 0)
    prior_counts = 0.3 * (1 if learn else (scale * expected).clamp(max=1)) + TINY
    target = (
        (counts + prior_counts) / (scale * expected + (0 if learn else prior_counts) + TINY)
    ).log()
    for _ in range(4):
        normal = features.T @ (trust[:, None] * features) + torch.diag(weights.width**-2)
        weights.value = torch.linalg.solve(normal, features.T @ (trust * target))
        fitted = scale * expected * (features @ weights.value).exp()
        # Planes that no smooth spectrum reaches, as below a threshold, get a free value at once.
        missed = (counts - fitted).abs() > 4 * (fitted + 1).sqrt()
        if not missed.any():
            break
        weights.prior.width[-len(t) :][missed] = target[missed].abs().clamp(min=1)
        trust[missed] = trust[missed].clamp(min=10)
    return base * scale, Term(weights, features, cube.xy.new_ones(len(cube.xy), 1)), t


def field_run(
    cube: Cube, kind: str, rng: np.random.Generator, stretch: float = 1.0, like: Run | None = None
) -> Run:
    """A run whose background is "flat", "smooth", or a "template" with a smooth correction.

    A polynomial surface and a coarse hidden layer change with energy; a fine layer does not, and
    stays shut unless the data demand it. ``stretch`` scales both layers' correlation lengths, and
    ``like`` is a fitted run of the same cube and kind to start from.
    """
    if like is None:
        base, spectrum, t = spectral_start(cube, learn=kind != "template")
    else:
        base, spectrum = like.base, replace(like.own[0], weights=like.own[0].weights.copy())
        t = spectrum.planes[:, 1]  # the feature of the slope
    run = Run(cube, base, [spectrum])
    if kind != "flat":
        seen = cube.whole.xy[cube.whole.mask.any(0)]
        radius = max(math.sqrt(float(2 * seen.var(0, correction=0).sum())), 2.0)
        xy, seen = (cube.xy - seen.mean(0)) / radius, (seen - seen.mean(0)) / radius
        xy = xy.clamp(*seen.aminmax(dim=0))
        surface, seen = _surface(xy, seen), xy[cube.mask.any(0)]
        coarse = smooth_layer(xy, cover(seen, 0.3, rng), COARSE * stretch, 15)
        fine = smooth_layer(xy, cover(seen, 0.25, rng), FINE * stretch, 40)
        trends = energy_trends(t, 4)
        # Starting and typical widths of the surface and of the coarse layer.
        sizes = [(0.1 if kind == "template" else 0.5, 0.02), (0.005, 0.005)]
        by_trend = (1, 1, 0.5, 0.3)
        groups = [(start * w, usual * w, 1.0) for start, usual in sizes for w in by_trend]
        prior = Prior.of(groups, t)
        wide = 1.5 if kind == "template" else 15.0
        prior.loose = t.new_tensor([size * w for size in (wide, 0.1) for w in by_trend])
        layer = torch.tensor(surface.shape[1] * [0] + coarse.shape[1] * [1])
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


def _surface(xy: Tensor, seen: Tensor) -> Tensor:
    """A quadratic, then the terms that an acceptance about a point near the middle adds to it."""

    def powers(points: Tensor) -> Tensor:
        (x, y), r = points.T, points.norm(dim=1).clamp(max=1.6)
        quadratic = [r**0, x, y, r**2, x**2 - y**2, 2 * x * y]
        return torch.stack([*quadratic, r**4, r**3, r**6, x * r**2, y * r**2, x * r, y * r], 1)

    sample = powers(seen[:: max(1, len(seen) // 5000)])
    moments = sample.T @ sample / len(sample) + 1e-9 * torch.diag(sample[0] * 0 + 1)
    sizes = xy.new_tensor([30, 30, 40, 20, 20, 4, 1.2, 0.4, 1.5, 1.5, 0.4, 0.4])
    # Each term is made orthogonal to those before it, and scaled to its r.m.s. size in percent.
    upper = torch.linalg.cholesky(moments, upper=True)
    return (
        torch.linalg.solve_triangular(upper, powers(xy), upper=True, left=False)[:, 1:]
        * sizes
        / 100
    )


def _start_from(run: Run, fitted: Run) -> None:
    """Set the weights so that ``run`` has about the background and stiffness of ``fitted``."""
    for new, old in zip(run.own[1:], fitted.own[1:], strict=True):
        new.weights.prior = old.weights.prior.copy()
        rows = slice(None, None, max(1, len(new.pixels) // 2000))
        target = old.pixels[rows] @ old.weights.value.view(old.planes.shape[1], -1).T
        features = new.pixels[rows]
        widths = new.weights.width.view(new.planes.shape[1], -1)
        ridge = torch.diag_embed(widths**-2) * float(len(features) / fitted.cube.counts.sum())
        normal = features.T @ features + ridge
        new.weights.value = torch.linalg.solve(normal, target.T @ features).flatten()
