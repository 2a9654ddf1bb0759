"""Showers with an exact lateral distribution and a cone-shaped front, on a small array."""

import astropy.units as u
import numpy as np
from astropy.table import Table

from gammapy_nn.reco.water import attach_hits
from tests.seeds import generator

CENTER = np.array([500.0, -300.0])
CONE = 0.08  # ns of delay for each m from the axis
AGE, SCATTER = 1.6, 0.15


def array():
    x, y = (np.repeat(a.ravel(), 2) for a in np.meshgrid(*[np.linspace(-65, 65, 12)] * 2))
    ids = np.arange(len(x))
    x = x + np.where(ids % 2, 1, -1)
    return Table(
        {
            "pmt_id": 3 * ids + 5,
            "tank_id": ids // 2,
            "x": (x + CENTER[0]) * u.m,
            "y": (y + CENTER[1]) * u.m,
        }
    )


def geometry(event, pmts):
    """Each PMT's distance from the event's axis, and the time of the flat front there."""
    alt, az = np.radians([event["true_alt"], event["true_az"]])
    axis = np.array([np.cos(alt) * np.cos(az), -np.cos(alt) * np.sin(az)])
    offset = np.stack([pmts[x].data - event[f"true_core_{x}"] for x in "xy"], axis=1)
    along = offset @ axis
    return np.sqrt((offset**2).sum(axis=1) - along**2), -along / 0.299792458


def nkg(distance, log_amplitude, age=AGE):
    r = np.maximum(distance, 2) / 124.21
    return 10**log_amplitude * r ** (age - 3) * (1 + r) ** (age - 4.5)


def showers(n, seed=0, scatter=SCATTER, muons=0, noise=0):
    """Events and their hits. The lateral distribution's amplitude is the energy in TeV."""
    rng, pmts = generator(seed), array()
    events = Table({"obs_id": np.full(n, seed), "event_id": np.arange(n)})
    events["true_energy"] = 10 ** rng.uniform(0, 1.5, n) * u.TeV
    events["true_alt"], events["true_az"] = rng.uniform([55, 0], [88, 360], (n, 2)).T * u.deg
    events["true_core_x"], events["true_core_y"] = (CENTER + rng.uniform(-40, 40, (n, 2))).T * u.m
    parts = []
    for event in events:
        distance, time = geometry(event, pmts)
        charge = nkg(distance, np.log10(event["true_energy"]))
        charge *= 10 ** rng.normal(0, scatter, len(pmts))
        charge[rng.choice(np.flatnonzero(distance > 45), muons)] += 60
        time += 1000 + CONE * distance + rng.normal(0, 0.7, len(pmts))
        stray = rng.choice(len(pmts), noise)
        time[stray], charge[stray] = rng.uniform(700, 1500, noise), rng.uniform(1, 30, noise)
        ids = np.full(len(pmts), event["event_id"])
        parts.append(np.array([ids, pmts["pmt_id"], charge, time])[:, charge > 0.5])
    hits = Table(
        np.hstack(parts).T,
        names=["event_id", "pmt_id", "charge", "time"],
        dtype=[int, int, "f4", float],
    )
    hits["obs_id"], hits["time"].unit = seed, u.ns
    return events, hits


def with_hits(*args, **kwargs):
    return attach_hits(*showers(*args, **kwargs))
