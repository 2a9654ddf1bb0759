"""The resampling methods, each a sparse matrix from camera pixels to the cells of a square grid.

Every function takes the pixel outlines, in a plane where the grid spans 0 to ``npix`` in x and y,
and gives a matrix of shape (npix², pixels). Cell ``j * npix + i`` spans i to i + 1 in x and j to
j + 1 in y.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial import Delaunay, KDTree
from scipy.special import ndtr

from .pixels import as_pairs, outline_areas

CUBIC_NEIGHBOURS = 24
GAUSSIAN_SIGMA = 0.5  # of the square root of a pixel's area


def rebin(outlines: np.ndarray, npix: int) -> coo_array:
    """Share each pixel among the cells in proportion to the exact areas of overlap."""
    x, y = _edges_around(outlines, npix)
    # The area of a polygon left of x and below y is the integral of min(x', x) dy' along the part
    # of its outline that lies below y.
    x_edge, y_edge = x[:, None, :], y[:, :, None]
    below = np.zeros((len(outlines), y.shape[1], x.shape[1]))
    for start, end in zip(outlines.T, np.roll(outlines, -1, axis=1).T, strict=True):
        start, end = start[:, None, None], end[:, None, None]
        rise = (end - start).imag
        slope = (end - start).real / np.where(np.abs(rise) < 1e-12, np.inf, rise)
        y0, y1 = np.minimum(start.imag, y_edge), np.minimum(end.imag, y_edge)
        x0, x1 = (start.real + slope * (height - start.imag) - x_edge for height in (y0, y1))
        low, high = np.minimum(x0, x1), np.maximum(x0, x1)
        crossing = -(np.minimum(low, 0) ** 2) / (2 * np.maximum(high - low, 1e-12))
        below += (y1 - y0) * (x_edge + np.where(high <= 0, (low + high) / 2, crossing))
    return _shares(np.diff(np.diff(below, axis=1), axis=2), x, y, npix)


def gaussian(outlines: np.ndarray, npix: int) -> coo_array:
    """Spread each pixel as a Gaussian, cut at 3.5 sigma and at the grid's edge."""
    centres = outlines.mean(axis=1)[:, None]
    sigma = GAUSSIAN_SIGMA * np.sqrt(outline_areas(outlines))[:, None]
    x, y = _edges_around(centres + 3.5 * sigma * np.array([-1 - 1j, 1 + 1j]), npix)
    along_x = np.diff(ndtr(np.clip((x - centres.real) / sigma, -3.5, 3.5)))
    along_y = np.diff(ndtr(np.clip((y - centres.imag) / sigma, -3.5, 3.5)))
    return _shares(along_y[:, :, None] * along_x[:, None, :], x, y, npix)


def oversampling(outlines: np.ndarray, npix: int) -> coo_array:
    """Share each pixel equally among the cells whose centres it holds, or else the nearest."""
    x, y = _edges_around(outlines, npix)
    # Off centre by a hair, so that a centre on the border of two pixels belongs to one.
    cells = x[:, None, :-1] + 1j * y[:, :-1, None] + (0.50013 + 0.50007j)
    inside = np.ones(cells.shape, dtype=bool)
    for start, end in zip(outlines.T, np.roll(outlines, -1, axis=1).T, strict=True):
        inside &= ((cells - start[:, None, None]) / (end - start)[:, None, None]).imag >= 0
    distance = np.abs(cells - outlines.mean(axis=1)[:, None, None])
    nearest = distance == distance.min(axis=(1, 2), keepdims=True)
    return _shares((inside | nearest).astype(float), x, y, npix)


def linear(outlines: np.ndarray, npix: int) -> coo_array:
    """Interpolate the brightness linearly between the three surrounding pixel centres."""
    points, pixels = _with_dark_border(outlines, rings=1)
    mesh, cells = Delaunay(as_pairs(points)), as_pairs(_cell_centres(npix))
    triangle = mesh.find_simplex(cells)
    (rows,) = np.nonzero(triangle >= 0)
    affine = mesh.transform[triangle[rows]]
    two = np.einsum("nij,nj->ni", affine[:, :2], cells[rows] - affine[:, 2])
    weights = np.column_stack([two, 1 - two.sum(axis=1)])
    return _brightness(weights, rows, pixels[mesh.simplices[triangle[rows]]], outlines, npix)


def cubic(outlines: np.ndarray, npix: int) -> coo_array:
    """Interpolate the brightness with a local cubic spline, exact for cubic polynomials."""
    points, pixels = _with_dark_border(outlines, rings=3)
    cells, widths = _cell_centres(npix), np.sqrt(outline_areas(outlines))
    distance, nearest = KDTree(as_pairs(outlines.mean(axis=1))).query(as_pairs(cells))
    (rows,) = np.nonzero(distance < 1.2 * widths[nearest])
    near = KDTree(as_pairs(points)).query(as_pairs(cells[rows]), k=CUBIC_NEIGHBOURS)[1]
    offsets = (points[near] - cells[rows, None]) / widths[nearest[rows], None]
    blocks = np.array_split(offsets, 1 + len(offsets) // 2048)
    weights = np.concatenate([_spline_weights(block) for block in blocks])
    return _brightness(weights, rows, pixels[near], outlines, npix)


METHODS: dict[str, Callable[[np.ndarray, int], coo_array]] = {
    method.__name__: method for method in (rebin, linear, cubic, gaussian, oversampling)
}


def _edges_around(points: np.ndarray, npix: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row of ``points``, the x and y edges of a block of cells that covers them."""
    low = np.floor(as_pairs(points).min(axis=1))
    n_cells = int((np.ceil(as_pairs(points).max(axis=1)) - low).max())
    edges = np.clip(low[:, :, None] + np.arange(n_cells + 1), 0, npix)
    return edges[:, 0], edges[:, 1]


def _shares(weights: np.ndarray, x: np.ndarray, y: np.ndarray, npix: int) -> coo_array:
    """The matrix that shares each pixel among its block of cells, (pixels, y, x), and sums to 1."""
    on_grid = (np.diff(y) > 0)[:, :, None] & (np.diff(x) > 0)[:, None, :]
    pixel, j, i = np.nonzero(on_grid & (weights > 1e-9 * weights.max(axis=(1, 2), keepdims=True)))
    kept = weights[pixel, j, i]
    cell = (y[pixel, j] * npix + x[pixel, i]).astype(int)
    shares = kept / np.bincount(pixel, kept)[pixel]
    return coo_array((shares, (cell, pixel)), shape=(npix**2, len(weights)))


def _cell_centres(npix: int) -> np.ndarray:
    ticks = np.arange(npix) + 0.5
    return (ticks + 1j * ticks[:, None]).ravel()


def _with_dark_border(outlines: np.ndarray, rings: int) -> tuple[np.ndarray, np.ndarray]:
    """Pixel centres with rings of dark ones around them, and each one's pixel index, or -1.

    They are rounded and sorted, so that ties fall the same way in any order of the pixels.
    """
    points = edge = outlines.mean(axis=1)
    steps = outlines + np.roll(outlines, 1, axis=1) - 2 * points[:, None]  # across each side
    for _ in range(rings):
        order = np.argsort(np.round(edge, 6))
        steps = np.repeat(steps[order], steps.shape[1], axis=0)
        edge = (edge[order, None] + steps[:: steps.shape[1]]).ravel()
        reach = 0.7 * np.abs(steps[:, 0])
        free = KDTree(as_pairs(points)).query(as_pairs(edge))[0] > reach
        edge, steps, reach = edge[free], steps[free], reach[free]
        twins = KDTree(as_pairs(edge)).query_ball_point(as_pairs(edge), reach)
        first = [i for i, group in enumerate(twins) if min(group) == i]
        edge, steps = edge[first], steps[first]
        points = np.concatenate([points, edge])
    points = np.round(points, 6)
    order = np.argsort(points)
    return points[order], np.where(order < len(outlines), order, -1)


def _spline_weights(offsets: np.ndarray) -> np.ndarray:
    """The weights of the points at ``offsets`` in the value at 0 of a spline r³ plus a cubic."""
    x, y, k = offsets.real, offsets.imag, offsets.shape[1]
    powers = np.stack([x**i * y**j for i in range(4) for j in range(4 - i)], axis=-1)
    system = np.zeros((len(offsets), k + 10, k + 10))
    system[:, :k, :k] = np.abs(offsets[:, :, None] - offsets[:, None, :]) ** 3
    system[:, :k, k:], system[:, k:, :k] = powers, powers.transpose(0, 2, 1)
    at_zero = np.zeros((len(offsets), k + 10, 1))
    at_zero[:, :k, 0], at_zero[:, k] = np.abs(offsets) ** 3, 1
    return np.linalg.solve(system, at_zero)[:, :k, 0]


def _brightness(
    weights: np.ndarray, rows: np.ndarray, pixels: np.ndarray, outlines: np.ndarray, npix: int
) -> coo_array:
    """The matrix that interpolates intensity per unit area, without the dark border's columns."""
    real = pixels >= 0
    values = weights[real] / outline_areas(outlines)[pixels[real]]
    cells = np.broadcast_to(rows[:, None], pixels.shape)[real]
    return coo_array((values, (cells, pixels[real])), shape=(npix**2, len(outlines)))
