"""Mean reduced scaled width and length: how far an event's images are from those of gammas."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from ...utils.model_file import Arrays, nest, unnest
from ..lookup import LookupTable
from .cameras import Camera
from .cleaning import Cleaned
from .image_frames import GROUND_UNIT, ImageFrames
from .settings import ShapeCuts

_AXES = ("width", "length")
MIN_IMAGES = 30


def _points(frames: ImageFrames) -> np.ndarray:
    impact = np.abs(frames.core - frames.place) * GROUND_UNIT
    return np.stack([np.log10(frames.moments["size"]), np.sqrt(impact), frames.cos_zenith], axis=1)


@dataclass(frozen=True)
class ShapeTables:
    """The mean and spread of gammas' width and length, for each of ``cameras``."""

    cameras: Sequence[Camera]
    tables: dict[str, LookupTable]

    @classmethod
    def from_gammas(cls, parts: Iterable[Cleaned], cameras: Sequence[Camera]) -> Self:
        """Tabulate over image size, impact distance and zenith angle."""
        columns = [(_points(f), f.moments, f.kinds(cameras)) for f in map(ImageFrames, parts)]
        points, moments, kinds = map(np.concatenate, zip(*columns, strict=True))
        tables = {}
        for kind, camera in enumerate(cameras):
            rows = kinds == kind
            if rows.sum() < MIN_IMAGES:
                raise ValueError(
                    f"Shape cuts need {MIN_IMAGES} gamma images of each camera, and {camera} has "
                    f"{rows.sum()}"
                )
            for axis in _AXES:
                tables[f"{axis}{kind}"] = LookupTable.from_images(points[rows], moments[axis][rows])
        return cls(cameras, tables)

    def passes(self, cleaned: Cleaned, cuts: ShapeCuts) -> np.ndarray:
        """Whether each valid event lies within ``cuts``."""
        frames = ImageFrames(cleaned)
        points, kinds = _points(frames), frames.kinds(self.cameras)
        passed = np.ones(len(frames.count), dtype=bool)
        for axis in _AXES:
            scaled = np.empty(len(kinds))
            for kind in np.unique(kinds):
                mean, spread = self.tables[f"{axis}{kind}"](points[kinds == kind])
                scaled[kinds == kind] = (frames.moments[axis][kinds == kind] - mean) / spread
            average, (low, high) = (
                np.bincount(frames.event, scaled) / frames.count,
                dict(cuts)[axis],
            )
            passed &= (average >= low) & (average <= high)
        return passed

    def to_arrays(self) -> Arrays:
        """The tables, for a model file."""
        nested = (nest(name, asdict(table)) for name, table in self.tables.items())
        return {name: array for arrays in nested for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, cameras: Sequence[Camera]) -> Self:
        """The inverse of `to_arrays`."""
        names = [f"{axis}{kind}" for axis in _AXES for kind in range(len(cameras))]
        return cls(cameras, {name: LookupTable(**unnest(name, arrays)) for name in names})
