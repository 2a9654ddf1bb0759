"""A background on the field of view, as a GADF response."""

import copy

import numpy as np
from astropy import units as u
from gammapy.data import Observation
from gammapy.irf import Background3D, FoVAlignment
from gammapy.maps import MapAxis

from ..adapters.field import Field
from .field_of_view import Events

UNIT = "s-1 MeV-1 sr-1"


def irf_axis(events: Events) -> MapAxis:
    """Ten bins a decade, from 10 GeV to 316 TeV or over all the events."""
    decades = events.log_energy / np.log(10)
    low, high = decades.min(initial=-2), decades.max(initial=2.5)
    steps = np.arange(np.floor(10 * max(low, -5)), np.ceil(10 * min(high, 5)) + 1)
    # Maps have an odd side. With as many energy bins, gammapy could not tell the axes apart.
    steps = steps if len(steps) % 2 else np.append(steps, steps[-1] + 1)
    return MapAxis.from_energy_edges(10 ** (steps / 10) * u.TeV)


def as_irf(field: Field, counts: np.ndarray, observation: Observation) -> Background3D:
    """The rate that gives these expected ``counts``, in axes aligned with RA and Dec."""
    axis, npix = field.geom.axes[0], field.geom.data_shape[-1]
    step = np.diff(np.log(axis.edges.value))
    # From the mean over a bin to the value at its centre, for the local power law.
    slope = np.gradient(np.log(counts.sum(1))).clip(-2, 2) / 2
    per_bin = 1 / (step * axis.center.to_value("MeV") * (1 + slope**2 / 6))
    ontime = observation.observation_time_duration
    rate = counts * per_bin[:, None] / field.solid_angles() / ontime.to_value("s")
    edges = (np.arange(npix + 1) - npix / 2) * field.geom.pixel_scales[0].to("deg")
    axes = [axis, *(MapAxis.from_edges(edges, name=name) for name in ("fov_lon", "fov_lat"))]
    data = rate.reshape(-1, npix, npix).transpose(0, 2, 1).clip(min=1e-30)
    # Only an observation knows whether gammapy will reverse a response that is attached to it.
    probe = copy.copy(observation)
    probe.bkg = Background3D(axes, data, UNIT)
    alignment = probe.bkg.fov_alignment
    data = data[:, ::-1] if alignment == FoVAlignment.REVERSE_LON_RADEC else data
    return Background3D(
        axes, data, UNIT, fov_alignment=alignment, meta={"FOVALIGN": alignment.value}
    )
