"""One reconstruction chain's view of a point source: counts, maps, position and spectra."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table
from gammapy.data import Observation
from gammapy.datasets import MapDataset, SpectrumDataset, SpectrumDatasetOnOff
from gammapy.estimators import ExcessMapEstimator, SensitivityEstimator
from gammapy.makers import (
    MapDatasetMaker,
    RingBackgroundMaker,
    SafeMaskMaker,
    SpectrumDatasetMaker,
)
from gammapy.makers.utils import ThetaSquaredTable
from gammapy.maps import Map, MapAxis, RegionGeom, WcsGeom
from gammapy.modeling import Fit
from gammapy.modeling.models import (
    GaussianSpatialModel,
    LogParabolaSpectralModel,
    Models,
    PowerLaw2SpectralModel,
    SkyModel,
    SpectralModel,
)
from regions import CircleSkyRegion, PointSkyRegion, SkyRegion

from ..adapters.stacking import Stack
from ..makers import NNBackgroundMaker
from ..makers.template import has_template
from .backgrounds import make_maker
from .masks import mask_on
from .measure import fit_spectrum, power_law, region_statistics

log = logging.getLogger(__name__)

METHODS = ("multiple-off", "ring", "nn")
SHAPES = ("power-law", "log-parabola")
#: The map's pixels along a side, and their size, in ON radii.
_NPIX, _PIXEL = 121, 0.25
#: The ring's inner radius and width, in ON radii.
_RING = 5, 3
#: A sensitivity needs this many OFF counts in its bin.
_MIN_OFF_COUNTS = 5


def true_axis(axis: MapAxis) -> MapAxis:
    """True energies that can migrate into ``axis``."""
    low, high = axis.bounds
    return MapAxis.from_energy_bounds(low / 4, high * 4, 15, per_decade=True, name="energy_true")


def stack(datasets: Sequence[MapDataset]) -> MapDataset | None:
    """The sum of the datasets that have a safe bin, if there is one."""
    usable = [dataset for dataset in datasets if dataset.mask_safe.data.any()]
    if not usable:
        return None
    summed = Stack()
    for dataset in usable:
        summed.add(dataset)
    total = summed.result()
    if isinstance(total, SpectrumDatasetOnOff) and not total.counts_off.data.any():
        # gammapy weights each run's alpha by its OFF counts.
        total.acceptance.data[...] = np.mean([dataset.alpha.data for dataset in usable], axis=0)
        total.acceptance_off.data[...] = 1
    return total


class Chain:
    """The reductions of one chain's runs. Each is made when it is first needed.

    ``safe`` has a row for each run: which bins of ``axis`` to use. The runs hold no other events.
    """

    def __init__(
        self,
        runs: Sequence[Observation],
        safe: np.ndarray,
        axis: MapAxis,
        target: SkyCoord,
        on_radius: u.Quantity,
        exclusion: list[SkyRegion],
    ) -> None:
        self.runs, self.safe, self.axis = runs, safe, axis
        self.target, self.on_radius, self.exclusion = target, on_radius, exclusion
        self.point_like = runs[0].rad_max is not None
        self.region = (
            PointSkyRegion(target) if self.point_like else CircleSkyRegion(target, on_radius)
        )
        self.geom = WcsGeom.create(
            skydir=target, npix=_NPIX, binsz=_PIXEL * on_radius, proj="TAN", axes=[axis]
        )

    @cached_property
    def _on(self) -> list[SpectrumDataset]:
        empty = SpectrumDataset.create(RegionGeom(self.region, [self.axis]), true_axis(self.axis))
        maker = SpectrumDatasetMaker(["counts", "exposure", "edisp"], not self.point_like)
        spectra = [maker.run(empty.copy(), run) for run in self.runs]
        for spectrum, run, safe in zip(spectra, self.runs, self.safe, strict=True):
            if not spectrum.exposure.data.any():
                raise ValueError(f"The IRFs of run {run.obs_id} do not reach the target's offset")
            spectrum.mask_safe.data &= safe[:, None, None]
        return spectra

    def _with_background(self, maker: Any) -> list[SpectrumDatasetOnOff]:
        return [maker.run(on.copy(), run) for on, run in zip(self._on, self.runs, strict=True)]

    @cached_property
    def _learned(self) -> NNBackgroundMaker:
        maker = NNBackgroundMaker(self.exclusion)
        try:
            return maker.fit(self.runs)
        except ValueError as cause:  # the other methods still have something to say
            log.warning("No acceptance is learned over the runs: %s", cause)
            return maker

    @cached_property
    def _reflected(self) -> list[SpectrumDatasetOnOff]:
        return self._with_background(
            make_maker("reflected", {}, self.exclusion, self._on[0].counts.geom)
        )

    @cached_property
    def _cubes(self) -> list[tuple[MapDataset, MapDataset]]:
        """For each run: its map with the background of its IRFs if it has one, and with ours."""
        cubes, empty = [], MapDataset.create(self.geom, binsz_irf=self.geom.width.max() / 2)
        for run, safe in zip(self.runs, self.safe, strict=True):
            templated = has_template(run)
            cube = MapDatasetMaker(["counts", *["background"] * templated]).run(empty.copy(), run)
            if templated:
                cube.mask_safe.data &= SafeMaskMaker.make_mask_bkg_invalid(cube)
            cube.mask_safe.data &= safe[:, None, None]
            ours = self._learned.run(cube.copy(), run)
            cubes.append((cube if templated else ours, ours))
        return cubes

    @cached_property
    def _ring(self) -> list[SpectrumDatasetOnOff]:
        radii = (size * self.on_radius for size in _RING)
        maker, spectra = RingBackgroundMaker(*radii, mask_on(self.exclusion, self.geom)), []
        centre = np.s_[:, _NPIX // 2, _NPIX // 2, None, None]
        for on, run, (cube, _) in zip(self._on, self.runs, self._cubes, strict=True):
            masked = {
                name: getattr(cube, name) * cube.mask_safe for name in ("counts", "background")
            }
            off = {k: m.data[centre] for k, m in maker.make_maps_off(MapDataset(**masked)).items()}
            radius = self.on_radius
            if self.point_like:
                offset = self.target.separation(run.pointing.fixed_icrs)
                cut = run.rad_max.evaluate("nearest", energy=self.axis.center, offset=offset)
                radius = cut.reshape(-1, 1, 1)
            n_pixels = np.pi * (radius / (_PIXEL * self.on_radius)).to_value("") ** 2
            acceptance = masked["background"].data[centre] * n_pixels
            known = (acceptance > 0) & (off["acceptance_off"] > 0)
            ratio = np.divide(
                off["acceptance_off"], acceptance, out=np.ones(known.shape), where=known
            )
            maps = {"counts_off": off["counts_off"].round(), "acceptance_off": ratio}
            spectrum = SpectrumDatasetOnOff.from_spectrum_dataset(
                dataset=on.copy(),
                acceptance=1,
                **{name: Map.from_geom(on.counts.geom, data=data) for name, data in maps.items()},
            )
            spectrum.mask_safe.data &= known
            spectra.append(spectrum)
        return spectra

    @cached_property
    def _ours(self) -> list[SpectrumDatasetOnOff]:
        return self._with_background(self._learned)

    def spectra(self, method: str) -> list[SpectrumDatasetOnOff]:
        """Each run's ON and OFF counts by one of `METHODS`, with no safe bin where that fails."""
        if method == "multiple-off":
            return self._reflected
        return self._ring if method == "ring" else self._ours

    def statistics(self, method: str) -> dict[str, float]:
        """ON counts, background, excess, Li & Ma significance and S/B, by one of `METHODS`.

        NaN if the method fails on a run: the sums would not be those of the other rows.
        """
        spectra = self.spectra(method)
        complete = all(spectrum.mask_safe.data.any() for spectrum in spectra)
        row = region_statistics(stack(spectra)) if complete else {}
        n_on, background = row.get("counts", np.nan), row.get("background", np.nan)
        return {
            "n_on": n_on,
            "alpha_n_off": background,
            "excess": n_on - background,
            "significance": row.get("significance", np.nan),
            "s_over_b": (n_on - background) / background if background > 0 else np.nan,
        }

    def theta_squared(self) -> Table:
        """gammapy's table of ON and OFF counts against the squared angle from the target."""
        wobble = min(self.target.separation(run.pointing.fixed_icrs) for run in self.runs)
        reach = min(2.5 * self.on_radius, 0.65 * wobble).to_value("deg")
        axis = MapAxis.from_bounds(0, reach**2, 30, unit="deg2", name="theta_squared")
        table = ThetaSquaredTable(self.runs, axis, self.target, off_regions_number=3).run()
        table.meta.clear()
        return table

    @cached_property
    def _image(self) -> MapDataset:
        cubes = [ours if ours.mask_safe.data.any() else stock for stock, ours in self._cubes]
        total = stack(cubes)
        if total is None:
            raise ValueError("No run has enough events for a background map")
        maps = {name: getattr(total, name) for name in ("counts", "background", "mask_safe")}
        return MapDataset(**maps).to_image()

    def excess_map(self) -> Map:
        """The excess over our background within the ON radius of each pixel."""
        with np.errstate(invalid="ignore", divide="ignore"):
            maps = ExcessMapEstimator(self.on_radius).run(self._image)
        return maps.npred_excess.get_image_by_idx((0,))

    def position(self) -> dict[str, u.Quantity]:
        """The centre, errors and width of a round Gaussian fitted to the excess."""
        image = self._image.cutout(self.target, 6 * self.on_radius)
        geom = image.counts.geom
        image.exposure = Map.from_geom(geom.as_energy_true, data=1.0, unit="cm2 s")
        excess = max(float((image.counts - image.background).data.sum()), 1) * u.Unit("cm-2 s-1")
        low, high = self.axis.bounds
        spectrum = PowerLaw2SpectralModel(amplitude=excess, emin=low, emax=high)
        spectrum.index.frozen = True
        spot = GaussianSpatialModel.from_position(self.target, sigma=self.on_radius / 2)
        reach = 2 * self.on_radius.to_value("deg")
        spot.sigma.min, spot.sigma.max = reach / 40, reach
        for axis, scale in ((spot.lon_0, np.cos(self.target.dec.rad)), (spot.lat_0, 1)):
            axis.min, axis.max = axis.value - reach / scale, axis.value + reach / scale
        image.models = [SkyModel(spectrum, spot)]
        found = (
            Fit().run([image]).success and spectrum.amplitude.value > 3 * spectrum.amplitude.error
        )
        row = {
            "ra": spot.position.ra.deg * u.deg,
            "dec": spot.position.dec.deg * u.deg,
            "ra_err": (spot.lon_0.error * np.cos(self.target.dec) * u.deg).to("arcsec"),
            "dec_err": (spot.lat_0.error * u.deg).to("arcsec"),
            "sigma": spot.sigma.quantity,
            "deviation": spot.position.separation(self.target).arcsec * u.arcsec,
        }
        return {name: value * (1 if found else np.nan) for name, value in row.items()}

    def spectrum(self, shape: str, chosen: np.ndarray) -> tuple[SpectralModel | None, float]:
        """One of `SHAPES` fitted to the ``chosen`` runs on multiple OFF regions, and its statistic.

        None and NaN if the fit fails.
        """
        total = stack([own for own, use in zip(self._reflected, chosen, strict=True) if use])
        model = power_law(self.axis)
        if shape == "log-parabola":
            start = model.spectral_model
            model.spectral_model = LogParabolaSpectralModel(
                amplitude=start.amplitude,
                reference=start.reference,
                alpha=start.index.value,
                beta=0,
            )
        if total is None:
            return None, np.nan
        total.models = [model]
        excess = region_statistics(total)["excess"]
        for parameter in model.parameters.free_parameters:
            if parameter.name == "amplitude":
                parameter.value *= max(excess, 1) / total.npred_signal().data[total.mask.data].sum()
            else:
                parameter.min, parameter.max = -10, 10
        try:
            _, model = fit_spectrum(
                total, Models(model), model.name, self.region, False, (None, None)
            )
        except ValueError:
            return None, np.nan
        total.models = [model]
        return model.spectral_model, float(total.stat_sum())

    def sensitivity(self, livetime: u.Quantity) -> Table:
        """The least flux for 5 sigma in each bin, from the OFF counts scaled to ``livetime``."""
        total = stack(self._reflected)
        if total is None:
            raise ValueError("No run has OFF regions: the target must lie off the pointing")
        known = (total.mask_safe.data & (total.counts_off.data >= _MIN_OFF_COUNTS)).ravel()
        times = u.Quantity([run.observation_live_time_duration for run in self.runs])
        used = np.array([own.mask_safe.data.ravel() for own in self._reflected])
        factor = (livetime / np.maximum(times @ used, 1 * u.s)).to_value("")
        total.counts_off.data = np.maximum(total.counts_off.data, 1) * factor[:, None, None]
        total.acceptance.data[~known] = total.acceptance_off.data[~known] = 1
        with np.errstate(invalid="ignore", divide="ignore"):
            table = SensitivityEstimator().run(total)
        table["e2dnde"] = np.where(known, table["e2dnde"].quantity / factor, np.nan)
        return table[known]
