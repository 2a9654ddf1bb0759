"""Checks of the two training samples, before any work on them."""

import logging

import numpy as np
from astropy.table import Table

from ..columns import event_weights, require, values
from ..features import ZenithRange
from ..splits import N_FOLDS, has_ids, shower_ids

log = logging.getLogger(__name__)

MIN_SHOWERS = 2 * N_FOLDS
_FIRST_NUCLEUS = 100  # ctapipe numbers a gamma 0, and a nucleus 100 A + Z


def weighted_rows(name: str, events: Table) -> Table:
    """The events whose weight is above zero, if there are enough of them and of the right kind."""
    require(events, [])
    if len(events) == 0:
        raise ValueError(
            f"The training set has one class only: the table of {name} is empty. "
            "A classifier needs gammas and hadrons."
        )
    try:
        counted = event_weights(events) > 0
    except ValueError as error:
        raise ValueError(f"Cannot use the {name}: {error}") from None
    if not counted.any():
        raise ValueError(f"The training set has one class only: all {name} have the weight 0")
    if "true_shower_primary_id" in events.colnames:
        primary = values(events, "true_shower_primary_id")
        if name == "gammas" and np.any(primary >= _FIRST_NUCLEUS):
            raise ValueError(
                "The gammas hold protons or nuclei, by 'true_shower_primary_id'. "
                "Give the gammas first, and the hadrons second."
            )
        if name == "hadrons" and np.all(primary == 0):
            raise ValueError(
                "The training set has one class only: by 'true_shower_primary_id', which is 0 "
                "for a gamma, the hadrons are gammas too"
            )
    events = events if counted.all() else events[counted]
    check_showers(name, events, len(np.unique(shower_ids(events))))
    return events


def shared_zenith_range(gammas: Table, hadrons: Table, named: bool) -> ZenithRange:
    """The zenith angles of both classes. Elsewhere a score follows the angle, not the particle.

    Classes with no angle in common are an error; with ``named`` features, a warning.
    """
    ours, theirs = (ZenithRange.from_training([table]) for table in (gammas, hadrons))
    cosines = np.array([[x.cos_max, x.cos_min] for x in (ours, theirs)], dtype=float)
    covered = (
        "The gammas cover zenith angles of {:.0f} to {:.0f} deg, the hadrons {:.0f} to {:.0f} deg"
    )
    covered = covered.format(*np.degrees(np.arccos(cosines)).ravel())
    shared = ours.overlap(theirs)
    if shared is None:
        message = f"{covered}. The score would follow the angle: give both the same range."
        if not named:
            raise ValueError(message)
        log.warning(message)
        return ZenithRange.from_training([gammas, hadrons])
    if np.any(np.abs(cosines[0] - cosines[1]) > ours.margin):
        log.warning("%s. Events beyond the angles that both cover will be invalid.", covered)
    return shared


def check_showers(name: str, events: Table, n_showers: int) -> None:
    """Refuse a class with too few showers to hold some out."""
    if n_showers < MIN_SHOWERS:
        hint = " A column 'shower_id' tells showers apart." if has_ids(events) else ""
        raise ValueError(
            f"The {name} have {n_showers} usable showers, and training needs {MIN_SHOWERS}.{hint}"
        )
