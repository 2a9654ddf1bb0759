"""The background rate, from simulated cosmic rays."""

from typing import NamedTuple

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.table import QTable
from pyirf.irf import background_2d
from pyirf.utils import cone_solid_angle

from ..reco.binning import bin_index, energy_edges
from .smoothing import smooth_rate

_BINS_PER_DECADE = 10
_OFFSET_STEP = 0.25 * u.deg
_MOST_OFFSET_BINS = 12


class Background(NamedTuple):
    """The arguments of pyirf's writer."""

    rate: u.Quantity
    energy_edges: u.Quantity
    offset_edges: u.Quantity


def background_rate(events: QTable, radius: u.Quantity, min_showers: int) -> Background:
    """The smoothed rate of selected cosmic rays, whose ``weight`` is their number in a second.

    The table ends, at each side, in the last bin from which ``min_showers`` showers lie outward.
    """
    events = events[(events["reco_source_fov_offset"] < radius) & (events["weight"] > 0)]
    energies = pd.Series(events["reco_energy"].to_value(u.TeV))
    showers = np.sort(energies.groupby(np.asarray(events["shower"])).median()) * u.TeV
    if len(showers) < 3 * min_showers:
        raise ValueError(
            f"only {len(showers)} cosmic-ray showers pass the cuts, and a background rate needs "
            f"{3 * min_showers}. Simulate more, loosen the cuts, or leave out the hadrons"
        )
    low, high = showers[min_showers - 1], showers[-min_showers]
    edges = energy_edges(low, max(high, 1.5 * low), _BINS_PER_DECADE)
    n_offsets = int(np.clip(np.ceil(radius / _OFFSET_STEP), 3, _MOST_OFFSET_BINS))
    n_offsets += n_offsets == len(edges) - 1  # gammapy cannot tell the axes of a square table
    offsets = np.linspace(0, radius.to_value(u.deg), n_offsets + 1) * u.deg

    rate = background_2d(events, edges, offsets, 1 * u.s)
    volume = np.outer(np.diff(edges), np.diff(cone_solid_angle(offsets))) * u.s
    exposure = volume.to_value(rate.unit**-1) / _typical_weight(events, edges)[:, None]
    centres = (offsets.value[1:] + offsets.value[:-1]) / 2
    smooth = smooth_rate(rate.value * exposure, exposure, centres**2)
    return Background(smooth * rate.unit, edges, offsets)


def _typical_weight(events: QTable, edges: u.Quantity) -> np.ndarray:
    """The weight that one independent count has in each bin: a power law through the showers'."""
    frame = pd.DataFrame({name: np.asarray(events[name]) for name in ("shower", "weight")})
    frame["bin"] = bin_index(events["reco_energy"], edges)
    showers = frame[frame["bin"] >= 0].groupby(["bin", "shower"])["weight"].sum()
    by_bin = (showers**2).groupby("bin").sum() / showers.groupby("bin").sum()
    degree = min(1, len(by_bin) - 1)
    line = np.polyfit(by_bin.index, np.log(by_bin), degree, w=showers.groupby("bin").size() ** 0.5)
    return np.exp(np.polyval(line, np.arange(len(edges) - 1)))
