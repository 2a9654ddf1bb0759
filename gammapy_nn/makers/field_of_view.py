"""An observation's whole field of view, binned about its pointing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from gammapy.data import Observation
from gammapy.datasets import MapDataset
from gammapy.irf import EffectiveAreaTable2D
from gammapy.maps import Map, MapAxis, WcsGeom
from scipy.spatial import ConvexHull, QhullError
from torch import Tensor

from ..adapters.energy_bins import log_edges
from ..adapters.exclusion import Exclusion, excluded, pixel_index
from ..adapters.field import Field
from ..adapters.pointing import Pointing
from ..adapters.sky import offsets, pixel_directions, sky_coord, tangent_axes, unit_vectors
from .template import project_template

CORE_SHARE = 0.75
"""The field's radius is the offset that holds this share of the events."""

N_ANNULI, N_SPOKES, LEAST_FREE = 20, 55, 0.25
"""For that radius, the events in each annulus make up for its excluded part, if this share of so
many points in it is free."""
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))

PIXELS_PER_RADIUS = 20
"""Of the map behind a spectrum, a small map or a response."""

MIN_COUNTS = 10
"""A run with fewer counts to fit is not modelled."""


class CannotModel(ValueError):
    """A run's data do not allow a background. The message says why."""


@dataclass
class GammaShape:
    """A run's effective area, of shape (energies in ``log_energy``, ``offsets`` in degrees)."""

    log_energy: np.ndarray
    offsets: np.ndarray
    area: np.ndarray

    @classmethod
    def of(cls, observation: Observation, pointing: Pointing) -> "GammaShape | None":
        """From the run's median energy up. None unless it has an area at several offsets."""
        aeff = observation.aeff if "aeff" in observation.available_irfs else None
        if not isinstance(aeff, EffectiveAreaTable2D) or aeff.axes["offset"].nbin < 3:
            return None
        log_energy = np.log(aeff.axes["energy_true"].center.to_value("TeV"))
        area = np.nan_to_num(aeff.data).clip(min=0)
        good = (area[:, 0] > 0) & ~(log_energy < pointing.conditions[2])
        offsets = aeff.axes["offset"].center.to_value("deg")
        return cls(log_energy[good], offsets, area[good]) if good.any() else None

    def __call__(self, axis: MapAxis, fov: Tensor) -> Tensor:
        """At the centres of ``axis`` and at these positions, over its value on axis."""
        log_energy, offset = np.log(axis.center.to_value("TeV")), fov.norm(dim=1).numpy()
        shapes = [np.interp(log_energy, self.log_energy, a) for a in self.area.T / self.area[:, 0]]
        rows = [np.interp(offset, self.offsets, shape) for shape in np.transpose(shapes)]
        return torch.as_tensor(np.array(rows)).clamp(min=1e-3)


@dataclass
class Events:
    """Directions and natural log of the energies in TeV, of one observation with a pointing."""

    observation: Observation
    pointing: Pointing
    directions: np.ndarray
    log_energy: np.ndarray
    usable: np.ndarray
    exclusion: Exclusion = None

    @classmethod
    def of(cls, observation: Observation, exclusion: Exclusion = None) -> "Events":
        """Those with a finite direction and a positive energy.

        What lies in ``exclusion`` says nothing about the field's radius, threshold or edge.
        """
        pointing = Pointing.of_observation(observation)
        if pointing is None:
            raise ValueError(
                f"Observation {observation.obs_id} has no fixed pointing. For drift-mode data, "
                "call run on a MapDataset, without fit."
            )
        events = observation.events
        if events is None:
            return cls(observation, pointing, np.zeros((0, 3)), np.zeros(0), np.zeros(0, bool))
        ra, dec = (np.asarray(events.table[name], float) for name in ("RA", "DEC"))
        energy = np.asarray(events.energy.to_value("TeV"), float)
        good = np.isfinite(ra + dec + energy) & (energy > 0)
        directions = unit_vectors(ra[good], dec[good])
        usable = ~excluded(exclusion, directions)
        if usable.sum() < MIN_COUNTS:  # such a run fails later, with the right cause
            usable[:], exclusion = True, None
        events = cls(observation, pointing, directions, np.log(energy[good]), usable, exclusion)
        pointing.conditions = (*pointing.conditions[:2], events._median_energy())
        return events

    @cached_property
    def xy(self) -> np.ndarray:
        """Offsets of the usable events east and north of the pointing, in degrees."""
        return offsets(self.directions[self.usable], tangent_axes(self.pointing.direction))

    @cached_property
    def radius(self) -> float:
        """Of the field of view, in degrees, whatever part of it is excluded."""
        if len(self.directions) < MIN_COUNTS:
            raise CannotModel(f"it has only {len(self.directions)} events")
        # A flare may give most of the events. They say nothing about the field.
        places = self.xy @ [5, 5j]
        cells, sizes = np.unique(np.round(places), return_counts=True)
        spot = np.abs(places - cells[sizes.argmax()]) < 2
        rest = self.xy[~spot] if 0.4 < spot.mean() < 1 else self.xy
        offset = np.hypot(*rest.T)
        edges = np.linspace(0, max(np.quantile(offset, 0.995), 0.1), N_ANNULI + 1)
        free, areas = self._free_shares(edges), np.diff(edges**2)
        if free.min() == 1 or not (seen := np.flatnonzero(free > LEAST_FREE)).size:
            return max(float(np.quantile(offset, CORE_SHARE)), 0.1)
        # An annulus that is excluded is taken to be as bright as the nearest that are not.
        density = np.histogram(offset, edges)[0][seen] / (areas * free)[seen]
        total = np.cumsum(areas * np.interp(np.arange(N_ANNULI), seen, density))
        return max(float(np.interp(CORE_SHARE * total[-1], total, edges[1:])), 0.1)

    def field(self, axis: MapAxis, pixel: float, fitted: float, reach: float, irf: bool) -> Field:
        """Counts on a square map out to ``reach`` degrees, to be fitted out to ``fitted``.

        With ``irf``, the background is the observation's own template, if it has one.
        """
        centre = self.pointing.direction
        npix = 2 * int(np.ceil(reach / pixel)) + 1
        geom = WcsGeom.create(npix, pixel, "TAN", "icrs", axes=[axis], skydir=sky_coord(centre))
        energy = np.searchsorted(log_edges(axis), self.log_energy, "right") - 1
        place = pixel_index(geom, self.directions)
        keep = (energy >= 0) & (energy < axis.nbin) & (place >= 0)
        counts = np.bincount((energy * npix**2 + place)[keep], minlength=axis.nbin * npix**2)
        xy = offsets(pixel_directions(geom), tangent_axes(centre))
        safe = (np.hypot(*xy.T) < fitted) & self._covers(xy, 0.7 * pixel)
        dataset = MapDataset(
            counts=Map.from_geom(geom, data=counts.reshape(geom.data_shape)),
            background=project_template(geom, self.observation) if irf else None,
            mask_safe=Map.from_geom(geom, data=np.tile(safe.reshape(npix, -1), (axis.nbin, 1, 1))),
            name=str(self.observation.obs_id),
        )
        if dataset.background is not None:  # templates end before the events do
            dataset.mask_safe.data &= (dataset.background.data > 0).any(0)
        return Field.of(dataset, all_pixels=True)

    def _free_shares(self, edges: np.ndarray) -> np.ndarray:
        """Of the annuli between these offsets in degrees, the share that is not excluded."""
        offset = np.radians(np.linspace(edges[:-1], edges[1:], N_SPOKES, axis=1))
        angle = GOLDEN_ANGLE * np.arange(N_SPOKES)
        local = np.sin(offset) * np.cos(angle), np.sin(offset) * np.sin(angle), np.cos(offset)
        points = np.stack(local, -1).reshape(-1, 3) @ tangent_axes(self.pointing.direction)
        return 1 - excluded(self.exclusion, points).reshape(offset.shape).mean(1)

    def _median_energy(self) -> float:
        """The median over sectors of a ring, so that no source can move it. NaN for few events."""
        log_energy = self.log_energy[self.usable]
        if len(log_energy) < 30 * MIN_COUNTS:
            return float(np.median(log_energy)) if len(log_energy) >= 30 else np.nan
        x, y = self.xy.T
        sector = np.floor(np.arctan2(y, x) / np.pi * 4)
        ring = np.abs(np.hypot(x, y) / self.radius - 0.7) < 0.3
        parts = [log_energy[ring & (sector == k)] for k in np.unique(sector[ring])]
        return float(np.median([np.median(part) for part in parts]))

    def _covers(self, xy: np.ndarray, margin: float) -> np.ndarray:
        """Which positions lie well inside the area with events: event lists are often cut."""
        try:
            faces = ConvexHull(self.xy).equations
        except (QhullError, ValueError):
            return np.zeros(len(xy), bool)
        return (xy @ faces[:, :2].T + faces[:, 2]).max(1) < -margin
