"""The background methods of a comparison: how each is set up, and its stack of the runs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gammapy.data import Observation
from gammapy.datasets import MapDatasetOnOff
from gammapy.makers import Maker
from gammapy.maps import Geom

from ..adapters.exclusion import Exclusion
from ..adapters.sky import pixel_size
from ..adapters.stacking import Stack
from ..utils.config import section
from .backgrounds import learn, make_maker
from .masks import mask_on
from .parameters import STOCK_CLASSES, check_background_parameters, learns, method_names
from .reduction import ReducedRun, Reduction
from .runs import Method, reduce_runs

ON_SPECTRA = ("nn_1d", "reflected")
ON_IMAGES = ("ring", "adaptive_ring")
MIN_RING = 0.5
"""The least inner radius of a ring, in degrees."""


@dataclass
class ComparedMethod:
    """One row of a comparison, as it is gathered. Without a ``method``, it cannot run."""

    name: str
    parameters: dict
    method: Method | None
    stack: Stack
    n_used: int = 0
    seconds: float = 0.0
    remarks: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    suspect: dict[str, str] = field(default_factory=dict)

    def add(self, run: ReducedRun) -> None:
        """Stack ``run``, or note why it is left out."""
        self.seconds += run.seconds
        if not run.used:
            self.left_out[run.name] = " ".join(run.notes)
            return
        self.stack.add(run.dataset)
        self.n_used += 1
        if run.suspect:
            self.suspect[run.name] = run.notes[0]

    def note(self, n_runs: int) -> str:
        """Which runs are missing or suspect, and why results are missing."""
        remarks = []
        for fate, causes in (("left out", self.left_out), ("suspect", self.suspect)):
            if causes:
                run, cause = next(iter(causes.items()))
                remarks.append(f"{len(causes)} of {n_runs} runs {fate}. Run {run}: {cause}")
        return " ".join([*remarks, *self.remarks])


def comparison_maker(
    name: str, parameters: dict[str, dict], mask: Exclusion, geom: Geom, r_in: float = MIN_RING
) -> tuple[Maker, dict]:
    """The maker of one method, and its arguments: its entry in ``parameters`` over the defaults."""
    ring = {"r_in": f"{r_in:.2f} deg", "width": "0.3 deg"}
    defaults = {
        "ring": ring,
        "adaptive_ring": ring | {"r_out_max": f"{r_in + 1.3:.2f} deg", "stepsize": "0.1 deg"},
        "nn_1d": parameters.get("nn", {}),
    }
    given = defaults.get(name, {}) | parameters.get(name, {})
    with section(f"The parameters of {name}"):
        check_background_parameters(name, given)
        return make_maker(name, given, mask, geom), given


def make_methods(
    names: Sequence[str] | None,
    parameters: dict[str, dict],
    exclusion: Exclusion,
    maps: Reduction,
    spectra: Reduction,
    pixels: np.ndarray,
) -> list[ComparedMethod]:
    """The methods, with rings that clear the ON region's ``pixels``."""
    method_names(parameters)
    r_in = pixel_size(maps.reference.counts.geom) * np.sqrt(pixels.sum() / np.pi) + 0.2
    methods = []
    for name in method_names(names):
        reduction = spectra if name in ON_SPECTRA else maps
        geom, mask = reduction.reference.counts.geom, exclusion
        stock_on_maps = name in STOCK_CLASSES and reduction.is_map
        if stock_on_maps and exclusion is not None:
            # These misread a mask that is smaller than the map.
            mask = mask_on(exclusion, geom, by_energy=name not in ON_IMAGES)
        maker, given = comparison_maker(name, parameters, mask, geom, max(MIN_RING, r_in))
        method = Method(reduction, maker, on_image=name in ON_IMAGES)
        row = ComparedMethod(name, given, method, _empty_stack(method))
        if stock_on_maps and "background" not in reduction.dataset_maker.selection:
            row.method = None
            row.remarks.append("It needs a background IRF, which not all runs have.")
        elif stock_on_maps and exclusion is None:
            row.remarks.append("With no exclusion mask, the source raises this background.")
        methods.append(row)
    return methods


def run_methods(
    rows: list[ComparedMethod],
    observations: Sequence[Observation],
    n_jobs: int | None,
    backend: str | None,
    progress: Callable[[str], Any],
) -> None:
    """Fill each method's stack."""
    _learn(rows, observations, progress)
    if not (methods := {row.name: row.method for row in rows if row.method}):
        return
    results = reduce_runs(observations, methods, n_jobs, backend, tolerant=True)
    for i, runs in enumerate(results, 1):
        progress(f"Run {next(iter(runs.values())).name} ({i}/{len(observations)}): compared")
        for row in rows:
            if row.method:
                row.add(runs[row.name])


def _empty_stack(method: Method) -> Stack:
    reference = method.reduction.reference
    if method.on_image:
        geom = reference.counts.geom
        image = geom.to_image().to_cube([geom.axes[0].squash()])
        return Stack(MapDatasetOnOff.from_geoms(image, name="stacked"))
    return Stack(reference.copy(name="stacked") if method.reduction.is_map else None)


def _learn(
    rows: list[ComparedMethod], observations: Sequence[Observation], progress: Callable[[str], Any]
) -> None:
    """Fit our makers, in this process so that the time is counted, and once if they are alike."""
    done: list[ComparedMethod] = []
    for row in rows:
        if row.method is None or not learns(row.name, row.parameters):
            continue
        if twin := next((other for other in done if other.parameters == row.parameters), None):
            row.seconds, row.remarks = twin.seconds, [*twin.remarks]
            row.method = twin.method and Method(row.method.reduction, twin.method.maker)
            continue
        progress(f"Learning the acceptance from {len(observations)} runs")
        start = time.process_time()
        try:
            learn(row.method.maker, observations, 1, None)
        except ValueError as cause:
            row.method = None
            row.remarks.append(str(cause))
        row.seconds = time.process_time() - start
        done.append(row)
