"""A simulated shell of RX J1713's size, injected into 15 real H.E.S.S. runs of empty sky.

python benchmarks/maker_injection.py [--draws 4]

The runs are turned on the sky so that they wobble by 0.7 deg about one target. The shell comes
from our own simulator. Its counts are measured above what the same method finds with no shell.
"""

import argparse

import numpy as np
from astropy import units as u
from astropy.table import vstack
from gammapy.data import EventList, FixedPointingInfo
from gammapy.makers import FoVBackgroundMaker
from hess import SOURCES, runs_of, stack

from gammapy_nn import NNBackgroundMaker

FIELD, COUNTS = SOURCES["RX J1713"], 600


def moved(observation, angle):
    """The run as if it had pointed 0.7 deg from the target."""
    old, events = observation.pointing.fixed_icrs, observation.events
    new = FIELD.position.directional_offset_by(angle, 0.7 * u.deg)
    place = new.directional_offset_by(
        old.position_angle(events.radec), old.separation(events.radec)
    )
    table = events.table[["TIME", "RA", "DEC", "ENERGY"]]
    table["RA"], table["DEC"] = place.ra.to("deg"), place.dec.to("deg")
    observation = observation.copy(in_memory=True, events=EventList(table, events.meta))
    observation._pointing = FixedPointingInfo(fixed_icrs=new)
    return observation


def with_shell(observation, n, rng):
    """``n`` more events above the run's safe threshold, from a thick sphere with index 2.2."""
    radius = rng.uniform(0.35**3, 0.55**3, n) ** (1 / 3) * np.sqrt(1 - rng.uniform(size=n) ** 2)
    place = FIELD.position.directional_offset_by(rng.uniform(0, 360, n) * u.deg, radius * u.deg)
    events = observation.events
    extra = events.table[rng.integers(len(events.table), size=n)]
    extra["RA"], extra["DEC"] = place.ra.to("deg"), place.dec.to("deg")
    threshold = max(observation.aeff.meta["LO_THRES"], 0.25)
    extra["ENERGY"] = threshold * rng.uniform(size=n) ** (-1 / 1.2) * u.TeV
    table = vstack([events.table, extra], metadata_conflicts="silent")
    return observation.copy(in_memory=True, events=EventList(table, events.meta))


def measure(observations, datasets):
    """Counts in the aperture, and each method's background there."""
    makers = {
        "ours after fit, no mask": NNBackgroundMaker().fit(observations),
        "ours run by run, no mask": NNBackgroundMaker(),
        "stock with a mask": FoVBackgroundMaker(exclusion_mask=FIELD.exclusion()),
    }
    stacks = {name: stack(datasets, observations, maker) for name, maker in makers.items()}
    backgrounds = {name: FIELD.in_aperture(s.npred_background()) for name, s in stacks.items()}
    return FIELD.in_aperture(stack(datasets).counts), backgrounds


def main(n_draws):
    runs, rows = list(runs_of("Off data")), []
    for draw in range(n_draws):
        rng = np.random.default_rng(draw)
        if draw % 2 == 0:
            rng.shuffle(runs)
        chosen = runs[draw % 2 :: 2]
        empty = [moved(run, rng.uniform(0, 360) * u.deg) for run in chosen]
        datasets = FIELD.reduce(empty, ["counts", "background"])
        before, null = measure(empty, datasets)
        # Some events fall in bins that are not wholly safe.
        injected = [with_shell(obs, rng.poisson(1.6 * COUNTS / len(empty)), rng) for obs in empty]
        for dataset, observation in zip(datasets, injected, strict=True):
            dataset.counts.data[:] = 0
            dataset.counts.fill_events(observation.events)
        after, found = measure(injected, datasets)
        print(f"draw {draw}: {after - before:.0f} injected on {before:.0f}", flush=True)
        rows.append(
            {
                name: (null[name] / before - 1, (null[name] - found[name]) / (after - before))
                for name in null
            }
        )
    for name in rows[0]:
        bias, lost = np.array([row[name] for row in rows]).T
        print(
            f"{name:26} background with no shell {bias.mean():+.2%} {np.round(100 * bias, 1)}; "
            f"shell {lost.mean():+.1%} {np.round(100 * lost)}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=4)
    main(parser.parse_args().draws)
