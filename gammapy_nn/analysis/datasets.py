"""The datasets of a configuration: learn from all runs, reduce each, and stack them if asked."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.table import Table
from gammapy.data import Observation
from gammapy.datasets import MapDataset
from gammapy.makers import Maker

from ..adapters.repeats import check_distinct_runs
from ..adapters.stacking import Stack
from ..utils.offline import offline
from . import from_config
from .backgrounds import learn
from .cache import RunCache
from .config import NNAnalysisConfig
from .parameters import learns
from .reduction import ReducedRun, background_of, is_ours
from .runs import Method, read_ahead, reduce_runs

log = logging.getLogger(__name__)

UNITS = {"ontime": "min", "threshold": "TeV"}


@dataclass
class ReducedData:
    """What `make_datasets` gives.

    Attributes
    ----------
    stack : `~gammapy.datasets.MapDataset` or None
        The sum of the runs, if it was asked for.
    datasets : list of `~gammapy.datasets.MapDataset`
        Of each run, if they were asked for.
    table : `~astropy.table.Table`
        A row of diagnostics for each run, used or not.
    maker : `~gammapy.makers.Maker` or None
        The background maker, with what it has learnt.
    """

    stack: MapDataset | None
    datasets: list[MapDataset]
    table: Table
    maker: Maker | None


@offline()
def make_datasets(
    config: NNAnalysisConfig,
    observations: Sequence[Observation],
    progress: Callable[[str], Any],
    *,
    stack: bool,
    keep_runs: bool,
) -> ReducedData:
    """Reduce ``observations``. Unless ``keep_runs``, only a few are in memory at a time."""
    general, cache = config.general, RunCache.of(config, observations)
    maker = from_config.background_maker(config)
    method = Method(from_config.reduction(config, observations), maker, cache=cache)
    observations = _prepare(method, config, observations, progress)
    if is_ours(method.maker):
        method.reduction.oversample_template()
    is_map = stack and method.reduction.is_map
    total = Stack(from_config.empty_dataset(config, "stacked") if is_map else None)
    datasets, rows = [], []
    results = reduce_runs(observations, {"": method}, general.n_jobs, general.parallel_backend)
    for observation, result in zip(observations, results, strict=True):
        run = result[""]
        rows.append(_diagnostics(run, observation.obs_id))
        progress(f"Run {run.name} ({len(rows)}/{len(observations)}): {_state(run)}")
        if run.dataset is not None and stack:
            total.add(run.dataset)
        if run.dataset is not None and keep_runs:
            datasets.append(run.dataset)
    if not any(row["used"] for row in rows):
        name, cause = rows[0]["name"], rows[0]["notes"]
        raise ValueError(f"None of the {len(rows)} runs can be used. Run {name}: {cause}")
    return ReducedData(total.result() if stack else None, datasets, _table(rows), method.maker)


def _prepare(
    method: Method,
    config: NNAnalysisConfig,
    observations: Sequence[Observation],
    progress: Callable[[str], Any],
) -> Sequence[Observation]:
    """If its maker is to learn, have that done now or taken from an earlier job.

    Returns the runs, with what has been read of them.
    """
    maker: Any = method.maker
    cache = method.cache
    background, general = config.datasets.background, config.general
    if not learns(background.method, background.parameters):
        check_distinct_runs(observations)  # learning does this itself
        several_spectra = config.datasets.type == "1d" and len(observations) > 1
        if maker is None:
            log.warning("No background maker is set: see datasets.background.method.")
        elif several_spectra and is_ours(maker) and not maker.is_fitted:
            log.warning(
                "With 'learn: false' the background of each spectrum rests on its run alone, and "
                "has a wider error than with 'learn: true'."
            )
        return observations
    if cache and (earlier := cache.load_maker()):
        progress("The learnt acceptance is kept from an earlier job")
        earlier.exclusion_mask = maker.exclusion_mask
        method.maker = earlier
        return observations
    progress(f"Learning the acceptance from {len(observations)} runs")
    observations = read_ahead(observations, [method], general.n_jobs, general.parallel_backend)
    learn(maker, observations, general.n_jobs, general.parallel_backend)
    if cache:
        cache.save_maker(maker)
    return observations


def _state(run: ReducedRun) -> str:
    state = "kept from an earlier job" if run.resumed else "reduced"
    if run.suspect:
        return f"{state}, {run.status}"
    return state if run.used else f"{state}, not used"


def _diagnostics(run: ReducedRun, obs_id: int) -> dict[str, Any]:
    """One row of the table of runs. Counts are summed over the safe bins."""
    row: dict[str, Any] = {"name": run.name, "obs_id": obs_id, "used": run.used}
    if (dataset := run.dataset) is not None:
        safe = dataset.mask_safe.data
        background = background_of(dataset)
        row["ontime"] = dataset.gti.time_sum.to_value("min")
        if safe.any():
            edges = dataset.counts.geom.axes["energy"].edges.to_value("TeV")
            row["threshold"] = edges[np.flatnonzero(safe.any((1, 2)))[0]]
        row["counts"] = int(dataset.counts.data[safe].sum(dtype=float))
        if background is not None:
            row["background"] = background[safe].sum(dtype=float)
        table = dataset.meta_table
        row |= {name: table[name][0] for name in table.colnames if name.startswith("NN_")}
    return row | {"resumed": run.resumed, "notes": " ".join(run.notes)}


def _table(rows: list[dict[str, Any]]) -> Table:
    """What a run lacks is NaN, zero or empty, by the type of its column."""
    fullest = max(rows, key=len)
    names = dict.fromkeys(name for row in (fullest, *rows) for name in row)
    table = Table()
    for name in names:
        known = next(row[name] for row in rows if name in row)
        absent = np.full_like(known, np.nan if isinstance(known, float) else type(known)())
        table[name] = np.array([row.get(name, absent) for row in rows])
        table[name].unit = UNITS.get(name)
    return table
