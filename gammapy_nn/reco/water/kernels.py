"""Compiled fits to the hits of one shower: its front, its core and its lateral distribution.

Lengths are in m, times in ns and charges in photoelectrons. ``axis`` is the unit vector towards
the source, and ``core`` the point where the axis meets the plane z = 0.
"""

import numpy as np
from numba import njit

LIGHT_SPEED = 0.299792458  # m / ns
MOLIERE_RADIUS = 124.21  # m, at 4,100 m
TANK_SIZE = 4.0  # m, over which a tank smooths the peak at the core
SEED_HITS = 10
SEED_VOTERS = 80
SEED_WINDOW = 12.0  # ns

#: A degenerate event divides by zero: that must give NaN in its row, not stop the others.
compiled = njit(cache=True, nogil=True, error_model="numpy")


@compiled
def solve(matrix: np.ndarray, vector: np.ndarray) -> bool:
    """Solve a small positive definite system in place; False if it is singular."""
    n = len(vector)
    for i in range(n):
        if not matrix[i, i] > 1e-9:
            return False
        for j in range(n):
            if j != i:
                factor = matrix[j, i] / matrix[i, i]
                vector[j] -= factor * vector[i]
                for k in range(i, n):
                    matrix[j, k] -= factor * matrix[i, k]
    for i in range(n):
        vector[i] /= matrix[i, i]
    return True


@compiled
def accumulate(
    matrix: np.ndarray, vector: np.ndarray, row: np.ndarray, residual: float, weight: float
) -> None:
    """Add one measurement to the normal equations of a least-squares fit."""
    for i in range(len(vector)):
        vector[i] += weight * row[i] * residual
        for j in range(len(vector)):
            matrix[i, j] += weight * row[i] * row[j]


@compiled
def axis_distance(xyz: np.ndarray, core: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The distance of each point from the shower axis."""
    distance = np.empty(len(xyz))
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0] - core[0], xyz[i, 1] - core[1], xyz[i, 2]
        along = x * axis[0] + y * axis[1] + z * axis[2]
        distance[i] = np.sqrt(max(x * x + y * y + z * z - along * along, 0.0))
    return distance


@compiled
def plane_time(xyz: np.ndarray, i: int, axis: np.ndarray) -> float:
    """When a flat front passes point ``i``, from when it passes the origin."""
    return -(xyz[i, 0] * axis[0] + xyz[i, 1] * axis[1] + xyz[i, 2] * axis[2]) / LIGHT_SPEED


@compiled
def set_axis(axis: np.ndarray, x: float, y: float) -> bool:
    """Complete the horizontal components to a unit vector; False if it is below the horizon."""
    if not x * x + y * y < 0.99:
        return False
    axis[0], axis[1], axis[2] = x, y, np.sqrt(1 - x * x - y * y)
    return True


@compiled
def seed_front(xyz: np.ndarray, time: np.ndarray, tank: np.ndarray, axis: np.ndarray) -> float:
    """The plane through three bright tanks that most hits agree with, whatever the noise.

    Hits come brightest first. Sets ``axis`` and returns the front's time, or NaN.
    """
    seeds = np.empty(SEED_HITS, np.int64)
    n = 0
    for i in range(len(time)):
        new = True
        for j in range(n):
            new = new and tank[seeds[j]] != tank[i]
        if new:
            seeds[n] = i
            n += 1
            if n == SEED_HITS:
                break
    trial = np.empty(3)
    best_votes, best_time = 0.0, np.nan
    for a in range(n):
        for b in range(a):
            for c in range(b):
                i, j, k = seeds[a], seeds[b], seeds[c]
                x1, y1 = xyz[j, 0] - xyz[i, 0], xyz[j, 1] - xyz[i, 1]
                x2, y2 = xyz[k, 0] - xyz[i, 0], xyz[k, 1] - xyz[i, 1]
                d1, d2 = (time[i] - time[j]) * LIGHT_SPEED, (time[i] - time[k]) * LIGHT_SPEED
                det = x1 * y2 - x2 * y1
                if abs(det) < 1:
                    continue
                if not set_axis(trial, (d1 * y2 - d2 * y1) / det, (x1 * d2 - x2 * d1) / det):
                    continue
                start = time[i] - plane_time(xyz, i, trial)
                votes = 0.0
                for h in range(min(len(time), SEED_VOTERS)):
                    miss = (time[h] - start - plane_time(xyz, h, trial)) / SEED_WINDOW
                    votes += max(1 - miss * miss, 0.0)
                if votes > best_votes:
                    best_votes, best_time = votes, start
                    set_axis(axis, trial[0], trial[1])
    return best_time


@compiled
def fit_front(
    xyz: np.ndarray, time: np.ndarray, spread: np.ndarray, axis: np.ndarray, start: float
) -> float:
    """Refine ``axis`` and the front's time by least squares with Cauchy weights."""
    row = np.ones(3)
    for iteration in range(8):
        matrix, vector = np.zeros((3, 3)), np.zeros(3)
        slack = 10.0 * 0.4**iteration
        for i in range(len(time)):
            residual = time[i] - start - plane_time(xyz, i, axis)
            for k in range(2):
                row[k] = -(xyz[i, k] - xyz[i, 2] * axis[k] / axis[2]) / LIGHT_SPEED
            weight = 1 / ((spread[i] + slack) ** 2 + 0.5 * residual * residual)
            accumulate(matrix, vector, row, residual, weight)
        if not (solve(matrix, vector) and set_axis(axis, axis[0] + vector[0], axis[1] + vector[1])):
            return np.nan
        start += vector[2]
    return start


@compiled
def nkg_terms(distance: float) -> tuple[float, float]:
    """The modified NKG function as ``ln f = ln amplitude + age * first + second``."""
    inner, outer = np.log(distance / MOLIERE_RADIUS), np.log(1 + distance / MOLIERE_RADIUS)
    return inner + outer, -3 * inner - 4.5 * outer


@compiled
def tank_charge(distance: float, log_amplitude: float, age: float) -> float:
    """The modified NKG function, averaged over a tank."""
    first, second = nkg_terms(np.hypot(distance, TANK_SIZE))
    return np.exp(log_amplitude + age * first + second)


@compiled
def fit_core(
    xyz: np.ndarray,
    charge: np.ndarray,
    core: np.ndarray,
    axis: np.ndarray,
    reach: float,
    nkg: np.ndarray,
) -> bool:
    """Refine ``core`` on the mean charges of all working tanks, the empty ones included.

    Fisher scoring of the modified NKG function, for a variance that grows from Poisson to a
    fixed fraction of the charge; one muon's pull is bounded. The core stays within ``reach`` of
    the origin. ``nkg`` is ln amplitude and age: the start (NaN for none), and the result.
    """
    prior_age, prior_weight = 1.6, 1 / 0.15**2
    amplitude, age = nkg[0], nkg[1]
    if np.isnan(age):
        age, total, shape = prior_age, 0.0, 0.0
        distance = axis_distance(xyz, core, axis)
        for i in range(len(charge)):
            total += charge[i]
            shape += tank_charge(distance[i], 0.0, age)
        amplitude = np.log(total / shape)
    row = np.ones(4)
    for iteration in range(25):
        matrix, vector = np.zeros((4, 4)), np.zeros(4)
        for i in range(len(charge)):
            x, y, z = xyz[i, 0] - core[0], xyz[i, 1] - core[1], xyz[i, 2]
            along = x * axis[0] + y * axis[1] + z * axis[2]
            r = np.sqrt(x * x + y * y + z * z - along * along + TANK_SIZE**2)
            first, second = nkg_terms(r)
            expected = np.exp(amplitude + age * first + second)
            slope = ((age - 3) / r + (age - 4.5) / (r + MOLIERE_RADIUS)) / r
            row[1] = first
            row[2], row[3] = -slope * (x - along * axis[0]), -slope * (y - along * axis[1])
            weight = expected / (2.0 + 0.1 * expected)
            residual = min(charge[i] / expected - 1, 3 / np.sqrt(weight) + 2 / weight)
            accumulate(matrix, vector, row, residual, weight)
        matrix[1, 1] += prior_weight
        vector[1] += prior_weight * (prior_age - age)
        matrix[2, 2] += 1e-3
        matrix[3, 3] += 1e-3
        if not solve(matrix, vector):
            return False
        shift = np.hypot(vector[2], vector[3])
        step = min(1.0, 20 * 0.88**iteration / (shift + 1e-9), 1 / (abs(vector[0]) + 1e-9))
        amplitude += step * vector[0]
        age = min(max(age + step * vector[1], 0.5), 2.8)
        x, y = core[0] + step * vector[2], core[1] + step * vector[3]
        inside = min(1.0, reach / (np.hypot(x, y) + 1e-9))
        core[0], core[1] = x * inside, y * inside
        if shift < 0.2 and abs(vector[0]) < 0.02:
            break
    nkg[0], nkg[1] = amplitude, age
    return True
