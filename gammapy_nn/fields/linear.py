"""Derivatives of a cube by its parameters, kept as products of spectral and spatial factors.

The Jacobian of the whole cube is never formed: that is what makes second-order steps cheap.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, combinations_with_replacement, pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor

from .grid import Grid
from .parameters import Parameters

CHUNK = 2**18
"""Elements in a temporary array, chosen to stay in cache."""

APART = 1e-6
"""Two sources whose counts are correlated by less than this have no term in the Fisher matrix."""


@dataclass(eq=False)
class DesignBlock:
    """``d log(counts[e, p]) / d parameters[a, j] = spectral[e, a] * spatial[p, j]``.

    ``spatial`` may also have the shape (energies, pixels, j), if it changes with energy. With a
    ``grid`` its rows are the nodes of that, and `at` gives those of pixels.
    """

    parameters: Parameters
    spectral: Tensor
    spatial: Tensor
    grid: Grid | None = None

    def factors(self) -> tuple[Tensor, Tensor]:
        """Two matrices with the block's `output` as their product, and as small as can be."""
        values = self.parameters.value.view(self.spectral.shape[1], -1)
        if self.grid:
            return self.spectral, self.grid.on_pixels(values @ self.spatial.T)
        if len(values) < values.shape[1]:
            return self.spectral, values @ self.spatial.T
        return self.spectral @ values, self.spatial.T

    def at(self, where: Tensor | slice | None) -> "DesignBlock":
        """The block on some of its pixels, or for None on all."""
        if self.grid:
            spatial = self.grid.on_pixels(self.spatial.T, slice(None) if where is None else where).T
        elif where is None:
            return self
        elif isinstance(where, slice):
            spatial = self.spatial[..., where, :]
        else:
            spatial = self.spatial.index_select(-2, where)
        return DesignBlock(self.parameters, self.spectral, spatial)

    def by_energy(self, cube: Tensor) -> Tensor:
        """``cube`` times each pixel feature, summed over pixels."""
        if self.grid:
            pieces = chunks(cube.shape[-1], self.spatial.shape[1], least=4096)
            return torch.stack([cube[..., rows] @ self.at(rows).spatial for rows in pieces]).sum(0)
        if self.spatial.ndim == 2:
            return cube @ self.spatial
        return (cube[..., None, :] @ self.spatial)[..., 0, :]


@dataclass(eq=False)
class Prediction:
    """One additive part of the expected counts, on the pixels ``where`` (None for all)."""

    counts: Tensor
    blocks: list[DesignBlock] = field(default_factory=list)
    where: Tensor | None = None

    def take(self, cube: Tensor) -> Tensor:
        """The part's own pixels of a whole cube."""
        return cube if self.where is None else cube[..., self.where]

    def on(self, cube: Tensor) -> Tensor:
        """Its counts on all pixels of a cube that is shaped like ``cube``."""
        if self.where is None:
            return self.counts
        return torch.zeros_like(cube).index_add_(1, self.where, self.counts)

    def project(self, cube: Tensor | None = None) -> Tensor:
        """Gradient of ``sum(cube * counts)`` by the parameters; of the total, with no ``cube``.

        A stack of cubes gives a row for each.
        """
        weighted = self.counts if cube is None else self.take(cube) * self.counts
        return torch.cat(
            [(t.spectral.T @ t.by_energy(weighted)).flatten(-2) for t in self.blocks], -1
        )

    def spectrum_jacobian(self) -> Tensor:
        """Derivatives of the sum over pixels, of shape (energies, parameters)."""
        matrices = [t.spectral[:, :, None] * t.by_energy(self.counts)[:, None] for t in self.blocks]
        return torch.cat([matrix.flatten(1) for matrix in matrices], 1)

    def image_jacobian(self, rows: slice = slice(None)) -> Tensor:
        """Derivatives of the sum over energy, of shape (pixels, parameters)."""
        counts, matrices = self.counts[:, rows], []
        for t in (block.at(rows) for block in self.blocks):
            if t.spatial.ndim == 2:
                matrix = (counts.T @ t.spectral)[:, :, None] * t.spatial[:, None]
            else:
                matrix = torch.einsum("ep,ea,epj->paj", counts, t.spectral, t.spatial)
            matrices.append(matrix.flatten(1))
        return torch.cat(matrices, 1)

    def change(self, step: Tensor) -> Tensor:
        """First-order change of the counts for a ``step`` in the parameters."""
        log_change = torch.zeros_like(self.counts)
        for t, piece in zip(self.blocks, step.split(self.sizes), strict=True):
            by_energy = t.spectral @ piece.view(t.spectral.shape[1], -1)
            log_change += (t.at(None).spatial @ by_energy[:, :, None])[..., 0]
        return log_change * self.counts

    @property
    def sizes(self) -> list[int]:
        """Number of parameters in each block."""
        return [len(t.parameters) for t in self.blocks]

    def image_variance(self, covariance: Tensor) -> Tensor:
        """Variance of the sum over energy."""
        out = self.counts.new_empty(self.counts.shape[1])
        for rows in chunks(len(out), len(covariance)):
            jacobian = self.image_jacobian(rows)
            out[rows] = ((jacobian @ covariance) * jacobian).sum(1)
        return out

    def variance(self, covariance: Tensor) -> Tensor:
        """Variance of each bin."""
        relative, blocks = torch.zeros_like(self.counts), [t.at(None) for t in self.blocks]
        for i, (one, row) in enumerate(zip(blocks, covariance.split(self.sizes), strict=True)):
            for two, matrix in list(zip(blocks, row.split(self.sizes, 1), strict=True))[i:]:
                relative += (1 if one is two else 2) * _diagonal(one, two, matrix)
        return relative.clamp_(min=0) * self.counts**2


def output(blocks: list[DesignBlock]) -> Tensor:
    """The sum of ``blocks`` as linear functions, of shape (energies, pixels)."""
    spectral, spatial = zip(*(block.factors() for block in blocks), strict=True)
    return torch.cat(spectral, 1) @ torch.cat(spatial)


def fisher_matrix(parts: list[Prediction], weight: Tensor) -> Tensor:
    """`fisher_block` of all pairs of ``parts``, as one matrix."""
    if len(parts) == 1:
        return fisher_block(parts[0], parts[0], weight)
    spans = _spans(sum(part.sizes) for part in parts)
    matrix = weight.new_zeros(spans[-1].stop, spans[-1].stop)
    for i, k in _touching(parts, weight):
        block = fisher_block(parts[i], parts[k], weight)
        matrix[spans[k], spans[i]], matrix[spans[i], spans[k]] = block.T, block
    return matrix


def _touching(parts: list[Prediction], weight: Tensor) -> list[tuple[int, int]]:
    """The pairs of ``parts`` that are not `APART`. Among many sources, that is few of them."""
    pairs = list(combinations_with_replacement(range(len(parts)), 2))
    if len(parts) < 4:
        return pairs
    # By Schwarz's inequality, the product of these images bounds that of the cubes.
    images = weight.new_zeros(len(parts), weight.shape[1])
    for image, part in zip(images, parts, strict=True):
        where = slice(None) if part.where is None else part.where
        image[where] = (part.take(weight) * part.counts.square()).sum(0).sqrt()
    products = images @ images.T
    norms = products.diagonal().sqrt()
    near = (products >= APART * norms * norms[:, None]).tolist()
    return [(i, k) for i, k in pairs if near[i][k] or parts[i].where is None]


def fisher_block(one: Prediction, two: Prediction, weight: Tensor) -> Tensor:
    """``sum(weight * d one * d two)`` over bins, for all pairs of their parameters."""
    shape, (first, second) = (sum(one.sizes), sum(two.sizes)), _overlap(one, two)
    cube = two.take(weight) * two.counts
    cube = cube if second is None else cube[:, second]
    if not cube.numel():
        return weight.new_zeros(shape)
    cube *= one.counts if first is None else one.counts[:, first]
    left = _families([t.at(first) for t in one.blocks])
    right = left if one is two else _families([t.at(second) for t in two.blocks])
    out = weight.new_empty(shape)
    for a, b in combinations_with_replacement(left, 2) if one is two else product(left, right):
        matrix = _cross(a, b, cube)
        for (rows, own_rows), (columns, own_columns) in product(a.places, b.places):
            out[rows, columns] = piece = matrix[own_rows, own_columns]
            if one is two and a is not b:
                out[columns, rows] = piece.T
    return out


class _Family(NamedTuple):
    """Blocks with the same pixel features, as one. ``places`` has each one's parameters, among
    those of all blocks and among those of the family."""

    spectral: Tensor
    spatial: Tensor
    places: list[tuple[slice, slice]]


def _families(blocks: list[DesignBlock]) -> list[_Family]:
    families: dict[int, _Family] = {}
    for block, span in zip(blocks, _spans(len(t.parameters) for t in blocks), strict=True):
        spectral, places, start = block.spectral, [], 0
        if known := families.get(id(block.spatial)):
            spectral, places = torch.cat([known.spectral, spectral], 1), known.places
            start = places[-1][1].stop
        own = slice(start, start + len(block.parameters))
        families[id(block.spatial)] = _Family(spectral, block.spatial, [*places, (span, own)])
    return list(families.values())


def _spans(sizes: Iterable[int]) -> list[slice]:
    return [slice(*pair) for pair in pairwise(accumulate(sizes, initial=0))]


def _overlap(one: Prediction, two: Prediction) -> tuple[Tensor | None, Tensor | None]:
    """Positions of the common pixels within each part, None meaning all of them."""
    if one is two:
        return None, None
    if one.where is None or two.where is None:
        return two.where, one.where
    return common(one.where, two.where)


def common(one: Tensor, two: Tensor) -> tuple[Tensor, Tensor]:
    """Positions in each of two sorted sets of the numbers that both hold."""
    if not len(two):
        return one[:0], two
    places = torch.searchsorted(two, one).clamp_(max=len(two) - 1)
    own = (two[places] == one).nonzero()[:, 0]
    return own, places[own]


def chunks(n_rows: int, row_size: int, least: int = 256) -> list[slice]:
    """Slices of at ``least`` so many rows, whose temporary arrays stay in cache."""
    step = max(least, CHUNK // max(row_size, 1))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _cross(one: _Family, two: _Family, cube: Tensor) -> Tensor:
    """The Fisher matrix of two families. With few functions of energy, those are summed first."""
    a, b = one.spectral.shape[1], two.spectral.shape[1]
    j, k = one.spatial.shape[-1], two.spatial.shape[-1]
    if j > k:
        return _cross(two, one, cube).T
    if a * b < len(cube) and one.spatial.ndim == two.spatial.ndim == 2:
        pairs = (one.spectral[:, :, None] * two.spectral[:, None]).flatten(1)
        matrix = _pixel_sums(one.spatial, two.spatial, pairs.T @ cube).view(a, b, j, k)
        return matrix.permute(0, 2, 1, 3).reshape(a * j, b * k)
    right = _pixel_sums(one.spatial, two.spatial, cube)[:, :, None] * two.spectral[:, None, :, None]
    return (one.spectral.T @ right.flatten(1)).view(a * j, b * k)


def _pixel_sums(left: Tensor, right: Tensor, cube: Tensor) -> Tensor:
    """``sum over p of cube[m, p] * left[p, j] * right[p, k]``."""
    pieces = (
        (cube[:, None, rows] * left[..., rows, :].mT.contiguous()) @ right[..., rows, :]
        for rows in chunks(cube.shape[1], len(cube) * left.shape[-1])
    )
    return reduce(Tensor.add_, pieces)


def _diagonal(one: DesignBlock, two: DesignBlock, matrix: Tensor) -> Tensor:
    """``d log one @ matrix @ d log two`` for each bin."""
    (n_energies, a), b = one.spectral.shape, two.spectral.shape[1]
    j, k = one.spatial.shape[-1], two.spatial.shape[-1]
    if j < k:
        return _diagonal(two, one, matrix.T)
    pairs = (one.spectral[:, :, None] * two.spectral[:, None]).flatten(1)
    middle = matrix.reshape(a, j, b, k).permute(0, 2, 1, 3).reshape(a * b, j * k)
    few_pairs = a * b < n_energies and one.spatial.ndim == two.spatial.ndim == 2
    middle = (middle if few_pairs else pairs @ middle).view(-1, j, k)
    out = matrix.new_empty(len(middle), one.spatial.shape[-2])
    for rows in chunks(out.shape[1], len(middle) * k):
        out[:, rows] = ((one.spatial[..., rows, :] @ middle) * two.spatial[..., rows, :]).sum(-1)
    return pairs @ out if few_pairs else out
