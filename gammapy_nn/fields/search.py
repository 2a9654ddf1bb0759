"""Add source components one by one, for as long as the counts ask for more; then test them."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from . import priors
from .components import (
    N_PARAMETERS,
    component_sizes,
    join_components,
    new_component,
)
from .filters import CLEAR_SIGMA, Candidate
from .likelihood import TINY
from .model import Model, add_parts
from .objects import is_diffuse, is_spot
from .optimiser import Fit, minimise
from .pruning import CROWDED, TOUCHING, WING_SIGMA, images_of, overlaps, prune, tolerance, untangled
from .run import Run, field_radius, moved
from .scan import Scanner
from .source import COMPACT, Energies, Source

ALPHA = 0.01
"""A source is accepted when noise would give one as good in fewer than this share of fields."""

SEED_ALPHA = 0.08
"""A first source is tried at this p-value, since the priors may have widened to absorb it."""

WING_ALPHA = 0.125
"""A small component joins a source at this p-value."""

FALSE_SHARE, MOST_FALSE = 0.05, 0.25
"""On the Galactic plane faint sources are common. A catalogue there takes one if noise gives fewer
than `FALSE_SHARE` as good ones in a field. With diffuse emission, that is the share of the rows
(Benjamini and Hochberg's rule), up to `MOST_FALSE` in all."""

POINT_WIDTH = 2.0
"""In pixels: filters up to this width look for those, or up to that of a compact source."""

WIDE = 0.25
"""Size above which a component could be background, in units of the field's radius."""

MAX_COMPONENTS, MAX_ROUNDS = 1000, 60
"""A round adds the best component and, in a crowded field, all that stand clear of any other."""

APART, BESIDE_WIDE = 1.5, 0.7
"""Blobs are added together if they are this many times their summed sizes apart, and have this
share of the significance of the best wide filter."""

SPHERE_LARGEST = 0.4
"""Of a source on a sphere, in radians."""


@dataclass
class Detection:
    """The outcome of a search: its fit, the loss without sources, and the best candidate then."""

    fit: Fit
    null_loss: float
    p_value: float
    best: Candidate
    search: "Search"

    def among(self, n_fields: int) -> "Detection":
        """The same, as one of ``n_fields`` that were all searched."""
        p_value = min(self.p_value * n_fields, 1.0)
        if p_value < ALPHA or not self.fit.model.sources:
            return replace(self, p_value=p_value)
        return replace(self, fit=_without_sources(self.fit), p_value=p_value)


class Snapshot:
    """The state of a model, to go back to."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.state = [(p, p.value, p.prior.width, p.prior.released) for p in fit.model.parameters]

    def restore(self) -> Fit:
        """Put the parameters back, and return the fit that belongs to them."""
        for p, value, width, released in self.state:
            p.value, p.prior.width, p.prior.released = value, width, released
        return self.fit


def find_sources(model: Model, max_components: int = MAX_COMPONENTS) -> Detection:
    """Fit the background of ``model``, add the sources that the counts show, and test them."""
    search, fit = Search.start(model, max_components=max_components)
    return search.test(search.settle(search.grow(fit)))


@dataclass
class Search:
    """The steps of `find_sources`.

    ``fills_field`` allows sources as wide as the field. Only a rigid background, or one that other
    runs constrain, can be told from those. ``largest`` is in pixels, as in `priors.LARGEST`.
    ``on_plane`` says that the field is on the Galactic plane.
    """

    scanner: Scanner
    fills_field: bool
    largest: float
    max_components: int
    on_plane: bool = False

    @classmethod
    def start(
        cls,
        model: Model,
        level_known: bool = False,
        max_components: int = MAX_COMPONENTS,
        trusted: float = 1.0,
    ) -> tuple["Search", Fit]:
        """A search of ``model``, and a first fit whose capped background swallows no source.

        ``level_known`` says that runs on other fields tell the level of the background. The
        priors on sizes follow the ``trusted`` share of the field's radius.
        """
        dim = [
            run if run.cube.bright is None else replace(run, cube=run.cube.without(run.cube.bright))
            for run in model.runs
        ]
        fit = minimise(replace(model, runs=dim), tolerance=0.3)
        _set_responses(model)
        cubes = [run.cube for run in model.runs]
        radius = field_radius(cubes)
        rigid = model.off_fraction > 0 or all(len(run.own) == 1 for run in model.runs)
        widest = radius * (1.0 if rigid else priors.LARGEST)
        if not rigid and all(run.free_shape for run in model.runs):
            widest = radius * priors.LARGEST_WITHOUT_TEMPLATE
        if cubes[0].sphere is not None:
            widest = min(widest, SPHERE_LARGEST * float(cubes[0].sphere[0].norm()))
        search = cls(
            Scanner(Energies.of(cubes), radius, widest, level_known),
            rigid or all(run.constraint for run in model.runs),
            math.inf if rigid else trusted * widest,
            max_components,
        )
        return search, fit if dim == model.runs else search._outshining(model)

    def grow(self, fit: Fit) -> Fit:
        """Add components until no candidate is significant."""
        for _ in range(MAX_ROUNDS):
            if (room := self.max_components - n_components(fit.model)) <= 0:
                break
            candidates = self.scanner.candidates(fit)
            if (model := self._add_best(fit, candidates)) is None:
                break
            if n_components(model) > 2 and model.runs[0].cube.sphere is None:
                for candidate in self._clear(model, candidates)[: room - 1]:
                    model = self.with_component(model, candidate, None)
            fit = minimise(model, 25, tolerance(model, 0.3))
        return fit

    def settle(self, fit: Fit) -> Fit:
        """Let the data choose the background's priors, and drop what that makes needless.

        If some sources are wide, the other explanation is tried too, a loose background without
        them, and the evidence decides.
        """
        fit = prune(_released(fit.model, restart=False))
        compact = self._without_wide(fit.model)
        capped = any(p.prior.cap is not None for p in fit.model.parameters)
        if capped and n_components(compact) < n_components(fit.model):
            stiff = Snapshot(fit)
            loose = prune(self.grow(_released(compact, restart=True)))
            odds = 0.0 if loose.model.sources else priors.STRUCTURE_LOG_ODDS
            fit = loose if _log_odds(loose) > _log_odds(fit) + odds else stiff.restore()
        return fit

    def test(self, fit: Fit) -> Detection:
        """Compare ``fit`` with the background alone.

        That keeps the priors found with the sources in place: real structure in the background
        has widened them by then, and a real source has not.
        """
        fit = untangled(fit)
        state = Snapshot(fit)
        null = _without_sources(fit)
        candidates = self.scanner.candidates(null)
        p_value = -math.expm1(-self.scanner.expected_peaks(candidates[0], len(candidates)))
        if fit.model.sources:
            # A background that has bent under a very bright source leaves the filters little.
            gain = null.objective - fit.objective
            overwhelming = gain > 100 * n_components(fit.model)
            p_value = min(p_value, math.exp(-gain / 2) if overwhelming else 1.0)
        if p_value >= ALPHA:
            fit = null
        elif fit.model.sources:
            fit = state.restore()
        else:  # structure that no source of limited size explains
            fit, p_value = null, 1.0
        return Detection(fit, null.loss, p_value, candidates[0], self)

    def faint_points(self, fit: Fit) -> Fit:
        """Add the compact sources that a catalogue lists, although each alone would not count."""
        widest = max(POINT_WIDTH, COMPACT * self.scanner.radius)
        diffuse = any(is_diffuse(source, self.scanner.radius) for source in fit.model.sources)
        while diffuse or self.on_plane:
            candidates = self.scanner.candidates(fit)
            points = [c for c in candidates if c.shape.size <= widest and not c.shape.ring]
            allowed = min(FALSE_SHARE * (1 + diffuse * len(fit.model.sources)), MOST_FALSE)
            if self.scanner.expected_peaks(points[0], len(points)) > allowed:
                return fit
            start = Snapshot(fit)
            model = self.with_component(fit.model, points[0], None)
            trial = minimise(model, 25, tolerance(model, 0.1))
            if not is_spot(trial, WING_SIGMA) or n_components(model) > self.max_components:
                return start.restore()
            fit = trial
        return fit

    def with_component(self, model: Model, candidate: Candidate, host: int | None) -> Model:
        """``model`` with one more component, in the source number ``host`` or as a new source."""
        sources, energies = [source.plain() for source in model.sources], self.scanner.energies
        counts, x, y, shape = candidate.counts, candidate.x, candidate.y, candidate.shape
        if host is not None:
            cubes, source = [run.cube for run in model.runs], sources[host]
            own = (source.features @ source.spectrum.value).clamp(-60, 60).exp()
            response = torch.cat([cube.response_by_energy() for cube in cubes])
            bins = torch.cat([energies.index(cube) for cube in cubes])
            tilted = (candidate.tilt * energies.t).exp()
            counts *= float(response @ tilted[bins] / (response @ own[bins]))
            x, y = moved(cubes, x, y, candidate.axes, source.axes)
        ellipse = shape.ratio, shape.angle
        new = new_component(counts, x, y, *shape[:2], energies.t, ellipse, self.largest)
        if host is None:
            sources.append(Source.start(energies, new, candidate.tilt, candidate.axes))
        else:
            sources[host] = source.plain(join_components([source.components, new]))
        return replace(model, sources=sources)

    def _outshining(self, model: Model) -> Fit:
        """Fit the sources in the bright pixels on a fixed background, before that can follow."""
        fit = minimise(model, 0, tune=False, hold_background=True)
        for _ in range(6):
            best = max(self.scanner.candidates(fit, free=False), key=lambda c: c.sigma)
            model = self.with_component(fit.model, best, _host(fit.model, best)[0])
            fit = minimise(model, 40, 0.3, tune=False, hold_background=True)
            if not any(_unexplained(model, run) for run in model.runs):
                break
        return minimise(model, 25, tolerance=0.3)

    def _add_best(self, fit: Fit, candidates: list[Candidate]) -> Model | None:
        """Try the best blob, the best ring, the best elongated shape and uniform emission."""
        trials: dict[tuple[bool, ...], tuple[Candidate, int | None]] = {}
        for candidate in sorted(candidates, key=lambda c: -c.sigma):
            shape = candidate.shape
            if candidate.sigma < max(WING_SIGMA, 0.75 * candidates[0].sigma):
                break
            kind = shape.ring > 0, shape.ratio > 1, shape.width > 2 * self.scanner.radius
            # An ellipse also grows from a blob, so it is tried only where it leads.
            if kind not in trials and not (kind[1] and trials):
                host, share = _host(fit.model, candidate)
                p_value = share * self.scanner.expected_peaks(candidate, len(candidates))
                alone = ALPHA if fit.model.sources else SEED_ALPHA
                large = any(kind) or shape.width > WIDE * self.scanner.radius
                if p_value < (alone if host is None else ALPHA if large else WING_ALPHA):
                    trials[kind] = candidate, host
        whole, sources, far = fit.model, fit.model.sources, list[Source]()
        if len(sources) > CROWDED and trials:
            hosts = {host for _, host in trials.values()}
            near = {i for c, _ in trials.values() for i in _near(fit.model, c)} | hosts
            far = [source for i, source in enumerate(sources) if i not in near]
            fit = minimise(_held(fit.model, far), 0, tune=False)
        start, best = Snapshot(fit), None
        for candidate, host in trials.values():
            host = None if host is None else fit.model.sources.index(sources[host])
            trial = minimise(self.with_component(fit.model, candidate, host), 25, 0.3, tune=False)
            significant = fit.objective - trial.objective > WING_SIGMA**2 / 2
            better = best is None or trial.log_evidence > best.fit.log_evidence
            if significant and better and not self.too_wide(trial.model):
                best = Snapshot(trial)
            start.restore()
        return None if best is None else replace(whole, sources=best.restore().model.sources + far)

    def _clear(self, model: Model, candidates: list[Candidate]) -> list[Candidate]:
        """The clear, small blobs that lie apart from each other and from the present components.

        A blob inside a stronger ring, or much weaker than some wide filter, may be a part of that.
        It waits for a later round.
        """
        small = WIDE * self.scanner.radius
        wide = [c.sigma for c in candidates if c.shape.size >= small or c.shape.ratio > 1]
        least = max(CLEAR_SIGMA, BESIDE_WIDE * max(wide, default=0.0))
        peaks = [p for c in candidates for p in (c, *c.lesser) if p.shape.size < small]
        taken = []
        for source in model.sources:
            places = source.components.value.view(-1, N_PARAMETERS)[:, 1:3]
            rows = torch.column_stack([places, component_sizes(source.components)]).tolist()
            taken += [row for row in rows if row[2] < small]
        chosen = []
        for peak in sorted(peaks, key=lambda p: -p.sigma):
            size, blob = peak.shape.size, not peak.shape.ring and peak.shape.ratio == 1
            apart = all(
                math.hypot(peak.x - x, peak.y - y) > APART * (size + s) for x, y, s in taken
            )
            if apart and peak.sigma > least:
                taken.append([peak.x, peak.y, size])
                chosen += [peak] * blob
        return chosen

    def too_wide(self, model: Model) -> bool:
        """Whether some component stands in for the background."""
        if self.fills_field:
            return False
        sizes = torch.cat([component_sizes(source.components) for source in model.sources])
        if all(run.free_shape for run in model.runs) and sizes.max() > self.largest:
            return True
        seen = torch.cat([run.cube.mask.any(0) for run in model.runs])
        images = torch.cat([images_of(source, model) for source in model.sources])[:, seen]
        return bool((images.sum(1) ** 2 > 0.6 * seen.sum() * (images**2).sum(1)).any())

    def _without_wide(self, model: Model) -> Model:
        sources = []
        for source in model.sources:
            small = component_sizes(source.components) <= WIDE * self.scanner.radius
            if kept := small.nonzero()[:, 0].tolist():
                sources.append(source.plain(join_components([source.components], kept)))
        return replace(model, sources=sources)


def n_components(model: Model) -> int:
    """In all its sources."""
    return sum(len(source.components) for source in model.sources) // N_PARAMETERS


def _released(model: Model, restart: bool) -> Fit:
    for parameters in model.parameters:
        parameters.prior.release(restart)
    return minimise(model, 30, tolerance(model, 0.1))


def _without_sources(fit: Fit) -> Fit:
    return minimise(replace(fit.model, sources=[]), tolerance=0.1, tune=False)


def _log_odds(fit: Fit) -> float:
    return fit.log_evidence - priors.COMPONENT_LOG_ODDS * n_components(fit.model)


def _unexplained(model: Model, run: Run) -> bool:
    """Whether the bright pixels hold much more than the model has in them."""
    if run.cube.bright is None:
        return False
    cubes = run.cube.counts, model.expected(run) * run.cube.mask
    counts, expected = (cube[:, run.cube.bright].sum(0) for cube in cubes)
    return bool((counts > 2 * expected + 6 * (expected + 1).sqrt()).any())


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


def _held(model: Model, held: list[Source]) -> Model:
    """``model`` with some of its sources as known signal, which costs a fit nothing."""
    runs = []
    for run in model.runs:
        cube = run.cube
        known = torch.zeros_like(cube.mask) if cube.known is None else cube.known.clone()
        known = add_parts(known, [source.part(cube) for source in held])
        runs.append(replace(run, cube=replace(cube, known=known)))
    return replace(model, runs=runs, sources=[s for s in model.sources if s not in held])


def _near(model: Model, candidate: Candidate) -> list[int]:
    """The sources that would change if a candidate were added."""
    return (_overlaps(model, candidate)[0] > TOUCHING / 4).nonzero()[:, 0].tolist()


def _host(model: Model, candidate: Candidate) -> tuple[int | None, float]:
    """The source that a candidate touches, if any, and the share of the field where one would."""
    if not model.sources:
        return None, 1.0
    shared, areas = _overlaps(model, candidate)
    host = int(shared.argmax())
    return (host, min(1.0, 2 * float(areas[host]))) if shared[host] > TOUCHING else (None, 1.0)


def _overlaps(model: Model, candidate: Candidate) -> tuple[Tensor, Tensor]:
    """Of a candidate with each source; and their summed area, as a share of the field."""
    cubes = [run.cube for run in model.runs]
    wider = replace(candidate, shape=candidate.shape._replace(width=1.5 * candidate.shape.width))
    near = wider.profile(torch.cat([cube.flat(candidate.axes) for cube in cubes]))
    images = torch.stack([images_of(source, model).sum(0) for source in model.sources])
    shared, areas = overlaps(near[None], images)
    return shared[0], areas[0] / len(near)
