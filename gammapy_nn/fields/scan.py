"""Matched filters over position, size, shape and spectrum: where to put the next unit."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from .likelihood import TINY, poisson_residual
from .linear import chunks
from .model import Model
from .optimiser import Fit
from .run import Run
from .source import Energies

TILTS = (0.0, 0.7, -0.7)
"""Trial spectra: the response's own, harder and softer."""

SHAPES = ((1.4, 0, 2), (2.0, 0, 2), (2.5, 0, 6), (3.5, 0, 6), (1.2, 3.4, 2), (1.2, 4.8, 2))
"""Width, ring radius and power of the filters: Gaussians, disks and rings. Sizes are in cells,
which double from level to level."""

POINT = (0.8, 0, 2)
REACH = 9
"""No filter reaches further, in cells."""

INDEPENDENT = 0.25
"""Neighbouring filters see the same peaks: in noise, they count as this share of their number."""
RARE = 1.5
"""Of peaks as rare as one in a hundred fields, they share fewer: there are this many times more.
Both numbers come from simulated empty fields of 25 to 100 pixels a side."""

Shape = tuple[float, float, int]


@dataclass
class Candidate:
    """The best place for one filter. ``log_p`` allows for its positions, not for other filters.

    ``sigma`` is the significance at this one place.
    """

    x: float
    y: float
    width: float
    radius: float
    power: float
    tilt: float
    score: float
    variance: float
    skew: float
    n_cells: float
    cell: int
    sigma: float

    @classmethod
    def gaussian(cls, x: float, y: float, width: float) -> "Candidate":
        """A filter with the response's own spectrum, which has not been tried yet."""
        return cls(x, y, width, 0, 2, 0, score=0, variance=1, skew=0, n_cells=1, cell=1, sigma=0)

    @property
    def log_p(self) -> float:
        """Log of the expected number of higher peaks in noise (their Euler characteristic)."""
        z = max(self.sigma, 1.0)
        roughness = (self.cell / self.width) ** 2 * (0.5 if self.radius else self.power**0.7 / 1.6)
        peaks = self.n_cells * roughness * z / (2 * math.pi) ** 1.5
        tail = 1 / (z * math.sqrt(2 * math.pi))
        return math.log(min(peaks + tail, max(self.n_cells, 1) * tail)) - z**2 / 2

    def profile(self, xy: Tensor) -> Tensor:
        """The filter at positions ``xy``."""
        distance = (xy[:, 0] - self.x).square_().add_((xy[:, 1] - self.y).square_()).sqrt_()
        return _profile(distance, self.width, self.radius, self.power)

    @property
    def counts(self) -> float:
        """Amplitude of the unit that starts here, for a response that sums to one in a pixel."""
        area = math.pi * self.width * (self.width + 2 * math.sqrt(math.pi) * self.radius)
        return area * max(self.score / self.variance, self.variance**-0.5)


def scan(fit: Fit, energies: Energies, largest: float) -> tuple[list[Candidate], float]:
    """The best candidate of each filter up to ``largest`` pixels in size, the best first.

    Also returns the chance that noise gives one as good, in any filter.
    """
    model = fit.model
    low = torch.stack([run.cube.xy.amin(0) for run in model.runs]).amin(0)
    high = torch.stack([run.cube.xy.amax(0) for run in model.runs]).amax(0)
    nx, ny = ((high - low).round().long() + 1).tolist()
    grid = low.new_zeros(3, len(TILTS), ny * nx)
    for run in model.runs:
        cube, expected = run.cube, model.expected(run)
        assert cube.response is not None
        spectra = (low.new_tensor(TILTS)[:, None] * energies.t[energies.index(cube)]).exp()
        ratio = cube.response * cube.mask / expected
        cumulants = [
            spectra @ (cube.response * poisson_residual(cube.counts, expected, cube.mask)),
            spectra**2 @ (ratio * cube.response),
            spectra**3 @ (ratio**2 * cube.response),
        ]
        column, row = (cube.xy - low).round().long().T
        grid.index_add_(2, row * nx + column, torch.stack(cumulants))
    grid, cell, candidates = grid.view(3, len(TILTS), ny, nx), 1, []
    shapes: list[Shape] = [POINT] + [s for s in SHAPES if sum(s[:2]) <= largest]
    while shapes:
        candidates += _peaks(grid, shapes, cell, low)
        grid = 4 * torch.nn.functional.avg_pool2d(_even(grid), 2)
        cell *= 2
        shapes = [s for s in SHAPES if sum(s[:2]) * cell <= largest]
    _allow_for_fit([c for c in candidates if c.sigma > 1.5], fit, energies)
    candidates.sort(key=lambda c: c.log_p)
    expected_peaks = RARE * n_trials(candidates, energies) * math.exp(candidates[0].log_p)
    return candidates, -math.expm1(-expected_peaks)


def n_trials(candidates: list[Candidate], energies: Energies) -> float:
    """The number of independent filters behind the ``candidates`` of one scan."""
    return INDEPENDENT * len(candidates) * (len(TILTS) if len(energies.t) > 1 else 1)


def _profile(distance: Tensor, width: float, radius: float, power: float) -> Tensor:
    return (distance - radius).div_(width).square_().pow_(power / 2).clamp_(max=60).neg_().exp_()


def _significance(score: Tensor, variance: Tensor, skew: Tensor) -> Tensor:
    """Significance of the Poisson variable that has the score's first three cumulants."""
    unit = variance / skew
    mean = variance * unit**2
    excess = (score * unit / mean).clamp(min=0)
    exact = 2 * mean * ((1 + excess) * excess.log1p() - excess)
    return torch.where(excess < 1e-4, mean * excess**2, exact).sqrt()


def _even(grid: Tensor) -> Tensor:
    return torch.nn.functional.pad(grid, (0, grid.shape[-1] % 2, 0, grid.shape[-2] % 2))


@cache
def _kernel(width: float, radius: float, power: int) -> Tensor:
    """The filter, its square and its cube, out to `REACH` cells."""
    steps = torch.arange(-REACH, REACH + 1, dtype=torch.float64)
    profile = _profile(torch.hypot(steps[:, None], steps), width, radius, power)
    return torch.stack([profile, profile**2, profile**3])[:, None]


def _peaks(grid: Tensor, shapes: list[Shape], cell: int, low: Tensor) -> list[Candidate]:
    """The highest peak of each filter on one level's grid of cumulants."""
    ny, nx = grid.shape[-2:]
    size = next_fast_len(ny + REACH, True), next_fast_len(nx + REACH, True)
    transform, seen = torch.fft.rfft2(grid, size), grid[1, 0] > 0
    corner, n_cells, peaks = (low + (cell - 1) / 2).tolist(), int(seen.sum()), []
    for rows in chunks(len(shapes), 4 * transform.numel(), least=1):
        kernels = torch.stack([_kernel(*shape) for shape in shapes[rows]], 1).to(grid)
        filtered = torch.fft.irfft2(transform[:, None] * torch.fft.rfft2(kernels, size), size)
        filtered = filtered[..., REACH : REACH + ny, REACH : REACH + nx].flatten(-2)
        # Rounding in the transform leaves noise where the cumulants are far below their peak.
        filtered[1:] += 1e-13 * filtered[1:].amax(-1, keepdim=True) + TINY
        sigmas = _significance(*filtered).nan_to_num_(0.0)
        for i, (width, radius, power) in enumerate(shapes[rows]):
            sigma = sigmas[i] if radius else sigmas[i] * seen.flatten()
            tilt, place = divmod(int(sigma.argmax()), ny * nx)
            x, y = corner[0] + cell * (place % nx), corner[1] + cell * (place // nx)
            shape = width * cell, radius * cell, power, TILTS[tilt]
            score, variance, skew = filtered[:, i, tilt, place].tolist()
            height = float(sigma[tilt, place])
            peaks.append(Candidate(x, y, *shape, score, variance, skew, n_cells, cell, height))
    return peaks


def profiled_scores(
    candidates: list[Candidate], fit: Fit, energies: Energies
) -> tuple[Tensor, Tensor, Tensor]:
    """Each candidate's score, its variance, and what the fitted weights leave of that."""
    runs = zip(fit.model.runs, fit.merged.runs, strict=True)
    by_run = [_projections(candidates, fit.model, *pair, energies) for pair in runs]
    scores, variances, overlaps = zip(*by_run, strict=True)
    score, variance = torch.stack(scores).sum(0), torch.stack(variances).sum(0)
    overlap = fit.posterior.gather(list(overlaps))
    return score, variance, variance - (overlap * fit.posterior.solve(overlap)).sum(1)


def _allow_for_fit(candidates: list[Candidate], fit: Fit, energies: Energies) -> None:
    """Take from each variance the share that the fitted weights have already absorbed."""
    if not candidates:
        return
    score, variance, left = profiled_scores(candidates, fit, energies)
    left = torch.maximum(left, 0.1 * variance) + TINY
    skew = score.new_tensor([c.skew / c.variance**1.5 for c in candidates]) * left**1.5
    values = torch.stack([score, left, skew, _significance(score, left, skew)], 1).tolist()
    for candidate, row in zip(candidates, values, strict=True):
        candidate.score, candidate.variance, candidate.skew, candidate.sigma = row


def _projections(
    candidates: list[Candidate], model: Model, run: Run, merged: Run, energies: Energies
) -> list[Tensor]:
    """Each candidate's score in ``run``, its variance, and its covariance with the weights'."""
    cube, cells, parts = run.cube, merged.cube.cells, model.parts(merged, derivatives=True)
    assert cube.response is not None
    expected, response = model.expected(run, None if cells else parts), cube.response * cube.mask
    ratio = response / expected
    residual, information = ratio * (cube.counts - expected), ratio * response
    if cells:
        ratio, share = cells.total(response) / model.expected(merged, parts), response.sum(0)
        share /= cells.total(share[None])[0, cells.index] + TINY
    t, found = energies.t[energies.index(cube)], []
    for rows in chunks(len(candidates), max(ratio.numel(), len(cube.xy)), least=1):
        spectra = (t.new_tensor([c.tilt for c in candidates[rows]])[:, None] * t).exp()
        images = torch.stack([c.profile(cube.xy) for c in candidates[rows]])
        scores = (spectra * (images @ residual.T)).sum(1)
        variances = (spectra**2 * (images**2 @ information.T)).sum(1)
        images = cells.total(images * share) if cells else images
        weighted = ratio * spectra[:, :, None] * images[:, None]
        found.append((scores, variances, torch.cat([part.project(weighted) for part in parts], 1)))
    return [torch.cat(pieces) for pieces in zip(*found, strict=True)]
