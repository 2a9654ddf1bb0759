"""Bins and weighted statistics, shared by every evaluation."""

from collections.abc import Callable

import astropy.units as u
import numpy as np
from astropy.table import Table
from numpy.typing import ArrayLike

from .columns import values

Spectrum = float | Callable[[u.Quantity], u.Quantity]


def energy_edges(low: u.Quantity, high: u.Quantity, per_decade: int = 5) -> u.Quantity:
    """Logarithmic edges that cover ``low`` to ``high``, and fall on every power of ten in TeV."""
    if not 0 < low.to_value(u.TeV) <= high.to_value(u.TeV) < np.inf:
        raise ValueError(f"Energy bins need 0 < low <= high, not {low} and {high}")
    first = np.floor(np.log10(low.to_value(u.TeV)) * per_decade + 1e-9)
    last = np.ceil(np.log10(high.to_value(u.TeV)) * per_decade - 1e-9)
    return 10 ** (np.arange(first, max(last, first + 1) + 1) / per_decade) * u.TeV


def bin_index(data: ArrayLike, edges: ArrayLike) -> np.ndarray:
    """The bin of each value, or -1 outside the edges and for NaN. The last bin is closed."""
    bounds = u.Quantity(edges, dtype=float)
    if bounds.ndim != 1 or len(bounds) < 2 or not np.all(np.diff(bounds.value) > 0):
        raise ValueError(f"Bin edges must be two or more increasing values, not {bounds}")
    numbers = u.Quantity(data, dtype=float).to_value(bounds.unit)
    index = np.searchsorted(bounds.value[1:-1], numbers, side="right")
    return np.where((numbers >= bounds.value[0]) & (numbers <= bounds.value[-1]), index, -1)


def bin_table(edges: ArrayLike, name: str) -> Table:
    """A row for each bin: ``<name>_low``, ``_high`` and ``_center``, geometric for energies."""
    edges = np.asanyarray(edges)
    low, high = edges[:-1], edges[1:]
    is_energy = u.Quantity(edges).unit.is_equivalent(u.TeV)
    center = np.sqrt(low * high) if is_energy else (low + high) / 2
    return Table({f"{name}_low": low, f"{name}_high": high, f"{name}_center": center})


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


def spectrum_weights(events: Table, target: Spectrum, thrown_index: float) -> np.ndarray:
    """Weights, with a mean of 1, that turn a thrown power law into another spectrum.

    Parameters
    ----------
    events : `~astropy.table.Table`
        Events with ``true_energy``. Those without a positive one get no weight.
    target : float or callable
        A photon index, or dN/dE as a function of energy, such as a gammapy or pyirf spectrum.
    thrown_index : float
        The photon index of the simulation. Of either index only the size counts: 2 and -2 both
        stand for dN/dE ~ E^-2.
    """
    energy = values(events, "true_energy", u.TeV)
    known = np.isfinite(energy) & (energy > 0)
    energy = energy[known]
    flux = u.Quantity(target(energy * u.TeV)).value if callable(target) else energy ** -abs(target)
    weights = np.zeros(len(events))
    weights[known] = flux * energy ** abs(thrown_index)
    if not (np.all(weights >= 0) and 0 < weights.sum() < np.inf):
        raise ValueError("The spectrum must be finite, not negative, and above zero for some event")
    return weights / weights.mean()
