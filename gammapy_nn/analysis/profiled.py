"""The 3D likelihood of ``method: nn``: its runs, its mask, and its excess map."""

import copy
import hashlib

import numpy as np
from gammapy.datasets import Datasets, MapDataset, MapDatasetOnOff
from gammapy.estimators import ExcessMapEstimator, FluxMaps
from gammapy.maps import Geom, Map, MapAxis
from gammapy.modeling.models import (
    SkyModel,
    TemplateSpatialModel,
)
from scipy.ndimage import binary_dilation, binary_fill_holes, gaussian_filter, label

from ..adapters.exclusion import Exclusion, excluded, pixel_index
from ..adapters.sky import direction, pixel_directions, pixel_size
from ..adapters.stacking import Stack
from ..datasets import NNDataset
from ..datasets.apertures import disks
from ..makers import NNBackgroundMaker
from .config import NNAnalysisConfig
from .from_config import empty_dataset
from .masks import mask_on

CONTRAST = 0.03
"""A source that the search found covers the pixels where it adds this share to the background."""

NEAR = 0.3
"""In degrees. A model that starts this close to a source is taken to be meant for it."""


def profiles_background(config: NNAnalysisConfig) -> bool:
    """Whether the background is to be fitted together with the models."""
    background = config.datasets.background
    is_ours = background.method == "nn" and config.datasets.type == "3d"
    return is_ours and background.parameters.get("profile", True)


def bare(dataset: MapDataset) -> MapDataset:
    """A shallow copy with no models and no ``mask_fit``."""
    new = copy.copy(dataset)
    new.models = new.mask_fit = None
    return new


def profile_stack(datasets: Datasets, config: NNAnalysisConfig) -> NNDataset:
    """For runs that cannot be had: their sum, whose background is the template of one map."""
    total = datasets[0]
    if len(datasets) > 1:
        stack = Stack(empty_dataset(config, "stacked"))
        for dataset in datasets:
            stack.add(bare(dataset))
        total = stack.result()
    total = bare(total)
    total.meta_table, total.background = None, total.background.copy()
    return NNBackgroundMaker().make_dataset(total)


def fingerprint(datasets: Datasets) -> bytes:
    """It changes with the counts and the safe masks of ``datasets``."""
    digest = hashlib.sha1(usedforsecurity=False)
    for dataset in datasets:
        for values in (dataset.counts.data, dataset.mask_safe.data):
            digest.update(np.ascontiguousarray(values).data)
    return digest.digest()


def common_mask(datasets: Datasets, geom: Geom) -> Map | None:
    """The bins of ``geom`` that no ``mask_fit`` of ``datasets`` leaves out."""
    if not (masks := [d.mask_fit for d in datasets if d.mask_fit is not None]):
        return None
    return mask_on(masks, geom, by_energy=True)


def why_unfit(sky: list, name: str) -> str | None:
    """Why a profiled dataset of this ``name`` cannot take the ``sky``, if it cannot."""
    for model in sky:
        if not isinstance(model, SkyModel):
            return f"The model {model.name!r} is no SkyModel"
        if model.datasets_names is not None and name not in np.ravel(model.datasets_names):
            return f"The model {model.name!r} belongs to single runs"
    return None


def unmodelled(dataset: NNDataset, sky: list[SkyModel], exclusion: Exclusion) -> np.ndarray:
    """The pixels of the sources, found or in ``exclusion``, that no model of ``sky`` lies on.

    The background is flexible enough to rise under them. Where a model is a map or has no bounds,
    it may be meant for any of them, so none is chosen.
    """
    image = dataset.geom.to_image()
    shapes = [model.spatial_model for model in sky]
    if any(
        s is None or isinstance(s, TemplateSpatialModel) or s.evaluation_radius is None
        for s in shapes
    ):
        return np.zeros(image.data_shape, bool)
    found, counts = (m.data.sum(0) for m in (dataset.found_signal(), dataset.counts))
    reach = max(1, round(NEAR / pixel_size(image)))
    level = gaussian_filter((counts - found).clip(min=0), reach)
    sources = (found > CONTRAST * level) & (level > 0)
    sources |= excluded(exclusion, pixel_directions(image)).reshape(image.data_shape)
    meant = np.zeros(image.data_shape, bool)
    places = np.array([pixel_index(image, direction(s.position)[None])[0] for s in shapes], int)
    meant.flat[places[places >= 0]] = True
    numbers = label(binary_fill_holes(sources))[0]
    return sources & ~np.isin(numbers, numbers[binary_dilation(meant, iterations=reach)])


def excess_map(dataset: NNDataset, stack: MapDataset, estimator: ExcessMapEstimator) -> FluxMaps:
    """The maps of ``estimator`` on the geometry of ``stack``, over the profiled background.

    Each pixel is given the OFF counts that are as uncertain as the background in its disk.
    """
    edges, summed = estimator.energy_edges, bare(stack)
    summed.mask_safe, axis = stack.mask, stack.counts.geom.axes[0]
    axis = axis.squash() if edges is None else MapAxis.from_energy_edges(edges)
    summed = summed.resample_energy_axis(axis, name=stack.name)
    geom, radius = summed.counts.geom, estimator.correlation_radius
    directions = pixel_directions(geom)
    place, pixels = pixel_index(dataset.geom, directions), np.arange(len(directions))
    in_disks = disks(geom, directions, pixels, pixels, radius.deg)
    rows = []
    for low, high in geom.axes[0].iter_by_edges:
        band = dataset.slice_by_energy(low, high, dataset.name)
        band.models = dataset.models
        _, level, variance = (image.data for image in band.aperture_sums(radius))
        images = level, variance, (band.npred().data * band.mask.data).sum(0)
        level, variance, shape = (
            np.nan_to_num(a.flat[place] * (place >= 0)) + 1e-20 for a in images
        )
        off = level**2 / variance
        rows.append([shape, in_disks(shape[None])[0].clip(min=1e-20) * off / level, off])
    maps = (Map.from_geom(geom, data=a.reshape(geom.data_shape)) for a in np.swapaxes(rows, 0, 1))
    estimator.correlate_off = False
    with np.errstate(invalid="ignore"):  # gammapy divides in the unsafe pixels too
        return estimator.run(MapDatasetOnOff.from_map_dataset(summed, *maps))
