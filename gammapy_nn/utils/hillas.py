"""The Hillas parameters of many camera images at once, for the simulator and the image networks.

ctapipe takes about a millisecond for an image, which is more than simulating it or training on it.
The definitions are those of `ctapipe.image.hillas_parameters`, and tests hold the two together.
"""

from typing import NamedTuple

import numpy as np

#: Pixels in one row have no width. Below this, in degrees, it is a rounding error.
_NO_WIDTH = 1e-7


class PixelList:
    """The pixels that survive cleaning in many images, as one list grouped by image.

    Parameters
    ----------
    mask : array of bool, shape (images, pixels)
        Each image must keep two or more pixels.

    Attributes
    ----------
    image, pixel : arrays of int
        The row and the column in ``mask`` of each entry of the list.
    start, count : arrays of int
        Each image's first entry, and the number of them.
    """

    def __init__(self, mask: np.ndarray) -> None:
        self.image, self.pixel = np.divmod(np.flatnonzero(mask), mask.shape[1])
        self.count = np.bincount(self.image, minlength=len(mask))
        self.start = np.cumsum(self.count) - self.count

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sum over each image's entries."""
        return np.bincount(self.image, values, minlength=len(self.count))

    def mean(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted mean over each image's entries."""
        return self.sum(weights * values) / self.sum(weights)


class Hillas(NamedTuple):
    """The moments of each image, in degrees, and the angle ``psi`` of its major axis in radians.

    ``along`` and ``across`` hold each entry of the `PixelList` in the frame of its image's axis.
    """

    size: np.ndarray
    x: np.ndarray
    y: np.ndarray
    length: np.ndarray
    width: np.ndarray
    psi: np.ndarray
    skewness: np.ndarray
    kurtosis: np.ndarray
    along: np.ndarray
    across: np.ndarray


def hillas_parameters(
    pixels: PixelList, x: np.ndarray, y: np.ndarray, charge: np.ndarray
) -> Hillas:
    """The moments of the ``charge`` of each entry, in a camera with pixels at ``x`` and ``y``."""
    image, size = pixels.image, pixels.sum(charge)

    def mean(values: np.ndarray) -> np.ndarray:
        return pixels.sum(charge * values) / size

    x0, y0 = mean(x[pixels.pixel]), mean(y[pixels.pixel])
    dx, dy = x[pixels.pixel] - x0[image], y[pixels.pixel] - y0[image]
    psi = 0.5 * np.arctan2(2 * mean(dx * dy), mean(dx * dx) - mean(dy * dy))
    cos, sin = np.cos(psi)[image], np.sin(psi)[image]
    along, across = dx * cos + dy * sin, dy * cos - dx * sin
    length, width = np.sqrt(mean(along**2)), np.sqrt(mean(across**2))
    width[width < _NO_WIDTH] = 0.0
    skewness, kurtosis = mean(along * along**2) / length**3, mean((along**2) ** 2) / length**4
    return Hillas(size, x0, y0, length, width, psi, skewness, kurtosis, along, across)
