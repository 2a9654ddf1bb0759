"""Datasets as the engine's runs: one sky, a background for each, an acceptance in common."""

from dataclasses import dataclass

import numpy as np
import torch

from ..adapters.field import Field
from ..adapters.pointing import Pointing
from ..fields.acceptance import Acceptance, View, quantiles, shared_runs
from ..fields.background import field_run
from ..fields.linear import Term
from ..fields.run import Cube, Run


@dataclass
class RunBuilder:
    """Builds the runs of each member. ``kinds`` are "template", "smooth" or "flat"."""

    fields: list[Field]
    cubes: list[Cube]
    kinds: list[str]

    @property
    def free_shape(self) -> bool:
        """Whether nothing tells smooth emission from the acceptance: no template, no wobble."""
        pointings = [Pointing.of_dataset(field.dataset) for field in self.fields]
        places = {tuple(pointing.direction.round(4)) for pointing in pointings if pointing}
        return set(self.kinds) == {"smooth"} and (len(places) < 2 or not all(pointings))

    def __call__(
        self, rng: np.random.Generator, stretch: float, like: list[Run] | None
    ) -> list[Run]:
        pointings = [p for field in self.fields if (p := Pointing.of_dataset(field.dataset))]
        if len(pointings) == len(self.cubes) > 1 and "flat" not in self.kinds:
            return self._pointed_runs(pointings) if like is None else _copies(like)
        starts = like or len(self.cubes) * [None]
        return [
            field_run(start.cube if start else cube, kind, rng, stretch, start)
            for cube, kind, start in zip(self.cubes, self.kinds, starts, strict=True)
        ]

    def _pointed_runs(self, pointings: list[Pointing]) -> list[Run]:
        """Runs of one instrument share an acceptance, which moves with the pointing."""
        cubes, device = self.cubes, self.cubes[0].xy.device
        views = [p.view(f.directions, device) for p, f in zip(pointings, self.fields, strict=True)]
        learn = [kind != "template" for kind in self.kinds]
        names = [(p.instrument, free) for p, free in zip(pointings, learn, strict=True)]
        acceptances = {}
        for name in dict.fromkeys(names):
            own = [i for i, other in enumerate(names) if other == name]
            acceptances[name] = Acceptance.start(
                [(cubes[i].log_energy, cubes[i].counts.sum(1)) for i in own],
                torch.stack([views[i].conditions for i in own]),
                max(field_radius(cubes[i], views[i]) for i in own),
                name[1],
                n_nodes=min(max(len(cubes[i].counts) for i in own) + 1, 6),
            )
        return shared_runs(cubes, views, [acceptances[name] for name in names], learn)


def field_radius(cube: Cube, view: View) -> float:
    """The offset in degrees that holds nearly all of a cube's counts."""
    return max(float(quantiles(view.fov.norm(dim=1), cube.counts.sum(0), [0.98])), 1e-3)


def _copies(runs: list[Run]) -> list[Run]:
    """The same networks with independent weights, shared and tied as before."""
    weights = {term.weights: term.weights.copy() for run in runs for term in run.own + run.shared}
    priors = {old.prior: new.prior for old, new in weights.items()}
    for old, new in weights.items():
        new.prior = priors[old.prior]

    def copy(terms: list[Term]) -> list[Term]:
        return [Term(weights[term.weights], term.planes, term.pixels) for term in terms]

    return [Run(run.cube, run.base, copy(run.own), copy(run.shared)) for run in runs]
