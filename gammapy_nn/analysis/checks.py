"""Faults of a whole configuration that would otherwise show only after the work has started.

gammapy's settings are assigned one at a time, and pydantic checks each alone. What they must
satisfy together can only be checked on the finished configuration.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from astropy import units as u
from gammapy.analysis.config import TimeRangeConfig
from gammapy.data import Observation
from gammapy.estimators import ExcessMapEstimator, FluxPointsEstimator, LightCurveEstimator
from gammapy.makers import SafeMaskMaker

from ..makers.region import check_rad_max
from ..utils.config import section, suggest
from ..utils.parallel import resolve_backend
from . import from_config
from .config import NNAnalysisConfig
from .parameters import arguments, check_background_parameters, check_names

MAX_MAP_BINS = 5 * 10**8
MAX_ENERGY_BINS = 2000
PSF_RADII = 66
OPTIONAL_QUANTITIES = ("errn-errp", "ul", "scan", "sensitivity", "all")
RESPONSES = {"exposure": "aeff", "background": "bkg", "psf": "psf", "edisp": "edisp"}
"""What each map of ``datasets.map_selection`` is made from."""


def check_selection(config: NNAnalysisConfig) -> None:
    """Check the ``observations`` section."""
    with section("observations.obs_cone"):
        _check_circle(config.observations.obs_cone, needs=("frame", "lon", "lat", "radius"))
    with section("observations.obs_time"):
        _check_times(config.observations.obs_time)


def check_settings(config: NNAnalysisConfig) -> None:
    """Check what the reduction and the later steps will need."""
    if config.general.n_jobs < 1:
        raise ValueError(f"general.n_jobs must be at least 1, not {config.general.n_jobs}.")
    resolve_backend(config.general.parallel_backend)
    _check_ranges(config)
    datasets = config.datasets
    with section("datasets.on_region"):
        _check_circle(datasets.on_region, needs=("lon", "lat"), required=datasets.type == "1d")
    if datasets.type == "3d":
        check_map(config)
    with section("datasets.background"):
        _check_background(config)
    with section("datasets.safe_mask.parameters"):
        _check_call(SafeMaskMaker, datasets.safe_mask.parameters, ("methods",))
        if isinstance(offset := datasets.safe_mask.parameters.get("fixed_offset"), str):
            u.Quantity(offset).to("deg")
    taken = ("energy_edges", "source", "fit", "n_jobs", "time_intervals", "correlation_radius")
    for key, estimator in (
        ("flux_points", FluxPointsEstimator),
        ("light_curve", LightCurveEstimator),
        ("excess_map", ExcessMapEstimator),
    ):
        with section(f"{key}.parameters"):
            _check_call(estimator, getattr(config, key).parameters, taken)
    with section("light_curve.time_intervals"):
        _check_times(config.light_curve.time_intervals)
    for anchor in config.separation.anchors if config.separation else []:
        with section("separation.anchors"):
            _check_circle(anchor, needs=("lon", "lat", "radius"), required=True)


def check_runs(config: NNAnalysisConfig, observations: Sequence[Observation]) -> None:
    """Check that the runs, judged by the first, have the responses that the settings need."""
    datasets, first = config.datasets, observations[0]
    if datasets.type == "3d":
        for name in from_config.map_selection(config, observations):
            if name in RESPONSES and RESPONSES[name] not in first.available_hdus:
                raise ValueError(
                    f"datasets.map_selection has {name}, but run {first.obs_id} has no "
                    f"{RESPONSES[name]}. Leave it out."
                )
        return
    if datasets.on_region.radius is None and first.rad_max is None:
        raise ValueError(
            f"datasets.on_region needs a radius: run {first.obs_id} has no RAD_MAX to give one."
        )
    if datasets.background.method is not None:
        with section("datasets.on_region"):
            check_rad_max(from_config.geometry(config), first)


def check_map(config: NNAnalysisConfig) -> None:
    """Check that the map has pixels, and that it fits in memory."""
    geom, wcs = config.datasets.geom, config.datasets.geom.wcs
    with section("datasets.geom.wcs.skydir"):
        if wcs.skydir.lon is not None or wcs.skydir.lat is not None:
            _check_circle(wcs.skydir, needs=("frame", "lon", "lat"))
        elif config.datasets.type == "3d" and wcs.skydir.frame is None:
            raise ValueError("give the map's frame, lon and lat")
    for key, angle in (
        ("wcs.binsize", wcs.binsize),
        ("wcs.binsize_irf", wcs.binsize_irf),
        ("wcs.width.width", wcs.width.width),
        ("wcs.width.height", wcs.width.height),
        ("selection.offset_max", geom.selection.offset_max),
    ):
        if not 0 < angle.deg <= 360:
            raise ValueError(f"datasets.geom.{key} must lie between 0 and 360 deg, not {angle}.")
    if wcs.binsize > min(wcs.width.width, wcs.width.height):
        raise ValueError("datasets.geom.wcs.binsize is larger than the map.")
    area, n_reco = wcs.width.width.deg * wcs.width.height.deg, geom.axes.energy.nbins
    n_true = geom.axes.energy_true.nbins or n_reco
    for key, n_bins in (
        ("binsize", area / wcs.binsize.deg**2 * max(n_reco, n_true)),
        ("binsize_irf", area / wcs.binsize_irf.deg**2 * n_true * max(n_reco, PSF_RADII)),
    ):
        if n_bins > MAX_MAP_BINS:
            raise ValueError(
                f"datasets.geom.wcs.{key} gives a map of {n_bins:.1e} bins, above the limit of "
                f"{MAX_MAP_BINS:.0e}. Use larger pixels, a smaller map or fewer energy bins."
            )


def _check_ranges(config: NNAnalysisConfig) -> None:
    axes = config.datasets.geom.axes
    for key, axis in (
        ("datasets.geom.axes.energy", axes.energy),
        ("datasets.geom.axes.energy_true", axes.energy_true),
        ("flux_points.energy", config.flux_points.energy),
        ("excess_map.energy_edges", config.excess_map.energy_edges),
        ("light_curve.energy_edges", config.light_curve.energy_edges),
    ):
        if axis is axes.energy or any(value is not None for _, value in axis):
            if absent := [name for name, value in axis if value is None]:
                raise ValueError(f"{key} lacks {', '.join(absent)}.")
            if not 0 < axis.min < axis.max < np.inf * u.TeV:
                raise ValueError(f"{key} must have 0 < min < max, not {axis.min} and {axis.max}.")
            if not 1 <= axis.nbins <= MAX_ENERGY_BINS:
                raise ValueError(f"{key}.nbins must lie between 1 and {MAX_ENERGY_BINS}.")
    low, high = (config.fit.fit_range.min, config.fit.fit_range.max)
    low = axes.energy.min if low is None else max(low, axes.energy.min)
    high = axes.energy.max if high is None else min(high, axes.energy.max)
    if not low < high:
        raise ValueError("fit.fit_range holds none of the energies of datasets.geom.axes.energy.")
    if not config.excess_map.correlation_radius > 0 * u.deg:
        raise ValueError("excess_map.correlation_radius must be above zero.")


def _check_background(config: NNAnalysisConfig) -> None:
    datasets, method = config.datasets, config.datasets.background.method
    if method is None:
        return
    check_background_parameters(method, datasets.background.parameters)
    needs = {"reflected": "1d", "ring": "3d", "fov_background": "3d"}.get(method, datasets.type)
    if datasets.type != needs:
        raise ValueError(f"the method {method} needs 'datasets.type: {needs}'")
    if method == "ring" and datasets.geom.axes.energy.nbins > 1:
        raise ValueError("the method ring needs a single-bin energy axis")


def _check_call(cls: type, parameters: dict, taken: tuple[str, ...]) -> None:
    check_names(parameters, {k: v for k, v in arguments(cls).items() if k not in taken})
    cls(**parameters)
    # gammapy passes over an optional quantity that it does not know.
    if cls is not ExcessMapEstimator:
        for name in np.atleast_1d(parameters.get("selection_optional") or []).tolist():
            if name not in OPTIONAL_QUANTITIES:
                raise ValueError(
                    f"unknown quantity {name!r} ({suggest(name, OPTIONAL_QUANTITIES)})"
                )


def _check_circle(circle: Any, needs: tuple[str, ...], required: bool = False) -> None:
    if not required and circle.lon is None and circle.lat is None:
        return
    if absent := [name for name in needs if getattr(circle, name) is None]:
        raise ValueError(f"give {', '.join(absent)}")
    if not (np.isfinite(circle.lon.deg) and abs(circle.lat.deg) <= 90):
        raise ValueError(f"lon {circle.lon} and lat {circle.lat} are no place on the sky")
    radius = getattr(circle, "radius", None)
    if radius is not None and not radius.deg > 0:
        raise ValueError(f"the radius must be above zero, not {radius}")


def _check_times(times: TimeRangeConfig) -> None:
    if times.start is None and times.stop is None:
        return
    if times.start is None or times.stop is None or times.start.shape != times.stop.shape:
        raise ValueError("give a stop for each start")
    if not np.all(times.start < times.stop):
        raise ValueError("each stop must come after its start")
