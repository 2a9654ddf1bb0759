"""Response functions from the public CTA files, loaded by gammapy.

    python benchmarks/dl3_cta.py

The files hold 1,110 gamma rays and 1,356 protons. So that all of them can serve, each event is
reconstructed by models that were trained on the other folds.
"""

import tempfile
from pathlib import Path

import astropy.units as u
import numpy as np
from cta_files import converted
from gammapy.irf import load_irf_dict_from_file

from gammapy_nn.dl3 import Cuts, MonteCarlo, make_irfs
from gammapy_nn.reco import (
    GammaHadronClassifier,
    RFEnergyEstimator,
    apply_models,
    cross_validate,
    read_events,
    read_run_info,
)


def fit(gammas, protons):
    classifier = GammaHadronClassifier("hillas", "bdt").fit(gammas, protons)
    return [RFEnergyEstimator(n_trees=30).fit(gammas), classifier]


def main():
    paths = [converted(particle) for particle in ("gamma", "proton")]
    tables = cross_validate(fit, [read_events(path) for path in paths], 3, predict=apply_models)
    gammas, protons = map(MonteCarlo, tables, map(read_run_info, paths))
    print(gammas.thrown, protons.thrown, sep="\n")
    cuts = Cuts.optimize(gammas, bins_per_decade=2, max_offset="4 deg")
    for point_like in (False, True):
        (irfs,) = make_irfs(gammas, cuts, protons, point_like=point_like)
        with tempfile.TemporaryDirectory() as folder:
            irfs.write(Path(folder) / "irfs.fits")
            loaded = load_irf_dict_from_file(Path(folder) / "irfs.fits")
        energy = np.sqrt(np.prod(irfs.safe_energy_range.value)) * u.TeV
        area = loaded["aeff"].evaluate(energy_true=energy, offset=1 * u.deg)
        print(f"{irfs}: gammapy loads {', '.join(loaded)}; {area:.3g} at {energy:.2f} and 1 deg")


if __name__ == "__main__":
    main()
