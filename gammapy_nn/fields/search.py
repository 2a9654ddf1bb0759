"""Grow the sources unit by unit, for as long as the data ask for more."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .likelihood import TINY
from .model import Model
from .optimiser import Fit, minimise
from .scan import Candidate, n_trials, scan
from .source import Energies, Source
from .units import join_units, new_unit, unit_images, unit_sizes

ALPHA = 0.01
"""A source is accepted when noise would give one as good in fewer than this share of fields."""

WING_ALPHA, WING_SIGMA = 0.125, 3.3
"""A small unit joins a source at this chance in noise, and never below this significance."""

WIDE = 0.25
"""Size above which a unit could be background, in units of the field's radius."""

LUMPY = 8.0
"""Log of the prior odds against a lump in the background that is the strongest thing there."""

TOUCHING = 0.2


@dataclass
class Detection:
    """The outcome of a search: the fit with sources, the fit without, and their comparison."""

    fit: Fit
    null_loss: float
    p_value: float
    best: Candidate
    energies: Energies
    largest: float


class Snapshot:
    """The state of a model, to go back to."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.state = [(w, w.value, w.prior.width, w.prior.released) for w in fit.model.weights]

    def restore(self) -> Fit:
        """Put the weights back, and return the fit that belongs to them."""
        for weights, value, width, released in self.state:
            weights.value, weights.prior.width, weights.prior.released = value, width, released
        return self.fit


def find_sources(model: Model, fills_field: bool = False) -> Detection:
    """Fit the background of ``model``, add the sources that the counts show, and test them.

    ``fills_field`` allows sources as wide as the field, which only a rigid background can be
    told from.
    """
    search, fit = Search.start(model, fills_field)
    return search.test(search.settle(search.grow(fit)))


@dataclass
class Search:
    """The steps of `find_sources`.

    Sizes are in pixels: the ``largest`` filter, and above which a unit is ``wide``. A first source
    is tried at the chance ``seed_alpha`` in noise; `ALPHA` is tested after the fit.
    """

    energies: Energies
    largest: float
    wide: float
    fills_field: bool
    max_units: int = 40
    seed_alpha: float = 0.08

    @classmethod
    def start(cls, model: Model, fills_field: bool = False) -> tuple["Search", Fit]:
        """A search of ``model``, and the fit of a stiff background, which swallows no source."""
        fit = minimise(model, tolerance=0.3)
        _set_responses(model)
        energies = Energies.of([run.cube for run in model.runs])
        xy = torch.cat([run.cube.xy[run.cube.mask.any(0)] for run in model.runs])
        radius = math.sqrt(2 * float(xy.var(0, correction=0).sum()))
        largest = (1.0 if fills_field else 0.85) * radius
        return cls(energies, largest, WIDE * radius, fills_field), fit

    def settle(self, fit: Fit) -> Fit:
        """Let the data choose the background's stiffness, and drop what that makes needless.

        If some sources are wide, the other explanation is tried too, a loose background without
        them, and the evidence decides.
        """
        fit = prune(_released(fit.model, restart=False))
        if self.n_wide(fit.model) and any(w.prior.loose is not None for w in fit.model.weights):
            stiff = Snapshot(fit)
            loose = prune(self.grow(_released(self.without_wide(fit.model), restart=True)))
            odds = 0.0 if loose.model.sources else LUMPY
            fit = loose if self.merit(loose) > self.merit(fit) + odds else stiff.restore()
        return fit

    def test(self, fit: Fit) -> Detection:
        """Compare ``fit`` with the background alone.

        That keeps the stiffness found with the sources in place: real structure in the background
        has loosened it by then, and a real source has not.
        """
        state = Snapshot(fit)
        null = minimise(replace(fit.model, sources=[]), tolerance=0.1, tune=False)
        candidates, p_value = scan(null, self.energies, self.largest)
        if p_value >= ALPHA:
            fit = null
        elif fit.model.sources:
            fit = state.restore()
        else:  # structure that no source of limited size explains
            fit, p_value = null, 1.0
        return Detection(fit, null.loss, p_value, candidates[0], self.energies, self.largest)

    def grow(self, fit: Fit) -> Fit:
        """Add units until no candidate earns its place."""
        while sum(len(source.units) for source in fit.model.sources) < 8 * self.max_units:
            grown = self._add_best(fit, scan(fit, self.energies, self.largest)[0])
            if grown is None:
                break
            fit = minimise(grown.model, 25, tolerance=0.3)
        return fit

    def _add_best(self, fit: Fit, candidates: list[Candidate]) -> Fit | None:
        """Try the best blob and the best ring."""
        trials: dict[bool, tuple[Candidate, int | None]] = {}
        for candidate in sorted(candidates, key=lambda c: -c.sigma):
            if candidate.sigma < max(WING_SIGMA, 0.75 * candidates[0].sigma):
                break
            ring = candidate.radius > 0
            if ring not in trials:
                host, share = _host(fit.model, candidate)
                chance = share * n_trials(candidates, self.energies) * math.exp(candidate.log_p)
                alone = ALPHA if fit.model.sources else self.seed_alpha
                large = ring or candidate.width > self.wide
                if chance < (alone if host is None else ALPHA if large else WING_ALPHA):
                    trials[ring] = candidate, host
        start, best = Snapshot(fit), None
        for candidate, host in trials.values():
            trial = minimise(
                add_unit(fit.model, candidate, self.energies, host), 25, 0.3, tune=False
            )
            earned = fit.objective - trial.objective > WING_SIGMA**2 / 2
            better = best is None or trial.log_evidence > best.fit.log_evidence
            if earned and better and (self.fills_field or not _fills_field(trial.model)):
                best = Snapshot(trial)
            start.restore()
        return None if best is None else best.restore()

    def n_wide(self, model: Model) -> int:
        return sum(int((unit_sizes(source.units) > self.wide).sum()) for source in model.sources)

    def without_wide(self, model: Model) -> Model:
        kept = [
            (s, (unit_sizes(s.units) <= self.wide).nonzero()[:, 0].tolist()) for s in model.sources
        ]
        return replace(model, sources=[s.plain(join_units([s.units], k)) for s, k in kept if k])

    def merit(self, fit: Fit) -> float:
        """Evidence, less the choice of a place and size that each unit's prior leaves out."""
        return fit.log_evidence - 3 * sum(len(source.units) // 8 for source in fit.model.sources)


def _released(model: Model, restart: bool) -> Fit:
    for weights in model.weights:
        weights.prior.release(restart)
    return minimise(model, 30, tolerance=0.1)


def add_unit(model: Model, candidate: Candidate, energies: Energies, host: int | None) -> Model:
    """``model`` with one more unit, in the source number ``host`` or as a source of its own."""
    sources = [source.plain() for source in model.sources]
    counts = candidate.counts
    if host is not None:
        cubes = [run.cube for run in model.runs]
        tilted = (candidate.tilt * energies.t).exp()
        own = (sources[host].features @ sources[host].spectrum.value).clamp(-60, 60).exp()
        reach = torch.cat([cube.reach() for cube in cubes])
        planes = torch.cat([energies.index(cube) for cube in cubes])
        counts *= float(reach @ tilted[planes] / (reach @ own[planes]))
    unit = new_unit(counts, candidate.x, candidate.y, candidate.width, candidate.radius, energies.t)
    if host is None:
        sources.append(Source.start(energies, unit, candidate.tilt))
    else:
        sources[host] = sources[host].plain(join_units([sources[host].units, unit]))
    return replace(model, sources=sources)


def prune(fit: Fit, whole_sources: bool = True) -> Fit:
    """Drop the units that later ones, or a looser background, have made needless.

    Without ``whole_sources``, each source keeps its last unit.
    """
    while fit.model.sources:
        sources = fit.model.sources
        places = [(i, k) for i, s in enumerate(sources) for k in range(len(s.units) // 8)]
        sigma = unit_significances(fit)
        if not whole_sources:
            sigma[[len(sources[i].units) == 8 for i, _ in places]] = math.inf
        i, k = places[int(sigma.argmin())]
        if sigma.min() >= (WING_SIGMA - 1 if len(sources[i].units) > 8 else WING_SIGMA):
            break
        keep = [j for j in range(len(sources[i].units) // 8) if j != k]
        rest = [sources[i].plain(join_units([sources[i].units], keep))] if keep else []
        fit = minimise(replace(fit.model, sources=sources[:i] + rest + sources[i + 1 :]), 30, 0.1)
    return fit


def unit_significances(fit: Fit) -> Tensor:
    """Of each unit's amplitude, with the shapes held and the background free."""
    sources = fit.model.sources
    start = len(fit.posterior.factor) - sum(len(w) for s in sources for w in s.weights)
    index: list[int] = []
    for source in sources:
        index += range(start, start + len(source.units), 8)
        start += sum(map(len, source.weights))
    return (fit.posterior.factor[index] ** 2).sum(1).sqrt()


def _set_responses(model: Model) -> None:
    """Give each cube a response: the background's if it has none, and zero under a hard hat."""
    for run in model.runs:
        cube = run.cube
        if cube.response is None:
            cube.response = run.background().counts
            if len(model.runs) == 1:  # a source not yet fitted distorts the shape in position
                level = (cube.response * cube.mask).sum(1) / ((run.base * cube.mask).sum(1) + TINY)
                cube.response = level[:, None] * run.base
        cube.response = cube.response * cube.mask
        if cube.off is not None and not model.off_fraction:
            cube.response *= ~cube.off


def _host(model: Model, candidate: Candidate) -> tuple[int | None, float]:
    """The source that a candidate touches, if any, and the share of the field where one would."""
    xy = torch.cat([run.cube.xy for run in model.runs])
    near = replace(candidate, width=1.5 * candidate.width).profile(xy)
    host, share, closest = None, 1.0, 0.0
    for i, source in enumerate(model.sources):
        image = unit_images(source.units, xy)[0].sum(0)
        areas = [float(p.sum() ** 2 / (p.square().sum() + TINY)) for p in (near, image)]
        overlap = float((near * image).sqrt().sum() / (near.sum() * image.sum() + TINY).sqrt())
        # Relative to the most that two things of these sizes can overlap.
        overlap *= math.sqrt(max(areas) / (min(areas) + TINY))
        if overlap > max(closest, TOUCHING):
            host, share, closest = i, min(1.0, 2 * sum(areas) / len(xy)), overlap
    return host, share


def _fills_field(model: Model) -> bool:
    """Whether some unit is so wide that it stands in for the background."""
    xy = torch.cat([run.cube.xy[run.cube.mask.any(0)] for run in model.runs])
    images: Tensor = torch.cat([unit_images(source.units, xy)[0] for source in model.sources])
    return bool((images.sum(1) ** 2 > 0.6 * len(xy) * (images**2).sum(1)).any())
