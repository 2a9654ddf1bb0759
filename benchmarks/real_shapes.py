"""Images of three real objects, against the best Gaussian smoothing with the true background.

python benchmarks/real_shapes.py [--draws 3]

The shapes are Fermi-LAT's templates, read from ``shapes`` beside $GAMMAPY_DATA. Each spans half of
a map of 64 pixels, on 200,000 background counts from our own simulator.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from astropy.io import fits
from gammapy.datasets import MapDataset
from scipy.ndimage import gaussian_filter, map_coordinates

from gammapy_nn import EnsembleSeparationEstimator
from gammapy_nn.estimators import relative_difference
from gammapy_nn.simulation import shape_cube

NPIX, TEXT = 64, "error {:.2f}, within 1 sigma {:.0%}"


def read_shape(path):
    """The object in the middle of the map, blurred by one pixel."""
    image = np.nan_to_num(np.squeeze(fits.getdata(path)).astype(float)).clip(min=0)
    places = np.indices(image.shape).reshape(2, -1)
    centre = np.average(places, 1, image.ravel())
    radius = np.average(((places.T - centre) ** 2).sum(1), weights=image.ravel()) ** 0.5
    step = 1.4 * radius / (NPIX / 4)
    grid = (np.indices((NPIX, NPIX)) - NPIX / 2) * step + centre[:, None, None]
    return map_coordinates(gaussian_filter(image, step), grid, order=1)


def measure(image, counts, seed):
    mock = shape_cube("disk", 10, falling=True, counts=2e5, npix=NPIX, random_state=seed)
    source = mock.source.data.sum((1, 2), keepdims=True) * image
    mock.source.data = source * counts / source.sum()
    data, truth = mock.sample(seed), mock.source.data.sum(0)
    result = EnsembleSeparationEstimator().run(MapDataset(counts=data, background=mock.background))
    ours, error = (getattr(result.components["source"], key).data for key in ("image", "image_err"))
    excess = (data.data - mock.background.data).sum(0)
    smoothed = (gaussian_filter(excess, width) for width in np.geomspace(0.3, 6, 25))
    best = min(relative_difference(values, truth) for values in smoothed)
    bright = truth > 0.2 * truth.max()
    return relative_difference(ours, truth) / best, (abs(ours - truth) < error)[bright].mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=3)
    seeds, rows = range(parser.parse_args().draws), []
    for path in sorted((Path(os.environ["GAMMAPY_DATA"]).parent / "shapes").glob("*.fits.gz")):
        for counts in (5e3, 1e5):
            rows.append(np.mean([measure(read_shape(path), counts, seed) for seed in seeds], 0))
            print(f"{path.name:30} {counts:6.0f}", TEXT.format(*rows[-1]))
    print("mean", TEXT.format(*np.mean(rows, 0)))
