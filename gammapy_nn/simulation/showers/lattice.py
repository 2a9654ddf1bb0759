"""The hexagonal lattice of a camera's pixels, and of an array's tanks."""

import math
from typing import NamedTuple

import numpy as np

from .compiled import compiled

_STEPS = ((1, 0), (0, 1), (-1, 1), (-1, 0), (0, -1), (1, -1))


class Lattice(NamedTuple):
    """Points of a hexagonal lattice that fill a circle."""

    x: np.ndarray
    y: np.ndarray
    neighbours: np.ndarray  # (points, 6), -1 beyond the edge
    lookup: np.ndarray  # the point at each pair of lattice indices, or -1
    to_lattice: tuple[float, float, float, float]  # matrix from x, y to lattice indices
    origin: float  # both lattice indices of the circle's centre
    radius: float  # holds every cell


def hexagonal_lattice(n: int, spacing: float, angle: float) -> Lattice:
    """The ``n`` points nearest the centre of a lattice that is rotated by ``angle`` in rad."""
    half = int(math.sqrt(n)) + 3
    # Rings around a point hold 6 k + 1 points. Other numbers are centred on a cell's corner.
    origin = half + (0.0 if n % 6 == 1 else 1.0 / 3.0)
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    basis = spacing * rotation @ [[1.0, 0.5], [0.0, math.sqrt(3.0) / 2.0]]

    indices = np.indices((2 * half + 1,) * 2).reshape(2, -1)
    x, y = basis @ (indices - origin)
    distance = np.hypot(x, y)
    chosen = np.argsort(np.round(distance / spacing, 6), kind="stable")[:n]
    q, r = indices[:, chosen]
    lookup = np.full((2 * half + 1,) * 2, -1)
    lookup[q, r] = np.arange(n)
    neighbours = np.column_stack([lookup[q + dq, r + dr] for dq, dr in _STEPS])
    a, b, c, d = np.linalg.inv(basis).ravel().tolist()
    radius = float(distance[chosen].max() + spacing)
    return Lattice(x[chosen], y[chosen], neighbours, lookup, (a, b, c, d), origin, radius)


@compiled
def lattice_point(
    to_lattice: tuple[float, float, float, float], origin: float, x: float, y: float
) -> tuple[int, int]:
    """The indices of the lattice point nearest (x, y)."""
    q = to_lattice[0] * x + to_lattice[1] * y + origin
    r = to_lattice[2] * x + to_lattice[3] * y + origin
    i, j, k = math.floor(q + 0.5), math.floor(r + 0.5), math.floor(q + r + 0.5)
    di, dj, dk = abs(i - q), abs(j - r), abs(k - q - r)
    if di > dj and di > dk:
        i = k - j
    elif dj > dk:
        j = k - i
    return i, j
