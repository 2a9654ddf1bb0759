"""Scaled width and length: an image's shape beside that of simulated images like it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np

from ...utils.model_file import Arrays, nest, unnest
from ..lookup import LookupTable


@dataclass(frozen=True)
class Conditions:
    """What makes images alike: their ``kind`` of telescope, and their place in a look-up table."""

    kind: np.ndarray
    points: np.ndarray

    @classmethod
    def of(
        cls, kind: np.ndarray, size: np.ndarray, impact: np.ndarray, cos_zenith: np.ndarray
    ) -> Self:
        """Of images with a ``size`` in photoelectrons and an ``impact`` distance in m."""
        return cls(kind, np.stack([np.log10(size), np.sqrt(impact), cos_zenith], axis=1))

    def __getitem__(self, rows: np.ndarray) -> "Conditions":
        return Conditions(self.kind[rows], self.points[rows])


@dataclass
class ImageTables:
    """The mean and spread of named quantities, such as the width, under any `Conditions`."""

    n_kinds: int
    tables: dict[str, LookupTable] = field(default_factory=dict)

    def fill(self, name: str, images: Conditions, value: np.ndarray, min_images: int) -> None:
        """Tabulate ``value``. A kind with fewer than ``min_images`` takes those of all kinds."""
        for kind in range(self.n_kinds):
            own = images.kind == kind
            rows = own if own.sum() >= min_images else slice(None)
            self.tables[f"{name}{kind}"] = LookupTable.from_images(images.points[rows], value[rows])

    def look_up(self, name: str, images: Conditions) -> np.ndarray:
        """The mean and the standard deviation for each image: shape (2, images)."""
        found = np.empty((2, len(images.kind)))
        for kind in np.unique(images.kind):
            own = images.kind == kind
            found[:, own] = self.tables[f"{name}{kind}"](images.points[own])
        return found

    def scaled(self, name: str, images: Conditions, value: np.ndarray) -> np.ndarray:
        """The reduced scaled ``value``: its distance from the mean, in standard deviations."""
        mean, spread = self.look_up(name, images)
        return (value - mean) / spread

    def to_arrays(self) -> Arrays:
        """The tables, for a model file."""
        nested = (nest(key, asdict(table)) for key, table in self.tables.items())
        return {name: array for arrays in nested for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, names: Iterable[str], n_kinds: int) -> Self:
        """The inverse of `to_arrays`, for the quantities ``names``."""
        keys = [f"{name}{kind}" for name in names for kind in range(n_kinds)]
        return cls(n_kinds, {key: LookupTable(**unnest(key, arrays)) for key in keys})
