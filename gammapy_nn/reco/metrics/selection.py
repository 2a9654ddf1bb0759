"""The events that an evaluation sees: which ones, and with what weights."""

from collections.abc import Callable

import astropy.units as u
import numpy as np
from astropy.table import Table

from ..binning import bin_index
from ..columns import event_weights, require, separation, values
from ..features import zenith_angle
from ..io.run_info import THROWN_INDEX
from ..splits import shower_ids

Spectrum = float | Callable[[u.Quantity], u.Quantity]
_OFFSETS = ("offset", "reco_source_fov_offset", "true_source_fov_offset")


def usable(events: Table, energies: list[str]) -> np.ndarray:
    """Which events have valid, positive ``energies``, and took no part in training."""
    require(events, energies)
    keep = np.ones(len(events), dtype=bool)
    for name in energies:
        energy = values(events, name, u.TeV)
        keep &= np.isfinite(energy) & (energy > 0)
    if "energy_is_valid" in events.colnames:
        keep &= values(events, "energy_is_valid") > 0
    if "in_training" in events.colnames:
        keep &= ~(values(events, "in_training") > 0)
    return keep


def shower_numbers(events: Table) -> np.ndarray:
    """Each event's shower, numbered from 0."""
    return np.unique(shower_ids(events), return_inverse=True)[1]


def spectrum_weights(events: Table, target: Spectrum, thrown_index: float) -> np.ndarray:
    """Weights, with a mean of 1, that turn a thrown power law into another spectrum.

    Parameters
    ----------
    events : `~astropy.table.Table`
        Events with ``true_energy``. Those without a positive one get no weight.
    target : float or callable
        A photon index, or dN/dE as a function of energy, such as a gammapy or pyirf spectrum.
    thrown_index : float
        The photon index of the simulation. Of either index only the size counts: 2 and -2 both
        stand for dN/dE ~ E^-2.
    """
    energy = values(events, "true_energy", u.TeV)
    known = np.isfinite(energy) & (energy > 0)
    energy = energy[known]
    flux = u.Quantity(target(energy * u.TeV)).value if callable(target) else energy ** -abs(target)
    weights = np.zeros(len(events))
    weights[known] = flux * energy ** abs(thrown_index)
    if not (np.all(weights >= 0) and 0 < weights.sum() < np.inf):
        raise ValueError("The spectrum must be finite, not negative, and above zero for some event")
    return weights / weights.mean()


def weighted(events: Table, spectrum: Spectrum | None, thrown_index: float | None) -> np.ndarray:
    """The weights for ``spectrum``; without one, the column ``weight``."""
    if spectrum is None:
        return event_weights(events)
    thrown_index = events.meta.get(THROWN_INDEX) if thrown_index is None else thrown_index
    if thrown_index is None:
        raise ValueError(
            "The events do not say which power law was thrown, or mix several. To reweight them, "
            "give thrown_index, or fill the column 'weight' and give no spectrum."
        )
    return spectrum_weights(events, spectrum, thrown_index)


def offset_angle(events: Table) -> u.Quantity:
    """The distance from the pointing of the reconstructed direction, or else of the true one."""
    for name in _OFFSETS:
        if name in events.colnames:
            return values(events, name, u.deg) * u.deg
    kind = "reco" if "reco_alt" in events.colnames else "true"
    names = [f"{prefix}_{axis}" for prefix in (kind, "pointing") for axis in ("az", "alt")]
    if missing := [name for name in names if name not in events.colnames]:
        raise ValueError(f"The events give no offset: add 'offset', or {', '.join(missing)}")
    return separation(events, kind, "pointing")


def in_ranges(events: Table, zenith: u.Quantity | None, offset: u.Quantity | None) -> np.ndarray:
    """Which events lie in both ranges. A range includes its ends."""
    keep = np.ones(len(events), dtype=bool)
    for name, bounds, angle in (("zenith", zenith, zenith_angle), ("offset", offset, offset_angle)):
        if bounds is not None:
            bounds = u.Quantity(bounds)
            if bounds.shape != (2,) or not bounds.unit.is_equivalent(u.deg):
                raise ValueError(f"{name} must be two angles, such as [5, 35] * u.deg: {bounds}")
            keep &= bin_index(np.round(angle(events), 4), bounds) == 0
    return keep
