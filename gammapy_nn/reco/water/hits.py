"""The array's layout, and the hits of each event."""

from dataclasses import dataclass
from typing import Self

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.table import Column, Table

from ..columns import require, unit_of, values

HIT_COLUMNS = ("hit_pmt_id", "hit_charge", "hit_time")


@dataclass(frozen=True)
class Layout:
    """The PMTs of an array, sorted by id.

    Attributes
    ----------
    pmt_id, tank : array of int
        Tanks are numbered from 0, among those with a working PMT.
    xyz : array, shape (n_pmts, 3)
        In m from ``center``.
    is_working : array of bool
    center : array, shape (3,)
        The mean position of all PMTs, in m.
    """

    pmt_id: np.ndarray
    tank: np.ndarray
    xyz: np.ndarray
    is_working: np.ndarray
    center: np.ndarray

    @classmethod
    def from_table(cls, pmts: Table) -> Self:
        """From ``pmt_id``, ``tank_id``, ``x``, ``y`` and, if present, ``z`` and ``is_working``."""
        require(pmts, ["pmt_id", "tank_id", "x", "y"])
        pmts = pmts[np.argsort(pmts["pmt_id"])]
        ids = values(pmts, "pmt_id")
        if not np.all(ids == np.round(ids)) or np.any(np.diff(ids) == 0):
            raise ValueError("Each PMT needs its own whole number as 'pmt_id'")
        xyz = np.zeros((len(pmts), 3))
        for j, name in enumerate("xyz"):
            if name in pmts.colnames:
                xyz[:, j] = values(pmts, name, u.m)
        if not np.isfinite(xyz).all():
            raise ValueError("The positions of the PMTs must be finite")
        working = np.ones(len(pmts), bool)
        if "is_working" in pmts.colnames:
            working = values(pmts, "is_working") > 0
        tank = np.full(len(pmts), -1)
        tanks, tank[working] = np.unique(np.asarray(pmts["tank_id"])[working], return_inverse=True)
        if len(tanks) < 4:
            raise ValueError(f"A shower fit needs four or more working tanks, not {len(tanks)}")
        center = xyz.mean(axis=0)
        return cls(ids.astype(np.int64), tank, xyz - center, working, center)

    def rows(self, pmt_id: np.ndarray) -> np.ndarray:
        """The place of each id in this layout."""
        rows = np.searchsorted(self.pmt_id[:-1], pmt_id)
        if (unknown := self.pmt_id[rows] != pmt_id).any():
            raise ValueError(f"The PMT {pmt_id[unknown][0]} has a hit, but is not in the array")
        return rows


def attach_hits(events: Table, hits: Table) -> Table:
    """``events`` with each one's hits, as arrays in ``hit_pmt_id``, ``hit_charge``, ``hit_time``.

    Parameters
    ----------
    events : `~astropy.table.Table`
        A row for each event, with ``event_id`` and, for several runs, ``obs_id``.
    hits : `~astropy.table.Table`
        A row for each hit, in any order: the same ids, ``pmt_id``, ``charge`` in photoelectrons,
        and ``time`` with a unit, from any zero near the event. Hits of other events are ignored.

    Returns
    -------
    events : `~astropy.table.Table`
        The same rows, for `hit_features` and `WaterReconstructor`.

    Examples
    --------
    ::

        sample = TankSample.read("tank_gammas.fits")
        events = attach_hits(sample.events, sample.hits)
    """
    keys = ["obs_id", "event_id"] if "obs_id" in events.colnames else ["event_id"]
    require(events, keys)
    require(hits, [*keys, "pmt_id", "charge", "time"])
    ours, theirs = ([np.asarray(t[key], dtype=np.int64) for key in keys] for t in (events, hits))
    index = pd.MultiIndex.from_arrays(ours)
    if index.has_duplicates:
        raise ValueError(f"The event {index[index.duplicated()][0]} is in the table twice")
    # Hits mostly come event by event: look up each stretch once.
    starts = np.ones(len(hits), bool)
    starts[1:] = np.any([key[1:] != key[:-1] for key in theirs], axis=0)
    found = index.get_indexer(pd.MultiIndex.from_arrays([key[starts] for key in theirs]))
    owner = found[np.cumsum(starts) - 1]
    order = np.argsort(owner, kind="stable")
    bounds = np.searchsorted(owner[order], np.arange(len(events) + 1))
    flat = (
        np.asarray(hits["pmt_id"], dtype=np.int32),
        values(hits, "charge", unit_of(hits, "charge")).astype(np.float32),
        values(hits, "time", u.ns),
    )
    events = Table(events, copy=False)
    for name, data, unit in zip(HIT_COLUMNS, flat, (None, None, u.ns), strict=True):
        column, data = np.empty(len(events), object), data[order]
        for i in range(len(events)):
            column[i] = data[bounds[i] : bounds[i + 1]]
        events[name] = Column(column, unit=unit)
    return events


def flat_hits(events: Table, layout: Layout) -> tuple[np.ndarray, ...]:
    """The usable hits of all events: where each event's begin, and their PMT, charge and time.

    An event's hits come brightest first, so that no result depends on their order. Of several
    hits in one PMT only the brightest is kept.
    """
    if not set(HIT_COLUMNS) & set(events.colnames):
        raise ValueError("The events hold no hits: use attach_hits or read_tank_events")
    require(events, HIT_COLUMNS)
    lengths = np.array([[len(x) for x in events[name]] for name in HIT_COLUMNS], dtype=int)
    if np.any(lengths != lengths[0]):
        raise ValueError(f"The columns {', '.join(HIT_COLUMNS)} differ in length within an event")
    pmt_id, charge, time = (np.concatenate([[], *events[name]]) for name in HIT_COLUMNS)
    time = time * (unit_of(events, "hit_time") or u.ns).to(u.ns)
    owner, pmt = np.repeat(np.arange(len(events)), lengths[0]), layout.rows(pmt_id)
    usable = np.flatnonzero(
        np.isfinite(charge) & (charge > 0) & np.isfinite(time) & layout.is_working[pmt]
    )
    order = usable[np.lexsort((time[usable], pmt[usable], -charge[usable], owner[usable]))]
    first = np.unique(owner[order] * len(layout.pmt_id) + pmt[order], return_index=True)[1]
    order = order[np.sort(first)]
    bounds = np.searchsorted(owner[order], np.arange(len(events) + 1))
    return bounds, pmt[order], charge[order], time[order]
