"""Drawing steps that the evaluations share."""

from typing import Any

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter


def get_axes(ax: Axes | None = None) -> Axes:
    """``ax``, or the current axes for None, as in gammapy."""
    return plt.gca() if ax is None else ax


def axis_label(name: str, unit: u.UnitBase | None = None) -> str:
    """A column's name as words, with its unit."""
    words = name.replace("_", " ")
    return words[:1].upper() + words[1:] + (f" [{unit}]" if unit and unit != u.one else "")


def plot_binned(
    table: Table, x: str, y: str, yerr: str | None = None, ax: Axes | None = None, **kwargs: Any
) -> Axes:
    """Draw the column ``y`` over the bins ``x`` of a `~gammapy_nn.reco.binning.bin_table`.

    ``kwargs`` go to `~matplotlib.axes.Axes.errorbar`.
    """
    ax = get_axes(ax)
    low, center, high = (np.asarray(table[f"{x}_{part}"]) for part in ("low", "center", "high"))
    ax.errorbar(
        center,
        np.asarray(table[y]),
        xerr=(center - low, high - center),
        yerr=None if yerr is None else np.asarray(table[yerr]),
        **{"marker": "o", "markersize": 4, "linestyle": "none", **kwargs},
    )
    unit = table[f"{x}_center"].unit
    if unit is not None and unit.is_equivalent(u.TeV):
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(0.99, 0.3)))
    ax.set_xlabel(axis_label(x, unit))
    ax.set_ylabel(axis_label(y, table[y].unit))
    return ax
