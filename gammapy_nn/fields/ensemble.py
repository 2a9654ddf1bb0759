"""The default recipe: find the sources, then refit them with networks of differing design."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import torch

from ..utils.seeds import RandomState, member_seeds
from .constraints import background_ceiling
from .folding import FoldedSource, Optics, fold, folded_sources
from .grouping import group_sources, source_strengths
from .likelihood import one_component
from .limit import N_SIGMA, widest_limit
from .merging import merged
from .model import Model, add_parts
from .optimiser import Fit, minimise
from .run import Run
from .search import ALPHA, Detection, Snapshot, add_unit, find_sources, prune
from .summary import ALL, Average, Estimates, Member, Separation, named, summarise, summarise_flux

RunFactory = Callable[[np.random.Generator, float, list[Run] | None], list[Run]]
"""Builds the runs from a generator, a factor on correlation lengths, and runs to start from."""

TEMPERATURE = 3.0
"""Members are weighted by their evidence to the power 1 / TEMPERATURE, since each is only an
approximate model, and its evidence an approximate integral."""

STRETCH = 1.35
"""Members' correlation lengths span this factor to either side."""

SELECTION = 1.3
"""Factor on the variances of sources. Their units were chosen on the same counts, which a posterior
of their weights does not know. It comes from the scatter on simulated sources of many shapes."""

MEMBER_VIEWS = ("image", "spectrum", "total")


def separate(
    make_runs: RunFactory,
    n_members: int,
    random_state: RandomState,
    off_fraction: float = 0.0,
    threshold: bool = False,
    n_sources: int | str = 1,
    anchors: torch.Tensor | None = None,
    n_steps: int | None = None,
    progress: Callable[[list], Iterable] = iter,
    optics: Optics | None = None,
    free_shape: bool = False,
) -> Separation:
    """Separate sources from background in the runs that ``make_runs`` builds.

    With ``optics``, the members fit the sources in true sky and true energy. ``free_shape`` says
    that neither a template nor other pointings tell the shape of the background.
    """
    first, *seeds = member_seeds(random_state, n_members + 1)
    runs = make_runs(np.random.default_rng(first), 1.0, None)
    rigid = off_fraction > 0 or all(len(run.own) + len(run.shared) == 1 for run in runs)
    found = find_sources(Model(runs, [], off_fraction), fills_field=rigid)
    base, groups = group_sources(found.fit, n_sources, anchors)
    if optics and groups:
        base = minimise(fold(base.model, optics), 30, tolerance=0.2)
        base = prune(base, whole_sources=False)
    cubes = [run.cube for run in runs]
    strengths = source_strengths(base)
    stretches = STRETCH ** ((2 * np.arange(n_members) + 1) / n_members - 1)
    average, members, log_weights = Average(), [], []
    start = base.model if threshold else merged(base.model)
    shift = base.model.loss() - start.loss()
    for i, (seed, stretch) in progress(list(enumerate(zip(seeds, stretches, strict=True)))):
        rng = np.random.default_rng(seed)
        sources = [
            s.detailed(cubes, ts, rng, faint=i % 3 != 1)
            for s, ts in zip(base.model.sources, strengths, strict=True)
        ]
        model = Model(make_runs(rng, float(stretch), start.runs), sources, off_fraction)
        fit = _train(model, n_steps or 40, threshold)
        estimates = summarise(fit, groups)
        if optics and groups:
            estimates |= summarise_flux(fit, groups)
        log_weights.append(fit.log_evidence / TEMPERATURE)
        average.add(estimates, log_weights[-1])
        values = {key: value for key, (value, _) in estimates.items() if key[2] in MEMBER_VIEWS}
        members.append(
            Member(fit.loss + shift, [x + shift for x in fit.losses], fit.converged, values)
        )
    for member, log_weight in zip(members, log_weights, strict=True):
        member.weight = math.exp(log_weight - average.log_weight)
    for key, (value, variance) in average.estimates.items():
        average.estimates[key] = value, variance * (1 if key[0] == "background" else SELECTION)
    loss = sum(member.weight * member.loss for member in members)
    ts = max(2 * (found.null_loss - loss), 0.0) if base.model.sources else 0.0
    interval = (
        _interval(average.estimates)
        if base.model.sources
        else _limit(found, average.estimates, free_shape)
    )
    raw = sum(cube.loss(one_component(cube.counts, cube.mask)) for cube in cubes)
    folded = folded_sources(base.model)
    if optics and not groups:
        folded = [_folded_limit(found, optics, average.estimates)]
    return Separation(
        {key: (value, variance.sqrt()) for key, (value, variance) in average.estimates.items()},
        members,
        len(groups),
        interval,
        ts,
        found.p_value,
        found.p_value < ALPHA,
        {"raw": 2 * (raw - loss), "smooth": ts},
        named(groups or [[0]]) if optics else {},
        [(source.box, source.nodes) for source in folded],
    )


def _train(model: Model, n_steps: int, threshold: bool) -> Fit:
    """Fit one member; with the ``threshold``, cap its background and refit the sources on that."""
    fit = minimise(model, n_steps, tolerance=0.05)
    if threshold:
        for run in model.runs:
            run.ceiling = background_ceiling(run.cube)
        capped = minimise(model, n_steps, tune=False, hold_background=True)
        fit = replace(capped, losses=fit.losses + capped.losses)
    return fit


def _interval(estimates: Estimates) -> tuple[float, float]:
    """The 95% interval on the source counts, from end to end of what the data cannot decide."""
    total = estimates["source", ALL, "total"]
    low, high = (estimates.get(("source", ALL, end), total) for end in ("least", "most"))
    return max(float(low[0] - 2 * low[1].sqrt()), 0.0), float(high[0] + 2 * high[1].sqrt())


def _limit(found: Detection, estimates: Estimates, free_shape: bool) -> tuple[float, float]:
    """With no source accepted, the limit covers the best candidate and any wider source."""
    wide = widest_limit(found.fit, found.energies, found.largest, free_shape)
    state = Snapshot(found.fit)
    model = add_unit(found.fit.model, found.best, found.energies, None)
    counts = sum(float(model.parts(run)[1].counts.sum()) for run in model.runs)
    state.restore()
    error = counts / max(found.best.score / math.sqrt(found.best.variance), 1.0)
    zero = estimates["background", ALL, "total"][0] * 0
    estimates["source", ALL, "total"] = (
        zero,
        zero + max(counts**2 + error**2, (wide / N_SIGMA) ** 2),
    )
    return 0.0, max(counts + N_SIGMA * error, wide)


def _folded_limit(found: Detection, optics: Optics, estimates: Estimates) -> FoldedSource:
    """The best candidate with a typical spectrum, as the "limit" that flux points scale."""
    model = fold(add_unit(found.fit.model, found.best, found.energies, None), optics)
    source, total = folded_sources(model)[0], estimates["source", ALL, "total"][0] * 0
    for r, run in enumerate(model.runs):
        cube = add_parts(torch.zeros_like(run.cube.mask), [source.part(run.cube)])
        estimates["limit", r, "cube"], total = (cube, cube * 0), total + cube.sum()
    sky = add_parts(torch.zeros_like(source.sky.mask), [source.flux_image()])[0]
    for key, value in (
        (("limit", ALL, "total"), total),
        (("piece 0", ALL, "sky"), sky),
        (("piece 0", ALL, "dnde"), source.dnde()),
        (("source", ALL, "flux"), sky.sum()),
    ):
        estimates[key] = value, value * 0
    return source
