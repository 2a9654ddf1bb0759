"""Datasets as the engine's runs, and the search for their sky."""

from functools import partial

import numpy as np
import torch
from gammapy.maps import Geom

from ..fields.acceptance import Acceptance
from ..fields.background import lone_run, map_run
from ..fields.grid import Grid
from ..fields.joint import JointBackground, fit_jointly
from ..fields.model import Model
from ..fields.run import Cube, Run
from ..fields.search import Detection, find_sources
from ..fields.stack import PointedRun, Stack
from ..fields.summary import Separation
from .exclusion import Exclusion, excluded
from .field import Field, log_energies, on_sphere
from .groups import Group, pointed_groups
from .pointing import Pointing
from .responses import folded_response
from .sky import plane_coordinates, to_icrs

MAX_NODES = 6
"""Of the acceptance in energy. A dataset's bins are wide, and begin above the threshold."""

PLANE = 5.0
"""A field is on the Galactic plane if half of it lies within this latitude, in degrees."""


class JointRuns:
    """The ``fields`` of one sky, with backgrounds of these ``kinds``, on the map ``reference``.

    Pointed runs of one instrument share an acceptance, and become one of the engine's ``cubes``.
    Any other field is a cube of its own. Kinds are "template", "smooth" or "flat".
    """

    def __init__(
        self, fields: list[Field], kinds: list[str], reference: Geom, device: torch.device
    ) -> None:
        pointed = pointed_groups(fields, kinds)
        numbers = pointed or [[i] for i in range(len(fields))]
        self.fields, self.kinds = fields, [kinds[own[0]] for own in numbers]
        self.groups = [Group.of([fields[i] for i in own]) for own in numbers]
        self._order = np.argsort(np.concatenate(numbers))
        cubes = [f.cube(reference, kind, device) for f, kind in zip(fields, kinds, strict=True)]
        responses = [folded_response(f, reference) for f in fields] if len(fields) > 1 else [None]
        if all(response is not None for response in responses):
            for cube, response in zip(cubes, responses, strict=True):
                cube.response = cube.counts.new_tensor(response)
        self.stacks = [
            _stack(group, [cubes[i] for i in own], reference)
            for group, own in zip(self.groups, pointed or [], strict=False)
        ]
        self.backgrounds: list[JointBackground] = []
        self.cubes = [stack.cube for stack in self.stacks] or cubes

    @property
    def free_shape(self) -> bool:
        """Whether nothing tells smooth emission from the acceptance: no template, no wobble."""
        pointings = [Pointing.of_dataset(field.dataset) for field in self.fields]
        places = {tuple(pointing.direction.round(4)) for pointing in pointings if pointing}
        return set(self.kinds) == {"smooth"} and (len(places) < 2 or not all(pointings))

    def confine(self, exclusion: Exclusion) -> None:
        """Put the hat on the pixels where ``exclusion`` allows no source."""
        for group, cube in zip(self.groups, self.cubes, strict=True):
            allowed = excluded(exclusion, group.total.directions, group.total.axis)
            cube.off = torch.as_tensor(~allowed, device=cube.xy.device)

    def search(self, off_fraction: float) -> Detection:
        """Find the sources, and fit the ``backgrounds`` of the ``stacks`` beside them."""
        found, pole = self._search(off_fraction), to_icrs("galactic")[2]
        heights = np.concatenate([group.total.directions @ pole for group in self.groups])
        found.search.on_plane = bool(np.median(np.abs(heights)) < np.sin(np.radians(PLANE)))
        return found

    def _search(self, off_fraction: float) -> Detection:
        if not self.stacks:
            # Under a soft hat no pixels are merged, and each step needs the functions on them all.
            runs = map(
                partial(_lone, gridded=not off_fraction), self.fields, self.cubes, self.kinds
            )
            return find_sources(Model(list(runs), [], off_fraction))
        pairs = zip(self.stacks, self.kinds, strict=True)
        self.backgrounds = [JointBackground([s], _acceptance(s, kind)) for s, kind in pairs]
        return fit_jointly([list(zip(self.backgrounds, self.stacks, strict=True))], off_fraction)[0]

    def totals(self, separation: Separation, name: str, counted: list[np.ndarray]) -> np.ndarray:
        """The counts of the "source" or the "background" in each field, on the ``counted`` pixels
        of each cube."""
        whole = (separation.estimates[name, r, "cube"][0] for r in range(len(self.cubes)))
        cubes = [cube * cube.new_tensor(own) for cube, own in zip(whole, counted, strict=True)]
        if not self.stacks:
            return np.array([float(cube.sum()) for cube in cubes])
        pairs = zip(self.stacks, cubes, strict=True)
        shares = (share for stack, cube in pairs for share in stack.by_run(cube, name == "source"))
        return np.array([float(share.sum()) for share in shares])[self._order]


def _lone(field: Field, cube: Cube, kind: str, gridded: bool) -> Run:
    pointing = Pointing.of_dataset(field.dataset)
    if pointing is None or kind != "template":
        return map_run(cube, kind, Grid.about(cube.xy) if gridded else None)
    return lone_run(cube, pointing.view(field.directions, cube.xy.device), free=False)


def _stack(group: Group, cubes: list[Cube], reference: Geom) -> Stack:
    total, like, runs = group.total, cubes[0].xy, []
    log_energy = like.new_tensor(log_energies(total.axis))
    for field, cube, columns in zip(group.members, cubes, group.columns, strict=True):
        pointing = Pointing.of_dataset(field.dataset)
        assert pointing is not None
        view = pointing.view(field.directions, like.device)
        # A dataset does not say where its threshold is: take the peak of the counts.
        view.conditions[2] = log_energy[total.counts.sum(1).argmax()]
        indices = (
            torch.as_tensor(i, device=like.device) for i in (range(len(log_energy)), columns)
        )
        runs.append(PointedRun(cube, view, *indices))
    stack = Stack(runs, like.new_tensor(plane_coordinates(reference, total.directions)), log_energy)
    if (sphere := on_sphere(reference, total.directions)) is not None:
        stack.cube.sphere = like.new_tensor(sphere)
    return stack


def _acceptance(stack: Stack, kind: str) -> Acceptance:
    return Acceptance.start(
        [run.cube for run in stack.runs],
        torch.stack([run.view.conditions for run in stack.runs]),
        max(run.view.radius(run.cube) for run in stack.runs),
        kind != "template",
        min(stack.shape[0] + 1, MAX_NODES),
        safe=True,
    )
