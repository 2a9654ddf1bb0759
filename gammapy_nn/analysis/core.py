"""gammapy's high-level interface, with our background maker and estimator."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from astropy import units as u
from astropy.table import Table
from gammapy.analysis import Analysis, AnalysisConfig
from gammapy.datasets import Datasets, FluxPointsDataset, MapDataset
from gammapy.estimators import ExcessMapEstimator, FluxMaps, FluxPoints
from gammapy.maps import Map
from gammapy.modeling.models import FoVBackgroundModel, Models

from ..adapters.models import sky_of
from ..adapters.stacking import Stack
from ..utils.offline import offline
from . import from_config
from .checks import check_map, check_runs, check_selection, check_settings
from .comparison import BackgroundComparison, compare_backgrounds
from .comparison_methods import comparison_maker
from .config import NNAnalysisConfig
from .datasets import ReducedData, make_datasets
from .measure import sky_models
from .profiled import (
    bare,
    common_mask,
    excess_map,
    fingerprint,
    profile_stack,
    profiles_background,
    unmodelled,
    why_unfit,
)
from .selection import open_data_store, run_names, select_observations, why_none_selected
from .separation import in_place_of_stack, runs_fit_in_memory, slice_runs

if TYPE_CHECKING:
    from ..datasets import NNDataset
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
        After `get_datasets`, a row for each run: whether it is ``used``, its ``ontime`` (min),
        ``threshold`` (TeV), ``counts`` and ``background``, our maker's ``NN_*`` columns, and
        ``notes`` on why it is not used, or is suspect.
    background_maker : `~gammapy.makers.Maker`
        The maker that `get_datasets` used; ours has learnt from the runs.
    profiled : `~gammapy_nn.NNDataset` or None
        The runs with a free background, once a 3D fit or an excess map of ``method: nn`` has used
        them in place of ``datasets``.
    residuals : `~gammapy.maps.Map` or None
        After `run_workflow`, the significance of what the models leave in ``profiled``.
    upper_limit : `~gammapy.estimators.FluxPoints` or None
        After `run_workflow`, the integral limit on a source that is not detected.
    separation : `~gammapy_nn.SeparationResult`
        After `get_separation`.
    comparison : `BackgroundComparison`
        After `get_comparison`.

    Examples
    --------
    ::

        analysis = NNAnalysis(NNAnalysisConfig.read("crab.yaml"))
        analysis.get_observations()
        analysis.get_datasets()
        print(analysis.runs["name", "NN_STATUS"])
        analysis.read_models("model.yaml")
        analysis.run_fit()
    """

    def __init__(
        self, config: dict | AnalysisConfig, progress: Callable[[str], Any] = log.info
    ) -> None:
        settings = NNAnalysisConfig.of(config)
        # gammapy's constructor only sets the logging, and is refused our method.
        super().__init__(NNAnalysisConfig(general=settings.general))
        self.config, self.progress = settings, progress
        self.runs: Table | None = None
        self.background_maker: Any = None
        self.excess_map: FluxMaps | None = None
        self.light_curve: FluxPoints | None = None
        self.separation: SeparationResult | None = None
        self.comparison: BackgroundComparison | None = None
        self.profiled: NNDataset | None = None
        self.upper_limit: FluxPoints | None = None
        self.residuals: Map | None = None
        self._stacked_runs: list[MapDataset] = []
        self._made: tuple[bytes, NNDataset | None] = b"", None

    @property
    def config(self) -> NNAnalysisConfig:
        """The settings."""
        return self._settings

    @config.setter
    def config(self, value: dict | AnalysisConfig) -> None:
        self._settings = NNAnalysisConfig.of(value)

    @offline()
    def get_observations(self) -> None:
        """Select runs from the data store. An unknown id or a missing file is an error."""
        check_selection(self.config)
        self.datastore = open_data_store(self.config.observations.datastore)
        self.observations = select_observations(self.datastore, self.config.observations)

    def check(self) -> None:
        """Raise an error for any fault of the settings that can be seen before the work starts."""
        config = self.config
        check_settings(config)
        if not self.observations:
            cause = "call get_observations() first"
            if self.datastore is not None:
                cause = why_none_selected(self.datastore, config.observations)
            raise RuntimeError(f"No observations have been selected: {cause}.")
        check_runs(config, self.observations)
        # Makers and the estimator check their own arguments as they are made.
        from_config.background_maker(config)
        if config.separation is not None:
            from_config.estimator(config)
        if config.compare is not None:
            arguments = self._comparison_arguments()
            for name in config.compare.parameters:
                comparison_maker(name, arguments["parameters"], None, arguments["geom"])

    def get_datasets(self) -> None:
        """Reduce the runs, on ``general.n_jobs`` workers.

        With ``general.cache_dir``, finished runs are kept there, and taken from there as long as
        the settings and the files are the same.
        """
        self.check()
        stack = self.config.datasets.stack
        to_separate = (
            stack
            and self.config.separation is not None
            and self._separates_runs(from_config.estimator(self.config))
        )
        to_profile = profiles_background(self.config) and self._runs_fit_in_memory()
        data = self._reduce(stack=stack, keep_runs=to_separate or to_profile or not stack)
        self.datasets = Datasets([data.stack] if stack else data.datasets)
        self.runs, self.background_maker = data.table, data.maker
        self._stacked_runs = data.datasets if stack else []
        self.profiled, self._made = None, (b"", None)

    @property
    def fitted(self) -> Datasets:
        """The datasets that the last fit ran on."""
        return self.datasets if self.profiled is None else Datasets([self.profiled])

    def run_fit(self) -> None:
        """Fit the models. With ``method: nn`` in 3D, the runs' background is fitted with them."""
        if (likelihood := self.likelihood()) is self.datasets:
            super().run_fit()
            return
        models = Models(self.models)  # asked for later, gammapy would put the old errors back
        with self._using(likelihood):
            super().run_fit()
            covariance = self.models.covariance
        for dataset in self.datasets:
            dataset.mask_fit = dataset.counts.geom.energy_mask(*self._fit_range())
        for model in models:
            if isinstance(model, FoVBackgroundModel):
                model.parameters.freeze_all()
        models.covariance.set_subcovariance(covariance)
        self.datasets.models = models

    def likelihood(self) -> Datasets:
        """What a fit runs on: ``profiled`` with the present sky models, or else ``datasets``.

        Sources that no model lies on, found or in the exclusion mask, are left out of ``profiled``.
        """
        if not (profiles_background(self.config) and self.datasets):
            return self.datasets
        sky, stack = sky_of(self.models), self.datasets[0]
        name = stack.name if len(self.datasets) == 1 else "runs"
        if cause := why_unfit(sky, name):
            log.warning("%s, so the background is taken as exact.", cause)
            self.profiled = None
            return self.datasets
        self.profiled = dataset = self._profiled_runs().copy(name)
        if sky:
            dataset.models = sky
            maker: Any = self.background_maker or from_config.background_maker(self.config)
            dataset.mask_safe.data &= ~unmodelled(dataset, sky, maker.exclusion_mask)
        dataset.mask_fit = common_mask(self.datasets, dataset.geom)
        return Datasets([dataset])

    def get_flux_points(self) -> None:
        """Estimate the flux points of the configured source."""
        self.flux_points: FluxPointsDataset | None = None
        try:
            with self._using(self.likelihood()):
                super().get_flux_points()
        except KeyError:
            # gammapy ends by logging the upper limits, even if none were asked for.
            if self.flux_points is None:
                raise

    def get_excess_map(self) -> None:
        """Make the excess map over the current model. Several datasets are stacked for it."""
        several = self.config.datasets.type == "3d" and len(self.datasets) > 1
        stack = Datasets([self._stack_predictions()]) if several else self.datasets
        if (likelihood := self.likelihood()) is self.datasets:
            with self._using(stack):
                super().get_excess_map()
            return
        settings = self.config.excess_map
        axis = from_config.energy_axis(settings.energy_edges)
        options = {"energy_edges": axis and axis.edges} | settings.parameters
        estimator = ExcessMapEstimator(settings.correlation_radius, **options)
        self.excess_map = excess_map(likelihood[0], stack[0], estimator)

    @offline()
    def get_light_curve(self) -> None:
        """Make the light curve. A stack that fits in no time interval gives way to its runs."""
        if not self._stack_spans_time_bins():
            super().get_light_curve()
            return
        sky = sky_models(self.models)
        with self._using(Datasets(self._reduce().datasets)):
            self.set_models(sky)
            super().get_light_curve()

    @offline()
    def get_separation(self) -> "SeparationResult":
        """Separate the counts into source and background, in a joint fit of the runs.

        A stack gives way to the runs that it was made of, since only they tell the sky from what
        is fixed in the camera. Its masks and models hold for them. A light curve has a point for
        each run or, with ``time_bin``, for each such interval.

        Returns
        -------
        result : `~gammapy_nn.SeparationResult`
            Also kept as ``separation``.
        """
        estimator = from_config.estimator(self.config)
        if not self.datasets:
            raise RuntimeError("There are no datasets: call get_datasets() first.")
        datasets = self._runs_of_stack(estimator) or self.datasets
        if estimator.time_bin is not None and self.observations and not self._is_stack(datasets):
            datasets = slice_runs(datasets, self.observations, u.Quantity(estimator.time_bin))
        estimator.progress = self.progress
        self.separation = estimator.run(datasets)
        return self.separation

    def get_comparison(self, models: Models | None = None) -> BackgroundComparison:
        """Run ours and the stock methods on the selected runs: see `compare_backgrounds`.

        Parameters
        ----------
        models : `~gammapy.modeling.models.Models`, optional
            To fit with each method. By default, a power law.

        Returns
        -------
        comparison : `BackgroundComparison`
            Also kept as ``comparison``.
        """
        self.check()
        self.comparison = compare_backgrounds(
            self.observations, models=models, progress=self.progress, **self._comparison_arguments()
        )
        return self.comparison

    def _comparison_arguments(self) -> dict[str, Any]:
        check_map(self.config)
        return from_config.comparison_arguments(self.config)

    def _reduce(self, stack: bool = False, keep_runs: bool = True) -> ReducedData:
        return make_datasets(
            self.config, self.observations, self.progress, stack=stack, keep_runs=keep_runs
        )

    def _is_stack(self, datasets: Datasets | None) -> bool:
        """Whether ``datasets`` is a stack, with observations to go back to."""
        return bool(self.observations and datasets and datasets.names == ["stacked"])

    def _runs_of_stack(self, estimator: "EnsembleSeparationEstimator") -> Datasets | None:
        """The runs to separate in place of the stack; None if there is none, or it must do."""
        if estimator.recipe == "paper" or not self._is_stack(self.datasets):
            return None
        cause = "The runs' maps have too many bins in all"
        if self._separates_runs(estimator):
            reduced = self._stacked_runs or self._reduce().datasets
            if runs := in_place_of_stack(self.datasets[0], reduced):
                return runs
            cause = "The stack is not the sum of the selected runs"
        log.warning("%s, so the stack is separated in their place, with wider errors.", cause)
        return None

    def _separates_runs(self, estimator: "EnsembleSeparationEstimator") -> bool:
        """Whether ``estimator`` is given the runs of a stack. The paper's recipe takes one cube."""
        if estimator.light_curve:
            return True
        return estimator.recipe != "paper" and self._runs_fit_in_memory()

    def _runs_fit_in_memory(self) -> bool:
        return runs_fit_in_memory(self.config, self.observations)

    def _fit_range(self) -> tuple[u.Quantity | None, u.Quantity | None]:
        return self.config.fit.fit_range.min, self.config.fit.fit_range.max

    def unstacked(self) -> list[MapDataset]:
        """The used runs, with no models and no ``mask_fit``; or a ValueError with the cause."""
        if not (self.observations and self.background_maker):
            raise ValueError("The datasets were not made from observations in this analysis")
        if not self._runs_fit_in_memory():
            raise ValueError("The runs' maps have too many bins in all")
        if not self._is_stack(self.datasets):
            return [bare(run) for run in self.datasets if run.mask_safe.data.any()]
        self._stacked_runs = self._stacked_runs or self._reduce().datasets
        runs = in_place_of_stack(bare(self.datasets[0]), list(map(bare, self._stacked_runs)))
        if runs is None:
            raise ValueError("The stack is not the sum of the selected runs")
        return list(runs)

    def _profiled_runs(self) -> "NNDataset":
        """It is made anew only when the counts or the safe masks have changed."""
        key, made = fingerprint(self.datasets), self._made[1]
        if made is None or key != self._made[0]:
            try:
                runs = self.unstacked()
            except ValueError as cause:
                log.warning("%s, so their stack is fitted, with wider errors.", cause)
                made = profile_stack(self.datasets, self.config)
            else:
                self.progress(f"Fitting the background of {len(runs)} runs together")
                made = self.profile_runs(runs)
            self._made = key, made
        return made

    @offline()
    def profile_runs(self, runs: list[MapDataset]) -> "NNDataset":
        """One dataset of these ``runs``, which are named as in ``datasets``."""
        by_name = dict(zip(run_names(self.observations), self.observations, strict=True))
        return self.background_maker.make_dataset(runs, [by_name[run.name] for run in runs])

    @contextmanager
    def _using(self, datasets: Datasets) -> Iterator[None]:
        before, self.datasets = self.datasets, datasets
        try:
            yield
        finally:
            self.datasets = before

    def _stack_predictions(self) -> MapDataset:
        """The stack, with all that the models predict as its background."""
        total = from_config.empty_dataset(self.config, "stacked")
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
        bins = self.config.light_curve.time_intervals
        if not self._is_stack(self.datasets) or bins.start is None or bins.stop is None:
            return False
        return not any(map(self.datasets.select_time, bins.start, bins.stop))
