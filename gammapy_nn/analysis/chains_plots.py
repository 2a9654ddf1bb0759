"""The plots of a comparison of reconstruction chains."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from astropy import units as u
from astropy.table import QTable
from gammapy.maps import Map
from gammapy.modeling.models import SpectralModel
from matplotlib.figure import Figure

_SED_UNIT = u.Unit("erg cm-2 s-1")
_SED_LABEL = r"$E^2\,dN/dE$ [erg cm$^{-2}$ s$^{-1}$]"


def save(figure: Figure, path: Path) -> None:
    """Write and close a figure."""
    figure.savefig(path, dpi=120)
    plt.close(figure)


def _label(name: str) -> str:
    return " " * name.startswith("_") + name.replace("$", r"\$")


def _by_chain(table: QTable) -> Iterator[tuple[dict[str, Any], QTable]]:
    for number, name in enumerate(dict.fromkeys(table["chain"])):
        yield {"color": f"C{number}", "label": _label(name)}, table[table["chain"] == name]


def plot_theta_squared(table: QTable) -> Figure:
    """ON counts as points, and the scaled OFF counts as dashed steps."""
    figure, ax = plt.subplots(layout="constrained")
    for style, rows in _by_chain(table):
        edges = np.append(rows["theta2_min"].value, rows["theta2_max"][-1].value)
        centres, counts = (edges[1:] + edges[:-1]) / 2, rows["counts"]
        ax.errorbar(centres, counts, np.sqrt(counts), fmt="o", markersize=4, **style)
        ax.stairs(rows["alpha"] * rows["counts_off"], edges, color=style["color"], linestyle="--")
    ax.set(xlabel=r"$\theta^2$ [deg$^2$]", ylabel="ON counts (points) and background (dashed)")
    ax.legend()
    return figure


def plot_excess_maps(maps: Mapping[str, Map], positions: QTable) -> Figure:
    """The maps side by side, on one colour scale."""
    figure = plt.figure(figsize=(4.6 * len(maps), 4), layout="constrained")
    limits = {
        "vmin": min(np.nanmin(image.data) for image in maps.values()),
        "vmax": max(np.nanmax(image.data) for image in maps.values()),
    }
    for number, ((name, image), row) in enumerate(zip(maps.items(), positions, strict=True), 1):
        ax = figure.add_subplot(1, len(maps), number, projection=image.geom.wcs)
        image.plot(ax=ax, **limits)
        ax.plot(row["ra"].value, row["dec"].value, "c+", transform=ax.get_transform("icrs"))
        ax.set_title(_label(name))
    figure.colorbar(ax.images[0], ax=figure.axes, label="Excess counts")
    return figure


def plot_spectra(
    table: QTable,
    models: Sequence[SpectralModel | None],
    energy_range: u.Quantity,
    reference: SpectralModel | None,
) -> Figure:
    """A row of panels for each zenith range and a column for each shape, with 1 sigma bands."""
    table = QTable(table, copy=False)
    table["model"] = np.arange(len(table))
    n_panels = len(table) // len(set(table["chain"]))
    figure, axes = plt.subplots(
        *(n_panels // 2, 2),
        figsize=(10, 1.8 * n_panels + 0.4),
        sharex=True,
        sharey=True,
        layout="constrained",
    )
    energy = u.Quantity(np.geomspace(energy_range[0], energy_range[1], 30), "TeV")

    def sed(dnde: u.Quantity) -> np.ndarray:
        return (dnde * energy**2).to_value(_SED_UNIT)

    for style, rows in _by_chain(table):
        for ax, row in zip(axes.flat, rows, strict=True):
            low, high = row["zenith_min"].value, row["zenith_max"].value
            ax.set_title(f"{row['shape']}, zenith {low:.0f} to {high:.0f} deg")
            if (model := models[row["model"]]) is not None:
                ax.loglog(energy.value, sed(model(energy)), **style)
                _, below, above = map(sed, model.evaluate_error(energy, random_state=0))
                middle = sed(model(energy))
                band = middle - below, middle + above
                ax.fill_between(energy.value, *band, color=style["color"], alpha=0.2, linewidth=0)
    if reference is not None:
        for ax in axes.flat:
            ax.loglog(energy.value, sed(reference(energy)), "k--", label="reference")
    figure.supxlabel("Energy [TeV]")
    figure.supylabel(_SED_LABEL)
    if axes.flat[0].lines:
        axes.flat[0].legend()
    return figure


def plot_sensitivity(table: QTable) -> Figure:
    """The least detectable flux in each energy bin."""
    figure, ax = plt.subplots(layout="constrained")
    for style, rows in _by_chain(table):
        low, centre, high = (rows[name].to_value("TeV") for name in ("e_min", "e_ref", "e_max"))
        flux = rows["e2dnde"].to_value(_SED_UNIT)
        ax.errorbar(centre, flux, xerr=(centre - low, high - centre), fmt="o", **style)
    ax.set(xlabel="Reconstructed energy [TeV]", ylabel=f"Least {_SED_LABEL}")
    if len(table):
        ax.set(xscale="log", yscale="log")
        ax.legend()
    return figure
