"""What `NNBackgroundMaker.fit` has learned, as plain arrays that workers and files can hold."""

from dataclasses import dataclass

import numpy as np
import torch
from gammapy.maps import Map

from ..estimators.pointing import Pointing
from ..fields.acceptance import HELD, Acceptance
from ..fields.weights import Prior

LAYERS = ("spectrum", "shape", "drift")


@dataclass
class Learned:
    """An acceptance and the sources that were found beside it.

    ``outright`` says that the acceptance is a rate per second, steradian and unit of log energy,
    and not a correction to a template. ``pointings`` are by observation id.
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
