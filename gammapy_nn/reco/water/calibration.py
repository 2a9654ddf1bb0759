"""What the fits need to know of gamma showers in an array: their front and their scatter."""

from dataclasses import dataclass, field
from typing import Self

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.table import Table

from ..columns import values
from ..frames import direction
from .hits import Layout, flat_hits
from .kernels import LIGHT_SPEED, axis_distance
from .shower import IN_TIME, LOG_CHARGES, front_terms, ring_residuals

MAX_EVENTS = 4000
MIN_EVENTS = 50
TRUTH = {"true_alt": u.rad, "true_az": u.rad, "true_core_x": u.m, "true_core_y": u.m}


@dataclass(frozen=True)
class Calibration:
    """The shape of gamma showers. The defaults are round figures for any array of water tanks.

    Attributes
    ----------
    front : array, shape (2, 5)
        The coefficients of `front_terms`, in ns, for a hit's median delay and for its spread.
    charge_spread : array
        The standard deviation of the log charge in a ring, at the means `LOG_CHARGES`.

    Examples
    --------
    ::

        gammas, pmts = read_tank_events("tank_gammas.fits")
        calibration = WaterReconstructor().fit(gammas, pmts).calibration
        features = hit_features(gammas, pmts, calibration)
    """

    front: np.ndarray = field(
        default_factory=lambda: np.array([[0.0, 7.0, 0.0, 2.0, 5.0], [0.7, 1.0, 0.0, 1.5, 3.0]])
    )
    charge_spread: np.ndarray = field(default_factory=lambda: np.full(len(LOG_CHARGES), 0.35))

    @classmethod
    def from_gammas(cls, gammas: Table, layout: Layout) -> Self:
        """Measure it on simulated gammas, around their true axes."""
        alt, az, x, y = (values(gammas, name, unit) for name, unit in TRUTH.items())
        axes = direction(alt, az)
        cores = np.stack([x, y], axis=1) - layout.center[:2]
        cores += axes[:, :2] / axes[:, 2:] * layout.center[2]
        near = np.hypot(*cores.T) < 1.3 * np.hypot(*layout.xyz[:, :2].T).max()
        chosen = np.flatnonzero(near & np.isfinite(axes).all(axis=1))
        chosen = chosen[:: -(-len(chosen) // MAX_EVENTS) or 1]
        bounds, pmt, charge, time = flat_hits(gammas[chosen], layout)
        if (found := np.count_nonzero(np.diff(bounds))) < MIN_EVENTS:
            raise ValueError(
                f"Calibration needs {MIN_EVENTS} gammas with hits and a true core on or near the "
                f"array, and there are {found}"
            )
        owner = np.repeat(np.arange(len(chosen)), np.diff(bounds))
        events = [slice(a, b) for a, b in zip(bounds[:-1], bounds[1:], strict=True)]
        xyz = layout.xyz[pmt]
        distance = np.concatenate(
            [axis_distance(xyz[e], cores[i], axes[i]) for e, i in zip(events, chosen, strict=True)]
        )
        delay = time + (xyz * axes[chosen][owner]).sum(axis=1) / LIGHT_SPEED
        front, residual = _fit_front(front_terms(distance, charge), delay, owner, cls().front)
        in_time = np.abs(residual) < IN_TIME
        rings = np.concatenate(
            [
                ring_residuals(distance[e][in_time[e]], np.log10(charge[e][in_time[e]]))
                for e in events
            ]
        )
        return cls(front, _charge_spread(*rings[rings[:, 2] > 2].T))


def _fit_front(
    terms: np.ndarray, delay: np.ndarray, owner: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Least absolute deviations, with each event's time zero as its median residual."""
    shape = start[0]
    for _ in range(12):
        residual = delay - terms @ shape
        residual -= pd.Series(residual).groupby(owner).transform("median").to_numpy()
        weight = (np.abs(residual) < 2.5 * IN_TIME) / np.maximum(np.abs(residual), 1)
        # Only differences within an event tell of the shape.
        means = np.stack([np.bincount(owner, weight * term) for term in terms.T], axis=1)
        relative = terms - means[owner] / np.maximum(np.bincount(owner, weight), 1e-9)[owner, None]
        weighted = relative.T * weight
        shape = shape + np.linalg.lstsq(weighted @ relative, weighted @ residual, rcond=1e-9)[0]
    in_time = np.abs(residual) < IN_TIME
    spread = np.linalg.lstsq(terms[in_time], np.abs(residual[in_time]), rcond=None)[0]
    return np.stack([shape, spread]), residual


def _charge_spread(mean: np.ndarray, offset: np.ndarray, n_in_ring: np.ndarray) -> np.ndarray:
    step = LOG_CHARGES[1] - LOG_CHARGES[0]
    place = np.clip(np.round((mean - LOG_CHARGES[0]) / step), 0, len(LOG_CHARGES) - 1).astype(int)
    count = np.bincount(place, minlength=len(LOG_CHARGES))
    squares = np.bincount(place, offset**2 * n_in_ring / (n_in_ring - 1), len(LOG_CHARGES))
    filled = (count >= 100) & (squares > 0)
    if not filled.any():
        raise ValueError("The gammas have too few hits in time with their true directions")
    return np.interp(LOG_CHARGES, LOG_CHARGES[filled], np.sqrt(squares[filled] / count[filled]))
