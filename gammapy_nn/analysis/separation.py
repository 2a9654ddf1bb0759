"""What the separation is given: the runs behind a stack, intervals of time, and regions."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from astropy import units as u
from gammapy.data import GTI, Observation
from gammapy.datasets import Datasets, MapDataset, MapDatasetOnOff
from gammapy.maps import Map

from ..adapters.field import MAX_BINS
from ..adapters.models import sky_of
from ..adapters.region_files import read_regions
from ..adapters.region_shapes import sectors
from ..adapters.time_bins import time_edges
from ..utils.config import section
from . import from_config
from .config import NNAnalysisConfig, SeparationConfig
from .measure import sky_models
from .selection import run_names

if TYPE_CHECKING:
    from ..estimators.measurements import Measurements


def measurements(config: NNAnalysisConfig) -> "Measurements":
    """What the ``separation`` section asks of the result."""
    from ..estimators.measurements import Measurements, ring_edges

    settings, regions, rings = config.separation or SeparationConfig(), [], None
    with section("separation.regions"):
        regions += read_regions(settings.regions) if settings.regions else []
    with section("separation.sectors"):
        if circle := settings.sectors:
            centre = from_config.sky_region(circle).center
            regions += sectors(centre, circle.radius, circle.n or 0, circle.inner_radius)
    with section("separation.profile"):
        if circle := settings.profile:
            edges = ring_edges(circle.radius, circle.n or 0, circle.inner_radius)
            rings = from_config.sky_region(circle).center, edges
    with section("separation"):
        wanted = Measurements(regions, rings, settings.significance_radius)
        if wanted and settings.parameters.get("recipe") == "paper":
            raise ValueError("recipe='paper' gives no regions, profile or significance map.")
        if wanted and config.datasets.type == "3d":
            wanted.check([from_config.geometry(config)])
    return wanted


def runs_fit_in_memory(config: NNAnalysisConfig, observations: Sequence[Observation]) -> bool:
    """Whether the estimator takes as many bins as the runs' cutouts can have."""
    geom, settings = from_config.geometry(config), config.datasets.geom
    side = math.ceil(float(2 * settings.selection.offset_max / settings.wcs.binsize))
    n_energies, *pixels = geom.data_shape
    return len(observations) * n_energies * math.prod(min(n, side) for n in pixels) <= MAX_BINS


def in_place_of_stack(stack: MapDataset, runs: list[MapDataset]) -> Datasets | None:
    """The used ``runs``, with the masks and sky models that ``stack`` has now.

    None if ``stack`` is not their sum, as after a cutout or with simulated counts.
    """
    runs = [run for run in runs if run.mask_safe.data.any()]
    if not _is_sum(stack, runs):
        return None
    sky, mask, given = sky_models(stack.models), stack.mask, []
    for run in runs:
        if isinstance(run, MapDatasetOnOff):  # as when it was stacked
            run = run.to_map_dataset(name=run.name)
        run.mask_fit = mask and Map.from_geom(run.counts.geom, data=_part_of(mask, run))
        norm = [] if run.background_model is None else [run.background_model]
        run.models = [*sky, *norm]
        given.append(run)
    return Datasets([run for run in given if run.mask.data.any()] or given)


def _is_sum(stack: MapDataset, runs: list[MapDataset]) -> bool:
    total = Map.from_geom(stack.counts.geom)
    for run in runs:
        if total.geom.axes != run.counts.geom.axes or not total.geom.is_aligned(run.counts.geom):
            return False
        if _part_of(total, run).shape != run.counts.data.shape:
            return False
        total.stack(run.counts, weights=run.mask_safe)
    return np.array_equal(total.data, stack.counts.data)


def _part_of(whole: Map, run: MapDataset) -> np.ndarray:
    """The bins of ``whole`` that the cutout of ``run`` covers."""
    rows, columns = run.counts.geom.cutout_slices(whole.geom)["parent-slices"]
    return whole.data[..., rows, columns]


def slice_runs(runs: Datasets, observations: Sequence[Observation], width: u.Quantity) -> Datasets:
    """Intervals of ``width`` of each of ``runs``, which are named as `run_names` names them.

    Each has its own counts, and its share of the run's exposure and background.
    """
    n_bins = sum(d.counts.data.size * max(1, float(d.gti.time_sum / width)) for d in runs)
    if n_bins > MAX_BINS:
        raise ValueError(
            f"time_bin gives maps of {n_bins:.1e} bins in all, above the limit of {MAX_BINS:.0e}. "
            "Use a longer time_bin or a smaller map."
        )
    by_name = dict(zip(run_names(observations), observations, strict=True))
    return Datasets([part for run in runs for part in _slices(run, by_name[run.name], width)])


def _slices(run: MapDataset, observation: Observation, width: u.Quantity) -> Iterator[MapDataset]:
    events, background, gti = observation.events, run.npred_background(), run.gti
    start = gti.time_start.min()
    seconds = time_edges(0, (gti.time_stop.max() - start).sec, width.to_value("s"))
    edges = start + seconds * u.s
    index = np.searchsorted(seconds[1:-1], (events.time - start).sec, side="right")
    sky = sky_of(run.models)
    for i in range(len(edges) - 1):
        good: GTI = gti.select_time(edges[i : i + 2])
        if not len(good.table):
            continue
        share = float(good.time_sum / gti.time_sum)
        counts = Map.from_geom(run.counts.geom)
        counts.fill_events(events.select_row_subset(index == i))
        yield MapDataset(
            counts=counts,
            exposure=run.exposure and run.exposure * share,
            background=background and background * share,
            psf=run.psf and type(run.psf)(run.psf.psf_map, run.psf.exposure_map * share),
            edisp=run.edisp
            and type(run.edisp)(run.edisp.edisp_map, run.edisp.exposure_map * share),
            mask_safe=run.mask_safe,
            mask_fit=run.mask_fit,
            gti=good,
            models=sky or None,
            meta_table=run.meta_table,
            name=f"{run.name}.{i + 1}",
        )
