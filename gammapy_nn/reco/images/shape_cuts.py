"""Cuts on the mean reduced scaled width and length of an event's images."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..hillas.scaled import Conditions, ImageTables
from .cameras import Camera
from .cleaning import Cleaned
from .image_frames import GROUND_UNIT, ImageFrames
from .settings import ShapeCuts

SHAPES = ("width", "length")
MIN_IMAGES = 30


def _conditions(frames: ImageFrames, cameras: Sequence[Camera]) -> tuple[np.ndarray, ...]:
    impact = np.abs(frames.core - frames.place) * GROUND_UNIT
    return frames.kinds(cameras), frames.moments["size"], impact, frames.cos_zenith


def shape_tables(gammas: Iterable[Cleaned], cameras: Sequence[Camera]) -> ImageTables:
    """The width and the length of the images of ``gammas``, for each of ``cameras``."""
    parts = [(frames.moments, *_conditions(frames, cameras)) for frames in map(ImageFrames, gammas)]
    moments, *conditions = map(np.concatenate, zip(*parts, strict=True))
    images, tables = Conditions.of(*conditions), ImageTables(len(cameras))
    for kind, camera in enumerate(cameras):
        if (n_images := np.sum(images.kind == kind)) < MIN_IMAGES:
            raise ValueError(
                f"Shape cuts need {MIN_IMAGES} gamma images of each camera, and {camera} has "
                f"{n_images}"
            )
    for name in SHAPES:
        tables.fill(name, images, moments[name], MIN_IMAGES)
    return tables


def passes_shape_cuts(
    cleaned: Cleaned, cuts: ShapeCuts, tables: ImageTables, cameras: Sequence[Camera]
) -> np.ndarray:
    """Whether each valid event lies within ``cuts``."""
    frames = ImageFrames(cleaned)
    images = Conditions.of(*_conditions(frames, cameras))
    passed = np.ones(len(frames.count), dtype=bool)
    for name in SHAPES:
        scaled = tables.scaled(name, images, frames.moments[name])
        mean, (low, high) = np.bincount(frames.event, scaled) / frames.count, getattr(cuts, name)
        passed &= (mean >= low) & (mean <= high)
    return passed
