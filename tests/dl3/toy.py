"""DL2 events of a detector whose response is known in closed form."""

import astropy.units as u
import numpy as np
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time
from gammapy.modeling.models import PowerLawSpectralModel

from gammapy_nn.dl3 import MonteCarlo, mock_runs
from gammapy_nn.reco.io import RunInfo

SITE = EarthLocation.from_geodetic(16.5, -23.272, 1835)
START = Time("2021-03-10T23:00:00")
DURATION = 20 * u.min
SPECTRUM = PowerLawSpectralModel(index=2.6, amplitude="1e-10 cm-2 s-1 TeV-1")
IMPACT = 300.0
RESOLUTION, BLUR = 0.15, 0.05
TARGET = SkyCoord(AltAz(0 * u.deg, 70 * u.deg, obstime=START + DURATION / 2, location=SITE)).icrs
TARGET = SkyCoord(TARGET.ra, TARGET.dec)


def trigger_probability(energy, offset):
    return 0.8 * np.exp(-0.5 * (offset / 2.5) ** 2) / (1 + (0.3 / energy) ** 3)


def area(energy, offset):
    return np.pi * IMPACT**2 * trigger_probability(energy, offset)


def simulate(
    n,
    obs_id=1,
    hadrons=False,
    cone=2.0,
    offset=0.0,
    zenith=20.0,
    index=1.5,
    energies=(0.1, 100.0),
    blur=BLUR,
):
    """Events and run table. Gamma scores are uniform; those of hadrons crowd near 0."""
    rng = np.random.default_rng(obs_id)
    low, high = np.power(energies, 1 - index)
    energy = (low + (np.arange(n) + rng.random(n)) / n * (high - low)) ** (1 / (1 - index))
    angle = offset + cone * np.sqrt(rng.random(n))
    seen = rng.random(n) < trigger_probability(energy, angle)
    energy, angle, m = energy[seen], angle[seen], seen.sum()
    pointing = SkyCoord(0, 90 - zenith, unit="deg")
    true = pointing.directional_offset_by(rng.uniform(0, 360, m) * u.deg, angle * u.deg)
    miss = rng.rayleigh(blur, m) * u.deg
    reco = true.directional_offset_by(rng.uniform(0, 360, m) * u.deg, miss)
    events = Table({"obs_id": np.full(m, obs_id), "event_id": np.arange(m)})
    events["true_energy"] = energy * u.TeV
    events["reco_energy"] = energy * rng.lognormal(0, RESOLUTION, m) * u.TeV
    for name, where in (("true", true), ("reco", reco), ("pointing", pointing)):
        events[f"{name}_alt"] = np.full(m, where.dec.deg) * u.deg
        events[f"{name}_az"] = np.full(m, where.ra.deg) * u.deg
    events["gh_score"] = rng.random(m) ** (8 if hadrons else 1)
    events["multiplicity"] = rng.integers(2, 4, m)
    events["true_shower_primary_id"] = 101 * hadrons
    events["in_training"] = False
    run = {
        **{"obs_id": obs_id, "n_showers": n // 2, "shower_reuse": 2, "spectral_index": -index},
        **{"energy_range_min": energies[0] * u.TeV, "energy_range_max": energies[1] * u.TeV},
        **{"min_viewcone_radius": 0 * u.deg, "max_viewcone_radius": cone * u.deg},
        **dict.fromkeys(["min_alt", "max_alt"], (90 - zenith) * u.deg),
        "max_scatter_range": IMPACT * u.m,
    }
    return events, Table([run])


def monte_carlo(n, **options):
    events, runs = simulate(n, **options)
    return MonteCarlo(events, RunInfo(simulation=runs))


def write(path, n, **options):
    """A file as ``apply`` writes it."""
    events, runs = simulate(n, **options)
    hdus = [fits.BinTableHDU(events, name="EVENTS"), fits.BinTableHDU(runs, name="SIMULATION")]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)
    return path


def observe(n_runs=2, blur=BLUR, hadron_scale=0.02, delay=0 * u.h):
    """The DL2 events of wobble runs on `TARGET`."""
    source = monte_carlo(20_000, obs_id=50, cone=0, offset=0.5, index=2.2, blur=blur)
    protons = monte_carlo(60_000, obs_id=51, hadrons=True, cone=2.5, index=2.3)
    starts = START + np.arange(n_runs) * u.sday + delay
    return mock_runs(source, SPECTRUM, TARGET, SITE, starts, DURATION, [protons], hadron_scale)
