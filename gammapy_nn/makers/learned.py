"""What `NNBackgroundMaker.fit` has learned, as plain arrays that workers and files can hold."""

from collections import Counter
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np
import torch
from gammapy.maps import Map

from ..adapters.pointing import Pointing
from ..fields.acceptance import HELD, Acceptance
from ..fields.weights import Prior

LAYERS = ("spectrum", "shape", "drift")


@dataclass
class Learned:
    """An acceptance and the sources that were found beside it.

    ``outright`` says that the acceptance is a rate per second, steradian and unit of log energy,
    and not a correction to a template. ``pointings`` are by observation id; further runs of one
    id are numbered, as in "7#2".
    """

    arrays: dict[str, np.ndarray]
    radius: float
    outright: bool
    pointings: dict[str, Pointing]
    sources: list[Map]

    @staticmethod
    def arrays_of(acceptance: Acceptance) -> dict[str, np.ndarray]:
        """The numbers that `acceptance` needs."""
        tensors = {name: getattr(acceptance, name).value for name in LAYERS}
        tensors |= {"nodes": acceptance.nodes, "conditions": acceptance.conditions}
        tensors["scatter"] = acceptance.scatter.width
        return {name: tensor.numpy().copy() for name, tensor in tensors.items()}

    @staticmethod
    def named(runs: list[tuple[str, Pointing]]) -> dict[str, Pointing]:
        """The ``pointings`` of runs with these ids."""
        seen: Counter[str] = Counter()
        pointings = {}
        for obs_id, pointing in runs:
            seen[obs_id] += 1
            pointings[_key(obs_id, seen[obs_id])] = pointing
        return pointings

    def fitted(self, obs_id: str, pointing: Pointing) -> Pointing | None:
        """The fitted run of this id and direction; of several, that nearest in zenith angle."""
        keys = takewhile(self.pointings.__contains__, (_key(obs_id, n) for n in count(1)))
        runs = (self.pointings[key] for key in keys)
        return min(
            (run for run in runs if run.direction @ pointing.direction > 1 - 1e-10),
            key=lambda run: abs(run.conditions[0] - pointing.conditions[0]),
            default=None,
        )

    def acceptance(self) -> Acceptance:
        """The network, with the scatter between runs as the prior of the next one."""
        tensors = {name: torch.tensor(array) for name, array in self.arrays.items()}
        network = Acceptance.blank(
            self.radius, tensors["nodes"], tensors["conditions"], self.outright
        )
        for name in LAYERS:
            getattr(network, name).value = tensors[name]
        scatter = Prior(tensors["scatter"], tensors["scatter"], network.scatter.firmness)
        network.scatter = scatter.held(HELD)
        return network

    @property
    def instrument(self) -> str:
        """The telescope of the runs."""
        return next(iter(self.pointings.values())).instrument

    def n_near(self, pointing: Pointing) -> int:
        """The number of its runs that could be stacked with one at ``pointing``."""
        cosines = np.array([p.direction for p in self.pointings.values()]) @ pointing.direction
        return int((cosines > np.cos(np.radians(1.5 * self.radius))).sum())


def _key(obs_id: str, number: int) -> str:
    return obs_id if number == 1 else f"{obs_id}#{number}"
