"""The frame of each image, in which the networks need not learn the array's symmetries.

An image's frame has its origin at the centre of gravity and its first axis along the image, away
from where the image axes cross. Nothing in it depends on the place or the angle of the image in the
camera, or on those of the array on the ground.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numba import njit

from ..hillas.crossing import crossing
from ..training_loop import Batch
from .cameras import Camera
from .cleaning import Cleaned, CleanedImages
from .pixels import as_pairs

IMAGE_FEATURES = 21
GROUND_UNIT = 100.0  # m; with angles in degrees, both are near 1
PLACE_JITTER = 1.5 / GROUND_UNIT
GUESS_SLACK = 1 / 99  # nearly parallel axes cross near the guess of each image
FAINT_SIGMA = 3.5  # a patch outside the cleaning is shown if it stands this far above the noise
NOISE_FACTOR = 1.2  # night-sky noise has a longer tail above zero than below


class ImageFrames:
    """The used images of the valid events. With ``rng``, each frame is mirrored at random.

    Attributes
    ----------
    cog, axis, source : arrays of complex
        Each image's origin and first axis, and where the axes of its event cross, in degrees of
        the nominal frame.
    place, core : arrays of complex
        Its telescope, and where the axes cross on the ground, in units of `GROUND_UNIT`.
    sign, hand : arrays of 1 or -1
        Whether the first axis is that of the image's moments, and the second lies to its left.
    """

    def __init__(self, cleaned: Cleaned, rng: np.random.Generator | None = None) -> None:
        self.cleaned, self.event = cleaned, cleaned.event
        self.moments = m = cleaned.moments[cleaned.used]
        records = cleaned.images.images[cleaned.used]
        self.count = np.bincount(self.event)
        self.first = np.cumsum(self.count) - self.count
        self.weights = np.sqrt(m["size"]) * (1.05 - m["width"] / m["length"])
        self.cog = records["shift"] + records["turn"] * (m["x"] + 1j * m["y"])
        self.place = records["place"] / GROUND_UNIT
        if rng is not None:  # or exact baselines would tell one sample's pointing from another's
            self.place = self.place + rng.normal(0, PLACE_JITTER, (len(m), 2)) @ [1, 1j]
        axis = records["turn"] * np.exp(1j * m["psi"])
        guess = self.cog - np.tanh(3 * m["skewness"]) * axis
        self.source = crossing(guess, axis, GUESS_SLACK, self._mean)
        self.sign = np.where(((self.cog - self.source) / axis).real < 0, -1.0, 1.0)
        self.axis = axis * self.sign
        self.core = crossing(self.place + self.axis, axis, GUESS_SLACK, self._mean)
        # Images that are their own mirror image take their handedness from the other telescopes.
        aside = ((self._mean(self.place) - self.place) / self.axis).imag
        self.hand = np.where(m["side_skewness"] * self.sign + 1e-4 * aside < 0, -1.0, 1.0)
        if rng is not None:
            self.hand = rng.choice([-1.0, 1.0], len(m))

    def _mean(self, z: np.ndarray) -> np.ndarray:
        """The weighted mean over each image's event."""
        total = np.add.reduceat(z * self.weights, self.first)
        return (total / np.bincount(self.event, self.weights))[self.event]

    @property
    def cos_zenith(self) -> np.ndarray:
        """Of each image's event."""
        return np.sin(self.cleaned.images.pointing[self.cleaned.valid, 0])[self.event]

    def kinds(self, known: Sequence[Camera]) -> np.ndarray:
        """The place in ``known`` of each image's camera."""
        kind = np.zeros(len(self.cleaned.used), dtype=np.int64)
        for part in self.cleaned.parts:
            kind[part.places] = part.camera.kind_among(known)
        return kind[self.cleaned.used]

    def shown(self) -> Iterator[tuple[CleanedImages, tuple[np.ndarray, ...], np.ndarray]]:
        """The pixels that hold the shower's light, camera by camera.

        Yields
        ------
        part : `CleanedImages`
        places : three arrays
            Each pixel's row and column in ``part``, and its image among those of this object.
        point : array of complex
            Where it lies in its image's frame.
        """
        used, m = self.cleaned.used, self.moments
        number, back = np.cumsum(used) - 1, np.exp(-1j * m["psi"]) * self.sign
        # Without this floor, a quiet camera would show light that training never showed.
        least_noise = self.cleaned.selection.picture / 10
        for part in self.cleaned.parts:
            (rows,) = np.nonzero(used[part.places])
            noise = np.maximum(NOISE_FACTOR * part.noise, least_noise)
            row, pixel = _shown_pixels(part.charge, part.mask, noise, rows, part.camera.neighbours)
            image = number[part.places][row]
            point = (part.camera.centres[pixel] - (m["x"] + 1j * m["y"])[image]) * back[image]
            point.imag *= self.hand[image]
            yield part, (row, pixel, image), point

    def _features(self, use_time: bool, use_zenith: bool) -> np.ndarray:
        """Each image's moments, and where the others stand as seen from it, scaled to about 1."""
        m, mean, event, weights = self.moments, self._mean, self.event, self.weights
        to_cog, to_place = mean(self.cog) - self.cog, mean(self.place) - self.place
        lever = mean(np.abs(to_place) ** 2) + 0.01
        parallax = -mean((to_cog * to_place.conj()).real) / lever
        log_size = np.log(m["size"])
        columns = [
            (log_size - 5) / 1.5,
            log_size - mean(log_size),
            2 * np.log(m["length"] / 0.2),
            2 * np.log(np.hypot(m["width"], 0.02) / 0.08),
            4 * m["width"] / m["length"] - 2,
            2 * np.arcsinh(m["skewness"] * self.sign),
            2 * np.log(m["kurtosis"] / 2.5),
            2 * np.arcsinh(2 * m["side_skewness"] * self.sign * self.hand),
            np.arcsinh(m["time_slope"] * self.sign / 2) * use_time,
            2.0 * ~m["timed"] * use_time,
            np.log(m["n_pixels"] / 15),
            3 * np.sqrt(m["leakage"]),
            2 * np.log(self.count[event] / 3),
            3 * np.log(self.cos_zenith / 0.9) * use_zenith,
            2 * np.arcsinh(2 * parallax) - 2,
            np.log(lever / 0.4),
            weights / np.bincount(event, weights)[event] * 4 - 1.5,
        ]
        for vector in (to_cog / self.axis, to_place / self.axis):
            columns += [np.arcsinh(2 * vector.real), np.arcsinh(2 * vector.imag * self.hand)]
        return np.stack(columns, axis=1)

    def batch(self, known: Sequence[Camera], use_time: bool, use_zenith: bool) -> Batch:
        """The frames as tensors. ``seeds`` holds each event's first guess of source and core."""
        arrays = {
            "images": self._features(use_time, use_zenith),
            "axes": as_pairs(np.stack([self.axis, 1j * self.axis * self.hand], axis=1)),
            "origins": as_pairs(np.stack([self.cog, self.place], axis=1)),
            "seeds": as_pairs(np.stack([self.source, self.core], axis=1))[self.first],
            "log_size": np.log(self.moments["size"]),
        }
        arrays = {name: x.astype(np.float32) for name, x in arrays.items()}
        arrays |= {"event": self.event, "kind": self.kinds(known)}
        return {name: torch.from_numpy(x) for name, x in arrays.items()}


@njit(cache=True, nogil=True)
def _shown_pixels(
    charge: np.ndarray,
    mask: np.ndarray,
    noise: np.ndarray,
    rows: np.ndarray,
    neighbours: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The cleaned pixels, the ring around them, and faint patches of light anywhere."""
    n, n_neighbours = neighbours.shape
    found, count = np.empty((2, len(rows) * n), np.int64), 0
    shown = np.zeros(n + 1, np.bool_)
    for i in rows:
        patch = FAINT_SIGMA * noise[i] * np.sqrt(n_neighbours + 1)
        shown[:] = False
        for p in range(n):
            if mask[i, p]:
                shown[p] = True
                for k in range(n_neighbours):
                    shown[neighbours[p, k]] = True
            elif charge[i, p] > noise[i]:
                total = charge[i, p]
                for k in range(n_neighbours):
                    total += charge[i, neighbours[p, k]]
                shown[p] |= total > patch
        for p in range(n):
            if shown[p]:
                found[0, count], found[1, count], count = i, p, count + 1
    return found[0, :count].copy(), found[1, :count].copy()
