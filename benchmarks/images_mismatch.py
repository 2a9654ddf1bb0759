"""Night-sky light and dead pixels: are they caught, and does augmentation soften their effect?

    python benchmarks/images_mismatch.py detect FOLDER
    python benchmarks/images_mismatch.py augment FOLDER

The same new showers are observed by the simulated array as it is, with four times the night-sky
light, and with 15% of its pixels dead. Samples and networks are kept in FOLDER.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from images_networks import trained

from gammapy_nn.reco import EnergyEvaluation, read_events, shower_ids
from gammapy_nn.reco.classifier import ROC
from gammapy_nn.reco.columns import with_columns
from gammapy_nn.reco.images import compare_to_data
from gammapy_nn.reco.metrics.direction import theta
from gammapy_nn.simulation.showers import Primaries, simulate_telescopes

FAULTS = {"none": {}, "night_sky": {"nsb_factor": 4}, "dead_pixels": {"dead_fraction": 0.15}}
THROWN = {
    "gamma": Primaries("gamma", "100 GeV", "10 TeV", view_cone="2 deg", max_impact="250 m"),
    "proton": Primaries("proton", "500 GeV", "20 TeV", view_cone="2.5 deg", max_impact="300 m"),
}


def observed(folder, particle, fault, run=0):
    """The path of a sample. The showers depend on the particle and the run, not on the fault."""
    path = folder / f"faults_{particle}_{fault}_{run}.h5"
    if not path.exists():
        obs_id = 800 + 2 * run + (particle == "proton")
        simulate_telescopes(path, THROWN[particle], 800, obs_id=obs_id, **FAULTS[fault])
    return path


def detect(folder):
    simulation = observed(folder, "proton", "none", run=1)
    for fault in FAULTS:
        result = compare_to_data(simulation, observed(folder, "proton", fault))
        print(f"{fault} ({[len(table) for table in result.events.values()]} events): {result}")
        result.peek().savefig(folder / f"images_mismatch_{fault}.png")


def predictions(models, folder, particle):
    """For each model and each fault that it takes, the events that are valid in all those cases."""
    tables = {}
    for (name, model), fault in product(models.items(), FAULTS):
        path = observed(folder, particle, fault)
        events = with_columns(read_events(path), model.predict(path))
        if events["gh_is_valid"].any():
            tables[name, fault] = events[events["gh_is_valid"]]
    common = set.intersection(*(set(table["event_id"]) for table in tables.values()))
    return {case: t[np.isin(t["event_id"], list(common))] for case, t in tables.items()}


def augment(folder):
    """The cut keeps 80% of the faultless gammas, as if it had been chosen on the simulation."""
    models = {name: trained(name, folder) for name in ("default", "augmented")}
    gammas, protons = (predictions(models, folder, particle) for particle in THROWN)
    for name in models:
        cut = None
        print(f"{name}: {len(gammas[name, 'none'])} gammas, {len(protons[name, 'none'])} protons")
        for fault in FAULTS:
            if (name, fault) not in gammas or (name, fault) not in protons:
                print(f"  {fault}: every event is invalid")
                continue
            pair = gammas[name, fault], protons[name, fault]
            roc = ROC(*(t["gh_score"] for t in pair), None, None, *map(shower_ids, pair))
            cut = roc.at_gamma_efficiency(0.8)["cut"][0] if cut is None else cut
            (kept,) = roc.at_cuts(cut)
            energy = EnergyEvaluation(pair[0]).summary()
            print(
                f"  {fault}: AUC {roc.auc:.4f}, gammas kept {kept['gamma_efficiency']:.3f}, "
                f"protons kept {kept['hadron_efficiency']:.4f}, "
                f"68% within {np.quantile(theta(pair[0]), 0.68):.4f} deg, "
                f"energy bias {energy['bias']:+.3f} and resolution {energy['resolution']:.3f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["detect", "augment"])
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    {"detect": detect, "augment": augment}[args.what](args.folder)
