"""The regions, profile and significance map that a command or a configuration asks of a result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from gammapy.maps import Geom
from matplotlib.figure import Figure
from regions import CircleSkyRegion, SkyRegion

from ..adapters.exclusion import inside
from ..adapters.sky import pixel_directions
from ..utils.quantities import as_quantity, rising
from .regions import as_regions, no_pixel

if TYPE_CHECKING:
    from .result import SeparationResult

MAX_RINGS, MAX_REGIONS = 1000, 10_000


class Product(NamedTuple):
    """A file whose name ends in ``suffix``. For a result, ``writer`` gives the function that writes
    it to a path; None if the result has nothing to put there."""

    suffix: str
    description: str
    writer: Callable[[SeparationResult], Callable[[Path], object] | None]


def ring_edges(radius: u.Quantity, n: int, inner: u.Quantity = 0 * u.deg) -> u.Quantity:
    """Of ``n`` rings of equal width."""
    if not (1 <= n <= MAX_RINGS and 0 * u.deg <= inner < radius <= 180 * u.deg):
        raise ValueError(
            f"A profile needs 1 to {MAX_RINGS} rings and a radius above {inner} and up to 180 deg, "
            f"not {n} and {radius}."
        )
    return np.linspace(inner.to_value("deg"), radius.to_value("deg"), n + 1) * u.deg


@dataclass
class Measurements:
    """The ``regions`` to measure, the centre and edges of the ``rings`` of a profile, and the
    ``radius`` of a significance map."""

    regions: list[SkyRegion] = field(default_factory=list)
    rings: tuple[SkyCoord, u.Quantity] | None = None
    radius: u.Quantity | str | None = None

    def __post_init__(self) -> None:
        if self.regions and len(as_regions(self.regions)) > MAX_REGIONS:
            raise ValueError(f"{len(self.regions)} regions are above the limit of {MAX_REGIONS}.")
        if self.radius is not None:
            rising(self.radius, "The significance map's radius", "deg", "a positive angle", ndim=0)
            self.radius = as_quantity(self.radius)

    def __bool__(self) -> bool:
        return bool(self.regions or self.rings) or self.radius is not None

    def check(self, geoms: list[Geom]) -> None:
        """Before the work, refuse regions or rings that all miss these maps."""
        whole = [CircleSkyRegion(self.rings[0], self.rings[1][-1])] if self.rings else []
        for regions in filter(None, (self.regions, whole)):
            maps = (np.nan_to_num(pixel_directions(geom.to_image())) for geom in geoms)
            if not any(inside(region, pixels).any() for pixels in maps for region in regions):
                raise no_pixel(regions[0])

    def products(self, flux: bool) -> Iterator[Product]:
        """The files, for a result with or without a ``flux``."""
        if self.regions:
            yield Product(
                "-regions.ecsv",
                "The excess in each region: Table.read",
                lambda result: result.measure(self.regions).write,
            )
        for i, region in enumerate(self.regions if flux else []):
            description = f"The spectrum of region {i}: FluxPoints.read"
            yield Product(f"-region-{i}-flux-points.fits", description, partial(_spectrum, region))
        if rings := self.rings:
            yield Product(
                "-profile.ecsv",
                "The radial profile: Table.read",
                lambda result: result.profile(*rings).write,
            )
        if self.radius is not None:
            yield Product(
                "-significance.fits",
                "The significance map: Map.read",
                lambda result: result.significance_map(self.radius).write,
            )

    def figures(self) -> dict[str, Callable[[SeparationResult], Figure]]:
        """What draws each figure, by the end of its file's stem."""
        draw: dict[str, Callable[[SeparationResult], Figure]] = {}
        if self.regions:
            draw["-regions"] = lambda result: result.plot_regions(self.regions)
        if self.rings:
            draw["-profile"] = self._profile_figure
        if self.radius is not None:
            draw["-significance"] = lambda result: result.plot_significance(self.radius)
        return draw

    def _profile_figure(self, result: SeparationResult) -> Figure:
        assert self.rings is not None
        figure, ax = plt.subplots(figsize=(5.8, 4.1), layout="constrained")
        result.plot_radial_profile(*self.rings, ax)
        return figure


def _spectrum(region: SkyRegion, result: SeparationResult) -> Callable[[Path], object] | None:
    if result.photometry and not result.photometry.pixels_in(region).any():
        return None
    return partial(result.flux_points_in(region).write, sed_type="dnde")


LIGHT_CURVE = Product(
    "-light-curve.ecsv",
    "The light curve: FluxPoints.read or, with no flux, Table.read",
    lambda result: result.light_curve.write if result.light_curve else None,
)
