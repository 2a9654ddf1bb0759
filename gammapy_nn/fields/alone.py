"""The background of one run, beside the sources that are known and those that it shows itself."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from . import priors
from .checks import dead_area, failed_checks
from .likelihood import TINY
from .linear import DesignBlock, Prediction, fisher_matrix
from .merging import Coarse
from .model import Model
from .optimiser import Fit, minimise
from .parameters import Parameters, Prior
from .priors import Width
from .pruning import significances, untangled
from .run import Cube, Run
from .search import Search
from .stack import in_this_run

SEARCH_CELLS = 1600
"""A search merges pixels for as long as this many remain."""

MAX_COMPONENTS = 12
"""A background needs the brightest emission, and not every detail of a deep field."""

SURE_SIGMA = 12.0
"""A component of this significance passes any test against the background alone."""

REFIT_SIGMA = 25.0
"""A known compact source of this significance is fitted anew, at the run's own resolution."""


@dataclass(eq=False)
class _Signal:
    """A source of fixed shape: these ``counts``, times the exponential of its ``amplitude``."""

    counts: Tensor
    amplitude: Parameters

    @classmethod
    def of(cls, counts: Tensor, width: float) -> "_Signal":
        amplitude = Parameters.zeros(Prior.of([Width.fixed(width)], counts), [0])
        amplitude.max_step = counts.new_ones(1)
        return cls(counts, amplitude)

    @property
    def parameters(self) -> list[Parameters]:
        return [self.amplitude]

    def part(self, cube: Cube, derivatives: bool = False) -> Prediction:
        counts = self.counts[:, cube.cells.pixels] if cube.cells else self.counts
        spectral, spatial = (counts.new_ones(n, 1) for n in counts.shape)
        block = DesignBlock(self.amplitude, spectral, spatial)
        return Prediction(counts * self.amplitude.value.exp(), [block])


@dataclass
class Alone:
    """The fit of ``run``, on ``coarse`` cells.

    ``contrast`` is the share that sources add to the background of each pixel, and ``usual`` the
    prior width of each of the run's parameters before any counts were seen. ``mask`` has the
    bins in the cells.
    """

    run: Run
    coarse: Coarse
    fit: Fit
    contrast: Tensor
    usual: Tensor
    mask: Tensor

    @property
    def cube(self) -> Cube:
        """The cells that were fitted."""
        return self.coarse.run.cube

    def covariance(
        self, n_runs: float, shared: list[DesignBlock] | None = None, prior: Tensor | None = None
    ) -> Tensor:
        """Of the background's parameters, with the sources' brightness free.

        What many runs have in common escapes each single fit, so it counts ``n_runs`` times. That
        is either ``shared`` blocks of this ``prior`` covariance, or the run's usual prior.
        """
        model, run = self.fit.model, self.coarse.run
        parts = model.parts(run, derivatives=True)
        weight = run.cube.mask / model.expected(run, parts)
        more = [replace(block, spatial=self.coarse.mean(block.spatial)) for block in shared or []]
        parts[0].blocks = parts[0].blocks + more
        own = torch.cat([block.parameters.width for block in run.own]) ** 2
        variances = [torch.diag(own + n_runs * self.usual**2 * (prior is None))]
        variances += [] if prior is None else [n_runs * prior]
        n = sum(map(len, variances))
        widths = [float(p.width) for p in model.shared_parameters]
        variances.append(torch.diag(own.new_tensor(widths) ** 2))
        precision = torch.block_diag(*(variance.inverse() for variance in variances))
        return (fisher_matrix(parts, weight) + precision).inverse()[:n, :n]

    def chi2(self) -> float:
        """Mean squared Pearson residual of the image."""
        expected = (self.fit.model.expected(self.coarse.run) * self.cube.mask).sum(0)
        return float(((self.cube.counts.sum(0) - expected) ** 2 / expected).nanmean())

    def relative_error(self) -> float:
        """Of the summed background."""
        background = self.coarse.run.background()
        gradient = background.project(self.cube.mask)
        gradient = torch.nn.functional.pad(gradient, (0, len(self.fit.step) - len(gradient)))
        error = float(gradient @ self.fit.posterior.solve(gradient)) ** 0.5
        return error / float((background.counts * self.cube.mask).sum())

    def failed_checks(self, template: Tensor | None) -> list[str]:
        """What is wrong with the fit, or with its background beside ``template``."""
        run, model = self.coarse.run, self.fit.model
        if template is not None:
            template = self.coarse.total(template * self.mask)
        faults = failed_checks(run.cube, run.background().counts, model.expected(run), template)
        return dead_area(self.run.cube) + faults


def fit_alone(
    run: Run,
    known: list[tuple[Tensor, bool]],
    search: bool,
    left_out: Tensor | None = None,
    stacked_with: float = 0.0,
) -> Alone:
    """Fit the background of ``run``, and with ``search`` any sources beyond the ``known`` ones.

    Each known source is a cube of counts, and whether it is compact. The pixels ``left_out`` count
    only in the search. For a run that is to be ``stacked_with`` others, the prior's variance is
    widened by that many times what they have in common.
    """
    usual = torch.cat([block.parameters.width for block in run.own])
    cube, signals = run.cube, _scaled(run, known, search)
    if search:
        total = sum((s for s, _ in signals), 0 * cube.mask if cube.known is None else cube.known)
        cells = Coarse.of(replace(run, cube=replace(cube, known=total)), SEARCH_CELLS)
        finder, found = Search.start(Model([cells.run]), max_components=MAX_COMPONENTS)
        if (found := finder.grow(found)).model.sources:
            found = finder.settle(found)
        # The test costs a fit and a scan. With no source, or a sure one, it only gives a p-value.
        found = untangled(found)
        if found.model.sources and significances(found).max() < SURE_SIGMA:
            found = finder.test(found).fit
        background, *parts = found.model.parts(cells.run)
        for part in parts:
            ratio = part.on(cells.run.cube.mask) / (background.counts + TINY)
            signal = ratio[:, cells.index] * run.background().counts * cube.mask.any(0)
            signals.append((signal, priors.SOURCE_IN_RUN["compact"]))
    fitted = cube.without(left_out)
    coarse = Coarse.of(replace(run, cube=fitted))
    sources: list = [_Signal.of(coarse.total(s * fitted.mask), width) for s, width in signals]
    for block in run.own:
        block.parameters.prior.release()
    fit = minimise(Model([coarse.run], sources), tolerance=0.1)
    if stacked_with:
        for block, width in zip(
            run.own, usual.split([len(b.parameters) for b in run.own]), strict=True
        ):
            own = block.parameters
            own.prior = Prior.fixed(
                (own.width**2 + stacked_with * (priors.RUN_COMMON * width) ** 2).sqrt()
            )
            own.group = torch.arange(len(own))
        fit = minimise(fit.model, tolerance=0.1, tune=False)
    weight = cube.mask.any(1).to(cube.mask)
    image = sum((weight @ signal for signal, _ in signals), cube.xy[:, 0] * 0)
    contrast = image / (weight @ run.background().counts + TINY) if signals else image
    return Alone(run, coarse, fit, contrast, usual, fitted.mask)


def _scaled(run: Run, known: list[tuple[Tensor, bool]], search: bool) -> list[tuple[Tensor, float]]:
    """The ``known`` sources at about their brightness in ``run``, and the width of its prior."""
    cube, signals = run.cube, []
    if not known:
        return []
    # The run's start was scaled to counts that include the sources.
    background, total = run.background().counts, sum(signal for signal, _ in known)
    usual = cube.without(cube.bright).mask
    level = float((background * usual).sum() / ((background + total) * usual).sum())
    rest = level * (background + total) + (0.0 if cube.known is None else cube.known)
    for signal, compact in known:
        signal, width = level * signal, priors.SOURCE_IN_RUN["compact" if compact else "wide"]
        if compact:
            others = (rest - signal).clamp(min=TINY)
            signal = in_this_run(cube, others, [signal], [width])
            if search and (signal**2 / (others + signal) * cube.mask).sum() > REFIT_SIGMA**2:
                continue
        signals.append((signal, width))
    return signals
