"""The files of lstchain, magic-cta-pipe and FACT as event tables, each by its `Layout`."""

import logging
import re
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import astropy.units as u
import h5py
import numpy as np
import pandas as pd
from astropy.table import Column, Table, vstack

from .. import frames
from ..columns import kinds_in, values
from ..sky import to_horizon
from ..splits import hash_columns
from .chain_runs import observed_runs, simulated_runs, telescope_table
from .hdf5 import Hdf5Source, column_names
from .layouts import LAYOUTS, Layout
from .telescopes import camera_to_sky, event_index
from .translation import found_in, lacking, translated

log = logging.getLogger(__name__)

_POINTING = ("pointing_alt", "pointing_az")
_IMAGE = tuple(f"hillas_{name}" for name in ("intensity", "x", "y", "length", "width", "psi"))
#: Columns that make sense only together.
_PAIRS = (("reco_alt", "reco_az"), ("reco_x", "reco_y"), ("reco_ra", "reco_dec"))
#: These tell events apart. Simulations of several pointings share their ids.
_EVENT_KEYS = ("obs_id", "event_id", "true_alt", "true_az")
_SURVEY_BYTES = 2**25


def recognise(h5: h5py.File) -> tuple[Layout, str] | None:
    """The layout of the file and the place of its events, if it is one of `LAYOUTS`."""
    for layout in LAYOUTS:
        for key in layout.keys:
            if key in h5 and any(set(sign) <= set(column_names(h5[key])) for sign in layout.signs):
                return layout, key
    return None


class ChainSource:
    """A row for each event, with our columns. Those of the file stay, as plain numbers.

    The columns ``given`` need no source in the file: the user names one. With ``in_memory``, the
    rows are kept from the search for the runs until the first `read`.
    """

    def __init__(
        self,
        path: Path,
        layout: Layout,
        key: str,
        given: Collection[str],
        in_memory: bool,
        stack: ExitStack,
    ) -> None:
        self._path, self._layout, self._table = path, layout, Hdf5Source(path, key, stack)
        names = self._table.read(0, 0).colnames
        self._simulated = "true_energy" in [*found_in(layout.simulated, names), *given]
        self._columns = {**layout.events, **(layout.simulated if self._simulated else layout.real)}
        self._sources = found_in(self._columns, names)
        self._image_sources = found_in(layout.images, names)
        if not {"hillas_x", "hillas_y", "hillas_length", "hillas_width"} & set(self._image_sources):
            self._image_sources = {}  # results alone
        self._run_number: int | None = None
        self._check_columns(given)
        self._survey(given, in_memory, "tel_id" in names)
        self._telescopes = telescope_table(path, layout, self._tel_ids)
        self.row_bytes = (self._table.row_bytes + 400) * len(self._tel_ids)
        for source in self._sources.values():
            if source.caveat:
                log.warning("Reading %s %s.", path, source.caveat)

    def __len__(self) -> int:
        return self._length

    def _check_columns(self, given: Collection[str]) -> None:
        layout, needed = self._layout, ["obs_id", "event_id"]
        if self._simulated:
            needed += ["true_alt", "true_az"]
        elif "time" not in [*self._sources, *given]:  # it may be meant as either
            needed += ["time", "true_energy"]
        if "reco_ra" not in self._sources or self._image_sources:  # else the runs give the pointing
            needed += _POINTING
        needed += [name for pair in _PAIRS if set(pair) & set(self._sources) for name in pair]
        missing = [name for name in needed if name not in [*self._sources, *given]]
        if self._image_sources:
            missing += [name for name in _IMAGE if name not in self._image_sources]
        if missing:
            known = {**layout.simulated, **self._columns, **layout.images}
            raise lacking(layout.name, known, missing)

    def _survey(self, given: Collection[str], in_memory: bool, has_tel_ids: bool) -> None:
        """Find the runs and the telescopes and, for several telescopes, the event of each row."""
        names = _EVENT_KEYS if has_tel_ids else ["obs_id"]
        sources = {name: self._sources[name] for name in names if name in self._sources}
        n_rows = len(self._table)
        step = max(1, n_rows if in_memory else _SURVEY_BYTES // max(self._table.row_bytes, 1))
        keys, tel_ids, first_events, runs = [], [], [], []
        for start in range(0, max(n_rows, 1), step):
            rows = self._table.read(start, start + step)
            ids = translated(rows, sources)
            if has_tel_ids:
                tel_ids.append(np.array(rows["tel_id"], np.int16))
                keys.append(hash_columns(np.zeros(len(rows), int), *ids.values()))
            own, first = np.unique(ids.get("obs_id", np.zeros(0, int)), return_index=True)
            runs.append(np.asarray(own))
            first_events.append(rows[first])
        self._kept = rows if in_memory else None
        obs_ids, first = np.unique(np.concatenate(runs), return_index=True)
        self._tel_ids, self._slot = np.ones(1, np.int16), np.zeros(n_rows, int)
        if has_tel_ids and n_rows:
            self._tel_ids, self._slot = np.unique(np.concatenate(tel_ids), return_inverse=True)
        self._event, self._length = None, n_rows
        if len(self._tel_ids) > 1:
            self._event, distinct = pd.factorize(np.concatenate(keys))
            self._length = len(distinct)
            event_index(hash_columns(self._event, self._slot), "The table of one telescope")
        if self._simulated:
            self.info = simulated_runs(
                self._path, self._layout, vstack(first_events)[first], obs_ids
            )
        else:
            self.info = observed_runs(self._path, self._layout)
            if obs_ids.tolist() == [-1] and "obs_id" not in given:
                self._run_number = _run_number(self._path)

    def _rows(self, start: int, stop: int) -> Table:
        if self._kept is None or stop - start < len(self._kept):
            return self._table.read(start, stop)
        rows, self._kept = self._kept, None  # the caller may change them
        return rows

    def read(self, start: int, stop: int) -> Table:
        """The events ``start`` to ``stop``."""
        if self._event is None:
            rows = self._rows(start, stop)
            event, slot = np.arange(len(rows)), self._slot[start:stop]
        else:
            at = np.flatnonzero((self._event >= start) & (self._event < stop))
            first, last = (at[0], at[-1] + 1) if len(at) else (0, 0)
            rows = self._rows(first, last)[at - first]
            event, slot = self._event[at] - start, self._slot[at]
        ours = Table(translated(rows, self._sources), copy=False)
        if self._run_number is not None:
            ours["obs_id"] = np.full(len(ours), self._run_number)
        self._add_horizon_angles(ours, slot)
        theirs = {name: Column(np.asarray(rows[name]), copy=False) for name in rows.colnames}
        images = self._images(rows, slot)
        if self._event is None:
            columns = theirs | dict(ours.columns)
        else:
            columns = _merged(ours, event, images.get("hillas_intensity"))
            used = {name for source in self._sources.values() for name in source.names}
            images = {
                name.removeprefix("tel_"): column
                for name, column in theirs.items()
                if name not in used and column.dtype.kind in "biuf" and column.ndim == 1
            } | images
            images |= {name: ours[name] for name in _POINTING if name in ours.colnames}
        shape = (stop - start, len(self._tel_ids))
        columns["multiplicity"] = np.bincount(event, minlength=shape[0])
        for name, column in images.items():
            dtype = np.result_type(column.dtype, "f4")
            if self._event is None:
                wide = column.value.astype(dtype, copy=False)[:, None]
            else:
                wide = np.full(shape, np.nan, dtype)
                wide[event, slot] = column.value
            columns[f"tel_{name}"] = Column(wide, unit=column.unit, copy=False)
        if self._image_sources:
            columns["multiplicity"] = np.sum(columns["tel_hillas_intensity"].value > 0, axis=1)
            fixed = dict(self._telescopes.columns, id=Column(self._tel_ids))
            del fixed["focal_length"]
            for name, row in fixed.items():
                wide = np.full(shape, row.value)
                columns[f"tel_{name}"] = Column(wide, unit=row.unit, copy=False)
        models = {kind.keyword: self._layout.name for kind in kinds_in(ours.colnames)}
        return Table(columns, meta=models, copy=False)

    def _images(self, rows: Table, slot: np.ndarray) -> dict[str, Column]:
        """The parameters of each row's image, on the sky."""
        if not self._image_sources:
            return {}
        images = Table(translated(rows, self._image_sources), copy=False)
        layout, own = self._layout, 0 if self._event is None else slot
        camera_to_sky(images, self._telescopes["focal_length"][own], layout.turn, layout.mirrored)
        return dict(images.columns)

    def _add_horizon_angles(self, ours: Table, slot: np.ndarray) -> None:
        """Give the pointing and the chain's own direction as altitude and azimuth."""
        layout, names = self._layout, set(ours.colnames)
        if {"reco_ra", "obs_id", "time"} <= names and not names & set(_POINTING):
            if (runs := self.info.observations) is None:
                raise lacking(layout.name, self._columns, _POINTING)
            run = pd.Index(np.asarray(runs["obs_id"])).get_indexer(np.asarray(ours["obs_id"]))
            if np.any(run < 0):
                raise ValueError(f"its table of runs lacks the run {ours['obs_id'][run.argmin()]}")
            ra, dec = (runs[f"subarray_pointing_{axis}"].quantity[run] for axis in ("lon", "lat"))
            ours["pointing_alt"], ours["pointing_az"] = to_horizon(
                ra, dec, ours["time"], layout.site
            )
        if "reco_alt" not in names and {"reco_x", *_POINTING} <= names:
            point = values(ours, "reco_x", u.m) + 1j * values(ours, "reco_y", u.m)
            point = layout.turn * (point.conj() if layout.mirrored else point)
            point /= self._telescopes["focal_length"][slot].to_value(u.m)
            frame = frames.axes(*(values(ours, name, u.rad) for name in _POINTING))
            angles = frames.alt_az(frames.from_plane(frame, point))
            ours["reco_alt"], ours["reco_az"] = np.rad2deg(angles) * u.deg
        elif "reco_alt" not in names and {"reco_ra", "time"} <= names:
            ours["reco_alt"], ours["reco_az"] = to_horizon(
                ours["reco_ra"].quantity, ours["reco_dec"].quantity, ours["time"], layout.site
            )
        ours.remove_columns(names & {"reco_x", "reco_y", "reco_ra", "reco_dec"})


def _run_number(path: Path) -> int:
    """lstchain 0.5 wrote -1 for the run, and kept its number in the name of the file alone."""
    numbers = re.findall(r"Run_?(\d+)", path.name)
    if len(numbers) != 1:
        raise ValueError(
            "its column 'obs_id' is -1 throughout, and its name gives no run as 'Run01817' does"
        )
    log.warning("%s has no obs_id: its name says that it is run %d", path, int(numbers[0]))
    return int(numbers[0])


def _merged(ours: Table, event: np.ndarray, size: Column | None) -> dict[str, Any]:
    """A row for each event, from ``ours`` with a row for each telescope.

    Results are averaged as magic-cta-pipe's configuration has it: weighted by the images' ``size``,
    and the energy in its logarithm. One that a telescope lacks is left out of the mean.
    """
    columns = dict(ours[np.unique(event, return_index=True)[1]].columns)
    weights = np.ones(len(event)) if size is None else np.asarray(size, dtype=float)

    def mean(each: np.ndarray, weights: np.ndarray) -> np.ndarray:
        known = np.isfinite(each * weights)
        sums = (np.bincount(event, np.where(known, v, 0)) for v in (each * weights, weights))
        with np.errstate(invalid="ignore"):
            return np.divide(*sums)

    for name, weight in (("pointing", np.ones(len(event))), ("reco", weights)):
        if f"{name}_alt" in columns:
            angles = (values(ours, f"{name}_{axis}", u.rad) for axis in ("alt", "az"))
            vector = np.stack([mean(part, weight) for part in frames.direction(*angles).T], axis=-1)
            columns[f"{name}_alt"], columns[f"{name}_az"] = frames.alt_az(vector) * u.rad
    if "reco_energy" in columns:
        log_energy = np.log(values(ours, "reco_energy", u.TeV))
        columns["reco_energy"] = np.exp(mean(log_energy, weights)) * u.TeV
    if "gh_score" in columns:
        columns["gh_score"] = mean(values(ours, "gh_score"), weights)
    return columns
