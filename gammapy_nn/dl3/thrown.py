"""The table of thrown showers: from ctapipe's run tables, or from what the user states."""

from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.table import QTable, Table
from pyirf.simulations import SimulatedEventsInfo

from ..reco.columns import require, values
from ..reco.io import RunInfo
from ..utils.config import suggest

#: pyirf's name for each quantity: ctapipe's name, and the unit.
FIELDS = {
    "n_showers": ("n_showers", None),
    "energy_min": ("energy_range_min", u.TeV),
    "energy_max": ("energy_range_max", u.TeV),
    "spectral_index": ("spectral_index", None),
    "max_impact": ("max_scatter_range", u.m),
    "viewcone_min": ("min_viewcone_radius", u.deg),
    "viewcone_max": ("max_viewcone_radius", u.deg),
}


def thrown_table(
    events: Table, thrown: RunInfo | SimulatedEventsInfo | Mapping[str, Any] | None
) -> tuple[QTable, np.ndarray]:
    """A row for each run with `FIELDS` and ``cos_min``, ``cos_max``; and each event's row."""
    cosine = np.sin(values(events, "pointing_alt", u.rad))
    if not np.isfinite(cosine).any():
        raise ValueError("There is no simulated event with a pointing")
    if isinstance(thrown, SimulatedEventsInfo):
        thrown = {name: getattr(thrown, name) for name in FIELDS}
    if isinstance(thrown, Mapping):
        table, rows = _stated(thrown), np.zeros(len(events), dtype=int)
        table["cos_min"], table["cos_max"] = np.nanmin(cosine), np.nanmax(cosine)
    elif thrown is None or not thrown.simulation:
        raise ValueError(
            "The thrown-shower information is missing. Give 'thrown', with "
            + ", ".join(name for name in FIELDS if name != "viewcone_min")
        )
    else:
        table, rows = _recorded(events, thrown)
    # pyirf's integral of the spectrum divides by index + 1.
    index = -np.abs(table["spectral_index"])
    table["spectral_index"] = np.where(np.isclose(index, -1), -1 - 1e-6, index)
    _check(table, rows, values(events, "true_energy", u.TeV) * u.TeV)
    return table, rows


def _stated(thrown: Mapping[str, Any]) -> QTable:
    for name in thrown:
        if name not in FIELDS:
            raise ValueError(f"'thrown' has the unknown key {name!r}: {suggest(name, FIELDS)}")
    stated, table = {"viewcone_min": 0 * u.deg, **thrown}, QTable()
    for name, (_, unit) in FIELDS.items():
        if name not in stated:
            raise ValueError(f"The thrown-shower information lacks {name!r}")
        try:
            number = float(u.Quantity(stated[name]).to_value(unit or u.one))
        except (TypeError, ValueError):
            kind = f"a number with a unit such as {unit}" if unit else "a plain number"
            raise ValueError(f"The thrown {name} must be {kind}, not {stated[name]!r}") from None
        table[name] = np.array([number]) * (unit or 1)
    return table


def _recorded(events: Table, info: RunInfo) -> tuple[QTable, np.ndarray]:
    runs: Any = info.simulation
    needed = [
        *(name for name, _ in FIELDS.values()),
        "obs_id",
        "shower_reuse",
        "min_alt",
        "max_alt",
    ]
    if missing := [name for name in needed if name not in runs.colnames]:
        raise ValueError(f"The thrown-shower information lacks {', '.join(missing)}")
    table = QTable(
        {k: values(runs, name, unit) * (unit or 1) for k, (name, unit) in FIELDS.items()}
    )
    table["n_showers"] *= values(runs, "shower_reuse")
    table["cos_min"], table["cos_max"] = (
        np.sin(values(runs, name, u.rad)) for name in ("min_alt", "max_alt")
    )
    ids = pd.Index(np.asarray(runs["obs_id"], dtype=np.int64))
    if not ids.is_unique:
        raise ValueError(f"The simulated run {ids[ids.duplicated()][0]} is listed twice")
    if info.shower_distribution and "n_entries" in info.shower_distribution.colnames:
        # A job that stopped early threw fewer showers than its settings say.
        for histogram in info.shower_distribution["obs_id", "n_entries"]:
            if histogram["n_entries"] > 0 and histogram["obs_id"] in ids:
                table["n_showers"][ids.get_loc(histogram["obs_id"])] = histogram["n_entries"]
    require(events, ["obs_id"])
    rows = ids.get_indexer(np.asarray(events["obs_id"], dtype=np.int64))
    if np.any(rows < 0):
        raise ValueError(
            f"The thrown-shower information of run {events['obs_id'][rows.argmin()]} is missing"
        )
    return table, rows


def _check(table: QTable, rows: np.ndarray, energy: u.Quantity) -> None:
    for name in table.colnames:
        if not np.isfinite(table[name]).all():
            raise ValueError(f"The thrown-shower information has no value for {name}")
    low, high = table["energy_min"], table["energy_max"]
    cone = table["viewcone_min"], table["viewcone_max"]
    faults = {
        "energy_min must be positive and below energy_max": (low <= 0) | (low >= high),
        "max_impact must be positive": table["max_impact"] <= 0,
        "viewcone_min must lie from 0 to viewcone_max": (cone[0] < 0) | (cone[0] > cone[1]),
        "the spectrum must fall at least as 1/E": table["spectral_index"] > -1,
        "there are more events than n_showers, which must count each reuse": (
            np.bincount(rows, minlength=len(table)) > table["n_showers"]
        ),
        "events lie outside the thrown energies": (
            (energy < 0.999 * low[rows]) | (energy > 1.001 * high[rows])
        ),
    }
    for fault, found in faults.items():
        if np.any(found):
            raise ValueError(f"The thrown-shower information cannot be used: {fault}")
