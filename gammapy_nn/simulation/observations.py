"""Observations by an idealised array of H.E.S.S.'s size, with analytic response functions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.time import Time
from gammapy.data import FixedPointingInfo, Observation, Observations, observatory_locations
from gammapy.datasets import MapDataset, MapDatasetEventSampler
from gammapy.irf import PSF3D, Background2D, EffectiveAreaTable2D, EnergyDispersion2D
from gammapy.makers import MapDatasetMaker
from gammapy.maps import MapAxis, WcsGeom
from gammapy.modeling.models import FoVBackgroundModel, Models, SkyModel

from ..utils.seeds import RandomState, make_rng

FOV_RADIUS = 2.5 * u.deg
START = Time("2020-01-01T20:00:00")


def effective_area(energy: u.Quantity) -> u.Quantity:
    """On axis: 4e5 m2, with a threshold near 0.4 TeV."""
    return 4e5 * u.m**2 / (1 + (0.4 * u.TeV / energy).to_value("") ** 3)


def background_rate(energy: u.Quantity) -> u.Quantity:
    """On axis: a power law of index 2.7, through the same threshold."""
    area = (effective_area(energy) / (4e5 * u.m**2)).to_value("")
    return 3e-4 * u.Unit("MeV-1 s-1 sr-1") * area * energy.to_value("TeV") ** -2.7


def mock_irfs(fov_width: float = 1.5) -> dict:
    """Effective area, dispersion, point spread function and background, for an `Observation`.

    The background falls with offset as a Gaussian of ``fov_width`` degrees at 1 TeV, and more
    slowly at higher energy.
    """
    energy = MapAxis.from_energy_bounds(0.05, 200, 36, unit="TeV")
    true = energy.copy(name="energy_true")
    offset = MapAxis.from_bounds(0, 4, 20, unit="deg", name="offset")
    rad = MapAxis.from_bounds(0, 0.66, 66, unit="deg", name="rad")
    migra = MapAxis.from_bounds(0.2, 5, 80, interp="log", name="migra")
    log_energy = np.log(energy.center.value)[:, None]

    def fall(width: float) -> np.ndarray:
        return np.exp(-0.5 * (offset.center.value / (width * (1 + 0.06 * log_energy))) ** 2)

    width = (0.05 + 0.015 * np.exp(-log_energy / 2))[..., None] * np.ones((1, offset.nbin, 1))
    psf = np.exp(-0.5 * (rad.center.value / width) ** 2) / (2 * np.pi * width**2)
    area, rate = effective_area(true.center)[:, None] * fall(1.9), background_rate(energy.center)
    header = {"LO_THRES": 0.2, "HI_THRES": 100.0, "TELESCOP": "mock", "INSTRUME": "mock"}
    return {
        "aeff": EffectiveAreaTable2D([true, offset], area.value, area.unit, meta=header),
        "edisp": EnergyDispersion2D.from_gauss(true, migra, offset, bias=0, sigma=0.15),
        "psf": PSF3D([true, offset, rad], psf, "deg-2"),
        "bkg": Background2D([energy, offset], rate.value[:, None] * fall(fov_width), rate.unit),
    }


@dataclass
class MockRun:
    """An observation without events: with the ``real`` response, and as it is ``delivered``."""

    real: Observation
    delivered: Observation
    norm: float
    tilt: float

    def background_model(self, dataset_name: str) -> FoVBackgroundModel:
        """The factor on the real response's background."""
        model = FoVBackgroundModel(dataset_name=dataset_name)
        model.spectral_model.norm.value, model.spectral_model.tilt.value = self.norm, self.tilt
        return model


def mock_runs(
    target: SkyCoord,
    n_runs: int,
    livetime: u.Quantity,
    wobble: u.Quantity,
    template: bool,
    rng: np.random.Generator,
) -> Iterator[MockRun]:
    """The runs of `simulate_observations`, before any event is drawn."""
    irfs = mock_irfs() | ({} if template else {"bkg": None})
    for i in range(n_runs):
        centre = target.icrs.directional_offset_by(90 * i * u.deg, wobble)
        settings = {
            "pointing": FixedPointingInfo(fixed_icrs=centre),
            "location": observatory_locations["hess"],
            "obs_id": i + 1,
            "livetime": livetime,
            "reference_time": START,
            "tstart": i * 1.1 * livetime,
        }
        real = Observation.create(irfs=mock_irfs(rng.normal(1.4, 0.02)), **settings)
        delivered = Observation.create(irfs=irfs, **settings)
        yield MockRun(real, delivered, rng.lognormal(0, 0.15), rng.normal(0, 0.05))


def simulate_observations(
    models: SkyModel | Models | list[SkyModel],
    target: SkyCoord,
    n_runs: int = 4,
    livetime: u.Quantity = 30 * u.min,
    wobble: u.Quantity = 0.7 * u.deg,
    template: bool = True,
    random_state: RandomState = 0,
) -> Observations:
    """Wobble runs about ``target``, with events drawn by gammapy from ``models`` and a background.

    Each run's true background differs from the one in its response, as real ones do: in level,
    in spectral slope and in the width of the field. Source events have ``MC_ID`` above zero.
    The sky is drawn on pixels of 0.1 deg, so a point source comes out wider than the response says:
    within 0.15 deg, a sixth of its flux is missing.

    Parameters
    ----------
    models : `~gammapy.modeling.models.SkyModel` or list of them
        The sky. An empty list gives background alone.
    target : `~astropy.coordinates.SkyCoord`
        The pointings lie ``wobble`` (default 0.7 deg) from it, at position angles 0, 90 deg...
    n_runs : int, optional
        Default is 4.
    livetime : `~astropy.units.Quantity`, optional
        Of each run. Default is 30 min.
    template : bool, optional
        Whether the observations come with a background response. Default is True.
    random_state : int, optional
        Seed.
    """
    rng, observations = make_rng(random_state), Observations()
    axis = MapAxis.from_energy_bounds(0.1, 100, 24, unit="TeV")
    true = MapAxis.from_energy_bounds(0.08, 150, 26, unit="TeV", name="energy_true")
    for run in mock_runs(target, n_runs, livetime, wobble, template, rng):
        centre = run.real.pointing.fixed_icrs
        geom = WcsGeom.create(
            skydir=centre, width=2 * FOV_RADIUS, binsz=0.1, axes=[axis], proj="TAN"
        )
        migra = run.real.edisp.axes["migra"]
        empty = MapDataset.create(geom, true, migra_axis=migra, binsz_irf=1.0)
        dataset = MapDatasetMaker(["exposure", "background", "psf", "edisp"]).run(empty, run.real)
        dataset.models = [run.background_model(dataset.name), *Models(models).copy()]
        sampler = MapDatasetEventSampler(np.random.RandomState(rng.integers(2**31)))
        events = sampler.run(dataset, run.real)
        # The sampler's times are masked, and such a table cannot be sent to a worker.
        events.table["TIME"] = events.table["TIME"].unmasked
        observations.append(run.delivered.copy(in_memory=True, events=events))
    return observations
