"""One dataset as flat arrays, checked, and its conversion to the engine's cube."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gammapy.datasets import MapDataset, MapDatasetOnOff
from gammapy.maps import Geom, Map, MapAxis

from ..fields.checks import screened
from ..fields.run import Cube
from .models import sky_of
from .sky import pixel_directions, pixel_size, plane_coordinates, solid_angles
from .template import repair_template, unobserved

MAX_BINS, MAX_PIXELS, MAX_ENERGIES = 10**8, 5 * 10**6, 500
"""Size limits. The manual gives the memory that a fit takes for each bin and pixel."""


FLAT_RADIUS = 30.0
"""In degrees. A map that reaches further from its middle is searched as a sphere."""


def check_geom(geom: Geom) -> None:
    """Refuse a geometry that is not an image or an energy cube within the size limits."""
    if geom.is_region:
        raise TypeError("Separation needs a map with pixels, not a spectrum in one region.")
    if len(geom.axes) > 1:
        raise ValueError(f"The map may have one energy axis at most, but has {geom.axes.names}.")
    if not geom.is_regular:
        raise ValueError("The map must have the same pixels at every energy.")
    n_bins = int(np.prod(geom.data_shape, dtype=float))
    n_energies = geom.axes[0].nbin if geom.axes else 1
    for size, limit, what in (
        (n_bins, MAX_BINS, "bins"),
        (n_bins // n_energies, MAX_PIXELS, "pixels"),
        (n_energies, MAX_ENERGIES, "energy bins"),
    ):
        if size > limit:
            raise ValueError(
                f"The map has {size:,} {what}, above the limit of {limit:,}. "
                "Use a cutout or coarser bins."
            )


def log_energies(axis: MapAxis | None) -> np.ndarray:
    """Natural log of each bin centre in TeV; the bin number, for an axis that is not energy."""
    if axis is None:
        return np.zeros(1)
    if axis.unit.is_equivalent("TeV") and (axis.center.value > 0).all():
        return np.log(axis.center.to_value("TeV")).round(6)
    return np.arange(axis.nbin, dtype=float)


def on_sphere(reference: Geom, directions: np.ndarray) -> np.ndarray | None:
    """``directions`` in units of the pixels of ``reference``, if that is too wide to be flat."""
    if np.max(reference.width.to_value("deg")) < 2 * FLAT_RADIUS:
        return None
    return directions / np.radians(pixel_size(reference))


@dataclass(eq=False)
class Field:
    """The on-sky ``pixels`` of a dataset. Arrays have the shape (energies, pixels).

    ``known`` is the signal of frozen models. Bins that are ``excluded`` need a background, but
    their counts must not be looked at.
    """

    dataset: MapDataset
    geom: Geom
    pixels: np.ndarray
    directions: np.ndarray
    counts: np.ndarray
    mask: np.ndarray
    known: np.ndarray | None = None
    excluded: np.ndarray | bool = False

    @classmethod
    def of(cls, dataset: MapDataset, all_pixels: bool = False) -> "Field":
        """The pixels with a bin in ``dataset.mask``, or all of them."""
        if dataset.counts is None:
            raise ValueError(f"Dataset {dataset.name!r} has no counts. Run MapDatasetMaker first.")
        geom = dataset.counts.geom
        check_geom(geom)
        n_energies = geom.axes[0].nbin if geom.axes else 1
        mask = np.ones(geom.data_shape, bool)
        for part in (dataset.mask_safe, dataset.mask_fit):
            if part is not None:
                mask &= np.asarray(part.data, bool)
        directions = pixel_directions(geom)
        on_sky = np.isfinite(directions).all(1)
        mask = mask.reshape(n_energies, -1) & on_sky
        pixels = np.flatnonzero(on_sky if all_pixels else mask.any(0))
        mask = mask.take(pixels, 1)  # an index would put each pixel's energies side by side
        counts = dataset.counts.data.reshape(n_energies, -1).take(pixels, 1)
        counts = np.where(mask, counts, 0).astype(float)
        for wrong, what in ((~np.isfinite(counts), "non-finite"), (counts < 0, "negative")):
            if wrong.any():
                raise ValueError(
                    f"Dataset {dataset.name!r} has {what} counts in {wrong.sum()} bins."
                )
        return cls(dataset, geom, pixels, directions[pixels], counts, mask)

    @property
    def axis(self) -> MapAxis | None:
        """The energy axis, if there is one."""
        return self.geom.axes[0] if self.geom.axes else None

    @property
    def fitted(self) -> np.ndarray:
        """The bins whose counts are fitted."""
        return self.mask & ~np.asarray(self.excluded)

    def known_signal(self) -> np.ndarray | None:
        """Expected counts of the dataset's models that have no free parameter."""
        sky = sky_of(self.dataset.models)
        names = [model.name for model in sky if not len(model.parameters.free_parameters)]
        if not names:
            return None
        signal = self.flat(self.dataset.npred_signal(model_names=names))
        return np.nan_to_num(signal).clip(min=0) * self.mask

    def flat(self, data: Map) -> np.ndarray:
        """A map on the same pixels, as (its energies, pixels)."""
        n_pixels = np.prod(self.geom.data_shape[-1 if self.geom.is_hpx else -2 :])
        return np.asarray(data.data).reshape(-1, n_pixels).take(self.pixels, 1).astype(float)

    def to_map(self, values: np.ndarray) -> Map:
        """The inverse of `flat`, with zero in the other pixels."""
        out = Map.from_geom(self.geom, dtype=values.dtype)
        out.data.reshape(len(values), -1)[:, self.pixels] = values
        return out

    def solid_angles(self) -> np.ndarray:
        """Of each pixel, in steradians."""
        if self.geom.is_hpx or self.geom.width.max().to_value("deg") > 30:
            areas = self.geom.to_image().solid_angle().to_value("sr")
            areas = np.broadcast_to(areas, self.geom.to_image().data_shape).ravel()[self.pixels]
            return np.nan_to_num(areas, nan=np.nanmedian(areas))
        return np.nan_to_num(solid_angles(self.geom, self.pixels))

    def template(self, xy: np.ndarray) -> np.ndarray | None:
        """The dataset's background template, repaired. OFF counts are too noisy to be one."""
        if isinstance(self.dataset, MapDatasetOnOff) or self.dataset.background is None:
            return None
        template = self.flat(self.dataset.background)
        return repair_template(template, self.counts * self.fitted, self.mask, self.fitted, xy)

    def exposure_shape(self, xy: np.ndarray) -> np.ndarray | None:
        """The exposure as one image for all energies: it shows where stacked runs end."""
        exposure = self.dataset.exposure
        if exposure is None or exposure.geom.to_image() != self.geom.to_image():
            return None
        values = np.nan_to_num(self.flat(exposure), posinf=0, neginf=0)
        weights = np.exp(-0.5 * log_energies(exposure.geom.axes[0] if exposure.geom.axes else None))
        image = (weights @ values)[None]
        counts = (self.counts * self.fitted).sum(0)[None]
        return repair_template(image, counts, self.mask.max(0)[None], self.fitted.max(0)[None], xy)

    def cube(self, reference: Geom, kind: str, device: torch.device | str = "cpu") -> Cube:
        """The engine's cube, with the template that a background of this ``kind`` starts from."""
        if reference is self.geom and not reference.is_hpx:
            xy = np.column_stack(np.divmod(self.pixels, reference.data_shape[-1])[::-1]) * 1.0
        else:
            xy = plane_coordinates(reference, self.directions)
        template = self.template(xy) if kind == "template" else None
        if kind == "template" and template is None:
            raise ValueError(
                f"Dataset {self.dataset.name!r} has no usable background template. "
                "Use background='smooth' to fit the background without one."
            )
        if kind == "smooth":
            template = self.exposure_shape(xy)
        counts = self.counts * self.fitted if np.any(self.excluded) else self.counts
        sphere = on_sphere(reference, self.directions)
        if template is None:
            seen = np.flatnonzero(self.fitted.any(0))
            template = np.ones((1, len(xy)))
            template[0, seen] -= (1 - 1e-6) * unobserved(counts.sum(0)[seen], xy[seen])
        if sphere is not None and kind != "template":
            template = template * self.solid_angles()

        def tensor(values: np.ndarray | None) -> Any:
            return values if values is None else torch.as_tensor(values, device=device).double()

        cube = Cube(*map(tensor, (counts, self.fitted, xy, log_energies(self.axis), template)))
        cube.known, cube.sphere = tensor(self.known), tensor(sphere)
        return screened(cube, kind == "template")

    def has_template(self) -> bool:
        """Whether ``dataset.background`` has a positive value in a bin to fit."""
        if isinstance(self.dataset, MapDatasetOnOff) or self.dataset.background is None:
            return False
        values = self.flat(self.dataset.background)
        return bool((np.isfinite(values) & (values > 0) & self.mask).any())
