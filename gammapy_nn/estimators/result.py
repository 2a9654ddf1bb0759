"""What a separation returns."""

import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table
from gammapy.estimators import FluxPoints
from gammapy.maps import Map
from gammapy.modeling.models import Models, SkyModel
from regions import Regions, SkyRegion

from ..adapters.sky import direction
from ..utils.files import PathLike, expand
from ..utils.quantities import as_quantity, rising
from .catalog import catalog_regions, write_regions, write_table
from .component import Component
from .flux import Flux, write_models
from .light_curve import LightCurve
from .p_values import format_p_value
from .regions import Photometry, RegionList, as_regions, no_pixel, region_names
from .result_file import read_result, write_result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

PRINTED_ROWS = 20


def relative_difference(estimate: Map | np.ndarray, truth: Map | np.ndarray) -> float:
    """Summed absolute difference of two maps or arrays, over the summed absolute ``truth``."""
    one, two = (np.asarray(x.data if isinstance(x, Map) else x, float) for x in (estimate, truth))
    if one.shape != two.shape:
        raise ValueError(f"The estimate has the shape {one.shape}, and the truth {two.shape}.")
    return float(np.abs(one - two).sum() / np.abs(two).sum())


@dataclass
class SeparationResult:
    """Source and background, as `EnsembleSeparationEstimator` found them.

    Errors are 1 sigma for the default recipe, and the members' spread for ``recipe="paper"``.

    Attributes
    ----------
    counts : `~gammapy.maps.Map`
        The counts that were fitted.
    components : dict of `Component`
        "source", "background" and, if there are several sources, "source 0" and so on. "diffuse"
        is the part of "source" that is in no row of `catalog`, and "known" the signal of the
        datasets' frozen models, if there is any.
    source_counts_interval : (float, float)
        95% interval on `source_counts`. It spans what the data cannot decide. With no source
        accepted, it ends at the limit for the widest emission that could have been missed.
    ts : float
        Twice the log-likelihood gain over background alone. It is not chi-square distributed.
    p_value : float
        Chance of so strong a source in an empty field, allowing for the search over position,
        shape and spectrum. It is calibrated near 0.01: quote anything below 0.001 as a bound.
    accepted : bool
        Whether ``p_value < 0.01``. If not, the default recipe's source is zero.
    one_component : dict
        Twice the log-likelihood gain over one component: "raw" (a free image times a free
        spectrum) and "smooth" (the background alone). The published test rejects a
        separation whose gain is not positive.
    members : `~astropy.table.Table`
        Each member's ``weight``, ``loss`` (negative log-likelihood above the best member's),
        ``converged``, ``source_counts``, ``loss_curve``, and its images and spectra.
    runs : `~astropy.table.Table`
        ``name``, ``counts``, ``source`` and ``background`` of each dataset.
    meta : dict
        The settings and the package version.
    status : str
        "ok" if the fit passed the checks of its residuals and of its background; else "suspect: "
        and the cause. A result from a file of format version 1 is "not checked".
    """

    counts: Map
    components: dict[str, Component]
    source_counts_interval: tuple[float, float]
    ts: float
    p_value: float
    accepted: bool
    one_component: dict[str, float]
    members: Table
    runs: Table
    meta: dict[str, Any] = field(default_factory=dict)
    status: str = "not checked"
    objects: Table | None = field(default=None, compare=False)
    photometry: Photometry | None = field(default=None, compare=False)

    @property
    def source(self) -> Map:
        """Expected source counts in each bin."""
        return self.components["source"].cube

    @property
    def source_err(self) -> Map:
        """Error of `source`."""
        return self.components["source"].cube_err

    @property
    def background(self) -> Map:
        """Expected background counts in each bin."""
        return self.components["background"].cube

    @property
    def background_err(self) -> Map:
        """Error of `background`."""
        return self.components["background"].cube_err

    @property
    def source_counts(self) -> float:
        """Source counts inside ``dataset.mask``."""
        return self.components["source"].counts

    @property
    def source_counts_err(self) -> float:
        """Error of `source_counts`; with no source, the size of one that could have been missed."""
        return self.components["source"].counts_err

    @property
    def sources(self) -> list[Component]:
        """Each source: the brightest first, or in the order of the anchors. Empty if none."""
        several = [part for name, part in self.components.items() if name.startswith("source ")]
        listed = (
            self.meta.get("n_sources") != "auto" or self.objects is None or len(self.objects) > 0
        )
        return several or [self.components["source"]] * (self.source_counts > 0 and listed)

    @property
    def main(self) -> Component:
        """What `flux` and `light_curve` are of: the one of `sources`, or else all emission."""
        alone = self.meta.get("n_sources") == 1 and "source 0" in self.components
        return self.components["source 0" if alone else "source"]

    @property
    def catalog(self) -> Table:
        """A row for each object, the brightest first or in the order of the anchors.

        The columns are ``name``; ``ra``, ``dec``, ``glon`` and ``glat`` of the centroid, and
        ``pos_err`` along one axis; ``size``, the r.m.s. width along one axis, which is a Gaussian's
        sigma; ``counts``; and ``sqrt_ts``. With ``flux=True`` the size is without the point spread
        function, and there are the ``flux`` over the fitted energies and the ``index`` of the
        nearest power law. Each has its error, as in ``size_err``.
        """
        if self.objects is None:
            raise self._lacks("catalogue")
        return self.objects

    @property
    def catalog_regions(self) -> Regions:
        """A circle about each row of `catalog`, of twice its size."""
        return catalog_regions(self.catalog, self.counts.geom)

    @property
    def diffuse(self) -> Map:
        """Expected counts of the ridges and other emission that belong to no row of `catalog`."""
        if self.objects is None:
            raise self._lacks("catalogue")
        return self.components["diffuse"].cube if "diffuse" in self.components else self.source * 0

    def measure(self, regions: RegionList, index: float | None = None) -> Table:
        """The excess in each region: its counts minus its background, whatever sky was fitted.

        The background is what the counts outside the region predict. Its error holds the freedom
        of the background and of the sources. A region has the fitted pixels whose centres it holds.

        Parameters
        ----------
        regions : `~regions.SkyRegion` or list of regions
            Any shapes with an area, compound ones included.
        index : float, optional
            The spectral index to assume for fluxes. By default it is fitted in a region of 5
            sigma or more, and is 2.5 in a fainter one.

        Returns
        -------
        table : `~astropy.table.Table`
            ``name``, the excess ``counts``, ``counts_err``, the 2 sigma limit ``counts_ul``,
            ``sqrt_ts`` (negative for a deficit), ``background``, ``background_err`` and ``area``.
            With ``flux=True`` also ``flux``, ``flux_err`` and ``flux_ul`` over the fitted energies,
            and ``index`` and ``index_err`` where it was fitted. The flux is that of the gamma
            rays that are reconstructed in the region: it has no correction for containment.
            A region with no pixel has NaN; if all are such, that is an error.

        Examples
        --------
        >>> result.measure(CircleSkyRegion(position, 0.3 * u.deg))["counts_ul"]  # doctest: +SKIP
        """
        photometry, regions = self._photometry, as_regions(regions)
        table = photometry.table(map(photometry.pixels_in, regions), index)
        table.add_column(region_names(regions), 0, "name")
        if (empty := table["area"] == 0).all():
            raise no_pixel(regions[0])
        if empty.any():
            names = ", ".join(table["name"][empty][:PRINTED_ROWS])
            log.warning("These regions hold the centre of no fitted pixel, and are NaN: %s", names)
        return table

    def flux_points_in(
        self, region: SkyRegion, energy_edges: u.Quantity | None = None
    ) -> FluxPoints:
        """The spectrum of the excess in ``region``, as `measure` gives it in each band of energy.

        Parameters
        ----------
        region : `~regions.SkyRegion`
            Any shape with an area.
        energy_edges : `~astropy.units.Quantity`, optional
            Each moves to the nearest edge of the data. Default is every bin.

        Returns
        -------
        points : `~gammapy.estimators.FluxPoints`
            Their reference is the power law of `measure`. Below 2 sigma they are upper limits.
        """
        if len(regions := as_regions(region)) > 1:
            raise ValueError("Give one region. To join several, write region_1 | region_2.")
        if energy_edges is not None:
            rising(energy_edges, "energy_edges", "TeV", "rising energies")
        if not (chosen := self._photometry.pixels_in(regions[0])).any():
            raise no_pixel(regions[0])
        return self._photometry.flux_points(chosen, as_quantity(energy_edges))

    def profile(self, center: SkyCoord, edges: u.Quantity, index: float | None = None) -> Table:
        """The radial profile: `measure` in rings about ``center``.

        Parameters
        ----------
        center : `~astropy.coordinates.SkyCoord`
            The middle of the rings.
        edges : `~astropy.units.Quantity`
            Their rising radii, such as ``np.arange(0, 1, 0.1) * u.deg``.
        index : float, optional
            The spectral index to assume. By default, that of all rings together.

        Returns
        -------
        table : `~astropy.table.Table`
            ``r_min``, ``r_max``, the columns of `measure`, and the ``brightness`` with its error:
            the flux or, without one, the counts, over the area. A ring with no pixel has NaN.
        """
        if not (isinstance(center, SkyCoord) and center.isscalar):
            raise TypeError(f"center must be one SkyCoord, not {center!r}.")
        radii = rising(edges, "edges", "deg", "rising angles", zero=True)
        table = self._photometry.profile(direction(center), radii, index)
        table.meta |= {"RA": center.icrs.ra.deg, "DEC": center.icrs.dec.deg}
        return table

    def significance_map(self, radius: u.Quantity | str = "0.1 deg") -> Map:
        """The ``sqrt_ts`` that `measure` gives for a circle of ``radius`` about each pixel.

        Returns
        -------
        significance : `~gammapy.maps.Map`
            An image, with NaN outside the fit.
        """
        angle = rising(radius, "radius", "deg", "a positive angle", ndim=0)
        return self._photometry.significance_map(float(angle))

    @property
    def _photometry(self) -> Photometry:
        if self.photometry is None:
            raise self._lacks("covariance of the background")
        return self.photometry

    def _lacks(self, what: str) -> ValueError:
        paper = self.meta.get("recipe") == "paper"
        cause = "recipe='paper' gives none" if paper else "an earlier version wrote its file"
        return ValueError(
            f"This result has no {what}, since {cause}. Run the estimator again, with the default "
            "recipe."
        )

    @property
    def flux(self) -> Flux:
        """The flux of the source, without faint neighbours; with ``n_sources``, of all emission."""
        if (flux := self.main.flux) is None:
            raise ValueError("This result has no flux. Run the estimator with flux=True.")
        return flux

    @property
    def flux_points(self) -> FluxPoints:
        """Flux points with errors and upper limits."""
        return self.flux.points

    @property
    def flux_map(self) -> Map:
        """Integral flux in each pixel of the true sky, over ``flux.energy_range``."""
        return self.flux.map

    @property
    def sky_model(self) -> SkyModel:
        """The emission of `flux` as one model."""
        return self.flux.sky_model()

    @property
    def models(self) -> Models:
        """The emission as models that each have one spectrum, and only a norm free.

        They are named after the rows of `catalog`, and "diffuse".
        """
        pieces = (self.components["source"].flux or self.flux).pieces
        if all(piece.name for piece in pieces):
            return Models([piece.sky_model(piece.name) for piece in pieces])
        several = len(self.sources) > 1
        fluxes = {f"source-{i}": part.flux for i, part in enumerate(self.sources)}
        named = fluxes if several else {"source": self.flux}
        return Models([m for name, flux in named.items() if flux for m in flux.models(name)])

    @property
    def light_curve(self) -> LightCurve | None:
        """Of the same emission as `flux`; None unless it was asked for and a source was found."""
        return self.main.light_curve

    @property
    def spectra(self) -> Table:
        """Counts in each energy bin: the data, and each component with its error."""
        table, axes = Table(), self.counts.geom.axes
        if axes:
            table["e_min"], table["e_max"] = axes[0].edges[:-1], axes[0].edges[1:]
        table["counts"] = self.counts.data.reshape(axes[0].nbin if axes else 1, -1).sum(1)
        for name, part in self.components.items():
            column = name.replace(" ", "_")
            table[column], table[f"{column}_err"] = part.spectrum, part.spectrum_err
        return table

    def __str__(self) -> str:
        background, (low, high) = self.components["background"], self.source_counts_interval
        source = f"{self.source_counts:.1f} +/- {self.source_counts_err:.1f}"
        rows: dict[str, Any] = {
            "recipe": self.meta.get("recipe"),
            "source counts": source if self.source_counts > 0 else "no source",
            "95% interval": f"{low:.1f} to {high:.1f}",
            "background counts": f"{background.counts:.1f} +/- {background.counts_err:.1f}",
            "ts": f"{self.ts:.1f}",
            "p value": format_p_value(self.p_value),
            "accepted": self.accepted,
            "status": self.status,
            "members": f"{len(self.members)} ({self.members['converged'].sum()} converged)",
        }
        diffuse, catalog = self.components.get("diffuse"), self.objects
        if catalog is not None and (len(catalog) > 1 or diffuse):
            lon, lat = ("glon", "glat") if self.counts.geom.frame == "galactic" else ("ra", "dec")
            for row in catalog[:PRINTED_ROWS]:
                rows[row["name"]] = (
                    f"{row['counts']:.1f} +/- {row['counts_err']:.1f} at {row[lon]:.3f} "
                    f"{row[lat]:.3f} deg, {row['sqrt_ts']:.1f} sigma"
                )
            if len(catalog) > PRINTED_ROWS:
                rows["further sources"] = len(catalog) - PRINTED_ROWS
        if diffuse:
            rows["diffuse"] = f"{diffuse.counts:.1f} +/- {diffuse.counts_err:.1f}"
        if (flux := self.main.flux) and self.source_counts > 0:
            low, high = flux.energy_range.value
            rows["flux"] = (
                f"{flux.integral.value:.3g} +/- {flux.integral_err.value:.2g} / (cm2 s), "
                f"{low:.3g} to {high:.3g} TeV"
            )
            if self.main is not self.components["source"]:
                rows["flux"] += f", of {' and '.join(piece.name for piece in flux.pieces)}"
        if curve := self.light_curve:
            rows["variable"] = f"{curve.variable} (p value {format_p_value(curve.p_value)})"
        lines = [f"  {name:<18}: {value}" for name, value in rows.items()]
        return "\n".join(["SeparationResult", 16 * "-", "", *lines, ""])

    __repr__ = __str__

    def write(self, path: PathLike, overwrite: bool = False) -> None:
        """Write one FITS file. ``Map.read(path, hdu="SOURCE")`` opens the source in it."""
        write_result(self, path, overwrite)

    def write_model(self, path: PathLike, overwrite: bool = False) -> None:
        """Write `models` to a YAML file that gammapy reads, with their images beside it."""
        write_models(self.models, path, overwrite)

    def write_catalog(self, path: PathLike, overwrite: bool = False) -> None:
        """Write `catalog` to a ``.fits`` or ``.ecsv`` file, or `catalog_regions` to a ``.reg``."""
        if expand(path).suffix.lower() == ".reg":
            write_regions(self.catalog_regions, path, overwrite)
        else:
            write_table(self.catalog, path, overwrite)

    @classmethod
    def read(cls, path: PathLike) -> "SeparationResult":
        """Read a file that `write` made."""
        return cls(**read_result(path))

    def peek(self, truth: Map | None = None) -> "Figure":
        """Images of the data, source, background and residuals; spectra; a longitude profile.

        ``truth`` is a cube of true source counts, or another method's excess, to draw beside ours.
        """
        from .plots import peek

        return peek(self, truth)

    def plot_spectra(self, ax: "Axes | None" = None, truth: Map | None = None) -> "Axes":
        """Counts spectra of the data and of each component, with error bands."""
        from .plots import plot_spectra

        return plot_spectra(self, ax, truth)

    def plot_profile(self, ax: "Axes | None" = None, truth: Map | None = None) -> "Axes":
        """Source counts against longitude, with the excess and its Poisson errors."""
        from .plots import plot_profile

        return plot_profile(self, ax, truth)

    def plot_sources(self) -> "Figure":
        """A map of all emission with the rows of `catalog` marked, and their counts spectra."""
        from .plots import plot_sources

        return plot_sources(self)

    def plot_significance(self, radius: u.Quantity | str = "0.1 deg") -> "Figure":
        """`significance_map`, with the rows of `catalog` marked."""
        from .region_plots import plot_significance

        return plot_significance(self, as_quantity(radius))

    def plot_regions(self, regions: RegionList) -> "Figure":
        """The regions on the excess map; and the spectra of up to ten, or else their counts."""
        from .region_plots import plot_regions

        return plot_regions(self, as_regions(regions))

    def plot_radial_profile(
        self, center: SkyCoord, edges: u.Quantity, ax: "Axes | None" = None
    ) -> "Axes":
        """The surface brightness of `profile` against the radius."""
        from .region_plots import plot_radial_profile

        return plot_radial_profile(self.profile(center, edges), ax)

    def plot_flux(self) -> "Figure":
        """The flux map, and the flux points with the fitted spectrum."""
        from .plots import plot_flux

        return plot_flux(self)

    def plot_light_curve(self, ax: "Axes | None" = None) -> "Axes":
        """Flux against time or, without a flux, the brightness over its mean."""
        from .plots import plot_light_curve

        return plot_light_curve(self, ax)

    def plot_members(self) -> "Figure":
        """Each member's spectra, profile, loss curve and source image, the likeliest first."""
        from .plots import plot_members

        return plot_members(self)
