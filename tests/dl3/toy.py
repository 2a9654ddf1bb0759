"""DL2 events of a detector whose response is known in closed form."""

import astropy.units as u
import numpy as np
import yaml
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time
from click.testing import CliRunner
from gammapy.modeling.models import PowerLawSpectralModel
from gammapy.utils.fits import earth_location_to_dict

from gammapy_nn.dl3 import Cuts, MonteCarlo, mock_runs
from gammapy_nn.reco.io import RunInfo
from gammapy_nn.scripts.main import cli
from tests.seeds import generator, seed

SITE = EarthLocation.from_geodetic(16.5, -23.272, 1835)
START = Time("2021-03-10T23:00:00")
DURATION = 20 * u.min
SPECTRUM = PowerLawSpectralModel(index=2.6, amplitude="1e-10 cm-2 s-1 TeV-1")
IMPACT = 300.0
RESOLUTION, BLUR = 0.15, 0.05
TARGET = SkyCoord(AltAz(0 * u.deg, 70 * u.deg, obstime=START + DURATION / 2, location=SITE)).icrs
TARGET = SkyCoord(TARGET.ra, TARGET.dec)
OPEN = Cuts(np.geomspace(0.01, 1000, 6) * u.TeV, 0.0, 0.3 * u.deg)
#: What `simulate` throws for 5,000 showers.
THROWN = {
    **{"n_showers": 5000, "energy_min": "100 GeV", "energy_max": "100 TeV"},
    **{"spectral_index": -1.5, "max_impact": "300 m", "viewcone_max": "2 deg"},
}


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
    inner=0.0,
):
    """Events and run table. Gamma scores are uniform; those of hadrons crowd near 0.

    ``zenith`` is one angle, or one for each of the ``n`` showers.
    """
    rng = generator(obs_id)
    low, high = np.power(energies, 1 - index)
    energy = (low + (np.arange(n) + rng.random(n)) / n * (high - low)) ** (1 / (1 - index))
    angle = offset + np.sqrt(inner**2 + (cone**2 - inner**2) * rng.random(n))
    seen = rng.random(n) < trigger_probability(energy, angle)
    energy, angle, m = energy[seen], angle[seen], seen.sum()
    pointing = SkyCoord(0, 90 - (zenith[seen] if np.ndim(zenith) else zenith), unit="deg")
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
        **{"min_viewcone_radius": inner * u.deg, "max_viewcone_radius": cone * u.deg},
        **{"min_alt": (90 - np.max(zenith)) * u.deg, "max_alt": (90 - np.min(zenith)) * u.deg},
        "max_scatter_range": IMPACT * u.m,
    }
    return events, Table([run])


def monte_carlo(n, **options):
    events, runs = simulate(n, **options)
    return MonteCarlo(events, RunInfo(simulation=runs))


def write(path, n, **options):
    """A file as ``apply`` writes it."""
    return write_tables(path, *simulate(n, **options))


def write_tables(path, events, runs):
    hdus = [fits.BinTableHDU(events, name="EVENTS"), fits.BinTableHDU(runs, name="SIMULATION")]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path, overwrite=True)
    return path


def mean_ratio(irfs, offset, efficiency=1.0):
    """The effective area over the true one, from 0.5 to 10 TeV."""
    energy = np.geomspace(0.5, 10, 30)
    aeff = irfs.to_gammapy()["aeff"].evaluate(energy_true=energy * u.TeV, offset=offset * u.deg)
    return np.mean(aeff.to_value("m2") / area(energy, offset)) / efficiency


def steady_run(n=2000, obs_id=7, start=0.0, number=0):
    """``n`` events in 1,200 s while tracking `TARGET`, with times in the format "unix"."""
    rng = generator(number)
    seconds = start + (np.arange(n) + rng.random(n)) * 1200 / n
    nodes = start + np.linspace(0, 1200, 61)
    track = TARGET.transform_to(AltAz(obstime=START + nodes * u.s, location=SITE))
    events = Table({"obs_id": np.full(n, obs_id), "event_id": np.arange(n)})
    events["time"], events["gh_score"] = START.unix + seconds, rng.random(n)
    events["reco_energy"], events["f_hit"] = 10 ** rng.random(n) * u.TeV, rng.random(n)
    for axis, path in (("alt", track.alt.deg), ("az", np.unwrap(track.az.deg, period=360))):
        events[f"pointing_{axis}"] = np.interp(seconds, nodes, path) % 360 * u.deg
        events[f"reco_{axis}"] = events[f"pointing_{axis}"] + rng.normal(0, 0.5, n)
    events.meta.update(earth_location_to_dict(SITE), DEADC=1.0)
    return events


def run_command(folder, *options, **config):
    """The result of ``gammapy-nn dl3`` with these keys, and ``out`` as the default output."""
    (folder / "dl3.yaml").write_text(yaml.safe_dump({"output": "out"} | config))
    return CliRunner().invoke(cli, ["dl3", str(folder / "dl3.yaml"), *options])


def observe(n_runs=2, blur=BLUR, hadron_scale=0.02, delay=0 * u.h):
    """The DL2 events of wobble runs on `TARGET`."""
    source = monte_carlo(20_000, obs_id=50, cone=0, offset=0.5, index=2.2, blur=blur)
    protons = monte_carlo(60_000, obs_id=51, hadrons=True, cone=2.5, index=2.3)
    starts = START + np.arange(n_runs) * u.sday + delay
    where = TARGET, SITE, starts, DURATION
    return mock_runs(source, SPECTRUM, *where, [protons], hadron_scale, seed())
