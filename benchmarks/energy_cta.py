"""Energy resolution on the public CTA files (CTA Consortium), in five folds by shower.

On the prod3 gammas the peer is ctapipe's `EnergyRegressor`, with the features and quality cuts of
its example configuration, and its `StereoMeanCombiner`. It gets 100 unpruned trees in place of the
example's 10, and every choice of forest and weights is shown. On the plain tables of CTA South the
peer is a scikit-learn forest for each image, then the mean. All methods are scored on the events
that are valid for all. About two minutes of one core.
"""

import warnings
from functools import partial

import astropy.units as u
import numpy as np
from astropy.table import Table, vstack
from classifier_cta import N_FOLDS, example, fold_of, out_of_fold, telescope_types
from cta_files import converted, events_folder
from ctapipe.io import TableLoader
from ctapipe.reco import EnergyRegressor
from sklearn.ensemble import RandomForestRegressor

from gammapy_nn.reco import (
    EnergyEvaluation,
    LUTEnergyEstimator,
    RFEnergyEstimator,
    read_events,
    shower_folds,
    telescope_columns,
)

FORESTS = ("ExtraTreesRegressor", "RandomForestRegressor")
FIGURES = ("resolution", "containment_68", "std", "bias", "coverage")


def ctapipe_energies(path, events):
    with TableLoader(path, focal_length_choice="EQUIVALENT") as file:
        images, subarray = file.read_telescope_events(true_parameters=False), file.subarray
    types = telescope_types(images, subarray)
    model = partial(example, EnergyRegressor, "train_energy_regressor.yaml", subarray, 100)
    found = out_of_fold(model, FORESTS, types, images, events, "energy", log_target=True)
    for name, energy in found:
        yield name, Table({"reco_energy": energy})


def our_energies(events, fold, estimator):
    parts = [estimator.fit(events[fold != k]).predict(events[fold == k]) for k in range(N_FOLDS)]
    return vstack(parts)[np.argsort(np.argsort(fold, kind="stable"))]


def report(title, results, events):
    common = np.all([np.isfinite(table["reco_energy"]) for table in results.values()], axis=0)
    print(f"{title}: {common.sum()} of {len(events)} events")
    print(f"{'':58} valid", *(f"{name:>14}" for name in FIGURES))
    for name, table in results.items():
        table["true_energy"] = events["true_energy"]
        found = EnergyEvaluation(table[common]).summary()
        numbers = (f"{found.get(figure, np.nan):14.3f}" for figure in FIGURES)
        print(f"{name:58} {np.isfinite(table['reco_energy']).sum():5}", *numbers, flush=True)


def prod3():
    path = converted("gamma")
    events = read_events(path)
    events["shower_id"] = events["event_id"] // 100
    with warnings.catch_warnings(action="ignore"):
        results = dict(ctapipe_energies(path, events))
    for name, estimator in {
        "ours, look-up table": LUTEnergyEstimator(),
        "ours, boosted": RFEnergyEstimator(method="boosted"),
        "ours, forest (default)": RFEnergyEstimator(),
    }.items():
        results[name] = our_energies(events, fold_of(events), estimator)
    report("CTA prod3, diffuse gammas", results, events)


def south():
    """A user's own tables: their geometry, and no image positions that our direction step reads."""
    path = events_folder() / "cta-south-stereo" / "gamma_cta.hdf5"
    ids = {"obs_id": "run_id", "event_id": "array_event_id"}
    truth = {"true_energy": "mc_energy"}
    events = read_events(path, ids | truth, {"true_energy": "TeV"}, key="array_events")
    images = read_events(path, ids | {"tel_id": "telescope_id"}, key="telescope_events")
    images.rename_column("distance_to_reconstructed_core_position", "impact")
    own = ["intensity", "impact", "width", "length", "leakage2_intensity", "mirror_area"]
    shared = ["h_max", "num_triggered_telescopes", "total_intensity"]
    wide, fold = telescope_columns(events, images[[*ids, "tel_id", *own]]), shower_folds(events)

    row, slot = np.nonzero(np.isfinite([wide[f"tel_{name}"] for name in own]).all(axis=0))
    x = [wide[f"tel_{name}"][row, slot] for name in own] + [events[name][row] for name in shared]
    x, y = np.nan_to_num(np.transpose(x)), np.log(events["true_energy"][row])
    each = np.empty(len(y))
    for k in range(N_FOLDS):
        forest, held = RandomForestRegressor(min_samples_leaf=2, random_state=0), fold[row] == k
        each[held] = forest.fit(x[~held], y[~held]).predict(x[held])

    def mean(per_image, weights):
        with np.errstate(invalid="ignore"):
            total = np.bincount(row, weights, len(events))
            return np.bincount(row, weights * per_image, len(events)) / total

    results = {
        f"a forest for each image, weights {name}": Table(
            {"reco_energy": np.exp(mean(each, weights)) * u.TeV}
        )
        for name, weights in {"none": np.ones(len(y)), "intensity": x[:, 0]}.items()
    }
    for index, name in enumerate(own):
        events[name] = mean(x[:, index], x[:, 0])
    for method in ("boosted", "forest"):
        estimator = RFEnergyEstimator(own + shared, method)
        results[f"ours, {method} on each event's means"] = our_energies(events, fold, estimator)
    report("CTA South, point source", results, events)


if __name__ == "__main__":
    prod3()
    south()
