"""One observation as training data, held compactly."""

from dataclasses import dataclass

import numpy as np
import torch
from gammapy.maps import MapAxis

from ..estimators.exclusion import Exclusion, excluded, exclusion_parts
from ..estimators.pointing import Pointing
from ..estimators.sky import tangent_axes
from ..fields.acceptance import Acceptance, View
from ..fields.run import Cube
from .field_of_view import MIN_COUNTS, CannotModel, Events

REACH, PIXELS_PER_RADIUS, BINS_PER_DECADE = 1.5, 15, 6
"""The acceptance is learned out to ``REACH`` times the field's radius, in bins of this size."""


@dataclass(eq=False)
class Sample:
    """Counts and the expectation before training, of shape (planes, pixels).

    Without a background response, ``template`` is the product of on time, solid angle and width
    in log energy. ``first`` numbers the lowest plane on a scale that all samples share.
    """

    name: str
    pointing: Pointing
    pixel: float
    first: int
    directions: np.ndarray
    counts: np.ndarray
    template: np.ndarray

    @classmethod
    def of(cls, events: Events, radius: float, irf: bool) -> "Sample":
        """Bin the ``events`` of a field with this ``radius``."""
        events.radius()
        step, pixel = np.log(10) / BINS_PER_DECADE, radius / PIXELS_PER_RADIUS
        # The outermost bins may be cut short by the event list's own energy range.
        low, high = np.quantile(events.log_energy, [1e-4, 1 - 1e-4]) / step
        first = int(np.ceil(low - 0.1))
        edges = np.exp(step * np.arange(first, max(int(high + 0.1), first + 1) + 1))
        axis = MapAxis.from_energy_edges(edges, unit="TeV")
        field = events.field(axis, pixel, REACH * radius, REACH * radius, irf)
        seen = field.mask.any(0)
        if irf:
            template = np.nan_to_num(field.flat(field.dataset.background), posinf=0).clip(min=0)
        else:
            ontime = events.observation.observation_time_duration.to_value("s")
            template = ontime * step * field.solid_angles()[None]
        counts = (field.counts * (template > 0))[:, seen]
        if counts.sum() < MIN_COUNTS:
            raise CannotModel("its background response covers next to none of its events")
        return cls(
            field.dataset.name,
            events.pointing,
            pixel,
            first,
            field.directions[seen],
            counts.astype(np.min_scalar_type(int(counts.max()))),
            template[:, seen].astype(np.float32),
        )

    @property
    def log_energy(self) -> torch.Tensor:
        """Of the planes' centres."""
        planes = self.first + 0.5 + np.arange(len(self.counts))
        return torch.as_tensor(planes * np.log(10) / BINS_PER_DECADE)

    def hidden(self, exclusion: Exclusion) -> np.ndarray:
        """The pixels that ``exclusion`` touches."""
        if not exclusion_parts(exclusion):
            return np.zeros(len(self.directions), bool)
        corners = np.array([[0, 0], [1, 1], [1, -1], [-1, 1], [-1, -1]]) * 0.4 * self.pixel
        shifts = np.radians(corners) @ tangent_axes(self.pointing.direction)[:2]
        points = (self.directions + shifts[:, None]).reshape(-1, 3)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        return excluded(exclusion, points).reshape(len(shifts), -1).any(0)

    def cube(self, hidden: np.ndarray) -> tuple[Cube, View]:
        """The engine's cube, without the ``hidden`` pixels, and the run's view of it."""
        view = self.pointing.view(self.directions)
        counts, template = (torch.as_tensor(a.astype(float)) for a in (self.counts, self.template))
        mask = (template > 0).expand_as(counts).double()
        cube = Cube(counts, mask, view.fov / self.pixel, self.log_energy, template)
        return cube.without(torch.as_tensor(hidden)), view

    def shaped(self, acceptance: Acceptance) -> np.ndarray:
        """The template times the part of the ``acceptance`` that depends on position."""
        view = self.pointing.view(self.directions)
        return self.template * acceptance.log_shape(self.log_energy, view).exp().numpy()
