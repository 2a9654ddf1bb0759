"""What `NNBackgroundMaker.fit` has learned, as plain arrays that workers and files can hold."""

from collections import Counter
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np
import torch
from gammapy.maps import Map
from torch import Tensor

from ..adapters.pointing import Pointing
from ..fields.acceptance import BLOCKS, Acceptance
from ..fields.parameters import Prior
from .sky import FoundSky


@dataclass
class Learned:
    """An acceptance, and the sky that was fitted with it.

    ``is_rate`` says that the acceptance is a rate per second, steradian and unit of log energy,
    and not a correction to a template. ``pointings`` are by observation id; further runs of one
    id are numbered, as in "7#2". A file of format version 1 has ``masks`` in place of ``skies``.
    """

    arrays: dict[str, np.ndarray]
    radius: float
    is_rate: bool
    pointings: dict[str, Pointing]
    skies: list[FoundSky]
    masks: list[Map]

    @classmethod
    def of(
        cls,
        acceptance: Acceptance,
        covariance: Tensor,
        runs: list[tuple[str, Pointing]],
        skies: list[FoundSky],
    ) -> "Learned":
        """From a fit of ``runs``, each with its id."""
        tensors = {name: getattr(acceptance, name).value for name in BLOCKS}
        tensors |= {"nodes": acceptance.nodes, "conditions": acceptance.conditions}
        tensors |= {"scatter": acceptance.scatter.width, "covariance": covariance}
        seen, pointings = Counter[str](), {}
        for obs_id, pointing in runs:
            seen[obs_id] += 1
            pointings[_key(obs_id, seen[obs_id])] = pointing
        arrays = {name: tensor.numpy().copy() for name, tensor in tensors.items()}
        return cls(arrays, acceptance.radius, acceptance.is_rate, pointings, skies, [])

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
        """The acceptance, with the scatter between runs as the prior of the next one."""
        nodes, conditions, scatter = (
            torch.tensor(self.arrays[name]) for name in ("nodes", "conditions", "scatter")
        )
        new = Acceptance.blank(
            self.radius, nodes, conditions, self.is_rate, len(self.arrays["fine"])
        )
        for name in BLOCKS:
            getattr(new, name).value = torch.tensor(self.arrays[name])
        new.scatter = Prior(scatter, scatter, new.scatter.strength).capped()
        return new

    def covariance(self) -> Tensor:
        """Of the acceptance's shape and fine structure."""
        return torch.tensor(self.arrays["covariance"])

    def sky_at(self, pointing: Pointing | None, directions: np.ndarray) -> FoundSky | None:
        """That of the field nearest to a run or, with no pointing, to the middle of its pixels."""
        middle = directions.mean(0) if pointing is None else pointing.direction
        sky = max(self.skies, key=lambda sky: sky.centre @ middle, default=None)
        reach = np.cos(np.radians(3 * self.radius))
        return sky if sky and (directions @ sky.centre > reach).any() else None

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
