"""Localised hidden units, whose positions and shapes are trained.

A unit is ``exp(-(distance / width) ** power * 2 / power)``, with an elliptical distance from its
centre or from a ring about it. One unit can be a point, a Gaussian, a cusp, a disk or a shell;
a sum of them can be anything positive, and is zero far from all of them.
"""

import math

import torch
from torch import Tensor

from .weights import Prior, Weights

N_WEIGHTS = 8
"""Log amplitude, x, y, log width, two stretches, log power and ring radius."""

MIN_WIDTH = 0.35
SOFTENING = 0.25**2
"""Both in pixels: they keep a unit that is smaller than a pixel differentiable."""


def new_unit(
    counts: float, x: float, y: float, width: float, radius: float, like: Tensor
) -> Weights:
    """One unit at its starting point, which is also the centre of its broad prior."""
    log_width = math.log(max(width - MIN_WIDTH, 0.3))
    value = like.new_tensor([math.log(counts), x, y, log_width, 0, 0, math.log(2), radius])
    size, stretch = width + radius / 4, 0.15 if radius else 0.35
    prior = like.new_tensor([3, 2 * size, 2 * size, 0.8, stretch, stretch, 0.45, radius / 3 + 1e-6])
    reach = like.new_tensor([2, width, width, 0.7, 0.5, 0.5, 0.5, width])
    return Weights(value, value, Prior.fixed(prior), torch.arange(8, device=like.device), reach)


def join_units(units: list[Weights], keep: list[int] | None = None) -> Weights:
    """Several units, or those of them listed in ``keep``, as one vector of weights."""

    def join(pieces: list) -> Tensor:
        rows = torch.cat(pieces).view(-1, N_WEIGHTS)
        return (rows if keep is None else rows[keep]).flatten()

    value = join([unit.value for unit in units])
    return Weights(
        value,
        join([unit.mean for unit in units]),
        Prior.fixed(join([unit.width for unit in units])),
        torch.arange(len(value), device=value.device),
        join([unit.reach for unit in units]),
    )


def with_faint_parts(units: Weights, halo: bool) -> Weights:
    """``units`` and what a smooth background hides from the search.

    That is a disk in each ring, the near and far side of a shell in projection; or else, if
    allowed, a ``halo`` about a brightest unit that has wings, as a point spread function has.
    """
    rows, parts = units.value.view(-1, N_WEIGHTS).tolist(), []

    def add(counts: float, x: float, y: float, size: float, power: float) -> None:
        parts.append(new_unit(counts, x, y, size, 0.0, units.value))
        parts[-1].mean[6] = math.log(power)
        widths = [0.7, 0.1 * size, 0.1 * size, 0.15, 0.1, 0.1, 0.2, 1e-6]
        parts[-1].prior = Prior.fixed(units.value.new_tensor(widths))

    for log_counts, x, y, log_width, *_, radius in rows:
        if radius > 1.5 * (MIN_WIDTH + math.exp(log_width)):
            add(0.3 * math.exp(log_counts), x, y, 0.75 * radius, 5.0)
    log_counts, x, y, log_width, _, _, log_power, _ = max(rows)
    if halo and not parts and log_power < math.log(1.8):
        add(0.08 * math.exp(log_counts), x, y, 2.5 * (MIN_WIDTH + math.exp(log_width)), 1.5)
    joined = join_units([units, *parts])
    if parts:
        # A unit whose place a new part takes must not grow into a wide source that no search found.
        own = torch.arange(len(joined), device=joined.value.device) < len(units)
        held = own & (joined.group % N_WEIGHTS == 3)
        joined.mean = torch.where(held, joined.value, joined.mean)
        joined.prior = Prior.fixed(torch.where(held, 0.25, joined.width))
    return joined


def unit_sizes(units: Weights) -> Tensor:
    """Outer radius of each unit."""
    return MIN_WIDTH + units.value[3::8].exp() + units.value[7::8].abs()


def unit_images(units: Weights, xy: Tensor, derivatives: bool = False) -> tuple[Tensor, Tensor]:
    """Each unit's image (units, pixels) and, if asked, their sum's Jacobian (pixels, weights)."""
    amplitude, x, y, log_width, e1, e2, log_power, radius = units.value.view(-1, 8).T[:, :, None]
    girth = 2 * math.sqrt(math.pi) * units.mean[7::8, None]
    width, power = MIN_WIDTH + log_width.exp(), log_power.exp()
    c = (1 + e1**2 + e2**2).sqrt()
    dx, dy = xy[:, 0] - x, xy[:, 1] - y
    u, v = (c + e1) * dx + e2 * dy, (c - e1) * dy + e2 * dx
    rho = (u * dx + v * dy + SOFTENING).sqrt()
    gap = rho - radius
    square = gap**2 + SOFTENING * (girth > 0)
    log_distance = 0.5 * square.log() - width.log()
    slope = 2 * (power * log_distance).clamp(max=9).exp()
    fall = ((slope - 2) / power).clamp(max=60)
    images = (amplitude - 1 - (math.pi * width * (width + girth)).log() - fall).exp()
    if not derivatives:
        return images, images[:0]
    by_gap = slope * gap / square
    by_rho = by_gap / rho
    circle = (dx**2 + dy**2) / c
    jacobian = [
        torch.ones_like(fall),
        by_rho * u,
        by_rho * v,
        (slope / width - 1 / width - 1 / (width + girth)) * (width - MIN_WIDTH),
        -0.5 * by_rho * (e1 * circle + dx**2 - dy**2),
        -0.5 * by_rho * (e2 * circle + 2 * dx * dy),
        fall - slope * log_distance,
        by_gap,
    ]
    return images, (torch.stack(jacobian, 1) * images[:, None]).flatten(0, 1).T
