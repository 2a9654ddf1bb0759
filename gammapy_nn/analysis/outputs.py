"""The files that a workflow writes."""

import os
from collections.abc import Callable
from pathlib import Path

from gammapy.modeling.models import Models
from gammapy.utils.scripts import to_yaml, write_yaml

from ..estimators import SeparationResult
from ..estimators.flux import possible_model_images
from ..utils.files import expand
from ..utils.job import Job
from .backgrounds import learns
from .config import NNAnalysisConfig
from .core import NNAnalysis
from .report import Report

REPORT, INDEX, CACHE, DATASETS = "report.html", "datasets.yaml", "cache", "datasets"
CONTENTS = {
    REPORT: "This page",
    "config-used.yaml": "The configuration, with every default",
    "runs.ecsv": "Diagnostics of each run: Table.read",
    "background-maker.fits": "The learnt acceptance: NNBackgroundMaker.read",
    "background-models.yaml": "The background norms that belong to the datasets: Models.read",
    "excess-map.fits": "Excess and significance over the background: FluxMaps.read",
    "best-fit-models.yaml": "The fitted models: Models.read",
    "best-fit-models_covariance.dat": "Their covariance, which Models.read loads with them",
    "flux-points.fits": "FluxPoints.read",
    "light-curve.fits": "FluxPoints.read",
    "separation.fits": "SeparationResult.read",
    "separation-flux-points.fits": "The separated source's spectrum: FluxPoints.read",
    "separation-flux-map.fits": "Its flux in each pixel: Map.read",
    "separation-model.yaml": "Its model, whose images lie beside it: Models.read",
    "separation-light-curve.ecsv": "Its light curve: Table.read",
    "comparison.ecsv": "The background methods side by side: Table.read",
}
Place = Callable[[str], Path]


def wants_light_curve(config: NNAnalysisConfig) -> bool:
    """Whether the configuration asks for a light curve."""
    return config.light_curve.energy_edges.nbins is not None


def planned_files(config: NNAnalysisConfig, compare: bool) -> list[Path]:
    """The results that a configuration can give, other than the datasets."""
    folder, method = expand(config.general.outdir), config.datasets.background.method
    separation = config.separation and config.separation.parameters
    fit, flux = config.general.models_file is not None, bool(separation and separation.get("flux"))
    parameters = config.datasets.background.parameters
    written = {
        REPORT: True,
        "config-used.yaml": True,
        "runs.ecsv": True,
        "background-maker.fits": learns(method, parameters) or parameters.get("acceptance_file"),
        "background-models.yaml": method == "fov_background" and not fit,
        "excess-map.fits": config.datasets.type == "3d",
        "best-fit-models.yaml": fit,
        "best-fit-models_covariance.dat": fit,
        "flux-points.fits": fit,
        "light-curve.fits": fit and wants_light_curve(config),
        "separation.fits": separation is not None,
        "separation-flux-points.fits": flux,
        "separation-flux-map.fits": flux,
        "separation-model.yaml": flux,
        "separation-light-curve.ecsv": bool(separation and separation.get("light_curve")),
        "comparison.ecsv": compare,
    }
    images = possible_model_images(folder / "separation-model.yaml") if flux else []
    return [*(folder / name for name in CONTENTS if written[name]), *images, index_file(config)]


def index_file(config: NNAnalysisConfig) -> Path:
    """The YAML file that lists the datasets."""
    return expand(config.general.datasets_file or expand(config.general.outdir) / INDEX)


def dataset_file(config: NNAnalysisConfig, name: str) -> Path:
    """Where the dataset of this ``name`` goes."""
    return index_file(config).parent / DATASETS / f"{name}.fits"


def write_outputs(job: Job, analysis: NNAnalysis, report: Report) -> None:
    """Hand every result that ``analysis`` has to the ``job``."""
    index = index_file(analysis.config)
    files = {os.path.relpath(index, job.folder): "The datasets: Datasets.read"}
    files[REPORT] = CONTENTS[REPORT]

    def place(name: str) -> Path:
        if name in CONTENTS:
            files[name] = CONTENTS[name]
        return job.place(job.folder / name)

    place("config-used.yaml").write_text(report.config_text, encoding="utf-8")
    entries = []
    for dataset in analysis.datasets:
        path = dataset_file(analysis.config, dataset.name)
        dataset.write(job.place(path), checksum=True)
        entries.append(dataset.to_dict() | {"filename": path.relative_to(index.parent).as_posix()})
    write_yaml(to_yaml({"datasets": entries}), job.place(index), checksum=True)
    _write_results(analysis, place)
    place(REPORT).write_text(report.render(analysis, files), encoding="utf-8")


def _write_results(analysis: NNAnalysis, place: Place) -> None:
    assert analysis.runs is not None
    method = analysis.config.datasets.background.method
    analysis.runs.write(place("runs.ecsv"))
    if getattr(maker := analysis.background_maker, "is_fitted", False):
        maker.write(place("background-maker.fits"))  # type: ignore[union-attr]
    if analysis.excess_map is not None:
        # As fluxes the maps need no reference model, which gammapy would link by absolute path.
        analysis.excess_map.to_hdulist(sed_type="flux").writeto(place("excess-map.fits"))
    if analysis.fit_result is not None and analysis.fit_result.success:
        path = place("best-fit-models.yaml")
        Models(analysis.models).write(path, checksum=True)
        covariance = path.with_name("best-fit-models_covariance.dat")
        covariance.rename(place(covariance.name))
    elif analysis.fit_result is None and method == "fov_background" and analysis.models:
        path = place("background-models.yaml")
        Models(analysis.models).write(path, write_covariance=False, checksum=True)
    if analysis.flux_points is not None:
        analysis.flux_points.data.write(place("flux-points.fits"))
    if analysis.light_curve is not None:
        analysis.light_curve.write(place("light-curve.fits"), format="lightcurve")
    if analysis.separation is not None:
        _write_separation(analysis.separation, place)
    if analysis.comparison is not None:
        analysis.comparison.table.write(place("comparison.ecsv"))


def _write_separation(result: SeparationResult, place: Place) -> None:
    result.write(place("separation.fits"))
    if result.components["source"].flux is not None:
        result.flux_points.write(place("separation-flux-points.fits"), sed_type="dnde")
        result.flux_map.write(place("separation-flux-map.fits"))
        if result.sources:
            result.write_model(path := place("separation-model.yaml"))
            for image in list(path.parent.glob("*.fits")):
                image.rename(place(image.name))
    if result.light_curve is not None:
        result.light_curve.table.write(place("separation-light-curve.ecsv"))
