"""How close estimated energies are to the true ones, as tables and plots."""

from copy import copy
from typing import Any, Self

import astropy.units as u
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..binning import edges_for
from ..columns import values
from ..metrics.energy import (
    Energies,
    bin_purity,
    energy_migration,
    energy_resolution,
    relative_error,
    spillover,
)
from ..metrics.selection import Spectrum, in_ranges, shower_numbers, usable, weighted
from ..plotting import panels
from . import plots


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

    References
    ----------
    *A novel energy reconstruction method for the MAGIC stereoscopic observation*.

    Examples
    --------
    ::

        evaluation = EnergyEvaluation(read_events("gammas.dl2.h5"), spectrum=2.6)
        table = evaluation.select(zenith=[5, 35] * u.deg).resolution()
        evaluation.peek()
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
        energies = (values(events, name, u.TeV) for name in ("true_energy", "reco_energy"))
        self.edges = edges_for(edges, *(energy[self._keep] for energy in energies))

    def __len__(self) -> int:
        return int(self._keep.sum())

    def select(self, zenith: u.Quantity | None = None, offset: u.Quantity | None = None) -> Self:
        """The evaluation of the events in a range of zenith angle and of offset, in the same bins.

        Parameters
        ----------
        zenith, offset : `~astropy.units.Quantity`, optional
            Two angles each, such as ``[5, 35] * u.deg``. A range includes its ends.
        """
        part = copy(self)
        part._keep = self._keep & in_ranges(self.events, zenith, offset)
        return part

    def reweighted(self, spectrum: Spectrum) -> Self:
        """The evaluation of the same events for another ``spectrum``."""
        other = copy(self)
        other._weights = weighted(self.events, spectrum, self._thrown_index)
        return other

    def _energies(self) -> Energies:
        true, reco = (values(self.events, name, u.TeV) for name in ("true_energy", "reco_energy"))
        has_error = "reco_energy_err" in self.events.colnames
        error = values(self.events, "reco_energy_err", u.TeV) if has_error else None
        return Energies(true, reco, error, self._weights, self._showers)[self._keep]

    def summary(self, energy_min: u.Quantity = 0 * u.TeV) -> dict[str, float]:
        """The figures of `resolution` for all events above a true ``energy_min`` together."""
        events = self._energies()
        return relative_error(events[events.true >= energy_min.to_value(u.TeV)])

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
        return energy_resolution(self._energies(), self.edges)

    def migration(self) -> Table:
        """The ``probability`` that an event of each true bin is estimated in each bin.

        There is a row for each pair of bins. Those of a true bin sum to 1, less what is estimated
        outside the edges, and are NaN if it is empty.
        """
        return energy_migration(self._energies(), self.edges)

    def purity(self) -> Table:
        """The ``purity`` of each bin of estimated energy: the share whose true energy is in it."""
        return bin_purity(self._energies(), self.edges)

    def spillover(self, cutoff: u.Quantity = 1 * u.TeV) -> Table:
        """Counts by estimated energy over those by true energy, for a spectrum cut at ``cutoff``.

        Where there are no true energies, the ``ratio`` is to the nearest bin that has them: above
        ``cutoff`` (default 1 TeV), which must be an edge, that is the last bin below it.
        """
        return spillover(self._energies(), self.edges, cutoff)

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
        figure, axes = panels(len(draw))
        for method, ax in zip(draw, axes, strict=True):
            method(ax=ax)
        return figure
