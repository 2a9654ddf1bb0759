"""The loop over runs: learn from all of them, then reduce each, in parallel and resumably."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table
from gammapy.data import Observation
from gammapy.datasets import Datasets, MapDataset
from gammapy.makers import Maker

from ..adapters.repeats import check_distinct_runs
from ..adapters.stacking import Stack
from ..makers import maker_file
from ..utils.files import expand
from ..utils.offline import offline
from ..utils.parallel import ordered_map
from .backgrounds import learn, learns
from .cache import MAKER_FILES, CachedRun, digest, may_replace, observation_digests, settings_digest
from .config import NNAnalysisConfig
from .reduction import ReducedRun, Reduction, logged_warnings, naming_run, reading_once
from .selection import run_names

log = logging.getLogger(__name__)

Task = tuple[str, Observation, CachedRun | None]
UNITS = {"ontime": "min", "threshold": "TeV"}


@dataclass
class RunWorker:
    """What each worker holds: it takes a run from the cache, or reduces it and keeps it there."""

    reduction: Reduction
    maker: Maker | None

    def __call__(self, task: Task) -> tuple[ReducedRun, dict[str, Any]]:
        name, observation, cached = task
        with naming_run(name, observation):
            run = cached.load(name) if cached else None
            if run is None:
                observation = reading_once(observation)
                with logged_warnings() as notes:
                    dataset = self.reduction.start(name, observation)
                    if dataset is not None:
                        dataset = self.reduction.finish(dataset, observation, self.maker)
                run = ReducedRun(dataset, notes)
                if cached:
                    cached.save(run)
            return run, run.summary(name, observation)


@offline()
def reduce_runs(
    observations: Sequence[Observation],
    reduction: Reduction,
    maker: Maker | None,
    stack: Stack | None,
    config: NNAnalysisConfig,
    progress: Callable[[str], Any],
) -> tuple[Datasets, Table, Maker | None]:
    """The datasets, or their ``stack``; a row of diagnostics for each run; the maker as used."""
    general, background = config.general, config.datasets.background
    check_distinct_runs(observations)
    names = run_names(observations)
    folder = expand(general.cache_dir or "").absolute()
    settings = settings_digest(config) if general.cache_dir else None
    inputs = observation_digests(observations) if settings else [None] * len(names)
    if learns(background.method, background.parameters):
        # What is learnt from all runs enters each of them.
        settings = digest(settings, inputs) if all(inputs) else None
        kept = folder / f"maker-{settings[:32]}.fits" if settings else None
        maker = _learnt(maker, observations, kept, config, progress)
    elif config.datasets.type == "1d" and len(names) > 1 and not getattr(maker, "is_fitted", True):
        log.warning(
            "With 'learn: false' the background of each spectrum rests on its run alone, and has "
            "a wider error than with 'learn: true'."
        )
    tasks = [
        (name, observation, CachedRun(folder / f"run-{name}.fits", digest(settings, key)))
        if settings and key
        else (name, observation, None)
        for name, observation, key in zip(names, observations, inputs, strict=True)
    ]
    datasets: list[MapDataset] = []
    rows = []
    results = ordered_map(
        RunWorker(reduction, maker),
        tasks,
        general.n_jobs,
        general.parallel_backend,
        lambda task: f"run {task[0]}",
    )
    for run, row in results:
        rows.append(row)
        state = "kept from an earlier job" if run.resumed else "reduced"
        state += "" if run.used else ", not used"
        progress(f"Run {row['name']} ({len(rows)}/{len(tasks)}): {state}")
        if run.dataset is not None:
            (stack.add if stack else datasets.append)(run.dataset)
    if not any(row["used"] for row in rows):
        cause = rows[0]["notes"] or "The safe mask leaves no bin."
        raise ValueError(f"None of the {len(rows)} runs can be used. Run {names[0]}: {cause}")
    return Datasets([stack.result()] if stack else datasets), _table(rows), maker


def _learnt(
    maker: Any,
    observations: Sequence[Observation],
    kept: Path | None,
    config: NNAnalysisConfig,
    progress: Callable[[str], Any],
) -> Maker:
    if kept and kept.exists():
        try:
            earlier = type(maker).read(kept)
        except ValueError as error:
            log.info("The acceptance is learnt again. %s", error)
        else:
            progress("The learnt acceptance is kept from an earlier job")
            earlier.exclusion_mask = maker.exclusion_mask
            return earlier
    progress(f"Learning the acceptance from {len(observations)} runs")
    learn(maker, observations, config.general.n_jobs, config.general.parallel_backend)
    if kept:
        for old in kept.parent.glob(MAKER_FILES):
            if may_replace(old, maker_file.KIND):
                old.unlink(missing_ok=True)
        if not kept.exists():
            maker.write(kept)
    return maker


def _table(rows: list[dict[str, Any]]) -> Table:
    fullest = max(rows, key=len)
    names = dict.fromkeys(name for row in (fullest, *rows) for name in row)
    table = Table()
    for name in names:
        known = next(row[name] for row in rows if name in row)
        absent = np.full_like(known, np.nan if isinstance(known, float) else type(known)())
        table[name] = np.array([row.get(name, absent) for row in rows])
        table[name].unit = UNITS.get(name)
    return table
