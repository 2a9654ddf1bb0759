"""The forest against the look-up table, on our simplified simulator.

    python benchmarks/energy_simulator.py FOLDER [NAME ...]

Of each sample in FOLDER (see samples.py), three quarters of the showers train and the rest test.
The figures are of the relative error above 1 TeV. "Paper's cuts" are two of the three that it
evaluates with: images above 50 photoelectrons, and the 75% of events in each bin of estimated
energy that lie closest to their source. Its cut on hadronness is left out. About a minute of one
core a sample.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import astropy.units as u
import numpy as np
from samples import sample

from gammapy_nn.reco import (
    DispReconstructor,
    EnergyEvaluation,
    LUTEnergyEstimator,
    RFEnergyEstimator,
    apply_models,
    read_events,
    split_events,
)
from gammapy_nn.reco.columns import separation

ESTIMATORS = {
    "look-up table": LUTEnergyEstimator(),
    "look-up table, true impact": LUTEnergyEstimator(true_impact=True),
    "forest, the paper's features": RFEnergyEstimator("paper"),
    "forest (default)": RFEnergyEstimator(),
    "boosted": RFEnergyEstimator(method="boosted"),
}
FIGURES = ("resolution", "std", "quantile_ratio", "bias")


def paper_cuts(events):
    bright = np.sum(events["tel_hillas_intensity"] > 50, axis=1) >= 2
    events = events[bright & events["energy_is_valid"]]
    theta = separation(events, "true", "reco").value
    bins = np.floor(5 * np.log10(events["reco_energy"]))
    limits = {each: np.quantile(theta[bins == each], 0.75) for each in np.unique(bins)}
    return events[theta <= [limits[each] for each in bins]]


def contained(events):
    events = paper_cuts(events)
    return events[np.nanmax(events["tel_leakage_intensity_width_2"], axis=1) < 0.2]


def fit_all(train):
    """The estimators would all train the same direction step, so the first one's serves all."""
    fit_showers, first = DispReconstructor.fit_showers, []

    def shared(model, gammas):
        if not first:
            first.extend([fit_showers(model, gammas), vars(model)])
        vars(model).update(first[1])
        return first[0]

    with patch.object(DispReconstructor, "fit_showers", shared):
        return {name: estimator.fit(train) for name, estimator in ESTIMATORS.items()}


def report(results):
    covered = (EnergyEvaluation(events).summary()["coverage"] for events in results.values())
    print("Coverage of the errors at all energies:", *(f"{share:.3f}" for share in covered))
    for title, select in {
        "all events": lambda events: events,
        "paper's cuts": paper_cuts,
        "paper's cuts, and leakage below 0.2": contained,
    }.items():
        print(f"{title:36} events", *(f"{name:>14}" for name in FIGURES), "  std / table's")
        found = {
            name: EnergyEvaluation(select(events)).summary(1 * u.TeV)
            for name, events in results.items()
        }
        best = min(row["std"] for name, row in found.items() if name.startswith("look-up"))
        for name, row in found.items():
            numbers = (f"{row[figure]:14.3f}" for figure in FIGURES)
            print(f"  {name:34} {row['n_events']:6}", *numbers, f"{row['std'] / best:14.2f}")


def main(folder, names):
    for name in names:
        train, test = split_events(read_events(sample(name, folder)), (0.75, 0.25))
        print(f"\n{name}: {len(train)} events train, {len(test)} test", flush=True)
        report({key: apply_models(model, test) for key, model in fit_all(train).items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=["magic_point", "magic_gammas"])
    args = parser.parse_args()
    main(args.folder, args.names)
