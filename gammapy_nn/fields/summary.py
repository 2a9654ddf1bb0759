"""What a member says about the counts, and the weighted average over members."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from .checks import failed_checks, status
from .constraints import pedestal_range
from .folding import Box, folded_sources
from .linear import Prediction
from .model import Model
from .optimiser import Fit
from .priors import UNRESOLVED, UNRESOLVED_PIXELS
from .run import Cells, Cube

Key = tuple[str, int, str]
"""Component ("background", "source", or "source 0"...), run, and projection."""

ALL = -1
"""In place of a run: the sum over all runs."""

Estimates = dict[Key, tuple[Tensor, Tensor]]
"""Value and variance of each quantity."""
Variances = list[tuple[Tensor, Tensor]]
"""For each part, those of its bins and of its image."""


@dataclass
class Member:
    """One member's fit, with its images and spectra in each run."""

    loss: float
    losses: list[float]
    converged: bool
    values: dict[Key, Tensor]
    weight: float = 0.0


@dataclass
class Separation:
    """The outcome of either recipe. ``estimates`` holds values and errors.

    After a folded fit, ``pieces`` numbers those of each component, and ``boxes`` has the sky box
    and the energy nodes of each piece. ``objects`` numbers the pieces of each row of the catalogue,
    which has this ``sqrt_ts``. ``model`` is the default recipe's fit that all members start from.
    """

    estimates: Estimates
    members: list[Member]
    n_pieces: int
    interval: tuple[float, float]
    ts: float
    p_value: float
    accepted: bool
    tests: dict[str, float]
    status: str
    pieces: dict[str, list[int]] = field(default_factory=dict)
    boxes: list[tuple[Box, Tensor]] = field(default_factory=list)
    objects: list[list[int]] = field(default_factory=list)
    sqrt_ts: list[float] = field(default_factory=list)
    model: Model | None = None


class Average:
    """Weighted mean and total variance over members, holding one member at a time."""

    def __init__(self) -> None:
        self.log_weight = -math.inf
        self.estimates: Estimates = {}

    def add(self, estimates: Estimates, log_weight: float) -> None:
        """Take in one member."""
        top = max(log_weight, self.log_weight)
        self.log_weight = top + math.log(
            math.exp(self.log_weight - top) + math.exp(log_weight - top)
        )
        share = math.exp(log_weight - self.log_weight)
        for key, (value, variance) in estimates.items():
            if key not in self.estimates:
                self.estimates[key] = value.clone(), variance.clone()
                continue
            mean, spread = self.estimates[key]
            away = value - mean
            spread.lerp_(variance, share).addcmul_(away, away, value=share * (1 - share))
            mean.add_(away, alpha=share)


def verdict(cubes: list[Cube], estimates: Estimates, has_template: list[bool]) -> str:
    """The status of the ``estimates``: "ok", or which checks they fail."""
    faults = []
    for r, (cube, templated) in enumerate(zip(cubes, has_template, strict=True)):
        source, background = (estimates[name, r, "cube"][0] for name in ("source", "background"))
        expected = source + background + (0.0 if cube.known is None else cube.known)
        faults += failed_checks(cube, background, expected, cube.template if templated else None)
    return status(list(dict.fromkeys(faults))[:5])


def summarise_flux(fit: Fit, components: dict[str, list[int]]) -> Estimates:
    """The true image and spectrum of each folded piece, and each component's integral flux."""
    sources, estimates = folded_sources(fit.model), {}
    parts = [source.flux_image() for source in sources]
    sizes = [sum(part.sizes) for part in parts]
    covariance = fit.posterior.shared_covariance[-sum(sizes) :, -sum(sizes) :]
    for k, (source, part) in enumerate(zip(sources, parts, strict=True)):
        matrix = covariance.split(sizes)[k].split(sizes, 1)[k]
        image, variance = covariance.new_zeros(2, len(source.sky.xy))
        image[part.where], variance[part.where] = part.counts[0], part.image_variance(matrix)
        estimates[f"piece {k}", ALL, "sky"] = image, variance
        estimates[f"piece {k}", ALL, "dnde"] = source.dnde(), source.nodes * 0
    for name, chosen in components.items():
        gradient = torch.cat([part.project() * (k in chosen) for k, part in enumerate(parts)])
        total = torch.stack([parts[k].counts.sum() for k in chosen]).sum()
        estimates[name, ALL, "flux"] = total, gradient @ covariance @ gradient
    return estimates


def summarise(fit: Fit, by_run: list[list[Prediction]], sky: dict[str, list[int]]) -> Estimates:
    """Cubes, images, spectra and totals of the background and of these pieces of the ``sky``.

    ``by_run`` has the model's parts in each run.
    Variances come from the posterior of all parameters, so each allows for the others.
    """
    model, estimates = fit.model, {}
    components = {"background": [0]} | {n: [k + 1 for k in g] for n, g in sky.items()}
    gradients: dict[str, list[Tensor]] = {name: [] for name in components}
    for r, run in enumerate(model.runs):
        parts, covariance = by_run[r], fit.posterior.covariance(r)
        mask, sizes = run.cube.mask, [sum(part.sizes) for part in parts]
        parts[0].counts *= mask > 0
        matrices = [row.split(sizes, 1)[k] for k, row in enumerate(covariance.split(sizes))]
        errors = [
            (p.variance(b), p.image_variance(b)) for p, b in zip(parts, matrices, strict=True)
        ]
        spectra = [replace(p, counts=p.counts * p.take(mask)).spectrum_jacobian() for p in parts]
        if cells := run.cube.cells:
            parts, errors = _on_all_pixels(model, cells, parts, errors)
        for name, chosen in components.items():
            cube, variance, image_variance = _summed(run.cube.whole, parts, errors, chosen)
            image = cube.sum(0)
            if name != "background":
                relative = _unresolved(image, parts[0].counts.sum(0))
                variance.addcmul_(relative * cube, cube)
                image_variance.addcmul_(relative, image.square())
            jacobian = torch.cat([s * (k in chosen) for k, s in enumerate(spectra)], 1)
            estimates[name, r, "cube"] = cube, variance
            estimates[name, r, "image"] = image, image_variance
            estimates[name, r, "spectrum"] = cube.sum(1), (jacobian @ covariance * jacobian).sum(1)
            gradients[name].append(jacobian.sum(0))
    for name in components:
        gradient = fit.posterior.gather(gradients[name])
        total = torch.cat([estimates[name, r, "spectrum"][0] for r in range(len(model.runs))]).sum()
        estimates[name, ALL, "total"] = total, gradient @ fit.posterior.solve(gradient)
    if model.off_fraction and model.sources:
        _add_pedestal(estimates, fit)
    return estimates


def _unresolved(image: Tensor, background: Tensor) -> Tensor:
    """Relative variance that structure finer than its basis adds to a source's ``image``."""
    information = UNRESOLVED_PIXELS * image**2 / (image + background + 1e-300)
    return 1 / (UNRESOLVED**-2 + information)


def _on_all_pixels(
    model: Model, cells: Cells, parts: list[Prediction], errors: Variances
) -> tuple[list[Prediction], Variances]:
    """The ``parts`` of a merged run on every pixel. Each has the relative error of its cell."""
    whole = [Prediction(parts[0].counts.index_select(1, cells.index).mul_(cells.profile))]
    whole += [source.part(cells.run.cube) for source in model.sources]
    spread = []
    for part, full, (variance, image_variance) in zip(parts, whole, errors, strict=True):
        relative = variance.new_zeros(len(variance) + 1, len(cells.pixels))
        counts = torch.vstack([part.counts, part.counts.sum(0)])
        where = slice(None) if part.where is None else part.where
        relative[:, where] = torch.vstack([variance, image_variance]) / (counts**2 + 1e-300)
        relative = relative.index_select(1, full.take(cells.index))
        relative[:-1].mul_(full.counts).mul_(full.counts)
        spread.append((relative[:-1], relative[-1].mul_(full.counts.sum(0).square_())))
    return whole, spread


def _summed(
    cube: Cube, parts: list[Prediction], errors: Variances, chosen: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Counts of the ``chosen`` parts in ``cube``, their variance, and that of their image."""
    if chosen == [0]:
        return parts[0].counts, *errors[0]
    counts, variance = torch.zeros_like(cube.mask), torch.zeros_like(cube.mask)
    image_variance = torch.zeros_like(counts[0])
    for k in chosen:
        where = parts[k].where
        assert where is not None
        counts.index_add_(1, where, parts[k].counts)
        variance.index_add_(1, where, errors[k][0])
        image_variance.index_add_(0, where, errors[k][1])
    return counts, variance, image_variance


def _add_pedestal(estimates: Estimates, fit: Fit) -> None:
    """Add to every variance the flat pedestal that the data cannot decide, and note its ends."""
    model, total = fit.model, estimates["source", ALL, "total"][0]
    low, high, spread, gradients = total, total, total * 0, []
    for r, run in enumerate(model.runs):
        cube = run.cube
        assert cube.off is not None
        image, noise = estimates["source", r, "image"]
        level, spectrum = (
            estimates["background", r, "image"][0],
            estimates["source", r, "spectrum"][0],
        )
        shape = cube.mask * (spectrum / spectrum.sum())[:, None]
        least, most = pedestal_range(image, 2 * noise.sqrt(), level, cube, model.off_fraction)
        low, high = low + least * shape.sum(), high + most * shape.sum()
        least, most = pedestal_range(image, 0.0, level, cube, model.off_fraction)
        shape *= ((least**2 + least * most + most**2) / 3).sqrt()
        spread = spread + shape.sum()
        estimates["pedestal", r, "cube"] = shape, shape * 0
        for name in ("source", "background"):
            for view, size in (
                ("cube", shape),
                ("image", shape.sum(0)),
                ("spectrum", shape.sum(1)),
            ):
                value, variance = estimates[name, r, view]
                estimates[name, r, view] = value, variance + size**2
        # The counts above the mean level under the hat are what the data do measure.
        seen = cube.mask.any(0)
        above = cube.mask * (1 - (cube.off & seen) * seen.sum() / (cube.off & seen).sum())
        parts = model.parts(run, derivatives=True)
        gradients.append(torch.cat([p.project(above) * (k > 0) for k, p in enumerate(parts)]))
    gradient = fit.posterior.gather(gradients)
    noise = gradient @ fit.posterior.solve(gradient)
    estimates["source", ALL, "total"] = total, noise + spread**2
    estimates["source", ALL, "least"] = low, noise
    estimates["source", ALL, "most"] = high, noise
