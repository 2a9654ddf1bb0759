"""The drawing of a `Mismatch`."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..metrics.roc import ROC
from .cameras import Camera
from .display import draw_camera


def plot_mismatch(
    roc: ROC,
    events: Mapping[str, Table],
    differences: Table,
    pixels: Table,
    cameras: Mapping[tuple[str, int], Camera],
    labels: Mapping[str, str],
) -> Figure:
    """The attributes of a `Mismatch` on one page. ``labels`` names its quantities."""
    figure, axes = plt.subplots(2, 4, figsize=(16, 7.5), layout="constrained")
    _histograms(events, "score", axes[0, 0])
    axes[0, 0].set(xlabel="Score", title=f"Network: AUC {roc.auc:.3f} ± {roc.auc_err:.3f}")
    for row, ax in zip(differences, axes[0, 1:], strict=False):
        _histograms(events, row["quantity"], ax)
        ax.set(xlabel=labels[row["quantity"]], title=f"Alone: AUC {row['auc']:.3f}")
    for column, pair in zip(("dead_share", "noise"), (axes[1, :2], axes[1, 2:]), strict=True):
        _cameras(pixels, cameras, column, labels[column], pair)
    return figure


def _histograms(events: Mapping[str, Table], column: str, ax: Axes) -> None:
    tables = {name: t[np.isfinite(t[column])] for name, t in events.items()}
    both = np.concatenate([table[column] for table in tables.values()])
    edges = np.histogram_bin_edges(both, 30, tuple(np.quantile(both, [0.002, 0.998])))
    for name, table in tables.items():
        weights = table["weight"] / table["weight"].sum()
        ax.stairs(np.histogram(table[column], edges, weights=weights)[0], edges, label=name)
    ax.set_ylabel("Share of events")
    ax.legend(fontsize="x-small")


def _cameras(
    pixels: Table,
    cameras: Mapping[tuple[str, int], Camera],
    column: str,
    label: str,
    axes: np.ndarray,
) -> None:
    """For each sample, the telescope whose mean is farthest from that of the other sample."""
    number = np.nan_to_num(np.asarray(pixels[column]))
    samples = dict.fromkeys(sample for sample, _ in cameras)
    for sample, ax in zip(samples, axes, strict=True):
        own = pixels["sample"] == sample
        tel_ids = np.unique(pixels["tel_id"][own]).tolist()
        means = np.array([number[own & (pixels["tel_id"] == t)].mean() for t in tel_ids])
        tel_id = tel_ids[np.abs(means - number[~own].mean()).argmax()]
        image = np.asarray(pixels[column][own & (pixels["tel_id"] == tel_id)])
        display = draw_camera(cameras[sample, tel_id], image, ax, label)
        display.set_limits_minmax(0, number.max() or 1)
        ax.set_title(f"{sample.capitalize()}, telescope {tel_id}")
