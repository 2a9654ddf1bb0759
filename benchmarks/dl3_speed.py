"""A million DL2 events exported to DL3, against gammapy's reduction of the result.

    python benchmarks/dl3_speed.py

Every event passes the cuts. The reduction is `MapDatasetMaker` alone, on the map of the H.E.S.S.
benchmarks: 4 deg wide, with pixels of 0.04 deg and 8 energy bins.
"""

import sys
import tempfile
import time
from pathlib import Path

import astropy.units as u
import numpy as np
from gammapy.data import DataStore
from gammapy.datasets import MapDataset
from gammapy.makers import MapDatasetMaker
from gammapy.maps import MapAxis, WcsGeom

from gammapy_nn.dl3 import Cuts, make_irfs, read_runs, split_runs, write_data_store

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.dl3 import toy

N_EVENTS = 10**6


def best_time(function):
    """The least wall-clock and CPU time of three calls."""
    times = []
    for _ in range(3):
        start = np.array([time.perf_counter(), time.process_time()])
        function()
        times.append([time.perf_counter(), time.process_time()] - start)
    return np.min(times, axis=0)


def reduce(folder):
    axis = MapAxis.from_energy_bounds(10**-0.5, 10**1.5, 8, unit="TeV")
    geom = WcsGeom.create(skydir=toy.TARGET, width=4, binsz=0.04, axes=[axis])
    runs = DataStore.from_dir(folder).get_observations()
    return [MapDatasetMaker().run(MapDataset.create(geom), run) for run in runs]


def measure(n_runs, irfs, folder):
    events = toy.observe(n_runs, hadron_scale=1.4 / n_runs)
    events = events[np.linspace(0, len(events) - 1, N_EVENTS).astype(int)]
    events.write(folder / "dl2.fits", overwrite=True)
    exports = {
        "from a table": lambda: write_data_store(folder, split_runs(events), irfs, True),
        "from a file": lambda: write_data_store(folder, read_runs(folder / "dl2.fits"), irfs, True),
    }
    ours = {name: best_time(export) for name, export in exports.items()}
    assert DataStore.from_dir(folder).obs_table["EVENT_COUNT"].sum() == N_EVENTS
    peer = best_time(lambda: reduce(folder))
    for name, own in ours.items():
        wall, cpu = peer / own
        print(
            f"{n_runs} run(s), {name}: gammapy {peer[0]:.2f} s, export {own[0]:.2f} s, "
            f"{wall:.2f} times as fast ({cpu:.2f} in CPU time)"
        )


def main():
    cuts = Cuts(np.geomspace(0.01, 1000, 6) * u.TeV, 0.0)
    protons = toy.monte_carlo(20_000, obs_id=2, hadrons=True, cone=2.5)
    irfs = make_irfs(toy.monte_carlo(50_000), cuts, protons)
    for n_runs in (1, 4):
        with tempfile.TemporaryDirectory() as folder:
            measure(n_runs, irfs, Path(folder))


if __name__ == "__main__":
    main()
