"""Whatever the estimator is given, as a list of checked fields."""

import logging
from typing import TypeAlias

from gammapy.data import EventList
from gammapy.datasets import Datasets, MapDataset
from gammapy.maps import Geom, Map

from .field import MAX_BINS, Field, check_geom
from .repeats import check_distinct_datasets, check_distinct_events

log = logging.getLogger(__name__)

Input: TypeAlias = MapDataset | Datasets | list[MapDataset] | Map | EventList


def as_datasets(data: Input, geom: Geom | None) -> list[MapDataset]:
    """The datasets in ``data``; a map or event list becomes one."""
    if isinstance(data, EventList):
        if geom is None:
            raise ValueError(
                "An EventList needs a geometry to be binned on: run(events, geom=geom)."
            )
        check_geom(geom)
        check_distinct_events(data)
        counts = Map.from_geom(geom)
        counts.fill_events(data)
        data = counts
    elif geom is not None:
        raise ValueError("geom is only for an EventList: a dataset or map has its own.")
    if isinstance(data, Map):
        return [MapDataset(counts=data, name="counts")]
    datasets: list = list(data) if isinstance(data, Datasets | list | tuple) else [data]
    for dataset in datasets:
        if not isinstance(dataset, MapDataset):
            raise TypeError(
                "Expected a MapDataset, Datasets, a counts Map or an EventList, not "
                f"{type(dataset).__name__}."
            )
    if not datasets:
        raise ValueError("The list of datasets is empty.")
    n_bins = sum(d.counts.data.size for d in datasets if d.counts is not None)
    if len(datasets) > 1 and n_bins > MAX_BINS:
        raise ValueError(
            f"The datasets have {n_bins:,} bins, above the limit of {MAX_BINS:,}. Stack them."
        )
    check_distinct_datasets(datasets)
    return datasets


def as_fields(datasets: list[MapDataset]) -> list[Field]:
    """The datasets that have counts to fit. It is an error if none has."""
    fields = [Field.of(dataset) for dataset in datasets]
    if not any(field.mask.any() for field in fields):
        raise ValueError("Nothing is left to fit: mask_safe and mask_fit exclude every bin.")
    if not any(field.counts.any() for field in fields):
        raise ValueError("There are no counts inside the dataset's mask.")
    for field in fields:
        if not field.counts.any():
            log.warning("Dataset %r is left out: it has no counts in its mask.", field.dataset.name)
        field.known = field.known_signal()
    return [field for field in fields if field.counts.any()]
