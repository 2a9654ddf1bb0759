"""Where a shower's axis lies, and how far away its maximum is."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import astropy.units as u
import numpy as np
from astropy.table import Table

from .. import frames
from ..columns import result_table
from .crossing import crossing
from .images import Images

#: The `crossing` of the axes is hardly drawn to the images' centres at all.
_AXIS_SLACK = 1 / (2e6 + 1)
#: How much better an image's centre is known across the image than along it, in variance.
_ANISOTROPY = 16.0
_HEIGHTS = (500.0, 20_000.0)  # metres above the telescopes, between which a maximum is sought
#: Where the images show little parallax, the maximum is drawn to the usual height. That guess
#: counts as much as an image of 100 photoelectrons over this baseline. Both are in metres.
_USUAL_HEIGHT, _PRIOR_BASELINE = 8500.0, 100.0
_REFRACTIVITY, _SCALE_HEIGHT = 2.9e-4, 7100.0  # n - 1 at sea level; metres


@dataclass(frozen=True)
class Site:
    """The altitude and the geomagnetic field of an array of telescopes.

    Parameters
    ----------
    altitude : float, optional
        Height above sea level in m. Default is 0.
    inclination : float, optional
        Angle of the field below the horizon, in degrees. Default is an unknown field.
    declination : float, optional
        Angle of the field east of north, in degrees. Default is 0.

    Examples
    --------
    ::

        estimator = RFEnergyEstimator(site=Site(altitude=2200, inclination=37))
    """

    altitude: float = 0.0
    inclination: float | None = None
    declination: float = 0.0

    @classmethod
    def from_events(cls, events: Table) -> Self:
        """The site in the keywords ALTITUDE, B_INCL and B_DECL of the table's meta."""
        keys = {"altitude": ("ALTITUDE", u.m), "inclination": ("B_INCL", u.deg)}
        keys["declination"] = ("B_DECL", u.deg)
        return cls(
            **{
                name: float(u.Quantity(events.meta[key], unit).value)
                for name, (key, unit) in keys.items()
                if key in events.meta
            }
        )


def axis_weights(images: Images) -> np.ndarray:
    """How well each image fixes its axis: bright and narrow ones count most."""
    roundness = np.clip(images["width"] / images["length"], 0.1, 0.98)
    return images["size"] * ((1 - roundness**2) / roundness) ** 2


def intersect_axes(images: Images) -> np.ndarray:
    """The point of the pointing's plane that is closest to each event's image axes.

    Parallel axes do not meet: a faint pull towards the images' centre keeps the point finite.
    """
    mean = partial(images.mean, weights=axis_weights(images))
    return crossing(images.cog, images.axis, _AXIS_SLACK, mean)


class Geometry:
    """The showers that come from ``source`` and have their maximum at the images' centres.

    Seen along the shower's axis, a telescope at ``p`` finds the maximum at the angle
    ``(core - p) / distance``. That is linear in ``core / distance`` and ``1 / distance``, which
    least squares give for any number of telescopes.

    Parameters
    ----------
    images : `Images`
    source : array of complex
        Each event's direction, in the plane of its pointing.
    site : `Site`
    pull : bool, optional
        Draw a poorly measured height towards that of gamma rays. It steadies their energy, but
        hides what is odd about hadrons. Default is True.

    Attributes
    ----------
    direction : array
        Unit vectors towards the source.
    distance : array
        Metres from the ground to the maximum, along the axis.
    impact : array
        For each image, metres from its telescope to the axis.
    """

    def __init__(self, images: Images, source: np.ndarray, site: Site, pull: bool = True) -> None:
        self.images, self.site = images, site
        reach = np.maximum(np.abs(source) / 0.2, 1)  # near-parallel axes can meet anywhere
        alt, self.az = frames.alt_az(frames.from_plane(images.frame, source / reach))
        self.alt = np.maximum(alt, 1e-3)
        frame = frames.axes(self.alt, self.az)
        self.direction = frame[:, 0]
        angle = frames.to_plane(frame[images.event], images.ray)
        depth, x, y = frames.to_local(frame[images.event], images.position).T
        core, self.distance = self._fit(angle, x + 1j * y - depth * angle, pull)
        self.impact = np.abs(core[images.event] - x - 1j * y)
        point = core.real[:, None] * frame[:, 1] + core.imag[:, None] * frame[:, 2]
        self.core = point - point[:, 2:] / self.direction[:, 2:] * self.direction
        self.h_max = site.altitude + np.clip(
            point[:, 2] + self.distance * self.direction[:, 2], *_HEIGHTS
        )

    def _fit(self, angle: np.ndarray, place: np.ndarray, pull: bool) -> tuple[np.ndarray, ...]:
        images = self.images
        weights = np.sqrt(images["size"])
        outward, mean = np.exp(1j * np.angle(angle)), partial(images.mean, weights=weights)
        trace, twist = (_ANISOTROPY + 1) / 2, (1 - _ANISOTROPY) / 2 * outward**2
        mean_angle = crossing(angle, outward, 1 / _ANISOTROPY, mean)
        mean_place = crossing(place, outward, 1 / _ANISOTROPY, mean)
        baseline = place - mean_place[images.event]
        lever = (trace * baseline + twist * baseline.conj()).conj()
        parallax = -mean((lever * (angle - mean_angle[images.event])).real)
        cos_zenith = self.direction[:, 2]
        prior = 10 * _PRIOR_BASELINE**2 / images.sum(weights) if pull else 1e-9
        inverse = (parallax + prior * cos_zenith / _USUAL_HEIGHT) / (
            mean((lever * baseline).real) + prior
        )
        distance = 1 / np.clip(inverse, cos_zenith / _HEIGHTS[1], cos_zenith / _HEIGHTS[0])
        return mean_place + distance * mean_angle, distance

    @property
    def cherenkov_radius(self) -> np.ndarray:
        """The radius in metres of the ring of light from a fast particle at the maximum."""
        refractivity = _REFRACTIVITY * np.exp(-self.h_max / _SCALE_HEIGHT)
        return self.distance * np.sqrt(2 * refractivity)

    @property
    def cherenkov_density(self) -> np.ndarray:
        """The light from one radiation length at the maximum over the ring's area, in any unit.

        The yield for each metre grows with the air's density, and the radiation length shrinks
        with it, so only the area is left.
        """
        return (100 / self.cherenkov_radius) ** 2

    @property
    def cos_geomagnetic(self) -> np.ndarray | None:
        """The cosine between the source and the geomagnetic field, if the site has one."""
        if self.site.inclination is None:
            return None
        angles = np.deg2rad([-self.site.inclination, self.site.declination])
        return (self.direction * frames.direction(*angles)).sum(axis=-1)

    def to_table(self, **more: np.ndarray) -> Table:
        """The direction columns for every row of the table, with ``more`` of the valid events."""
        columns = {
            "reco_alt": np.rad2deg(self.alt) * u.deg,
            "reco_az": np.rad2deg(self.az) * u.deg,
            "reco_core_x": self.core[:, 0] * u.m,
            "reco_core_y": self.core[:, 1] * u.m,
            "reco_h_max": self.h_max * u.m,
            "tel_impact": self.images.wide(self.impact) * u.m,
        }
        return result_table(columns | more, self.images.valid, "direction_is_valid")


def classic_geometry(events: Table) -> Table:
    """Direction, core and height of maximum from the crossing of the image axes. Needs no training.

    Parameters
    ----------
    events : `~astropy.table.Table`
        Events with telescope columns, as `~gammapy_nn.reco.read_events` gives for a DL1 file.

    Returns
    -------
    geometry : `~astropy.table.Table`
        ``reco_alt``, ``reco_az``, ``reco_core_x``, ``reco_core_y``, ``reco_h_max`` (above sea
        level), ``tel_impact`` and ``direction_is_valid``, which needs two usable images.

    Examples
    --------
    ::

        geometry = classic_geometry(read_events("gammas.dl1.h5"))
    """
    images = Images(events)
    return Geometry(images, intersect_axes(images), Site.from_events(events)).to_table()
