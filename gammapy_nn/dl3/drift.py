"""Water-Cherenkov events: drift-mode event lists for each class, and map datasets."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import astropy.units as u
import numpy as np
from astropy.table import Table
from gammapy.data import GTI, DataStore, EventList, Observation, Observations
from gammapy.datasets import MapDataset
from gammapy.maps import Map, WcsGeom
from regions import SkyRegion
from scipy.interpolate import make_interp_spline

from ..reco.binning import Binning
from ..reco.cuts import ScoreCuts
from ..reco.water.hawc import with_hawc_features
from ..reco.water.names import fhit_binning
from ..utils.files import PathLike, expand
from ..utils.job import Job
from . import good_time
from .dl2 import is_reconstructed
from .gadf import GadfRun
from .repeats import Recorded, find_shared_events
from .run_lists import runs_to_export
from .runs import Run
from .settings import RunSettings
from .sky import SIDEREAL_DAY, to_seconds
from .smoothing import smooth_rate
from .store import index_paths, place_runs, run_paths

Classes: TypeAlias = Binning | ScoreCuts | None

CLASS_TABLE = "classes.ecsv"
#: An energy bin with fewer events outside the excluded regions is masked.
MIN_COUNTS = 20
_STEPS, _STEPS_PER_BIN = 3600, 20  # of a sidereal day: for the good time, and for the hour angle
_STRIPS, _BLOCKS = 12, 6


def _by_class(runs: Sequence[Run], classes: Classes) -> tuple[Table, dict[int, list[GadfRun]]]:
    classes = fhit_binning(core_distance=None) if classes is None else classes
    binning = classes.binning if isinstance(classes, ScoreCuts) else classes
    indexed = []
    for run in runs:
        events = with_hawc_features(run.events)
        passed = is_reconstructed(events)
        if isinstance(classes, ScoreCuts):
            passed &= classes.passes(events)
        indexed.append((run, np.where(passed, binning.index(events), -1)))
    found = sorted({int(k) for _, index in indexed for k in np.unique(index)} - {-1})
    if not found:
        raise ValueError("No valid event passes the cuts and lies in one of the classes")
    selected = {k: [run.select(index == k) for run, index in indexed] for k in found}
    for number, own in selected.items():
        for part in own:
            part.keywords["EV_CLASS"] = str(number)
    return classes.to_table(), selected


def drift_observations(runs: Iterable[Run], classes: Classes = None) -> dict[int, Observations]:
    """The events of each class, as drift-mode observations with no response functions.

    Parameters
    ----------
    runs : iterable of `Run`
        Made with ``drift=True``. One with too few events is left out, with a warning.
    classes : `~gammapy_nn.reco.classifier.ScoreCuts` or `~gammapy_nn.reco.classifier.Binning`
        The classes with their cuts on ``gh_score``, or without. Default is HAWC's fHit bins with no
        cut, for events that were selected before.

    Returns
    -------
    observations : dict
        By class number, for the classes that have events.

    Examples
    --------
    ::

        runs = read_runs("transit*.dl2.fits", drift=True)
        by_class = drift_observations(runs, ScoreCuts(0.5, fhit_binning(core_distance=None)))
    """
    selected = _by_class(runs_to_export(runs), classes)[1]
    return {k: Observations([run.to_observation() for run in own]) for k, own in selected.items()}


def write_drift_stores(
    folder: PathLike, runs: Iterable[Run], classes: Classes = None, overwrite: bool = False
) -> dict[int, DataStore]:
    """Write `drift_observations`: a data store ``class_NN`` for each, and ``classes.ecsv``.

    Parameters
    ----------
    folder : str or `~pathlib.Path`
        It is made if it does not exist.
    runs, classes
        As for `drift_observations`.
    overwrite : bool, optional
        Whether to replace existing files. Default is False.

    Returns
    -------
    stores : dict of `~gammapy.data.DataStore`
        By class number.

    References
    ----------
    *Data formats for gamma-ray astronomy* (GADF), version 0.3.

    Examples
    --------
    ::

        stores = write_drift_stores("classes", read_runs("transit*.dl2.fits", drift=True))
    """
    folder, runs = expand(folder), runs_to_export(runs)
    inputs = [file for run in runs for file in run.files]
    with Job(folder, [folder / CLASS_TABLE], inputs, overwrite) as job:
        folders = place_classes(job, runs, classes)
    return {number: DataStore.from_dir(own) for number, own in folders.items()}


def place_classes(job: Job, runs: Sequence[Run], classes: Classes) -> dict[int, Path]:
    """Write the stores of the classes as results of ``job``, and return their folders."""
    table, selected = _by_class(runs, classes)
    folders = {number: job.folder / f"class_{number:02d}" for number in selected}
    job.check(path for own in folders.values() for path in run_paths(own, runs) + index_paths(own))
    for number, own in selected.items():
        place_runs(job, folders[number], own)
    table.write(job.place(job.folder / CLASS_TABLE))
    return folders


def drift_dataset(
    observations: Sequence[Observation],
    geom: WcsGeom,
    exclusion: Map | SkyRegion | Sequence[SkyRegion] | None = None,
    name: str | None = None,
) -> MapDataset:
    """Counts and background of one class, for `~gammapy.estimators.ExcessMapEstimator`.

    The background is a direct integration over the map itself. The events' hour angles and the
    good time give its run in right ascension, and the counts its run in declination and energy.
    The dataset has no exposure, so it gives significances and excess counts, not fluxes.

    Parameters
    ----------
    observations : `~gammapy.data.Observations`
        Drift-mode observations of one class. Their events must cover the whole map.
    geom : `~gammapy.maps.WcsGeom`
        With an energy axis.
    exclusion : map, region or list of regions, optional
        The sources, to keep out of the background. A map is True where there is none.
    name : str, optional
        The name of the dataset.

    Returns
    -------
    dataset : `~gammapy.datasets.MapDataset`

    Examples
    --------
    ::

        by_class = drift_observations(read_runs("transit*.dl2.fits", drift=True))
        axis = MapAxis.from_energy_bounds("1 TeV", "100 TeV", nbin=1)
        geom = WcsGeom.create(skydir=(83.6, 22.0), width=6, binsz=0.2, axes=[axis])
        dataset = drift_dataset(by_class[9], geom)
    """
    if geom.axes.names != ["energy"]:
        raise ValueError(f"The map needs the one axis 'energy', not {geom.axes.names}")
    image = geom.to_image()
    free = _free_pixels(image, exclusion)
    counts, hours = Map.from_geom(geom), np.zeros(_STEPS)
    lists = [observation.events for observation in observations]
    recorded = [
        _recorded(own.obs_id, events) for own, events in zip(observations, lists, strict=True)
    ]
    if names := find_shared_events(recorded):
        raise ValueError(f"A run is given twice: {' and '.join(names)} hold the same events")
    for events, (_, _, seconds) in zip(lists, recorded, strict=True):
        counts.fill_events(events)
        x, y, plane = geom.coord_to_idx(events.map_coord(geom))
        off = (x >= 0) & (y >= 0) & (plane >= 0) & free[y, x]
        turns = seconds[off] / SIDEREAL_DAY - events.radec.ra.deg[off] / 360
        hours += np.bincount(_step(turns), minlength=_STEPS)
    gti = GTI.from_stack([observation.gti for observation in observations])

    sky = image.get_coord().skycoord.icrs
    free &= np.isfinite(sky.ra.deg)
    size = np.nan_to_num(image.solid_angle().to_value(u.sr))
    step = _step(np.nan_to_num(sky.ra.deg) / 360)
    exposure = size * _transits(gti, hours, np.bincount(step[free], size[free], _STEPS))[step]
    off_counts = counts.data * (free & (exposure > 0))
    enough = off_counts.sum(axis=(1, 2)) >= MIN_COUNTS
    if not enough.any():
        raise ValueError(
            f"Only {off_counts.sum():.0f} events lie on the map outside the excluded regions, and "
            f"the background needs {MIN_COUNTS} in an energy bin"
        )
    background = np.zeros(geom.data_shape)
    dec = np.nan_to_num(sky.dec.deg)
    background[enough] = exposure * _profile(off_counts[enough], exposure * free, dec)
    _check_coverage(off_counts[enough].sum(axis=0), background.sum(axis=0) * free)
    return MapDataset(
        counts=counts,
        background=Map.from_geom(geom, data=background),
        mask_safe=Map.from_geom(geom, data=background > 0),
        gti=gti,
        name=name,
    )


def _recorded(obs_id: int, events: EventList) -> Recorded:
    results = {"reco_energy": events.energy, "ra": events.radec.ra, "dec": events.radec.dec}
    return Recorded(f"run {obs_id}", Table(results), to_seconds(events.time))


def _free_pixels(image: WcsGeom, exclusion: Map | SkyRegion | Sequence | None) -> np.ndarray:
    if isinstance(exclusion, Map):
        flat = exclusion.reduce_over_axes(np.logical_and, keepdims=False)
        return flat.get_by_coord(image.get_coord().skycoord) != 0  # NaN, beyond the map, is free
    regions = [exclusion] if isinstance(exclusion, SkyRegion) else list(exclusion or [])
    return ~image.region_mask(regions).data if regions else np.ones(image.data_shape, dtype=bool)


def _step(turns: np.ndarray) -> np.ndarray:
    return np.floor(turns * _STEPS).astype(int) % _STEPS


def _transits(gti: GTI, hours: np.ndarray, off_area: np.ndarray) -> np.ndarray:
    """The exposure by right ascension: the good time, folded with the hour-angle acceptance."""
    ends = good_time.from_table(gti, RunSettings()) / SIDEREAL_DAY * _STEPS
    whole, part = np.divmod(ends, 1)
    live = np.zeros(_STEPS)
    for column, sign in ((0, -1), (1, 1)):
        turn, step = np.divmod(whole[:, column].astype(int), _STEPS)
        passed = len(step) - np.cumsum(np.bincount(step, minlength=_STEPS))
        live += sign * (turn.sum() + passed + np.bincount(step, part[:, column], _STEPS))

    def folded(weights: np.ndarray) -> np.ndarray:
        result = np.fft.irfft(np.fft.rfft(live) * np.fft.rfft(weights).conj(), _STEPS)
        return np.where(result > 1e-9 * result.max(), result, 0)

    seen, watched = (x.reshape(-1, _STEPS_PER_BIN).sum(axis=1) for x in (hours, folded(off_area)))
    acceptance = np.divide(seen, watched, out=np.zeros(len(seen)), where=watched > 0)
    return folded(np.repeat(acceptance, _STEPS_PER_BIN))


def _profile(counts: np.ndarray, exposure: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """Counts over exposure in each pixel and energy bin, as a smooth function of declination."""
    used = exposure > 0
    edges = np.linspace(dec[used].min(), dec[used].max(), max(_STRIPS, int(np.ptp(dec[used]) / 2)))
    strip = np.unique(np.searchsorted(edges[1:-1], dec[used]), return_inverse=True)[1]
    total = np.bincount(strip, exposure[used])
    centres = np.bincount(strip, (exposure * dec)[used]) / total
    binned = np.array([np.bincount(strip, plane[used]) for plane in counts])
    rate = smooth_rate(binned, np.broadcast_to(total, binned.shape), centres)
    profile = np.exp(
        make_interp_spline(centres, np.log(rate), min(1, len(centres) - 1), axis=1)(dec)
    )
    norm = counts.sum(axis=(1, 2)) / (profile * exposure).sum(axis=(1, 2))
    return profile * norm[:, None, None]


def _check_coverage(counts: np.ndarray, background: np.ndarray) -> None:
    y, x = (
        index * _BLOCKS // n
        for index, n in zip(np.indices(counts.shape), counts.shape, strict=True)
    )
    seen, expected = (
        np.bincount((y * _BLOCKS + x).ravel(), m.ravel()) for m in (counts, background)
    )
    if np.any(expected - seen > np.maximum(5 * np.sqrt(expected), 0.3 * expected)):
        raise ValueError(
            "Parts of the map hold far fewer events than the rest. The events were probably cut "
            "to a region of the sky: choose a map inside it."
        )
