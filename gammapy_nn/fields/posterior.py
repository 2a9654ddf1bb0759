"""The Gaussian approximation to the posterior of a model's parameters.

Runs are coupled only through the shared parameters, so each run's own parameters are eliminated in
turn, and the cost grows linearly with the number of runs.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .model import Model

STRIP = 96
"""Rows of a symmetric or triangular product that are computed at once."""


@dataclass
class Curvature:
    """Score and Fisher matrix of the likelihood, in matrices."""

    score: Tensor
    own: list[Tensor]
    mixed: list[Tensor]
    shared: Tensor
    each: Callable

    @classmethod
    def of(cls, model: Model) -> "Curvature":
        """At the model's present parameters."""
        n_shared = sum(map(len, model.shared_parameters))
        return cls.gather(model.each(model.linearise, model.runs), n_shared, model.each)

    @classmethod
    def gather(
        cls, runs: Iterable[tuple[Tensor, Tensor]], n_shared: int, each: Callable = map
    ) -> "Curvature":
        """From each run's score and Fisher matrix, over its own parameters and the shared ones."""
        scores, own, mixed = [], [], []
        sums: list = [0, 0]
        for score, fisher in runs:
            n = len(score) - n_shared
            scores.append(score[:n])
            own.append(fisher[:n, :n].clone())
            mixed.append(fisher[:n, n:].clone())
            sums[0] += score[n:]
            sums[1] += fisher[n:, n:]
        return cls(torch.cat([*scores, sums[0]]), own, mixed, sums[1], each)

    def diagonal(self) -> Tensor:
        """Diagonal of the Fisher matrix."""
        return torch.cat([matrix.diagonal() for matrix in [*self.own, self.shared]])


class Posterior:
    """The inverse of a Fisher matrix plus a diagonal ``precision``."""

    def __init__(self, curvature: Curvature, precision: Tensor) -> None:
        self.sizes = [len(matrix) for matrix in curvature.own] + [len(curvature.shared)]
        *precisions, last = (precision + 1e-13 * curvature.diagonal()).split(self.sizes)
        reduced = curvature.shared + torch.diag(last)
        self.factors, self.couplings, self.each = [], [], curvature.each
        runs = self.each(_eliminate, curvature.own, curvature.mixed, precisions)
        for factor, coupling, lost in runs:
            self.factors.append(factor)
            self.couplings.append(coupling)
            for rows, strip in lost:
                reduced[rows, : rows.stop] -= strip
        if len(reduced) > STRIP:
            reduced = reduced.tril_() + reduced.tril(-1).T
        self.factor = _cholesky(reduced)

    @cached_property
    def shared_covariance(self) -> Tensor:
        """Of the shared parameters. A step does without it."""
        return torch.cholesky_inverse(self.factor)

    def solve(self, vector: Tensor) -> Tensor:
        """The covariance times ``vector``, or times each of its rows."""
        *own, shared = vector.reshape(-1, vector.shape[-1]).T.split_with_sizes(self.sizes)
        own = list(map(_whitened, self.factors, own))
        for coupling, piece in zip(self.couplings, own, strict=True):
            shared = shared - coupling.T @ piece
        if vector.ndim == 1:
            shared = torch.cholesky_solve(shared, self.factor)
        else:
            shared = self.shared_covariance @ shared
        pieces = [
            torch.linalg.solve_triangular(factor.T, piece - coupling @ shared, upper=True)
            for piece, factor, coupling in zip(own, self.factors, self.couplings, strict=True)
        ]
        return torch.cat([*pieces, shared]).T.reshape_as(vector)

    def variances(self) -> Tensor:
        """Diagonal of the covariance."""
        shared = _inverse(self.factor)

        def own(factor: Tensor, coupling: Tensor) -> Tensor:
            """Squared lengths of the run's columns in the inverse of the whole Cholesky factor."""
            inverse = _inverse(factor)
            below = (shared[r, : r.stop] @ coupling.T[: r.stop] for r in _strips(len(shared)))
            return torch.cat([inverse, *(strip @ inverse for strip in below)]).square_().sum(0)

        return torch.cat([*self.each(own, self.factors, self.couplings), shared.square().sum(0)])

    def covariance(self, run: int) -> Tensor:
        """Covariance of one run's own parameters and the shared ones."""
        gain = self.gain(run)
        mixed = -gain @ self.shared_covariance
        own = torch.cholesky_inverse(self.factors[run]) - mixed @ gain.T
        return torch.cat(
            [torch.cat([own, mixed], 1), torch.cat([mixed.T, self.shared_covariance], 1)]
        )

    def propagate(
        self, runs: list[int], jacobians: Iterable[Tensor], step: Tensor, hold_shared: bool = False
    ) -> tuple[Tensor, Tensor]:
        """For sums over these ``runs``, from their Jacobian in each: how they change with a
        ``step`` in the parameters, and their covariance. With ``hold_shared``, both are for fixed
        shared parameters."""
        steps, zero = step.split_with_sizes(self.sizes), step.new_zeros(())
        change, total, shared = zero, zero, zero
        for run, jacobian in zip(runs, jacobians, strict=True):
            own, rest = jacobian.split_with_sizes([self.sizes[run], self.sizes[-1]], 1)
            whitened = _whitened(self.factors[run], own.T)
            total = total + whitened.T @ whitened
            shared = shared + rest - whitened.T @ self.couplings[run]
            change = change + own @ steps[run] + rest @ steps[-1]
        if hold_shared:
            return change - shared @ steps[-1], total
        return change, total + shared @ self.shared_covariance @ shared.T

    def gather(self, gradients: list[Tensor]) -> Tensor:
        """One vector over all parameters, from each run's over its own and the shared ones."""
        pairs = list(zip(gradients, self.sizes, strict=False))
        shared = torch.stack([gradient[..., n:] for gradient, n in pairs]).sum(0)
        return torch.cat([*(gradient[..., :n] for gradient, n in pairs), shared], -1)

    def log_determinant(self) -> float:
        """Log-determinant of the inverse covariance."""
        return 2 * sum(float(f.diagonal().log().sum()) for f in [*self.factors, self.factor])

    def gain(self, run: int) -> Tensor:
        """How far a run's own parameters fall as each shared one rises."""
        return torch.linalg.solve_triangular(self.factors[run].T, self.couplings[run], upper=True)


def _eliminate(
    own: Tensor, mixed: Tensor, precision: Tensor
) -> tuple[Tensor, Tensor, list[tuple[slice, Tensor]]]:
    """A run's Cholesky factor, its `_whitened` coupling to the shared parameters, and their loss.

    The loss is symmetric. It comes as strips of rows that cover its lower triangle.
    """
    factor = _cholesky(own + torch.diag(precision))
    coupling = _whitened(factor, mixed)
    lost = [(r, coupling[:, r].T @ coupling[:, : r.stop]) for r in _strips(mixed.shape[1])]
    return factor, coupling, lost


def _strips(n_rows: int) -> list[slice]:
    return [slice(start, start + STRIP) for start in range(0, n_rows, STRIP)]


def _inverse(factor: Tensor) -> Tensor:
    return _whitened(factor, torch.eye(len(factor), dtype=factor.dtype, device=factor.device))


def _whitened(factor: Tensor, columns: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(factor, columns, upper=False)


def _cholesky(matrix: Tensor) -> Tensor:
    """Cholesky factor, with a growing ridge where rounding has made the matrix indefinite."""
    for ridge in (1e-10, 1e-7, 1e-4, 1e-1):
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if not failed:
            return factor
        matrix = matrix + ridge * torch.diag(matrix.diagonal().abs() + 1)
    raise FloatingPointError("the fit has diverged: its Fisher matrix is not positive")
