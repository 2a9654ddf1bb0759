"""What is thrown at the atmosphere."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from scipy.stats.qmc import Halton

#: Charge and mass number of each primary, and its share of cosmic rays near 10 TeV.
PARTICLES = {
    "gamma": (0, 0, 0.0),
    "proton": (1, 1, 0.40),
    "helium": (2, 4, 0.32),
    "carbon": (6, 12, 0.05),
    "oxygen": (8, 16, 0.07),
    "neon": (10, 20, 0.02),
    "magnesium": (12, 24, 0.03),
    "silicon": (14, 28, 0.03),
    "iron": (26, 56, 0.08),
}
MIXTURE = "cosmic-rays"

#: Event ids are this many times the shower's number plus the number of its use, as in CORSIKA.
MAX_REUSE = 100
MAX_SHOWERS = 10**7
ENERGY_LIMITS = (1e-3, 2e3)  # TeV
MAX_ZENITH = 65.0  # deg
MAX_CONE = 10.0  # deg


class Thrown(NamedTuple):
    """The primaries of one run, a row for each shower."""

    primary_id: np.ndarray  # ctapipe's code: 100 A + Z
    energy: np.ndarray  # TeV
    source: np.ndarray  # unit vectors towards where the primaries come from


def axes(alt: Any, az: Any) -> np.ndarray:
    """Unit vectors towards higher altitude, towards higher azimuth, and along (alt, az) in rad."""
    sin_alt, cos_alt, sin_az, cos_az = np.sin(alt), np.cos(alt), np.sin(az), np.cos(az)
    return np.array(
        [
            [-sin_alt * cos_az, sin_alt * sin_az, cos_alt],
            [-sin_az, -cos_az, np.zeros_like(sin_az)],
            [cos_alt * cos_az, -cos_alt * sin_az, sin_alt],
        ]
    )


def alt_az(source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Altitude and azimuth, in rad, of unit vectors along the last axis."""
    x, y, z = source.T
    return np.arctan2(z, np.hypot(x, y)), np.arctan2(-y, x) % (2 * np.pi)


def ground_cores(source: np.ndarray, radius: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Where axes meet the ground, given polar coordinates in the plane across them."""
    up, side, _ = axes(*alt_az(source))
    point = np.outer(radius * np.cos(angle), up) + np.outer(radius * np.sin(angle), side)
    return point[:, :2] - np.outer(point[:, 2] / source[2], source[:2])


def checked_count(name: str, value: Any, low: int, high: int) -> int:
    """``value``, if it is a whole number from ``low`` to ``high``."""
    try:
        count = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number: {value!r}") from None
    if not low <= count <= high:
        raise ValueError(f"{name} must be from {low} to {high}: {count}")
    return count


def _quantity(name: str, value: Any, unit: str, low: float, high: float) -> u.Quantity:
    try:
        quantity = u.Quantity(value).to(unit)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} needs a number and a unit such as {unit}: {value!r}") from error
    if not quantity.isscalar or not low <= round(float(quantity.value), 9) <= high:
        raise ValueError(f"{name} must be one value from {low:g} to {high:g} {unit}: {value}")
    return quantity


class Primaries:
    """The particles to throw: their kind, spectrum, directions and impact points.

    Quantities may be given as text, such as ``"50 GeV"``.

    Parameters
    ----------
    particle : str
        "gamma" (default), "proton", "helium", "carbon", "oxygen", "neon", "magnesium",
        "silicon", "iron", or "cosmic-rays" for a mixture of these nuclei.
    energy_min, energy_max : `~astropy.units.Quantity`
        Energy of the whole particle, within 1 GeV to 2 PeV. Default is 50 GeV to 50 TeV.
    index : float
        The spectrum is dN/dE ∝ E^-index. Default is 2.
    zenith : `~astropy.units.Quantity` or a pair of them
        Zenith angle of the pointing, up to 65 deg. Default is 20 deg. Given a range, telescope
        runs are spaced evenly in its cosine, and a tank array gets showers from all over that
        band of the sky.
    azimuth : `~astropy.units.Quantity`
        Azimuth of the pointing, east of north. Default is 0 deg.
    view_cone : `~astropy.units.Quantity`
        Radius of a diffuse source around the pointing, up to 10 deg. Default is 0 deg, a point
        source.
    offset : `~astropy.units.Quantity`
        Distance of a point source from the pointing. Its position angle is drawn for each
        shower. Default is 0 deg.
    max_impact : `~astropy.units.Quantity`
        Axes pass within this distance of the array's centre. Default is 500 m.
    reuse : int
        Each shower is observed at this many impact points, up to 100. Default is 10.

    Examples
    --------
    ::

        protons = Primaries("proton", "300 GeV", "100 TeV", index=2.7, view_cone="3 deg")
    """

    def __init__(
        self,
        particle: str = "gamma",
        energy_min: u.Quantity | str = "50 GeV",
        energy_max: u.Quantity | str = "50 TeV",
        index: float = 2.0,
        zenith: u.Quantity | str | Sequence[u.Quantity | str] = "20 deg",
        azimuth: u.Quantity | str = "0 deg",
        view_cone: u.Quantity | str = "0 deg",
        offset: u.Quantity | str = "0 deg",
        max_impact: u.Quantity | str = "500 m",
        reuse: int = 10,
    ) -> None:
        self.particle = str(particle).lower()
        if self.particle not in (*PARTICLES, MIXTURE):
            choices = ", ".join((*PARTICLES, MIXTURE))
            raise ValueError(f"Unknown particle {particle!r}. Choose from: {choices}")
        self.energy_min = _quantity("energy_min", energy_min, "TeV", *ENERGY_LIMITS)
        self.energy_max = _quantity("energy_max", energy_max, "TeV", *ENERGY_LIMITS)
        if self.energy_min > self.energy_max:
            raise ValueError(f"energy_min ({energy_min}) is above energy_max ({energy_max})")
        self.index = float(index)
        if not 0 <= self.index <= 6:
            raise ValueError(f"index must be from 0 to 6, for dN/dE ∝ E^-index: {index}")

        several = isinstance(zenith, list | tuple) or np.ndim(zenith) > 0
        ends = list(zenith) if several else [zenith]
        if len(ends) not in (1, 2):
            raise ValueError(f"zenith must be one angle or the two ends of a range: {zenith}")
        angles = sorted(_quantity("zenith", end, "deg", 0, MAX_ZENITH) for end in ends)
        self.zenith_min, self.zenith_max = angles[0], angles[-1]
        self.azimuth = _quantity("azimuth", azimuth, "deg", -360, 360) % (360 * u.deg)
        self.view_cone = _quantity("view_cone", view_cone, "deg", 0, MAX_CONE)
        self.offset = _quantity("offset", offset, "deg", 0, MAX_CONE)
        if self.view_cone > 0 and self.offset > 0:
            raise ValueError("Give view_cone for a diffuse source or offset for a point source")
        self.max_impact = _quantity("max_impact", max_impact, "m", 0, 5000)
        self.reuse = checked_count("reuse", reuse, 1, MAX_REUSE)

    def __repr__(self) -> str:
        return "Primaries(" + ", ".join(f"{key}={value}" for key, value in vars(self).items()) + ")"

    def zenith_at(self, fraction: np.ndarray) -> np.ndarray:
        """Zenith angles in rad, at fractions of the way through the range of their cosine."""
        high, low = (math.cos(end.to_value("rad")) for end in (self.zenith_min, self.zenith_max))
        return np.arccos(high + fraction * (low - high))

    def draw(self, rng: np.random.Generator, n: int, alt: Any, az: Any) -> Thrown:
        """``n`` primaries around the pointing (alt, az), in rad: one, or one for each."""
        if self.particle == MIXTURE:
            charge, mass, share = np.array(list(PARTICLES.values())).T
            primary_id = rng.choice(100 * mass + charge, n, p=share).astype(np.int16)
        else:
            charge, mass, _ = PARTICLES[self.particle]
            primary_id = np.full(n, 100 * mass + charge, dtype=np.int16)

        log_range = math.log(self.energy_max / self.energy_min)
        # A low-discrepancy sequence, shuffled: each bin of energy and offset gets its exact share
        # of the showers, which lowers the noise of an effective area.
        quantile, in_cone = rng.permutation(Halton(2, seed=rng.integers(2**32)).random(n)).T
        power = 1.0 - self.index
        if power:
            log_energy = np.log1p(quantile * math.expm1(power * log_range)) / power
        else:
            log_energy = quantile * log_range

        angle = self.offset.to_value("rad") + 2 * np.arcsin(
            np.sqrt(in_cone) * math.sin(self.view_cone.to_value("rad") / 2)
        )
        around = rng.uniform(0, 2 * np.pi, n)
        local = [np.sin(angle) * np.cos(around), np.sin(angle) * np.sin(around), np.cos(angle)]
        frame = axes(np.broadcast_to(alt, n), np.broadcast_to(az, n))
        source = np.einsum("in,ijn->nj", local, frame)
        return Thrown(primary_id, self.energy_min.value * np.exp(log_energy), source)
