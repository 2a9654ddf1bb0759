"""Source components: localised functions whose positions and shapes are fitted.

A component is ``exp(-(distance / width) ** power * 2 / power)``, with an elliptical distance from
its centre or from a ring about it. One can be a point, a Gaussian, a cusp, a disk, a ridge or a
shell; a sum of them can be anything positive, and is zero far from all of them.
"""

import math

import torch
from torch import Tensor

from . import priors
from .linear import chunks
from .parameters import Parameters, Prior

N_PARAMETERS = 8
"""Log amplitude, x, y, log width, two stretches, log power and ring radius."""

MIN_WIDTH = 0.35
SOFTENING = 0.25**2
"""Both in pixels: they keep a component that is smaller than a pixel differentiable."""


def new_component(
    counts: float,
    x: float,
    y: float,
    width: float,
    radius: float,
    like: Tensor,
    ellipse: tuple[float, float] = (1.0, 0.0),
    largest: float = math.inf,
) -> Parameters:
    """One component at its starting point, which is also the centre of its broad prior.

    ``ellipse`` is an axis ratio and an angle. The prior keeps the width from going far beyond
    ``largest``.
    """
    log_width, (ratio, angle) = math.log(max(width - MIN_WIDTH, 0.3)), ellipse
    stretch = (ratio - 1 / ratio) / 2
    shape = -stretch * math.cos(2 * angle), -stretch * math.sin(2 * angle)
    value = like.new_tensor([math.log(counts), x, y, log_width, *shape, math.log(2), radius])
    least, most = priors.LOG_SIZE
    size = min(max(math.log(largest / width) / 2, least), most)
    position = priors.POSITION * (width + radius / 4)
    elongation = (priors.RING_ELONGATION if radius else priors.ELONGATION) * (1 + stretch)
    prior = [priors.LOG_COUNTS, position, position, size, elongation, elongation, priors.LOG_POWER]
    prior.append(priors.RING_RADIUS * radius + 1e-6)
    step = 0.5 + 0.2 * stretch
    max_step = like.new_tensor([2, width, width, 0.7, step, step, 0.5, width])
    group = torch.arange(N_PARAMETERS, device=like.device)
    return Parameters(value, value, Prior.fixed(like.new_tensor(prior)), group, max_step)


def join_components(components: list[Parameters], keep: list[int] | None = None) -> Parameters:
    """Several components, or those of them listed in ``keep``, as one vector of parameters."""

    def join(pieces: list) -> Tensor:
        rows = torch.cat(pieces).view(-1, N_PARAMETERS)
        return (rows if keep is None else rows[keep]).flatten()

    value = join([component.value for component in components])
    return Parameters(
        value,
        join([component.mean for component in components]),
        Prior.fixed(join([component.width for component in components])),
        torch.arange(len(value), device=value.device),
        join([component.max_step for component in components]),
    )


def with_faint_parts(components: Parameters, halo: bool) -> Parameters:
    """``components`` and what a smooth background hides from the search.

    That is a disk in each ring, the near and far side of a shell in projection; or else, if
    allowed, a ``halo`` about a brightest component that has wings, as a point spread function has.
    """
    rows, parts = components.value.view(-1, N_PARAMETERS).tolist(), []

    def add(counts: float, x: float, y: float, size: float, power: float) -> None:
        parts.append(new_component(counts, x, y, size, 0.0, components.value))
        parts[-1].mean[6] = math.log(power)
        widths = [0.7, 0.1 * size, 0.1 * size, 0.15, 0.1, 0.1, 0.2, 1e-6]
        parts[-1].prior = Prior.fixed(components.value.new_tensor(widths))

    for log_counts, x, y, log_width, *_, radius in rows:
        if radius > 1.5 * (MIN_WIDTH + math.exp(log_width)):
            add(0.3 * math.exp(log_counts), x, y, 0.75 * radius, 5.0)
    log_counts, x, y, log_width, _, _, log_power, _ = max(rows)
    if halo and not parts and log_power < math.log(1.8):
        add(0.08 * math.exp(log_counts), x, y, 2.5 * (MIN_WIDTH + math.exp(log_width)), 1.5)
    joined = join_components([components, *parts])
    if parts:
        # One whose place a new part takes must not grow into a source that no search found.
        own = torch.arange(len(joined), device=joined.value.device) < len(components)
        held = own & (joined.group % N_PARAMETERS == 3)
        joined.mean = torch.where(held, joined.value, joined.mean)
        joined.prior = Prior.fixed(torch.where(held, 0.25, joined.width))
    return joined


def component_sizes(components: Parameters) -> Tensor:
    """Outer radius of each component."""
    return MIN_WIDTH + components.value[3::8].exp() + components.value[7::8].abs()


def profiles(rows: Tensor, start_radii: Tensor, xy: Tensor) -> Tensor:
    """The image of each of the ``rows`` of parameters, of shape (components, pixels).

    A ring's amplitude is scaled by the radius that it started with.
    """
    return _evaluate(rows, start_radii, xy, False)[0]


def component_images(
    components: Parameters, xy: Tensor, derivatives: bool = False
) -> tuple[Tensor, Tensor]:
    """Each component's image and, if asked, their sum's Jacobian (pixels, parameters)."""
    rows, radii = components.value.view(-1, N_PARAMETERS), components.mean[7::N_PARAMETERS]
    pieces = chunks(len(xy), N_PARAMETERS * len(rows), least=2**14)
    if len(pieces) < 2:
        return _evaluate(rows, radii, xy, derivatives)
    pairs = (_evaluate(rows, radii, xy[own], derivatives) for own in pieces)
    images, jacobians = zip(*pairs, strict=True)
    return torch.cat(images, 1), torch.cat(jacobians) if derivatives else jacobians[0]


def _evaluate(
    rows: Tensor, start_radii: Tensor, xy: Tensor, derivatives: bool
) -> tuple[Tensor, Tensor]:
    amplitude, x, y, log_width, e1, e2, log_power, radius = rows.T[:, :, None]
    girth = 2 * math.sqrt(math.pi) * start_radii[:, None]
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
