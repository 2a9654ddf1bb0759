"""Checks that need no true energy, and so work on the excess of real gamma rays too."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table, hstack
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import chi2

from ..binning import bin_index, bin_sums, bin_table, edges_for
from ..columns import event_weights, require, unit_of, values
from ..features import zenith_angle, zenith_column
from ..metrics.selection import Spectrum, in_ranges, shower_numbers, usable, weighted
from ..statistics import (
    MIN_EVENTS,
    describe,
    effective_count,
    mean_and_std,
    ratio,
    reuse_factor,
    weighted_quantile,
)
from . import plots

_COS_ZENITH_EDGES = np.linspace(0, 1, 21)


class _SignedEvents:
    """Valid events with signed weights: one table, or ON less ``alpha`` times OFF."""

    def __init__(
        self,
        on: Table,
        weights: np.ndarray,
        off: Table | None,
        alpha: float,
        ranges: tuple[u.Quantity | None, u.Quantity | None],
    ) -> None:
        if not 0 < alpha < np.inf:
            raise ValueError(
                f"alpha, the ON exposure over the OFF exposure, must be above 0: {alpha}"
            )
        signed = [(on, weights)] + ([] if off is None else [(off, -alpha * event_weights(off))])
        self.parts = [(t, usable(t, ["reco_energy"]) & in_ranges(t, *ranges)) for t, _ in signed]
        self.weights = np.concatenate(
            [w[keep] for (_, w), (_, keep) in zip(signed, self.parts, strict=True)]
        )
        if not self.weights.sum() > 0:
            raise ValueError(
                f"Of {len(on)} events, none is left after the selection"
                + ("" if off is None else " and the subtraction of the OFF events")
            )
        self.showers = np.concatenate(
            [(shower_numbers(t) + i * len(on))[keep] for i, (t, keep) in enumerate(self.parts)]
        )
        self.energy = self.column("reco_energy", u.TeV)

    def column(self, name: str, unit: u.UnitBase | None) -> np.ndarray:
        return np.concatenate([values(table, name, unit)[keep] for table, keep in self.parts])

    def zenith_bins(self) -> np.ndarray | None:
        if not all(zenith_column(table) for table, _ in self.parts):
            return None
        angle = np.concatenate([zenith_angle(table)[keep] for table, keep in self.parts])
        return bin_index(np.cos(angle).value, _COS_ZENITH_EDGES)


class TelescopeAgreement:
    """The difference between two telescopes' energies, over the stereo energy.

    A peak away from zero shows that their calibration differs from the simulation's.

    Parameters
    ----------
    events : `~astropy.table.Table`
        Simulated gamma rays or ON events, with the columns of ``predict_telescopes``.
    off : `~astropy.table.Table`, optional
        OFF events to subtract.
    alpha : float, optional
        The ON exposure over the OFF exposure. Default is 1.
    telescopes : (int, int), optional
        The ids of the two telescopes. Default is the first two.
    edges, spectrum, thrown_index : optional
        As for `EnergyEvaluation`. The bins are of estimated energy.
    zenith, offset : `~astropy.units.Quantity`, optional
        Ranges, as for `EnergyEvaluation.select`.

    References
    ----------
    *A novel energy reconstruction method for the MAGIC stereoscopic observation*.

    Examples
    --------
    ::

        gammas = read_events("gammas.dl1.h5")
        energies = read_model("energy.safetensors").predict_telescopes(gammas)
        TelescopeAgreement(energies, telescopes=(1, 2)).plot()
    """

    def __init__(
        self,
        events: Table,
        off: Table | None = None,
        alpha: float = 1.0,
        telescopes: tuple[int, int] | None = None,
        edges: u.Quantity | None = None,
        spectrum: Spectrum | None = None,
        thrown_index: float | None = None,
        zenith: u.Quantity | None = None,
        offset: u.Quantity | None = None,
    ) -> None:
        require(events, ["tel_reco_energy"])
        weights = weighted(events, spectrum, thrown_index)
        self._sample = _SignedEvents(events, weights, off, alpha, (zenith, offset))
        self.edges = edges_for(edges, self._sample.energy)
        self.telescopes = tuple(_tel_ids(events)[:2] if telescopes is None else telescopes)
        first, second = np.concatenate([self._pair(t)[keep] for t, keep in self._sample.parts]).T
        self._difference = (first - second) / self._sample.energy

    def _pair(self, events: Table) -> np.ndarray:
        energies, known = values(events, "tel_reco_energy", u.TeV), _tel_ids(events)
        if len(set(self.telescopes) & set(known)) != 2 or len(self.telescopes) != 2:
            raise ValueError(f"telescopes must be two of {known}, not {self.telescopes}")
        return energies[:, [known.index(tel_id) for tel_id in self.telescopes]]

    def to_table(self) -> Table:
        """For each bin: the Gaussian ``peak`` and ``sigma``, ``containment_68`` and ``_95``."""
        index = bin_index(self._sample.energy, self.edges.value)
        index[~np.isfinite(self._difference)] = -1
        columns = self._difference, self._sample.weights, self._sample.showers
        rows = [describe(*(x[index == i] for x in columns)) for i in range(len(self.edges) - 1)]
        table = hstack([bin_table(self.edges, "reco_energy"), Table(rows)])
        table.meta["telescopes"] = list(self.telescopes)
        return table

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> Axes:
        """Draw the peak, with bars for 68% of the events and a band for 95%."""
        return plots.agreement(self.to_table(), ax, **kwargs)


def _tel_ids(events: Table) -> list[int]:
    if "tel_id" in events.colnames and len(events):
        return np.asarray(events["tel_id"][0]).tolist()
    return list(range(1, events["tel_reco_energy"].shape[-1] + 1))


class FeatureComparison:
    """Distributions of simulated gamma rays against ON less OFF, in bins of estimated energy.

    The simulation is reweighted to the zenith angles of the excess, if all tables give them.

    Parameters
    ----------
    simulated, on, off : `~astropy.table.Table`
        Events with ``reco_energy`` and the features, such as an estimator's ``feature_table``.
    alpha : float, optional
        The ON exposure over the OFF exposure. Default is 1.
    edges, spectrum, thrown_index : optional
        As for `EnergyEvaluation`. Give the source's spectrum.
    zenith, offset : `~astropy.units.Quantity`, optional
        Ranges, as for `EnergyEvaluation.select`.

    References
    ----------
    *A novel energy reconstruction method for the MAGIC stereoscopic observation*.

    Examples
    --------
    ::

        simulated, on, off = map(read_events, ["gammas.dl2.h5", "on.dl2.h5", "off.dl2.h5"])
        comparison = FeatureComparison(simulated, on, off, alpha=0.2, spectrum=2.6)
        print(comparison.to_table("reco_h_max")["p_value"])
    """

    def __init__(
        self,
        simulated: Table,
        on: Table,
        off: Table,
        alpha: float = 1.0,
        edges: u.Quantity | None = None,
        spectrum: Spectrum | None = None,
        thrown_index: float | None = None,
        zenith: u.Quantity | None = None,
        offset: u.Quantity | None = None,
    ) -> None:
        weights = weighted(simulated, spectrum, thrown_index)
        self._simulated = _SignedEvents(simulated, weights, None, 1.0, (zenith, offset))
        self._excess = _SignedEvents(on, event_weights(on), off, alpha, (zenith, offset))
        self._match_zenith()
        self.edges = edges_for(edges, self._simulated.energy)

    def _match_zenith(self) -> None:
        own, seen = self._simulated.zenith_bins(), self._excess.zenith_bins()
        if own is None or seen is None:
            return
        n = len(_COS_ZENITH_EDGES) - 1
        wanted = np.maximum(bin_sums(seen, self._excess.weights, n), 0)
        present = bin_sums(own, self._simulated.weights, n)
        if wanted[present == 0].sum() > wanted.sum() / 2:
            raise ValueError("Most of the excess lies at zenith angles that were not simulated")
        factor = np.append(np.nan_to_num(ratio(wanted, present)), 0)
        self._simulated.weights = self._simulated.weights * factor[own]

    def _columns(self, feature: str) -> dict[str, tuple[np.ndarray, ...]]:
        """For each sample: the finite values of ``feature``, their bins, weights and showers."""
        unit = unit_of(self._simulated.parts[0][0], feature)
        columns: dict[str, tuple[np.ndarray, ...]] = {}
        for name, sample in (("simulated", self._simulated), ("excess", self._excess)):
            data = sample.column(feature, unit)
            if data.ndim != 1:
                raise ValueError(f"The column {feature!r} has several values for each event")
            known = np.isfinite(data)
            index = bin_index(sample.energy, self.edges.value)
            columns[name] = data[known], index[known], sample.weights[known], sample.showers[known]
        return columns

    def distributions(self, feature: str, n_bins: int = 10) -> Table:
        """The share of each energy bin's events in ``n_bins`` bins of ``feature``.

        The bins hold equal shares of the simulation. The outer ones count all that lies beyond.

        Returns
        -------
        table : `~astropy.table.Table`
            A row for each bin of energy and of ``value``, with ``simulated``, ``excess``, their
            errors, and ``residual``: simulated less excess. Energy bins in which either has fewer
            than ten effective events are left out.
        """
        columns, rows = self._columns(feature), []
        for number in range(len(self.edges) - 1):
            parts = {
                name: (data[index == number], weights[index == number], showers[index == number])
                for name, (data, index, weights, showers) in columns.items()
            }
            if not all(
                w.sum() > 0 and effective_count(w) >= MIN_EVENTS for _, w, _ in parts.values()
            ):
                continue
            data, weights, _ = parts["simulated"]
            levels = np.clip(np.linspace(0, 1, n_bins + 1), 0.005, 0.995)
            cuts = np.unique(weighted_quantile(data, levels, weights))
            cuts = cuts if len(cuts) > 1 else np.repeat(cuts, 2)
            shares = [_shares(cuts, *part) for part in parts.values()]
            rows += np.vstack(
                [np.full(len(cuts) - 1, number), cuts[:-1], cuts[1:], *shares]
            ).T.tolist()
        names = "bin value_low value_high simulated simulated_err excess excess_err".split()  # noqa: SIM905
        found = Table(np.reshape(rows, (-1, len(names))), names=names)
        table = bin_table(self.edges, "reco_energy")[np.asarray(found["bin"], dtype=int)]
        table.update(found[names[1:]])
        table["residual"] = table["simulated"] - table["excess"]
        unit = unit_of(self._simulated.parts[0][0], feature)
        table["value_low"].unit = table["value_high"].unit = unit
        table.meta["feature"] = feature
        return table

    def to_table(self, feature: str) -> Table:
        """For each energy bin: the mean and spread of ``feature`` in both samples, and a test.

        ``p_value`` is that of a chi-square test of `distributions`: small where they differ.
        """
        table, shares = bin_table(self.edges, "reco_energy"), self.distributions(feature)
        for name, (data, index, weights, _) in self._columns(feature).items():
            moments = [
                mean_and_std(data[index == i], weights[index == i]) for i in range(len(table))
            ]
            table[f"{name}_mean"], table[f"{name}_std"] = np.transpose(moments)
            table[f"{name}_mean"].unit = table[f"{name}_std"].unit = shares["value_low"].unit
            table[f"n_{name}"] = bin_sums(index, weights, len(table))
        table.remove_column("n_simulated")
        table["p_value"] = [
            _p_value(shares[shares["reco_energy_low"] == low]) for low in table["reco_energy_low"]
        ]
        table.meta["feature"] = feature
        return table

    def plot(self, feature: str) -> Figure:
        """Draw the distributions at up to four energies, and the mean and spread at all."""
        return plots.comparison(self.distributions(feature), self.to_table(feature))


def _shares(
    cuts: np.ndarray, data: np.ndarray, weights: np.ndarray, showers: np.ndarray
) -> np.ndarray:
    """The share of the weight between ``cuts``, and its Poisson error for reused showers."""
    index = np.searchsorted(cuts[1:-1], data, side="left")
    total, squares = (bin_sums(index, weights**power, len(cuts) - 1) for power in (1, 2))
    reuse = [reuse_factor(index == i, weights, showers) for i in range(len(total))]
    return np.stack([total, np.sqrt(squares) * reuse]) / weights.sum()


def _p_value(shares: Table) -> float:
    variance = np.asarray(shares["simulated_err"] ** 2 + shares["excess_err"] ** 2)
    terms = np.asarray(shares["residual"])[variance > 0] ** 2 / variance[variance > 0]
    return chi2.sf(terms.sum(), len(terms) - 1) if len(terms) > 1 else np.nan
