"""gammapy's map maker, with each response evaluated only as often as its shape needs."""

import copy
from typing import Any

import numpy as np
from astropy import units as u
from gammapy.data import Observation
from gammapy.datasets import MapDataset
from gammapy.irf import IRF, EDispKernelMap, EDispMap, FoVAlignment, PSFMap
from gammapy.makers import MapDatasetMaker
from gammapy.maps import Geom, Map, MapAxis, WcsGeom
from gammapy.utils.integrate import trapz_loglog

from ..adapters.observations import in_memory
from ..adapters.radial import Radial
from ..adapters.sky import direction, pixel_directions, solid_angles, tangent_axes
from ..adapters.tables import IRFTable
from ..utils.irf_gaps import fill_energy_gaps

PARTS = {"counts": "events", "background": "bkg", "psf": "psf", "edisp": "edisp"}
"""The part of an observation that each map is made from. All need the effective area."""

WIDEST = 60 * u.deg
"""Wider maps may have pixels off the sky, or too large to be flat, and are left to gammapy."""

LEAST_MIGRATION = 1e-8
"""Smaller entries of a dispersion matrix are zero, as in `~gammapy.makers.utils`."""


class QuickMapDatasetMaker(MapDatasetMaker):
    """`~gammapy.makers.MapDatasetMaker`, with the same arguments and maps, in less time.

    It opens each of a run's files once. An effective area, PSF or energy dispersion that depends
    only on the offset is evaluated on a few offsets, which are chosen so that a straight line
    between them misses no value by more than 0.1%. Everything else is left to gammapy: asymmetric
    responses, responses that are maps, HEALPix and region geometries, and drift mode.

    Examples
    --------
    >>> from gammapy.makers import DatasetsMaker, SafeMaskMaker
    >>> from gammapy_nn import NNBackgroundMaker, QuickMapDatasetMaker
    >>> makers = [QuickMapDatasetMaker(), SafeMaskMaker(["offset-max"]), NNBackgroundMaker()]
    >>> chain = DatasetsMaker(makers)
    """

    tag = "QuickMapDatasetMaker"

    def run(self, dataset: MapDataset, observation: Observation) -> MapDataset:
        """The maps of ``observation``, on the geometries of ``dataset``."""
        if isinstance(observation, Observation):
            observation = in_memory(observation, needed_parts(self))
        return super().run(dataset, observation)

    @staticmethod
    def make_exposure(geom: Geom, observation: Observation, use_region_center: bool = True) -> Map:
        """The exposure map, in true energy."""
        aeff = None if getattr(observation, "exposure", None) else observation.aeff
        if (offsets := _offsets(geom, observation, aeff, ["energy_true"])) is None:
            return MapDatasetMaker.make_exposure(geom, observation, use_region_center)
        return _exposure(geom, observation, offsets)

    def make_background(self, geom: Geom, observation: Observation) -> Map:
        """The counts that the background response predicts. Its ``meta`` has any oversampling."""
        background = self._background(geom, observation)
        if self.background_oversampling and isinstance(observation.bkg, IRF):
            background.meta["oversampling"] = self.background_oversampling
        return background

    def _background(self, geom: Geom, observation: Observation) -> Map:
        bkg = observation.bkg
        if not isinstance(bkg, IRF):
            return super().make_background(geom, observation)
        if self.background_interp_missing_data:
            fill_energy_gaps(bkg)
        turns = not bkg.has_offset_axis and bkg.fov_alignment == FoVAlignment.ALTAZ
        if turns or (directions := _directions(geom, observation, ["energy"])) is None:
            maker, observation = copy.copy(self), copy.copy(observation)
            maker.background_interp_missing_data, observation.bkg = False, bkg
            return MapDatasetMaker.make_background(maker, geom, observation)
        if self.background_pad_offset and bkg.has_offset_axis:
            bkg = bkg.pad(1, mode="edge", axis_name="offset")
        axis, factor = geom.axes[0], self.background_oversampling
        edges = (axis if factor is None else axis.upsample(factor)).edges
        rate = _rates(bkg, edges, _camera_coordinates(bkg, directions))
        scale = (rate.unit * u.sr * observation.observation_time_duration).to_value("")
        counts = rate.value.reshape(axis.nbin, factor or 1, -1)
        counts = counts[:, 0] if factor is None else np.nansum(counts, 1)
        counts = counts * (scale * solid_angles(geom))
        return Map.from_geom(geom, data=counts.reshape(geom.data_shape))

    def make_psf(self, geom: Geom, observation: Observation) -> PSFMap:
        """The PSF map."""
        offsets = _offsets(geom, observation, observation.psf, ["rad", "energy_true"])
        if offsets is None:
            return super().make_psf(geom, observation)
        rad, true = geom.axes
        psf = Radial.of(observation.psf, [true, rad], offsets)
        rings = 2 * np.pi * rad.center.value * rad.bin_width.value
        single = psf.values.astype(np.float32)  # as in a stack: this is most of a run's bytes
        data = _normalised(psf, single, psf.values @ rings).reshape(geom.data_shape)
        exposure = self._weights(geom, observation, offsets)
        return PSFMap(Map.from_geom(geom, data=data, unit=rad.unit**-2), exposure)

    def make_edisp(self, geom: Geom, observation: Observation) -> EDispMap:
        """The energy dispersion map, in migration."""
        offsets = _offsets(geom, observation, observation.edisp, ["migra", "energy_true"])
        if offsets is None:
            return super().make_edisp(geom, observation)
        migra, true = geom.axes
        edisp = Radial.of(observation.edisp, [true, migra], offsets)
        total = edisp.values @ migra.bin_width.value
        data = _normalised(edisp, edisp.values, total).reshape(geom.data_shape)
        exposure = self._weights(geom, observation, offsets)
        return EDispMap(Map.from_geom(geom, data=data), exposure)

    def make_edisp_kernel(self, geom: Geom, observation: Observation) -> EDispKernelMap:
        """The energy dispersion map, in reconstructed energy."""
        offsets = _offsets(geom, observation, observation.edisp, ["energy", "energy_true"])
        if offsets is None:
            return super().make_edisp_kernel(geom, observation)
        (reco, true), migra = geom.axes, observation.edisp.axes["migra"]
        edisp = Radial.of(observation.edisp, [true, migra], offsets)
        shares = edisp.values * migra.bin_width.value
        kernel = np.moveaxis(np.moveaxis(shares, 0, 1) @ _migration(migra, true, reco), 0, 1)
        data = _normalised(edisp, kernel, shares.sum(-1)).reshape(geom.data_shape)
        data[data < LEAST_MIGRATION] = 0
        exposure = self._weights(geom, observation, offsets)
        return EDispKernelMap(Map.from_geom(geom, data=data), exposure)

    def _weights(self, geom: WcsGeom, observation: Observation, offsets: np.ndarray) -> Map:
        """The exposure that weighs a response on ``geom`` in a stack."""
        first, true = geom.axes
        squashed = WcsGeom(geom.wcs, geom.npix, axes=[first.squash(), true])
        if _is_radial(observation.aeff):
            return _exposure(squashed, observation, offsets)
        return self.make_exposure_irf(squashed, observation)


def needed_parts(maker: MapDatasetMaker) -> set[str]:
    """The parts of an observation that a map or spectrum ``maker`` reads."""
    return {"aeff"} | {part for name, part in PARTS.items() if name in maker.selection}


def _directions(geom: Geom, observation: Observation, axes: list[str]) -> np.ndarray | None:
    """Unit vectors of the pixels, as rows: east of the pointing, north of it and towards it.

    None unless the pointing is fixed, and ``geom`` is one grid on the sky with these ``axes``.
    """
    pointing = getattr(getattr(observation, "pointing", None), "fixed_icrs", None)
    plain = isinstance(geom, WcsGeom) and geom.is_regular and geom.width.max() < WIDEST
    if pointing is None or not plain or geom.axes.names != axes:
        return None
    directions = tangent_axes(direction(pointing)) @ pixel_directions(geom).T
    return directions if np.isfinite(directions).all() else None


def _is_radial(irf: Any) -> bool:
    """Whether it depends on the offset alone. One for a single offset says nothing about a map."""
    return isinstance(irf, IRF) and irf.has_offset_axis and irf.axes["offset"].nbin > 1


def _offsets(geom: Geom, observation: Observation, irf: Any, axes: list[str]) -> np.ndarray | None:
    """Of the pixels in degrees, if ``irf`` is radial and `_directions` are known."""
    directions = _directions(geom, observation, axes) if _is_radial(irf) else None
    return None if directions is None else _camera_coordinates(irf, directions)["offset"].value


def _camera_coordinates(irf: IRF, directions: np.ndarray) -> dict[str, u.Quantity]:
    """As in `~gammapy.utils.coordinates.FoVICRSFrame`, where the longitude grows westward."""
    east, north, ahead = directions
    if irf.has_offset_axis:
        return {"offset": np.degrees(np.arctan2(np.hypot(east, north), ahead)) * u.deg}
    sign = 1 if irf.fov_alignment == FoVAlignment.REVERSE_LON_RADEC else -1
    lon, lat = sign * np.arctan2(east, ahead), np.arctan2(north, np.hypot(east, ahead))
    return {"fov_lon": np.degrees(lon) * u.deg, "fov_lat": np.degrees(lat) * u.deg}


def _rates(bkg: IRF, edges: u.Quantity, place: dict[str, u.Quantity]) -> u.Quantity:
    """The background between these energies, of shape (bins, pixels)."""
    if (table := IRFTable.of(bkg)) is None:
        rows = {name: values[None] for name, values in place.items()}
        return bkg.integrate_log_log("energy", energy=edges[:, None], **rows)
    values = table.at(energy=edges).at(**place).values()
    return trapz_loglog(values, edges.value[:, None], axis=0) * (bkg.unit * edges.unit)


def _exposure(geom: Geom, observation: Observation, offsets: np.ndarray) -> Map:
    aeff, livetime = observation.aeff, observation.observation_live_time_duration
    area = Radial.of(aeff, [geom.axes["energy_true"]], offsets)
    data = area.at_pixels(area.values * (aeff.unit * livetime).to_value("m2 s"))
    meta = {"livetime": livetime, "is_pointlike": aeff.is_pointlike}
    return Map.from_geom(geom, data=data.reshape(geom.data_shape), unit="m2 s", meta=meta)


def _normalised(response: Radial, values: np.ndarray, total: np.ndarray) -> np.ndarray:
    """``values`` over their ``total``, in each pixel; zero where the response is."""
    data, total = response.at_pixels(values), response.at_pixels(total)[:, None]
    data *= np.divide(1, total, out=np.zeros_like(total), where=total > np.finfo(float).tiny)
    return data


def _migration(migra: MapAxis, true: MapAxis, reco: MapAxis) -> np.ndarray:
    """The share of each bin of migration in each reconstructed bin: (true, migra, reco)."""
    ratios = (reco.edges / true.center[:, None]).to_value("")
    below = migra.coord_to_pix(ratios)[:, None] + 0.5 - np.arange(migra.nbin)[:, None]
    return np.diff(below.clip(0, 1))
