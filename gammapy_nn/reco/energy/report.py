"""The tables and plots of an energy estimator's training report."""

import re
from itertools import pairwise
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table, vstack

from ..features import zenith_column
from ..plotting import panels
from ..training import TrainingResult
from . import plots
from .config import Config
from .evaluation import EnergyEvaluation
from .validation import FeatureComparison, TelescopeAgreement

_N_COMPARED = 6
_SUMMARY = ("bias", "resolution", "std", "quantile_ratio", "coverage")


def _spectrum(config: Config) -> dict[str, Any]:
    return {"spectrum": config.spectral_index, "thrown_index": config.thrown_index}


def _parts(whole: EnergyEvaluation, config: Config) -> dict[str, EnergyEvaluation]:
    """All events, and each range of zenith angle and offset that holds some but not all of them."""
    parts = {"all": whole}
    name = zenith_column(whole.events)
    has_zenith = name is not None and whole.events[name].unit is not None
    ranges = {"zenith": config.zenith_edges if has_zenith else [], "offset": config.offset_edges}
    for angle, edges in ranges.items():
        for low, high in pairwise(edges or []):
            part = whole.select(**{angle: [low, high] * u.deg})
            if 0 < len(part) < len(whole):
                parts[f"{angle} {low:g} to {high:g} deg"] = part
    return parts


def _labelled(tables: dict[str, Table]) -> Table:
    for label, table in tables.items():
        table.add_column(label, name="selection", index=0)
    return vstack(list(tables.values()), metadata_conflicts="silent")


def add_evaluations(result: TrainingResult, events: Table, config: Config) -> None:
    """Migration, resolution, purity and spillover."""
    whole = EnergyEvaluation(events, **_spectrum(config))
    parts = _parts(whole, config)
    summary = whole.summary()
    result.summary |= {"n_valid": len(whole)} | {name: float(summary[name]) for name in _SUMMARY}
    # The paper's cutoff, or the middle edge if the events do not reach across it.
    edges = whole.edges
    cutoff = 1 * u.TeV if edges[0] < 1 * u.TeV < edges[-1] else edges[len(edges) // 2]
    for name in ("migration", "resolution", "quantile_ratio", "purity", "spillover"):
        given = {"cutoff": cutoff} if name == "spillover" else {}
        if name != "quantile_ratio":  # a column of the resolution
            tables = {label: getattr(part, name)(**given) for label, part in parts.items()}
            result.tables[name] = _labelled(tables)
        result.figures[name], axes = panels(len(parts))
        for (label, part), ax in zip(parts.items(), axes, strict=True):
            getattr(part, f"plot_{name}")(ax=ax, **given).set_title(label.capitalize())


def add_importances(result: TrainingResult, importances: Table) -> None:
    """Each feature's share of the drop in the squared error."""
    result.tables["importances"] = importances
    result.figures["importances"], (ax,) = panels(1)
    plots.importances(importances, ax)


def add_agreement(
    result: TrainingResult, simulated: Table, observed: list[Table], config: Config
) -> None:
    """The first two telescopes' energies in the simulation, and in the excess if there is one."""
    checks = {"simulated": TelescopeAgreement(simulated, **_spectrum(config))}
    if observed:
        on, off = observed
        checks["excess"] = TelescopeAgreement(
            on, off, config.alpha, edges=checks["simulated"].edges
        )
    result.tables["agreement"] = _labelled({k: check.to_table() for k, check in checks.items()})
    result.figures["agreement"], (ax,) = panels(1)
    for label, check in checks.items():
        check.plot(ax, label=label.capitalize())
    ax.legend()


def add_comparisons(
    result: TrainingResult, simulated: Table, observed: list[Table], config: Config
) -> None:
    """The simulation against the excess, in the sizes and then the most important features."""
    on, off = observed
    comparison = FeatureComparison(simulated, on, off, config.alpha, **_spectrum(config))
    names = config.features or []
    if (importances := result.tables.get("importances")) is not None:
        names = importances["feature"][np.argsort(importances["importance"])[::-1]].tolist()
    names = [name for name in simulated.colnames if name.startswith("size")] + names
    shared = set(simulated.colnames) & set(on.colnames) & set(off.colnames)
    for name in [name for name in dict.fromkeys(names) if name in shared][:_N_COMPARED]:
        stem = re.sub(r"[^\w-]", "_", name)
        result.tables[f"comparison_{stem}"] = comparison.to_table(name)
        result.tables[f"distribution_{stem}"] = comparison.distributions(name)
        result.figures[f"comparison_{stem}"] = comparison.plot(name)
