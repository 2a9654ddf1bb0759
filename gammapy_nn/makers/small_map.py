"""A map too small to show its own background is fitted on the run's whole field of view."""

from dataclasses import replace

import numpy as np
from gammapy.data import Observation
from gammapy.maps import Map

from ..adapters.exclusion import Exclusion, excluded, exclusion_parts, pixel_index
from ..adapters.field import Field
from ..adapters.sky import pixel_size
from .field_of_view import PIXELS_PER_RADIUS, CannotModel, Events
from .template import project_template, same_template

SMALL = 0.4
"""A map is small if it covers less than this share of the field of view."""

LARGEST_FIELD = 3.5
"""Radius in degrees. A map that is not small even in such a field needs no look at the events."""


def whole_field(
    field: Field, observation: Observation, exclusion: Exclusion, radius: float | None
) -> Field | None:
    """The field of view about a small map, within the map's masks.

    None if the map is large enough, or holds anything that the observation does not: other counts,
    another template or known signal. ``radius`` is that of the field of view, if it is known.
    """
    area = len(field.pixels) * pixel_size(field.geom) ** 2 / (SMALL * np.pi)
    if area > (radius or LARGEST_FIELD) ** 2 or field.known is not None or not field.mask.any():
        return None
    # A mask on the map alone, and over all of it, cannot say how far the sources reach.
    maps = [part for part in exclusion_parts(exclusion) if isinstance(part, Map)]
    if excluded(maps, field.directions, field.axis).all():
        return None
    events = Events.of(observation, exclusion)
    try:
        radius = radius or events.radius
    except CannotModel:
        return None
    if area > radius**2 or not _is_the_runs(field, observation, exclusion):
        return None
    offsets = np.degrees(np.arccos((field.directions @ events.pointing.direction).clip(-1, 1)))
    reach = max(radius, float(offsets[field.mask.any(0)].max()))
    whole = events.field(field.axis, radius / PIXELS_PER_RADIUS, reach, reach, field.has_template())
    place = pixel_index(field.geom, whole.directions)
    column = np.searchsorted(field.pixels, place).clip(max=len(field.pixels) - 1)
    mask = whole.mask & np.where(
        place >= 0, field.mask[:, column], field.mask.any(1, keepdims=True)
    )
    return replace(whole, mask=mask, counts=whole.counts * mask)


def _is_the_runs(field: Field, observation: Observation, exclusion: Exclusion) -> bool:
    """Whether the counts to fit and the template are those that ``observation`` gives."""
    counts = Map.from_geom(field.geom)
    counts.fill_events(observation.events)
    free = field.mask & ~excluded(exclusion, field.directions, field.axis)
    if not np.array_equal(field.flat(counts)[free], field.counts[free]):
        return False
    if not field.has_template():
        return True
    if (stock := project_template(field.geom, observation)) is None:
        return False
    return same_template(*(field.flat(m)[field.mask] for m in (field.dataset.background, stock)))
