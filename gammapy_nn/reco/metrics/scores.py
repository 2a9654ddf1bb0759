"""Weighted scores of one class of events, and statistical errors that respect reused showers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Scores:
    """Scores, weights and shower labels (0, 1, ...) of gammas or of hadrons."""

    score: np.ndarray
    weight: np.ndarray
    shower: np.ndarray

    @classmethod
    def from_arrays(
        cls,
        name: str,
        score: ArrayLike,
        weight: ArrayLike | None = None,
        shower: ArrayLike | None = None,
    ) -> "Scores":
        """A checked sample, of the events whose score is neither NaN nor masked."""
        values: np.ndarray = np.ma.filled(np.ma.asarray(score, dtype=float), np.nan)
        if values.ndim != 1:
            raise ValueError(f"The {name}' scores must be one number an event")
        weights = np.ones(len(values))
        if weight is not None:
            weights = np.ma.filled(np.ma.asarray(weight, dtype=float), np.nan)
        showers = np.arange(len(values)) if shower is None else np.asarray(shower)
        if weights.shape != values.shape or showers.shape != values.shape:
            raise ValueError(f"The {name}' scores, weights and showers differ in length")
        if not np.all(np.isfinite(weights) & (weights >= 0)):
            raise ValueError(f"The {name}' weights must be finite and not negative")
        valid = ~np.isnan(values)
        if not np.any(weights[valid] > 0):
            raise ValueError(f"There are no {name} with a valid score and a weight above zero")
        labels = np.unique(showers[valid], return_inverse=True)[1]
        return cls(np.asarray(values[valid]), np.asarray(weights[valid]), labels)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: np.ndarray) -> "Scores":
        return Scores(self.score[rows], self.weight[rows], self.shower[rows])

    def mean(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The weighted mean of ``values``, and each event's first-order pull on it."""
        total = self.weight.sum()
        if total == 0:
            return np.nan, np.full(len(self), np.nan)
        values = values.astype(float)
        mean = float(np.clip(self.weight @ values / total, values.min(), values.max()))
        return mean, self.weight * (values - mean) / total

    def variance(self, pulls: np.ndarray) -> float:
        """The variance that follows from ``pulls``; the events of one shower pull together."""
        if len(self) == 0:
            return np.nan
        return float(np.sum(np.bincount(self.shower, pulls) ** 2))

    def above(self, cuts: np.ndarray, power: int = 1) -> np.ndarray:
        """The sum of ``weight ** power`` over the events with ``score >= cut``, for each cut."""
        order = np.argsort(self.score)
        tail = np.append(np.cumsum(self.weight[order][::-1] ** power)[::-1], 0.0)
        return tail[np.searchsorted(self.score[order], cuts, side="left")]
