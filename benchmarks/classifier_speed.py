"""Speed and memory of the MLP on ten million events of 20 features, on one thread.

The peer is scikit-learn's ``MLPClassifier`` of the same size, in single precision. It needs 2 GB in
the temporary folder.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from gammapy_nn.reco import GammaHadronClassifier

N_EVENTS, BLOCK = 10**7, 500_000
APPLY = """
import sys, time
from gammapy_nn.reco import apply_to_file, read_model
model = read_model(sys.argv[1])
start = time.perf_counter(), time.process_time()
counts = apply_to_file(model, *sys.argv[2:])
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(time.perf_counter() - start[0], time.process_time() - start[1], peak, counts["gh_is_valid"])
"""


def features(rng, n, shift):
    x = rng.normal(shift, 1, (n, 20)).astype("f4")
    x[:, ::2] = np.exp(x[:, ::2])
    return x


def write_repeated(path, table):
    hdu = fits.table_to_hdu(table)
    hdu.header["NAXIS2"] = N_EVENTS
    rows = table.as_array()
    with fits.StreamingHDU(str(path), hdu.header) as stream:
        for _ in range(N_EVENTS // len(table)):
            stream.write(rows.astype(rows.dtype.newbyteorder(">")).view(np.uint8))


def rate(predict, events):
    times = []
    for _ in range(3):
        start = time.process_time()
        predict(events)
        times.append(time.process_time() - start)
    return len(events) / min(times)


def main():
    rng = np.random.default_rng(0)
    gammas, hadrons, x = features(rng, 2000, 0), features(rng, 2000, 0.3), features(rng, BLOCK, 0)
    model = GammaHadronClassifier(method="mlp", settings={"max_epochs": 5})
    model.fit(Table(gammas), Table(hadrons))
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        peer = MLPClassifier((128, 64), max_iter=5, random_state=0)
        peer.fit(np.vstack([gammas, hadrons]), np.arange(4000) < 2000)
        theirs, ours = rate(peer.predict_proba, x), rate(model.predict, Table(x))
    print(f"predict, events a CPU second: scikit-learn {theirs:,.0f}, ours {ours:,.0f}", end="")
    print(f", ratio {ours / theirs:.2f}")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / name for name in ("mlp.safetensors", "events.fits", "scored.fits")]
        model.write(paths[0])
        write_repeated(paths[1], Table(x))
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        output = subprocess.check_output([sys.executable, "-c", APPLY, *paths], env=environment)
    wall, cpu, peak, n_valid = map(float, output.split())
    print(
        f"apply, FITS to FITS: {n_valid:,.0f} events, {n_valid / wall:,.0f} a second "
        f"({n_valid / cpu:,.0f} a CPU second), peak {peak / 2**20:.2f} GB"
    )


if __name__ == "__main__":
    main()
