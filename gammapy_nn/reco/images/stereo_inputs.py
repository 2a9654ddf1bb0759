"""What the networks see of the pixels, in the frame of each image: a list, or a small picture."""

import numpy as np
import torch
from numba import njit

from ..training_loop import Batch
from .image_frames import ImageFrames

PIXEL_FEATURES = 16
#: An aligned picture is linear within this angle of its centre and logarithmic beyond, in deg.
PICTURE_SCALE, PICTURE_REACH = 0.33, 3.0
CHARGE_SCALE = 10.0  # photoelectrons: a picture holds asinh(charge / this)


def pixel_list(frames: ImageFrames, use_time: bool) -> Batch:
    """``pixels``, with `PIXEL_FEATURES` for each, and ``pixel_image``, which holds their images."""
    pixels, owners = [], []
    for part, places, point in frames.shown():
        data = part.charge, part.time, part.dead, part.mask, part.camera.neighbours
        pixels.append(_pixel_features(data, places, point, frames.moments, frames.sign, use_time))
        owners.append(places[2])
    arrays = {"pixels": np.concatenate(pixels), "pixel_image": np.concatenate(owners)}
    return {name: torch.from_numpy(x) for name, x in arrays.items()}


def aligned_pictures(frames: ImageFrames, npix: int, use_time: bool) -> np.ndarray:
    """Each image centred and turned: shape (images, 1 or 2, npix, npix), charge and peak time.

    Cells grow away from the centre, so that a few of them hold both the shower's core and the
    light far from it.
    """
    pictures = np.zeros((len(frames.event), 2, npix, npix), np.float32)
    for part, (row, pixel, image), point in frames.shown():
        delay = np.where(part.dead[row, pixel], np.nan, part.time[row, pixel])
        delay = np.clip(np.nan_to_num(delay - frames.moments["time"][image]), -20, 20)
        _spread(pictures, image, point, part.charge[row, pixel], delay)
    pictures[:, 1] /= 2 * (np.abs(pictures[:, 0]) + CHARGE_SCALE)
    pictures[:, 0] = np.arcsinh(pictures[:, 0] / CHARGE_SCALE)
    return pictures[:, : 1 + use_time]


@njit(cache=True, nogil=True)
def _spread(
    pictures: np.ndarray,
    images: np.ndarray,
    points: np.ndarray,
    charge: np.ndarray,
    delay: np.ndarray,
) -> None:
    """Share each pixel among the four cells around it."""
    half = (pictures.shape[2] - 1) / 2
    gain = half / np.arcsinh(PICTURE_REACH / PICTURE_SCALE)
    for k in range(len(images)):
        x = min(max(half + gain * np.arcsinh(points[k].real / PICTURE_SCALE), 0), 2 * half - 1e-6)
        y = min(max(half + gain * np.arcsinh(points[k].imag / PICTURE_SCALE), 0), 2 * half - 1e-6)
        for j in range(int(y), int(y) + 2):
            for i in range(int(x), int(x) + 2):
                share = charge[k] * (1 - abs(x - i)) * (1 - abs(y - j))
                pictures[images[k], 0, j, i] += share
                pictures[images[k], 1, j, i] += max(share, 0) * delay[k]


@njit(cache=True, nogil=True, inline="always")
def _soft(x: float) -> float:
    """Linear near zero, and a square root far from it."""
    return 2 * x / (1 + np.sqrt(1 + abs(x)))


@njit(cache=True, nogil=True)
def _pixel_features(
    data: tuple,
    places: tuple,
    points: np.ndarray,
    moments: np.ndarray,
    sign: np.ndarray,
    use_time: bool,
) -> np.ndarray:
    (charge, time, dead, mask, neighbours), (rows, pixels, images) = data, places
    out = np.zeros((len(rows), PIXEL_FEATURES), np.float32)
    for j in range(len(rows)):
        i, p, image = rows[j], pixels[j], images[j]
        m, q = moments[image], charge[i, p]
        total, brightest, missing = 0.0, 0.0, 0
        for k in range(neighbours.shape[1]):
            other = neighbours[p, k]
            total, brightest = total + charge[i, other], max(brightest, charge[i, other])
            missing += dead[i, other]
        along, across = points[j].real, points[j].imag
        # The first three also weigh and place the pixel in the moments that the network takes.
        out[j, 0] = np.sqrt(max(q, 0) / m["size"]) * 4
        out[j, 1] = _soft(along / (m["length"] + 0.03))
        out[j, 2] = _soft(across / (m["width"] + 0.03))
        out[j, 3], out[j, 4] = abs(out[j, 1]) - 1, abs(out[j, 2]) - 1
        out[j, 5], out[j, 6] = _soft(along / 0.3), _soft(across / 0.15)
        out[j, 7] = np.log(max(q + 3, 0.5) / 7)
        out[j, 8] = 1.5 * np.log(max(total / neighbours.shape[1] + 2, 0.5) / 7)
        out[j, 9] = np.log((brightest + 3) / 15)
        out[j, 10], out[j, 11], out[j, 12] = mask[i, p], missing / 2, dead[i, p]
        out[j, 13] = np.sqrt(m["n_pixels"]) / 3 - 1.3
        if use_time and np.isfinite(time[i, p]) and not dead[i, p]:
            delay = time[i, p] - m["time"]
            out[j, 14] = _soft(min(max(delay, -50.0), 50.0) / 2)
            delay -= m["time_slope"] * sign[image] * along
            out[j, 15] = 3 / (1 + delay**2) - 1.5
    return out
