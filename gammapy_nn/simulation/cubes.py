"""Cubes of expected counts whose source and background are known."""

from dataclasses import dataclass

import numpy as np
from gammapy.maps import Map, MapAxis, WcsGeom
from scipy.ndimage import gaussian_filter

from ..utils.seeds import RandomState, make_rng

SHAPES = ("point", "disk", "shell", "blobs")


@dataclass
class MockCube:
    """Expected counts of a ``source`` and a ``background``."""

    source: Map
    background: Map

    def sample(self, random_state: RandomState = 0) -> Map:
        """Poisson counts."""
        counts = make_rng(random_state).poisson(self.source.data + self.background.data)
        return Map.from_geom(self.source.geom, data=counts.astype(float))

    def central_mask(self) -> Map:
        """True beyond a third of the image's width from its centre."""
        geom = self.source.geom.to_image()
        y, x = (a - a.mean() for a in np.indices(geom.data_shape))
        return Map.from_geom(geom, data=np.hypot(x, y) > geom.data_shape[1] / 3)

    def aperture_significance(self) -> float:
        """Expected Poisson significance in the best set of pixels, summed over energy."""
        source, background = (m.data.sum(0).ravel() for m in (self.source, self.background))
        order = np.argsort(-source / background)
        s, b = source[order].cumsum(), background[order].cumsum()
        return float(np.sqrt(2 * ((s + b) * np.log1p(s / b) - s).max()))


def _geom(npix: int, n_energy: int, width: float, energy_max: float) -> WcsGeom:
    axis = MapAxis.from_energy_bounds(0.1, energy_max, n_energy, unit="TeV")
    return WcsGeom.create(npix=npix, binsz=width / npix, axes=[axis])


def _product(geom: WcsGeom, spectrum: np.ndarray, image: np.ndarray, total: float) -> Map:
    cube = spectrum[:, None, None] * image
    return Map.from_geom(geom, data=cube * total / cube.sum())


def toy_cube(npix: int = 50, n_energy: int = 20, counts_per_bin: float = 10.0) -> MockCube:
    """The separation paper's simple mock: a rising Gaussian source on a flat, falling background.

    Each has ``counts_per_bin`` on average. The brightest pixel has 60 times more source than
    background.
    """
    geom = _geom(npix, n_energy, 1.5, 10)
    x, e = (np.arange(npix) + 0.5) / npix - 0.5, (np.arange(n_energy) + 0.5) / n_energy
    image = np.exp(-(x[:, None] ** 2 + x**2) / (2 * 0.0505**2))
    total = counts_per_bin * n_energy * npix**2
    return MockCube(_product(geom, e**2, image, total), _product(geom, 1 - e, image**0, total))


def shape_cube(
    shape: str,
    sigma: float,
    falling: bool = False,
    counts: float | None = None,
    npix: int = 40,
    n_energy: int = 6,
    random_state: RandomState = 0,
) -> MockCube:
    """A source of random place, size and spectrum.

    Parameters
    ----------
    shape : {"point", "disk", "shell", "blobs"}
        A point spread function with tails, a soft-edged disk, a thick sphere seen in projection,
        or two Gaussians.
    sigma : float
        Significance in the best aperture; zero for no source.
    falling : bool, optional
        Let the acceptance fall with offset, faster at low energy. Default is flat.
    counts : float, optional
        Total background. By default it is drawn between 1e4 and 1e6.
    npix, n_energy : int, optional
        Size of the cube.
    random_state : int, optional
        Seed.
    """
    if shape not in SHAPES:
        raise ValueError(f"shape must be one of {SHAPES}, not {shape!r}.")
    rng, geom = make_rng(random_state), _geom(npix, n_energy, 4.0, 10)
    y, x = (np.indices((npix, npix)) + 0.5) / npix - 0.5
    energy = geom.axes[0].center.value
    fall = (0.36 + 0.04 * np.log(energy))[:, None, None]
    offset2 = ((x - rng.normal(0, 0.03)) ** 2 + (y - rng.normal(0, 0.03)) ** 2) / fall**2
    acceptance = np.exp(-0.5 * offset2**1.2 * falling)
    image = _shape_image(shape, x - rng.uniform(-0.35, 0.35), y - rng.uniform(-0.35, 0.35), rng)
    background = _product(geom, energy**-1.2, acceptance, counts or 10 ** rng.uniform(4, 6))
    source = _product(geom, energy ** -rng.uniform(0.6, 1.4), acceptance * image, 100.0)
    mock = MockCube(source, background)
    for _ in range(25 if sigma else 1):
        source.data *= sigma / mock.aperture_significance()
    return mock


def _shape_image(shape: str, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    r, size = np.hypot(x, y), rng.uniform()
    if shape == "point":
        return (1 + (r / (0.03 + 0.03 * size)) ** 2) ** -3.0
    if shape == "disk":
        return gaussian_filter(1.0 * (r < 0.06 + 0.1 * size), 0.015 * len(x))
    if shape == "shell":
        outer, inner = (
            np.sqrt(np.maximum((k * (0.1 + 0.15 * size)) ** 2 - r**2, 0)) for k in (1, 0.75)
        )
        return gaussian_filter(outer - inner, 0.015 * len(x))
    angle, gap, width = rng.uniform(0, 2 * np.pi), rng.uniform(0.05, 0.2), 0.025 + 0.03 * size
    second = np.hypot(x - gap * np.cos(angle), y - gap * np.sin(angle))
    return np.exp(-0.5 * (r / width) ** 2) + rng.uniform(0.5, 1) * np.exp(
        -0.5 * (second / width) ** 2
    )
