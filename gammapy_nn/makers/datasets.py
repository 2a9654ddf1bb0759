"""What the maker reads from a dataset, and what it writes there."""

import numpy as np
from astropy.table import Table
from gammapy.datasets import MapDataset
from gammapy.maps import Map
from gammapy.modeling.models import FoVBackgroundModel

from ..adapters.pointing import run_column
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
    template, total = getattr(background, "_nn_original", (None, None))
    if background is not None and total == background.data.sum():
        return template, True
    return background, "ok" not in run_column(dataset, "NN_STATUS").astype(str)


def known_signal(dataset: MapDataset) -> Map | None:
    """Expected counts of the models that have no free parameter."""
    names = [
        model.name
        for model in dataset.models or []
        if not isinstance(model, FoVBackgroundModel) and not len(model.parameters.free_parameters)
    ]
    return dataset.npred_signal(model_names=names) if names else None


def set_background(dataset: MapDataset, background: Map, template: Map | None) -> None:
    """Store ``background`` under a neutral model, and note the ``template`` that it came from."""
    background._nn_original = template, background.data.sum()
    dataset.background = background
    others = [m for m in dataset.models or [] if not isinstance(m, FoVBackgroundModel)]
    dataset.models = [*others, FoVBackgroundModel(dataset_name=dataset.name)]
    # gammapy recomputes this product only when the model's parameters change.
    dataset._background_cached = dataset._background_parameters_cached = None


def diagnose(adapted: Adapted) -> dict:
    """The values of `DIAGNOSTICS` for a fit."""
    field, model = adapted.field, adapted.fit.model
    cube, part = model.runs[0].cube, model.runs[0].background()
    gradient, total = part.project(cube.mask), float((part.counts * cube.mask).sum())
    expected = (model.expected(model.runs[0]) * cube.mask).sum(0)
    values = {
        "NN_COUNTS": float(cube.counts.sum()),
        "NN_EXCLUDED": float(adapted.hidden[field.mask.any(1)][:, field.mask.any(0)].mean()),
        "NN_FOUND": float(adapted.found[field.mask.any(0)].mean()),
        "NN_ERROR": float(gradient @ adapted.fit.posterior.solve(gradient)) ** 0.5 / total,
        "NN_CHI2": float(((cube.counts.sum(0) - expected) ** 2 / expected).nanmean()),
    }
    if field.has_template():
        template = field.flat(field.dataset.background)
        values["NN_NORM"] = total / np.nansum(template * (field.mask & ~adapted.hidden))
    return values


def record(dataset: MapDataset, values: dict) -> None:
    """Write the diagnostics into a copy of ``dataset.meta_table``."""
    table, n_runs = dataset.meta_table or Table(), len(run_column(dataset, "OBS_ID"))
    shape = (1, n_runs) if n_runs > 1 else max(len(table), 1)
    columns = {name: np.full(shape, value) for name, value in (DIAGNOSTICS | values).items()}
    dataset.meta_table = Table(dict(table.columns) | columns, meta=table.meta, copy=False)
