"""Bins in energy, or in any columns of an event table."""

from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table
from numpy.typing import ArrayLike

from .columns import values
from .features import zenith_angle

MAX_BINS = 100_000


def energy_edges(low: u.Quantity, high: u.Quantity, per_decade: int = 5) -> u.Quantity:
    """Logarithmic edges that cover ``low`` to ``high``, and fall on every power of ten in TeV."""
    if not 0 < low.to_value(u.TeV) <= high.to_value(u.TeV) < np.inf:
        raise ValueError(f"Energy bins need 0 < low <= high, not {low} and {high}")
    first = np.floor(np.log10(low.to_value(u.TeV)) * per_decade + 1e-9)
    last = np.ceil(np.log10(high.to_value(u.TeV)) * per_decade - 1e-9)
    return 10 ** (np.arange(first, max(last, first + 1) + 1) / per_decade) * u.TeV


def edges_for(edges: u.Quantity | None, *energies: np.ndarray, per_decade: int = 7) -> u.Quantity:
    """``edges``, checked and in TeV. Without any, `energy_edges` over ``energies`` in TeV."""
    if edges is None:
        every = np.concatenate(energies)
        return energy_edges(every.min() * u.TeV, every.max() * u.TeV, per_decade)
    edges = u.Quantity(getattr(edges, "edges", edges))  # gammapy's MapAxis
    if not edges.unit.is_equivalent(u.TeV) or not np.all(edges.value > 0):
        raise ValueError(f"Energy bins need positive edges with a unit of energy, not {edges}")
    bin_index(edges, edges)
    return edges.to(u.TeV)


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


def bin_sums(index: np.ndarray, weights: np.ndarray, n_bins: int) -> np.ndarray:
    """The sum of ``weights`` in each bin. The index -1 is in none."""
    return np.bincount(index + 1, weights, n_bins + 1)[1:]


class Binning:
    """A grid of bins in one or more columns.

    A bin holds its lower edge, and the last bin its upper edge too.

    Parameters
    ----------
    edges : dict, optional
        For each column, its rising bin edges: numbers for a column without a unit, else a
        `~astropy.units.Quantity` or texts such as ``"1 TeV"``. Default is one bin for all events.
        ``zenith`` also stands for ``pointing_zenith`` or ``pointing_alt``.

    Examples
    --------
    >>> from astropy import units as u
    >>> from gammapy_nn.reco.classifier import Binning
    >>> binning = Binning({"f_hit": [0.1, 0.3, 1], "zenith": [0, 30, 45] * u.deg})
    """

    def __init__(self, edges: "Mapping[str, Any] | Binning | None" = None) -> None:
        given = edges.edges if isinstance(edges, Binning) else edges or {}
        self.edges: dict[str, u.Quantity] = {
            name: _checked_edges(name, marks) for name, marks in given.items()
        }
        self.shape = tuple(len(marks) - 1 for marks in self.edges.values())
        if len(self) > MAX_BINS:
            raise ValueError(f"The binning has {len(self)} bins, and the limit is {MAX_BINS}")

    def __len__(self) -> int:
        return int(np.prod(self.shape))

    def __repr__(self) -> str:
        return f"Binning({self.to_dict()})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binning) and self.to_dict() == other.to_dict()

    def index(self, events: Table) -> np.ndarray:
        """The bin of each event, as a row number of `to_table`; -1 outside all bins."""
        index, inside = np.zeros(len(events), int), np.ones(len(events), bool)
        for name, edges in self.edges.items():
            if name == "zenith":
                place = bin_index(zenith_angle(events), edges)
            else:
                place = bin_index(values(events, name, edges.unit), edges.value)
            inside &= place >= 0
            index = index * (len(edges) - 1) + place
        return np.where(inside, index, -1)

    def rows(self, index: np.ndarray) -> list[np.ndarray]:
        """The row numbers in each bin, from the result of `index`."""
        order = np.argsort(index, kind="stable")
        return np.split(order, np.searchsorted(index[order], np.arange(len(self))))[1:]

    def per_bin(self, numbers: ArrayLike, name: str) -> np.ndarray:
        """One number for each bin, from as many or from one. An error calls them ``name``."""
        array = np.asarray(numbers, dtype=float).ravel()
        if len(array) not in (1, len(self)):
            raise ValueError(f"{name} has {len(array)} values for {len(self)} bins")
        return np.array(np.broadcast_to(array, len(self)))

    def per_event(self, numbers: np.ndarray, events: Table) -> np.ndarray:
        """For each event, that of ``numbers`` which belongs to its bin; NaN outside all bins."""
        return np.append(numbers, np.nan)[self.index(events)]

    def to_table(self) -> Table:
        """A row for each bin: ``bin``, and ``<column>_low``, ``_high`` and ``_center``."""
        table = Table({"bin": np.arange(len(self))})
        places = np.unravel_index(table["bin"], self.shape) if self.shape else ()
        for (name, edges), place in zip(self.edges.items(), places, strict=True):
            table.update(bin_table(edges.value if edges.unit == u.one else edges, name)[place])
        return table

    def to_dict(self) -> dict[str, list[str]]:
        """The edges as texts, for JSON and YAML. `Binning` takes them back."""
        return {
            name: [f"{float(value)!r} {edges.unit}".strip() for value in edges.value]
            for name, edges in self.edges.items()
        }


def _checked_edges(name: str, marks: Any) -> u.Quantity:
    try:
        edges = u.Quantity([u.Quantity(mark) for mark in marks], dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The bin edges of {name!r} are not numbers of one unit: {error}"
        ) from None
    if edges.ndim != 1 or len(edges) < 2 or not np.all(edges[1:] > edges[:-1]):
        raise ValueError(f"The bin edges of {name!r} must be two or more rising values: {edges}")
    if name == "zenith" and not edges.unit.is_equivalent(u.deg):
        raise ValueError("The bin edges of 'zenith' need the unit of an angle, as in '30 deg'")
    return edges
