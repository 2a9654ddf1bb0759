"""Datasets that the engine fits as one run: those of one instrument, summed on one grid."""

from dataclasses import dataclass

import numpy as np
from gammapy.datasets import MapDataset

from .common_geometry import CommonGeometry
from .field import Field
from .pointing import Pointing
from .sky import pixel_directions, pixel_size


@dataclass(eq=False)
class Group:
    """The ``total`` of some ``members``, and the ``columns`` of the total that each one has."""

    total: Field
    members: list[Field]
    columns: list[np.ndarray]

    @classmethod
    def of(cls, fields: list[Field]) -> "Group":
        """For fields with one energy axis."""
        if len(fields) == 1:
            return cls(fields[0], fields, [np.arange(len(fields[0].pixels))])
        common = CommonGeometry(fields)
        pixels = np.unique(np.concatenate(common.pixels))

        def total(cubes: list[np.ndarray]) -> np.ndarray:
            return common.add(cubes, "cube")[:, pixels]

        summed = Field(
            MapDataset(name=f"{fields[0].dataset.name} and {len(fields) - 1} more"),
            common.geom,
            pixels,
            pixel_directions(common.geom)[pixels],
            total([field.counts for field in fields]),
            total([field.mask for field in fields]) > 0,
        )
        if any(field.known is not None for field in fields):
            summed.known = total([0 * f.counts if f.known is None else f.known for f in fields])
        return cls(summed, fields, [np.searchsorted(pixels, own) for own in common.pixels])


def pointed_groups(fields: list[Field], kinds: list[str]) -> list[list[int]] | None:
    """The numbers of the fields that can share an acceptance; None unless each has a pointing."""
    pointings = [Pointing.of_dataset(field.dataset) for field in fields]
    if len(fields) == 1 or "flat" in kinds or not all(pointings):
        return None
    groups: dict[tuple, list[int]] = {}
    for i, (field, kind, pointing) in enumerate(zip(fields, kinds, pointings, strict=True)):
        maps = field.dataset.counts, field.dataset.exposure
        edges = [a.edges.value.tobytes() for m in maps if m is not None for a in m.geom.axes]
        size, psf = round(pixel_size(field.geom), 6), psf_by_energy(field.dataset)
        groups.setdefault((pointing and pointing.instrument, kind, size, psf, *edges), []).append(i)
    return list(groups.values())


def psf_by_energy(dataset: MapDataset) -> bool:
    """Whether the point spread function is in reconstructed energy."""
    return getattr(dataset.psf, "energy_name", "") == "energy"
