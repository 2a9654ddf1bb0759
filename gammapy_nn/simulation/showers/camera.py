"""A camera: its pixels, its noise and its trigger."""

import math
from typing import NamedTuple

import numpy as np

from .arrays import TelescopeArray
from .compiled import compiled
from .lattice import Lattice, hexagonal_lattice

CHARGE_SPREAD = 0.4  # of one photoelectron's charge
ELECTRONIC_NOISE = 0.4  # photoelectrons
TRANSIT_SPREAD = 0.8  # ns, of one photoelectron
TIME_JITTER = 0.2  # ns
READOUT_CENTRE, READOUT_HALF_WIDTH = 20.0, 8.0  # ns


class Camera(NamedTuple):
    """Pixels in rad, x towards higher altitude and y towards higher azimuth, and their readout."""

    pixels: Lattice
    night_sky: float
    trigger_threshold: float
    alive: np.ndarray  # (telescopes, pixels)


def pixel_lattice(array: TelescopeArray) -> Lattice:
    """The pixels of each camera of ``array``."""
    size, angle = math.radians(array.pixel_size), math.radians(array.pixel_rotation)
    return hexagonal_lattice(array.n_pixels, size, angle)


def make_camera(
    rng: np.random.Generator, array: TelescopeArray, nsb_factor: float, dead_fraction: float
) -> Camera:
    """The cameras of ``array`` during one run."""
    alive = rng.random((len(array.positions), array.n_pixels)) >= dead_fraction
    night_sky = float(array.night_sky * nsb_factor)
    return Camera(pixel_lattice(array), night_sky, float(array.trigger_threshold), alive)


@compiled
def read_out(
    rng: np.random.Generator, camera: Camera, telescope: int, charge: np.ndarray, time: np.ndarray
) -> bool:
    """Turn photoelectrons and their summed times into what is measured. True if it triggers.

    Both arrays are changed in place. Times are given relative to the image's mean.
    """
    mean_time = time.sum() / max(charge.sum(), 1.0)
    noise2 = camera.night_sky + ELECTRONIC_NOISE**2
    for i in range(len(charge)):
        signal, sky = charge[i], rng.poisson(camera.night_sky)
        spread = math.sqrt(CHARGE_SPREAD**2 * (signal + sky) + ELECTRONIC_NOISE**2)
        charge[i] = signal + sky - camera.night_sky + spread * rng.standard_normal()
        # The largest pulse sets the time: the shower's, or else one of the noise.
        if signal > 0.0 and rng.random() * (signal**4 + 4.0 * noise2**2) < signal**4:
            jitter2 = TIME_JITTER**2 + (TRANSIT_SPREAD**2 + noise2 / signal) / signal
            delay = time[i] / signal - mean_time + math.sqrt(jitter2) * rng.standard_normal()
        else:
            delay = READOUT_HALF_WIDTH * (2.0 * rng.random() - 1.0)
        time[i] = READOUT_CENTRE + delay
        if not camera.alive[telescope, i]:
            charge[i], time[i] = 0.0, 0.0

    neighbours = camera.pixels.neighbours
    for i in range(len(charge)):
        if charge[i] > camera.trigger_threshold:
            n_high = 0
            for k in range(6):
                j = neighbours[i, k]
                n_high += j >= 0 and charge[j] > camera.trigger_threshold
            if n_high >= 2:
                return True
    return False
