"""The networks on images against the Hillas analysis, on the project's own simulator.

    python benchmarks/images_networks.py FOLDER [NETWORK ...] [--device cuda]

FOLDER holds the samples of ``samples.py``. Each network is trained with its preset, and kept there
as ``images_NETWORK.safetensors``; delete that file to train it again. The BDT is trained on the
same showers, and all methods are measured on the same events of the other showers.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from samples import sample

from gammapy_nn.reco import EnergyEvaluation
from gammapy_nn.reco.images import ImageReconstructor, evaluate_images
from gammapy_nn.reco.images.baselines import BDT, HILLAS
from gammapy_nn.reco.images.evaluation import theta

TEST_FRACTION = 0.25
#: The settings of each network that can be named.
NETWORKS = {
    "default": {},
    "crnn": {"network": "crnn"},
    "cnn": {"network": "cnn"},
    "augmented": {"augmentation": {"night_sky": 4, "dead_fraction": 0.2}},
    "crnn-hexagonal": {"network": "crnn", "mapping": "hexagonal", "max_epochs": 8},
    "crnn-paper": {"network": "crnn-paper"},
    "cnn-paper": {"network": "cnn-paper"},
}


def trained(name, folder, device="cpu"):
    """The network ``name``, from its file if that exists."""
    path = folder / f"images_{name}.safetensors"
    if not path.exists():
        model, start = ImageReconstructor(**NETWORKS[name]), time.process_time()
        hadrons = None if model.settings.family == "cnn" else sample("hess_protons", folder)
        model.fit(
            sample("hess_gammas", folder), hadrons, test_fraction=TEST_FRACTION, device=device
        )
        model.write(path)
        seconds, epochs = time.process_time() - start, len(model.history.training)
        print(f"{name}: {epochs} epochs in {seconds:.0f} s of CPU time", flush=True)
    return ImageReconstructor.read(path)


def report_classes(evaluation):
    table = evaluation.rejection([0.5, 0.7, 0.8, 0.9, 0.95])
    baseline = table[table["method"] == BDT]["hadron_efficiency"]
    with np.errstate(invalid="ignore", divide="ignore"):
        table["ratio"] = table["hadron_efficiency"] / np.resize(baseline, len(table))
    table = table[
        "method",
        "gamma_efficiency",
        "hadron_efficiency",
        "hadron_efficiency_err",
        "n_hadrons_left",
        "ratio",
        "auc",
    ]
    table.round(5)
    table.pprint_all()


def report_directions(evaluation):
    summary = evaluation.summary()
    for name in evaluation.reconstructors:
        radius, error = (summary[name][f"angular_resolution{x}"] for x in ("", "_err"))
        ratio = radius / summary[HILLAS]["angular_resolution"]
        print(f"{name}: 68% within {radius:.4f} ± {error:.4f} deg, {ratio:.3f}x")
    table = evaluation.angular_resolution()
    for name in evaluation.reconstructors:
        own = table[table["method"] == name]
        print(name, np.round(own["angular_resolution"].data, 4))
    print("from TeV", np.round(own["true_energy_low"].data, 2), "events", own["n_events"].data)


def report_errors(name, events):
    energy = EnergyEvaluation(events).summary()
    print(name, "energy:", {key: round(float(value), 3) for key, value in energy.items()})
    print(f"{name}: {np.mean(theta(events) < events['reco_dir_err']):.3f} within reco_dir_err")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NETWORK", help=", ".join(NETWORKS))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    names = args.names or ["default", "crnn", "cnn"]
    models = {name: trained(name, args.folder, args.device) for name in names}
    gammas, protons = (sample(f"hess_{name}", args.folder) for name in ("gammas", "protons"))
    evaluation = evaluate_images(models, gammas, protons)
    for label, tables in [("gammas", evaluation.gammas), ("protons", evaluation.hadrons)]:
        print(len(next(iter(tables.values()))), label)
    if evaluation.classifiers:
        report_classes(evaluation)
    if evaluation.reconstructors:
        report_directions(evaluation)
        print("A point source, 0.5 deg off axis")
        directions = {name: model for name, model in models.items() if "direction" in model.outputs}
        point = sample("hess_point", args.folder)
        report_directions(evaluate_images(directions, point, max_events=2000))
    for name, model in models.items():
        if "energy" in model.outputs:
            report_errors(name, evaluation.gammas[name])
    evaluation.peek().savefig(args.folder / "images_networks.png")
