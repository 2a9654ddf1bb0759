"""The classifiers against standard cuts on the simulated tank array, and on HAWC's Crab events.

    python benchmarks/classifier_water.py FOLDER

FOLDER holds the samples of ``samples.py``. Gammas are weighted to the Crab's index and cosmic rays
to theirs. Three folds by shower. As HAWC does it, each method takes the best Q in each bin that
keeps at least the standard cuts' share of gammas. About five minutes of one core.
"""

import os
import sys
from pathlib import Path

import numpy as np
from astropy.coordinates import SkyCoord
from samples import sample

from gammapy_nn.reco import GammaHadronClassifier, apply_models, cross_validate, read_events
from gammapy_nn.reco.classifier import ROC, ClassifierEvaluation
from gammapy_nn.reco.metrics.selection import spectrum_weights
from gammapy_nn.reco.water import WaterReconstructor, fhit_binning, read_tank_events

N_FOLDS = 3
INDICES = {"tank_gammas": 2.63, "tank_hadrons": 2.7}
METHODS = {
    "MLP": (None, "mlp"),
    "blend": (None, "blend"),
    "MLP, 20 features": ("hawc", "mlp"),
    "BDT, 20 features": ("hawc", "bdt"),
    "CNN, 20 features": ("hawc", "cnn"),
}
BINNINGS = {
    "on and off the array": fhit_binning(),
    "fHit alone": fhit_binning(core_distance=["0 m", "150 m"]),
}


def reconstructed(folder):
    model, tables = None, []
    for name, index in INDICES.items():
        events, pmts = read_tank_events(sample(name, folder))
        model = model or WaterReconstructor().fit(events, pmts)
        events["weight"] *= spectrum_weights(events, index, events.meta["INDEX"])
        events = apply_models(model, events)
        events.remove_columns(["hit_pmt_id", "hit_charge", "hit_time"])
        tables.append(events[events["energy_is_valid"]])
    return tables


def scored(tables, features, method, binning=None):
    return cross_validate(GammaHadronClassifier(features, method, binning).fit, tables, N_FOLDS)


def standard_cuts(tables, binning):
    return ClassifierEvaluation(*scored(tables, None, "cuts", binning), binning, cuts=0.5)


def show_gain(name, tables, cuts):
    floor = np.nan_to_num(cuts.table["gamma_efficiency"], nan=0.5)
    evaluation = ClassifierEvaluation(
        *tables, cuts.binning, gamma_efficiency=floor, n_folds=N_FOLDS
    )
    gain = evaluation.compare(cuts)
    free = gain[np.isfinite(gain["q_gain"]) & ~evaluation.table["is_limited"]]
    print(
        "  {name:17} mean of {n_bins} bins {mean_q_gain:+.1%} ± {mean_q_gain_err:.1%}, "
        "in quadrature {q_gain:+.1%} ± {q_gain_err:.1%},".format(name=name, **gain.meta),
        f"mean of the {len(free)} with hadrons to spare {free['q_gain'].mean():+.1%}",
        flush=True,
    )


def crab(tables):
    """Whether a model from the simulator ranks real events at the Crab above those around it."""
    model = GammaHadronClassifier("hawc-list", "mlp").fit(*tables)
    events = read_events(Path(os.environ["GAMMAPY_DATA"]) / "hawc/crab_events_pass4/events/*")
    score = model.predict(events)["gh_score"]
    offset = SkyCoord(events["RA"], events["DEC"]).separation(SkyCoord(83.633, 22.0145, unit="deg"))
    on, off = offset.deg < 0.3, offset.deg > 1
    roc = ROC(score[on], score[off])
    print(f"HAWC: {np.isfinite(score).sum()} of {len(events)} events scored.")
    print(f"  {on.sum()} within 0.3 deg of the Crab against {off.sum()} beyond 1 deg: {roc}")


def main(folder):
    tables = reconstructed(folder)
    print(f"{len(tables[0])} gammas and {len(tables[1])} cosmic rays")
    results = {name: scored(tables, *arguments) for name, arguments in METHODS.items()}
    for title, binning in BINNINGS.items():
        print(f"Gain in Q over standard cuts, {title}")
        cuts = standard_cuts(tables, binning)
        for name, result in results.items():
            show_gain(name, result, cuts)
    if "GAMMAPY_DATA" in os.environ:
        crab(tables)


if __name__ == "__main__":
    main(sys.argv[1])
