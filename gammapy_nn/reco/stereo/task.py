"""``task: stereo`` of ``gammapy-nn train``."""

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from pydantic import Field

from ...utils.config import StrictModel
from ..binning import bin_index, bin_table, energy_edges, weighted_quantile
from ..columns import event_weights, separation, values, with_columns
from ..plotting import plot_binned
from ..report import with_plots
from ..training import Sample, TrainingConfig, TrainingResult, cross_validate
from .disp import DispReconstructor
from .geometry import Site, classic_geometry


class SiteConfig(StrictModel):
    """A `Site`: metres above sea level, and the geomagnetic field's angles in degrees."""

    altitude: float = Field(ge=-500, le=9000)
    inclination: float | None = Field(None, ge=-90, le=90)
    declination: float = Field(0.0, ge=-180, le=180)


class Config(TrainingConfig):
    """The keys for a `DispReconstructor`."""

    gammas: Sample
    site: SiteConfig | None = None
    n_jobs: int | None = Field(None, ge=1)

    def report_patterns(self) -> list[str]:
        return with_plots("angular_resolution")

    def make_site(self) -> Site | None:
        """The site, or None for that of the files."""
        return None if self.site is None else Site(**self.site.model_dump())


def train(config: Config) -> TrainingResult:
    """Train, and report the 68% containment radius beside that of the crossing of the axes."""
    gammas = config.gammas.read()

    def fit(events: Table) -> DispReconstructor:
        return DispReconstructor(config.make_site(), config.random_state, config.n_jobs).fit(events)

    result = TrainingResult(fit(gammas), summary={"n_events": len(gammas)})
    if config.report is None:
        return result
    (held_out,) = cross_validate(fit, [gammas], config.n_folds, config.random_state)
    results = {"disp": held_out, "classic": with_columns(gammas, classic_geometry(gammas))}
    misses = {name: separation(table, "true", "reco").value for name, table in results.items()}
    energy = values(gammas, "true_energy", u.TeV)
    known = np.isfinite(misses["disp"]) & (energy > 0)
    edges = energy_edges(energy[known].min() * u.TeV, energy[known].max() * u.TeV)
    index, weights = bin_index(energy, edges.value), event_weights(gammas) * known
    table, (figure, ax) = bin_table(edges, "true_energy"), plt.subplots(layout="constrained")
    for name, miss in misses.items():
        radii = [weighted_quantile(miss, 0.68, weights * (index == i)) for i in range(len(table))]
        table[name] = np.array(radii) * u.deg
        plot_binned(table, "true_energy", name, ax=ax, label=name.title())
        result.summary[f"{name}_containment_68_deg"] = float(weighted_quantile(miss, 0.68, weights))
    ax.set(ylabel="68% containment radius [deg]", yscale="log")
    ax.legend()
    result.tables["angular_resolution"], result.figures["angular_resolution"] = table, figure
    return result
