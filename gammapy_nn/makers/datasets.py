"""What the maker reads from a dataset, and what it writes there."""

import weakref

import numpy as np
from astropy.table import Table
from gammapy.datasets import MapDataset
from gammapy.maps import Map
from gammapy.modeling.models import FoVBackgroundModel

from ..adapters.models import sky_of
from ..adapters.pointing import run_column
from ..fields.checks import status
from .adapt import Adapted

DIAGNOSTICS = {
    "NN_STATUS": "ok",
    "NN_COUNTS": 0.0,
    "NN_EXCLUDED": np.nan,
    "NN_FOUND": np.nan,
    "NN_NORM": np.nan,
    "NN_ERROR": np.nan,
    "NN_CHI2": np.nan,
}
"""Columns of ``meta_table``. Every run gets all of them, so that they survive stacking."""


_templates: dict[int, tuple[Map | None, float]] = {}
"""For each background that is still in use, by its id: its template and its own sum."""


def check_filled(dataset: MapDataset) -> None:
    """Refuse anything but a dataset that a maker has filled."""
    if not isinstance(dataset, MapDataset):
        raise TypeError(
            f"run needs one MapDataset or SpectrumDataset, not {type(dataset).__name__}."
        )
    maps = [m for m in (dataset.counts, dataset.exposure) if m is not None]
    if dataset.counts is None or not (dataset.meta_table or any(m.data.any() for m in maps)):
        raise ValueError(
            f"Dataset {dataset.name!r} is empty. Run MapDatasetMaker or SpectrumDatasetMaker on it "
            "before NNBackgroundMaker."
        )
    if dataset.counts.geom.axes.names != ["energy"]:
        raise ValueError(
            f"Dataset {dataset.name!r} must have one axis, 'energy', not "
            f"{dataset.counts.geom.axes.names}."
        )


def original_template(dataset: MapDataset) -> tuple[Map | None, bool]:
    """The background as it was before any `set_background`, and whether that is still known."""
    background = dataset.background
    template, total = _templates.get(id(background), (None, None))
    if background is not None and total == background.data.sum():
        return template, True
    statuses = run_column(dataset, "NN_STATUS").astype(str)
    return background, not any(text.startswith(("ok", "suspect")) for text in statuses)


def set_background(dataset: MapDataset, background: Map, template: Map | None, known: bool) -> None:
    """Store ``background`` under a neutral model.

    If ``template`` is ``known`` to be the original one, it is kept for a second run.
    """
    if known:
        _templates[id(background)] = template, background.data.sum()
        weakref.finalize(background, _templates.pop, id(background))
    had_model, dataset.background = dataset.background_model is not None, background
    dataset.models = [
        *sky_of(dataset.models),
        model := FoVBackgroundModel(dataset_name=dataset.name),
    ]
    if had_model:  # gammapy recomputes the background only when the model's parameters change
        model.spectral_model.norm.value = 0.5
        dataset.npred_background()
        model.spectral_model.norm.value = 1.0


def diagnose(adapted: Adapted) -> dict:
    """The values of `DIAGNOSTICS` for a fit."""
    field, fit = adapted.field, adapted.fit
    safe = field.mask.any(0)
    excluded = np.broadcast_to(field.excluded, field.mask.shape)
    values = {
        "NN_STATUS": status(fit.failed_checks(adapted.template)),
        "NN_COUNTS": float(fit.cube.counts.sum()),
        "NN_EXCLUDED": float(excluded[field.mask.any(1)][:, safe].mean()),
        "NN_FOUND": float(adapted.found[safe].mean()),
        "NN_ERROR": fit.relative_error(),
        "NN_CHI2": fit.chi2(),
    }
    if field.has_template():
        bins = field.fitted if field.fitted.any() else field.mask
        template = np.nansum(field.flat(field.dataset.background) * bins)
        values["NN_NORM"] = (adapted.background.counts.numpy() * bins).sum() / template
    return values


def record(dataset: MapDataset, values: dict) -> None:
    """Write the diagnostics into a copy of ``dataset.meta_table``."""
    table, n_runs = dataset.meta_table or Table(), len(run_column(dataset, "OBS_ID"))
    shape = (1, n_runs) if n_runs > 1 else max(len(table), 1)
    columns = {name: np.full(shape, value) for name, value in (DIAGNOSTICS | values).items()}
    dataset.meta_table = Table(dict(table.columns) | columns, meta=table.meta, copy=False)
