"""A sky model's expected counts at every pointing, by gammapy's evaluators."""

import copy

import numpy as np
from astropy import units as u
from astropy.coordinates import angular_separation
from gammapy.datasets import MapDataset
from gammapy.irf import PSFKernel
from gammapy.maps import Map, WcsGeom
from gammapy.modeling.models import SkyModel

from ..adapters.groups import psf_by_energy
from ..adapters.psf import psf_images
from .pointings import PointingSum, response_of

GROWTH, SHIFT = 1.1, 0.1
"""gammapy evaluates a model on a cutout about its first place and size, and gives up on one that a
minimiser has once moved off the map. So the cutouts are made anew when the model's radius has grown
by the first factor, or halved, or when it has moved by the second in degrees and in radii."""

N_KEPT = 4
"""Of earlier cutouts, since a minimiser returns from its first, long steps."""

PSF_REACH = 3 * u.deg
"""A model that ends further from a sum's pixels is not folded at all."""


class FoldedModel:
    """A ``model`` of the dataset ``name``, folded with the responses of its ``sums``."""

    def __init__(self, model: SkyModel, sums: list[PointingSum], name: str) -> None:
        self.model, self._sums, self._name = model, sums, name
        self._cutouts: list[_Cutout] = []
        self._kept: list[tuple[np.ndarray | None, list[_Cutout]]] = []
        self._made_for = model.spatial_model, dict(model.apply_irf), model.temporal_model
        self._shape = self._values = np.full(1, np.nan)

    def renewed(self) -> "FoldedModel":
        """With nothing kept but the cutouts and their IRFs, and those only for the same shape."""
        new = FoldedModel(self.model, self._sums, self._name)
        if new._made_for == self._made_for:
            new._kept = [(at, list(map(copy.copy, cutouts))) for at, cutouts in self._kept]
            for _, cutouts in new._kept:
                for cutout in filter(lambda cutout: len(cutout.columns), cutouts):
                    cutout.evaluator.reset_cache_properties()
        return new

    def add_to(self, cubes: list[np.ndarray]) -> None:
        """Add its counts to one cube of energies and pixels for each sum."""
        model = self.model
        if not np.array_equal(values := model.parameters.value, self._values):
            shape = model.spatial_model.parameters.value if model.spatial_model else np.zeros(0)
            if moved := not np.array_equal(shape, self._shape):
                self._follow()
            edges = self._sums[0].response.exposure.geom.axes[0].edges
            flux = model.spectral_model.integral(edges[:-1], edges[1:])
            for cutout in self._cutouts:
                cutout.update(flux, moved)
            self._shape, self._values = shape, values
        for cube, cutout in zip(cubes, self._cutouts, strict=True):
            cube[:, cutout.columns] += cutout.counts

    def _follow(self) -> None:
        """Choose cutouts that suit the model, or make them."""
        extent = None
        if self.model.spatial_model and (radius := self.model.evaluation_radius) is not None:
            extent = np.array([*self.model.position_lonlat, radius.to_value("rad")])
        for old, cutouts in self._kept:
            if extent is None or old is None or _suits(old, extent):
                self._cutouts = cutouts
                return
        self._cutouts = [_Cutout(self.model, part, self._name) for part in self._sums]
        self._kept = [(extent, self._cutouts), *self._kept[: N_KEPT - 1]]


def response_to(model: SkyModel, dataset: MapDataset, name: str) -> MapDataset | None:
    """The IRFs of ``dataset`` under this ``name``, with ``model``; None if that is out of reach.

    gammapy would take most of its time over the kernel of the PSF, so it is given one.
    """
    response, shape = response_of(dataset, name), model.spatial_model
    bounded = shape is not None and shape.evaluation_radius is not None
    if bounded and not model.contributes(response.mask_image, PSF_REACH):
        return None
    response.psf, response.models = None, [model]
    if shape is not None and dataset.psf is not None:
        geom = (dataset.mask_safe if psf_by_energy(dataset) else dataset.exposure).geom
        images = psf_images(dataset.psf, geom, model.position or geom.center_skydir)
        geom = WcsGeom.create(
            images.shape[1], geom.pixel_scales[0], frame=geom.frame, axes=geom.axes
        )
        response.evaluators[model.name].psf = PSFKernel(Map.from_geom(geom, data=images))
    return response


def _suits(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether a cutout for one longitude, latitude and radius holds a model with another."""
    is_near = angular_separation(*new[:2], *old[:2]) < np.radians(SHIFT) + SHIFT * old[2]
    return bool(is_near and old[2] / 2 <= new[2] <= GROWTH * old[2])


class _Cutout:
    """The ``counts`` of a model in those ``columns`` of one sum that it reaches."""

    def __init__(self, model: SkyModel, part: PointingSum, name: str) -> None:
        self.columns, self.counts = np.zeros(0, int), np.zeros((len(part.data.counts), 0))
        if (response := response_to(model, part.response, name)) is None:
            return
        self.evaluator = evaluator = response.evaluators[model.name]
        geom = response.mask_safe.geom
        evaluator.update(response.exposure, None, response.edisp, geom, response.mask_image)
        geom = geom.to_image()
        if not evaluator.contributes:
            return
        slices, place = evaluator.geom.cutout_slices(geom), np.full(geom.data_shape, -1)
        numbers = np.arange(evaluator.exposure.data[0].size).reshape(evaluator.geom.data_shape[1:])
        place[slices["parent-slices"]] = numbers[slices["cutout-slices"]]
        self.columns = np.flatnonzero(place.flat[part.pixels] >= 0)
        self.pixels = place.flat[part.pixels[self.columns]]
        self.counts = np.zeros((len(self.counts), len(self.columns)))
        self.is_product = bool(
            model.spatial_model
            and not (model.temporal_model or evaluator.apply_psf_after_edisp)
            and evaluator.edisp
            and all(model.apply_irf.values())
        )

    def update(self, flux: u.Quantity, moved: bool) -> None:
        """For a ``flux`` in each bin of true energy, and a shape that has ``moved`` or not.

        Most steps of a fit change the spectrum alone, and are then one product of matrices.
        """
        if not len(self.columns):
            return
        evaluator = self.evaluator
        if not self.is_product:
            self.counts = self._chosen(evaluator.compute_npred().data)
            return
        if moved:
            per_flux = evaluator.compute_flux_spatial().quantity * evaluator.exposure.quantity
            self.per_flux, self.unit = self._chosen(per_flux.value), per_flux.unit**-1
        weights = evaluator.edisp.pdf_matrix.T * flux.to_value(self.unit)
        self.counts = np.nan_to_num(weights, posinf=0, neginf=0) @ self.per_flux

    def _chosen(self, cube: np.ndarray) -> np.ndarray:
        values = cube.reshape(len(cube), -1)[:, self.pixels].astype(float)
        return np.nan_to_num(values, posinf=0, neginf=0)
