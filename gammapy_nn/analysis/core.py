"""gammapy's high-level interface, with our background maker and estimator."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from astropy import units as u
from astropy.table import Table
from gammapy.analysis import Analysis, AnalysisConfig
from gammapy.analysis.config import EnergyAxisConfig, SpatialCircleConfig
from gammapy.datasets import Datasets, FluxPointsDataset, MapDataset
from gammapy.estimators import FluxMaps, FluxPoints
from gammapy.makers import Maker
from gammapy.maps import Geom, Map, MapAxis, RegionGeom
from gammapy.modeling.models import FoVBackgroundModel, Models

import gammapy_nn

from ..adapters.exclusion import Exclusion
from ..adapters.input_files import read_exclusion
from ..adapters.stacking import Stack
from ..makers.region import check_rad_max
from ..utils.config import validate
from ..utils.files import PathLike
from ..utils.irf_gaps import QuickMapDatasetMaker
from ..utils.offline import offline
from .backgrounds import make_maker
from .checks import check_map, check_selection, check_settings, section
from .comparison import BackgroundComparison, compare_backgrounds
from .comparison_runs import make_method
from .config import CompareConfig, NNAnalysisConfig, SeparationConfig
from .masks import check_reaches, sky_region
from .reduction import Reduction
from .runs import reduce_runs
from .selection import check_files, open_data_store, select_ids, why_none_selected
from .time_slices import slice_runs

if TYPE_CHECKING:
    from ..estimators import EnsembleSeparationEstimator, SeparationResult

log = logging.getLogger(__name__)


class NNAnalysis(Analysis):
    """`~gammapy.analysis.Analysis` that also runs ``background: {method: nn}``.

    A stock configuration gives the stock result. Datasets are named by their run.

    Parameters
    ----------
    config : dict, `NNAnalysisConfig` or `~gammapy.analysis.AnalysisConfig`
        A stock configuration is copied.
    progress : callable, optional
        Is given a line of text at each step and run. By default they are logged.

    Attributes
    ----------
    runs : `~astropy.table.Table`
        Diagnostics of each run, after `get_datasets`.
    background_maker : `~gammapy.makers.Maker`
        The maker that `get_datasets` used; ours has learnt from the runs.
    separation : `~gammapy_nn.SeparationResult`
        After `get_separation`.
    comparison : `BackgroundComparison`
        After `get_comparison`.
    """

    def __init__(
        self, config: dict | AnalysisConfig, progress: Callable[[str], Any] = log.info
    ) -> None:
        super().__init__(config)
        self.progress = progress
        self.runs: Table | None = None
        self.background_maker: Maker | None = None
        self.excess_map: FluxMaps | None = None
        self.light_curve: FluxPoints | None = None
        self.separation: SeparationResult | None = None
        self.comparison: BackgroundComparison | None = None

    @property
    def config(self) -> NNAnalysisConfig:
        """The settings."""
        return self._config

    @config.setter
    def config(self, value: dict | AnalysisConfig) -> None:
        self._config = NNAnalysisConfig.of(value)

    @offline()
    def get_observations(self) -> None:
        """Select runs from the data store. An unknown id or a missing file is an error."""
        check_selection(self.config)
        super().get_observations()
        for observation in self.observations:
            check_files(observation, self.config.observations.required_irf)

    def check(self) -> None:
        """Raise an error for any fault of the settings that can be seen before the work starts."""
        check_settings(self.config)
        if not self.observations:
            cause = "call get_observations() first"
            if self.datastore is not None:
                cause = why_none_selected(self.datastore, self.config.observations)
            raise RuntimeError(f"No observations have been selected: {cause}.")
        datasets, first = self.config.datasets, self.observations[0]
        if datasets.type == "1d" and datasets.on_region.radius is None and first.rad_max is None:
            raise ValueError(
                f"datasets.on_region needs a radius: run {first.obs_id} has no RAD_MAX to give one."
            )
        if datasets.type == "1d" and datasets.background.method is not None:
            with section("datasets.on_region"):
                check_rad_max(self._create_geometry(), first)
        if datasets.type == "3d":
            needs = {"exposure": "aeff", "background": "bkg", "psf": "psf", "edisp": "edisp"}
            for name in self._map_selection():
                if name in needs and needs[name] not in first.available_hdus:
                    raise ValueError(
                        f"datasets.map_selection has {name}, but run {first.obs_id} has no "
                        f"{needs[name]}. Leave it out."
                    )
        if datasets.background.method is not None:
            self._create_background_maker()
        if self.config.separation is not None:
            self._create_estimator()
        if self.config.compare is not None:
            arguments = self._comparison_arguments()
            for name in self.config.compare.parameters:
                make_method(name, arguments["parameters"], None, arguments["geom"])

    def get_datasets(self) -> None:
        """Reduce the runs, on ``general.n_jobs`` workers.

        With ``general.cache_dir``, finished runs are kept there, and taken from there as long as
        the settings and the files are the same.
        """
        self.check()
        self.datasets, self.runs, self.background_maker = self._reduce(self.config.datasets.stack)

    def get_flux_points(self) -> None:
        """Estimate the flux points of the configured source."""
        self.flux_points: FluxPointsDataset | None = None
        try:
            super().get_flux_points()
        except KeyError:
            # gammapy ends by logging the upper limits, even if none were asked for.
            if self.flux_points is None:
                raise

    def get_excess_map(self) -> None:
        """Make the excess map over the current model. Several datasets are stacked for it."""
        if self.config.datasets.type == "3d" and len(self.datasets) > 1:
            with self._using(Datasets([self._stack_predictions()])):
                super().get_excess_map()
        else:
            super().get_excess_map()

    @offline()
    def get_light_curve(self) -> None:
        """Make the light curve. A stack that fits in no time interval gives way to its runs."""
        if not self._stack_spans_time_bins():
            super().get_light_curve()
            return
        sky = [m.copy(name=m.name) for m in self.models if not isinstance(m, FoVBackgroundModel)]
        for model in sky:
            model.datasets_names = None
        with self._using(self._reduce(stack=False)[0]):
            self.set_models(Models(sky))
            super().get_light_curve()

    @offline()
    def get_separation(self) -> "SeparationResult":
        """Separate the datasets' counts into source and background; unstacked ones jointly.

        A light curve has a point for each run or, with ``time_bin``, for each such interval.
        """
        estimator = self._create_estimator()
        if not self.datasets:
            raise RuntimeError("There are no datasets: call get_datasets() first.")
        datasets = self.datasets
        if estimator.light_curve and self.observations:
            if datasets.names == ["stacked"]:
                datasets = self._reduce(stack=False)[0]
            if estimator.time_bin is not None:
                datasets = slice_runs(datasets, self.observations, u.Quantity(estimator.time_bin))
        self.separation = estimator.run(datasets)
        return self.separation

    def get_comparison(self, models: Models | None = None) -> BackgroundComparison:
        """Run ours and the stock methods on the selected runs: see `compare_backgrounds`."""
        self.check()
        arguments = self._comparison_arguments()
        self.comparison = compare_backgrounds(self.observations, models=models, **arguments)
        return self.comparison

    def _comparison_arguments(self) -> dict[str, Any]:
        config, datasets = self.config, self.config.datasets
        settings, background = config.compare or CompareConfig(), datasets.background
        check_map(config)
        wcs, circle = datasets.geom.wcs.model_copy(), datasets.on_region
        if wcs.skydir.lon is None and circle.lon is not None:
            wcs.skydir = {"frame": circle.frame or "icrs", "lon": circle.lon, "lat": circle.lat}
        geom = self._create_wcs_geometry(wcs, [self._make_energy_axis(datasets.geom.axes.energy)])
        with section("compare.exclusion"):
            exclusion = self._read_exclusion(settings.exclusion or background.exclusion, geom)
        # The parameters of the configured method hold for it here too.
        parameters = {background.method: background.parameters} if background.method else {}
        return {
            "geom": geom,
            "on_region": None if circle.lon is None else sky_region(circle),
            "exclusion_mask": exclusion,
            "source": config.flux_points.source,
            "methods": settings.methods,
            "parameters": parameters | settings.parameters,
            "safe_mask_maker": self._create_safe_mask_maker(),
            "energy_axis_true": self._make_energy_axis(
                datasets.geom.axes.energy_true, "energy_true"
            ),
            "offset_max": datasets.geom.selection.offset_max,
            "binsz_irf": wcs.binsize_irf,
            "fit_range": (config.fit.fit_range.min, config.fit.fit_range.max),
            "containment_correction": datasets.containment_correction,
            "correlation_radius": config.excess_map.correlation_radius,
            "n_jobs": config.general.n_jobs,
            "parallel_backend": config.general.parallel_backend,
            "progress": self.progress,
        }

    def _reduce(self, stack: bool) -> tuple[Datasets, Table, Maker | None]:
        maker = self._create_background_maker()
        reduction = Reduction(
            self._create_reference_dataset(),
            self._create_dataset_maker(),
            self._create_safe_mask_maker(),
            2 * self.config.datasets.geom.selection.offset_max,
        )
        total = None
        if stack:
            is_map = self.config.datasets.type == "3d"
            empty = self._create_reference_dataset(name="stacked") if is_map else None
            total = Stack(empty)
        return reduce_runs(self.observations, reduction, maker, total, self.config, self.progress)

    @contextmanager
    def _using(self, datasets: Datasets) -> Iterator[None]:
        before, self.datasets = self.datasets, datasets
        try:
            yield
        finally:
            self.datasets = before

    def _stack_predictions(self) -> MapDataset:
        """The stack, with all that the models predict as its background."""
        total = self._create_reference_dataset(name="stacked")
        total.psf = None
        if any(dataset.mask_fit is not None for dataset in self.datasets):
            total.mask_fit = Map.from_geom(total.counts.geom, dtype=bool)
        stack = Stack(total)
        for dataset in self.datasets:
            stack.add(dataset)
            if dataset.evaluators:
                total.background.stack(dataset.npred_signal(), weights=dataset.mask_safe)
        return stack.result()

    def _stack_spans_time_bins(self) -> bool:
        if not (self.observations and self.datasets and self.datasets.names == ["stacked"]):
            return False
        bins = self.config.light_curve.time_intervals
        if bins.start is None or bins.stop is None:
            return False
        return not any(map(self.datasets.select_time, bins.start, bins.stop))

    def _create_estimator(self) -> "EnsembleSeparationEstimator":
        settings = self.config.separation or SeparationConfig()
        with section("separation"):
            if self.config.datasets.type != "3d":
                raise ValueError("it works on maps, so set 'datasets.type: 3d'")
            arguments: dict[str, Any] = {
                "exclusion_mask": self._read_exclusion(settings.exclusion, self._create_geometry()),
                "anchors": [sky_region(anchor) for anchor in settings.anchors] or None,
            } | settings.parameters
            if isinstance(edges := arguments.get("energy_edges"), dict):
                axis = self._make_energy_axis(validate(EnergyAxisConfig, edges))
                arguments["energy_edges"] = edges if axis is None else axis.edges
            estimator = gammapy_nn.EnsembleSeparationEstimator(**arguments)
            absent = {"exposure", "psf", "edisp"} - set(self.config.datasets.map_selection)
            if estimator.flux and absent:
                raise ValueError(f"flux needs {', '.join(sorted(absent))} in map_selection")
            return estimator

    def _set_data_store(self) -> None:
        self.datastore = open_data_store(self.config.observations.datastore)

    def _make_obs_table_selection(self) -> list[int]:
        return select_ids(self.datastore, self.config.observations)

    @staticmethod
    def _create_region_geometry(
        on_region_settings: SpatialCircleConfig, axes: list[MapAxis]
    ) -> RegionGeom:
        return RegionGeom.create(region=sky_region(on_region_settings), axes=axes)

    def _map_selection(self) -> list[str]:
        """The configured maps. Our method does without the background if runs have none."""
        datasets = self.config.datasets
        templates = all("bkg" in run.available_hdus for run in self.observations or [])
        keep_all = templates or datasets.background.method != "nn"
        return [name for name in datasets.map_selection if keep_all or name != "background"]

    def _create_dataset_maker(self) -> Maker:
        if self.config.datasets.type == "3d":
            return QuickMapDatasetMaker(self._map_selection())
        maker = super()._create_dataset_maker()
        if self.config.datasets.on_region.radius is None:
            # The effective area of a point-like response already holds the cut at RAD_MAX.
            maker.containment_correction = False
        return maker

    def _create_background_maker(self) -> Maker | None:
        settings = self.config.datasets.background
        if settings.method is None:
            return super()._create_background_maker()
        with section("datasets.background"):
            geom = self._create_geometry()
            exclusion = self._read_exclusion(settings.exclusion, geom)
            return make_maker(settings.method, settings.parameters, exclusion, geom)

    @staticmethod
    def _read_exclusion(path: PathLike | None, geom: Geom) -> Exclusion:
        exclusion = read_exclusion(path)
        check_reaches(exclusion, geom, str(path))
        return exclusion
