"""The acceptance, each run's correction and the sky, fitted together."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from . import priors
from .acceptance import Acceptance
from .background import View, camera_run
from .linear import DesignBlock
from .merging import Coarse
from .model import Model
from .optimiser import Fit, minimise
from .parameters import Parameters, Prior
from .priors import Width
from .pruning import prune
from .run import Run
from .search import Detection, Search, n_components
from .stack import PointedRun, Stack, free_block

N_CELLS = 190
"""Of each run in the fit of the background."""

MAX_PASSES = 4
"""Of fitting the backgrounds and then the sky."""

MAX_FIELDS = 20
"""The fields with the most runs have a level of their own. Each makes every run's step dearer."""

OFF_RUNS = 3
"""So many runs elsewhere tell a field's level, unless it has one run, which may be an outlier."""


class JointBackground:
    """The backgrounds of the runs in ``stacks``, one for each field, which share an acceptance.

    ``each`` maps the costly steps over the runs.
    """

    def __init__(self, stacks: list[Stack], acceptance: Acceptance, each: Callable = map) -> None:
        self.acceptance, self.each = acceptance, each
        self.runs = [run for stack in stacks for run in stack.runs]
        like = acceptance.nodes
        spectrum = [Width.fixed(width) for width in priors.CORRECTED_SPECTRUM[:2]]
        self.levels = Prior.of([priors.FREE, *spectrum], like)
        # The runs of a field share its season and its night sky, so they also err together.
        crowded = [s for s in stacks if 1 < len(s.runs) < len(self.runs)]
        self.crowded = crowded = sorted(crowded, key=lambda s: -len(s.runs))[:MAX_FIELDS]
        offsets = Parameters.zeros(self.levels, len(crowded) * [0, 1, 2])
        for stack in stacks:
            own = like.new_tensor([stack is other for other in crowded])
            list(each(lambda run, own=own: self._build(run, offsets, own), stack.runs))
        self.levels.width[0] = self.levels.typical[0] = _level_scatter(stacks)

    def fit(self, released: bool) -> Fit:
        """Fit them beside the present sky. Until ``released``, their priors stay capped."""
        model = Model([run.coarse.run for run in self.runs], each=self.each)
        for parameters in model.parameters if released else []:
            parameters.prior.release()
        self.result = minimise(model, 30, tolerance=0.2 * len(self.runs))
        list(self.each(self._evaluate, self.runs))
        return self.result

    def as_run(self, stack: Stack) -> Run:
        """One of its stacks as a single run."""
        first = self.runs.index(stack.runs[0])
        return stack.as_run(self.result, list(range(first, first + len(stack.runs))))

    def as_pointing(self, stack: Stack, numbers: list[int], view: View) -> Run:
        """The runs of these ``numbers`` and of one ``view``, as one that shares the acceptance.

        ``stack`` is their sum. Its own parameters are their mean correction in each energy bin.
        """
        shared = self.acceptance.blocks(stack.cube.log_energy, view)
        spatial = torch.cat([block.spatial for block in shared[:2]], 1)
        spectral = torch.diag(torch.ones_like(stack.cube.log_energy))
        own = [free_block(spectral, spatial)]
        constraint = stack.constraint(self.result, numbers, own, hold_shared=True)
        return Run(stack.cube, stack.background(), own, shared, constraint=constraint)

    def acceptance_covariance(self) -> Tensor:
        """Of the coefficients of the acceptance's shape, and then of its fine structure."""
        shared = self.result.model.shared_parameters
        first = sum(map(len, shared[: shared.index(self.acceptance.shape)]))
        own = slice(first, first + len(self.acceptance.shape) + len(self.acceptance.fine))
        return self.result.posterior.shared_covariance[own, own]

    def _build(self, run: PointedRun, offsets: Parameters, in_field: Tensor) -> None:
        cube, acceptance = run.cube, self.acceptance
        assert cube.template is not None
        start = cube.template * acceptance.spectrum_at(cube.log_energy, run.view)[:, None].exp()
        own = camera_run(
            replace(cube, template=start), run.view, acceptance.radius, acceptance.scatter
        ).own
        # The run's level leaves its own spectrum, for a prior that all runs share.
        spectrum, usual = own[0].parameters, cube.without(cube.bright)
        level = Parameters.zeros(self.levels, [0])
        level.value = spectrum.value[:1] + (usual.counts.sum() / (start * usual.mask).sum()).log()
        spectrum.value[0], spectrum.prior.width[0], spectrum.prior.typical[0] = 0.0, 1e-6, 1e-6
        own.append(DesignBlock(level, own[0].spectral[:, :1], own[0].spatial))
        shared = []
        if len(offsets):
            spectral = (in_field[:, None] * own[0].spectral[:, None, :3]).flatten(1)
            shared.append(DesignBlock(offsets, spectral, own[0].spatial))
        run.run = Run(cube, cube.template.expand_as(cube.mask), own, shared)
        run.coarse = Coarse.of(replace(self._whole(run), cube=usual), N_CELLS)

    def _whole(self, run: PointedRun) -> Run:
        """On all pixels. The acceptance's blocks are large, so they are not kept."""
        blocks = self.acceptance.blocks(run.cube.log_energy, run.view, run.run.own)
        return replace(run.run, shared=run.run.shared + blocks)

    def _evaluate(self, run: PointedRun) -> None:
        run.background = self._whole(run).background().counts


def _level_scatter(stacks: list[Stack]) -> float:
    """R.m.s. of the runs' levels within their fields; runs that are alone count as one field.

    The evidence would also learn from the differences between fields, and so explain away the
    emission that fills one.
    """
    groups = [stack.runs for stack in stacks if len(stack.runs) > 1]
    groups.append([stack.runs[0] for stack in stacks if len(stack.runs) == 1])
    squares, n = priors.RUN_LEVEL**2, 1
    for runs in filter(None, groups):
        levels = torch.cat([run.run.own[-1].parameters.value for run in runs])
        squares, n = squares + float((levels - levels.mean()).square().sum()), n + len(runs) - 1
    return (squares / n) ** 0.5


def fit_jointly(
    skies: list[list[tuple[JointBackground, Stack]]],
    off_fraction: float = 0.0,
    trusted: float = 1.0,
) -> list[Detection]:
    """Find the sources of each sky, which is seen in one stack or in one for each instrument.

    The sky is always fitted with all the background's freedom. What the passes improve is the
    background's priors: a source that is not yet in the model widens them. ``trusted`` is as in
    `Search.start`.
    """
    backgrounds = list(dict.fromkeys(background for sky in skies for background, _ in sky))
    for background in backgrounds:
        background.fit(released=False)
    searches, fits = [], []
    for sky in skies:
        model = Model([background.as_run(stack) for background, stack in sky], [], off_fraction)
        known = all(s in b.crowded and len(b.runs) - len(s.runs) >= OFF_RUNS for b, s in sky)
        search, fit = Search.start(model, known, trusted=trusted)
        searches.append(search)
        fits.append(search.grow(fit))
    for number in range(1, MAX_PASSES):
        before = [(n_components(fit.model), _source_counts(fit.model)) for fit in fits]
        for sky, fit in zip(skies, fits, strict=True):
            for (_, stack), run in zip(sky, fit.model.runs, strict=True):
                stack.share_out(source_cubes(fit.model, run))
        for background in backgrounds:
            background.fit(released=True)
        for i, sky in enumerate(skies):
            # Wider priors find nothing new, but a field alone needs them for its limit.
            if fits[i].model.sources or (number == 1 and len(skies) == 1):
                model = replace(fits[i].model, runs=[b.as_run(stack) for b, stack in sky])
                fits[i] = searches[i].grow(prune(minimise(model, 30, tolerance=0.1)))
        if all(
            n == n_components(fit.model) and abs(_source_counts(fit.model) - total) <= 0.05 * total
            for fit, (n, total) in zip(fits, before, strict=True)
        ):
            break
    return [search.test(fit) for search, fit in zip(searches, fits, strict=True)]


def source_cubes(model: Model, run: Run) -> list[Tensor]:
    """Expected counts of each source in ``run``."""
    return [part.on(run.cube.mask) for part in model.parts(run)[1:]]


def _source_counts(model: Model) -> float:
    return sum(float(part.counts.sum()) for run in model.runs for part in model.parts(run)[1:])
