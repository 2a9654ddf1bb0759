"""How well each mapping method keeps the Hillas parameters.

    python benchmarks/images_mapping.py CAMERA_GEOMETRIES

Gaussian ellipses, 0.6 to 1.5 pixels wide and two to four times as long, are drawn in each camera.
ctapipe measures them there and on the 64 x 64 grid, whose negative cells count as zero.
"""

import argparse
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.table import Table
from ctapipe.image import hillas_parameters
from ctapipe.instrument import CameraGeometry

from gammapy_nn.reco.images import HexGrid, ImageMapper
from gammapy_nn.reco.images.operators import METHODS

ERRORS = ["size_%", "centre_pixels", "length_%", "width_%", "angle_deg"]


def ellipses(grid, rng, n=20):
    reach = 0.4 * np.abs(grid.centres).max() * np.sqrt(rng.random((n, 1)))
    place, turn = np.exp(2j * np.pi * rng.random((2, n, 1)))
    width = abs(grid.step) * rng.uniform(0.6, 1.5, (n, 1))
    local = (grid.centres - reach * place) * turn / width
    return np.exp(-0.5 * ((local.real / rng.uniform(2, 4, (n, 1))) ** 2 + local.imag**2))


def as_camera(mapper):
    centres = ((edges[1:] + edges[:-1]) / 2 for edges in (mapper.x_edges, mapper.y_edges))
    x, y = (xy.ravel() for xy in np.meshgrid(*centres))
    area = np.diff(mapper.x_edges)[0] ** 2 * np.ones(len(x))
    return CameraGeometry("grid", np.arange(len(x)), x, y, area, "square")


def measured(camera, image):
    lit = image.ravel() > 1e-5  # ctapipe's time grows with the square of the number of pixels
    return hillas_parameters(camera[lit], image.ravel()[lit])


def errors(before, after, spacing):
    size, length, width = (
        100 * float(after[name] / before[name] - 1) for name in ("intensity", "length", "width")
    )
    centre = np.hypot(after.x - before.x, after.y - before.y).value / spacing
    return size, centre, length, width, ((after.psi - before.psi).to_value(u.deg) + 90) % 180 - 90


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds NAME.camgeom.fits")
    rng, found = np.random.default_rng(0), {method: [] for method in METHODS}
    for path in sorted(parser.parse_args().folder.glob("*.camgeom.fits")):
        table = Table.read(path)
        table.meta.setdefault("TAB_VER", "1.0")
        camera = CameraGeometry.from_table(table)
        grid = HexGrid.from_geometry(camera)
        images = ellipses(grid, rng)
        originals = [measured(camera, image) for image in images]
        for method, rows in found.items():
            cells = as_camera(mapper := ImageMapper(camera, method))
            mapped = [measured(cells, image) for image in mapper(images)]
            pairs = zip(originals, mapped, strict=True)
            rows.append(np.abs([errors(*pair, abs(grid.step)) for pair in pairs]).mean(axis=0))
    for title, reduce in [("over all cameras", np.mean), ("in the worst camera", np.max)]:
        print("Mean absolute change,", title)
        rows = [(method, *reduce(rows, axis=0).round(3)) for method, rows in found.items()]
        Table(rows=rows, names=["method", *ERRORS]).pprint_all()
