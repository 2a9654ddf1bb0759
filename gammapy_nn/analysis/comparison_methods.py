"""Each background method on each run. The maps and spectra that they start from are made once."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gammapy.data import Observation
from gammapy.datasets import MapDataset, MapDatasetOnOff
from gammapy.makers import Maker
from gammapy.maps import Geom

from ..adapters.exclusion import Exclusion
from ..adapters.sky import pixel_size
from ..adapters.stacking import Stack
from ..utils.parallel import ordered_map
from .backgrounds import learn, learns, make_maker
from .checks import section
from .masks import mask_on
from .parameters import STOCK_CLASSES, check_background_parameters, method_names
from .reduction import ReducedRun, Reduction, logged_warnings, naming_run, reading_once
from .selection import run_names

ON_SPECTRA = ("nn_1d", "reflected")
ON_IMAGES = ("ring", "adaptive_ring")
MIN_RING = 0.5
"""The least inner radius of a ring, in degrees."""

Outcomes = dict[str, tuple[ReducedRun, float]]


@dataclass
class Method:
    """One method and what it has gathered so far. Without a ``maker``, it cannot run."""

    name: str
    parameters: dict
    maker: Maker | None
    stack: Stack
    n_used: int = 0
    seconds: float = 0.0
    remarks: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    def note(self, n_runs: int) -> str:
        """Why runs, or results, are missing."""
        remarks = list(self.remarks)
        if self.left_out:
            run, cause = next(iter(self.left_out.items()))
            remarks.insert(0, f"{len(self.left_out)} of {n_runs} runs left out. Run {run}: {cause}")
        return " ".join(remarks)


def make_method(
    name: str, parameters: dict[str, dict], mask: Exclusion, geom: Geom, r_in: float = MIN_RING
) -> Method:
    """One method, with its entry in ``parameters`` laid over the defaults."""
    ring = {"r_in": f"{r_in:.2f} deg", "width": "0.3 deg"}
    defaults = {
        "ring": ring,
        "adaptive_ring": ring | {"r_out_max": f"{r_in + 1.3:.2f} deg", "stepsize": "0.1 deg"},
        "nn_1d": parameters.get("nn", {}),
    }
    given = defaults.get(name, {}) | parameters.get(name, {})
    with section(f"The parameters of {name}"):
        check_background_parameters(name, given)
        return Method(name, given, make_maker(name, given, mask, geom), Stack())


def make_methods(
    names: Sequence[str] | None,
    parameters: dict[str, dict],
    exclusion: Exclusion,
    reductions: dict[str, Reduction],
    pixels: np.ndarray,
) -> list[Method]:
    """The methods, with rings that clear the ON region's ``pixels``."""
    method_names(parameters)
    geom = reductions["3d"].reference.counts.geom
    r_in = max(MIN_RING, pixel_size(geom) * np.sqrt(pixels.sum() / np.pi) + 0.2)
    methods = []
    for name in method_names(names):
        reduction = reductions["1d" if name in ON_SPECTRA else "3d"]
        target, mask = reduction.reference.counts.geom, exclusion
        if exclusion is not None and name in STOCK_CLASSES and name not in ON_SPECTRA:
            # These misread a mask that is smaller than the map.
            mask = mask_on(exclusion, target, by_energy=name not in ON_IMAGES)
        method = make_method(name, parameters, mask, target, r_in)
        if name in ON_IMAGES:
            image = geom.to_image().to_cube([geom.axes[0].squash()])
            method.stack = Stack(MapDatasetOnOff.from_geoms(image, name="stacked"))
        elif name not in ON_SPECTRA:
            method.stack = Stack(reduction.reference.copy(name="stacked"))
        if name in STOCK_CLASSES and name not in ON_SPECTRA:
            if "background" not in reduction.dataset_maker.selection:
                method.maker = None
                method.remarks.append("It needs a background IRF, which not all runs have.")
            elif exclusion is None:
                method.remarks.append("With no exclusion mask, the source raises this background.")
        methods.append(method)
    return methods


def run_methods(
    methods: list[Method],
    observations: Sequence[Observation],
    reductions: dict[str, Reduction],
    n_jobs: int | None,
    backend: str | None,
    progress: Callable[[str], Any],
) -> None:
    """Fill each method's stack."""
    _learn(methods, observations, progress)
    able = [method for method in methods if method.maker is not None]
    worker = _Worker(reductions, {method.name: method.maker for method in able})
    tasks = list(zip(run_names(observations), observations, strict=True))
    results = ordered_map(worker, tasks, n_jobs, backend, lambda task: f"run {task[0]}")
    for i, ((name, _), outcomes) in enumerate(zip(tasks, results, strict=True), 1):
        progress(f"Run {name} ({i}/{len(tasks)}): compared")
        for method in able:
            run, seconds = outcomes[method.name]
            method.seconds += seconds
            if run.used:
                method.stack.add(run.dataset)
                method.n_used += 1
            else:
                method.left_out[name] = " ".join(run.notes) or "It has no safe bin."


def _learn(
    methods: list[Method], observations: Sequence[Observation], progress: Callable[[str], Any]
) -> None:
    """Fit our makers, in this process so that the time is counted, and once if they are alike."""
    done: list[Method] = []
    for method in (m for m in methods if learns(m.name, m.parameters)):
        if twin := next((m for m in done if m.parameters == method.parameters), None):
            method.maker, method.seconds, method.remarks = twin.maker, twin.seconds, [*twin.remarks]
            continue
        progress(f"Learning the acceptance from {len(observations)} runs")
        start = time.process_time()
        try:
            learn(method.maker, observations, 1, None)
        except ValueError as cause:
            method.maker = None
            method.remarks.append(str(cause))
        method.seconds = time.process_time() - start
        done.append(method)


@dataclass
class _Worker:
    reductions: dict[str, Reduction]
    makers: dict[str, Any]

    def __call__(self, task: tuple[str, Observation]) -> Outcomes:
        name, observation = task[0], reading_once(task[1])
        outcomes: Outcomes = {}
        with naming_run(name, observation):
            observation.events  # noqa: B018 (a damaged file is no fault of a method)
            for kind, reduction in self.reductions.items():
                methods = [m for m in self.makers if (m in ON_SPECTRA) == (kind == "1d")]
                if methods:
                    base = _attempt(reduction.start, name, observation)
                    outcomes |= {m: self._apply(m, reduction, base, observation) for m in methods}
        return outcomes

    def _apply(
        self, method: str, reduction: Reduction, base: ReducedRun, observation: Observation
    ) -> tuple[ReducedRun, float]:
        if base.dataset is None:
            return base, 0.0
        dataset = base.dataset.copy(name=base.dataset.name)
        if method in ON_IMAGES:
            maps = {k: getattr(dataset, k) for k in ("counts", "background", "mask_safe", "gti")}
            dataset = MapDataset(**maps).to_image(name=dataset.name)
        start = time.process_time()
        run = _attempt(reduction.finish, dataset, observation, self.makers[method])
        return run, time.process_time() - start


def _attempt(step: Callable[..., MapDataset | None], *arguments: Any) -> ReducedRun:
    """The result of ``step``. Stock makers refuse data with errors of every kind."""
    with logged_warnings() as notes:
        try:
            return ReducedRun(step(*arguments), notes)
        except OSError:
            raise
        except Exception as error:
            return ReducedRun(None, [f"{type(error).__name__}: {error}"])
