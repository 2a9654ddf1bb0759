"""Time and memory of `NNAnalysis.get_datasets`.

python benchmarks/workflow_speed.py stock      # 20 runs of MSH 15-52, beside gammapy's Analysis
python benchmarks/workflow_speed.py parallel   # the same with one and two workers
python benchmarks/workflow_speed.py scaling    # 20 and 200 runs from our own simulator (2 min)
python benchmarks/workflow_speed.py help       # gammapy-nn --help

The first two need $GAMMAPY_DATA. Set OMP_NUM_THREADS=1.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gammapy.analysis import Analysis, AnalysisConfig

from gammapy_nn.analysis import NNAnalysis, NNAnalysisConfig

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))


def timed(analysis):
    """Wall-clock and CPU seconds from the data store to the stacked dataset."""
    wall, cpu = time.perf_counter(), time.process_time()
    analysis.get_observations()
    analysis.get_datasets()
    return time.perf_counter() - wall, time.process_time() - cpu


def msh(method, n_jobs=1, n_runs=20):
    config = NNAnalysisConfig.read(ROOT / "examples/msh-15-52.yaml")
    config.general.log.level, config.general.n_jobs = "error", n_jobs
    config.observations.obs_ids = config.observations.obs_ids[:n_runs]
    config.datasets.background.method, config.compare = method, None
    if method == "nn":
        return NNAnalysis(config)
    return Analysis(AnalysisConfig(**config.model_dump(exclude_none=True)))


def stock():
    timed(msh("nn", n_runs=1))  # imports and tables that load on first use
    peer, ours = timed(msh("fov_background")), timed(msh("nn"))
    for i, clock in enumerate(("wall", "CPU")):
        print(
            f"{clock}: fov_background {peer[i]:.1f} s, nn {ours[i]:.1f} s, "
            f"ratio {ours[i] / peer[i]:.2f}"
        )


def parallel():
    timed(msh("nn", n_runs=1))
    one, two = timed(msh("nn")), timed(msh("nn", 2))
    print(f"wall: n_jobs=1 {one[0]:.1f} s, n_jobs=2 {two[0]:.1f} s, ratio {one[0] / two[0]:.2f}")
    share = two[1] / one[1]
    print(f"CPU: {share:.0%} stays in the parent, which allows a ratio of {2 / (1 + share):.2f}")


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
    parts = {"stock": stock, "parallel": parallel, "scaling": scaling, "help": help_time}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
