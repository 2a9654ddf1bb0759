"""How close estimated energies are to the true ones, as tables and plots."""

from copy import copy
from typing import Any, Self

import astropy.units as u
import numpy as np
from astropy.table import Table, hstack
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..binning import Spectrum, bin_index, bin_table, effective_count
from ..columns import values
from . import plots
from .sample import edges_for, in_ranges, shower_numbers, usable, weighted
from .statistics import describe, ratio, reuse_factor, sums

_NAMES = {"peak": "bias", "peak_err": "bias_err", "sigma": "resolution"}
_NAMES["sigma_err"] = "resolution_err"


class EnergyEvaluation:
    """Migration, bias, resolution, purity and spillover of an energy estimate.

    The errors allow for reused showers.

    Parameters
    ----------
    events : `~astropy.table.Table`
        Simulated gamma rays with ``true_energy`` and ``reco_energy``, after the analysis cuts.
        Those flagged as invalid or as ``in_training`` are left out.
    edges : `~astropy.units.Quantity` or `~gammapy.maps.MapAxis`, optional
        Energy bins. Default is seven a decade, over all energies.
    spectrum : float or callable, optional
        A photon index, or dN/dE as a function of energy, to which the events are reweighted. It
        takes the place of the column ``weight``, which is the default.
    thrown_index : float, optional
        The photon index of the simulation. Default is what its file says.
    """

    def __init__(
        self,
        events: Table,
        edges: u.Quantity | None = None,
        spectrum: Spectrum | None = None,
        thrown_index: float | None = None,
    ) -> None:
        self.events = events
        self._keep = usable(events, ["true_energy", "reco_energy"])
        if not self._keep.any():
            raise ValueError(
                f"None of the {len(events)} events can be evaluated: they need a true and a valid "
                "reconstructed energy, and must not have trained the model"
            )
        self._weights = weighted(events, spectrum, thrown_index)
        self._thrown_index, self._showers = thrown_index, shower_numbers(events)
        self.edges = edges_for(edges, self._energy("true"), self._energy("reco"))

    def __len__(self) -> int:
        return int(self._keep.sum())

    def select(self, zenith: u.Quantity | None = None, offset: u.Quantity | None = None) -> Self:
        """The evaluation of the events in a range of zenith angle and of offset, in the same bins.

        Each range is two angles, such as ``[5, 35] * u.deg``.
        """
        part = copy(self)
        part._keep = self._keep & in_ranges(self.events, zenith, offset)
        return part

    def reweighted(self, spectrum: Spectrum) -> Self:
        """The evaluation of the same events for another ``spectrum``."""
        other = copy(self)
        other._weights = weighted(self.events, spectrum, self._thrown_index)
        return other

    def _energy(self, kind: str) -> np.ndarray:
        return values(self.events, f"{kind}_energy", u.TeV)[self._keep]

    def _binned(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        true, reco = (bin_index(self._energy(kind), self.edges.value) for kind in ("true", "reco"))
        return true, reco, self._weights[self._keep]

    def _describe(self, rows: np.ndarray) -> dict[str, float]:
        weights = self._weights[self._keep][rows]
        true, reco = self._energy("true")[rows], self._energy("reco")[rows]
        figures = describe(reco / true - 1, weights, self._showers[self._keep][rows])
        found = {_NAMES.get(name, name): value for name, value in figures.items()}
        if "reco_energy_err" in self.events.colnames:
            error = values(self.events, "reco_energy_err", u.TeV)[self._keep][rows]
            covered = weights[np.abs(reco - true) <= error].sum()
            found["coverage"] = covered / weights.sum() if np.isfinite(found["std"]) else np.nan
        return found

    def summary(self, energy_min: u.Quantity = 0 * u.TeV) -> dict[str, float]:
        """The figures of `resolution` for all events above a true ``energy_min`` together."""
        return self._describe(self._energy("true") >= energy_min.to_value(u.TeV))

    def resolution(self) -> Table:
        """The relative error ``reco_energy / true_energy - 1`` in bins of true energy.

        Returns
        -------
        table : `~astropy.table.Table`
            ``bias`` and ``resolution`` (peak and width of a Gaussian fit) with their errors,
            ``mean``, ``std``, ``containment_68`` and ``containment_95`` about the peak, their
            ``quantile_ratio``, and the ``coverage`` of ``reco_energy_err``. They are NaN in bins
            with fewer than ten effective events.
        """
        true, _, _ = self._binned()
        rows = [self._describe(true == index) for index in range(len(self.edges) - 1)]
        return hstack([bin_table(self.edges, "true_energy"), Table(rows)])

    def migration(self) -> Table:
        """The ``probability`` that an event of each true bin is estimated in each bin.

        There is a row for each pair of bins. Those of a true bin sum to 1, less what is estimated
        outside the edges, and are NaN if it is empty.
        """
        true, reco, weights = self._binned()
        n = len(self.edges) - 1
        cell = np.where((true < 0) | (reco < 0), -1, n * true + reco)
        first, second = np.divmod(np.arange(n * n), n)
        table = hstack(
            [
                bin_table(self.edges, "true_energy")[first],
                bin_table(self.edges, "reco_energy")[second],
            ]
        )
        table["n_events"] = sums(cell, np.ones(len(cell)), n * n).astype(int)
        table["probability"] = ratio(sums(cell, weights, n * n), sums(true, weights, n)[first])
        return table

    def purity(self) -> Table:
        """The ``purity`` of each bin of estimated energy: the share whose true energy is in it."""
        true, reco, weights = self._binned()
        table = bin_table(self.edges, "reco_energy")
        n = len(table)
        table["n_events"] = sums(reco, np.ones(len(reco)), n).astype(int)
        purity = ratio(sums(reco, weights * (true == reco), n), sums(reco, weights, n))
        effective = np.array([effective_count(weights[reco == index]) for index in range(n)])
        # With one more event on either side, a bin of few events is not shown as certain.
        hedged = (purity * effective + 1) / (effective + 2)
        table["purity"] = purity
        showers = self._showers[self._keep]
        reuse = [
            reuse_factor(true[reco == i] == i, weights[reco == i], showers[reco == i])
            for i in range(n)
        ]
        table["purity_err"] = np.sqrt(hedged * (1 - hedged) / (effective + 2)) * reuse
        return table

    def spillover(self, cutoff: u.Quantity = 1 * u.TeV) -> Table:
        """Counts by estimated energy over those by true energy, for a spectrum cut at ``cutoff``.

        Where there are no true energies, the ``ratio`` is to the nearest bin that has them: above
        ``cutoff`` (default 1 TeV), which must be an edge, that is the last bin below it.
        """
        at = np.isclose(self.edges.value, cutoff.to_value(u.TeV), rtol=1e-3, atol=0)
        if not at[1:].any():
            nearest = self.edges[1 + np.abs(np.log(self.edges[1:] / cutoff)).argmin()]
            raise ValueError(
                f"The cutoff {cutoff} must be a bin's upper edge, such as {nearest:.4g}"
            )
        true, reco, weights = self._binned()
        weights = weights * (self._energy("true") < self.edges.value[at.argmax()])
        table = bin_table(self.edges, "reco_energy")
        n = len(table)
        expected = sums(true, weights, n)
        if len(filled := np.flatnonzero(expected)):
            expected = expected[np.clip(np.arange(n), filled[0], filled[-1])]
        table["ratio"] = ratio(sums(reco, weights, n), expected)
        reuse = [reuse_factor(reco == i, weights, self._showers[self._keep]) for i in range(n)]
        table["ratio_err"] = ratio(np.sqrt(sums(reco, weights**2, n)), expected) * reuse
        table.meta["cutoff"] = cutoff
        return table

    def plot_migration(self, ax: Axes | None = None, **kwargs: Any) -> Axes:
        """Draw `migration`. ``kwargs`` go to `~matplotlib.axes.Axes.pcolormesh`."""
        return plots.migration(self.migration(), self.edges, ax, **kwargs)

    def plot_resolution(self, ax: Axes | None = None, **kwargs: Any) -> Axes:
        """Draw the bias, the Gaussian width and the standard deviation of `resolution`.

        ``kwargs``, such as ``label`` and ``color``, go to `~matplotlib.axes.Axes.errorbar`, here
        and in the plots below.
        """
        return plots.resolution(self.resolution(), ax, **kwargs)

    def plot_quantile_ratio(self, ax: Axes | None = None, **kwargs: Any) -> Axes:
        """Draw the ratio of the 95% to the 68% containment."""
        return plots.quantile_ratio(self.resolution(), ax, **kwargs)

    def plot_purity(self, ax: Axes | None = None, **kwargs: Any) -> Axes:
        """Draw `purity`."""
        return plots.purity(self.purity(), ax, **kwargs)

    def plot_spillover(
        self, cutoff: u.Quantity = 1 * u.TeV, ax: Axes | None = None, **kwargs: Any
    ) -> Axes:
        """Draw `spillover`."""
        return plots.spillover(self.spillover(cutoff), ax, **kwargs)

    def peek(self) -> Figure:
        """Migration, resolution, quantile ratio and purity in one figure."""
        draw = self.plot_migration, self.plot_resolution, self.plot_quantile_ratio, self.plot_purity
        figure, axes = plots.panels(len(draw))
        for method, ax in zip(draw, axes, strict=True):
            method(ax=ax)
        return figure
