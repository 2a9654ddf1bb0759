"""How well a score separates gammas from hadrons, bin by bin."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ...utils.seeds import RandomState, make_rng
from ..binning import Binning
from ..cuts import SEARCH_MARGIN, ScoreCuts, binned_sample, checked_rule, choose_cut
from ..metrics.plots import plot_scores
from ..metrics.roc import ROC, area
from ..metrics.scores import Scores
from ..plotting import MAX_LEGEND, bin_label, get_axes, panels, plot_bins
from ..statistics import effective_count, ratio


@dataclass
class _Selection:
    """One class of events: which pass, and what follows for each bin."""

    sample: Scores
    rows: list[np.ndarray]
    passed: np.ndarray

    def __post_init__(self) -> None:
        parts = [self.sample[rows] for rows in self.rows]
        self.total = np.array([part.weight.sum() for part in parts])
        self.efficiency = np.empty(len(parts))
        self.pulls = np.zeros(len(self.sample))
        for i, (part, rows) in enumerate(zip(parts, self.rows, strict=True)):
            self.efficiency[i], self.pulls[rows] = part.mean(self.passed[rows])
        self.n_left = np.array(
            [effective_count(self.sample.weight[rows] * self.passed[rows]) for rows in self.rows]
        ).round(6)

    def variances(self, pulls: np.ndarray) -> np.ndarray:
        return np.array([self.sample[rows].variance(pulls[rows]) for rows in self.rows])

    def scaled(self, pulls: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """``pulls`` times the factor of each event's bin; zero where that is not finite."""
        result = np.zeros(len(pulls))
        for rows, factor in zip(self.rows, factors, strict=True):
            if np.isfinite(factor):
                result[rows] = pulls[rows] * factor
        return result

    def yield_pulls(self, factors: np.ndarray) -> np.ndarray:
        """Each event's pull on the sum over bins of ``factor * ln(passing weight)``."""
        weights = self.sample.weight * self.passed
        return self.scaled(weights, ratio(factors, self.total * self.efficiency))


class ClassifierEvaluation:
    """Efficiencies, Q factor, AUC and expected significance in each bin, with 1 sigma errors.

    No event is scored with a cut that it helped to choose: the showers are dealt into folds, and
    each fold gets the cuts that the others chose. Events are weighted by their column ``weight``,
    and those of one reused shower count as correlated. Events with a NaN score are left out.

    Parameters
    ----------
    gammas, hadrons : `~astropy.table.Table`
        Events that took no part in training, with the score and the columns of the binning.
    binning : `Binning` or dict, optional
        Default is one bin.
    rule : {"best-q", "efficiency"}
        Cut at the best Q factor that keeps at least ``gamma_efficiency`` (default), or at that
        efficiency.
    gamma_efficiency : float or array-like
        One for all bins, or one for each. Default is 0.5.
    cuts : float, array-like or `ScoreCuts`, optional
        Fixed cuts, chosen on other events, in place of the rule.
    min_hadrons : float
        A bin where fewer hadrons pass has no Q factor; the search for the best Q keeps twice as
        many. Weighted events count by their effective number. Default is 10.
    score : str
        The column of the score. Default is "gh_score".
    n_folds : int
        Default is 5.
    random_state : int
        The seed of the folds. Default is 0.

    Attributes
    ----------
    table : `~astropy.table.Table`
        For each bin: ``n_gammas``, ``n_hadrons``, ``cut`` (the median over the folds),
        ``n_hadrons_left`` (effective), ``is_valid`` (it has a Q factor), and with an ``_err``
        each: ``auc``, ``gamma_efficiency``, ``hadron_efficiency``, ``q_factor``.
        ``is_limited`` marks bins where the search ran out of hadrons: a larger sample may allow
        a tighter cut and a higher Q.

    References
    ----------
    *HAWC Performance Enhanced by Machine Learning in Gamma-Hadron Separation*.

    Examples
    --------
    ::

        gammas, protons = read_events("gammas.dl2.h5"), read_events("protons.dl2.h5")
        evaluation = ClassifierEvaluation(gammas, protons, {"reco_energy": [0.1, 1, 10] * u.TeV})
        print(evaluation.table["q_factor", "q_factor_err"])
    """

    def __init__(
        self,
        gammas: Table,
        hadrons: Table,
        binning: Binning | Mapping[str, Any] | None = None,
        rule: str = "best-q",
        gamma_efficiency: ArrayLike = 0.5,
        cuts: ArrayLike | ScoreCuts | None = None,
        min_hadrons: float = 10,
        score: str = "gh_score",
        n_folds: int = 5,
        random_state: RandomState = 0,
    ) -> None:
        self.binning = Binning(binning)
        shares = checked_rule(rule, gamma_efficiency, min_hadrons, self.binning)
        if n_folds < 2:
            raise ValueError(f"n_folds must be at least 2, not {n_folds}")
        tables = {"gammas": gammas, "hadrons": hadrons}
        samples = [binned_sample(name, t, self.binning, score) for name, t in tables.items()]
        if cuts is None:
            passed, chosen = _cross_fit(samples, rule, shares, min_hadrons, n_folds, random_state)
        else:
            fixed = cuts if isinstance(cuts, ScoreCuts) else ScoreCuts(cuts, self.binning)
            passed = [fixed.passes(t, score) for t in tables.values()]
            same = fixed.binning == self.binning or not fixed.binning.edges
            chosen = self.binning.per_bin(fixed.cuts if same else np.nan, "cuts")
        self._gammas, self._hadrons = (
            _Selection(*sample, result) for sample, result in zip(samples, passed, strict=True)
        )
        self.table = self._tabulate(chosen, min_hadrons, np.isnan(chosen) & (cuts is None))
        enough = 1.5 * SEARCH_MARGIN * min_hadrons * n_folds / (n_folds - 1)
        searched = cuts is None and rule == "best-q"
        self.table["is_limited"] = searched & (self.table["n_hadrons_left"] < enough)

    def _tabulate(self, cuts: np.ndarray, min_hadrons: float, uncut: np.ndarray) -> Table:
        g, h = self._gammas, self._hadrons
        table = self.binning.to_table()
        table["n_gammas"], table["n_hadrons"] = ([len(rows) for rows in x.rows] for x in (g, h))
        areas = [area(g.sample[a], h.sample[b]) for a, b in zip(g.rows, h.rows, strict=True)]
        table["auc"], table["auc_err"] = np.transpose(areas)
        table["cut"] = cuts
        for name, x in (("gamma", g), ("hadron", h)):
            table[f"{name}_efficiency"] = np.where(uncut, np.nan, x.efficiency)
            table[f"{name}_efficiency_err"] = np.where(uncut, np.nan, np.sqrt(x.variances(x.pulls)))
        table["n_hadrons_left"] = h.n_left
        valid = (h.n_left >= min_hadrons) & (g.efficiency > 0)
        q = np.where(valid, ratio(g.efficiency, np.sqrt(h.efficiency)), np.nan)
        table["q_factor"], table["q_factor_err"] = q, q * self._error(*self._q_pulls())
        table["is_valid"] = valid
        return table

    def _q_pulls(self) -> tuple[np.ndarray, np.ndarray]:
        """Each gamma's and each hadron's pull on ln Q of its bin."""
        g, h = self._gammas, self._hadrons
        return (
            g.scaled(g.pulls, ratio(1, g.efficiency)),
            h.scaled(h.pulls, ratio(-0.5, h.efficiency)),
        )

    def _error(self, gamma_pulls: np.ndarray, hadron_pulls: np.ndarray) -> np.ndarray:
        return np.sqrt(self._gammas.variances(gamma_pulls) + self._hadrons.variances(hadron_pulls))

    def _total_error(self, gamma_pulls: np.ndarray, hadron_pulls: np.ndarray) -> float:
        g, h = self._gammas.sample, self._hadrons.sample
        return float(np.sqrt(g.variance(gamma_pulls) + h.variance(hadron_pulls)))

    def _counts(self, gamma_scale: ArrayLike, hadron_scale: ArrayLike) -> list[np.ndarray]:
        counts = []
        for name, scale, x in (
            ("gamma_scale", gamma_scale, self._gammas),
            ("hadron_scale", hadron_scale, self._hadrons),
        ):
            factors = self.binning.per_bin(scale, name)
            if not np.all(np.isfinite(factors) & (factors > 0)):
                raise ValueError(f"{name} must be finite and positive, not {scale!s}")
            counts.append(
                np.where(self.table["is_valid"], factors * x.total * x.efficiency, np.nan)
            )
        return counts

    def roc(self, bin: int | None = None) -> ROC:
        """The ROC curve of one row of `table`, or of all bins together (default)."""
        g, h = (
            x.sample[np.concatenate(x.rows) if bin is None else x.rows[bin]]
            for x in (self._gammas, self._hadrons)
        )
        return ROC(g.score, h.score, g.weight, h.weight, g.shower, h.shower)

    def significance(self, gamma_scale: ArrayLike = 1, hadron_scale: ArrayLike = 1) -> Table:
        """The significance expected from the events that pass, over a known background.

        Parameters
        ----------
        gamma_scale, hadron_scale : float or array-like
            What turns a weight into counts in the ON region, for all bins or for each: the live
            time, times the region's share of the gammas or of the hadrons. Default is 1.

        Returns
        -------
        table : `~astropy.table.Table`
            ``n_signal``, ``n_background``, ``significance`` (Cash) and ``significance_err``.
            ``meta`` has the last two for the valid bins added in quadrature.
        """
        from gammapy.stats import CashCountsStatistic

        s, b = self._counts(gamma_scale, hadron_scale)
        valid = np.asarray(self.table["is_valid"])
        sigma = s / np.sqrt(b)
        # For a faint source the Cash statistic is a difference of nearly equal numbers.
        bright = valid & (s > 1e-4 * b)
        sigma[bright] = CashCountsStatistic((s + b)[bright], b[bright]).sqrt_ts
        # Half the derivatives of sigma squared by ln s and ln b.
        by_signal, by_background = s * np.log1p(s / b), b * np.log1p(s / b) - s
        pulls = self._gammas.yield_pulls(by_signal), self._hadrons.yield_pulls(by_background)
        table = self.binning.to_table()
        table["n_signal"], table["n_background"] = s, b
        table["significance"], table["significance_err"] = sigma, self._error(*pulls) / sigma
        total = float(np.sqrt(np.nansum(sigma**2))) if valid.any() else np.nan
        table.meta = {"significance": total, "significance_err": self._total_error(*pulls) / total}
        return table

    def compare(
        self,
        reference: "ClassifierEvaluation",
        gamma_scale: ArrayLike = 1,
        hadron_scale: ArrayLike = 1,
    ) -> Table:
        """The gain over another method on the same events, for a faint source.

        The errors allow for the events that both methods keep. The scales are those of
        `significance`; only their change from bin to bin matters.

        Returns
        -------
        table : `~astropy.table.Table`
            ``q_gain``, which is Q / Q_ref - 1 and also the gain in significance, and
            ``sensitivity_gain``, which is (F_ref - F) / F_ref for the faintest flux F that is
            detected; each with its ``_err``. ``meta`` has the same for the ``n_bins`` bins that
            are valid for both methods, added in quadrature, and ``mean_q_gain`` over them.
        """
        both = self._shared_bins(reference)
        q_ratio = np.asarray(self.table["q_factor"] / reference.table["q_factor"])
        pulls = [a - b for a, b in zip(self._q_pulls(), reference._q_pulls(), strict=True)]
        table = self.binning.to_table()
        table.update(_gains(q_ratio, self._error(*pulls)))
        table.meta = {"n_bins": int(both.sum())}
        if not both.any():
            names = [*_gains(np.nan, np.nan), "mean_q_gain", "mean_q_gain_err"]
            table.meta |= dict.fromkeys(names, np.nan)
            return table
        totals, total_pulls = [], []
        for method in (self, reference):
            s, b = method._counts(gamma_scale, hadron_scale)
            squares = np.where(both, s**2 / b, np.nan)
            totals.append(np.sqrt(np.nansum(squares)))
            share = squares / np.nansum(squares)
            total_pulls.append(
                (method._gammas.yield_pulls(share), method._hadrons.yield_pulls(-share / 2))
            )
        error = self._total_error(*(a - b for a, b in zip(*total_pulls, strict=True)))
        table.meta |= {name: float(x) for name, x in _gains(totals[0] / totals[1], error).items()}
        table.meta["mean_q_gain"] = float(np.mean(q_ratio[both]) - 1)
        table.meta["mean_q_gain_err"] = self._total_error(
            self._gammas.scaled(pulls[0], q_ratio / both.sum()),
            self._hadrons.scaled(pulls[1], q_ratio / both.sum()),
        )
        return table

    def _shared_bins(self, other: "ClassifierEvaluation") -> np.ndarray:
        """The bins that have a Q factor from both, which must hold the same events."""
        if self.binning != other.binning:
            raise ValueError("The two evaluations have different binnings")
        both = np.asarray(self.table["is_valid"] & other.table["is_valid"])
        for ours, theirs in ((self._gammas, other._gammas), (self._hadrons, other._hadrons)):
            pairs = [(ours.sample.weight, theirs.sample.weight)]
            pairs += [(ours.sample.shower, theirs.sample.shower)]
            pairs += [(ours.rows[i], theirs.rows[i]) for i in np.flatnonzero(both)]
            if not all(np.array_equal(a, b) for a, b in pairs):
                raise ValueError(
                    "The two evaluations are of different events. Give both the same rows and "
                    "weights, and only rows that have a score from both methods."
                )
        return both

    def plot(self, column: str = "q_factor", ax: Axes | None = None, **kwargs: Any) -> Axes:
        """A column of `table` with its errors; see `plot_bins`."""
        return plot_bins(self.table, column, ax, **kwargs)

    def plot_roc(self, ax: Axes | None = None) -> Axes:
        """The ROC curve of each bin."""
        ax, colors = get_axes(ax), plt.get_cmap("viridis")
        filled, last = np.flatnonzero(np.isfinite(self.table["auc"])).tolist(), len(self.table) - 1
        for row in filled:
            self.roc(row).plot(ax, bin_label(self.table, row), color=colors(row / max(last, 1)))
        if len(filled) > MAX_LEGEND:
            ax.legend().remove()
            ax.figure.colorbar(
                plt.cm.ScalarMappable(Normalize(0, last), colors), ax=ax, label="Bin"
            )
        return ax

    def plot_scores(self, ax: Axes | None = None) -> Axes:
        """The weighted distributions of the score, in all bins together."""
        g, h = (x.sample[np.concatenate(x.rows)] for x in (self._gammas, self._hadrons))
        return plot_scores(g, h, ax)

    def peek(self) -> Figure:
        """Scores, ROC curves, efficiencies and Q factors on one page."""
        figure, (scores, curves, efficiencies, q_factors) = panels(4)
        self.plot_scores(scores)
        self.plot_roc(curves)
        self.plot("gamma_efficiency", efficiencies, label="Gammas", markerfacecolor="none")
        efficiencies.set_prop_cycle(None)
        self.plot("hadron_efficiency", efficiencies, label="Hadrons")
        efficiencies.set_ylabel("Efficiency")
        if np.any(self.table["hadron_efficiency"] > 0):
            efficiencies.set_yscale("log")
        self.plot("q_factor", q_factors)
        return figure


def _cross_fit(
    samples: list[tuple[Scores, list[np.ndarray]]],
    rule: str,
    shares: np.ndarray,
    min_hadrons: float,
    n_folds: int,
    random_state: RandomState,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Which events pass the cuts that the other folds chose, and each bin's median cut."""
    rng = make_rng(random_state)
    folds = [rng.permutation(s.shower.max() + 1)[s.shower] % n_folds for s, _ in samples]
    passed = [np.zeros(len(sample), bool) for sample, _ in samples]
    medians = np.empty(len(shares))
    for i, share in enumerate(shares):
        parts = [(s[rows[i]], f[rows[i]]) for (s, rows), f in zip(samples, folds, strict=True)]
        others = ([part[fold != k] for part, fold in parts] for k in range(n_folds))
        cuts = np.array([choose_cut(g, h, rule, share, min_hadrons) for g, h in others])
        medians[i] = np.median(cuts)
        if not np.isnan(medians[i]):
            for result, (_, rows), (part, fold) in zip(passed, samples, parts, strict=True):
                result[rows[i]] = part.score >= cuts[fold]
    return passed, medians


def _gains(q_ratio: Any, relative_error: Any) -> dict[str, Any]:
    return {
        "q_gain": q_ratio - 1,
        "q_gain_err": q_ratio * relative_error,
        "sensitivity_gain": 1 - 1 / q_ratio,
        "sensitivity_gain_err": relative_error / q_ratio,
    }
