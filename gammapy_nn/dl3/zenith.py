"""Simulations divided into bins of the pointing's zenith angle."""

from collections.abc import Iterator, Sequence

import astropy.units as u
import numpy as np

from ..reco.binning import bin_index
from ..reco.features import ZenithRange
from .irfs import cosine_distance, zenith_text
from .monte_carlo import MonteCarlo
from .thrown import DISTRIBUTIONS, SAME_COSINE, pointing_cosines

#: The widest default zenith bin, in the cosine.
ZENITH_STEP = 0.05


def zenith_range(sample: MonteCarlo) -> ZenithRange:
    """The zenith angles at which the showers were thrown."""
    return ZenithRange(float(sample.thrown["cos_min"].min()), float(sample.thrown["cos_max"].max()))


def divided(sample: MonteCarlo, edges: Sequence[u.Quantity] | None, name: str) -> MonteCarlo:
    """The sample, with each run whose pointing varies over several zenith bins cut into pieces.

    Each piece has the events that point into it, and its share of the thrown showers.
    """
    thrown = sample.thrown
    bounds = [_bounds(low, high, edges) for low, high in thrown.iterrows("cos_min", "cos_max")]
    if all(len(own) == 2 for own in bounds):
        return sample
    old_row, cosine = np.asarray(sample.events["thrown_row"]), pointing_cosines(sample.events)
    pieces = thrown[np.repeat(np.arange(len(thrown)), [len(own) - 1 for own in bounds])]
    new_row, first = np.empty(len(old_row), dtype=int), 0
    for row, own in enumerate(bounds):
        rows, mine = slice(first, first + len(own) - 1), old_row == row
        pieces["cos_min"][rows], pieces["cos_max"][rows] = own[:-1], own[1:]
        pieces["n_showers"][rows] *= _shares(own, thrown["zenith_distribution"][row], name)
        new_row[mine] = first + np.searchsorted(own[1:-1], cosine[mine])
        first = rows.stop
    return sample.with_runs(pieces, new_row)


def _bounds(low: float, high: float, edges: Sequence[u.Quantity] | None) -> np.ndarray:
    """The rising cosines at which a run's pieces begin and end."""
    if edges is None:
        return np.linspace(low, high, max(int(np.ceil((high - low) / ZENITH_STEP)), 1) + 1)
    inner = np.cos(u.Quantity(edges)).value[::-1]
    margin = SAME_COSINE / 2
    return np.r_[low, inner[(inner > low + margin) & (inner < high - margin)], high]


def _shares(bounds: np.ndarray, distribution: str, name: str) -> np.ndarray:
    if len(bounds) == 2:
        return np.ones(1)
    if not distribution:
        raise ValueError(
            f"The pointing of the {name} varies from event to event, over the zenith angles "
            f"{zenith_text(ZenithRange(bounds[0], bounds[-1]))}, and nothing tells how many "
            "showers were thrown in each zenith bin. Add zenith_min, zenith_max and "
            f"zenith_distribution ({', '.join(DISTRIBUTIONS)}) to 'thrown', or give a file for "
            "each zenith angle"
        )
    below = DISTRIBUTIONS[distribution](bounds)
    return np.diff(below) / (below[-1] - below[0])


def _middles(sample: MonteCarlo) -> np.ndarray:
    return np.asarray(sample.thrown["cos_min"] + sample.thrown["cos_max"]) / 2


def zenith_bins(gammas: MonteCarlo, edges: Sequence[u.Quantity] | None) -> Iterator[MonteCarlo]:
    """The runs of a `divided` sample in each bin, by rising zenith angle."""
    if edges is None:
        low, high = np.asarray(gammas.thrown["cos_min"]), np.asarray(gammas.thrown["cos_max"])
        index = np.full(len(low), -1)
        while (left := index < 0).any():
            top = high[left].max()
            index[left & ((low > top - ZENITH_STEP) | (high == top))] = index.max() + 1
    else:
        angle = np.rad2deg(np.arccos(_middles(gammas))).round(3) * u.deg
        index = bin_index(angle, u.Quantity(edges))
    for number in np.unique(index[index >= 0]):
        yield gammas.select_runs(index == number)


def nearest_runs(hadrons: MonteCarlo, zenith: ZenithRange) -> MonteCarlo:
    """The runs within the gamma rays' zenith angles, or else the nearest."""
    distance = cosine_distance(zenith, _middles(hadrons))
    if distance.min() > zenith.margin:
        raise ValueError("no cosmic rays were simulated near it")
    return hadrons.select_runs(distance <= distance.min() + SAME_COSINE)
