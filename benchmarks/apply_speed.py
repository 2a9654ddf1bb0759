"""``gammapy-nn apply`` beside ``ctapipe-apply-models``, and its memory as the file grows.

    python benchmarks/apply_speed.py FOLDER

Both commands run as processes of one thread, start-up included, with an energy forest of 100 trees
and three events a leaf, trained on the same events. ctapipe's takes each image's own parameters;
ours also reconstructs the direction. The files are the simulated pairs in FOLDER (see samples.py),
and the public CTA prod3 gammas (CTA Consortium). About two minutes of one core.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import tables
from cta_files import converted
from ctapipe.core import QualityQuery
from ctapipe.io import TableLoader
from ctapipe.reco import EnergyRegressor
from samples import sample

from gammapy_nn.reco import RFEnergyEstimator, read_events

N_TRAINING = 8000
FEATURES = [
    *(f"hillas_{name}" for name in ("intensity", "r", "length", "width", "skewness")),
    *("timing_slope", "leakage_intensity_width_1", "leakage_intensity_width_2"),
]
FOREST = {"n_estimators": 100, "max_features": 5, "min_samples_leaf": 3, "random_state": 0}
#: Runs a command as the child of a small process, whose own memory would count as the child's.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def run(command, *arguments):
    """CPU seconds and peak megabytes."""
    line = [sys.executable, "-c", MEASURE, Path(sys.executable).with_name(command), *arguments]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(line, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return map(float, done.stdout.split())


def train(path):
    """Both forests, on evenly spaced events."""
    events = read_events(path)
    events = events[:: 1 + len(events) // N_TRAINING]
    RFEnergyEstimator().fit(events).write("ours", overwrite=True)
    options = {"model_cls": "RandomForestRegressor", "model_config": FOREST, "log_target": True}
    with TableLoader(path, focal_length_choice="EQUIVALENT") as loader:
        peer = EnergyRegressor(loader.subarray, features=FEATURES, **options)
        peer.quality_query = QualityQuery(quality_criteria=[("seen", "hillas_intensity > 0")])
        for kind in loader.subarray.telescope_types:
            images = loader.read_telescope_events([kind], true_parameters=False)
            chosen = np.isin(images["true_energy"], events["true_energy"])
            chosen &= np.isin(images["event_id"], events["event_id"])
            peer.fit(kind, images[chosen & (images["hillas_intensity"] > 0)])
    peer.write("peer.pkl", overwrite=True)


def repeated(path, times):
    """A copy with each event ``times`` times, under new ids."""
    with tables.open_file(shutil.copyfile(path, "long.h5"), "r+") as h5:
        for node in h5.walk_nodes("/", "Table"):
            if "event_id" in node.colnames:
                rows = node.read()
                for _ in range(times - 1):
                    rows["event_id"] += 10**7
                    node.append(rows)
    return "long.h5"


def ours(path):
    return run("gammapy-nn", "apply", path, "-m", "ours", "-o", "out.h5", "--overwrite")


def compare(name, path):
    with tables.open_file(path) as h5:
        n_events = h5.root.dl1.event.subarray.trigger.nrows
    files = ["-i", path, "-r", "peer.pkl", "-o", "out.h5", "--overwrite"]
    (peer, peer_memory), (own, memory) = run("ctapipe-apply-models", *files), ours(path)
    print(
        f"{name}, {n_events} events: ctapipe {peer:.1f} s, {peer_memory:.0f} MB; "
        f"ours {own:.1f} s, {memory:.0f} MB; ratio {peer / own:.1f}",
        flush=True,
    )


def main(folder):
    simulated, public = sample("magic_point", folder).resolve(), converted("gamma")
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        os.chdir(scratch)
        train(public)
        compare("CTA prod3", public)
        train(simulated)
        compare("Simulated pairs", simulated)
        compare("Five times as many", repeated(simulated, 5))
        seconds, memory = ours(repeated(simulated, 20))
        print(f"Twenty times as many: ours {seconds:.1f} s, {memory:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
