"""Simulated skies that several test modules use. Each is built once in a process."""

from functools import cache

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from gammapy.maps import MapAxis, WcsGeom
from gammapy.modeling.models import GaussianSpatialModel, PowerLawSpectralModel, SkyModel
from regions import CircleSkyRegion

from gammapy_nn.simulation import mock_datasets, simulate_observations
from tests.seeds import seed

TARGET = SkyCoord(150, -30, unit="deg")
AXIS = MapAxis.from_energy_bounds(0.3, 30, 6, unit="TeV")
GEOM = WcsGeom.create(skydir=TARGET, width=3.2, binsz=0.08, axes=[AXIS])


def circle(radius, centre=TARGET):
    return CircleSkyRegion(centre, radius * u.deg)


def blob(amplitude=1e-11, index=2.2, sigma=0.1, east=0.0, name="blob"):
    centre = TARGET.directional_offset_by(90 * u.deg, east * u.deg)
    return SkyModel(
        PowerLawSpectralModel(index=index, amplitude=amplitude * u.Unit("cm-2 s-1 TeV-1")),
        GaussianSpatialModel.from_position(centre, sigma=sigma * u.deg),
        name=name,
    )


@cache
def wobble_runs():
    """Four runs on `blob`, binned."""
    return mock_datasets(blob(), GEOM, random_state=seed())


@cache
def wobble_events():
    """Four runs on `blob`, as observations."""
    return simulate_observations(blob(), TARGET, random_state=seed())


def total(data, where=True):
    return float(np.sum(data.data * getattr(where, "data", where)))


def worst_pull(value, error, truth):
    """The largest miss in standard deviations. Counts that came out low understate their error."""
    share, error = (np.ravel(u.Quantity(x / truth).to_value("")) for x in (value, error))
    return np.max(np.abs(share - 1) / error * np.sqrt(share.clip(0.1, 1)))
