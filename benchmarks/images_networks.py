"""The networks on images against Hillas and Disp, on the project's own simulator.

    python benchmarks/images_networks.py FOLDER [NETWORK ...] [--device cuda]

FOLDER holds the samples of ``samples.py``. Each network is trained with its preset, and kept there
as ``images_NETWORK.safetensors``; delete that file to train it again. The BDT and the Disp
method are trained on the same showers, and all methods are measured on the other showers.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from samples import sample

from gammapy_nn.reco import DispReconstructor, EnergyEvaluation, EventFile, read_events
from gammapy_nn.reco.columns import with_columns
from gammapy_nn.reco.images import ImageEvaluation, ImageReconstructor, evaluate_images
from gammapy_nn.reco.images.baselines import BDT, HILLAS, hillas_directions
from gammapy_nn.reco.metrics.direction import theta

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


def preselected_images(events, selection):
    """``events`` without the images that do not count in the networks' preselection."""
    counts = events["tel_hillas_intensity"] >= selection.min_size
    counts &= events["tel_hillas_r"] <= selection.max_offset
    events = events.copy()
    events["tel_hillas_intensity"][~counts] = np.nan
    return events


def trained_disps(network, path):
    """The Disp method on the network's showers. Its one choice is which images it is given."""
    events, selection = read_events(path), network.settings.selection
    events = events[network.trained_on(events)]
    passing = np.isfinite(preselected_images(events, selection)["tel_hillas_intensity"])
    on_all = DispReconstructor().fit(events)
    on_events = DispReconstructor().fit(events[passing.sum(axis=1) >= selection.min_telescopes])
    on_images = DispReconstructor().fit(preselected_images(events, selection))
    return {
        "Disp": on_all.predict,
        "Disp, trained on preselected events": on_events.predict,
        "Disp, preselected images": lambda e: on_images.predict(preselected_images(e, selection)),
    }


def report_against_disp(networks, disps, path):
    """Each method's share of the unseen events, and its radius on those and on the common ones."""
    with EventFile(path) as file:
        events, subarray = file.read(), file.subarray
    unseen = ~np.any([network.trained_on(events) for network in networks.values()], axis=0)
    events = events[unseen]
    found = {HILLAS: hillas_directions(events, subarray)}
    found |= {name: predict(events) for name, predict in disps.items()}
    found |= {name: network.predict(path)[unseen] for name, network in networks.items()}
    tables = {name: with_columns(events, table) for name, table in found.items()}
    evaluation = ImageEvaluation(tables)
    common = np.all([table["direction_is_valid"] for table in found.values()], axis=0)
    print(f"{len(events)} triggered events, of which all methods keep {common.sum()}")
    for name, table in tables.items():
        own = ImageEvaluation({name: table}).summary()[name]["angular_resolution"]
        print(f"{name}: keeps {table['direction_is_valid'].mean():.3f}, 68% within {own:.4f} deg")
    print("On the events that all keep")
    report_directions(evaluation)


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
        directions = {name: model for name, model in models.items() if "direction" in model.outputs}
        disps = trained_disps(next(iter(directions.values())), gammas)
        print("Diffuse gammas")
        report_against_disp(directions, disps, gammas)
        print("A point source, 0.5 deg off axis")
        report_against_disp(directions, disps, sample("hess_point", args.folder))
    for name, model in models.items():
        if "energy" in model.outputs:
            report_errors(name, evaluation.gammas[name])
    evaluation.peek().savefig(args.folder / "images_networks.png")
