"""A response that depends only on the offset, evaluated on a few offsets in place of all pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from astropy import units as u
from gammapy.irf import IRF
from gammapy.maps import MapAxis

from .tables import IRFTable

TOLERANCE, FLOOR = 1e-3, 1e-9
"""Halfway between two offsets, a straight line may miss each value by the first share of it, plus
the second share of the greatest value along the last axis."""

PIECES = 8
"""Into which an interval is cut where a straight line misses."""


@dataclass
class Radial:
    """A response's ``values``, of shape (nodes, ...), between which it is linear in the offset.

    The ``nodes`` and the pixels' ``offsets`` are in degrees.
    """

    nodes: np.ndarray
    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, irf: IRF, axes: list[MapAxis], offsets: np.ndarray) -> "Radial":
        """``irf.evaluate`` at the centres of ``axes``, on as many nodes as ``offsets`` need."""
        axis = irf.axes["offset"]
        centres, ends = axis.center.to_value("deg"), axis.edges[[0, -1]].to_value("deg")
        evaluate: Callable[[np.ndarray], np.ndarray]
        if table := IRFTable.of(irf):
            for own in axes:
                table = table.at(**{own.name: own.center})
            evaluate = partial(_from_table, table)
        else:
            evaluate = partial(_from_gammapy, irf, axes)
        # A table bends at its centres, and drops to zero at its ends.
        knots = np.append(centres, [ends - 1e-7, ends + 1e-7])
        return cls(*_tabulate(evaluate, np.unique(offsets), knots), offsets)

    def at_pixels(self, values: np.ndarray) -> np.ndarray:
        """A linear function of ``values``, from the shape (nodes, ...) to (..., pixels)."""
        place = np.interp(self.offsets, self.nodes, np.arange(len(self.nodes)))
        below = place.astype(int)
        values = np.ascontiguousarray(np.moveaxis(values, 0, -1))
        result = np.diff(values, append=values[..., -1:]).take(below, -1)
        result *= place - below
        result += values.take(below, -1)
        return result


def _from_table(table: IRFTable, offsets: np.ndarray) -> np.ndarray:
    return np.moveaxis(table.at(offset=offsets * u.deg).values(), -1, 0)


def _from_gammapy(irf: IRF, axes: list[MapAxis], offsets: np.ndarray) -> np.ndarray:
    points = {axis.name: axis.center.reshape(-1, *[1] * n) for n, axis in enumerate(axes[::-1])}
    result = irf.evaluate(offset=offsets.reshape(-1, *[1] * len(axes)) * u.deg, **points)
    return np.broadcast_to(result.value, (len(offsets), *(axis.nbin for axis in axes)))


def _tabulate(
    evaluate: Callable[[np.ndarray], np.ndarray], offsets: np.ndarray, knots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted nodes and the values there. At worst the nodes are the sorted ``offsets``."""
    knots = np.unique(np.append(knots.clip(offsets[0], offsets[-1]), offsets[[0, -1]]))
    low, high = knots[:-1], knots[1:]
    nodes, values = np.zeros(0), None
    wanted = knots[:1]
    while len(low) or values is None:
        first, last = np.searchsorted(offsets, low, "right"), np.searchsorted(offsets, high)
        crowded = last - first > 2
        alone = [offsets[a:b] for a, b in zip(first[~crowded], last[~crowded], strict=True)]
        wanted = np.concatenate([wanted, offsets[np.isin(offsets, [low, high])], *alone])
        low, high = low[crowded], high[crowded]
        triples = np.array([low, (low + high) / 2, high])
        if len(new := np.setdiff1d(np.append(wanted, triples), nodes)):
            found = evaluate(new)
            if not np.isfinite(found).all():
                return offsets, np.nan_to_num(evaluate(offsets), posinf=0)
            order = np.argsort(nodes := np.append(nodes, new))
            nodes = nodes[order]
            values = (found if values is None else np.concatenate([values, found]))[order]
        assert values is not None
        left, middle, right = values[np.searchsorted(nodes, triples)]
        allowed = TOLERANCE * middle + FLOOR * middle.max(-1, keepdims=True)
        bent = (np.abs((left + right) / 2 - middle) > allowed).any(tuple(range(1, middle.ndim)))
        cuts = np.linspace(low[bent], high[bent], PIECES + 1)
        low, high = cuts[:-1].ravel(), cuts[1:].ravel()
    return nodes, values
