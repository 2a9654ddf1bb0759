"""The classifiers on the public CTA prod3 files (CTA Consortium), beside ctapipe's.

Five folds by shower. The peer is ctapipe's `ParticleClassifier` with the features and quality cuts
of its own example configuration, energies from its `EnergyRegressor`, and its `StereoMeanCombiner`.
It gets 200 deep trees in place of the example's 10, and every choice of forest and weights is
shown. All methods are scored on the events that are valid for all. About two minutes of one core.
"""

import warnings
from functools import partial
from importlib.resources import files

import numpy as np
import yaml
from astropy.table import Column, Table, join, vstack
from cta_files import converted
from ctapipe.io import TableLoader
from ctapipe.reco import EnergyRegressor, ParticleClassifier, StereoMeanCombiner
from traitlets.config import Config

from gammapy_nn.reco import GammaHadronClassifier, read_events
from gammapy_nn.reco.classifier import ROC

N_FOLDS, IDS = 5, ["obs_id", "event_id"]
FORESTS = ("ExtraTreesClassifier", "RandomForestClassifier")


def fold_of(table):
    return np.asarray(table["event_id"]) // 100 % N_FOLDS


def example(cls, file, subarray, n_trees, **changes):
    (tool,) = yaml.safe_load(files("ctapipe").joinpath("resources", file).read_text()).values()
    config = tool[cls.__name__] | {"n_jobs": 1, **changes}
    config["model_config"] = {"n_estimators": n_trees, "min_samples_leaf": 2, "random_state": 0}
    return cls(subarray, config=Config({cls.__name__: config}))


def by_type(images):
    kinds = np.asarray(images["kind"])
    return [(kind, images[kinds == kind]) for kind in np.unique(kinds)]


def fit_and_predict(model, types, training, images):
    """``images`` with the model's columns for each telescope."""
    for kind, part in by_type(training):
        part = part[model.quality_query.get_table_mask(part)]
        model.fit(types[kind], model.feature_generator(part, subarray=model.subarray))
    parts = []
    for kind, part in by_type(images):
        (result,) = model.predict_table(types[kind], part).values()
        part.update(result)
        parts.append(part)
    return vstack(parts)


def with_energies(images, subarray, types):
    """The energies that the classifier takes as features, each from the other folds' gammas."""
    parts = []
    for k in range(N_FOLDS):
        model = example(EnergyRegressor, "train_energy_regressor.yaml", subarray, 30)
        training = images[(fold_of(images) != k) & (images["true_shower_primary_id"] == 0)]
        parts.append(fit_and_predict(model, types, training, images[fold_of(images) == k]))
    images = vstack(parts).group_by(IDS)
    return join(images, model.stereo_combiner.predict_table(images), IDS)


def telescope_types(images, subarray):
    """The types by name, which also go into the column ``kind`` of ``images``."""
    images.remove_columns({"time", "time_mono"} & set(images.colnames))
    images["kind"] = [str(subarray.tel[tel_id]) for tel_id in images["tel_id"]]
    return {str(telescope): telescope for telescope in subarray.telescope_types}


def out_of_fold(make_model, forests, types, images, events, field, **options):
    """For each forest and way to average: its name, and its ``field`` for each of ``events``."""
    ids = Table({name: events[name] for name in IDS} | {"row": np.arange(len(events))})
    for forest in forests:
        parts = []
        for k in range(N_FOLDS):
            model, held = make_model(model_cls=forest), fold_of(images) == k
            parts.append(fit_and_predict(model, types, images[~held], images[held]))
        for weights in StereoMeanCombiner.weights.values:
            combine = StereoMeanCombiner(
                prefix=forest, property=model.property, weights=weights, **options
            )
            mean = join(ids, combine.predict_table(vstack(parts).group_by(IDS)), IDS)
            column = Column(np.full(len(events), np.nan), unit=mean[f"{forest}_{field}"].unit)
            column[mean["row"]] = mean[f"{forest}_{field}"]
            yield f"ctapipe {forest}, weights {weights}", column


def ctapipe_scores(paths, events):
    tables = []
    for run, path in enumerate(paths):
        with TableLoader(path, dl2=True, simulated=True, focal_length_choice="EQUIVALENT") as file:
            tables.append(file.read_telescope_events(true_parameters=False))
            tables[-1]["obs_id"], subarray = run, file.subarray
    images = vstack(tables, metadata_conflicts="silent")
    types = telescope_types(images, subarray)
    images = with_energies(images, subarray, types)
    model = partial(example, ParticleClassifier, "train_particle_classifier.yaml", subarray, 200)
    for name, score in out_of_fold(model, FORESTS, types, images, events, "prediction"):
        yield name, score.data


def our_scores(events, is_gamma, **options):
    score, fold = np.empty(len(events)), fold_of(events)
    for k in range(N_FOLDS):
        model = GammaHadronClassifier(**options)
        model.fit(events[is_gamma & (fold != k)], events[~is_gamma & (fold != k)])
        score[fold == k] = model.predict(events[fold == k])["gh_score"]
    return score


def read_both(paths):
    tables = [read_events(path) for path in paths]
    for run, table in enumerate(tables):
        table["obs_id"], table["shower_id"] = run, table["event_id"] // 100
    events = vstack(tables, metadata_conflicts="silent")
    return events, np.asarray(events["obs_id"] == 0)


def report(scores, events, is_gamma):
    common = np.isfinite(list(scores.values())).all(axis=0)
    sides = common & is_gamma, common & ~is_gamma
    print(f"AUC on {sides[0].sum()} gammas and {sides[1].sum()} protons, of {len(events)} events")
    showers = [events["shower_id"][side] for side in sides]
    for name, score in scores.items():
        roc = ROC(*(score[side] for side in sides), None, None, *showers)
        print(f"{name:66} {roc.auc:.4f} ± {roc.auc_err:.4f}, {np.isfinite(score).sum()} scored")


def main():
    paths = [converted("gamma"), converted("proton")]
    events, is_gamma = read_both(paths)
    with warnings.catch_warnings(action="ignore"):
        scores = dict(ctapipe_scores(paths, events))
    scores["ours, Hillas BDT"] = our_scores(events, is_gamma, features="hillas", method="bdt")
    scores["ours, default"] = our_scores(events, is_gamma)
    report(scores, events, is_gamma)


if __name__ == "__main__":
    main()
