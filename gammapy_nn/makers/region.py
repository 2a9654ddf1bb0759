"""The background in a spectrum's ON region, from a model of the whole field."""

from dataclasses import replace

import numpy as np
import torch
from astropy import units as u
from gammapy.data import Observation
from gammapy.datasets import MapDataset, SpectrumDatasetOnOff
from gammapy.maps import Map, RegionGeom
from regions import CircleSkyRegion, PointSkyRegion

from ..adapters.energy_bins import log_edges
from ..adapters.exclusion import inside
from ..adapters.field import Field
from ..adapters.models import sky_of
from ..adapters.sky import direction, plane_coordinates, sky_coord, tangent_axes
from .adapt import Adapted
from .field_of_view import Events

N_POINTS = 200
"""Along each side of the grid that samples a region."""


class OnRegion:
    """Points that fill the region of ``geom``. ``share`` is their solid angle at each energy."""

    def __init__(self, geom: RegionGeom, events: Events) -> None:
        if geom.region is None or geom.axes.names != ["energy"]:
            raise ValueError("The spectrum needs an ON region and a single axis, 'energy'.")
        centre = direction(geom.center_skydir)
        radii = _rad_max(geom, events) if isinstance(geom.region, PointSkyRegion) else None
        half = radii.max() if radii is not None else _half_width(geom)
        steps = np.radians(half) * ((np.arange(N_POINTS) + 0.5) / N_POINTS * 2 - 1)
        x, y = (a.ravel() for a in np.meshgrid(steps, steps))
        height = np.sqrt(1 - x**2 - y**2)
        points = np.column_stack([x, y, height]) @ tangent_axes(centre)
        if radii is None:
            within = inside(geom.region, points)[None]
        else:
            within = np.hypot(x, y) < np.radians(radii)[:, None]
        used = within.any(0)
        if not used.any():
            raise ValueError("The ON region has no area.")
        self.points = points[used]
        self.share = within[:, used] * (steps[1] - steps[0]) ** 2 / height[used]

    def offsets(self, pointing: np.ndarray) -> np.ndarray:
        """Of the points, in degrees."""
        return np.degrees(np.arccos((self.points @ pointing).clip(-1, 1)))

    def coverage(self, field: Field) -> np.ndarray:
        """The weight of each pixel in the region's sum, with linear interpolation between them."""
        xy, n = plane_coordinates(field.geom, self.points), field.geom.data_shape[-1]
        weights = np.zeros((len(self.share), n * n))
        for corner in ([0, 0], [0, 1], [1, 0], [1, 1]):
            node = np.floor(xy) + corner
            nearness, index = (1 - np.abs(xy - node)).prod(1), (node @ [1, n]).astype(int)
            weights += [np.bincount(index, share * nearness, n * n) for share in self.share]
        return weights / field.solid_angles()


def check_rad_max(geom: RegionGeom, observation: Observation, exposure: Map | None = None) -> None:
    """Refuse an ON region that the run's effective area does not describe.

    A point-like response holds for the events within RAD_MAX, and for no other region. An
    ``exposure`` that says it is full-enclosure spares reading the response again.
    """
    region, run = geom.region, observation.obs_id
    enclosed = exposure is not None and not exposure.meta.get("is_pointlike", True)
    rad_max = (
        None if enclosed and "rad_max" not in observation.available_hdus else observation.rad_max
    )
    if isinstance(region, PointSkyRegion):
        if rad_max is None:
            raise ValueError(
                f"A point region needs RAD_MAX, which observation {run} lacks. "
                "Give the ON region a size."
            )
    elif rad_max is not None:
        radii = rad_max.quantity.to("deg")
        if not (isinstance(region, CircleSkyRegion) and u.allclose(region.radius, radii, 1e-3)):
            sizes = " to ".join(
                f"{r:.3g}" for r in np.unique([radii.min().value, radii.max().value])
            )
            raise ValueError(
                f"The response of observation {run} is point-like, and holds only within its "
                f"RAD_MAX of {sizes} deg. Make the ON region a PointSkyRegion (in YAML, give it "
                "no radius)."
            )


def _half_width(geom: RegionGeom) -> float:
    """Of a square about the centre that holds the region however it is turned, in degrees."""
    box = geom.region.to_pixel(geom.wcs).bounding_box
    x, y = geom.center_skydir.to_pixel(geom.wcs)
    left, right, bottom, top = box.extent
    reach = np.hypot(max(x - left, right - x), max(y - bottom, top - y))
    return float(reach * geom.binsz_wcs.deg.max())


def _rad_max(geom: RegionGeom, events: Events) -> np.ndarray:
    """The r.m.s. radius of the energy-dependent cut in each bin, in degrees."""
    rad_max, axis = events.observation.rad_max, geom.axes[0]
    edges = log_edges(axis)
    log_energy = np.concatenate([events.log_energy, (edges[1:] + edges[:-1]) / 2])
    offset = geom.center_skydir.separation(sky_coord(events.pointing.direction))
    energy = (np.exp(log_energy) * axis.edges[0].to("TeV").unit).to(axis.unit)
    radius = rad_max.evaluate(method="nearest", energy=energy, offset=offset).to_value("deg")
    squares = np.histogram(log_energy, edges, weights=np.nan_to_num(radius) ** 2)[0]
    return np.sqrt(squares / np.histogram(log_energy, edges)[0])


def region_background(
    adapted: Adapted, coverage: np.ndarray, common: float
) -> tuple[np.ndarray, np.ndarray]:
    """Expected counts in each energy bin, and the alpha of OFF counts that are as uncertain.

    Errors of the bins are correlated, and OFF counts are not. So each bin carries its share of
    the variance of the sum, which is what limits a flux.
    """
    part, covariance = adapted.uncertainty(common)
    part = replace(part, counts=part.counts * torch.as_tensor(coverage))
    jacobian, counts = part.spectrum_jacobian(), part.counts.sum(1).numpy().clip(min=1e-30)
    safe = adapted.field.mask.any(1)
    total = covariance @ jacobian[torch.as_tensor(safe)].sum(0)
    variance = (jacobian @ total).numpy()
    mean = variance[safe].sum() / counts[safe].sum()
    alpha = (variance / counts).clip(mean / 2, 2 * mean)
    return counts, alpha * variance[safe].sum() / (alpha * counts)[safe].sum()


def as_on_off(dataset: MapDataset, counts: np.ndarray, alpha: np.ndarray) -> SpectrumDatasetOnOff:
    """A copy of ``dataset`` whose background is ``counts``, as OFF counts with this ``alpha``."""
    geom = dataset.counts.geom

    def spectrum(values: np.ndarray) -> Map:
        return Map.from_geom(geom, data=values.reshape(geom.data_shape))

    on_off = SpectrumDatasetOnOff.from_spectrum_dataset(
        dataset=dataset,
        acceptance=spectrum(np.ones_like(alpha)),
        acceptance_off=spectrum(1 / alpha),
        counts_off=spectrum(counts / alpha),
        name=dataset.name,
    )
    if dataset.background_model is not None:
        on_off.models = sky_of(dataset.models)
    return on_off
