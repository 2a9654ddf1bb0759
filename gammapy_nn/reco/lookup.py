"""Look-up tables of a quantity's mean and spread, that stay smooth where events are few."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

#: Nodes in image size, in impact distance and in the cosine of the zenith angle.
SHAPE = (20, 20, 5)
_PRIOR_IMAGES = 3.0  # what the trend counts for at each node


@dataclass(frozen=True)
class LookupTable:
    """Values on a regular grid between ``low`` and ``high``, interpolated linearly.

    Each node is a quadratic trend plus the smoothed residuals of the images near it, so empty
    regions follow the trend. Beyond the grid the edge's value holds.
    """

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def from_images(
        cls,
        points: np.ndarray,
        value: np.ndarray,
        weights: np.ndarray | None = None,
        shape: tuple[int, ...] = SHAPE,
    ) -> Self:
        """Tabulate ``value`` over ``points`` of shape (n, 2), or (n, 3) with cos(zenith)."""
        weights = np.ones(len(value)) if weights is None else weights / weights.mean()
        low, high = np.quantile(points, [0.001, 0.999], axis=0)
        shape = shape[: len(low)]
        if len(low) == 3 and high[2] - low[2] <= 0.02:  # such zenith angles need no axis
            shape = (*shape[:2], 1)
        high = np.maximum(high, low + 1e-6)
        place = _places(points, low, high, shape)
        mean = _smooth(place, value, weights, shape)
        squares = (value - map_coordinates(mean, place, order=1, mode="nearest")) ** 2
        variance = np.maximum(_smooth(place, squares, weights, shape), squares.mean() / 16 + 1e-12)
        return cls(low, high, mean, np.sqrt(variance))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation at ``points``."""
        place = _places(points, self.low, self.high, self.mean.shape)
        return (
            map_coordinates(self.mean, place, order=1, mode="nearest"),
            map_coordinates(self.spread, place, order=1, mode="nearest"),
        )


def _places(
    points: np.ndarray, low: np.ndarray, high: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    return (np.clip((points - low) / (high - low), 0, 1) * (np.array(shape) - 1)).T


def _quadratic(place: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    axes = [2 * row / (n - 1) - 1 for row, n in zip(place, shape, strict=True) if n > 1]
    pairs = combinations_with_replacement([np.ones(place.shape[1]), *axes], 2)
    return np.stack([a * b for a, b in pairs], axis=1)


def _smooth(
    place: np.ndarray, value: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    terms, level = _quadratic(place, shape), np.average(value, weights=weights)
    weighted, ridge = terms.T * weights, 0.3 * np.eye(terms.shape[1])
    slopes = np.linalg.solve(weighted @ terms + ridge, weighted @ (value - level))
    nodes = np.indices(shape).reshape(len(shape), -1)
    trend = level + (_quadratic(nodes, shape) @ slopes).reshape(shape)
    cell = np.ravel_multi_index(tuple(np.round(place).astype(int)), shape)
    width = np.clip((20_000 / len(value)) ** 0.25, 0.5, 2.5)
    residual, count = (
        gaussian_filter(
            np.bincount(cell, summed, trend.size).reshape(shape),
            (width, width, 0.5)[: len(shape)],
            mode="constant",
        )
        for summed in (weights * (value - level - terms @ slopes), weights)
    )
    return np.clip(trend + residual / (count + _PRIOR_IMAGES / width**2), value.min(), value.max())
