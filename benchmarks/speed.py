"""Every public feature through Python, YAML and the command line, beside its fastest peer.

python benchmarks/speed.py [FEATURE ...] [--sizes 1 10]

Size 1 is a small input, and size 10 has ten times its runs, bins or events. All inputs are
simulated. Each side runs in a process of its own, whose peak memory includes the libraries.
"""

import argparse
import importlib
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

MODULES = ("speed_backgrounds", "speed_events")
"""Each has ``FEATURES``: functions of (size, folder) that make the input and return rows
``(interface, ours, name of the peer, peer)``. Both sides are functions without arguments, and the
peer may be None."""


def command(*arguments, program="gammapy-nn"):
    """A side that runs an installed command."""
    words = [Path(sys.executable).with_name(program), *map(str, arguments)]
    return lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


def measure(side):
    """Seconds and peak memory in GB."""

    def work(pipe):
        start = time.perf_counter()
        side()
        seconds = time.perf_counter() - start
        usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        pipe.send((seconds, max(u.ru_maxrss for u in usage) / 1e6))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=work, args=(sender,))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        process.join()


def run_feature(name, feature, size):
    with tempfile.TemporaryDirectory() as folder:
        known = {}
        for interface, ours, peer_name, peer in feature(size, Path(folder)):
            seconds, memory = measure(ours)
            line = f"{name:12} {interface:14} size {size:<3} {seconds:7.2f} s {memory:4.1f} GB"
            if peer is not None:
                other, memory = known[peer] = known.get(peer) or measure(peer)
                line += f" | {other:7.2f} s {memory:4.1f} GB | {other / seconds:6.1f}x {peer_name}"
            print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    features = {k: v for m in MODULES for k, v in importlib.import_module(m).FEATURES.items()}
    for name in args.features or features:
        for size in args.sizes:
            # Preparing an input may start threads, which a later fork would hang in.
            worker = multiprocessing.get_context("fork").Process(
                target=run_feature, args=(name, features[name], size)
            )
            worker.start()
            worker.join()
