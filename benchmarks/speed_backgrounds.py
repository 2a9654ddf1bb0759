"""The separation, the maker and the workflow, as features for ``speed.py``."""

import sys
from pathlib import Path

import yaml
from astropy import units as u
from gammapy.analysis import Analysis, AnalysisConfig
from gammapy.data import DataStore
from gammapy.datasets import MapDataset, SpectrumDataset
from gammapy.estimators import FluxPointsEstimator, LightCurveEstimator
from gammapy.makers import (
    FoVBackgroundMaker,
    MapDatasetMaker,
    ReflectedRegionsBackgroundMaker,
    SpectrumDatasetMaker,
)
from gammapy.maps import RegionGeom
from gammapy.modeling import Fit
from gammapy.modeling.models import FoVBackgroundModel
from regions import CircleSkyRegion
from separation_extensions import AXIS, gaussian, geometry
from speed import command

from gammapy_nn import EnsembleSeparationEstimator, NNBackgroundMaker
from gammapy_nn.analysis import NNAnalysis, NNAnalysisConfig
from gammapy_nn.analysis.measure import set_first_steps
from gammapy_nn.simulation import mock_datasets

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.analysis.mock_store import TARGET, settings, write_store

SOURCE = gaussian(2e-11, 2.3, 0.2, 1, 0.3)


def parametric(dataset, points):
    dataset.models = [SOURCE.copy(name="source"), FoVBackgroundModel(dataset.name)]
    set_first_steps(dataset.models)
    assert Fit().run([dataset]).success
    if points:
        FluxPointsEstimator(AXIS.edges, selection_optional=["errn-errp", "ul"]).run([dataset])


def separation(size, folder):
    """One cube of 50 x 50 x 6 bins, or ten times the pixels."""
    dataset = mock_datasets(SOURCE, geometry(4, 0.08 / size**0.5), 1, 2 * u.h).sample()[0]
    dataset.write(path := folder / "dataset.fits")
    cli = "separate", path, "-o", folder / "result.fits", "--overwrite"
    fit = "gammapy's fit of the true model"
    return [
        (
            "Python",
            lambda: EnsembleSeparationEstimator().run(dataset),
            fit,
            lambda: parametric(dataset, False),
        ),
        ("command", command(*cli), "", None),
        (
            "Python, flux",
            lambda: EnsembleSeparationEstimator(flux=True).run(dataset),
            "the same, with flux points",
            lambda: parametric(dataset, True),
        ),
    ]


def light_curve(size, folder):
    """Four intervals, or forty."""
    datasets = mock_datasets(SOURCE, geometry(2.4, 0.08), 4 * size, 10 * u.min).sample()
    estimator = EnsembleSeparationEstimator(flux=True, light_curve=True)

    def peer():
        parametric(datasets.stack_reduce(), False)
        datasets.models = [SOURCE]
        LightCurveEstimator(energy_edges=AXIS.bounds, selection_optional=["errn-errp", "ul"]).run(
            datasets
        )

    return [("Python", lambda: estimator.run(datasets), "fit and LightCurveEstimator", peer)]


def maker(size, folder):
    """Eight runs, on maps of 50 x 50 x 6 bins or ten times the pixels, and in an ON region."""
    runs = DataStore.from_dir(write_store(folder, 4, 2)).get_observations()
    geom, on = geometry(4, 0.08 / size**0.5, centre=TARGET), CircleSkyRegion(TARGET, 0.15 * u.deg)
    mask = ~geom.to_image().region_mask([CircleSkyRegion(TARGET, 0.3 * u.deg)])
    maps = [MapDatasetMaker().run(MapDataset.create(geom, binsz_irf=1), run) for run in runs]
    empty = SpectrumDataset.create(RegionGeom.create(on, axes=[AXIS.upsample(min(size, 6))]))
    spectra = [SpectrumDatasetMaker().run(empty.copy(), run) for run in runs]

    def loop(maker, datasets):
        return lambda: [maker.run(*pair) for pair in zip(datasets, runs, strict=True)]

    fov = "FoVBackgroundMaker, fit", loop(FoVBackgroundMaker("fit", mask), maps)
    reflected = loop(ReflectedRegionsBackgroundMaker(exclusion_mask=mask), spectra)
    return [
        ("map", loop(NNBackgroundMaker(mask), maps), *fov),
        ("map, no mask", loop(NNBackgroundMaker(), maps), *fov),
        ("spectrum", loop(NNBackgroundMaker(mask), spectra), "reflected regions", reflected),
    ]


def workflow(size, folder):
    """From nine runs, or ninety, to a stacked map dataset."""
    store = write_store(folder, 3 * size, 3)
    for method in ("nn", "fov_background"):
        config = settings(store, method=method, general={"outdir": str(folder / method)})
        config["general"]["datasets_file"] = str(folder / method / "datasets.yaml")
        (folder / f"{method}.yaml").write_text(yaml.safe_dump(config))

    def reduce(analysis):
        analysis.get_observations()
        analysis.get_datasets()

    stock = (
        "analysis",
        "run",
        "--filename",
        folder / "fov_background.yaml",
        "--out",
        folder / "stock",
    )
    return [
        (
            "YAML",
            lambda: reduce(NNAnalysis(NNAnalysisConfig.read(folder / "nn.yaml"))),
            "Analysis with fov_background",
            lambda: reduce(Analysis(AnalysisConfig.read(folder / "fov_background.yaml"))),
        ),
        (
            "command",
            command("run", folder / "nn.yaml", "--out", folder / "out"),
            "gammapy analysis run, which makes no maps or report",
            command(*stock, program="gammapy"),
        ),
    ]


FEATURES = {f.__name__: f for f in (separation, light_curve, maker, workflow)}
