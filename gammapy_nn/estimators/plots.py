"""Figures of a `SeparationResult`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from gammapy.maps import Map, WcsNDMap
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from scipy.ndimage import gaussian_filter

from ..utils.files import PathLike, atomic_path, expand
from .p_values import format_p_value

if TYPE_CHECKING:
    from .result import SeparationResult

COLOURS = {"source": "C1", "background": "C0"}


def peek(result: SeparationResult, truth: Map | None) -> Figure:
    """See `SeparationResult.peek`."""
    figure = plt.figure(figsize=(14, 8), layout="constrained")
    grid = figure.add_gridspec(2, 3)
    source, background = (result.components[name].image for name in COLOURS)
    counts = (
        result.counts.sum_over_axes(keepdims=False) if result.counts.geom.axes else result.counts
    )
    for i, (title, image) in enumerate(
        (("Data", counts), ("Source", source), ("Background", background))
    ):
        _show(figure, grid[0, i], image, title, "Counts per pixel", vmin=0)
    known = result.components.get("known")
    residual, expected = (
        _flat(counts),
        _flat(source + background + (known.image if known else 0)).data,
    )
    width = max(1.0, min(expected.shape) / 50)
    variance = gaussian_filter(expected, width / np.sqrt(2), mode="constant") / (
        4 * np.pi * width**2
    )
    excess = gaussian_filter(residual.data - expected, width, mode="constant")
    residual = residual.copy(
        data=np.where(expected > 0, excess / np.sqrt(variance + 1e-30), np.nan)
    )
    _show(
        figure, grid[1, 0], residual, "Smoothed residuals", "Sigma", cmap="RdBu_r", vmin=-5, vmax=5
    )
    plot_spectra(result, figure.add_subplot(grid[1, 1]), truth)
    plot_profile(result, figure.add_subplot(grid[1, 2]), truth)
    counts_text = f"{result.source_counts:.0f} ± {result.source_counts_err:.0f} source counts"
    title = counts_text if result.sources else "No source"
    figure.suptitle(f"{title}, p value {format_p_value(result.p_value)}")
    return figure


def overview_paths(path: PathLike, flux: bool, several: bool, light_curve: bool) -> dict[str, Path]:
    """The files of `save_overview` for a result with these parts, by their suffix."""
    path = expand(path)
    wanted = {"": True, "-flux": flux, "-sources": several, "-light-curve": light_curve}
    return {suffix: path.with_stem(path.stem + suffix) for suffix in wanted if wanted[suffix]}


def save_overview(
    result: SeparationResult, path: PathLike, overwrite: bool, truth: Map | None = None
) -> None:
    """Write `peek` to ``path``; the flux, sources and light curve, if any, go beside it."""
    draw = {
        "": lambda: peek(result, truth),
        "-flux": lambda: plot_flux(result),
        "-sources": lambda: plot_sources(result),
        "-light-curve": lambda: _light_curve_figure(result),
    }
    parts = result.components["source"].flux, len(result.sources) > 1, result.light_curve
    for suffix, file in overview_paths(path, *map(bool, parts)).items():
        figure = draw[suffix]()
        with atomic_path(file, overwrite) as partial:
            figure.savefig(partial, dpi=90)
        plt.close(figure)


def _light_curve_figure(result: SeparationResult) -> Figure:
    figure, ax = plt.subplots(figsize=(10, 4), layout="constrained")
    plot_light_curve(result, ax)
    return figure


def plot_spectra(result: SeparationResult, ax: Axes | None, truth: Map | None) -> Axes:
    """See `SeparationResult.plot_spectra`."""
    ax = ax or plt.gca()
    edges, centres = _energy_axis(result, ax)
    counts = np.array(result.spectra["counts"])
    ax.errorbar(centres, counts, np.sqrt(counts), fmt="k.", label="data")
    for i, (name, part) in enumerate(result.components.items()):
        if part.counts > 0:
            colour = COLOURS.get(name, f"C{i}")
            low, high = part.spectrum - part.spectrum_err, part.spectrum + part.spectrum_err
            ax.stairs(part.spectrum, edges, baseline=None, color=colour, label=name)
            ax.stairs(high, edges, baseline=low, fill=True, color=colour, alpha=0.3)
    if truth is not None:
        ax.plot(
            centres, truth.data.reshape(len(counts), -1).sum(1), "x", color="0.3", label="reference"
        )
    ax.set(
        yscale="log",
        ylabel="Counts per bin",
        ylim=(max(0.3, 1e-5 * counts.max()), 2 * counts.max()),
    )
    ax.legend(fontsize="small", ncols=1 + (len(result.components) > 4))
    return ax


def plot_profile(result: SeparationResult, ax: Axes | None, truth: Map | None) -> Axes:
    """See `SeparationResult.plot_profile`."""
    ax = ax or plt.gca()
    source = result.components["source"]
    counts, background = _profile(result.counts), _profile(result.background)
    x, value, error = _longitudes(result, ax), _profile(source.image), _profile(source.image_err)
    ax.errorbar(
        x, counts - background, np.sqrt(counts), fmt=".", color="0.6", label="data − background"
    )
    ax.plot(x, value, color=COLOURS["source"], label="source", zorder=3)
    ax.fill_between(x, value - error, value + error, color=COLOURS["source"], alpha=0.3, zorder=3)
    if truth is not None:
        ax.plot(x, _profile(truth), "--", color="k", label="reference", zorder=4)
    ax.set_ylabel("Counts per column")
    ax.legend()
    return ax


def plot_sources(result: SeparationResult) -> Figure:
    """See `SeparationResult.plot_sources`."""
    n = len(result.sources) + 1
    columns = n if n < 4 else max(3, -(-n // 2)) if n < 9 else 4
    rows = -(-n // columns)
    figure = plt.figure(figsize=(4.7 * columns, 4 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    for i, part in enumerate(result.sources):
        title = f"Source {i}: {part.counts:.0f} ± {part.counts_err:.0f}"
        _show(figure, grid[i], part.image, title, "Counts per pixel", vmin=0)
    plot_spectra(result, figure.add_subplot(grid[n - 1]), None)
    return figure


def plot_flux(result: SeparationResult) -> Figure:
    """See `SeparationResult.plot_flux`."""
    flux, figure = result.flux, plt.figure(figsize=(11, 4.4), layout="constrained")
    grid, (low, high) = figure.add_gridspec(1, 2), flux.energy_range.value
    title = f"Flux from {low:.3g} to {high:.3g} TeV"
    _show(figure, grid[0], flux.map, title, "1 / (cm² s) per pixel", vmin=0)
    ax = figure.add_subplot(grid[1])
    for i, part in enumerate(result.sources or [result.components["source"]]):
        assert part.flux is not None
        style = {"ax": ax, "sed_type": "e2dnde", "color": f"C{i}"}
        part.flux.points.plot(**style, label=f"source {i}" if len(result.sources) > 1 else None)
        seen = part.flux.table[~part.flux.table["is_ul"]]
        if len(seen):
            bounds = seen["e_min"].quantity[0], seen["e_max"].quantity[-1]
            energy = np.geomspace(*bounds, 50)
            sed = energy**2 * part.flux.spectral_model(energy)
            ax.plot(energy, sed.to(ax.yaxis.units), color=f"C{i}", alpha=0.5)
    ax.set_xlim(low / 1.2, high * 1.2)
    if len(result.sources) > 1:
        ax.legend()
    return figure


def plot_light_curve(result: SeparationResult, ax: Axes | None) -> Axes:
    """See `SeparationResult.plot_light_curve`."""
    if result.light_curve is None:
        raise ValueError("This result has no light curve: it needs light_curve=True and a source.")
    ax, origin = ax or plt.gca(), result.light_curve.table["time_min"][0]
    for i, part in enumerate(result.sources):
        assert part.light_curve is not None
        table, scale = part.light_curve.table, part.flux.integral.value if part.flux else 1.0
        start, stop = (24 * (table[name] - origin) for name in ("time_min", "time_max"))
        errors = scale * np.array([table["norm_errn"], table["norm_errp"]])
        label = f"source {i}: " * (len(result.sources) > 1)
        label += f"p(steady) {format_p_value(part.light_curve.p_value)}"
        ax.errorbar(
            (start + stop) / 2, scale * table["norm"], errors, (stop - start) / 2, ".", label=label
        )
        ax.axhline(scale, color=f"C{i}", alpha=0.4)
    ax.set_xlabel(f"Hours from MJD {origin:.4f} (TT)")
    ax.set_ylabel("Flux [1 / (cm² s)]" if result.sources[0].flux else "Brightness over its mean")
    ax.legend()
    return ax


def plot_members(result: SeparationResult) -> Figure:
    """See `SeparationResult.plot_members`."""
    members = result.members[np.argsort(result.members["loss"])][:20]
    rows = -(-len(members) // 5)
    figure = plt.figure(figsize=(14, 4 + 2.7 * rows), layout="constrained")
    halves = figure.add_gridspec(2, height_ratios=[4, 2.7 * rows])
    top, bottom = (figure.add_subfigure(halves[i]) for i in range(2))
    spectra, profiles, losses = top.subplots(1, 3)
    centres, x = _energy_axis(result, spectra)[1], _longitudes(result, profiles)
    geom, grid = result.counts.geom.to_image(), bottom.add_gridspec(rows, 5)
    brightest = float(np.max(members["source_image"])) or 1.0
    for i, member in enumerate(members):
        for name, colour in COLOURS.items():
            style = {"color": colour, "alpha": 0.6, "label": None if i else name}
            spectrum = np.atleast_1d(member[f"{name}_spectrum"])
            spectra.plot(centres, spectrum / (spectrum.sum() or 1), **style)
            profiles.plot(x, _profile(Map.from_geom(geom, data=member[f"{name}_image"])), **style)
        curve = np.atleast_1d(member["loss_curve"])
        losses.plot(np.linspace(0, 1, len(curve)), curve, color="0.3", alpha=0.6)
        image = Map.from_geom(geom, data=member["source_image"])
        title = f"Weight {member['weight']:.2f}, loss {member['loss']:.1f}"
        _show(bottom, grid[i], image, title, None, vmin=0, vmax=brightest)
    spectra.set_ylabel("Share of counts per bin")
    spectra.legend()
    profiles.set_ylabel("Counts per column")
    losses.set(
        xlabel="Share of the training", ylabel="Loss above the best member's", yscale="symlog"
    )
    return figure


def _flat(image: Map) -> WcsNDMap:
    return image.to_wcs(normalize=True) if image.geom.is_hpx else image


def _show(
    figure: Figure | SubFigure,
    place: object,
    image: Map,
    title: str,
    unit: str | None,
    **style: object,
) -> None:
    image = _flat(image)
    ax = figure.add_subplot(place, projection=image.geom.wcs)
    image.plot(ax=ax, **{"cmap": "afmhot", **style})
    ax.set_title(title)
    if unit:
        figure.colorbar(ax.images[0], ax=ax, label=unit, shrink=0.85)


def _profile(counts: Map) -> np.ndarray:
    """Sum over energy and latitude."""
    image = _flat(counts.sum_over_axes(keepdims=False) if counts.geom.axes else counts)
    return np.nansum(image.data, axis=0)


def _longitudes(result: SeparationResult, ax: Axes) -> np.ndarray:
    """Label the x axis of a profile, and return each column's offset from the map's centre."""
    geom = _flat(result.components["source"].image).geom
    n = geom.data_shape[-1]
    name = "Galactic longitude" if geom.frame == "galactic" else "right ascension"
    x = (np.arange(n) - (n - 1) / 2) * geom.wcs.wcs.cdelt[0]
    ax.set(xlabel=f"Offset along {name} [deg]", xlim=(x[0] + 1e-9, x[-1]))
    return x


def _energy_axis(result: SeparationResult, ax: Axes) -> tuple[np.ndarray, np.ndarray]:
    """Label the x axis of a spectrum, and return the bins' edges and centres."""
    if not result.counts.geom.axes:
        ax.set(xlabel="All energies", xticks=[])
        return np.array([0.0, 1.0]), np.array([0.5])
    axis = result.counts.geom.axes[0]
    ax.set(xlabel=f"{axis.name.capitalize()} [{axis.unit}]", xscale=axis.as_plot_scale)
    return axis.edges.value, axis.center.value
