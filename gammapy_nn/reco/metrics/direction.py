"""The angular resolution: the radius around the true direction that holds most of the events."""

import astropy.units as u
import numpy as np
from astropy.table import Table

from ..binning import Binning
from ..columns import event_weights, separation
from ..splits import shower_ids
from ..statistics import weighted_quantile
from .scores import Scores

CONTAINMENT = 0.68


def theta(events: Table) -> np.ndarray:
    """The angle between each event's true and reconstructed direction, in degrees."""
    return separation(events, "true", "reco").to_value(u.deg)


def containment_radius(
    events: Table, share: float = CONTAINMENT, min_events: int = 1
) -> tuple[float, float]:
    """The `theta` in degrees within which ``share`` of the weight lies, and its error.

    The error follows from the spread of the share within that radius, shower by shower. Both are
    NaN if fewer than ``min_events`` have a weight.
    """
    angle, weights = theta(events), event_weights(events)
    if np.count_nonzero(weights) < min_events:
        return np.nan, np.nan
    radius = float(weighted_quantile(angle, share, weights))
    if np.isnan(radius):  # too many events lack a direction
        return np.nan, np.nan
    sample = Scores.from_arrays("gammas", angle, weights, shower_ids(events))
    spread = np.sqrt(sample.variance(sample.mean(sample.score <= radius)[1]))
    low, high = weighted_quantile(angle, [share - spread, share + spread], weights)
    return radius, (high - low) / 2


def angular_resolution(
    events: Table, binning: Binning, share: float = CONTAINMENT, min_events: int = 1
) -> tuple[u.Quantity, u.Quantity]:
    """The `containment_radius` of each bin, and its error."""
    parts = (events[rows] for rows in binning.rows(binning.index(events)))
    radius, error = np.transpose([containment_radius(part, share, min_events) for part in parts])
    return radius * u.deg, error * u.deg
