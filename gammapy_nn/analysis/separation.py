"""Reduced runs cut into intervals of time, without a new reduction for each."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from astropy import units as u
from gammapy.data import GTI, Observation
from gammapy.datasets import Datasets, MapDataset
from gammapy.maps import Map

from ..adapters.field import MAX_BINS
from .selection import run_names

REMAINDER = 0.2
"""What is left at the end of a run joins the last interval, if it is below this share of one."""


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
    span = (gti.time_stop.max() - start).to("s")
    steps = np.arange(1, math.ceil(float(span / width) - REMAINDER)) * width.to("s")
    edges = start + np.concatenate([[0] * u.s, steps, [span]])
    index = np.searchsorted(steps.value, (events.time - start).sec, side="right")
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
            meta_table=run.meta_table,
            name=f"{run.name}.{i + 1}",
        )
