"""From one observation to its dataset: gammapy's makers, in the order that its `Analysis` has."""

import copy
from dataclasses import dataclass, field

import numpy as np
from astropy import units as u
from astropy.nddata import NoOverlapError
from gammapy.data import Observation
from gammapy.datasets import MapDataset, MapDatasetOnOff
from gammapy.makers import Maker, SafeMaskMaker
from gammapy.maps import Map, WcsGeom

from ..makers.template import fine_bins
from .status import SUSPECT

STOCK_FAILURES = {
    "FoVBackgroundMaker": "too few counts outside the exclusion mask, or no convergence",
}
"""Why a stock maker empties ``mask_safe``. Which of its causes applies, it only logs."""

IRF_PIXELS = 3
"""The least width of the cutout of a response, as in `~gammapy.irf.IRFMap.cutout`."""


@dataclass
class ReducedRun:
    """What one background method made of one run.

    Attributes
    ----------
    name : str
        The run's id, and the dataset's name.
    dataset : `~gammapy.datasets.MapDataset` or None
        None if the run misses the map, or has no OFF region.
    notes : list of str
        Why the run is not used, or what is doubtful about it.
    resumed : bool
        Whether it comes from the cache.
    seconds : float
        CPU time of the background step.
    """

    name: str
    dataset: MapDataset | None
    notes: list[str] = field(default_factory=list)
    resumed: bool = False
    seconds: float = 0.0

    @property
    def used(self) -> bool:
        """Whether any bin enters the analysis."""
        return self.dataset is not None and bool(self.dataset.mask_safe.data.any())

    @property
    def status(self) -> str:
        """The ``NN_STATUS`` of our maker; "ok" where that has not run."""
        table = None if self.dataset is None else self.dataset.meta_table
        return str(table["NN_STATUS"][0]) if table and "NN_STATUS" in table.colnames else "ok"

    @property
    def suspect(self) -> bool:
        """Whether the run is used, although its background failed a check."""
        return self.used and self.status.startswith(SUSPECT)


@dataclass
class Reduction:
    """How to make a run's map or spectrum, whichever method then gives its background.

    Attributes
    ----------
    reference : `~gammapy.datasets.MapDataset` or `~gammapy.datasets.SpectrumDataset`
        An empty dataset, which sets the geometry.
    dataset_maker, safe_mask_maker : `~gammapy.makers.Maker`
        gammapy's makers for it.
    cutout_width : `~astropy.units.Quantity`, optional
        Each run's map is cut to this width about its pointing. By default it is left whole.
    """

    reference: MapDataset
    dataset_maker: Maker
    safe_mask_maker: SafeMaskMaker
    cutout_width: u.Quantity | None = None

    @property
    def is_map(self) -> bool:
        """Whether it makes maps, not spectra."""
        return not self.reference.counts.geom.is_region

    def oversample_template(self) -> None:
        """Sum a map's template from fine energy bins, so that our maker need not do that anew."""
        self.dataset_maker.background_oversampling = int(
            fine_bins(self.reference.counts.geom).max()
        )

    def start(self, name: str, observation: Observation) -> ReducedRun:
        """The run before any background maker. A map has its safe mask; a spectrum has none yet."""
        try:
            dataset = self.dataset_maker.run(self._empty(name, observation), observation)
        except NoOverlapError:
            return ReducedRun(name, None, ["It lies outside the FOV of the map."])
        # gammapy hands on the observation's own table, which stacking would then extend.
        dataset.gti = dataset.gti and dataset.gti.copy()
        if self.is_map:
            dataset = self.safe_mask_maker.run(dataset, observation)
        return ReducedRun(name, dataset, self._missing_thresholds(observation))

    def finish(self, run: ReducedRun, observation: Observation, maker: Maker | None) -> ReducedRun:
        """``run``, as `start` left it, with the background of ``maker``. Its dataset may change."""
        if (dataset := run.dataset) is None:
            return run
        if not self.is_map and is_ours(maker):
            # Ours fits the safe energies alone. "bkg-peak" has to wait for the background.
            early = copy.copy(self.safe_mask_maker)
            early.methods = early.methods - {"bkg-peak"}
            dataset = early.run(dataset, observation)
        failure = None
        if maker is not None:
            had_safe_bins = dataset.mask_safe.data.any()
            dataset = maker.run(dataset=dataset, observation=observation)
            if not self.is_map and dataset.counts_off is None:
                cause = "No OFF region was found outside the exclusion mask."
                return ReducedRun(run.name, None, [cause, *run.notes])
            if had_safe_bins and not dataset.mask_safe.data.any():
                failure = _failure(maker, ReducedRun(run.name, dataset))
        if not self.is_map:
            dataset = self.safe_mask_maker.run(dataset, observation)
        run = ReducedRun(run.name, dataset, list(run.notes))
        if not run.used:
            run.notes.insert(0, failure or "The safe mask leaves no bin.")
        elif run.suspect:
            run.notes.insert(0, f"Its background is {run.status}.")
        return run

    def _empty(self, name: str, observation: Observation) -> MapDataset:
        """The geometries of ``reference.cutout``, which would also copy each of its empty maps."""
        reference = self.reference
        if not self.is_map or self.cutout_width is None:
            return reference.copy(name=name)
        # In gammapy's frame, so that a pointing on the edge of a pixel is rounded alike.
        centre = observation.get_pointing_icrs(observation.tmid).galactic
        counts = reference.counts.geom.cutout(centre, self.cutout_width)
        psf = reference.psf.psf_map.geom.cutout(centre, self.cutout_width, min_npix=IRF_PIXELS)
        exposure = WcsGeom(counts.wcs, counts.npix, axes=reference.exposure.geom.axes)
        edisp = WcsGeom(psf.wcs, psf.npix, axes=reference.edisp.edisp_map.geom.axes)
        return MapDataset(
            counts=_no_data(counts),
            exposure=_no_data(exposure),
            psf=type(reference.psf)(_no_data(psf)),
            edisp=type(reference.edisp)(_no_data(edisp)),
            name=name,
        )

    def _missing_thresholds(self, observation: Observation) -> list[str]:
        if "aeff-default" not in self.safe_mask_maker.methods:
            return []
        header = observation.aeff.meta
        return [
            f"Its effective area defines no {end} safe energy threshold."
            for end, key in (("lower", "LO_THRES"), ("upper", "HI_THRES"))
            if not header.get(key)
        ]


def is_ours(maker: Maker | None) -> bool:
    """Whether ``maker`` is a `~gammapy_nn.NNBackgroundMaker`, without loading that."""
    return maker is not None and maker.tag == "NNBackgroundMaker"


def background_of(dataset: MapDataset) -> np.ndarray | None:
    """Expected background counts: alpha times the OFF counts, or the model."""
    on_off = isinstance(dataset, MapDatasetOnOff)
    background = dataset.background if on_off else dataset.npred_background()
    return None if background is None else background.data


def _no_data(geom: WcsGeom) -> Map:
    return Map.from_geom(geom, data=np.broadcast_to(np.float32(0), geom.data_shape))


def _failure(maker: Maker, run: ReducedRun) -> str:
    cause = run.status if is_ours(maker) else STOCK_FAILURES.get(maker.tag, "no bin is left")
    return f"{maker.tag} failed: {cause}."
