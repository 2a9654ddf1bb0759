"""The compiled chain from the hits of an event to its geometry and its features."""

import numpy as np

from .kernels import (
    accumulate,
    axis_distance,
    compiled,
    fit_core,
    fit_front,
    nkg_terms,
    plane_time,
    seed_front,
    solve,
    tank_charge,
)
from .names import ANNULI

OUTPUTS = (
    *("axis_x", "axis_y", "axis_z", "core_x", "core_y", "n_hit", "n_tank"),
    *("log_density_40", "tank_excess_max", "tank_excess_sum", "tank_deviance"),
    *("front_chi2", "f_late", "ldf_amplitude", "ldf_age", "ldf_chi2", "pincness", "compactness"),
    *ANNULI,
)
N_OUTPUTS = len(OUTPUTS)

IN_TIME = 20.0  # ns from the fitted front, for a hit to count
MIN_TANKS = 4
RING_WIDTH = 5.0  # m, of the rings of PINCness
#: The logarithms of the charge at which `Calibration.charge_spread` is given.
LOG_CHARGES = np.linspace(-0.25, 3.25, 15)


@compiled
def front_terms(distance: np.ndarray, charge: np.ndarray) -> np.ndarray:
    """What a hit's delay behind the flat front, and the spread of that delay, are linear in."""
    terms = np.ones((len(charge), 5))
    for i in range(len(charge)):
        r, faint = min(distance[i], 250.0) / 100, 1 / np.sqrt(max(charge[i], 1.0))
        terms[i, 1], terms[i, 2], terms[i, 3], terms[i, 4] = r, r * r, faint, r * faint
    return terms


@compiled
def ring_residuals(distance: np.ndarray, log_charge: np.ndarray) -> np.ndarray:
    """For each hit: its ring's mean log charge, the hit's offset from it, and the ring's hits."""
    farthest = 0.0
    for r in distance:
        farthest = max(farthest, r)
    sums = np.zeros((int(farthest / RING_WIDTH) + 1, 2))
    for i in range(len(distance)):
        sums[int(distance[i] / RING_WIDTH), 0] += log_charge[i]
        sums[int(distance[i] / RING_WIDTH), 1] += 1
    result = np.empty((len(distance), 3))
    for i in range(len(distance)):
        ring = int(distance[i] / RING_WIDTH)
        mean = sums[ring, 0] / sums[ring, 1]
        result[i, 0], result[i, 1], result[i, 2] = mean, log_charge[i] - mean, sums[ring, 1]
    return result


@compiled
def spread_at(log_charge: float, spreads: np.ndarray) -> float:
    """The scatter of the log charge in gamma showers, interpolated."""
    place = (log_charge - LOG_CHARGES[0]) / (LOG_CHARGES[1] - LOG_CHARGES[0])
    place = min(max(place, 0.0), len(spreads) - 1.000001)
    low = int(place)
    return spreads[low] + (place - low) * (spreads[low + 1] - spreads[low])


@compiled
def lateral_features(
    distance: np.ndarray, charge: np.ndarray, spreads: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out`` with the NKG amplitude, age and chi-square, PINCness, compactness and annuli."""
    n = len(charge)
    log_charge, weight, terms = np.empty(n), np.empty(n), np.empty((n, 2))
    for i in range(n):
        log_charge[i] = np.log10(charge[i])
    rings = ring_residuals(distance, log_charge)
    matrix, vector, row = np.zeros((2, 2)), np.zeros(2), np.ones(2)
    annuli = np.zeros(10)
    pincness, brightest, total = 0.0, 1.0, 0.0
    for i in range(n):
        weight[i] = 1 / spread_at(rings[i, 0], spreads) ** 2
        pincness += weight[i] * rings[i, 1] ** 2
        first, second = nkg_terms(max(distance[i], 2.0))
        terms[i, 0], terms[i, 1] = first / np.log(10), second / np.log(10)
        row[1] = terms[i, 0]
        accumulate(matrix, vector, row, log_charge[i] - terms[i, 1], weight[i])
        if distance[i] > 40:
            brightest = max(brightest, charge[i])
        if distance[i] < 100:
            annuli[int(distance[i] / 10)] += charge[i]
            total += charge[i]
    if solve(matrix, vector):
        chi2 = 0.0
        for i in range(n):
            model = vector[0] + vector[1] * terms[i, 0] + terms[i, 1]
            chi2 += weight[i] * (log_charge[i] - model) ** 2
        out[0], out[1], out[2] = vector[0], vector[1], chi2 / (n - 2)
    out[3], out[4] = pincness / n, n / brightest
    for ring in range(10):
        out[5 + ring] = annuli[ring] / total if total > 0 else 0.0


@compiled
def _reconstruct_one(
    xyz: np.ndarray,
    tank: np.ndarray,
    charge: np.ndarray,
    time: np.ndarray,
    tank_xyz: np.ndarray,
    tank_pmts: np.ndarray,
    reach: float,
    front: np.ndarray,
    spreads: np.ndarray,
    out: np.ndarray,
) -> None:
    n = len(charge)
    axis, core, nkg = np.zeros(3), np.zeros(2), np.full(2, np.nan)
    corrected, spread, residual = time.copy(), np.empty(n), np.empty(n)
    for i in range(n):
        spread[i] = 1 + 3 / np.sqrt(charge[i])
    start = seed_front(xyz, time, tank, axis)
    observed, n_tanks = np.zeros(len(tank_xyz)), 0
    for stage in range(3):
        start = fit_front(xyz, corrected, spread, axis, start)
        if np.isnan(start):
            return
        for i in range(n):
            residual[i] = corrected[i] - start - plane_time(xyz, i, axis)
        # The first front is flat, so the true one lags it far from the core.
        window = 2 * IN_TIME if stage == 0 else IN_TIME
        observed[:], n_tanks, total = 0.0, 0, 0.0
        for i in range(n):
            if abs(residual[i]) < window:
                n_tanks += observed[tank[i]] == 0
                observed[tank[i]] += charge[i] / tank_pmts[tank[i]]
        if n_tanks < MIN_TANKS:
            return
        if stage == 2:
            break
        if stage == 0:
            for j in range(len(observed)):
                total += observed[j]
                core[0] += observed[j] * tank_xyz[j, 0]
                core[1] += observed[j] * tank_xyz[j, 1]
            core[0], core[1] = core[0] / total, core[1] / total
        if not fit_core(tank_xyz, observed, core, axis, reach, nkg):
            return
        terms = front_terms(axis_distance(xyz, core, axis), charge)
        shift = 0.0
        for i in range(n):
            delay, width = 0.0, 0.0
            for k in range(terms.shape[1]):
                delay += front[0, k] * terms[i, k]
                width += front[1, k] * terms[i, k]
            shift += (time[i] - delay - corrected[i]) / n
            corrected[i], spread[i] = time[i] - delay, max(width, 0.5)
        start += shift

    distance, kept = axis_distance(xyz, core, axis), charge.copy()
    n_hit, n_late, front_chi2 = 0, 0, 0.0
    for i in range(n):
        n_late += IN_TIME <= residual[i] < 5 * IN_TIME
        if abs(residual[i]) < IN_TIME:
            front_chi2 += np.log(1 + (residual[i] / spread[i]) ** 2)
            distance[n_hit], kept[n_hit] = distance[i], charge[i]
            n_hit += 1
    largest, excess, deviance = 0.0, 0.0, 0.0
    tank_distance = axis_distance(tank_xyz, core, axis)
    for j in range(len(observed)):
        expected = tank_charge(tank_distance[j], nkg[0], nkg[1])
        if observed[j] > 0:
            deviance += np.log((observed[j] + 1) / (expected + 1)) ** 2
        if tank_distance[j] > 20:
            pull = (observed[j] - expected) / np.sqrt(1 + 2 * expected + 0.1 * expected**2)
            largest = max(largest, pull)
            excess += max(pull - 5, 0.0)
    out[0], out[1], out[2], out[3], out[4] = axis[0], axis[1], axis[2], core[0], core[1]
    out[5], out[6], out[7] = n_hit, n_tanks, np.log10(tank_charge(40.0, nkg[0], nkg[1]))
    out[8], out[9], out[10] = largest, excess, deviance / n_tanks
    out[11], out[12] = front_chi2 / n_hit, n_late / (n_hit + n_late)
    lateral_features(distance[:n_hit], kept[:n_hit], spreads, out[13:])


@compiled
def reconstruct(
    bounds: np.ndarray,
    xyz: np.ndarray,
    tank: np.ndarray,
    charge: np.ndarray,
    time: np.ndarray,
    tank_xyz: np.ndarray,
    tank_pmts: np.ndarray,
    reach: float,
    front: np.ndarray,
    spreads: np.ndarray,
) -> np.ndarray:
    """`OUTPUTS` for each event, whose hits lie between its ``bounds``; NaN if a fit fails."""
    out = np.full((len(bounds) - 1, N_OUTPUTS), np.nan)
    for i in range(len(out)):
        a, b = bounds[i], bounds[i + 1]
        if b - a >= MIN_TANKS:
            _reconstruct_one(
                xyz[a:b],
                tank[a:b],
                charge[a:b],
                time[a:b],
                tank_xyz,
                tank_pmts,
                reach,
                front,
                spreads,
                out[i],
            )
    return out
