"""A source whose size changes with energy, as pieces that each have one shape and one spectrum.

Those are what gammapy's models can hold.
"""

import math
from dataclasses import replace

from .components import N_PARAMETERS, component_sizes
from .likelihood import TINY, poisson_residual
from .model import Model
from .optimiser import Fit, minimise
from .pruning import prune
from .run import field_radius
from .search import Search, Snapshot
from .source import COMPACT, Source

SIGMA = 3.5
"""Significance of a change in size, at which a piece is split."""

MAX_SPLITS = 3
"""For each source."""

Groups = list[list[int]]


def split_by_size(fit: Fit, groups: Groups, search: Search) -> tuple[Fit, Groups]:
    """Split each piece that changes in size into a small and a large one, in the same group."""
    if all(abs(_growth(fit.model, i)) < SIGMA for i in range(len(fit.model.sources))):
        return fit, groups
    start, new = Snapshot(fit), [list(group) for group in groups]
    # The background has bent to what one shape could not fit. It starts again, and is held.
    for parameters in fit.model.parameters:
        parameters.prior.hold()
    trial, i = minimise(fit.model, 30, 0.2, tune=False), 0
    most = len(trial.model.sources) + MAX_SPLITS * len(groups)
    while i < len(trial.model.sources) < most:
        if split := _split(trial, i, search):
            next(group for group in new if i in group).append(len(trial.model.sources))
            trial = split
        else:
            i += 1
    for parameters in trial.model.parameters:
        parameters.prior.release()
    trial = prune(minimise(trial.model, 30, 0.1), whole_sources=False)
    return (trial, new) if trial.log_evidence > fit.log_evidence else (start.restore(), groups)


def _split(fit: Fit, i: int, search: Search) -> Fit | None:
    if abs(growth := _growth(fit.model, i)) < SIGMA:
        return None
    start, sources = Snapshot(fit), [source.plain() for source in fit.model.sources]
    sources[i], large = (_resized(sources[i], step, growth) for step in (-1, 1))
    trial = minimise(replace(fit.model, sources=[*sources, large]), 40, 0.2, tune=False)
    if 2 * (fit.objective - trial.objective) > SIGMA**2 and not search.too_wide(trial.model):
        return prune(trial, whole_sources=False)
    start.restore()
    return None


def _growth(model: Model, i: int) -> float:
    """Significance of a growth of piece ``i`` with energy; negative if it shrinks.

    It is zero for a compact piece, whose size is that of the point spread function.
    """
    source, score, variance = model.sources[i], 0.0, 0.0
    radius = field_radius([run.cube for run in model.runs])
    if component_sizes(source.components).max() < COMPACT * radius:
        return 0.0
    for run in model.runs:
        parts = model.parts(run)
        part, expected = parts[i + 1], model.expected(run, parts)
        t, image = source.energies.t[source.energies.index(run.cube)], part.counts.sum(0)
        if not len(image):
            continue
        outer = -(image / (image.max() + TINY) + 0.01).log()
        weight = part.counts**2 / part.take(expected)
        # What a change of the spectrum or of the one shape would give is taken out.
        change = outer - (weight @ outer / (weight.sum(1) + TINY))[:, None]
        information = (weight * change**2).sum(1)
        change = change * (t - information @ t / (information.sum() + TINY))[:, None]
        residual = poisson_residual(run.cube.counts, expected, run.cube.mask)
        score += float((part.take(residual) * part.counts * change).sum())
        variance += float((weight * change**2).sum())
    return score / (variance + TINY) ** 0.5


def _resized(source: Source, step: int, growth: float) -> Source:
    """Half of ``source``, smaller or larger, and harder if it is that size at high energy."""
    half = source.plain()
    change = half.components.value.new_zeros(len(half.components) // N_PARAMETERS, N_PARAMETERS)
    change[:, 0], change[:, 3] = -math.log(2), 0.3 * step
    half.components.value = half.components.mean = half.components.value + change.flatten()
    half.spectrum.value = half.spectrum.value.clone()
    half.spectrum.value[1] += math.copysign(0.3, growth) * step
    return half
