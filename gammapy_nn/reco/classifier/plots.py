"""Drawings of ROC curves and of binned evaluations."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ..columns import require
from ..plotting import axis_label, get_axes, plot_binned
from .sample import Sample

if TYPE_CHECKING:
    from .evaluation import ClassifierEvaluation
    from .roc import ROC

MAX_LEGEND = 12


def plot_roc(roc: "ROC", ax: Axes | None, label: str, **kwargs: Any) -> Axes:
    """See `ROC.plot`."""
    ax = get_axes(ax)
    table = roc.to_table()
    table = table[table["hadron_efficiency"] > 0]
    x, y = (np.asarray(table[f"{name}_efficiency"]) for name in ("hadron", "gamma"))
    dx, dy = (np.asarray(table[f"{name}_efficiency_err"]) for name in ("hadron", "gamma"))
    text = f"{label + ': ' if label else ''}AUC {roc.auc:.3f} ± {roc.auc_err:.3f}"
    (line,) = ax.plot(x, y, label=text, **kwargs)
    outline = (
        np.append(np.maximum(x - dx, x / 3), (x + dx)[::-1]),
        np.append(y + dy, (y - dy)[::-1]),
    )
    ax.fill(*outline, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set(xscale="log", xlabel="Hadron efficiency", ylabel="Gamma efficiency", ylim=(0, 1.02))
    ax.legend(fontsize="x-small", loc="lower right")
    return ax


def _axes_of(table: Table) -> list[str]:
    return [name.removesuffix("_center") for name in table.colnames if name.endswith("_center")]


def _bin_label(table: Table, row: int, names: list[str]) -> str:
    return ", ".join(
        f"{name} {table[f'{name}_low'][row]:.3g} to {table[f'{name}_high'][row]:.3g} "
        f"{table[f'{name}_low'].unit or ''}".strip()
        for name in names
    )


def plot_bins(
    table: Table, column: str, ax: Axes | None = None, label: str = "", **kwargs: Any
) -> Axes:
    """Draw a column of a binned table with its errors, against the binning's first column.

    Further columns of the binning give a series each.

    Parameters
    ----------
    table : `~astropy.table.Table`
        `ClassifierEvaluation.table`, or the result of its ``significance`` or ``compare``.
    column : str
        Such as "q_factor", "hadron_efficiency", "significance" or "sensitivity_gain".
    ax : `~matplotlib.axes.Axes`, optional
    label : str, optional
        The method's name in the legend.
    **kwargs
        For `~matplotlib.axes.Axes.errorbar`.
    """
    require(table, [column])
    ax, table = get_axes(ax), table.copy()
    if not _axes_of(table):
        table["bin_low"], table["bin_center"], table["bin_high"] = -0.5, 0.0, 0.5
        ax.set_xticks([0], ["all events"])
    first, *others = _axes_of(table)
    error = f"{column}_err" if f"{column}_err" in table.colnames else None
    series = table.group_by([f"{name}_low" for name in others]).groups if others else [table]
    for part in series:
        text = ", ".join(filter(None, [label, _bin_label(part, 0, others)]))
        plot_binned(part, first, column, error, ax, label=text or None, **kwargs)
    if column == "q_factor" and "is_limited" in table.colnames and table["is_limited"].any():
        limited = table[table["is_limited"]]
        points = (np.asarray(limited[name]) for name in (f"{first}_center", column))
        style = {"marker": "^", "s": 110, "facecolor": "none", "edgecolor": "0.4"}
        ax.scatter(*points, label="out of hadrons: may be higher", **style)  # type: ignore[arg-type]
    low, high = table[f"{first}_low"].min(), table[f"{first}_high"].max()
    if low > 0 and high > 10 * low:
        ax.set_xscale("log")
    if 0 < len(ax.get_legend_handles_labels()[1]) <= MAX_LEGEND:
        ax.legend(fontsize="x-small")
    return ax


def plot_rocs(evaluation: "ClassifierEvaluation", ax: Axes | None) -> Axes:
    """See `ClassifierEvaluation.plot_roc`."""
    ax, table = get_axes(ax), evaluation.table
    filled = np.flatnonzero(np.isfinite(table["auc"])).tolist()
    colors = plt.get_cmap("viridis")
    for row in filled:
        color = colors(row / max(len(table) - 1, 1))
        evaluation.roc(row).plot(ax, _bin_label(table, row, _axes_of(table)), color=color)
    if len(filled) > MAX_LEGEND:
        ax.legend().remove()
        bins = plt.cm.ScalarMappable(Normalize(0, len(table) - 1), colors)
        ax.figure.colorbar(bins, ax=ax, label="Bin")
    return ax


def plot_scores(gammas: Sample, hadrons: Sample, ax: Axes | None) -> Axes:
    """See `ClassifierEvaluation.plot_scores`."""
    ax = get_axes(ax)
    scores = np.append(gammas.score, hadrons.score)
    edges = np.histogram_bin_edges(scores[np.isfinite(scores)], 40)
    for name, sample in (("Gammas", gammas), ("Hadrons", hadrons)):
        shares = sample.weight / (sample.weight.sum() or 1)
        height, variance = (np.histogram(sample.score, edges, weights=shares**k)[0] for k in (1, 2))
        color = ax.stairs(height, edges, label=name).get_edgecolor()
        centers = (edges[1:] + edges[:-1]) / 2
        ax.errorbar(centers, height, np.sqrt(np.abs(variance)), linestyle="none", color=color)
    ax.set(xlabel="Score", ylabel="Share of events")
    ax.legend(fontsize="x-small")
    return ax


def peek(evaluation: "ClassifierEvaluation") -> Figure:
    """See `ClassifierEvaluation.peek`."""
    figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
    evaluation.plot_scores(axes[0, 0])
    evaluation.plot_roc(axes[0, 1])
    evaluation.plot("gamma_efficiency", axes[1, 0], label="Gammas", markerfacecolor="none")
    axes[1, 0].set_prop_cycle(None)
    evaluation.plot("hadron_efficiency", axes[1, 0], label="Hadrons")
    axes[1, 0].set_ylabel(axis_label("efficiency"))
    if np.any(evaluation.table["hadron_efficiency"] > 0):
        axes[1, 0].set_yscale("log")
    evaluation.plot("q_factor", axes[1, 1])
    return figure


def plot_features(report: Table) -> Figure:
    """The AUC of each feature alone, from `GammaHadronClassifier.feature_report`."""
    figure, ax = plt.subplots(
        figsize=(6.4, min(1.2 + 0.22 * len(report), 40)), layout="constrained"
    )
    places, colors = np.arange(len(report)), np.where(report["gives_label"], "C3", "C0")
    ax.barh(places, np.asarray(report["auc"]) - 0.5, left=0.5, color=colors)
    ax.set_yticks(places, report["feature"].tolist(), parse_math=False)
    ax.set(xlim=(0.5, 1), ylim=(len(report), -1))
    ax.set_xlabel("AUC of the feature alone (red: it gives the label away)")
    return figure
