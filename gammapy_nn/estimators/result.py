"""What a separation returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Table
from gammapy.maps import Map

from ..utils.files import PathLike
from .sky import pixel_directions, sky_coord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def relative_difference(estimate: Map | np.ndarray, truth: Map | np.ndarray) -> float:
    """Summed absolute difference of two maps or arrays, over the summed absolute ``truth``."""
    one, two = (np.asarray(x.data if isinstance(x, Map) else x, float) for x in (estimate, truth))
    if one.shape != two.shape:
        raise ValueError(f"The estimate has the shape {one.shape}, and the truth {two.shape}.")
    return float(np.abs(one - two).sum() / np.abs(two).sum())


@dataclass
class Component:
    """Expected counts of the background or of a source, zero outside ``dataset.mask``.

    Errors of neighbouring bins are correlated, so each sum has an error of its own.

    Attributes
    ----------
    cube, cube_err : `~gammapy.maps.Map`
        In each bin.
    image, image_err : `~gammapy.maps.Map`
        Summed over energy.
    spectrum, spectrum_err : `~numpy.ndarray`
        Summed over pixels.
    counts, counts_err : float
        Summed over both.
    """

    cube: Map
    cube_err: Map
    image: Map
    image_err: Map
    spectrum: np.ndarray
    spectrum_err: np.ndarray
    counts: float
    counts_err: float

    @property
    def position(self) -> SkyCoord | None:
        """Centroid of the image; None if it is empty."""
        if not self.counts > 0:
            return None
        directions = np.nan_to_num(pixel_directions(self.image.geom))
        return sky_coord(self.image.data.ravel() @ directions).transform_to(self.image.geom.frame)


@dataclass
class SeparationResult:
    """Source and background, as `EnsembleSeparationEstimator` found them.

    Errors are 1 sigma for the default recipe, and the members' spread for ``recipe="paper"``.

    Attributes
    ----------
    counts : `~gammapy.maps.Map`
        The counts that were fitted.
    components : dict of `Component`
        "source", "background" and, if there are several sources, "source 0" and so on.
    source_counts_interval : (float, float)
        95% interval on `source_counts`. It spans what the data cannot decide.
    ts : float
        Twice the log-likelihood gain over background alone. It is not chi-square distributed.
    p_value : float
        Chance of so strong a source in an empty field, allowing for the search over position,
        shape and spectrum. It errs on the high side.
    accepted : bool
        Whether ``p_value < 0.01``. If not, the default recipe's source is zero.
    one_component : dict
        Twice the log-likelihood gain over one component: "raw" (a free image times a free
        spectrum) and "smooth" (the background network alone). The published test rejects a
        separation whose gain is not positive.
    members : `~astropy.table.Table`
        Each member's ``weight``, ``loss`` (negative log-likelihood above the best member's),
        ``converged``, ``source_counts``, ``loss_curve``, and its images and spectra.
    runs : `~astropy.table.Table`
        ``name``, ``counts``, ``source`` and ``background`` of each dataset.
    meta : dict
        The settings and the package version.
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
        return several or [self.components["source"]] * (self.source_counts > 0)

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
        rows = {
            "recipe": self.meta.get("recipe"),
            "source counts": source if self.source_counts > 0 else "no source",
            "95% interval": f"{low:.1f} to {high:.1f}",
            "background counts": f"{background.counts:.1f} +/- {background.counts_err:.1f}",
            "ts": f"{self.ts:.1f}",
            "p value": f"{self.p_value:.2g}",
            "accepted": self.accepted,
            "members": f"{len(self.members)} ({self.members['converged'].sum()} converged)",
        }
        for i, part in enumerate(self.sources if len(self.sources) > 1 else []):
            place = f" at {part.position.to_string()} deg" if part.position else ""
            rows[f"source {i}"] = f"{part.counts:.1f} +/- {part.counts_err:.1f}{place}"
        lines = [f"  {name:<18}: {value}" for name, value in rows.items()]
        return "\n".join(["SeparationResult", 16 * "-", "", *lines, ""])

    __repr__ = __str__

    def write(self, path: PathLike, overwrite: bool = False) -> None:
        """Write one FITS file. ``Map.read(path, hdu="SOURCE")`` opens the source in it."""
        from .result_file import write_result

        write_result(self, path, overwrite)

    @classmethod
    def read(cls, path: PathLike) -> "SeparationResult":
        """Read a file that `write` made."""
        from .result_file import read_result

        return read_result(path)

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
        """The image of each source, and their spectra."""
        from .plots import plot_sources

        return plot_sources(self)

    def plot_members(self) -> "Figure":
        """Each member's spectra, profile, loss curve and source image, the likeliest first."""
        from .plots import plot_members

        return plot_members(self)
