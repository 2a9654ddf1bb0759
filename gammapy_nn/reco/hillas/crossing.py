"""The point at which several image axes, or other lines in a plane, cross."""

from collections.abc import Callable

import numpy as np


def crossing(
    points: np.ndarray,
    directions: np.ndarray,
    slack: float,
    mean: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The point that is closest, by least squares, to the lines of each event.

    Parameters
    ----------
    points, directions : arrays of complex
        A point on each line as x + iy, and the unit vector along it.
    slack : float
        What a squared distance from ``points`` counts along the line, beside 1 across it. Above
        zero, parallel lines cross near their points and not at infinity.
    mean : callable
        The weighted mean over the lines of each event.
    """
    # Up to a factor, the gradient of a line's squared distance is z + twist conj(z).
    twist = (slack - 1) / (slack + 1) * directions**2
    pull, mean_twist = mean(points + twist * points.conj()), mean(twist)
    return (pull - mean_twist * pull.conj()) / (1 - np.abs(mean_twist) ** 2)
