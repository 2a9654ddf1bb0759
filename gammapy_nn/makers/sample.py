"""One observation as training data, held compactly."""

from dataclasses import dataclass

import numpy as np
import torch
from gammapy.maps import MapAxis

from ..adapters.exclusion import Exclusion, excluded_bins, exclusion_parts
from ..adapters.pointing import Pointing
from ..adapters.sky import tangent_axes
from ..adapters.template import wild_cells
from ..fields.background import View, weighted
from ..fields.bases import energy_nodes
from ..fields.checks import screened
from ..fields.run import Cube
from .field_of_view import MIN_COUNTS, CannotModel, Events, GammaShape

REACH, PIXELS_PER_RADIUS, N_ENERGIES = 1.4, 14, 18
"""The acceptance is learned out to ``REACH`` times the field's radius, in bins of this size."""


@dataclass
class Binning:
    """The field's ``radius`` in degrees, and ``edges`` in log energy from a run's median."""

    radius: float
    edges: np.ndarray

    @classmethod
    def of(cls, runs: list[Events]) -> "Binning":
        """For runs like these."""
        energies = torch.as_tensor(
            np.concatenate([e.log_energy[e.usable] - _level(e) for e in runs])
        )
        edges = energy_nodes(energies, torch.ones_like(energies), N_ENERGIES + 1)
        return cls(float(np.median([events.radius for events in runs])), edges.numpy())


def _level(events: Events) -> float:
    level = events.pointing.conditions[2]
    if np.isnan(level):
        raise CannotModel(f"it has only {len(events.log_energy)} events")
    return level


@dataclass(eq=False)
class Sample:
    """Counts and the expectation before training, of shape (energies, pixels).

    Without a background response, ``template`` is the product of on time, solid angle and width
    in log energy.
    """

    name: str
    pointing: Pointing
    pixel: float
    axis: MapAxis
    energies: np.ndarray
    directions: np.ndarray
    counts: np.ndarray
    template: np.ndarray
    has_template: bool
    gamma_shape: GammaShape | None

    @classmethod
    def of(cls, events: Events, binning: Binning, irf: bool) -> "Sample":
        """With ``irf``, the template is the observation's background response."""
        edges, pixel = binning.edges + _level(events), binning.radius / PIXELS_PER_RADIUS
        axis = MapAxis.from_energy_edges(np.exp(edges), unit="TeV")
        field = events.field(axis, pixel, REACH * binning.radius, REACH * binning.radius, irf)
        seen = field.mask.any(0)
        if not seen.any():
            raise CannotModel("its background response covers none of its events")
        if irf:
            template = np.nan_to_num(field.flat(field.dataset.background), posinf=0).clip(min=0)
            # Beside a response's empty cells, its interpolation in the logarithm runs wild.
            usual = np.quantile(template[:, seen], 0.9, axis=1, keepdims=True)
            template *= (template > 1e-4 * usual) & (template < 100 * usual)
        else:
            ontime = events.observation.observation_time_duration.to_value("s")
            template = ontime * np.outer(np.diff(edges), field.solid_angles())
        counts = (field.counts * (template > 0))[:, seen]
        if counts.sum() < MIN_COUNTS:
            raise CannotModel("its background response covers next to none of its events")
        return cls(
            field.dataset.name,
            events.pointing,
            pixel,
            axis,
            (edges[1:] + edges[:-1]) / 2,
            field.directions[seen],
            counts.astype(np.min_scalar_type(int(counts.max()))),
            template[:, seen].astype(np.float32),
            irf,
            GammaShape.of(events.observation, events.pointing),
        )

    def excluded(self, exclusion: Exclusion) -> np.ndarray:
        """The bins that ``exclusion`` touches."""
        if not exclusion_parts(exclusion):
            return np.broadcast_to(False, self.counts.shape)
        corners = np.array([[0, 0], [1, 1], [1, -1], [-1, 1], [-1, -1]]) * 0.4 * self.pixel
        shifts = np.radians(corners) @ tangent_axes(self.pointing.direction)[:2]
        points = (self.directions + shifts[:, None]).reshape(-1, 3)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        touched = excluded_bins(exclusion, points, self.axis)
        return np.logical_or.reduce(np.split(touched, len(shifts), axis=1))

    def cube(self, exclusion: Exclusion) -> tuple[Cube, View]:
        """The engine's cube, without the bins in ``exclusion``, and the run's view of it."""
        view, inside = self.pointing.view(self.directions), self.template > 0
        if self.gamma_shape is not None and exclusion is None:
            view.gamma_shape = self.gamma_shape(self.axis, view.fov)
        xy, template = view.fov.numpy() / self.pixel, self.template.astype(float)
        fitted = inside & ~self.excluded(exclusion)
        fitted &= ~wild_cells(template, self.counts * fitted, inside, fitted, xy)
        arrays = self.counts * fitted, fitted, xy, self.energies, template
        tensors: list = [torch.as_tensor(values.astype(float)) for values in arrays]
        cube = screened(Cube(*tensors), self.has_template)
        return weighted(cube, view, self.pixel * PIXELS_PER_RADIUS)
