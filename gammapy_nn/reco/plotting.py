"""Drawing steps that the evaluations share."""

from typing import Any

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from .columns import require

#: With more series than these, a legend would hide the data.
MAX_LEGEND = 12


def panels(n: int) -> tuple[Figure, list[Axes]]:
    """A figure with ``n`` axes, two in a row."""
    n_columns, n_rows = min(n, 2), (n + 1) // 2
    figure = plt.figure(figsize=(5.5 * n_columns, 4 * n_rows), layout="constrained")
    return figure, [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(n)]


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


def _axes_of(table: Table) -> list[str]:
    return [name.removesuffix("_center") for name in table.colnames if name.endswith("_center")]


def bin_label(table: Table, row: int, names: list[str] | None = None) -> str:
    """The ranges of one row of a binned table as words: all of them, or those in ``names``."""
    return ", ".join(
        f"{name} {table[f'{name}_low'][row]:.3g} to {table[f'{name}_high'][row]:.3g} "
        f"{table[f'{name}_low'].unit or ''}".strip()
        for name in (_axes_of(table) if names is None else names)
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

    Returns
    -------
    ax : `~matplotlib.axes.Axes`

    Examples
    --------
    ::

        gammas, protons = read_events("gammas.dl2.h5"), read_events("protons.dl2.h5")
        evaluation = ClassifierEvaluation(gammas, protons, {"reco_energy": [0.1, 1, 10] * u.TeV})
        plot_bins(evaluation.table, "hadron_efficiency")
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
        text = ", ".join(filter(None, [label, bin_label(part, 0, others)]))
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
