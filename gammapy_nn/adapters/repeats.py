"""Refuse data that hold the same events twice.

An id alone does not tell. Time slices and event classes of one run share it, as do runs of two
instruments and most simulations, and all of these are independent.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from gammapy.data import GTI, EventList, Observation
from gammapy.datasets import MapDataset

from .energy_bins import log_edges, overlaps
from .exclusion import pixel_index
from .field import Field
from .pointing import run_column

N_MARKS = 256
"""Events that stand for a run. Two runs that share 2% of their events share one of these."""

BEYOND_CHANCE = 10
"""Maps with so many counts are not equal by chance."""

REPEATED_STRETCH = 50
"""An event list holds a run twice if so many events in a row are each repeated."""

SLACK = 1e-3 / 86400
"""Intervals that overlap by less than this, in days, only touch."""

UNREADABLE = (OSError, EOFError, KeyError, IndexError, TypeError, ValueError)
"""What a damaged file raises. The reduction that follows names the file and the cause."""


def check_distinct_runs(observations: Sequence[Observation]) -> None:
    """Refuse observations that share events. Only those that overlap in time are read."""
    spans = {}
    for i, observation in enumerate(observations):
        with suppress(*UNREADABLE):
            spans[i] = _spans(observation.gti)
    for group in _simultaneous(spans):
        seen: dict[bytes, Observation] = {}
        for observation in (observations[i] for i in group):
            marks = []
            with suppress(*UNREADABLE):
                marks = _marks(observation)
            if other := next((seen[mark] for mark in marks if mark in seen), None):
                alias = (
                    "" if other.obs_id == observation.obs_id else f" as run {observation.obs_id}"
                )
                raise ValueError(
                    f"Run {other.obs_id} is given twice{alias}, in whole or in part, and its "
                    "events would count twice."
                )
            seen |= dict.fromkeys(marks, observation)


def check_distinct_datasets(datasets: Sequence[MapDataset]) -> None:
    """Refuse datasets that would fit the same events twice."""
    datasets = [dataset for dataset in datasets if dataset.counts is not None]
    if len(datasets) < 2:
        return
    for one, two in (*_copies(datasets), *_sharing_a_run(datasets)):
        if _share_bins(one, two):
            raise ValueError(
                f"The datasets {one.name!r} and {two.name!r} hold the same run, and its events "
                "would count twice."
            )


def check_distinct_events(events: EventList) -> None:
    """Refuse an event list into which a run was stacked twice."""
    if "TIME" not in events.table.colnames or len(events.table) < 2 * REPEATED_STRETCH:
        return
    seconds, energy = _seconds(events), events.energy.value
    order = np.lexsort((energy, seconds))
    first = np.append(True, (np.diff(seconds[order]) != 0) | (np.diff(energy[order]) != 0))
    repeated = np.diff(np.append(np.flatnonzero(first), len(first))) > 1
    gaps = np.diff(np.flatnonzero(np.concatenate([[True], ~repeated, [True]])))
    if gaps.max() > REPEATED_STRETCH and np.ptp(seconds) > 0:
        raise ValueError(
            f"The event list holds a run twice: {repeated.sum():,} of its events are repeated."
        )


def _spans(gti: GTI | None) -> np.ndarray:
    """Start and stop of each interval as MJD. Without any, all times."""
    if gti is None or not len(gti.table):
        return np.array([[-np.inf, np.inf]])
    return np.column_stack([gti.time_start.tt.mjd, gti.time_stop.tt.mjd])


def _simultaneous(spans: dict[int, np.ndarray]) -> Iterator[list[int]]:
    """The groups of two or more keys that are linked by overlapping ``spans``."""
    group: dict[int, None] = {}
    end = -np.inf
    for start, stop, key in sorted((*span, key) for key, own in spans.items() for span in own):
        if start > end - SLACK:
            if len(group) > 1:
                yield list(group)
            group = {}
        group[key], end = None, max(end, stop)
    if len(group) > 1:
        yield list(group)


def _seconds(events: EventList) -> np.ndarray:
    """Of each event, since the start of MJD 51544, to about 100 ns."""
    time = events.time.tt
    return np.asarray((time.jd1 - 2451544.5) * 86400 + time.jd2 * 86400)


def _marks(observation: Observation) -> list[bytes]:
    """A sample of the events, chosen by their values so that every copy of a run gives the same.

    The direction and energy of an event mark it under any id. With the id, its time marks it in
    another reconstruction too.
    """
    events = observation.events
    if events is None:
        return []
    columns = (events.table["RA"], events.table["DEC"], events.energy.to_value("TeV"))
    values = np.column_stack([np.asarray(column, np.float32) for column in columns])
    values = values[np.isfinite(values).all(1)]
    marks = [row.tobytes() for row in values[_sample(values.view(np.uint32).sum(1, np.uint64))]]
    if "TIME" in events.table.colnames:
        times, label = np.unique(_seconds(events)), str(observation.obs_id).encode()
        marks += [label + b"@" + time.tobytes() for time in times[_sample(times.view(np.uint64))]]
    return marks


def _sample(bits: np.ndarray) -> np.ndarray:
    """Where the `N_MARKS` least are, after Knuth's multiplicative hash has shuffled them."""
    return np.argsort(bits * np.uint64(0x9E3779B97F4A7C15))[:N_MARKS]


def _copies(datasets: Sequence[MapDataset]) -> Iterator[tuple[MapDataset, MapDataset]]:
    """Pairs with the same counts. Expected counts, which are no integers, may well be equal."""
    seen: dict[bytes | int, list[MapDataset]] = {}
    for dataset in datasets:
        counts = np.nan_to_num(dataset.counts.data).astype(np.float32)
        telling = counts.sum() >= BEYOND_CHANCE and (counts == counts.round()).all()
        key = hashlib.sha256(counts.tobytes()).digest() if telling else id(dataset)
        yield from ((other, dataset) for other in seen.setdefault(key, []))
        seen[key].append(dataset)


def _sharing_a_run(datasets: Sequence[MapDataset]) -> Iterator[tuple[MapDataset, MapDataset]]:
    """Pairs that hold one run at one time, and whose counts cannot tell that.

    They differ in their geometry, their times or the other runs that they hold.
    """
    by_run: dict[tuple, dict[int, np.ndarray]] = {}
    for i, dataset in enumerate(datasets):
        kinds = np.unique(np.ravel(dataset.meta.event_type or "").astype(str))
        names = (run_column(dataset, name).astype(str) for name in ("TELESCOP", "OBS_ID"))
        pointings = (run_column(dataset, name).round(4) for name in ("RA_PNT", "DEC_PNT"))
        times = _spans(dataset.gti)
        for run in zip(*names, *pointings, strict=False):
            by_run.setdefault((*run, *kinds), {})[i] = times
    for spans in by_run.values():
        for group in _simultaneous(spans):
            unlike: list[int] = []
            for i in group:
                others = [k for k in unlike if not _alike(datasets[k], datasets[i])]
                yield from (
                    (datasets[k], datasets[i]) for k in others if _overlap(spans[k], spans[i])
                )
                if len(others) == len(unlike):
                    unlike.append(i)


def _alike(one: MapDataset, two: MapDataset) -> bool:
    return (
        one.counts.geom == two.counts.geom
        and np.array_equal(_spans(one.gti), _spans(two.gti))
        and np.array_equal(run_column(one, "OBS_ID"), run_column(two, "OBS_ID"))
    )


def _overlap(one: np.ndarray, two: np.ndarray) -> bool:
    return any(_simultaneous({0: one, 1: two}))


def _share_bins(one: MapDataset, two: MapDataset) -> bool:
    """Whether some place and energy is fitted in both."""
    first, second = Field.of(one), Field.of(two)
    _, mine, theirs = np.intersect1d(
        pixel_index(second.geom, first.directions), second.pixels, return_indices=True
    )
    common = np.ones((len(first.mask), len(second.mask)), bool)
    if all(f.axis is not None and f.axis.unit.is_equivalent("TeV") for f in (first, second)):
        common = overlaps(log_edges(first.axis), log_edges(second.axis))
    return bool((first.mask[:, mine] & (common @ second.mask[:, theirs])).any())
