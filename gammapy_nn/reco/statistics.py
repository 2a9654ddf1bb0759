"""Statistics of weighted events. Negative weights subtract a background."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import truncnorm

#: The share of a Gaussian within one standard deviation of its mean.
ONE_SIGMA = 0.6827
#: A bin with fewer effective events gets NaN.
MIN_EVENTS = 10
_WINDOW = 2.0  # the Gaussian is fitted within this many sigma of its peak
_NARROWING = truncnorm.std(-_WINDOW, _WINDOW)
# The errors of that fit's peak and width, in sigma over the root of the number of events.
_PEAK_ERROR, _WIDTH_ERROR = 1.16, 1.13
_FIELDS = (
    *("peak", "peak_err", "sigma", "sigma_err", "mean", "std"),
    *("containment_68", "containment_95", "quantile_ratio"),
)


def weighted_quantile(
    data: np.ndarray, quantile: ArrayLike, weights: np.ndarray | None = None
) -> np.ndarray:
    """Quantiles with each value at the middle of its weight. NaN where there is no weight.

    Negative weights subtract, as OFF events do.
    """
    weights = np.ones(len(data)) if weights is None else weights
    data, weights = data[np.abs(weights) > 0], weights[np.abs(weights) > 0]
    if not weights.sum() > 0:
        return np.full(np.shape(quantile), np.nan)
    order = np.argsort(data, kind="stable")
    position = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    # Where subtraction makes it wander, take the middle between its first and last crossing.
    position = (np.maximum.accumulate(position) + np.minimum.accumulate(position[::-1])[::-1]) / 2
    return np.interp(np.asarray(quantile, dtype=float), position, data[order])


def effective_count(weights: np.ndarray) -> float:
    """The number of equal events that have the statistical power of these weighted ones."""
    if not np.any(weights):
        return 0.0
    scaled = weights / np.abs(weights).max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())


def effective_counts(sum_weights: ArrayLike, sum_squares: ArrayLike) -> np.ndarray:
    """`effective_count` for many selections, from their sums."""
    first, second = np.asarray(sum_weights, dtype=float), np.asarray(sum_squares, dtype=float)
    count = np.divide(first**2, second, out=np.zeros_like(first), where=second > 0)
    return np.round(count, 6)


def mean_and_std(data: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """NaN if the weights do not sum to more than zero."""
    if not weights.sum() > 0:
        return np.nan, np.nan
    mean = np.average(data, weights=weights)
    return mean, np.sqrt(max(np.average((data - mean) ** 2, weights=weights), 0))


def fit_gaussian(data: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The peak and width of the Gaussian that is likeliest within two sigma of that peak.

    The fit needs no bins, and outliers do not move it.
    """
    low, peak, high = weighted_quantile(data, [0.16, 0.5, 0.84], weights)
    sigma = (high - low) / 2
    for _ in range(100):
        core = np.abs(data - peak) <= _WINDOW * sigma
        mean, std = mean_and_std(data[core], weights[core])
        # Among a few events the window could close on a chance cluster.
        if not weights[core].sum() > 0.6 * weights.sum() or mean == peak:
            break
        peak, sigma = mean, std / _NARROWING
    return peak, sigma


def reuse_factor(data: np.ndarray, weights: np.ndarray, showers: np.ndarray) -> float:
    """The factor on the error of the mean of ``data``, since a shower's events pull together."""
    pulls = weights * (data - mean_and_std(data, weights)[0])
    independent = np.sum(pulls**2)
    if not independent > 0:
        return 1.0
    together = np.sum(np.bincount(showers, pulls) ** 2)
    return float(np.sqrt(max(together / independent, 1)))


def describe(data: np.ndarray, weights: np.ndarray, showers: np.ndarray) -> dict[str, float]:
    """The Gaussian fit, the moments, and the distances from the peak that hold 68% and 95%."""
    n = effective_count(weights) if weights.sum() > 0 else 0.0
    numbers = [np.nan] * len(_FIELDS)
    if n >= MIN_EVENTS - 1e-9:
        peak, sigma = fit_gaussian(data, weights)
        inner, outer = weighted_quantile(np.abs(data - peak), [0.68, 0.95], weights)
        in_window = weights * (np.abs(data - peak) <= _WINDOW * sigma)
        peak_err, sigma_err = (
            factor * sigma / np.sqrt(n) * reuse_factor((data - peak) ** power, in_window, showers)
            for factor, power in ((_PEAK_ERROR, 1), (_WIDTH_ERROR, 2))
        )
        numbers = [peak, peak_err, sigma, sigma_err]
        numbers += [*mean_and_std(data, weights), inner, outer, outer / inner if inner else np.nan]
    return {"n_events": len(data), "n_effective": n, **dict(zip(_FIELDS, numbers, strict=True))}


def ratio(top: ArrayLike, bottom: ArrayLike) -> np.ndarray:
    """``top / bottom``, and NaN where ``bottom`` is not positive."""
    above, below = np.broadcast_arrays(top, bottom)
    return np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0)
