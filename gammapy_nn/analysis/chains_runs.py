"""The runs and energies that reconstruction chains have in common."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from gammapy.data import Observation
from gammapy.maps import MapAxis
from regions import SkyRegion

from ..adapters.repeats import check_distinct_runs
from ..utils.files import PathLike
from .chains_reduction import Chain, reduce_chain
from .selection import open_data_store

log = logging.getLogger(__name__)

_BINS_PER_DECADE = 5
MIN_EVENTS = 10
"""A run with fewer events at safe energies gives no background."""

Runs = dict[str, list[Observation]]


def common_chains(
    given: Mapping[str, Sequence[Observation] | PathLike],
    energy_range: u.Quantity,
    target: SkyCoord,
    on_radius: u.Quantity,
    exclusion: list[SkyRegion],
) -> dict[str, Chain]:
    """Each chain on the same runs and energies. A run that one cannot use is left out of all."""
    runs = _same_runs({str(name): _observations(own) for name, own in given.items()})
    while True:
        axis, safe = _common_energies(runs, energy_range.to_value("TeV"))
        causes = dict.fromkeys(
            np.flatnonzero(~safe.any(1)).tolist(), "no energy bin is safe in all chains"
        )
        if not causes:
            cut = {
                name: [_within(run, axis, bins) for run, bins in zip(own, safe, strict=True)]
                for name, own in runs.items()
            }
            causes = _too_few_events(cut)
        if not causes:
            chains = {}
            for name, own in cut.items():
                with naming_chain(name):
                    chains[name] = reduce_chain(own, safe, axis, target, on_radius, exclusion)
            if not (causes := _without_background(chains)):
                return chains
        for i, cause in causes.items():
            log.warning("Run %s is left out: %s.", next(iter(runs.values()))[i].obs_id, cause)
        if len(causes) == len(safe):
            raise ValueError(f"None of the runs can be used: {next(iter(causes.values()))}")
        runs = {k: [run for i, run in enumerate(own) if i not in causes] for k, own in runs.items()}


@contextmanager
def naming_chain(name: str) -> Iterator[None]:
    """Name the chain in a fault that the block raises."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"The chain {name!r}: {error}") from error


def _too_few_events(chains: Runs) -> dict[int, str]:
    return {
        i: f"it has only {len(run.events.table)} events at safe energies in the chain {name!r}"
        for name, runs in chains.items()
        for i, run in enumerate(runs)
        if len(run.events.table) < MIN_EVENTS
    }


def _without_background(chains: dict[str, Chain]) -> dict[int, str]:
    """The runs that a method fails on. If that is all of them, the method's row says so."""
    causes: dict[int, str] = {}
    for name, chain in chains.items():
        for method, runs in chain.spectra.items():
            failed = [i for i, run in enumerate(runs) if not run.used]
            if len(failed) < len(runs):
                cause = f"the method {method} finds no background in the chain {name!r}"
                causes |= dict.fromkeys(failed, cause)
    return causes if len(causes) < len(chain.observations) else {}


def _observations(given: Sequence[Observation] | PathLike) -> list[Observation]:
    if isinstance(given, str | os.PathLike):
        return list(open_data_store(given).get_observations(required_irf="all-optional"))
    return sorted(given, key=lambda run: run.obs_id)


def _same_runs(chains: Runs) -> Runs:
    ids = {run.obs_id for runs in chains.values() for run in runs}
    if not ids:
        raise ValueError("No chain with observations is given")
    for name, runs in chains.items():
        if missing := ids - {run.obs_id for run in runs}:
            raise ValueError(f"The chain {name!r} lacks run {min(missing)}, which another has")
        if len(runs) > len(ids):
            raise ValueError(f"The chain {name!r} has a run twice")
        check_distinct_runs(runs)
        for run in runs:
            if not {"aeff", "edisp"} <= set(run.available_irfs) or run.pointing.fixed_icrs is None:
                raise ValueError(
                    f"Run {run.obs_id} of {name!r} needs a tracked pointing, an effective area and "
                    "an energy dispersion"
                )
        if len({run.rad_max is None for run in runs}) > 1:
            raise ValueError(f"The chain {name!r} mixes point-like and full-enclosure runs")
    return chains


def _common_energies(chains: Runs, limits: np.ndarray) -> tuple[MapAxis, np.ndarray]:
    """The energy axis, and for each run which of its bins are safe in all chains."""

    def safe_range(run: Observation) -> list[float]:
        aeff = run.aeff
        low, high = aeff.axes["energy_true"].bounds.to_value("TeV")
        return [aeff.meta.get("LO_THRES") or low, aeff.meta.get("HI_THRES") or high]

    ranges = np.array([[safe_range(run) for run in runs] for runs in chains.values()])
    low = np.maximum(ranges[..., 0].max(axis=0), limits[0])[:, None]
    high = np.minimum(ranges[..., 1].min(axis=0), limits[1])[:, None]
    edges = 10 ** (np.arange(-3 * _BINS_PER_DECADE, 4 * _BINS_PER_DECADE) / _BINS_PER_DECADE)
    edges = np.unique(np.clip(edges, *limits).round(9))
    safe = (edges[:-1] >= low * (1 - 1e-5)) & (edges[1:] <= high * (1 + 1e-5))
    if not safe.any():
        run = next(iter(chains.values()))[0]
        raise ValueError(f"Run {run.obs_id} has no energy bin in range that is safe in all chains")
    first, last = np.flatnonzero(safe.any(axis=0))[[0, -1]]
    return MapAxis.from_energy_edges(edges[first : last + 2] * u.TeV), safe[:, first : last + 1]


def _within(run: Observation, axis: MapAxis, safe: np.ndarray) -> Observation:
    first, last = np.flatnonzero(safe)[[0, -1]]
    return run.copy(in_memory=True, events=run.events.select_energy(axis.edges[[first, last + 1]]))
