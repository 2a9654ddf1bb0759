"""Time and memory of `NNAnalysis.get_datasets`.

python benchmarks/workflow_speed.py stock      # 20 runs of MSH 15-52, beside gammapy's Analysis
python benchmarks/workflow_speed.py small      # the same on a map of a quarter of the area
python benchmarks/workflow_speed.py parallel   # the first with one and two workers
python benchmarks/workflow_speed.py maker      # QuickMapDatasetMaker beside MapDatasetMaker
python benchmarks/workflow_speed.py scaling    # 20 and 200 runs from our own simulator (2 min)
python benchmarks/workflow_speed.py help       # gammapy-nn --help

The first four need $GAMMAPY_DATA. Set OMP_NUM_THREADS=1.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gammapy.analysis import Analysis, AnalysisConfig
from gammapy.data import DataStore
from gammapy.datasets import MapDataset
from gammapy.makers import DatasetsMaker, MapDatasetMaker, SafeMaskMaker
from gammapy.maps import MapAxis, WcsGeom

from gammapy_nn import QuickMapDatasetMaker
from gammapy_nn.analysis import NNAnalysis, NNAnalysisConfig
from gammapy_nn.analysis.from_config import empty_dataset

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

N_ROUNDS = 7
"""The sides take turns, so that a change in the machine's load meets them alike."""


def timed(analysis):
    """Wall-clock and CPU seconds from the data store to the stacked dataset."""
    wall, cpu = time.perf_counter(), time.process_time()
    analysis.get_observations()
    analysis.get_datasets()
    return time.perf_counter() - wall, time.process_time() - cpu


def msh(method, n_jobs=1, n_runs=20, width=4):
    config = NNAnalysisConfig.read(ROOT / "examples/msh-15-52.yaml")
    config.general.log.level, config.general.n_jobs = "error", n_jobs
    config.observations.obs_ids = config.observations.obs_ids[:n_runs]
    config.datasets.background.method, config.compare = method, None
    config.datasets.geom.wcs.width = {"width": f"{width} deg", "height": f"{width} deg"}
    if method == "nn":
        return NNAnalysis(config)
    return Analysis(AnalysisConfig(**config.model_dump(exclude_none=True)))


def greatest_deviations(ours, theirs):
    """Of the responses, in percent of each value that is above a millionth of the greatest."""
    maps = {
        "exposure": lambda dataset: dataset.exposure,
        "PSF": lambda dataset: dataset.psf.psf_map,
        "dispersion": lambda dataset: dataset.edisp.edisp_map,
    }
    found = []
    for name, get in maps.items():
        one, two = get(ours).data, get(theirs).data
        matters = two > 1e-6 * two.max()
        found.append(f"{name} {100 * abs(one[matters] / two[matters] - 1).max():.2g}%")
    return ", ".join(found)


def in_turn(sides):
    """Print the speed of each side over that of the first. Each returns its seconds."""
    for method in ("nn", "fov_background"):  # imports and tables that load on first use
        timed(msh(method, n_runs=1))
    seconds = np.array([[side() for side in sides.values()] for _ in range(N_ROUNDS)]).T
    for name, own in zip(sides, seconds, strict=True):
        low, median, high = np.quantile(seconds[0] / own, [0, 0.5, 1])
        print(f"{name}: {np.median(own):.1f} s, speed {median:.2f} ({low:.2f} to {high:.2f})")


def wall(*arguments, **options):
    """A side for `in_turn`, with the arguments of `msh`."""
    return lambda: timed(msh(*arguments, **options))[0]


def stock(width=4):
    in_turn({method: wall(method, width=width) for method in ("fov_background", "nn")})


def maker():
    """A script's `DatasetsMaker` with either map maker, on H.E.S.S. and on CTA runs."""
    config = msh("nn").config
    hess = DataStore.from_dir(config.observations.datastore)
    cta = DataStore.from_dir("$GAMMAPY_DATA/cta-1dc/index/gps")
    axis = MapAxis.from_energy_bounds(0.1, 10, 10, unit="TeV")
    true = MapAxis.from_energy_bounds(0.05, 30, 24, unit="TeV", name="energy_true")
    centre = WcsGeom.create(width=(8, 6), binsz=0.04, frame="galactic", axes=[axis])
    for name, store, ids, empty, radius in (
        ("H.E.S.S.", hess, config.observations.obs_ids[:8], empty_dataset(config), "2 deg"),
        ("CTA", cta, [110380, 111140], MapDataset.create(centre, true), "4 deg"),
    ):
        stacks, seconds = [], []
        for first in (MapDatasetMaker(), QuickMapDatasetMaker()):
            chain = DatasetsMaker([first, SafeMaskMaker(["offset-max"], offset_max=radius)])
            first.run(MapDataset.create(empty.counts.geom.downsample(10)), store.obs(ids[0]))
            start = time.process_time()
            stacks += chain.run(empty.copy(), store.get_observations(ids))
            seconds.append(time.process_time() - start)
        print(
            f"{name}, CPU: gammapy {seconds[0]:.1f} s, ours {seconds[1]:.1f} s, "
            f"{seconds[0] / seconds[1]:.2f} times as fast; {greatest_deviations(*stacks[::-1])}"
        )


def parallel():
    def apart():
        """For each of two whole jobs that share nothing: the most that this machine allows."""
        jobs = [multiprocessing.get_context("fork").Process(target=wall("nn")) for _ in range(2)]
        start = time.perf_counter()
        for job in jobs:
            job.start()
        for job in jobs:
            job.join()
        return (time.perf_counter() - start) / 2

    in_turn({"n_jobs=1": wall("nn"), "n_jobs=2": wall("nn", 2), "two separate jobs": apart})


def reduce_simulated(store, n_runs):
    from tests.analysis.mock_store import settings

    for n in (1, n_runs):
        times = timed(NNAnalysis(settings(store, observations={"obs_ids": [*range(1, n + 1)]})))
    return *times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def scaling():
    from tests.analysis.mock_store import write_store

    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        store = pool.apply(write_store, (Path(folder), 4, 50))
        few, many = (pool.apply(reduce_simulated, (store, n)) for n in (20, 200))
    for i, (name, unit) in enumerate((("wall", "s"), ("CPU", "s"), ("peak memory", "MB"))):
        print(
            f"{name}: 20 runs {few[i]:.1f} {unit}, 200 runs {many[i]:.1f} {unit}, "
            f"ratio {many[i] / few[i]:.2f}"
        )


def help_time():
    for name in ("gammapy", "gammapy-nn"):
        start = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name(name), "--help"], capture_output=True)
        print(f"{name} --help: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    parts = {
        "stock": stock,
        "small": lambda: stock(2),
        "parallel": parallel,
        "maker": maker,
        "scaling": scaling,
        "help": help_time,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
