"""Checks on the runs of one export, taken together."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from ..reco.io import check_same_models
from .dl2 import TooFewEvents
from .repeats import Recorded, find_shared_events
from .runs import MIN_EVENTS, Run

log = logging.getLogger(__name__)


def leave_out(faults: Sequence[str], n_left: int) -> None:
    """Warn of the runs that cannot be used, or raise an error if no other is left."""
    if faults and not n_left:
        raise TooFewEvents("No run is left:\n" + "\n".join(faults))
    for fault in faults:
        log.warning("%s. It is left out.", fault)


def check_distinct(runs: Sequence[Run]) -> None:
    """Refuse runs that have the same id, or the same events."""
    ids, counts = np.unique([run.obs_id for run in runs], return_counts=True)
    if np.any(counts > 1):
        raise ValueError(f"Run {ids[counts.argmax()]} is given twice, or two runs have that id")
    if names := find_shared_events([Recorded(run.label, run.events, run.seconds) for run in runs]):
        raise ValueError(f"A run is given twice: {' and '.join(names)} hold the same events")


def runs_to_export(runs: Iterable[Run]) -> list[Run]:
    """`with_enough_events`, for runs that have not been checked to be distinct."""
    runs = list(runs)
    if not runs:
        raise ValueError("No run is given")
    check_distinct(runs)
    return with_enough_events(runs)


def with_enough_events(runs: Sequence[Run]) -> list[Run]:
    """The runs that have enough events, checked to be from the same models."""
    kept = [run for run in runs if len(run.events) >= MIN_EVENTS]
    faults = [
        f"Run {run.obs_id}: it has too few events ({len(run.events)}, and needs {MIN_EVENTS})"
        for run in runs
        if len(run.events) < MIN_EVENTS
    ]
    leave_out(faults, len(kept))
    check_same_models({run.label: run.events for run in kept})
    return kept
