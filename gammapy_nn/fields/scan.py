"""Matched filters over position, size, shape and spectrum: where to put the next unit."""

import math
from dataclasses import dataclass

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from .likelihood import TINY, poisson_residual
from .optimiser import Fit
from .source import Energies

TILTS = (0.0, 0.7, -0.7)
"""Trial spectra: the response's own, harder and softer."""

SHAPES = ((1.4, 0, 2), (2.0, 0, 2), (2.5, 0, 6), (3.5, 0, 6), (1.2, 3.4, 2), (1.2, 4.8, 2))
"""Width, ring radius and power of the filters: Gaussians, disks and rings. Sizes are in cells,
which double from level to level."""

POINT = (0.8, 0, 2)

INDEPENDENT = 0.25
"""Neighbouring filters see the same peaks: in noise, they count as this share of their number."""


@dataclass
class Candidate:
    """The best place for one filter. ``log_p`` allows for its positions, not for other filters."""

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

    @property
    def sigma(self) -> float:
        """Significance at this one place."""
        return float(_significance(*torch.tensor([self.score, self.variance, self.skew])))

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
        distance = (xy - xy.new_tensor([self.x, self.y])).norm(dim=1)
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
    shapes: list[tuple[float, float, int]] = [POINT] + [s for s in SHAPES if sum(s[:2]) <= largest]
    while shapes:
        candidates += _peaks(grid, shapes, cell, low)
        grid = 4 * torch.nn.functional.avg_pool2d(_even(grid), 2)
        cell *= 2
        shapes = [s for s in SHAPES if sum(s[:2]) * cell <= largest]
    _allow_for_fit([c for c in candidates if c.sigma > 1.5], fit, energies)
    candidates.sort(key=lambda c: c.log_p)
    expected_peaks = n_trials(candidates, energies) * math.exp(candidates[0].log_p)
    return candidates, -math.expm1(-expected_peaks)


def n_trials(candidates: list[Candidate], energies: Energies) -> float:
    """The number of independent filters behind the ``candidates`` of one scan."""
    return INDEPENDENT * len(candidates) * (len(TILTS) if len(energies.t) > 1 else 1)


def _profile(distance: Tensor, width: float, radius: float, power: float) -> Tensor:
    return (-(((distance - radius) / width) ** power)).clamp(min=-60).exp()


def _significance(score: Tensor, variance: Tensor, skew: Tensor) -> Tensor:
    """Significance of the Poisson variable that has the score's first three cumulants."""
    unit = variance / skew
    mean = variance * unit**2
    excess = (score * unit / mean).clamp(min=0)
    exact = 2 * mean * ((1 + excess) * excess.log1p() - excess)
    return torch.where(excess < 1e-4, mean * excess**2, exact).sqrt()


def _even(grid: Tensor) -> Tensor:
    return torch.nn.functional.pad(grid, (0, grid.shape[-1] % 2, 0, grid.shape[-2] % 2))


def _peaks(
    grid: Tensor, shapes: list[tuple[float, float, int]], cell: int, low: Tensor
) -> list[Candidate]:
    """The highest peak of each filter on one level's grid of cumulants."""
    ny, nx = grid.shape[-2:]
    size = next_fast_len(ny + 9, True), next_fast_len(nx + 9, True)
    dy, dx = (torch.fft.fftfreq(n, 1 / n, dtype=low.dtype, device=low.device) for n in size)
    distance = torch.hypot(dy[:, None], dx)
    powers = low.new_tensor([1, 2, 3])[:, None, None, None]
    transform, seen = torch.fft.rfft2(grid, size), grid[1, 0] > 0
    peaks = []
    for width, radius, power in shapes:
        kernel = torch.fft.rfft2(_profile(distance, width, radius, power) ** powers)
        filtered = torch.fft.irfft2(transform * kernel, size)[..., :ny, :nx]
        score, variance, skew = filtered
        # Rounding in the transform leaves noise where the cumulants are far below their peak.
        variance += 1e-13 * variance.amax((1, 2), keepdim=True) + TINY
        skew += 1e-13 * skew.amax((1, 2), keepdim=True) + TINY
        sigma = _significance(score, variance, skew).nan_to_num_(0.0)
        best = int((sigma if radius else sigma * seen).argmax())
        tilt, row, column = best // (ny * nx), best // nx % ny, best % nx
        x, y = (low + cell * low.new_tensor([column, row]) + (cell - 1) / 2).tolist()
        u, v, w = filtered[:, tilt, row, column].tolist()
        peaks.append(
            Candidate(
                x,
                y,
                width * cell,
                radius * cell,
                power,
                TILTS[tilt],
                u,
                v,
                w,
                int(seen.sum()),
                cell,
            )
        )
    return peaks


def _allow_for_fit(candidates: list[Candidate], fit: Fit, energies: Energies) -> None:
    """Take from each variance the share that the fitted weights have already absorbed."""
    scores, variances = [0.0] * len(candidates), [0.0] * len(candidates)
    overlaps: list[list[Tensor]] = [[] for _ in candidates]
    for run in fit.model.runs:
        cube, parts = run.cube, fit.model.parts(run, derivatives=True)
        assert cube.response is not None
        expected, t = fit.model.expected(run, parts), energies.t[energies.index(cube)]
        ratio = cube.response * cube.mask / expected
        residual, information = ratio * (cube.counts - expected), ratio * cube.response
        for i, candidate in enumerate(candidates):
            spectrum, image = (candidate.tilt * t).exp(), candidate.profile(cube.xy)
            scores[i] += float(spectrum @ residual @ image)
            variances[i] += float(spectrum**2 @ information @ image**2)
            weighted = ratio * torch.outer(spectrum, image)
            overlaps[i].append(torch.cat([part.project(weighted) for part in parts]))
    for i, candidate in enumerate(candidates):
        overlap = fit.posterior.gather(overlaps[i])
        left = max(variances[i] - float(overlap @ fit.posterior.solve(overlap)), 0.1 * variances[i])
        candidate.skew *= ((left + TINY) / candidate.variance) ** 1.5
        candidate.score, candidate.variance = scores[i], left + TINY
