"""The energies at which a simulation supports its response functions."""

from collections.abc import Mapping
from typing import NamedTuple

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.io import fits
from astropy.table import QTable
from gammapy.maps import MapAxis

from ..reco.binning import bin_index
from .cuts import Cuts
from .irfs import to_gammapy
from .monte_carlo import MonteCarlo

#: The photon index of the source that tests the response.
TEST_INDEX = 2.5
#: The largest share of a safe bin's events that may come from poorly simulated true energies.
MOST_DOUBTFUL = 0.2
#: How far the folded response may miss the simulated counts, beyond twice their error.
TOLERANCE = 0.05


class Binned(NamedTuple):
    """Selected gamma rays, their edges of true energy and offset, and the thrown per m2 in each."""

    events: QTable
    energy: u.Quantity
    offsets: u.Quantity
    thrown: np.ndarray


def safe_energy_range(
    gammas: MonteCarlo,
    binned: Binned,
    hdus: Mapping[str, fits.BinTableHDU],
    cuts: Cuts,
    min_showers: int,
) -> u.Quantity:
    """The widest range of reconstructed energy whose bins have cuts and pass three tests.

    The bin of true energy holds enough showers. Few of the events come from bins that do not,
    or from the outermost ones, beyond which nothing was thrown. And a power law, folded by gammapy,
    gives the counts that the simulated events give.
    """
    events, edges, offsets, _ = binned
    enough = _has_enough(binned, min_showers)
    events = events[bin_index(events["true_source_fov_offset"], offsets) == 0]
    true, reco = (bin_index(events[name], edges) for name in ("true_energy", "reco_energy"))
    solid_angle = 1 if gammas.view_cone == 0 else gammas.solid_angle(*offsets[:2])
    unit = u.Unit("m-2 s-1 TeV-1") / solid_angle
    rates = gammas.rates(events, lambda energy: energy.to_value(u.TeV) ** -TEST_INDEX * unit).value

    trusted = np.r_[False, enough[1:-1], False][: len(enough)]
    frame = pd.DataFrame({"bin": reco, "shower": events["shower"], "rate": rates})
    frame["doubtful"] = rates * ~trusted[true]
    showers = frame.groupby(["bin", "shower"]).sum()
    sums = showers.assign(square=showers["rate"] ** 2).groupby("bin").sum()
    rate, doubtful, square = sums.reindex(range(len(enough)), fill_value=0).to_numpy().T
    miss = np.abs(_folded(hdus, edges, offsets[:2].mean()) - rate)
    safe = trusted & cuts.covers(edges) & (rate > 0) & (doubtful <= MOST_DOUBTFUL * rate)
    safe &= miss <= TOLERANCE * rate + 2 * np.sqrt(square)
    if not safe.any():
        raise ValueError(
            f"no energy bin has enough gamma-ray showers ({len(np.unique(events['shower']))} pass "
            f"the cuts within {offsets[1]:.2g} of the pointing, and a bin needs {min_showers})"
        )
    starts, stops = np.flatnonzero(np.diff(np.r_[False, safe, False])).reshape(-1, 2).T
    widest = np.argmax(stops - starts)
    return edges[[starts[widest], stops[widest]]]


def _has_enough(binned: Binned, min_showers: int) -> np.ndarray:
    """Which true energies have enough showers in the first ring, and enough thrown in the others.

    An outer ring may be empty because the camera ends there: that is a measurement.
    """
    events = binned.events[np.unique(binned.events["shower"], return_index=True)[1]]
    counts = np.histogram2d(
        events["true_energy"].value,
        events["true_source_fov_offset"].value,
        [binned.energy.value, binned.offsets.value],
    )[0]
    thrown = binned.thrown
    could_hold = counts[:, :1] * thrown >= min_showers * thrown[:, :1]
    return (counts[:, 0] >= min_showers) & np.all(could_hold | (counts >= min_showers), axis=1)


def _folded(
    hdus: Mapping[str, fits.BinTableHDU], edges: u.Quantity, offset: u.Quantity
) -> np.ndarray:
    """The test source's rate in bins of reconstructed energy, as gammapy predicts it."""
    aeff, edisp = (to_gammapy(kind, hdus[kind]) for kind in ("aeff", "edisp"))
    true = MapAxis.from_energy_edges(edges, name="energy_true").upsample(4)
    flux = np.diff(true.edges.to_value(u.TeV) ** (1 - TEST_INDEX)) / (1 - TEST_INDEX)
    area = aeff.evaluate(energy_true=true.center, offset=offset).to_value("m2")
    kernel = edisp.to_edisp_kernel(offset, true, MapAxis.from_energy_edges(edges))
    return (flux * area) @ kernel.pdf_matrix
