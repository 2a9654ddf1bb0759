"""From a configuration to a folder of results: what ``gammapy-nn run`` and ``compare`` do."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from gammapy.analysis import AnalysisConfig
from gammapy.modeling.models import Models, SkyModel

from ..utils.config import section
from ..utils.files import PathLike, check_folder, check_outputs, expand, naming_full_disk
from ..utils.job import Job, hold_folder
from ..utils.offline import offline
from .cache import clear_partial_files
from .config import CompareConfig, NNAnalysisConfig
from .core import NNAnalysis
from .inputs import named_files, read_models, store_files
from .measure import set_first_steps, source_name
from .outputs import (
    CACHE,
    REPORT,
    dataset_file,
    planned_files,
    planned_outputs,
    wants_light_curve,
    write_outputs,
)
from .plots import safe_range
from .report import Report
from .selection import open_data_store, run_names
from .status import failed_checks

log = logging.getLogger(__name__)

POINTS_PER_DECADE = 3


@offline()
def run_workflow(
    config: PathLike | dict | AnalysisConfig,
    compare: bool = False,
    overwrite: bool = False,
    progress: Callable[[str], Any] = log.info,
    config_file: PathLike | None = None,
) -> NNAnalysis:
    """Run every step that a configuration asks for, and write the results to ``general.outdir``.

    Parameters
    ----------
    config : path, dict or `NNAnalysisConfig`
        It is not changed.
    compare : bool, optional
        Also run the stock background methods. Default is False.
    overwrite : bool, optional
        Replace the results of an earlier job. Default is False.
    progress : callable, optional
        Is given a line of text at each step and run. By default they are logged.
    config_file : path, optional
        The file that ``config`` was read from. Like every input, it is never replaced.

    Returns
    -------
    analysis : `NNAnalysis`
        With the results as its attributes.

    Examples
    --------
    ::

        analysis = run_workflow("crab.yaml", overwrite=True, progress=print)
        analysis.flux_points.plot_fit()
    """
    if not isinstance(config, dict | AnalysisConfig):
        config, config_file = NNAnalysisConfig.read(config), config
    settings = NNAnalysisConfig.of(config).model_copy(deep=True)
    if compare and settings.compare is None:
        settings.compare = CompareConfig()
    outputs = list(planned_outputs(settings, compare))
    general, planned = settings.general, planned_files(settings, outputs)
    inputs = [*named_files(settings), *filter(None, [config_file])]
    job = Job(general.outdir, planned, inputs, overwrite, "workflow")
    cache = check_folder(general.cache_dir or job.folder / CACHE)
    _check_log(settings, planned, inputs)
    analysis = NNAnalysis(settings, progress)
    models = _read_models(settings)
    analysis.get_observations()
    analysis.check()
    names = ["stacked"] if settings.datasets.stack else run_names(analysis.observations)
    job.check(
        [dataset_file(settings, name) for name in names],
        store_files(analysis.datastore, expand(settings.observations.datastore)),
    )
    report = Report(settings)
    general.cache_dir = cache
    with job, nullcontext() if cache.resolve() == job.folder.resolve() else hold_folder(cache):
        clear_partial_files(cache)
        _analyse(analysis, models, compare, report)
        with _step(analysis, f"Writing the results to {job.folder}"), naming_full_disk(job.folder):
            write_outputs(job, outputs, analysis, report)
    for warning in failed_checks(analysis):
        progress(f"Warning: {warning}")
    if analysis.fit_result is not None and not analysis.fit_result.success:
        raise RuntimeError(
            f"The fit did not converge. Check the starting values in {general.models_file}. "
            f"The datasets and {job.folder / REPORT} are written."
        )
    progress(f"Report: {job.folder / REPORT}")
    return analysis


def _check_log(config: NNAnalysisConfig, outputs: list[Path], inputs: list[PathLike]) -> None:
    """The log is opened before all else, and is written to without asking."""
    if (file := config.general.log.filename) is not None:
        store = expand(config.observations.datastore)
        runs = store_files(open_data_store(store), store)
        check_outputs([file, *outputs], [*inputs, *runs], overwrite=True)


def _analyse(analysis: NNAnalysis, models: Models | None, compare: bool, report: Report) -> None:
    settings, progress = analysis.config, analysis.progress

    def note(text: str) -> None:
        progress(text)
        report.notes.append(text)

    analysis.get_datasets()
    report.add_datasets(analysis)
    if settings.datasets.background.method is None:
        note("No datasets.background.method is set, so the background is not fitted to the data.")
    if settings.datasets.type == "3d":
        with _step(analysis, "Making the excess map"):
            analysis.get_excess_map()
    if settings.separation is not None:
        with _step(analysis, "Separating source and background"):
            progress(str(analysis.get_separation()).rstrip())
    if models is None:
        note("No general.models_file is set, so the fit and the flux points are skipped.")
    else:
        _fit(analysis, models.copy(), note)
    if compare:
        with _step(analysis, "Comparing the background methods"):
            progress(str(analysis.get_comparison(models)))


@contextmanager
def _step(analysis: NNAnalysis, doing: str) -> Iterator[None]:
    analysis.progress(doing)
    try:
        yield
    except Exception as error:
        raise RuntimeError(f"{doing} failed: {type(error).__name__}: {error}") from error


def _read_models(config: NNAnalysisConfig) -> Models | None:
    """The models to fit. The sections that name a source are pointed at it."""
    if config.general.models_file is None:
        return None
    path = expand(config.general.models_file).absolute()
    with section("general.models_file"):
        models = read_models(path)
    for key in ["flux_points"] + ["light_curve"] * wants_light_curve(config):
        with section(f"{key}.source"):
            getattr(config, key).source = source_name(models, getattr(config, key).source)
    for model in models:
        if isinstance(model, SkyModel) and config.datasets.type == "3d" and not model.spatial_model:
            raise ValueError(f"{path}: a 3d fit needs a spatial model for {model.name!r}.")
    return models


def _fit(analysis: NNAnalysis, models: Models, note: Callable[[str], None]) -> None:
    config = analysis.config
    with _step(analysis, "Fitting the models"):
        for model in models:
            if config.datasets.type == "1d" and getattr(model, "spatial_model", None):
                model.spatial_model.freeze()  # a spectrum says nothing about them
        set_first_steps(models)
        models.extend([m for m in analysis.datasets.models if m.name not in models.names])
        analysis.set_models(models, extend=False)
        if config.flux_points.source not in analysis.models.names:
            raise ValueError(
                f"the datasets_names of {config.flux_points.source!r} match no dataset. They are "
                f"named like {analysis.datasets.names[0]!r}"
            )
        analysis.run_fit()
    if not analysis.fit_result.success:
        note("The fit did not converge. Its values and errors mean nothing.")
        return
    if config.flux_points.energy.nbins is None:
        low, high = safe_range(analysis.datasets)
        n_points = math.ceil(POINTS_PER_DECADE * math.log10((high / low).to_value("")) - 1e-6)
        centres = analysis.datasets[0].counts.geom.axes["energy"].center
        n_bins = int(((low < centres) & (centres < high)).sum())
        config.flux_points.energy = {"min": low, "max": high, "nbins": min(n_points, n_bins)}
    with _step(analysis, "Estimating the flux points"):
        analysis.get_flux_points()
    if wants_light_curve(config):
        with _step(analysis, "Estimating the light curve"):
            analysis.get_light_curve()
