"""From a configuration to a folder of results: what ``gammapy-nn run`` and ``compare`` do."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from gammapy.analysis import AnalysisConfig
from gammapy.modeling.models import ModelBase, Models, SkyModel

from ..utils.config import read_yaml
from ..utils.files import PathLike, check_folder, check_outputs, expand, naming_full_disk
from ..utils.job import Job, hold_folder
from ..utils.offline import offline
from .cache import clear_partial_files
from .checks import section
from .config import CompareConfig, NNAnalysisConfig
from .core import NNAnalysis
from .inputs import named_files, store_files
from .measure import set_first_steps, source_name
from .outputs import CACHE, REPORT, dataset_file, planned_files, wants_light_curve, write_outputs
from .parameters import check_names
from .plots import safe_range
from .report import Report
from .selection import open_data_store, run_names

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
    """
    if not isinstance(config, dict | AnalysisConfig):
        config, config_file = NNAnalysisConfig.read(config), config
    settings = NNAnalysisConfig.of(config).model_copy(deep=True)
    if compare and settings.compare is None:
        settings.compare = CompareConfig()
    general, planned = settings.general, planned_files(settings, compare)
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
            write_outputs(job, analysis, report)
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
            analysis.get_separation()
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
        if not (components := read_yaml(path).get("components")):
            raise ValueError(f"{path} has no 'components', so it is no file of gammapy models")
        try:
            models = Models.read(path)
        except Exception as error:  # gammapy checks nothing, so any error can come
            raise ValueError(f"cannot read {path}: {type(error).__name__}: {error}") from error
        for component, model in zip(components, models, strict=True):
            _check_parameter_names(component, model)
    # gammapy strips the folder from templates that lie beside the file, and would write them anew.
    for part in (part for model in models for part in getattr(model, "_models", [model])):
        if getattr(part, "filename", None) and (path.parent / part.filename).is_file():
            part.filename = str(path.parent / part.filename)
    for key in ["flux_points"] + ["light_curve"] * wants_light_curve(config):
        with section(f"{key}.source"):
            getattr(config, key).source = source_name(models, getattr(config, key).source)
    for model in models:
        if isinstance(model, SkyModel) and config.datasets.type == "3d" and not model.spatial_model:
            raise ValueError(f"{path}: a 3d fit needs a spatial model for {model.name!r}.")
    return models


def _check_parameter_names(component: dict, model: ModelBase) -> None:
    """gammapy passes over a parameter that it does not know, and takes the default."""
    for kind in ("spectral", "spatial", "temporal"):
        if (part := getattr(model, f"{kind}_model", None)) is not None:
            given = (component.get(kind) or {}).get("parameters") or []
            check_names({p["name"]: None for p in given}, dict.fromkeys(part.parameters.names))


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
