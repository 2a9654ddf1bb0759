"""A smooth rate from a sparse histogram over energy and one coordinate.

It is a penalised Poisson fit. scikit-learn's has one ridge penalty and no measure of its degrees of
freedom, and SciPy's smoothing splines assume Gaussian errors, which empty bins do not have.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import xlogy

_STRENGTHS = 10.0 ** np.arange(5, -3, -1)
_RIDGE = 1e-6


def _differences(x: np.ndarray, order: int) -> np.ndarray:
    """The matrix of divided differences on ``x``, in units of its mean step."""
    x = (x - x[0]) / (np.ptp(x) or 1) * (len(x) - 1)
    matrix = np.eye(len(x))
    for k in range(1, order + 1):
        matrix = k * np.diff(matrix, axis=0) / (x[k:] - x[:-k])[:, None]
    return matrix


def _fit(
    counts: np.ndarray, exposure: np.ndarray, penalty: np.ndarray, log_rate: np.ndarray
) -> tuple[float, np.ndarray]:
    """Penalised Poisson fit by Newton's method: Akaike's criterion, and the log rate."""
    for _ in range(50):
        expected = exposure * np.exp(log_rate)
        factor = cho_factor(penalty + np.diag(expected + _RIDGE))
        step = cho_solve(factor, counts - expected - penalty @ log_rate)
        log_rate = np.clip(log_rate + step / max(1, step.max() / 2), -200, 200)
        if step**2 @ expected < 1e-4:
            break
    expected = exposure * np.exp(log_rate)
    freedom = np.trace(cho_solve(factor, np.diag(expected)))
    return 2 * (np.sum(expected - xlogy(counts, expected)) + freedom), log_rate


def smooth_rate(counts: np.ndarray, exposure: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The rate in each cell, such that ``counts`` scatter about ``rate * exposure``.

    The axes are log energy, in equal steps, and ``x``. The log rate is penalised for curvature in
    energy, and apart from that for curvature in ``x`` and for a shape that changes with energy.
    Akaike's criterion sets both strengths. With few counts the result tends to a power law times
    an exponential in ``x``; with many, to the histogram.
    """
    rows = np.arange(len(counts))
    spectrum = np.kron(_differences(rows, 2), np.full((1, len(x)), 1 / len(x)))
    shape = np.vstack(
        [
            np.kron(np.eye(len(rows)), _differences(x, 2)),
            np.kron(_differences(rows, 1), _differences(x, 1)),
        ]
    )
    penalties = np.array([spectrum.T @ spectrum, shape.T @ shape])
    start = (counts.sum(axis=1) + 0.5) / np.maximum(exposure.sum(axis=1), 1e-300)
    best, strengths = np.repeat(np.log(start), len(x)), np.array([1.0, _STRENGTHS[0]])
    for which in (0, 1):
        fits = []
        for strengths[which] in _STRENGTHS:
            penalty = np.tensordot(strengths, penalties, 1)
            fits.append(_fit(counts.ravel(), exposure.ravel(), penalty, best))
        choice = int(np.argmin([score for score, _ in fits]))
        strengths[which], best = _STRENGTHS[choice], fits[choice][1]
    return np.exp(best).reshape(counts.shape)
