"""``task: stereo`` of ``gammapy-nn train``."""

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from pydantic import Field

from ...utils.config import StrictModel
from ..binning import Binning, bin_table, edges_for
from ..columns import values, with_columns
from ..hillas.geometry import Site, classic_geometry
from ..metrics.direction import angular_resolution, containment_radius, theta
from ..plotting import plot_binned
from ..report import with_plots
from ..samples import SampleFiles
from ..training import TrainingConfig, TrainingResult, cross_validate
from .disp import DispReconstructor


class SiteConfig(StrictModel):
    """A `Site`: metres above sea level, and the geomagnetic field's angles in degrees."""

    altitude: float = Field(ge=-500, le=9000)
    inclination: float | None = Field(None, ge=-90, le=90)
    declination: float = Field(0.0, ge=-180, le=180)


class Config(TrainingConfig):
    """The keys for a `DispReconstructor`."""

    gammas: SampleFiles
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
    energy = values(gammas, "true_energy", u.TeV)
    known = np.isfinite(theta(held_out)) & (energy > 0)
    results = {"disp": held_out, "classic": with_columns(gammas, classic_geometry(gammas))}
    edges = edges_for(None, energy[known], per_decade=5)
    table, (figure, ax) = bin_table(edges, "true_energy"), plt.subplots(layout="constrained")
    for name, events in results.items():
        table[name], _ = angular_resolution(events[known], Binning({"true_energy": edges}))
        plot_binned(table, "true_energy", name, ax=ax, label=name.title())
        result.summary[f"{name}_containment_68_deg"], _ = containment_radius(events[known])
    ax.set(ylabel="68% containment radius [deg]", yscale="log")
    ax.legend()
    result.tables["angular_resolution"], result.figures["angular_resolution"] = table, figure
    return result
