"""One matched filter, and its peaks in an image."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import max_pool2d

from .fourier import images_from, spectra_of
from .likelihood import TINY
from .linear import chunks

TILT = 0.45
TILTS = (0.0, TILT, -TILT)
"""Trial spectra: the response's own, harder and softer."""

CLEAR_SIGMA = 6.0
"""Noise reaches this in no field, so such peaks need not be tried one at a time."""

TILE = 200
"""Cells along a side that are filtered at once. Larger transforms leave the processor's cache."""

AROUND = 2
"""A peak is higher than all cells within this many of it."""


class Filter(NamedTuple):
    """``exp(-(distance / width) ** power)``, with the distance from a centre or from a ``ring``.

    An ellipse has the same area, this axis ``ratio`` and its major axis at ``angle`` from x.
    """

    width: float
    ring: float = 0.0
    power: float = 2
    ratio: float = 1.0
    angle: float = 0.0

    def at(self, dx: Tensor, dy: Tensor) -> Tensor:
        """Its value at these offsets."""
        if self.ratio != 1:
            cos, sin, root = math.cos(self.angle), math.sin(self.angle), math.sqrt(self.ratio)
            dx, dy = (cos * dx + sin * dy) / root, (cos * dy - sin * dx) * root
        square = dx.square().addcmul(dy, dy)
        if self.ring:
            square.sqrt_().sub_(self.ring).square_()
        return square.div_(self.width**2).pow_(self.power / 2).clamp_(max=60).neg_().exp_()

    def scaled(self, factor: float) -> "Filter":
        """The same shape, larger by ``factor``."""
        return self._replace(width=self.width * factor, ring=self.ring * factor)

    @property
    def size(self) -> float:
        """Its outer radius."""
        return self.width + self.ring

    @property
    def reach(self) -> float:
        """The distance beyond which it is below a billionth."""
        return self.ring + self.width * math.sqrt(self.ratio) * 21 ** (1 / self.power)

    @property
    def turns(self) -> list["Filter"]:
        """Itself at as many angles as differ."""
        n = 1 if self.ratio == 1 else math.ceil(1.2 * self.ratio)
        return [self._replace(angle=math.pi * i / n) for i in range(n)]


@dataclass
class Candidate:
    """The best place for one filter, in the flat chart of ``axes``.

    ``score`` is the derivative of the log-likelihood by the filter's amplitude, with its
    ``variance`` and third cumulant, and ``sigma`` the significance at this one place. It was chosen
    among ``n_cells`` cells of ``cell`` pixels. ``lesser`` are the filter's other clear peaks.
    """

    x: float
    y: float
    shape: Filter
    tilt: float = 0.0
    axes: Tensor | None = field(default=None, repr=False)
    score: float = 0.0
    variance: float = 1.0
    skew: float = 0.0
    sigma: float = 0.0
    n_cells: float = 1
    cell: int = 1
    lesser: list["Candidate"] = field(default_factory=list, repr=False)

    @property
    def log_p(self) -> float:
        """Log of the expected number of this filter's higher peaks in noise.

        A cell above the threshold counts if its neighbour in neither direction shares the peak.
        """
        z, shape = max(self.sigma, 1.0), self.shape
        roughness = (self.cell / shape.width) ** 2 * (0.5 if shape.ring else shape.power**0.7 / 1.6)
        peaks = 1 + self.n_cells * unshared(z, math.exp(-roughness / 2)) ** 2
        return math.log(len(shape.turns) * peaks / (z * math.sqrt(2 * math.pi))) - z**2 / 2

    def profile(self, xy: Tensor) -> Tensor:
        """The filter at positions ``xy`` of its chart."""
        return self.shape.at(xy[:, 0] - self.x, xy[:, 1] - self.y)

    @property
    def counts(self) -> float:
        """Amplitude of a component that starts here, for a response that sums to one in a pixel."""
        width, ring = self.shape[:2]
        area = math.pi * width * (width + 2 * math.sqrt(math.pi) * ring)
        return area * max(self.score / self.variance, self.variance**-0.5)


def unshared(sigma: float, correlation: float) -> float:
    """Share of a filter's peaks of this height that are not also those of a neighbour."""
    return math.erf(sigma * math.sqrt((1 - correlation) / (1 + correlation) / 2))


def significance(score: Tensor, variance: Tensor, skew: Tensor) -> Tensor:
    """Significance of the Poisson variable that has the score's first three cumulants."""
    unit = variance / skew
    mean = variance * unit**2
    excess = (score * unit / mean).clamp(min=0)
    exact = 2 * mean * ((1 + excess) * excess.log1p() - excess)
    return torch.where(excess < 1e-4, mean * excess**2, exact).sqrt()


def highest_peaks(
    grid: Tensor, own: Tensor, filters: tuple[Filter, ...], cell: int, low: Tensor
) -> list[Candidate]:
    """The highest peak of each filter on a level's ``grid`` of cumulants, where ``own`` is lit."""
    half = max(math.ceil(2 * f.width * math.sqrt(f.ratio) + f.ring) for f in filters)
    half = min(half, max(own.shape))
    spans = [_spans(n, half + AROUND) for n in own.shape]
    sides = (max(whole.stop - whole.start for whole, _ in axis) for axis in spans)
    size = tuple(next_fast_len(max(side, half + 1) + half, True) for side in sides)
    kernels = (_small_kernels if math.prod(size) < 150**2 else _kernels)(filters, half, size)
    kernels, tiles, lit = kernels.to(grid.device), [], own > 0
    # A ring's centre needs no data, but must be in the chart's own part.
    allowed = torch.stack([lit, lit | (grid[1, 0] <= 0)])
    for (rows, own_rows), (columns, own_columns) in product(*spans):
        corner = low + (cell - 1) / 2 + cell * low.new_tensor([columns.start, rows.start])
        core = torch.zeros_like(lit[rows, columns])
        core[own_rows, own_columns] = True
        images = _filtered(grid[..., rows, columns], kernels, half, size)
        pairs = zip(filters, images, strict=True)
        where = allowed[:, rows, columns].flatten(1), core, cell, corner.tolist()
        tiles.append([_peaks_in_tile(shape, image, *where) for shape, image in pairs])
    peaks, n_cells = [], int(lit.sum())
    for found in zip(*tiles, strict=True):
        top = max((top for top, _ in found), key=lambda peak: peak.sigma)
        top.lesser = [peak for _, clear in found for peak in clear if peak is not top]
        top.n_cells = n_cells * (top.shape.angle == 0)  # its other angles are merged with it
        peaks.append(top)
    return peaks


def _spans(n: int, margin: int) -> list[tuple[slice, slice]]:
    """Tiles along an axis of ``n`` cells: each with its ``margin``, and its own part of that."""
    count = math.ceil(n / TILE)
    spans = []
    for start, stop in pairwise(n * i // count for i in range(count + 1)):
        first = max(start - margin, 0)
        spans.append((slice(first, min(stop + margin, n)), slice(start - first, stop - first)))
    return spans


def _filtered(
    grid: Tensor, kernels: Tensor, half: int, size: tuple[int, ...]
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each filter, its cumulants (3, tilts, cells) and their significance."""
    (ny, nx), transform = grid.shape[-2:], spectra_of(grid, size)
    for rows in chunks(kernels.shape[1], transform.numel(), least=1):
        images = images_from(transform[:, None] * kernels[:, rows], size, slice(half, half + ny))
        images = images[..., half : half + nx].flatten(-2)
        # Rounding in the transform leaves noise where the cumulants are far below their peak.
        images[1:] += 1e-13 * images[1:].amax(-1, keepdim=True) + TINY
        yield from zip(images.unbind(1), significance(*images).nan_to_num_(0.0), strict=True)


def _peaks_in_tile(
    shape: Filter,
    filtered: tuple[Tensor, Tensor],
    allowed: Tensor,
    core: Tensor,
    cell: int,
    corner: list[float],
) -> tuple[Candidate, list[Candidate]]:
    """The highest place in a tile's ``core``, and the clear peaks there."""
    (cumulants, sigma), (ny, nx) = filtered, core.shape
    height = sigma.amax(0) * allowed[int(shape.ring > 0)]
    own = height.where(core.flatten(), -1.0)
    top, clear = int(own.argmax()), []
    if shape.ratio == 1 and own[top] > CLEAR_SIGMA:
        around = max_pool2d(height.view(1, ny, nx), 2 * AROUND + 1, 1, AROUND).flatten()
        clear = ((own == around) & (own > CLEAR_SIGMA)).nonzero()[:, 0].tolist()
    found = {}
    for place in {top, *clear}:
        x, y = corner[0] + cell * (place % nx), corner[1] + cell * (place // nx)
        tilt = int(sigma[:, place].argmax())
        found[place] = peak = Candidate(x, y, shape.scaled(cell), TILTS[tilt], cell=cell)
        peak.score, peak.variance, peak.skew = cumulants[:, tilt, place].tolist()
        peak.sigma = float(height[place])
    return found[top], [found[place] for place in clear]


def _kernels(filters: tuple[Filter, ...], half: int, size: tuple[int, ...]) -> Tensor:
    """Fourier transforms of the filters, their squares and their cubes, out to ``half`` cells."""
    steps = torch.arange(-half, half + 1, dtype=torch.float64)
    profiles = torch.stack([f.at(steps, steps[:, None]) for f in filters])
    return spectra_of(torch.stack([profiles, profiles**2, profiles**3])[:, :, None], size)


_small_kernels = lru_cache(maxsize=16)(_kernels)
