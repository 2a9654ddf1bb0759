"""Drawings of scores and of ROC curves."""

from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes

from ..plotting import get_axes
from .scores import Scores


def plot_scores(gammas: Scores, hadrons: Scores, ax: Axes | None) -> Axes:
    """The weighted distributions of the score, with their errors."""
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


def plot_roc(table: Table, ax: Axes | None, label: str, **kwargs: Any) -> Axes:
    """The efficiencies of `ROC.to_table` against each other, with a 1 sigma band."""
    ax = get_axes(ax)
    table = table[table["hadron_efficiency"] > 0]
    x, y = (np.asarray(table[f"{name}_efficiency"]) for name in ("hadron", "gamma"))
    dx, dy = (np.asarray(table[f"{name}_efficiency_err"]) for name in ("hadron", "gamma"))
    (line,) = ax.plot(x, y, label=label, **kwargs)
    outline = (
        np.append(np.maximum(x - dx, x / 3), (x + dx)[::-1]),
        np.append(y + dy, (y - dy)[::-1]),
    )
    ax.fill(*outline, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set(xscale="log", xlabel="Hadron efficiency", ylabel="Gamma efficiency", ylim=(0, 1.02))
    ax.legend(fontsize="x-small", loc="lower right")
    return ax
