"""Speed of image mapping and hexagonal convolution, against their peers.

    pip install --no-deps --target PEERS dl1-data-handler hexagdly indexedconv
    PYTHONPATH=PEERS python benchmarks/images_speed.py mapping CAMERA_GEOMETRIES
    PYTHONPATH=PEERS python benchmarks/images_speed.py convolution CAMERA_GEOMETRIES

Everything runs on one thread, and each time is the least of several rounds, in CPU time.
"""

import argparse
import copy
import runpy
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from ctapipe.instrument import CameraGeometry
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay
from threadpoolctl import threadpool_limits

from gammapy_nn.reco.images import HexConv, HexGrid, ImageMapper


def least_time(function, rounds=5):
    times = []
    for _ in range(rounds):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def report(title, ours, peers, unit):
    listed = ", ".join(f"{name} {value:.3g}" for name, value in peers.items())
    print(f"{title}: ours {ours:.3g}, {listed} {unit}; {min(peers.values()) / ours:.1f}x")


def data_handler_mapper(camera):
    """dl1-data-handler's mapper. Its module is run alone, without the package's file readers."""
    from traitlets.config import Config

    folder = Path(find_spec("dl1_data_handler").origin).parent
    mapper = runpy.run_path(str(folder / "image_mapper.py"))["BilinearMapper"]
    config = Config({"BilinearMapper": {"interpolation_image_shape": 64}})
    return mapper(copy.deepcopy(camera), subarray=None, config=config)


def mapping(camera, n=1000):
    images = np.random.default_rng(0).normal(size=(n, camera.n_pixels)).astype(np.float32)
    ours = {method: ImageMapper(camera, method) for method in ("linear", "rebin")}
    mesh = Delaunay(np.column_stack([camera.pix_x.value, camera.pix_y.value]))
    edges = ours["rebin"].x_edges.value, ours["rebin"].y_edges.value
    cells = tuple(np.meshgrid(*((x[1:] + x[:-1]) / 2 for x in edges)))
    handler = data_handler_mapper(camera)
    peers = {
        "SciPy": least_time(
            lambda: [LinearNDInterpolator(mesh, image, 0)(cells) for image in images[: n // 10]]
        )
        * 10,
        "dl1-data-handler": least_time(lambda: [handler.map_image(x[:, None]) for x in images], 5),
    }
    peers = {name: value / n * 1e6 for name, value in peers.items()}
    for method, mapper in ours.items():
        ours_time = least_time(lambda mapper=mapper: mapper(images)) / n * 1e6
        report(f"{camera.name}, {method}", ours_time, peers, "µs an image")


def convolution(camera, batch=16):
    import hexagdly
    from indexedconv.engine import IndexedConv

    grid = HexGrid.from_geometry(camera)
    # HexagDLy's columns are lattice rows. It gets the smallest of the three layouts.
    layouts = [(grid.q, grid.r), (grid.q + grid.r, -grid.q), (grid.r, -grid.q - grid.r)]
    offset_shape = min(((np.ptp(q + r // 2) + 1, np.ptp(r) + 1) for q, r in layouts), key=np.prod)

    def timed(layer, maps):
        maps = maps.requires_grad_()
        gradient = torch.ones_like(layer(maps))
        return 1e3 * least_time(
            lambda: torch.autograd.grad(layer(maps), [maps, *layer.parameters()], gradient)
        )

    def best_layout(layer, *shape):
        maps = torch.randn(*shape)
        channels_last = maps.movedim(1, -1).contiguous().movedim(-1, 1)
        return min(timed(layer, maps), timed(layer, channels_last))

    for n_in, n_out, radius in [(4, 16, 1), (16, 32, 1), (64, 64, 1), (16, 32, 2)]:
        layer = HexConv(grid, n_in, n_out, radius)
        distance = np.abs((grid.centres + layer.offsets[:, None])[..., None] - grid.centres)
        found = distance.min(axis=2) < 0.1 * abs(grid.step)
        neighbours = torch.from_numpy(np.where(found, distance.argmin(axis=2), -1))
        peers = {
            "HexagDLy": best_layout(
                hexagdly.Conv2d(n_in, n_out, radius), batch, n_in, *offset_shape
            ),
            "IndexedConv": best_layout(
                IndexedConv(n_in, n_out, neighbours), batch, n_in, len(grid)
            ),
        }
        ours = best_layout(layer, batch, n_in, len(grid))
        title = f"{camera.name}, {n_in} to {n_out} channels, radius {radius}"
        report(title, ours, peers, f"ms for {batch} images")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["mapping", "convolution"])
    parser.add_argument("folder", type=Path, help="holds NAME.camgeom.fits")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for name in ("HESS-I", "LSTCam"):
            geometry = CameraGeometry.from_table(args.folder / f"{name}.camgeom.fits")
            {"mapping": mapping, "convolution": convolution}[args.what](geometry)
