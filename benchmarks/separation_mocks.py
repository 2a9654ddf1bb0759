"""Accuracy on the separation paper's two mocks, as a mean over Poisson draws.

python benchmarks/separation_mocks.py [--draws 10] [--recipe paper]

The cubes are read from ``cases`` beside $GAMMAPY_DATA.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from gammapy.maps import Map

from gammapy_nn import EnsembleSeparationEstimator
from gammapy_nn.estimators import relative_difference
from gammapy_nn.simulation import MockCube

FIELD_FILLING = {"background": "flat", "off_fraction": 0.05}
CASES = {
    "toy": ("toy", 1.0, {}),
    "dark_matter": ("dark_matter", 1.0, FIELD_FILLING),
    "faint": ("dark_matter", 0.1, FIELD_FILLING),
}


def read_case(name, scale=1.0):
    path = next((Path(os.environ["GAMMAPY_DATA"]).parent / "cases").glob(f"{name}*"))
    return MockCube(Map.read(path, hdu="SOURCE") * scale, Map.read(path, hdu="BACKGROUND"))


def errors(result, mock, zero_level):
    """In percent: source and background image, then source and background spectrum."""
    mask, images, spectra = mock.central_mask().data, [], []
    for name in ("source", "background"):
        pair = [getattr(x, name).data for x in (result, mock)]
        image = [cube.sum(0) for cube in pair]
        if zero_level and name == "source":
            image = [values - values[mask].mean() for values in image]
        images.append(relative_difference(*image))
        spectra.append(relative_difference(*(cube.sum((1, 2)) / cube.sum() for cube in pair)))
    return 100 * np.array(images + spectra)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--recipe", default="default")
    args = parser.parse_args()
    for label in args.cases:
        name, scale, settings = CASES[label]
        mock = read_case(name, scale)
        estimator = EnsembleSeparationEstimator(mock.central_mask(), recipe=args.recipe, **settings)
        results = [estimator.run(mock.sample(seed)) for seed in range(args.draws)]
        mean = np.mean([errors(result, mock, bool(settings)) for result in results], 0)
        ends = np.array([r.source_counts_interval for r in results]) / mock.source.data.sum() - 1
        print(
            f"{label:12} images {mean[0]:.2f} / {mean[1]:.2f} %, spectra {mean[2]:.3f} / "
            f"{mean[3]:.3f} %, accepted {sum(r.accepted for r in results)} of {args.draws}, "
            f"narrowest interval {ends[:, 0].max():+.0%} to {ends[:, 1].min():+.0%}",
            flush=True,
        )
