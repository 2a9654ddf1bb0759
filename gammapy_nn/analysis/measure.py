"""Counts, significances and spectra of a stacked dataset, whichever method made its background."""

from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import Angle
from gammapy.datasets import MapDataset, MapDatasetOnOff
from gammapy.estimators import ExcessMapEstimator
from gammapy.maps import Map, MapAxis, WcsGeom
from gammapy.modeling import Fit
from gammapy.modeling.models import (
    DatasetModels,
    FoVBackgroundModel,
    Models,
    PowerLawSpectralModel,
    SkyModel,
)
from gammapy.stats import CashCountsStatistic, WStatCountsStatistic
from regions import SkyRegion
from scipy.ndimage import distance_transform_edt

from ..adapters.exclusion import Exclusion, exclusion_parts
from ..adapters.models import sky_of
from ..adapters.sky import pixel_size
from ..utils.config import suggest
from .masks import mask_on
from .reduction import background_of


def source_name(models: Models, name: str) -> str:
    """``name``, which must be a sky model's. The default, "source", also means the only one."""
    names = [model.name for model in models if isinstance(model, SkyModel)]
    if not names:
        raise ValueError("the models hold no SkyModel")
    if name == "source" and len(names) == 1:
        return names[0]
    if name not in names:
        raise ValueError(f"no model is named {name!r} ({suggest(name, names)})")
    return name


def power_law(axis: MapAxis) -> SkyModel:
    """A source to start a fit from, with its reference at 1 TeV or the nearest end of ``axis``."""
    reference = np.clip(1 * u.TeV, *axis.bounds).to("TeV")
    amplitude = 1e-11 * reference.value**-2.5 * u.Unit("cm-2 s-1 TeV-1")
    spectrum = PowerLawSpectralModel(index=2.5, amplitude=amplitude, reference=reference)
    return SkyModel(spectrum, name="source")


def sky_models(models: DatasetModels | None) -> Models:
    """Copies of ``models`` without the background norms, to set on datasets of any name."""
    sky = Models(sky_of(Models(models).copy()))
    for model in sky:
        model.datasets_names = None
    return sky


def set_first_steps(models: Models) -> None:
    """Give free positions a first step. With no error, Minuit's is up to 100 degrees."""
    for parameter in models.parameters.free_parameters:
        if parameter.name in ("lon_0", "lat_0") and not parameter.error:
            parameter.error = (0.01 * u.deg).to_value(parameter.unit)


def region_statistics(dataset: MapDataset, pixels: np.ndarray | bool = True) -> dict[str, Any]:
    """Sums over the safe bins of a spectrum, or of a map's ``pixels``, and their significance."""
    is_spectrum = dataset.counts.geom.is_region
    bins = dataset.mask_safe.data & (is_spectrum or pixels)
    counts = dataset.counts.data[bins].sum(dtype=float)
    background = np.nansum(np.asarray(background_of(dataset))[bins], dtype=float)
    row = {"counts": counts, "background": background, "excess": counts - background}
    if not background > 0:
        return row
    if not isinstance(dataset, MapDatasetOnOff):
        significance = CashCountsStatistic(counts, background).sqrt_ts
        return row | {"significance": float(significance), "statistic": "cash"}
    off = dataset.counts_off.data[bins]
    if is_spectrum:
        # The OFF counts, at a single alpha, that give the sum the variance of its bins.
        n_off = background**2 / np.nansum(dataset.alpha.data[bins] ** 2 * off)
    else:
        n_off = off.mean()  # the rings about neighbouring pixels hold the same events
    significance = WStatCountsStatistic(counts, n_off, background / n_off).sqrt_ts
    return row | {"significance": float(significance), "statistic": "wstat"}


def significance_map(dataset: MapDataset, radius: Angle) -> Map:
    """Significance of the excess within ``radius`` of each pixel, over all energies."""
    if not isinstance(dataset, MapDatasetOnOff):
        maps = {name: getattr(dataset, name) for name in ("counts", "background", "mask_safe")}
        dataset = MapDataset(**maps)
    with np.errstate(invalid="ignore", divide="ignore"):
        result = ExcessMapEstimator(radius, correlate_off=False).run(dataset)
    return result.sqrt_ts.get_image_by_idx((0,))


def off_source(geom: WcsGeom, exclusion: Exclusion, on_region: SkyRegion, radius: Angle) -> Map:
    """The pixels that lie more than ``radius`` from ``exclusion`` and from the ON region."""
    mask = mask_on([*exclusion_parts(exclusion), on_region], geom)
    mask.data = distance_transform_edt(mask.data) > radius.deg / pixel_size(geom)
    return mask


def fit_spectrum(
    dataset: MapDataset,
    models: Models,
    source: str,
    on_region: SkyRegion | None = None,
    containment_correction: bool = False,
    fit_range: tuple[u.Quantity | None, u.Quantity | None] = (None, None),
) -> tuple[str, SkyModel]:
    """The kind of fit, "3d" or "1d", and the fitted source. A ValueError says why there is none.

    A map is fitted in 3D if the source has a spatial model, and else within ``on_region``.
    """
    is_map = not dataset.counts.geom.is_region
    if is_map and isinstance(dataset, MapDatasetOnOff):
        raise ValueError("a ring works on the image")
    if dataset.exposure is None or not dataset.exposure.data.any():
        raise ValueError("the runs' responses do not cover the whole field")
    sky = sky_models(models)
    if is_map and sky[source].spatial_model is not None:
        set_first_steps(sky)
        kind, dataset = "3d", dataset.copy(name=dataset.name)
        dataset.models = [*sky, FoVBackgroundModel(dataset_name=dataset.name)]
    else:
        kind, sky = "1d", Models(SkyModel(sky[source].spectral_model, name=source))
        dataset = _spectrum(dataset, on_region, containment_correction)
        dataset.models = sky
    dataset.mask_fit = dataset.counts.geom.energy_mask(*fit_range)
    with np.errstate(over="ignore"):  # at trial points far from the minimum
        if not (dataset.mask.data.any() and Fit().run([dataset]).success):
            raise ValueError("the fit did not converge")
    return kind, sky[source]


def _spectrum(dataset: MapDataset, region: SkyRegion, containment_correction: bool) -> MapDataset:
    if dataset.counts.geom.is_region:
        return dataset.copy(name=dataset.name)
    try:
        return dataset.to_spectrum_dataset(region, containment_correction)
    except Exception as error:  # gammapy raises the bare class
        raise ValueError(" ".join(str(error).split()).rstrip(".")) from error
