"""The background maker."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

import numpy as np
import torch
from gammapy.data import Observation
from gammapy.datasets import Datasets, MapDataset, MapDatasetOnOff, SpectrumDatasetOnOff
from gammapy.irf import Background3D
from gammapy.makers import Maker
from gammapy.maps import Map

from ..adapters.dispersion import safe_dispersion
from ..adapters.exclusion import Exclusion, exclusion_parts
from ..adapters.field import Field, check_geom
from ..adapters.inputs import as_datasets, as_fields
from ..adapters.observations import in_memory
from ..adapters.pointing import Pointing, run_column
from ..datasets import NNDataset
from ..datasets.pointings import label
from ..utils.files import PathLike
from ..utils.parallel import local_jobs
from ..utils.seeds import RandomState, member_seeds
from ..utils.threads import single_thread, thread_map
from . import datasets
from .adapt import Adapted, Adapter
from .field_of_view import PIXELS_PER_RADIUS, CannotModel, Events, GammaShape
from .irf import as_irf, irf_axis
from .joint_input import is_independent, paired, starting_from
from .learned import Learned
from .maker_file import read_maker, write_maker
from .reading import read_samples
from .region import OnRegion, as_on_off, check_rad_max, region_background
from .small_map import whole_field
from .template import FINE_BIN, WIDE_BIN, has_template, project_template, refine_template
from .training import learn

log = logging.getLogger(__name__)

FLOOR = 1e-30
"""Least background in a safe bin. It stays positive in single precision."""

STACKED_RUNS = 50
"""A spectrum that `fit` has not seen is made to be stacked with so many runs."""


class NNBackgroundMaker(Maker):
    """Estimate the background beside the sky, with no need for a mask or a template.

    It stands in for `~gammapy.makers.FoVBackgroundMaker` and
    `~gammapy.makers.RingBackgroundMaker` on maps, and for
    `~gammapy.makers.ReflectedRegionsBackgroundMaker` on spectra. Call `fit` first where you can:
    one run shows little of a faint source, and of the acceptance.

    Parameters
    ----------
    exclusion_mask : `~gammapy.maps.Map`, `~regions.SkyRegion` or list of regions, optional
        A map that is True where there is no source, or the regions that hold sources. A map may
        depend on energy, and excludes nothing beyond its footprint. By default the sources
        are found and fitted with the background.
    use_irf : bool, optional
        Start from the background template, where there is one. Default is True.
    random_state : int, optional
        Seed. Default is 0.
    """

    tag = "NNBackgroundMaker"

    def __init__(
        self, exclusion_mask: Exclusion = None, use_irf: bool = True, random_state: RandomState = 0
    ) -> None:
        exclusion_parts(exclusion_mask)
        if not isinstance(use_irf, bool | np.bool_):
            raise TypeError(f"use_irf must be True or False, not {use_irf!r}.")
        self.exclusion_mask = exclusion_mask
        self.use_irf = bool(use_irf)
        # A generator is drawn from once, so that all workers get the same seed.
        drawn = member_seeds(random_state, 1)[0]
        self.random_state = int(random_state) if isinstance(random_state, Integral) else drawn
        self._learned: Learned | None = None

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` has been called."""
        return self._learned is not None

    @property
    def found_sources(self) -> list[Map]:
        """For each field where `fit` has found sources, a mask that is False on them."""
        if self._learned is None:
            return []
        return [sky.mask() for sky in self._learned.skies] + [m.copy() for m in self._learned.masks]

    @property
    def found_sky(self) -> list[Map]:
        """For each such field, an image of its sources as a share of the background."""
        return [sky.image() for sky in self._learned.skies] if self._learned else []

    def fit(
        self,
        observations: Iterable[Observation],
        n_jobs: int | None = None,
        parallel_backend: str | None = None,
    ) -> "NNBackgroundMaker":
        """Learn the acceptance, and find the sources, in ON or OFF runs of one instrument.

        The acceptance is a smooth function of energy, position in the field of view, zenith
        angle and optical efficiency. It corrects the runs' background responses; with
        ``use_irf=False``, or if a run has none, it stands without them. With no
        ``exclusion_mask``, the sky is fitted with it, and is known signal in every later `run`.

        Parameters
        ----------
        observations : `~gammapy.data.Observations`
            At most 20,000, with fixed pointings.
        n_jobs, parallel_backend : optional
            For reading the runs, as in `~gammapy.makers.DatasetsMaker`. Training takes as many
            threads.

        Returns
        -------
        maker : `NNBackgroundMaker`
            This maker.
        """
        each = thread_map(local_jobs(n_jobs))
        with single_thread():
            data = read_samples(
                observations, self.use_irf, self.exclusion_mask, n_jobs, parallel_backend
            )
            self._learned = learn(*data, self.exclusion_mask, self.random_state, each)
        return self

    def run(self, dataset: MapDataset, observation: Observation | None = None) -> MapDataset:
        """Fit the background to the counts in ``dataset.mask``.

        A run that cannot be modelled gets a warning and an all-False ``mask_safe``. Diagnostics
        go to the ``NN_*`` columns of ``meta_table``.

        Parameters
        ----------
        dataset : `~gammapy.datasets.MapDataset` or `~gammapy.datasets.SpectrumDataset`
            On a map, models without free parameters count as known signal.
        observation : `~gammapy.data.Observation`, optional
            The run that ``dataset`` was made from. A spectrum needs it.

        Returns
        -------
        dataset : `~gammapy.datasets.MapDataset` or `~gammapy.datasets.SpectrumDatasetOnOff`
            The same map dataset, with its ``background`` set, a neutral background model and no
            dispersion into unsafe energies; or a spectrum whose OFF counts carry the background
            and its uncertainty.
        """
        datasets.check_filled(dataset)
        if isinstance(observation, Observation):
            observation = in_memory(observation, [])  # so that no part is read twice
        with single_thread():
            if dataset.counts.geom.is_region:
                return self._run_spectrum(dataset, observation)
            return self._run_map(dataset, observation)

    def make_dataset(
        self,
        datasets: Datasets | list[MapDataset] | MapDataset,
        observations: Iterable[Observation] | None = None,
        name: str | None = None,
    ) -> NNDataset:
        """One dataset for many runs, in which sky models are fitted together with the background.

        The acceptance is learned from these runs, so `fit` is not needed. What `fit` has learned
        mostly on other fields serves as their template. The ``exclusion_mask`` plays no part: give
        the dataset a ``mask_fit`` for the sources that its models leave out.

        Parameters
        ----------
        datasets : `~gammapy.datasets.Datasets` or list of `~gammapy.datasets.MapDataset`
            Unstacked runs of one instrument, with the same energy bins and pixel size. They are
            not changed. A stack is taken too, and gives much larger errors on wide sources.
        observations : `~gammapy.data.Observations`, optional
            Those runs. They give the templates of datasets that lack their original one, and the
            conditions that a learned acceptance depends on.
        name : str, optional
            Of the new dataset.

        Returns
        -------
        dataset : `NNDataset`
            With no models.
        """
        if isinstance(datasets, Map):
            raise TypeError("make_dataset needs MapDatasets, not a Map.")
        given = as_datasets(datasets, None)
        runs = paired(given, observations)
        pointings = list(map(self._pointing, given, runs))
        use_learned = is_independent(self._learned, pointings)
        with single_thread():
            starts = [
                self._start(*run, use_learned) for run in zip(given, runs, pointings, strict=True)
            ]
            return NNDataset.of(as_fields(starts), name)

    def background_error(self, dataset: MapDataset, observation: Observation | None = None) -> Map:
        """The 1 sigma error of ``dataset.background``, for a map that `run` made or their stack.

        Errors of neighbouring bins are strongly correlated. To carry them into a fit, use
        `make_dataset`.
        """
        with single_thread():
            adapted, common = self._refit(dataset, observation)
            part, covariance = adapted.uncertainty(common)
            counts = np.nan_to_num(adapted.field.flat(dataset.background), posinf=0).clip(min=0)
            variance = replace(part, counts=torch.as_tensor(counts)).variance(covariance)
            return adapted.field.to_map(variance.sqrt().numpy())

    def make_background_irf(self, observation: Observation) -> Background3D:
        """The background of one run as a GADF response, aligned with RA and Dec.

        It is adapted to the run's events. For an observation without events, it is what `fit`
        has learned. gammapy reverses the longitudes of any response on a H.E.S.S. DR1 run, so for
        those they are stored reversed, and the response says so.
        """
        events, ontime = self._events(observation), observation.observation_time_duration
        learned = self._acceptance_for(events.pointing, has_template(observation))
        adapter = self._adapter(learned, events.pointing, observation)
        try:
            with single_thread():
                radius = learned.radius if learned else events.radius
                pixel = radius / PIXELS_PER_RADIUS
                field = events.field(irf_axis(events), pixel, radius, 1.8 * radius, self.use_irf)
                if learned and observation.events is None:
                    counts = adapter.expected(replace(field, mask=np.ones_like(field.mask)))
                    counts = counts * (ontime.to_value("s") if learned.is_rate else 1)
                else:
                    counts = adapter.adapt(field).background.counts
        except CannotModel as cause:
            raise ValueError(f"No background for run {observation.obs_id}: {cause}.") from None
        return as_irf(field, counts.numpy() + FLOOR, observation)

    def write(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the settings, the exclusion mask and what `fit` has learned to a FITS file."""
        settings = {"use_irf": self.use_irf, "random_state": self.random_state}
        write_maker(path, settings, self.exclusion_mask, self._learned, overwrite)

    @classmethod
    def read(cls, path: PathLike) -> "NNBackgroundMaker":
        """Read a file that `write` made."""
        settings, exclusion, learned = read_maker(path)
        maker = cls(exclusion, **settings)
        maker._learned = learned
        return maker

    def _run_map(self, dataset: MapDataset, observation: Observation | None) -> MapDataset:
        check_geom(dataset.counts.geom)
        if isinstance(dataset, MapDatasetOnOff):  # its OFF counts would override the background
            models, dataset = dataset.models, dataset.to_map_dataset(name=dataset.name)
            dataset.background, dataset.models = None, models
        template, known = datasets.original_template(dataset)
        try:
            adapted = self._adapt_map(dataset, observation)
        except (CannotModel, FloatingPointError) as cause:
            background = Map.from_geom(dataset.counts.geom)
            if dataset.background is not None:
                background.data = np.nan_to_num(dataset.background.data, posinf=0, neginf=0)
            datasets.set_background(dataset, background, template, known)
            return _failed(dataset, observation, cause)
        counts = adapted.background.counts.numpy().clip(FLOOR, 1 / FLOOR)
        datasets.set_background(dataset, adapted.field.to_map(counts), template, known)
        dataset.edisp = safe_dispersion(dataset)
        datasets.record(dataset, datasets.diagnose(adapted))
        return dataset

    def _template(
        self, dataset: MapDataset, observation: Observation | None, pointing: Pointing | None
    ) -> tuple[Map | None, bool]:
        """The template to start from, if any, and whether no maker has fitted it to the counts."""
        template, original = datasets.original_template(dataset)
        if not self.use_irf:
            return None, True
        if template is not None and not (np.nan_to_num(template.data) > 0).any():
            template = None
        if not pointing or observation is None:
            return template, original or template is None
        if template is None or not original:
            return project_template(dataset.counts.geom, observation), True
        return refine_template(template, observation, FINE_BIN if self._learned else WIDE_BIN), True

    def _adapt_map(self, dataset: MapDataset, observation: Observation | None) -> Adapted:
        pointing = self._pointing(dataset, observation)
        template, original = self._template(dataset, observation, pointing)
        learned = self._placed_acceptance(pointing, observation, template is not None and original)
        try:
            field = Field.of(dataset, all_pixels=True)
        except ValueError as cause:
            raise CannotModel(str(cause).rstrip(".")) from None
        maps = {"counts": dataset.counts, "exposure": dataset.exposure, "background": template}
        field = replace(field, known=field.known_signal())
        field.dataset, whole = MapDataset(**maps, name=dataset.name), None
        if pointing and observation is not None:
            radius = learned.radius if learned else None
            whole = whole_field(field, observation, self.exclusion_mask, radius)
        return self._adapter(learned, pointing, observation).adapt(field, whole)

    def _run_spectrum(
        self, dataset: MapDataset, observation: Observation | None
    ) -> SpectrumDatasetOnOff:
        if observation is None:
            raise ValueError(
                f"The spectrum {dataset.name!r} needs its observation, whose whole field is "
                "modelled: call run(dataset, observation), before stacking."
            )
        events, axis = self._events(observation), dataset.counts.geom.axes[0]
        check_rad_max(dataset.counts.geom, observation, dataset.exposure)
        region = OnRegion(dataset.counts.geom, events)
        learned = self._acceptance_for(events.pointing, has_template(observation))
        n_runs, shared = _stack_allowance(learned, str(observation.obs_id), events.pointing)
        try:
            radius, offsets = events.radius, region.offsets(events.pointing.direction)
            if offsets.max() > 3 * radius:
                raise CannotModel("the ON region reaches beyond its field of view")
            reach = max(radius, offsets.max() + 0.1 * radius)
            field = events.field(axis, radius / PIXELS_PER_RADIUS, reach, reach, self.use_irf)
            coverage = region.coverage(field)
            if coverage[:, ~field.mask.any(0)].sum() > 0.02 * coverage.sum():
                raise CannotModel("its events or its template end inside the ON region")
            if dataset.mask is not None:
                safe = dataset.mask.data.reshape(-1, 1).astype(bool)
                field = replace(field, mask=field.mask & safe, counts=field.counts * safe)
            adapter = self._adapter(learned, events.pointing, observation)
            adapted = adapter.adapt(field, on_region=coverage.max(0) > 0, stacked_with=shared)
        except (CannotModel, FloatingPointError) as cause:
            empty = as_on_off(dataset, np.zeros(axis.nbin), np.ones(axis.nbin))
            return _failed(empty, observation, cause)
        on_off = as_on_off(dataset, *region_background(adapted, coverage, n_runs))
        datasets.record(on_off, datasets.diagnose(adapted))
        return on_off

    def _start(
        self,
        dataset: MapDataset,
        observation: Observation | None,
        pointing: Pointing | None,
        use_learned: bool,
    ) -> MapDataset:
        """``dataset`` with the background that an `NNDataset` starts from."""
        template, original = self._template(dataset, observation, pointing)
        if not original:
            raise ValueError(
                f"The background of dataset {label(dataset)} was already fitted to its counts, and "
                "its template is lost. Give make_dataset the observations too."
            )
        start = starting_from(dataset, template, pointing)
        learned = self._placed_acceptance(pointing, observation, template is not None)
        if use_learned and learned and start.mask is not None and start.mask.data.any():
            field = Field.of(start)
            counts = self._adapter(learned, pointing, None).expected(field).numpy()
            ontime = start.gti.time_sum.to_value("s") if learned.is_rate and start.gti else 1.0
            start.background = field.to_map(counts * ontime)
        return start

    def _refit(self, dataset: MapDataset, observation: Observation | None) -> tuple[Adapted, float]:
        """The fit behind a map's background, and how much to widen its prior."""
        datasets.check_filled(dataset)
        if dataset.counts.geom.is_region or isinstance(dataset, MapDatasetOnOff):
            raise TypeError("This is for a MapDataset. OFF counts already carry their errors.")
        if dataset.background is None:
            raise ValueError(f"Dataset {dataset.name!r} has no background yet. Call run first.")
        single = self._pointing(dataset, observation) is not None
        maker = self
        if not single:  # a stack's background is its own best template
            maker = NNBackgroundMaker(self.exclusion_mask, True, self.random_state)
            maker._learned = self._learned
        try:
            adapted = maker._adapt_map(dataset, observation)
        except CannotModel as cause:
            raise ValueError(f"Dataset {dataset.name!r} cannot be modelled: {cause}.") from None
        return adapted, 0.0 if single else 1.0

    def _pointing(self, dataset: MapDataset, observation: Observation | None) -> Pointing | None:
        """None for a stack of runs, or for drift mode."""
        ids = run_column(dataset, "OBS_ID").astype(str)
        if len(ids) > 1:
            return None
        if observation is None:
            return self._as_fitted(Pointing.of_dataset(dataset), "".join(ids))
        pointing = self._as_fitted(Pointing.of_observation(observation), str(observation.obs_id))
        if self._learned and pointing and np.isnan(pointing.conditions[2]):
            return Events.of(observation, self.exclusion_mask).pointing
        return pointing

    def _as_fitted(self, pointing: Pointing | None, obs_id: str) -> Pointing | None:
        """A run that `fit` has seen, or any part of it, keeps the conditions found then."""
        return (pointing and self._learned and self._learned.fitted(obs_id, pointing)) or pointing

    def _events(self, observation: Observation) -> Events:
        events = Events.of(observation, self.exclusion_mask)
        events.pointing = (
            self._as_fitted(events.pointing, str(observation.obs_id)) or events.pointing
        )
        return events

    def _acceptance_for(self, pointing: Pointing | None, templated: bool) -> Learned | None:
        """What `fit` has learned, if it applies to a run."""
        learned = self._learned
        if learned is None or pointing is None or pointing.instrument != learned.instrument:
            return None
        return learned if learned.is_rate or (templated and self.use_irf) else None

    def _placed_acceptance(
        self, pointing: Pointing | None, observation: Observation | None, templated: bool
    ) -> Learned | None:
        """A dataset alone does not say where the threshold is, which the acceptance depends on."""
        placed = pointing and (observation is not None or np.isfinite(pointing.conditions[2]))
        return self._acceptance_for(pointing, templated) if placed else None

    def _adapter(
        self, acceptance: Learned | None, pointing: Pointing | None, observation: Observation | None
    ) -> Adapter:
        adapter = Adapter(self.exclusion_mask, self._learned, acceptance, pointing)
        if self._learned and self._learned.skies and pointing and observation is not None:
            adapter.gamma_shape = GammaShape.of(observation, pointing)
        return adapter


def _stack_allowance(learned: Learned | None, obs_id: str, pointing: Pointing) -> tuple[int, float]:
    """How much of the usual variance to add to a spectrum's prior: for its error, and for its fit.

    gammapy stacks OFF counts as independent, but the runs share the error of what they start from.
    `fit` has corrected that for the runs it saw, so only their errors need to allow for each other.
    """
    if learned and learned.fitted(obs_id, pointing):
        return learned.n_near(pointing), 0.0
    return 0, STACKED_RUNS / (len(learned.pointings) if learned else 1)


def _failed(dataset: MapDataset, observation: Observation | None, cause: Exception) -> MapDataset:
    ids = [observation.obs_id] if observation is not None else run_column(dataset, "OBS_ID")
    run = f" (run {ids[0]})" if len(ids) == 1 else ""
    log.warning(
        "NNBackgroundMaker failed for %s%s: %s. Setting mask_safe to False.",
        dataset.name,
        run,
        cause,
    )
    dataset.mask_safe = Map.from_geom(dataset.counts.geom, dtype=bool)
    datasets.record(dataset, {"NN_STATUS": str(cause).encode("ascii", "replace").decode()})
    return dataset
