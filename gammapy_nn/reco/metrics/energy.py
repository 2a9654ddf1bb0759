"""Bias, resolution, migration, purity and spillover of an energy estimate.

`~gammapy_nn.reco.EnergyEvaluation` describes the tables. Their errors allow for reused showers.
"""

from dataclasses import dataclass

import astropy.units as u
import numpy as np
from astropy.table import Table, hstack

from ..binning import bin_index, bin_sums, bin_table
from ..statistics import describe, effective_count, ratio, reuse_factor

#: What the peak and the width of the Gaussian fit are called for an energy.
_NAMES = {
    "peak": "bias",
    "peak_err": "bias_err",
    "sigma": "resolution",
    "sigma_err": "resolution_err",
}


@dataclass(frozen=True)
class Energies:
    """For each event: energies and the stated error in TeV, its weight, and its shower's number."""

    true: np.ndarray
    reco: np.ndarray
    error: np.ndarray | None
    weight: np.ndarray
    shower: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Energies":
        error = None if self.error is None else self.error[rows]
        return Energies(
            self.true[rows], self.reco[rows], error, self.weight[rows], self.shower[rows]
        )

    def bins(self, edges: u.Quantity) -> tuple[np.ndarray, np.ndarray]:
        """The bin of the true and of the estimated energy; -1 outside ``edges``."""
        return bin_index(self.true * u.TeV, edges), bin_index(self.reco * u.TeV, edges)


def relative_error(events: Energies) -> dict[str, float]:
    """The centre and the widths of ``reco / true - 1``, and the coverage of the stated error."""
    figures = describe(events.reco / events.true - 1, events.weight, events.shower)
    found = {_NAMES.get(name, name): value for name, value in figures.items()}
    if events.error is not None:
        covered = events.weight[np.abs(events.reco - events.true) <= events.error].sum()
        found["coverage"] = covered / events.weight.sum() if np.isfinite(found["std"]) else np.nan
    return found


def energy_resolution(events: Energies, edges: u.Quantity) -> Table:
    """`relative_error` in bins of true energy."""
    true, _ = events.bins(edges)
    rows = [relative_error(events[true == index]) for index in range(len(edges) - 1)]
    return hstack([bin_table(edges, "true_energy"), Table(rows)])


def energy_migration(events: Energies, edges: u.Quantity) -> Table:
    """For each pair of bins, the share of the true one's events that are estimated in the other."""
    (true, reco), n = events.bins(edges), len(edges) - 1
    cell = np.where((true < 0) | (reco < 0), -1, n * true + reco)
    first, second = np.divmod(np.arange(n * n), n)
    table = hstack(
        [bin_table(edges, "true_energy")[first], bin_table(edges, "reco_energy")[second]]
    )
    table["n_events"] = bin_sums(cell, np.ones(len(cell)), n * n).astype(int)
    in_true_bin = bin_sums(true, events.weight, n)[first]
    table["probability"] = ratio(bin_sums(cell, events.weight, n * n), in_true_bin)
    return table


def bin_purity(events: Energies, edges: u.Quantity) -> Table:
    """For each bin of estimated energy, the share of its events whose true energy is in it."""
    (true, reco), n, weights = events.bins(edges), len(edges) - 1, events.weight
    purity = ratio(bin_sums(reco, weights * (true == reco), n), bin_sums(reco, weights, n))
    effective, reuse = np.empty((2, n))
    for index in range(n):
        own = reco == index
        effective[index] = effective_count(weights[own])
        reuse[index] = reuse_factor(true[own] == index, weights[own], events.shower[own])
    # With one more event on either side, a bin of few events is not shown as certain.
    hedged = (purity * effective + 1) / (effective + 2)
    table = bin_table(edges, "reco_energy")
    table["n_events"] = bin_sums(reco, np.ones(len(reco)), n).astype(int)
    table["purity"] = purity
    table["purity_err"] = np.sqrt(hedged * (1 - hedged) / (effective + 2)) * reuse
    return table


def spillover(events: Energies, edges: u.Quantity, cutoff: u.Quantity) -> Table:
    """Counts by estimated energy over those by true energy, for a spectrum cut at an edge."""
    edges_tev = edges.to_value(u.TeV)
    at = np.isclose(edges_tev, cutoff.to_value(u.TeV), rtol=1e-3, atol=0)
    if not at[1:].any():
        nearest = edges[1 + np.abs(np.log(edges[1:] / cutoff)).argmin()]
        raise ValueError(f"The cutoff {cutoff} must be a bin's upper edge, such as {nearest:.4g}")
    (true, reco), n = events.bins(edges), len(edges) - 1
    weights = events.weight * (events.true < edges_tev[at.argmax()])
    expected = bin_sums(true, weights, n)
    if len(filled := np.flatnonzero(expected)):  # the nearest bin that has true energies
        expected = expected[np.clip(np.arange(n), filled[0], filled[-1])]
    reuse = [reuse_factor(reco == index, weights, events.shower) for index in range(n)]
    table = bin_table(edges, "reco_energy")
    table["ratio"] = ratio(bin_sums(reco, weights, n), expected)
    table["ratio_err"] = ratio(np.sqrt(bin_sums(reco, weights**2, n)), expected) * reuse
    table.meta["cutoff"] = cutoff
    return table
