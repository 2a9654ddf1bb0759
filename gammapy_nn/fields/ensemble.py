"""The default recipe: refit the sources that were found, with members of differing design."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..utils.seeds import RandomState, make_rng, member_seeds
from .catalogue import describe, object_significances
from .constraints import background_ceiling
from .diffuse import Shapes, draw_shapes
from .folding import FoldedSource, IRFs, fold, folded_sources
from .grouping import group_sources, source_strengths
from .likelihood import TINY, one_component
from .limit import N_SIGMA, halo_limit, widest_limit
from .merging import merged
from .model import Model
from .optimiser import Fit, minimise
from .pruning import CROWDED, prune, tolerance
from .search import ALPHA, Detection, Snapshot
from .shrinking import split_by_size
from .summary import (
    ALL,
    Average,
    Estimates,
    Member,
    Separation,
    summarise,
    summarise_flux,
    verdict,
)

TEMPERATURE = 3.0
"""Members are weighted by their evidence to the power 1 / TEMPERATURE, since each is only an
approximate model, and its evidence an approximate integral."""

MARGINAL = 1e-5
"""A source with a greater p-value may be only the peak of emission of any width."""

MEMBER_VIEWS = ("image", "spectrum", "total")


@dataclass
class Ensemble:
    """The settings of an ensemble. With ``threshold``, no pixel's background exceeds the mean."""

    n_members: int
    random_state: RandomState
    threshold: bool = False
    n_steps: int | None = None
    progress: Callable[[list], Iterable] = iter

    def shapes(self, base: Fit, found: Detection) -> Shapes:
        """For each source of ``base`` that is faint and wide, its components in each member."""
        rng, marginal = make_rng(self._seeds[0]), found.p_value > MARGINAL
        return draw_shapes(base, found.search.largest, self.n_members, rng, marginal)

    def members(self, base: Fit, shapes: Shapes) -> Iterator[tuple[Fit, float]]:
        """Each member's fit on merged pixels, and the logarithm of its weight.

        A member has its own random detail on the sources, and its own of the ``shapes``. Those are
        drawn from their posterior, and so need no weight.
        """
        cubes, strengths = [run.cube for run in base.model.runs], source_strengths(base)
        start = base.model if self.threshold else merged(base.model)
        for i, seed in self.progress(list(enumerate(self._seeds[1:]))):
            rng, sources = make_rng(seed), []
            for k, (source, ts) in enumerate(zip(base.model.sources, strengths, strict=True)):
                own = source.plain(shapes[k][i]) if k in shapes else source
                sources.append(own.detailed(cubes, ts, rng, faint=i % 3 != 1 and k not in shapes))
            model = replace(start, runs=[run.copy() for run in start.runs], sources=sources)
            fit = _train(model, self.n_steps or 40, self.threshold)
            yield fit, 0.0 if shapes else fit.log_evidence / TEMPERATURE

    def mean_sky(self, found: Detection) -> list[tuple[Tensor, float]]:
        """Of each source that was ``found`` in one run: its expected counts, and the error of the
        background under it as a share of them."""
        singles = [[k] for k in range(len(found.fit.model.sources))]
        (base, groups), average = split_by_size(found.fit, singles, found.search), Average()
        cube, shapes = base.model.runs[0].cube, self.shapes(base, found)
        weights: list[Tensor] = []
        for fit, log_weight in self.members(base, shapes) if groups else []:
            weights = weights or _apertures(replace(fit.model, sources=base.model.sources), groups)
            pieces = torch.stack([source.part(cube).on(cube.mask) for source in fit.model.sources])
            background, estimates = fit.model.runs[0].background(), {}
            n = sum(background.sizes)
            covariance = fit.posterior.covariance(0)[:n, :n]
            for k, (group, weight) in enumerate(zip(groups, weights, strict=True)):
                slope, level = background.project(weight), (background.counts * weight).sum()
                estimates["sky", k, "cube"] = pieces[group].sum(0), 0 * cube.mask
                estimates["background", k, "total"] = level, slope @ covariance @ slope
            average.add(estimates, log_weight)
        mean = average.estimates
        return [
            (mean["sky", k, "cube"][0], float(mean["background", k, "total"][1].sqrt()))
            for k in range(len(groups))
        ]

    @cached_property
    def _seeds(self) -> list[int]:
        return member_seeds(self.random_state, self.n_members + 1)

    def separate(
        self,
        found: Detection,
        has_template: list[bool],
        free_shape: bool,
        directions: list[Tensor],
        n_sources: int | str = 1,
        anchors: Tensor | None = None,
        irfs: IRFs | None = None,
    ) -> Separation:
        """Sources and background with their errors, from what a search has ``found``.

        With ``irfs``, the members fit the sources in true sky and true energy. ``free_shape`` says
        that neither a template nor other pointings tell the shape of the background. ``directions``
        are the unit vectors of each run's pixels.
        """
        unseen = _unseen(found, free_shape)
        base, grouping = group_sources(found.fit, found.search, n_sources, anchors)
        unfolded, components, has_sky = base.model, grouping.components, bool(base.model.sources)
        sqrt_ts = object_significances(base, grouping.objects)
        shapes = self.shapes(base, found)
        if irfs and has_sky:
            model, shapes = fold(base.model, irfs, found.search.largest, shapes)
            # What this fit leaves undone, every member does again.
            enough = tolerance(model, 0.02) if len(model.sources) > CROWDED else 0.2
            base = prune(minimise(model, 30, enough), whole_sources=False)
        cubes = [run.cube for run in base.model.runs]
        average, members, log_weights = Average(), [], []
        shift = 0.0 if self.threshold else base.model.loss() - merged(base.model).loss()
        for fit, log_weight in self.members(base, shapes):
            parts = [fit.model.parts(run, derivatives=True) for run in fit.model.runs]
            estimates = describe(fit, parts, grouping.objects, directions)
            estimates |= summarise(fit, parts, components)
            if irfs and has_sky:
                estimates |= summarise_flux(fit, components)
            log_weights.append(log_weight)
            average.add(estimates, log_weight)
            values = {
                key: value.float() if key[2] == "image" else value
                for key, (value, _) in estimates.items()
                if key[2] in MEMBER_VIEWS
            }
            losses = [loss + shift for loss in fit.losses]
            members.append(Member(fit.loss + shift, losses, fit.converged, values))
            del estimates  # its cubes would outlast the next member's fit
        for member, log_weight in zip(members, log_weights, strict=True):
            member.weight = math.exp(log_weight - average.log_weight)
        estimates, loss = average.estimates, sum(member.weight * member.loss for member in members)
        ts = max(2 * (found.null_loss - loss), 0.0) if has_sky else 0.0
        interval = _interval(estimates, unseen) if has_sky else _limit(found, estimates, free_shape)
        raw = sum(cube.loss(one_component(cube.counts, cube.mask)) for cube in cubes)
        folded = folded_sources(base.model)
        if irfs and not has_sky:
            folded = [_folded_limit(found, irfs, estimates)]
        return Separation(
            {key: (value, variance.sqrt_()) for key, (value, variance) in estimates.items()},
            members,
            len(unfolded.sources),
            interval,
            ts,
            found.p_value,
            found.p_value < ALPHA,
            {"raw": 2 * (raw - loss), "smooth": ts},
            verdict(cubes, estimates, has_template),
            (components if has_sky else {"source": [0]}) if irfs else {},
            [(source.box, source.nodes) for source in folded],
            grouping.objects,
            sqrt_ts,
            unfolded,
        )


def _apertures(model: Model, groups: list[list[int]]) -> list[Tensor]:
    """For each group of sources, weights of the bins that follow its contrast and sum it to one."""
    (run,), weights = model.runs, []
    background, *parts = model.parts(run)
    for group in groups:
        signal = torch.stack([parts[k].on(run.cube.mask) for k in group]).sum(0)
        weight = signal.sum(0) / (background.counts.sum(0) + TINY) * run.cube.mask
        weights.append(weight / ((weight * signal).sum() + TINY))
    return weights


def _train(model: Model, n_steps: int, threshold: bool) -> Fit:
    """Fit one member; with the ``threshold``, cap its background and refit the sources on that."""
    fit = minimise(model, n_steps, tolerance(model, 0.1 if len(model.sources) > CROWDED else 0.05))
    if threshold:
        for run in model.runs:
            run.ceiling = background_ceiling(run.cube)
        capped = minimise(model, n_steps, tune=False, hold_background=True)
        fit = replace(capped, losses=fit.losses + capped.losses)
    return fit


def _unseen(found: Detection, free_shape: bool) -> float:
    """The limit on the emission that may lie about the sources that were ``found``."""
    fit, scanner = found.fit, found.search.scanner
    if fit.model.off_fraction or not fit.model.sources:
        return 0.0
    if found.p_value > MARGINAL and not free_shape:
        return widest_limit(fit, scanner, free_shape)
    return halo_limit(fit, scanner)


def _interval(estimates: Estimates, unseen: float) -> tuple[float, float]:
    """The 95% interval on the source counts, from end to end of what the data cannot decide."""
    total = estimates["source", ALL, "total"]
    low, high = (estimates.get(("source", ALL, end), total) for end in ("least", "most"))
    down, up = N_SIGMA * float(low[1].sqrt()), max(N_SIGMA * float(high[1].sqrt()), unseen)
    return max(float(low[0]) - down, 0.0), float(high[0]) + up


def _limit(found: Detection, estimates: Estimates, free_shape: bool) -> tuple[float, float]:
    """With no source accepted, the limit covers the best candidate and any wider source."""
    wide = widest_limit(found.fit, found.search.scanner, free_shape)
    state = Snapshot(found.fit)
    model = found.search.with_component(found.fit.model, found.best, None)
    counts = sum(float(model.parts(run)[1].counts.sum()) for run in model.runs)
    state.restore()
    error = counts / max(found.best.score / math.sqrt(found.best.variance), 1.0)
    zero = estimates["background", ALL, "total"][0] * 0
    estimates["source", ALL, "total"] = (
        zero,
        zero + max(counts**2 + error**2, (wide / N_SIGMA) ** 2),
    )
    return 0.0, max(counts + N_SIGMA * error, wide)


def _folded_limit(found: Detection, irfs: IRFs, estimates: Estimates) -> FoldedSource:
    """The best candidate with a typical spectrum, as the "limit" that flux points scale."""
    model = fold(
        found.search.with_component(found.fit.model, found.best, None),
        irfs,
        found.search.largest,
        {},
    )[0]
    source, total = folded_sources(model)[0], estimates["source", ALL, "total"][0] * 0
    for r, run in enumerate(model.runs):
        cube = source.part(run.cube).on(run.cube.mask)
        estimates["limit", r, "cube"], total = (cube, cube * 0), total + cube.sum()
    sky = source.flux_image().on(source.sky.mask)[0]
    for key, value in (
        (("limit", ALL, "total"), total),
        (("piece 0", ALL, "sky"), sky),
        (("piece 0", ALL, "dnde"), source.dnde()),
        (("source", ALL, "flux"), sky.sum()),
    ):
        estimates[key] = value, value * 0
    return source
