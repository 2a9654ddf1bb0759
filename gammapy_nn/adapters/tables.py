"""A tabulated response, interpolated as gammapy does it, but one axis after the other.

``IRF.evaluate`` finds the corners of each point anew. On a grid of energies and positions, nearly
all of that work is repeated.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from astropy import units as u
from gammapy.irf import IRF, EnergyDispersion2D
from gammapy.maps import MapAxis
from gammapy.utils.interpolation import InterpolationScale, interpolation_scale
from scipy.sparse import csr_array

DEFAULT = {"bounds_error": False, "fill_value": 0.0}
"""The ``interp_kwargs`` of a table that is interpolated linearly, and is zero outside."""


@dataclass
class IRFTable:
    """``scaled`` values, with a dimension for each of the remaining ``axes`` and then for each set
    of points that it was taken `at`. ``outside`` marks the points that lie beyond each axis."""

    irf: IRF
    axes: list[MapAxis]
    scaled: np.ndarray
    scale: InterpolationScale
    outside: dict[str, np.ndarray]

    @classmethod
    def of(cls, irf: IRF) -> "IRFTable | None":
        """None unless ``irf`` is finite, and is interpolated in gammapy's usual way."""
        options = dict(irf.interp_kwargs)
        scale = interpolation_scale(options.pop("values_scale", "lin"))
        is_plain = type(irf).evaluate is IRF.evaluate and options == DEFAULT
        if not (is_plain and min(irf.data.shape) > 1 and np.isfinite(irf.data).all()):
            return None
        return cls(irf, list(irf.axes), scale(irf.data), scale, {})

    def at(self, **points: u.Quantity) -> "IRFTable":
        """At a list of points, given by their coordinates on some of the axes."""
        names = [axis.name for axis in self.axes]
        numbers = [names.index(name) for name in points]
        table = np.moveaxis(self.scaled, numbers, range(len(numbers)))
        corners, weights = np.zeros((1, 1), int), np.ones((1, 1))
        outside = {name: flags[..., None] for name, flags in self.outside.items()}
        for number, values in zip(numbers, points.values(), strict=True):
            axis = self.axes[number]
            below, share = _between(axis, values)
            corners = np.vstack([corners * axis.nbin + below + step for step in (0, 1)])
            weights = np.vstack([weights * (1 - share), weights * share])
            outside[axis.name] = axis.coord_to_idx(values) == -1
        rest = table.shape[len(numbers) :]
        starts = np.arange(0, corners.size + 1, len(corners))
        shape = corners.shape[1], math.prod(table.shape[: len(numbers)])
        matrix = csr_array((weights.T.ravel(), corners.T.ravel(), starts), shape)
        scaled = (matrix @ table.reshape(shape[1], -1)).T.reshape(*rest, -1)
        axes = [axis for axis in self.axes if axis.name not in points]
        return replace(self, axes=axes, scaled=scaled, outside=outside)

    def values(self) -> np.ndarray:
        """In the response's unit, once all axes are taken. Negative values are cut off last."""
        values, outside = self.scale.inverse(self.scaled), dict(self.outside)
        if isinstance(self.irf, EnergyDispersion2D):
            # It is extrapolated along either of these axes, but not along both at once.
            outside["migra"] = outside["migra"] & outside.pop("energy_true")
        zero = reduce(np.logical_or, outside.values())
        return np.where(~zero & (values > 0) & (values < np.inf), values, 0.0)


def _between(axis: MapAxis, points: u.Quantity) -> tuple[np.ndarray, np.ndarray]:
    """The centre below each point, and how far the point lies towards the next one, or beyond."""
    scale = interpolation_scale(axis.interp)
    centres, places = scale(axis.center.value), scale(points.to_value(axis.unit))
    below = (np.searchsorted(centres, places) - 1).clip(0, axis.nbin - 2)
    return below, (places - centres[below]) / np.diff(centres)[below]
