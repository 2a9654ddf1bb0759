"""Matched filters over position, size, shape and spectrum: where the next source component goes.

Each filter's best place is found on the residuals. Its significance there counts all the freedom
of the fitted model, which takes in most of a wide source.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from .filters import TILT, TILTS, Candidate, Filter, highest_peaks, significance, unshared
from .likelihood import TINY, poisson_residual
from .linear import chunks
from .model import Model
from .optimiser import Fit
from .run import Cube, Run, cell_sums
from .source import Energies

POINT = Filter(0.8)
ROUND = (
    *(Filter(1.4), Filter(2.0)),
    *(Filter(2.5, power=6), Filter(3.5, power=6)),
    *(Filter(1.2, ring=3.4), Filter(1.2, ring=4.8)),
)
"""Gaussians, disks and rings. Sizes are in cells, which double from level to level."""
LONG = tuple(Filter(1.4 * math.sqrt(ratio), ratio=ratio) for ratio in (3.0, 10.0))
LONG_WIDTHS = (0.07, 0.33)
"""Ellipses and ridges, and the range of their narrow width in units of the field's radius."""

UNIFORM = 4.0
"""Width of the Gaussian that stands for emission that fills the field, in field radii."""

NEIGHBOURS = {"size": 2 * math.sqrt(2) / 3, "shape": 0.9, "spectrum": math.exp(-(TILT**2) / 2)}
"""Correlation in noise of two filters that differ by one step, such as a Gaussian and a disk."""

CHART_CENTRES = [
    [(0, a, b * (1 + math.sqrt(5)) / 2)[(i + k) % 3] for i in range(3)]
    for a, b, k in product((-1, 1), (-1, 1), range(3))
]
"""A sphere is searched in twelve flat charts, about the corners of an icosahedron."""


@dataclass
class Scanner:
    """Scans fields of this ``radius`` with filters up to ``largest``, both in pixels.

    If runs on other fields tell the background's level, it also tries ``uniform`` emission.
    """

    energies: Energies
    radius: float
    largest: float
    uniform: bool = False

    def candidates(self, fit: Fit, free: bool = True) -> list[Candidate]:
        """The best candidate of each filter, the least likely in noise first.

        Unless the model is ``free``, it is taken as exact.
        """
        runs, best = fit.model.runs, dict[Filter, Candidate]()
        sums = torch.cat([self._cumulants(fit.model, run) for run in runs], 2)
        for axes, near, own in _charts(runs):
            xy = torch.cat([run.cube.flat(axes) for run in runs])
            for new in self._scan_chart(sums[..., near], xy[near], own):
                new.axes, key = axes, new.shape._replace(angle=0)
                pair = [new, best[key]] if key in best else [new]
                best[key] = max(pair, key=lambda c: c.sigma)
                best[key].n_cells = sum(c.n_cells for c in pair)
        found = list(best.values())
        if self.uniform:
            x, y = torch.cat([run.cube.xy for run in runs]).mean(0).tolist()
            found.append(Candidate(x, y, Filter(UNIFORM * self.radius), skew=1e-6, n_cells=0))
        # The fit has absorbed so much of a wide source that its residual alone says little.
        worth = [c for c in found if c.sigma > 1.5 or c.shape.size > 0.2 * self.radius]
        if free and worth:
            score, variance, left = self.profiled_scores(worth, fit)
            skew = score.new_tensor([c.skew / c.variance**1.5 for c in worth]) * left**1.5
            rows = torch.stack([score, left, skew, significance(score, left, skew)], 1).tolist()
            for c, row in zip(worth, rows, strict=True):
                c.score, c.variance, c.skew, c.sigma = row
        return sorted(found, key=lambda c: c.log_p)

    def expected_peaks(self, candidate: Candidate, n_filters: int) -> float:
        """How many peaks as rare as ``candidate`` noise gives in a scan of ``n_filters``.

        Each filter counts only with the peaks that its neighbour does not share (Hunter's bound).
        """
        size, shape, spectrum = (unshared(max(candidate.sigma, 2), r) for r in NEIGHBOURS.values())
        n_spectra = 1 + (len(TILTS) - 1) * spectrum * (len(self.energies.t) > 1)
        # A Gaussian has a smaller one as its neighbour; the others have a Gaussian too.
        n_shapes = 1 + (n_filters - 1) * size * (1 + 2 * shape) / 3
        return n_shapes * n_spectra * math.exp(candidate.log_p)

    def profiled_scores(self, trials: list[Candidate], fit: Fit) -> tuple[Tensor, Tensor, Tensor]:
        """Each trial's score, its variance, and what the fitted parameters leave of that."""
        runs = zip(fit.model.runs, fit.merged.runs, strict=True)
        by_run = [self._projections(trials, fit.model, *pair) for pair in runs]
        scores, variances, overlaps = zip(*by_run, strict=True)
        score, variance = torch.stack(scores).sum(0), torch.stack(variances).sum(0)
        overlap = fit.posterior.gather(list(overlaps))
        left = variance - (overlap * fit.posterior.solve(overlap)).sum(1)
        # Merged pixels are good to a small share of the whole variance.
        return score - overlap @ fit.step, variance, torch.maximum(left, 1e-3 * variance) + TINY

    def _cumulants(self, model: Model, run: Run) -> Tensor:
        """Of the score in each pixel, of shape (3, tilts, pixels)."""
        cube, expected = run.cube, model.expected(run)
        assert cube.response is not None
        t = self.energies.t[self.energies.index(cube)]
        spectra = (t.new_tensor(TILTS)[:, None] * t).exp()
        ratio = cube.response * cube.mask / expected
        first = spectra @ (cube.response * poisson_residual(cube.counts, expected, cube.mask))
        higher = (spectra ** (k + 1) @ (ratio**k * cube.response) for k in (1, 2))
        return torch.stack([first, *higher])

    def _scan_chart(self, sums: Tensor, xy: Tensor, own: Tensor | None) -> list[Candidate]:
        """The peak of each filter among the ``own`` positions."""
        low = xy.amin(0)
        column, row = (xy - low).round().long().T
        nx, ny = int(column.max()) + 1, int(row.max()) + 1
        # Ten images: each cumulant for each tilt, and where a peak is allowed.
        grid, index = sums.new_zeros(3 * len(TILTS) + 1, ny * nx), row * nx + column
        grid[:-1].index_add_(1, index, sums.flatten(0, 1))
        grid[-1].index_add_(0, index, sums[1, 0] if own is None else sums[1, 0] * own)
        grid, cell, found = grid.view(-1, ny, nx), 1, []
        filters = [POINT] + [f for f in ROUND if f.size <= self.largest]
        while filters:
            cumulants = grid[:-1].unflatten(0, (3, -1))
            found += highest_peaks(cumulants, grid[-1], tuple(filters), cell, low)
            if LONG_WIDTHS[0] < 1.4 * cell / self.radius < LONG_WIDTHS[1]:
                turned = (f for shape in LONG for f in shape.turns)
                found += highest_peaks(cumulants[:, :1], grid[-1], tuple(turned), cell, low)
            padding = 0, grid.shape[-1] % 2, 0, grid.shape[-2] % 2
            grid = 4 * torch.nn.functional.avg_pool2d(torch.nn.functional.pad(grid, padding), 2)
            cell *= 2
            filters = [f for f in ROUND if f.size * cell <= self.largest]
        return found

    def _projections(
        self, trials: list[Candidate], model: Model, run: Run, merged: Run
    ) -> list[Tensor]:
        """Each trial's score in ``run``, its variance, and its covariance with the parameters'."""
        cube, cells, parts = run.cube, merged.cube.cells, model.parts(merged, derivatives=True)
        assert cube.response is not None
        expected = model.expected(run, None if cells else parts)
        response = cube.response * cube.mask
        ratio = response / expected
        residual, information = ratio * (cube.counts - expected), ratio * response
        if cells:
            ratio, share = cells.total(response) / model.expected(merged, parts), response.sum(0)
            share /= cells.total(share[None])[0, cells.index] + TINY
        t = self.energies.t[self.energies.index(cube)]
        spectra = (t.new_tensor([c.tilt for c in trials])[:, None] * t).exp()
        sums, n_cells = t.new_zeros(2, len(trials), len(t)), ratio.shape[1]
        in_cells = t.new_zeros(len(trials), n_cells)
        for pixels, near, images in _profiles(trials, cube):
            sums[0, near] += images @ residual[:, pixels].T
            sums[1, near] += images**2 @ information[:, pixels].T
            if cells:
                in_cells[near] += cell_sums(images * share[pixels], cells.index[pixels], n_cells)
            else:
                in_cells[near, pixels] = images
        overlaps = []
        for rows in chunks(len(trials), ratio.numel(), least=1):
            weighted = ratio * spectra[rows, :, None] * in_cells[rows, None]
            overlaps.append(torch.cat([part.project(weighted) for part in parts], 1))
        return [(spectra * sums[0]).sum(1), (spectra**2 * sums[1]).sum(1), torch.cat(overlaps)]


def _profiles(trials: list[Candidate], cube: Cube) -> Iterator[tuple[slice, list[int], Tensor]]:
    """Strips of the pixels of ``cube``, the trials that reach each, and their images there."""
    flat = {axes: cube.flat(axes).T.contiguous().T for axes in {c.axes for c in trials}}
    for pixels in chunks(len(cube.xy), len(trials), least=2**14):
        ends = {axes: [float(end) for end in xy[pixels, 1].aminmax()] for axes, xy in flat.items()}
        near = [
            i
            for i, c in enumerate(trials)
            if ends[c.axes][0] - c.shape.reach < c.y < ends[c.axes][1] + c.shape.reach
        ]
        if near:
            images = [trials[i].profile(flat[trials[i].axes][pixels]) for i in near]
            yield pixels, near, torch.stack(images)


def chart_axes(centre: Tensor) -> Tensor:
    """Three orthogonal unit vectors, the last along ``centre``."""
    centre = centre / centre.norm()
    first = torch.linalg.cross(centre, torch.eye(3).to(centre)[centre.abs().argmin()])
    first = first / first.norm()
    return torch.stack([first, torch.linalg.cross(centre, first), centre])


def _charts(runs: list[Run]) -> list[tuple[Tensor | None, Tensor | slice, Tensor | None]]:
    """For each: its axes, the pixels that it shows, and those among them that are nearest to it."""
    spheres = [run.cube.sphere for run in runs if run.cube.sphere is not None]
    if not spheres:
        return [(None, slice(None), None)]
    centres = torch.nn.functional.normalize(spheres[0].new_tensor(CHART_CENTRES))
    cosines = torch.nn.functional.normalize(torch.cat(spheres)) @ centres.T
    nearest, near = cosines.argmax(1), cosines > 0.4
    return [
        (chart_axes(centres[i]), near[:, i], nearest[near[:, i]] == i)
        for i in nearest.unique().tolist()
    ]
