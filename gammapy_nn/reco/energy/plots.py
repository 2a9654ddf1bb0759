"""Plots of the tables that the energy evaluations give."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from ..plotting import axis_label, get_axes, panels, plot_binned

_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}


def migration(table: Table, edges: u.Quantity, ax: Axes | None, **kwargs: Any) -> Axes:
    """The probabilities over true and estimated energy."""
    ax = get_axes(ax)
    probability = np.asarray(table["probability"]).reshape(len(edges) - 1, -1).T
    kwargs.setdefault("norm", LogNorm(1e-3, 1))
    shown = np.where(probability > 0, probability, np.nan)
    mesh = ax.pcolormesh(edges.value, edges.value, shown, **kwargs)
    ax.plot(edges.value, edges.value, **{**_GUIDE, "zorder": 2})
    ax.set(xscale="log", yscale="log")
    ax.set(xlabel=axis_label("true_energy", u.TeV), ylabel=axis_label("reco_energy", u.TeV))
    ax.figure.colorbar(mesh, ax=ax, label="Probability")
    return ax


def resolution(table: Table, ax: Axes | None, label: str = "", **kwargs: Any) -> Axes:
    """Gaussian width, standard deviation and bias, in one colour."""
    ax = get_axes(ax)
    curves: tuple[tuple[str, str | None, str, dict[str, Any]], ...] = (
        ("resolution", "resolution_err", "Gaussian width", {}),
        ("std", None, "standard deviation", {"marker": "s", "fillstyle": "none"}),
        ("bias", "bias_err", "bias", {"marker": "x", "alpha": 0.6}),
    )
    for name, error, words, style in curves:
        words = f"{label}: {words}" if label else words.replace(words[0], words[0].upper(), 1)
        plot_binned(table, "true_energy", name, error, ax, label=words, **(style | kwargs))
        kwargs.setdefault("color", ax.containers[-1][0].get_color())
    ax.axhline(0, **_GUIDE)
    ax.set_ylabel("Reco energy / true energy $-$ 1")
    ax.legend(fontsize="small")
    return ax


def quantile_ratio(table: Table, ax: Axes | None, **kwargs: Any) -> Axes:
    """The ratio, and a line at a Gaussian's."""
    ax = plot_binned(table, "true_energy", "quantile_ratio", None, ax, **kwargs)
    ax.axhline(1.97, **_GUIDE)
    ax.set_ylabel("95% over 68% containment")
    return ax


def purity(table: Table, ax: Axes | None, **kwargs: Any) -> Axes:
    """The purity from 0 to 1."""
    ax = plot_binned(table, "reco_energy", "purity", "purity_err", ax, **kwargs)
    ax.set(ylim=(0, 1), ylabel="Bin purity")
    return ax


def spillover(table: Table, ax: Axes | None, **kwargs: Any) -> Axes:
    """The ratio on a logarithmic axis, and the cutoff."""
    ax = plot_binned(table[table["ratio"] > 0], "reco_energy", "ratio", "ratio_err", ax, **kwargs)
    ax.axhline(1, **_GUIDE)
    ax.axvline(table.meta["cutoff"].to_value(u.TeV), **_GUIDE)
    ax.set_yscale("log", nonpositive="clip")
    ax.set_ylabel("Spillover ratio")
    return ax


def agreement(table: Table, ax: Axes | None, **kwargs: Any) -> Axes:
    """The peak with its 68% bars and 95% band."""
    ax = plot_binned(table, "reco_energy", "peak", "containment_68", ax, **kwargs)
    energy, peak, wide = (table[name] for name in ("reco_energy_center", "peak", "containment_95"))
    color = ax.containers[-1][0].get_color()
    ax.fill_between(energy, peak - wide, peak + wide, color=color, alpha=0.15, linewidth=0)
    ax.axhline(0, **_GUIDE)
    ax.set_ylabel("$(E_{{{}}} - E_{{{}}})$ / reco energy".format(*table.meta["telescopes"]))
    return ax


def importances(table: Table, ax: Axes | None = None) -> Axes:
    """A bar for each of the 30 most important features."""
    ax = get_axes(ax)
    table = table[np.argsort(table["importance"])[-30:]]
    ax.barh([name.replace("$", r"\$") for name in table["feature"]], table["importance"], log=True)
    ax.tick_params("y", labelsize="small")
    ax.set_xlabel("Share of the drop in squared error")
    return ax


def comparison(shares: Table, moments: Table) -> Figure:
    """Densities of both samples at up to four energies, and their mean and spread at all."""
    figure, (left, right) = panels(2)
    label = axis_label(moments.meta["feature"], shares["value_low"].unit)
    lows = np.unique(np.asarray(shares["reco_energy_low"]))
    picks = np.unique(np.linspace(0, len(lows) - 1, min(len(lows), 4)).round().astype(int))
    # A feature that spans decades, as sizes do, is shown on a logarithmic axis.
    logarithmic = len(lows) and 0 < 30 * shares["value_low"].min() < shares["value_high"].max()
    for number, low in enumerate(lows[picks]):
        rows = shares[shares["reco_energy_low"] == low]
        cuts = np.append(np.asarray(rows["value_low"]), rows["value_high"][-1])
        width = np.maximum(np.diff(np.log10(cuts) if logarithmic else cuts), 1e-12)
        words = f"{low:.3g} to {rows['reco_energy_high'][0]:.3g} TeV"
        left.stairs(rows["simulated"] / width, cuts, color=f"C{number}", label=words)
        excess, error = rows["excess"] / width, rows["excess_err"] / width
        left.errorbar((cuts[:-1] + cuts[1:]) / 2, excess, error, fmt=".", color=f"C{number}")
    left.set(xlabel=label, ylabel="Density", title="Lines: simulated. Points: ON $-$ OFF")
    moments = moments[np.isin(moments["reco_energy_low"], lows)]
    energy, mean, std = (
        moments[name] for name in ("reco_energy_center", "simulated_mean", "simulated_std")
    )
    right.fill_between(energy, mean - std, mean + std, alpha=0.25, label="Simulated")
    plot_binned(moments, "reco_energy", "excess_mean", "excess_std", right, label="ON $-$ OFF")
    right.set(ylabel=label, title="Mean and standard deviation")
    if logarithmic:
        left.set_xscale("log")
        right.set_yscale("log")
    for ax in (left, right) if len(lows) else ():
        ax.legend(fontsize="small")
    return figure
