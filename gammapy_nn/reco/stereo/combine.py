"""One direction from the Disp of each image."""

import numba
import numpy as np

#: The degrees of freedom of the Student distribution that the errors follow: they have long tails.
_TAILS = 4.0


@numba.njit(cache=True, inline="always")
def _chi2(miss: complex, axis: complex, along: float, across: float) -> float:
    turned = miss * axis.conjugate()
    return (turned.real / along) ** 2 + (turned.imag / across) ** 2


@numba.njit(cache=True, inline="always")
def _cost(chi2: float) -> float:
    return (_TAILS + 2) / 2 * np.log1p(chi2 / _TAILS)


@numba.njit(cache=True, nogil=True)
def combine(
    start: np.ndarray,
    count: np.ndarray,
    cog: np.ndarray,
    axis: np.ndarray,
    disp: np.ndarray,
    logit: np.ndarray,
    along: np.ndarray,
    across: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest source of each event, and on which side of each image it lies.

    Each image offers the two points ``cog +- disp * axis`` (complex numbers), with the log odds
    ``logit`` for the first, and errors ``along`` and ``across`` its axis. From each point of an
    event's first four images in turn, the search alternates between choosing the images' sides and
    taking their weighted mean. ``start`` and ``count`` give each event's images, best first.
    """
    source = np.zeros(len(start), dtype=np.complex128)
    side, trial = np.ones(len(cog)), np.ones(len(cog))
    for event in range(len(start)):
        first, last = start[event], start[event] + count[event]
        best = np.inf
        for seed in range(2 * min(count[event], 4)):
            image = first + seed // 2
            point = cog[image] + (1 - 2 * (seed % 2)) * disp[image] * axis[image]
            total = 0.0
            for step in range(6):
                trace, twist, pull, total = 0.0, 0j, 0j, 0.0
                for i in range(first, last):
                    ahead = _chi2(cog[i] + disp[i] * axis[i] - point, axis[i], along[i], across[i])
                    behind = _chi2(cog[i] - disp[i] * axis[i] - point, axis[i], along[i], across[i])
                    costs = _cost(ahead) - logit[i] / 2, _cost(behind) + logit[i] / 2
                    trial[i] = 1.0 if costs[0] <= costs[1] else -1.0
                    total += min(costs)
                    trust = 1 / (_TAILS + (ahead if trial[i] > 0 else behind)) if step else 1.0
                    own_trace = trust * (along[i] ** -2 + across[i] ** -2)
                    own_twist = trust * (along[i] ** -2 - across[i] ** -2) * axis[i] ** 2
                    offer = cog[i] + trial[i] * disp[i] * axis[i]
                    trace += own_trace
                    twist += own_twist
                    pull += own_trace * offer + own_twist * offer.conjugate()
                point = (trace * pull - twist * pull.conjugate()) / (trace**2 - abs(twist) ** 2)
            if total < best:
                best, source[event] = total, point
                side[first:last] = trial[first:last]
    return source, side
