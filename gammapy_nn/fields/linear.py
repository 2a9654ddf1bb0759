"""Derivatives of a cube by its weights, kept as products of plane and pixel factors.

The Jacobian of the whole cube is never formed: that is what makes second-order steps cheap.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from .weights import Weights

CHUNK = 2**18
"""Elements in a temporary array, chosen to stay in cache."""


@dataclass(eq=False)
class Term:
    """``d log(counts[e, p]) / d weights[a, j] = planes[e, a] * pixels[p, j]``.

    ``pixels`` may also have the shape (planes, pixels, j), for features that change with energy.
    """

    weights: Weights
    planes: Tensor
    pixels: Tensor

    def output(self) -> Tensor:
        """The term as a linear layer, of shape (planes, pixels)."""
        return (self.planes @ self.weights.value.view(self.planes.shape[1], -1)) @ self.pixels.T

    def at(self, where: Tensor | None) -> "Term":
        """The term on some of its pixels."""
        if where is None:
            return self
        return Term(self.weights, self.planes, self.pixels.index_select(-2, where))

    def by_plane(self, cube: Tensor) -> Tensor:
        """``cube`` times each pixel feature, summed over pixels."""
        if self.pixels.ndim == 2:
            return cube @ self.pixels
        return (cube[..., None, :] @ self.pixels)[..., 0, :]


@dataclass(eq=False)
class Part:
    """One additive part of the expected counts, on the pixels ``where`` (None for all)."""

    counts: Tensor
    terms: list[Term] = field(default_factory=list)
    where: Tensor | None = None

    def take(self, cube: Tensor) -> Tensor:
        """The part's own pixels of a whole cube."""
        return cube if self.where is None else cube[..., self.where]

    def among(self, pixels: Tensor) -> "Part":
        """The part in a cube that has only these sorted ``pixels``."""
        assert self.where is not None
        own = torch.isin(self.where, pixels, assume_unique=True).nonzero()[:, 0]
        where = torch.searchsorted(pixels, self.where[own])
        return Part(self.counts[:, own], [term.at(own) for term in self.terms], where)

    def project(self, cube: Tensor | None = None) -> Tensor:
        """Gradient of ``sum(cube * counts)`` by the weights; of the total, with no ``cube``.

        A stack of cubes gives a row for each.
        """
        weighted = self.counts if cube is None else self.take(cube) * self.counts
        return torch.cat([(t.planes.T @ t.by_plane(weighted)).flatten(-2) for t in self.terms], -1)

    def spectrum_jacobian(self) -> Tensor:
        """Derivatives of the sum over pixels, of shape (planes, weights)."""
        blocks = [t.planes[:, :, None] * t.by_plane(self.counts)[:, None] for t in self.terms]
        return torch.cat([block.flatten(1) for block in blocks], 1)

    def image_jacobian(self, rows: slice = slice(None)) -> Tensor:
        """Derivatives of the sum over planes, of shape (pixels, weights)."""
        counts, blocks = self.counts[:, rows], []
        for t in self.terms:
            if t.pixels.ndim == 2:
                block = (counts.T @ t.planes)[:, :, None] * t.pixels[rows, None]
            else:
                block = torch.einsum("ep,ea,epj->paj", counts, t.planes, t.pixels[:, rows])
            blocks.append(block.flatten(1))
        return torch.cat(blocks, 1)

    def change(self, step: Tensor) -> Tensor:
        """First-order change of the counts for a ``step`` in the weights."""
        log_change = torch.zeros_like(self.counts)
        for t, piece in zip(self.terms, step.split(self.sizes), strict=True):
            by_plane = t.planes @ piece.view(t.planes.shape[1], -1)
            log_change += (t.pixels @ by_plane[:, :, None])[..., 0]
        return log_change * self.counts

    @property
    def sizes(self) -> list[int]:
        """Number of weights in each term."""
        return [len(t.weights) for t in self.terms]

    def image_variance(self, covariance: Tensor) -> Tensor:
        """Variance of the sum over planes."""
        out = self.counts.new_empty(self.counts.shape[1])
        for rows in chunks(len(out), len(covariance)):
            jacobian = self.image_jacobian(rows)
            out[rows] = ((jacobian @ covariance) * jacobian).sum(1)
        return out

    def variance(self, covariance: Tensor) -> Tensor:
        """Variance of each bin."""
        relative = torch.zeros_like(self.counts)
        for i, (one, row) in enumerate(zip(self.terms, covariance.split(self.sizes), strict=True)):
            for two, block in list(zip(self.terms, row.split(self.sizes, 1), strict=True))[i:]:
                relative += (1 if one is two else 2) * _diagonal(one, two, block)
        return relative.clamp_(min=0) * self.counts**2


def fisher_block(one: Part, two: Part, weight: Tensor) -> Tensor:
    """``sum(weight * d one * d two)`` over bins, for all pairs of their weights."""
    out = weight.new_zeros(sum(one.sizes), sum(two.sizes))
    first, second = _overlap(one, two)
    cube = two.take(weight) * two.counts
    cube = cube if second is None else cube[:, second]
    if not cube.numel():
        return out
    cube *= one.counts if first is None else one.counts[:, first]
    left, right = [t.at(first) for t in one.terms], [t.at(second) for t in two.terms]
    blocks = [row.split(two.sizes, 1) for row in out.split(one.sizes)]
    sums: dict[tuple[int, int], Tensor] = {}
    for i, a in enumerate(left):
        for k, b in enumerate(right):
            mirrored = one is two and k < i
            blocks[i][k].copy_(blocks[k][i].T if mirrored else _cross(a, b, cube, sums))
    return out


def _overlap(one: Part, two: Part) -> tuple[Tensor | None, Tensor | None]:
    """Positions of the common pixels within each part, None meaning all of them."""
    if one is two:
        return None, None
    if one.where is None or two.where is None:
        return two.where, one.where
    return (
        torch.isin(one.where, two.where, assume_unique=True).nonzero()[:, 0],
        torch.isin(two.where, one.where, assume_unique=True).nonzero()[:, 0],
    )


def chunks(n_rows: int, row_size: int, least: int = 256) -> list[slice]:
    """Slices of at ``least`` so many rows, whose temporary arrays stay in cache."""
    step = max(least, CHUNK // max(row_size, 1))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _cross(one: Term, two: Term, cube: Tensor, known: dict[tuple[int, int], Tensor]) -> Tensor:
    """The Fisher block of two terms. Terms with the same pixel features share ``known`` sums."""
    (n_planes, a), b = one.planes.shape, two.planes.shape[1]
    j, k = one.pixels.shape[-1], two.pixels.shape[-1]
    if j > k:
        return _cross(two, one, cube, known).T
    if a * b < n_planes and one.pixels.ndim == two.pixels.ndim == 2:
        pairs = (one.planes[:, :, None] * two.planes[:, None]).flatten(1)
        block = _pixel_sums(one.pixels, two.pixels, pairs.T @ cube).view(a, b, j, k)
        return block.permute(0, 2, 1, 3).reshape(a * j, b * k)
    if (key := (id(one.pixels), id(two.pixels))) not in known:
        known[key] = _pixel_sums(one.pixels, two.pixels, cube)
    right = known[key][:, :, None] * two.planes[:, None, :, None]
    return (one.planes.T @ right.flatten(1)).view(a * j, b * k)


def _pixel_sums(left: Tensor, right: Tensor, cube: Tensor) -> Tensor:
    """``sum over p of cube[m, p] * left[p, j] * right[p, k]``."""
    out = cube.new_zeros(len(cube), left.shape[-1], right.shape[-1])
    for rows in chunks(cube.shape[1], len(cube) * left.shape[-1]):
        out += (cube[:, None, rows] * left[..., rows, :].mT.contiguous()) @ right[..., rows, :]
    return out


def _diagonal(one: Term, two: Term, block: Tensor) -> Tensor:
    """``d log one @ block @ d log two`` for each bin."""
    (n_planes, a), b = one.planes.shape, two.planes.shape[1]
    j, k = one.pixels.shape[-1], two.pixels.shape[-1]
    if j < k:
        return _diagonal(two, one, block.T)
    pairs = (one.planes[:, :, None] * two.planes[:, None]).flatten(1)
    middle = block.reshape(a, j, b, k).permute(0, 2, 1, 3).reshape(a * b, j * k)
    few_pairs = a * b < n_planes and one.pixels.ndim == two.pixels.ndim == 2
    middle = (middle if few_pairs else pairs @ middle).view(-1, j, k)
    out = block.new_empty(len(middle), one.pixels.shape[-2])
    for rows in chunks(out.shape[1], len(middle) * k):
        out[:, rows] = ((one.pixels[..., rows, :] @ middle) * two.pixels[..., rows, :]).sum(-1)
    return pairs @ out if few_pairs else out
