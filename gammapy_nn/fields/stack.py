"""Many runs on one field, as a single run that says the same about the sky.

The sum of the runs' counts holds what they say about a source. What their differences say about
the background becomes a Gaussian constraint on smooth modes of the summed background. To first
order in the corrections, a fit of that one run equals a fit of all of them, at the cost of one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from . import priors
from .background import View
from .bases import OCTAVES, energy_trends, standardise, wave_numbers, waves
from .likelihood import TINY
from .linear import DesignBlock, Prediction, fisher_block
from .merging import Coarse
from .optimiser import Fit
from .parameters import Parameters, Prior
from .run import Constraint, Cube, Run, field_radius

MODE_TRENDS = (6, 2, 1)
"""Trends in energy that the longest waves of the modes have, then the next, then the rest."""
MAX_MODE_SCALE = 2.0
"""A field wider than one camera has waves of up to this many times as many periods."""
INNER = 1.0
"""Offset in degrees within which a source's brightness is compared with the background."""
LOST = 0.03
"""Share of a run's information on a faint sky that it may lose by being summed with others."""
MARGIN = 1.15
"""The modes' box is this much larger than the field, so that they have a slope at its edge."""


@dataclass(eq=False)
class PointedRun:
    """One run: its ``cube``, its ``view``, and the stack's ``energies`` and ``pixels`` of its bins.

    The joint fit sets the rest: the run on ``coarse`` cells and, on all pixels, its own blocks and
    its present ``background``.
    """

    cube: Cube
    view: View
    energies: Tensor
    pixels: Tensor
    coarse: Coarse = field(init=False)
    run: Run = field(init=False)
    background: Tensor = field(init=False)


class Stack:
    """The sum of ``runs`` on pixels at ``xy``, in bins at ``log_energy``."""

    def __init__(self, runs: list[PointedRun], xy: Tensor, log_energy: Tensor) -> None:
        self.runs, self.shape = runs, (len(log_energy), len(xy))
        self.camera = field_radius([runs[0].cube])

        def total(name: str) -> Tensor | None:
            cubes = [getattr(run.cube, name) for run in runs]
            if all(cube is None for cube in cubes):
                return None
            return self.total([0.0 if cube is None else cube for cube in cubes])

        mask = (self.total([1.0] * len(runs)) > 0).to(xy)
        self.cube = Cube(self.total([run.cube.counts for run in runs]), mask, xy, log_energy)
        self.cube.template, self.cube.known = total("template"), total("known")
        self.has_response = all(run.cube.response is not None for run in runs)
        self.cube.response = total("response") if self.has_response else None
        for name in ("bright", "dead"):
            marked = [r.pixels[flag] for r in runs if (flag := getattr(r.cube, name)) is not None]
            if marked:
                setattr(self.cube, name, torch.cat(marked).bincount(minlength=len(xy)) > 0)

    def total(self, cubes: list) -> Tensor:
        """The sum of the fitted bins of one cube for each run."""
        out = self.runs[0].cube.xy.new_zeros(math.prod(self.shape))
        for run, cube in zip(self.runs, cubes, strict=True):
            index = run.energies[:, None] * self.shape[1] + run.pixels
            out.index_add_(0, index.flatten(), (cube * run.cube.mask).flatten())
        return out.view(self.shape)

    def as_run(self, joint: Fit, numbers: list[int]) -> Run:
        """The one run, about the backgrounds of a ``joint`` fit of these run ``numbers``."""
        modes = self._modes()
        if self.cube.response is None:
            self.cube.response = self.response()
        constraint = self.constraint(joint, numbers, modes)
        return Run(self.cube, self.background(), modes, constraint=constraint, camera=self.camera)

    def background(self) -> Tensor:
        """The sum of the runs' present backgrounds."""
        return self.total([run.background for run in self.runs]) + TINY

    def constraint(
        self, joint: Fit, numbers: list[int], modes: list[DesignBlock], hold_shared: bool = False
    ) -> Constraint:
        """What a ``joint`` fit knows of these ``modes`` of the sum, beyond the summed counts.

        With ``hold_shared`` it is for a fixed acceptance, which then has to be fitted beside them.
        """
        sums = [modes[0].spatial.new_zeros(())] * 2

        def overlaps() -> Iterator[Tensor]:
            for run in self.runs:
                fisher, score, overlap = self._projections(run, modes)
                sums[:] = sums[0] + fisher, sums[1] + score
                yield overlap

        pending, covariance = joint.posterior.propagate(
            numbers, overlaps(), joint.step, hold_shared
        )
        fisher, score = sums
        # In each mode, the posterior's variance is a share of what the summed counts alone leave.
        # The rest of its precision is the constraint.
        fisher = fisher + torch.diag(1e-9 * fisher.diagonal() + 1e-13 * fisher.diagonal().max())
        root = torch.linalg.cholesky(fisher)
        for _ in range(2):
            covariance = torch.linalg.solve_triangular(root, covariance.T, upper=False)
        share, vectors = torch.linalg.eigh(covariance)
        factor = root @ vectors * (1 / share.clamp(1e-6, 1) - 1).sqrt()
        curvature = factor @ factor.T
        # Its slope puts the optimum where the joint fit's next step would.
        optimum = torch.cholesky_solve(pending[:, None], root)[:, 0]
        return Constraint(score - pending - curvature @ optimum, curvature)

    def response(self) -> Tensor:
        """Counts from a uniform sky."""
        return self.total(self._responses())

    def share_out(self, sources: list[Tensor]) -> None:
        """Give each run its part of the ``sources``, which are cubes of the stack."""
        weights = self._responses()
        total = self.total(weights) + TINY
        shapes = [(source / total, is_compact(source, self.cube)) for source in sources]
        for run, weight in zip(self.runs, weights, strict=True):
            cube, known = run.cube, 0.0 if run.cube.known is None else run.cube.known
            signals = [shape[run.energies][:, run.pixels] * weight for shape, _ in shapes]
            widths = [priors.SOURCE_IN_RUN["compact"] * compact for _, compact in shapes]
            signal = in_this_run(cube, run.background + known, signals, widths)
            usual = cube.without(cube.bright).mask
            run.coarse.run.cube.known = run.coarse.total((signal + known) * usual)

    def by_run(self, cube: Tensor, is_source: bool) -> list[Tensor]:
        """Each run's share of a ``cube`` of the stack's source or background."""
        weights = self._responses() if is_source else [run.background for run in self.runs]
        ratio = cube / (self.total(weights) + TINY)
        return [
            ratio[run.energies][:, run.pixels] * weight * run.cube.mask
            for run, weight in zip(self.runs, weights, strict=True)
        ]

    def spectra(self) -> Tensor:
        """The response and the background of each run, of shape (runs, 2, energies)."""
        pairs = zip(self.runs, self._responses(), strict=True)
        return torch.stack(
            [(torch.stack([r, run.background]) * run.cube.mask).sum(2) for run, r in pairs]
        )

    def _responses(self) -> list[Tensor]:
        return [
            run.cube.response
            if self.has_response and run.cube.response is not None
            else gamma_response(run.background, run.cube.mask, run.view)
            for run in self.runs
        ]

    def _modes(self) -> list[DesignBlock]:
        """A level in each energy bin, and waves that resolve the camera's structure."""
        xy, counts = self.cube.xy, self.cube.counts.sum(1)
        low, high = xy[self.cube.mask.any(0)].aminmax(dim=0)
        half = MARGIN * (high - low + 1) / 2
        scale = min(max(float(half.prod().sqrt()) / (1.5 * self.camera), 0.5), MAX_MODE_SCALE)
        edges = tuple(round(scale * OCTAVES[i], 1) for i in (0, 1, -1))
        numbers = wave_numbers(edges, round(float(half[0] / half[1]), 1) or 0.05)
        spatial = waves((xy - (low + high) / 2) / half, numbers)
        t = standardise(self.cube.log_energy, counts)
        pairs = [(torch.diag(t * 0 + 1), xy.new_ones(len(xy), 1))] + [
            (energy_trends(t, n), spatial[:, numbers[2] == band].contiguous())
            for band, n in enumerate(MODE_TRENDS)
        ]
        return [free_block(*pair) for pair in pairs]

    @staticmethod
    def _projections(run: PointedRun, modes: list[DesignBlock]) -> tuple[Tensor, Tensor, Tensor]:
        """In one run: the modes' Fisher matrix, their score, and their overlap with its fit."""
        cube, background = run.coarse.run.cube, run.coarse.run.background()
        blocks = [
            DesignBlock(
                m.parameters, m.spectral[run.energies], run.coarse.mean(m.spatial[run.pixels])
            )
            for m in modes
        ]
        own = Prediction(background.counts, blocks)
        expected = background.counts + (TINY if cube.known is None else cube.known + TINY)
        weight = cube.mask / expected
        score = own.project(cube.counts / expected - cube.mask)
        return fisher_block(own, own, weight), score, fisher_block(own, background, weight)


def alike(numbers: list[int], spectra: Tensor) -> list[list[int]]:
    """The runs of these ``numbers``, in groups that can be summed. See `Stack.spectra`.

    Runs that see one sky on unlike backgrounds tell it from the acceptance, and their sum cannot.
    """

    def information(spectra: Tensor) -> Tensor:
        return (spectra[..., 0, :] ** 2 / (spectra[..., 1, :] + TINY)).sum(-1)

    groups, sums = [numbers[:1]], spectra[numbers[:1]]
    for number in numbers[1:]:
        own = spectra[number]
        lost = information(sums) + information(own) - information(sums + own)
        if lost.min() <= LOST * information(own):
            groups[int(lost.argmin())].append(number)
            sums[lost.argmin()] += own
        else:
            groups, sums = [*groups, [number]], torch.cat([sums, own[None]])
    return groups


def free_block(spectral: Tensor, spatial: Tensor) -> DesignBlock:
    """Modes that only a constraint holds."""
    group = spectral.shape[1] * spatial.shape[1] * [0]
    return DesignBlock(Parameters.zeros(Prior.of([priors.FREE], spatial), group), spectral, spatial)


def gamma_response(background: Tensor, mask: Tensor, view: View) -> Tensor:
    """Counts from a uniform sky that is as bright as the ``background`` in the inner camera.

    The hadronic background widens with energy far more than the acceptance of gamma rays does.
    If that is not known, it is taken to keep the background's shape at the peak of the counts.
    """
    shape = view.gamma_shape
    if shape is None:
        peak = int((background * mask).sum(1).argmax())
        shape = torch.cat([background[:peak], background[peak].expand(len(mask) - peak, -1)])
    offset = view.fov.norm(dim=1)
    inner = (offset <= max(INNER, float(offset.min()) + INNER / 2)) * (background > 0)
    return shape * ((background * inner).sum(1) / ((shape * inner).sum(1) + TINY))[:, None]


def is_compact(source: Tensor, cube: Cube) -> bool:
    """Whether a ``source``, a cube of counts, is small enough to vary from run to run."""
    image = source.sum(0)
    area = float(image.sum() ** 2 / (image.square().sum() + TINY))
    return math.sqrt(area / (2 * math.pi)) < priors.COMPACT * field_radius([cube])


def in_this_run(cube: Cube, rest: Tensor, signals: list[Tensor], widths: list[float]) -> Tensor:
    """The sum of ``signals``, each scaled to the counts in ``cube`` beside the ``rest``.

    Each factor has a Gaussian prior about one with its own of the ``widths``, which may be zero.
    """
    total = sum(signals, torch.zeros_like(cube.mask))
    for signal, width in zip(signals, widths, strict=True):
        lit = (cube.counts > 0) & (signal > 0)
        counts, own, others = cube.counts[lit], signal[lit], (rest + total - signal)[lit] + TINY
        expected, factor = float((signal * cube.mask).sum()), 1.0
        for _ in range(40 if width else 0):
            ratio = own / (others.clamp(min=TINY) + factor * own)
            # A flare is not Gaussian: the prior widens with the factor.
            precision = (width * max(factor, 1)) ** -2
            slope = float(counts @ ratio) - expected - precision * (factor - 1)
            step = max(slope / (float(counts @ ratio**2) + precision), -0.9 * factor)
            factor += step
            if abs(step) < 1e-3 * max(factor, 1e-3):
                break
        total = total + (factor - 1) * signal
    return total.clamp(min=0)
