"""An injected spectrum through three reconstruction chains, and the chains compared.

    python benchmarks/dl3_closure.py FOLDER [--seed N] [--chains NAME ...]

The showers are the events demo's at twice its reuse, with their camera images: 2 GB,
kept in FOLDER for the next call. The image network is that of ``images_networks.py``, which is
trained first unless FOLDER (or ``--network``) has it.
"""

import argparse
from pathlib import Path

from images_networks import trained

from gammapy_nn.analysis.chains import compare_chains
from gammapy_nn.reco import LUTEnergyEstimator, RFEnergyEstimator
from gammapy_nn.scripts.demos import events as demo
from gammapy_nn.scripts.demos.showers import SAMPLES, simulate_samples

CHAINS = ("forest", "table", "network")
#: The network leaves too few of these protons for a background rate, so its cut is looser.
NETWORK_CUTS = {"gh_cut": 0.1}


def models(chain, samples, network):
    if chain != "network":
        return demo.train(
            samples, RFEnergyEstimator() if chain == "forest" else LUTEnergyEstimator()
        )
    return [trained("default", network)]


def report(chain, result):
    truth = result.truth.spectral_model
    for name, fit in result.fits.items():
        ratio = fit.amplitude.value / truth.amplitude.value
        error = fit.amplitude.error / truth.amplitude.value
        shift = fit.index.value - truth.index.value
        print(
            f"{chain:8} {name}: flux / injected {ratio:.3f} +- {error:.3f}, index - injected "
            f"{shift:+.3f} +- {fit.index.error:.3f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--network", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--chains", nargs="+", choices=CHAINS, default=CHAINS)
    args = parser.parse_args()
    folder = args.folder / f"seed_{args.seed}"
    samples = {name: folder / "simulation" / f"{name}.h5" for name in SAMPLES}
    if not all(path.exists() for path in samples.values()):
        simulate_samples(folder / "simulation", 10, images=True, seed=args.seed, n_jobs=args.jobs)
    for chain in args.chains:
        out = folder / chain
        dl2 = demo.reconstruct(
            models(chain, samples, args.network or args.folder), samples, out / "dl2"
        )
        demo.make_data_store(out, dl2, NETWORK_CUTS if chain == "network" else demo.CUTS)
        report(chain, demo.fit_source(out))
    stores = {
        chain: folder / chain / "dl3" for chain in CHAINS if (folder / chain / "dl3").exists()
    }
    if len(stores) > 1:
        source = demo.injected_source()
        comparison = compare_chains(stores, source.position, energy_range=demo.FIT_RANGE)
        comparison.write(folder / "comparison", overwrite=True, reference=source.spectral_model)
        print(comparison)


if __name__ == "__main__":
    main()
