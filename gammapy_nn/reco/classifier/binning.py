"""Bins in any columns of an event table."""

from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from ..binning import bin_index, bin_table
from ..columns import values
from ..features import zenith_angle

MAX_BINS = 100_000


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
