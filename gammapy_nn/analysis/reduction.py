"""From one observation to its dataset, and from many to their stack."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from astropy import units as u
from gammapy.data import Observation
from gammapy.datasets import MapDataset, MapDatasetOnOff
from gammapy.makers import DatasetsMaker, Maker, SafeMaskMaker
from gammapy.utils.fits import LazyFitsData

from ..utils.offline import offline
from .selection import find_damage


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Collect the warnings that makers log in the block, which is how they report failure."""
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if ".makers" in record.name and record.getMessage() not in messages:
                messages.append(record.getMessage())

    handler = Collector(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        yield messages
    finally:
        logging.root.removeHandler(handler)


@contextmanager
def naming_run(name: str, observation: Observation) -> Iterator[None]:
    """Turn a failure into one that names the run and the cause, and can leave a worker."""
    try:
        with offline():
            yield
    except Exception as error:
        cause = None if isinstance(error, OSError) and error.errno else find_damage(observation)
        cause = cause or f"{type(error).__name__}: {error}"
        raise RuntimeError(f"Run {name} failed: {cause}") from error


class _ReadOnce(Observation):
    aeff, edisp, psf, _bkg, _events = (LazyFitsData(cache=True) for _ in range(5))


def reading_once(observation: Observation) -> Observation:
    """A copy that keeps what it reads. gammapy opens the file anew at each of a dozen uses."""
    observation = copy.copy(observation)
    if type(observation) is Observation:
        observation.__class__ = _ReadOnce
    return observation


@dataclass
class Reduction:
    """The makers of an analysis, in the order in which gammapy's `Analysis` runs them."""

    reference: MapDataset
    dataset_maker: Maker
    safe_mask_maker: SafeMaskMaker
    cutout_width: u.Quantity

    def start(self, name: str, observation: Observation) -> MapDataset | None:
        """The dataset that a background maker starts from; None if the run misses the map."""
        is_map = not self.reference.counts.geom.is_region
        maker = DatasetsMaker(
            [self.dataset_maker], cutout_width=self.cutout_width if is_map else None
        )
        dataset = maker.make_dataset(self.reference, observation)
        if dataset is None:
            return None
        dataset = dataset.copy(name=name)
        return self.safe_mask_maker.run(dataset, observation) if is_map else dataset

    def finish(
        self, dataset: MapDataset, observation: Observation, background_maker: Maker | None
    ) -> MapDataset | None:
        """``dataset`` with its background; None if a spectrum has no OFF counts."""
        is_spectrum = dataset.counts.geom.is_region
        if is_spectrum and getattr(background_maker, "tag", None) == "NNBackgroundMaker":
            # Ours fits the safe energies alone. "bkg-peak" has to wait for the background.
            early = copy.copy(self.safe_mask_maker)
            early.methods = early.methods - {"bkg-peak"}
            dataset = early.run(dataset, observation)
        if background_maker is not None:
            dataset = background_maker.run(dataset=dataset, observation=observation)
        if not is_spectrum:
            return dataset
        if background_maker is not None and dataset.counts_off is None:
            return None
        return self.safe_mask_maker.run(dataset, observation)


@dataclass
class ReducedRun:
    """A run's dataset, or None if it has none, and the warnings given while it was made."""

    dataset: MapDataset | None
    notes: list[str] = field(default_factory=list)
    resumed: bool = False

    @property
    def used(self) -> bool:
        """Whether any bin enters the analysis."""
        return self.dataset is not None and bool(self.dataset.mask_safe.data.any())

    def summary(self, name: str, observation: Observation) -> dict[str, Any]:
        """One row of diagnostics. Counts are summed over the safe bins."""
        row: dict[str, Any] = {"name": name, "obs_id": observation.obs_id, "used": self.used}
        if (dataset := self.dataset) is not None:
            safe = dataset.mask_safe.data
            background = background_of(dataset)
            row["ontime"] = dataset.gti.time_sum.to_value("min")
            if safe.any():
                edges = dataset.counts.geom.axes["energy"].edges.to_value("TeV")
                row["threshold"] = edges[np.flatnonzero(safe.any((1, 2)))[0]]
            row["counts"] = int(dataset.counts.data[safe].sum(dtype=float))
            if background is not None:
                row["background"] = background[safe].sum(dtype=float)
            table = dataset.meta_table
            row |= {c: table[c][0] for c in table.colnames if c.startswith("NN_")}
        return row | {"resumed": self.resumed, "notes": " ".join(self.notes)}


def background_of(dataset: MapDataset) -> np.ndarray | None:
    """Expected background counts: alpha times the OFF counts, or the model."""
    on_off = isinstance(dataset, MapDatasetOnOff)
    background = dataset.background if on_off else dataset.npred_background()
    return None if background is None else background.data
