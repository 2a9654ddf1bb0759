"""The likelihood of any given sky, with the background profiled out.

The background is the one that was fitted beside the sources that a search found, times a correction
that has all of its freedom. That correction is smooth, so it lives on coarse cells; the counts and
the sky keep their pixels.

A profile alone is biased low. It weighs each residual by the sky over the fitted background, and a
run that fell below its template has both a negative residual and the greater weight. One more term
in the likelihood gives the weights of the background before the run's own correction.
"""

import math
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from .likelihood import TINY
from .linear import DesignBlock, Prediction, fisher_block, output
from .merging import Coarse
from .model import Model
from .parameters import Parameters, Prior
from .posterior import Curvature, Posterior
from .run import Constraint, Cube, Run, cell_sums

N_CELLS = 600
"""The correction of each sum has at least this many cells."""

TOLERANCE = 1e-6
"""A profile ends when a step would gain less than this in log-likelihood. That gain is counted, so
what remains is far below anything that a minimiser's derivatives notice."""

SLOW, MAX_STEPS = 0.03, 100
"""The curvature is computed anew when a step leaves more than this share of the gain before it."""

FAR = 1e3
"""After a sky that differs by this much in log-likelihood, the background starts anew."""

NARROW = 0.3
"""A correction with a wider prior follows the counts freely, and leaves no residual."""

DEEPEST = 0.5
"""A negative sky may take this share of a bin's background. The rest then falls exponentially: a
bin that could be emptied would put a kink in the likelihood, and a minimiser's errors go wrong."""


@dataclass
class Basis:
    """A `DesignBlock` whose parameters start at zero, and have a Gaussian prior."""

    spectral: np.ndarray
    spatial: np.ndarray
    mean: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, block: DesignBlock) -> "Basis":
        """For changes from the present parameters of ``block``."""
        own = block.parameters
        tensors = block.spectral, block.spatial, own.mean - own.value, own.width
        return cls(*(tensor.cpu().numpy().copy() for tensor in tensors))

    def block(self, parameters: Parameters | None = None) -> DesignBlock:
        """With new parameters, or with those that it shares."""
        spectral, spatial, mean, width = map(torch.tensor, vars(self).values())
        parameters = parameters or Parameters(
            mean * 0, mean, Prior.fixed(width), torch.arange(len(mean))
        )
        return DesignBlock(parameters, spectral, spatial)


@dataclass
class RunSum:
    """One run, or several with one pointing, as plain arrays that workers and files can hold.

    Attributes
    ----------
    counts, background, found
        Of shape (energies, pixels), and zero in the bins that are not safe. The last is the sky
        that the background was fitted beside.
    cells
        The cell of each pixel.
    departure
        In each cell, the background over its `uncorrected` value, less one.
    own, shared
        The bases of the correction, on the cells.
    gradient, curvature
        Of what the differences between the runs say about its own parameters.
    """

    counts: np.ndarray
    background: np.ndarray
    found: np.ndarray
    cells: np.ndarray
    departure: np.ndarray
    own: list[Basis]
    shared: list[Basis]
    gradient: np.ndarray
    curvature: np.ndarray

    @classmethod
    def of(cls, run: Run, background: Tensor, usual: Tensor, found: Tensor) -> "RunSum":
        """For corrections to the ``background`` of ``run``, as fitted beside a ``found`` sky.

        ``usual`` is its `uncorrected` value.
        """
        coarse = Coarse.of(replace(run, base=background), N_CELLS)
        n = sum(len(block.parameters) for block in run.own)
        constraint = run.constraint or Constraint(
            background.new_zeros(n), background.new_zeros(n, n)
        )
        own, shared = (
            list(map(Basis.of, blocks)) for blocks in (coarse.run.own, coarse.run.shared)
        )
        cubes = run.cube.counts, background.clamp(min=TINY), found
        counts, fitted, sky = ((cube * run.cube.mask).numpy() for cube in cubes)
        terms = constraint.gradient.numpy(), constraint.curvature.numpy()
        after, before = (coarse.total(cube * run.cube.mask) + TINY for cube in (background, usual))
        cells, departure = coarse.index.numpy(), (after / before - 1).numpy()
        return cls(counts, fitted, sky, cells, departure, own, shared, *terms)

    def in_energies(self, bins: slice) -> "RunSum":
        """With the counts of some energy ``bins`` alone."""
        own, shared = (
            [replace(basis, spectral=basis.spectral[bins]) for basis in bases]
            for bases in (self.own, self.shared)
        )
        names = "counts", "background", "found", "departure"
        cubes = {name: getattr(self, name)[bins] for name in names}
        return replace(self, **cubes, own=own, shared=shared)

    def expecting(self, background: np.ndarray, signal: np.ndarray) -> "RunSum":
        """The Asimov data: counts and priors say just this ``background`` and ``signal``."""
        own, shared = (
            [replace(basis, mean=0 * basis.mean) for basis in bases]
            for bases in (self.own, self.shared)
        )
        counts = (background + signal).clip(min=0) * (background > 0)
        cubes = counts, background, signal * (background > 0)
        terms = 0 * self.gradient, self.curvature
        return RunSum(*cubes, self.cells, 0 * self.departure, own, shared, *terms)


def uncorrected(background: Tensor, own: list[DesignBlock]) -> Tensor:
    """A fitted ``background`` without the small corrections among the run's ``own`` blocks."""
    for block in own:
        parameters = block.parameters
        small = (parameters.value - parameters.mean) * (parameters.width < NARROW)
        change = output([replace(block, parameters=replace(parameters, value=small))])
        background = background * (-change.clamp(-2 * NARROW, 2 * NARROW)).exp()
    return background


class _Likelihood:
    """Of one sum's bins in ``mask``, as a function of the correction in its cells."""

    def __init__(self, data: RunSum, mask: np.ndarray, shared: list[DesignBlock]) -> None:
        self.data, self.cells = data, torch.tensor(data.cells)
        self.mask = (mask & (data.background > 0)).ravel()
        n_cells = len(data.own[0].spatial)
        self.start = self._fitted_by_cell(data.background)
        self.reweighted = torch.zeros_like(self.start)
        ones = torch.ones_like(self.start)
        constraint = Constraint(torch.tensor(data.gradient), torch.tensor(data.curvature))
        # This run has no counts, and its "background" is the correction.
        cube = Cube(0 * ones, 0 * ones, ones.new_zeros(n_cells, 2), ones[:, 0])
        self.run = Run(cube, ones, [b.block() for b in data.own], shared, constraint=constraint)
        self.lit = self.mask & (data.counts.ravel() > 0)
        self.usual = self._bins(self.lit)

    def reweight(self) -> None:
        """From the residuals of the last evaluation, which was beside the found sky."""
        residuals = self._fitted_by_cell(self.data.counts - self.data.found) - self.summed
        self.reweighted = residuals * torch.tensor(self.data.departure)

    def put_sky(self, signal: np.ndarray) -> None:
        """Empty bins add only their sum, unless the sky is negative."""
        by_cell, signal = self._fitted_by_cell(signal), signal.ravel()
        negative = self.mask & (signal < 0)
        self.bins = self._bins(self.lit | negative) if negative.any() else self.usual
        self.signal = torch.from_numpy(signal[self.bins[0]])
        contrast = by_cell / (torch.hypot(by_cell, self.start) + TINY)
        self.total = float(by_cell.sum() - (self.reweighted * contrast).sum())

    def evaluate(self) -> tuple[float, Tensor]:
        """The negative log-likelihood, and the score by its own and the shared parameters."""
        (_, cell, counts, start), self.part = self.bins, self.run.background()
        background = start * self.part.counts.view(-1)[cell]
        self.summed = self.start * self.part.counts
        expected = background + self.signal
        log_expected, share = expected.log(), background / expected
        slope, loss = counts * share, self.summed.sum() + self.total
        self.lost = slope * (1 - share)
        if (deep := self.signal < -DEEPEST * background).any():
            n, level = counts[deep], background[deep]
            depth = self.signal[deep] / level / (1 - DEEPEST)
            log_expected[deep] = (level * (1 - DEEPEST)).log() + depth + DEEPEST / (1 - DEEPEST)
            left = log_expected[deep].exp()
            loss += (left - expected[deep]).sum()
            slope[deep] = level + (n - left) * (1 - depth)
            self.lost[deep] = level + n * depth - left * ((1 - depth) ** 2 + depth)
        loss, slope = loss - counts @ log_expected, self._by_cell(slope)
        score = Prediction(slope - self.summed, self.part.blocks).project()
        score[: len(self.data.gradient)] -= self.run.constraint_gradient()
        return float(loss) + self.run.constraint_loss(), score

    def curvature(self) -> Tensor:
        """At the last evaluation. A bright source's cells keep a little, so that it is positive."""
        lost = self._by_cell(self.lost)
        weight = torch.maximum(self.summed - lost, 0.02 * self.summed) / self.part.counts**2
        fisher, n = fisher_block(self.part, self.part, weight), len(self.data.gradient)
        fisher[:n, :n] += torch.tensor(self.data.curvature)
        return fisher

    def background(self) -> np.ndarray:
        """In every safe bin, fitted or not."""
        return self.data.background * self.part.counts[:, self.cells].numpy()

    def _bins(self, chosen: np.ndarray) -> tuple[np.ndarray, Tensor, Tensor, Tensor]:
        """The flat index of the ``chosen`` bins, their cells, counts and starting background."""
        index = np.flatnonzero(chosen)
        energy, pixel = np.divmod(index, len(self.cells))
        arrays = energy * self.start.shape[1] + self.data.cells[pixel]
        arrays = arrays, self.data.counts.ravel()[index], self.data.background.ravel()[index]
        return index, *map(torch.from_numpy, arrays)  # type: ignore[return-value]

    def _fitted_by_cell(self, cube: np.ndarray) -> Tensor:
        fitted = torch.from_numpy(np.where(self.mask.reshape(cube.shape), cube, 0.0))
        return cell_sums(fitted, self.cells, self.data.departure.shape[1])

    def _by_cell(self, values: Tensor) -> Tensor:
        return torch.bincount(self.bins[1], values, self.start.numel()).view_as(self.start)


class Profile:
    """The likelihood of the bins in the ``masks`` of some ``sums`` that share an acceptance.

    Each call starts from the background and the curvature of the last, so it takes a step or two.
    """

    def __init__(self, sums: list[RunSum], masks: list[np.ndarray]) -> None:
        shared = [basis.block().parameters for basis in sums[0].shared]
        self.likelihoods = [
            _Likelihood(data, mask, list(map(Basis.block, data.shared, shared)))
            for data, mask in zip(sums, masks, strict=True)
        ]
        self.parameters = Model([each.run for each in self.likelihoods]).parameters
        self.n_shared = sum(map(len, shared))
        self.mean = torch.cat([p.mean for p in self.parameters])
        self.precision = torch.cat([p.width for p in self.parameters]) ** -2
        self.value = torch.zeros_like(self.mean)
        self.posterior: Posterior | None = None
        self.last = math.inf
        self.minimum([data.found for data in sums])
        for likelihood in self.likelihoods:
            likelihood.reweight()

    def minimum(self, signals: list[np.ndarray]) -> float:
        """The least negative log-likelihood, with the priors, for the sums' ``signals``."""
        for likelihood, signal in zip(self.likelihoods, signals, strict=True):
            likelihood.put_sky(signal)
        objective, scores = self._evaluate(self.value)
        if abs(objective - self.last) > FAR and self.value.any():
            objective, scores = self._evaluate(torch.zeros_like(self.value))
            self.posterior = None
        previous = math.inf
        for _ in range(MAX_STEPS):
            step, gain = self._step(scores)
            if gain > max(SLOW * previous, TOLERANCE):
                self.posterior = None
                step, gain = self._step(scores)
            if gain < TOLERANCE:
                objective -= gain
                break
            start, previous = self.value, gain
            for length in 0.3 ** np.arange(12):
                trial, scores = self._evaluate(start + length * step)
                if trial < objective:
                    break
            else:  # rounding hides what is left to gain
                self._evaluate(start)
                break
            objective = trial
        self.last = objective
        return objective

    def backgrounds(self) -> list[np.ndarray]:
        """Of each sum, at the last minimum."""
        return [likelihood.background() for likelihood in self.likelihoods]

    def tangent(self, skies: list[np.ndarray]) -> Model:
        """The last minimum as a model on all pixels, whose known signal is these ``skies``."""
        shared = [basis.block().parameters for basis in self.likelihoods[0].data.shared]
        runs = []
        for each, sky in zip(self.likelihoods, skies, strict=True):
            mask = torch.tensor(each.mask).view(sky.shape).double()
            counts, background = torch.tensor(each.data.counts), torch.tensor(each.background())
            cube = Cube(counts * mask, mask, mask.new_zeros(len(mask[0]), 2), mask[:, 0])
            cube.known = torch.maximum(torch.tensor(sky), -0.99 * background) * mask
            own = [basis.block() for basis in each.data.own]
            run = replace(
                each.run, own=own, shared=list(map(Basis.block, each.data.shared, shared))
            )
            runs.append(run.on_pixels(cube, background * mask, itemgetter(each.cells)))
        return Model(runs)

    def _evaluate(self, value: Tensor) -> tuple[float, list[Tensor]]:
        self.value = value
        pieces = value.split([len(p) for p in self.parameters])
        for parameters, piece in zip(self.parameters, pieces, strict=True):
            parameters.value = piece
        losses, scores = zip(*(each.evaluate() for each in self.likelihoods), strict=True)
        return sum(losses) + 0.5 * float(self.precision @ (value - self.mean) ** 2), list(scores)

    def _step(self, scores: list[Tensor]) -> tuple[Tensor, float]:
        """Newton's step, and the gain that it promises."""
        if self.posterior is None:
            pairs = zip(scores, (each.curvature() for each in self.likelihoods), strict=True)
            self.posterior = Posterior(Curvature.gather(pairs, self.n_shared), self.precision)
        score = self.posterior.gather(scores) - self.precision * (self.value - self.mean)
        step = self.posterior.solve(score)
        return step, 0.5 * float(score @ step)
