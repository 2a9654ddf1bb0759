"""The files of a job. They appear together, when all have been written."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from gammapy.datasets import Datasets
from gammapy.modeling.models import Models
from gammapy.utils.scripts import to_yaml, write_yaml

from ..estimators import SeparationResult
from ..utils.config import read_yaml
from ..utils.files import atomic_path, check_writable, expand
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
Place = Callable[[str | Path], Path]


class Outputs:
    """Where a job writes. Creating it refuses results that would be lost unasked."""

    def __init__(self, config: NNAnalysisConfig, overwrite: bool) -> None:
        self.folder, self.overwrite = expand(config.general.outdir), overwrite
        self.index = expand(config.general.datasets_file or self.folder / INDEX)
        for folder in (self.folder, self.index.parent, expand(config.general.cache_dir or "")):
            if unset := [part for part in folder.parts if part.startswith("$")]:
                raise ValueError(f"{folder}: the environment variable {unset[0]} is not set.")
            if folder.exists() and not folder.is_dir():
                raise NotADirectoryError(f"{folder} is a file, not a folder for results.")
        for path in (*self._named(), *self.index.parent.glob(f"{DATASETS}/*.fits")):
            check_writable(path, overwrite)

    def prepare(self, cache: Path) -> None:
        """Make sure that the folders can be written, and clear what a killed job left there."""
        for folder in (self.folder, self.index.parent, cache):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        for folder in (self.folder, self.index.parent / DATASETS, cache):
            for partial in folder.glob(".partial-*"):
                shutil.rmtree(partial, ignore_errors=True)

    def write(self, analysis: NNAnalysis, report: Report) -> None:
        """Write every result that ``analysis`` has, and remove the others of an earlier job."""
        written: list[Path] = []
        with ExitStack() as staged:

            def place(name: str | Path) -> Path:
                written.append(self.folder / name if isinstance(name, str) else name)
                return staged.enter_context(atomic_path(written[-1], self.overwrite))

            page = place(REPORT)  # staged first, so it appears last
            place("config-used.yaml").write_text(report.config_text, encoding="utf-8")
            self._write_datasets(analysis.datasets, place)
            _write_results(analysis, place)
            files = {os.path.relpath(self.index, self.folder): "The datasets: Datasets.read"}
            files |= {p.name: CONTENTS[p.name] for p in written if p.name in CONTENTS}
            page.write_text(report.render(analysis, files), encoding="utf-8")
            if self.overwrite:
                for path in [self.folder / REPORT, *set(self._earlier()) - set(written)]:
                    path.unlink(missing_ok=True)

    def _named(self) -> list[Path]:
        images = self.folder.glob("separation-model-source*.fits")
        return [*(self.folder / name for name in CONTENTS), *images, self.index]

    def _earlier(self) -> list[Path]:
        try:
            listed = {entry["filename"] for entry in read_yaml(self.index)["datasets"]}
        except (OSError, ValueError, KeyError, TypeError):
            listed = set()
        present = self.index.parent.glob(f"{DATASETS}/*.fits")
        return self._named() + [path for path in present if f"{DATASETS}/{path.name}" in listed]

    def _write_datasets(self, datasets: Datasets, place: Place) -> None:
        index, entries = place(self.index), []
        for dataset in datasets:
            entry = dataset.to_dict() | {"filename": f"{DATASETS}/{dataset.name}.fits"}
            dataset.write(place(self.index.parent / entry["filename"]), checksum=True)
            entries.append(entry)
        write_yaml(to_yaml({"datasets": entries}), index, checksum=True)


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
