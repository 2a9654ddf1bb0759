"""Unstacked runs, fitted together and then summed by pointing."""

import copy
import logging
from dataclasses import dataclass, replace

import numpy as np
import torch
from gammapy.datasets import MapDataset
from gammapy.maps import Geom, Map

from ..adapters.common_geometry import CommonGeometry
from ..adapters.field import Field
from ..adapters.groups import psf_by_energy
from ..adapters.joint import JointRuns
from ..adapters.pointing import Pointing, run_column
from ..adapters.sky import pixel_size
from ..adapters.stacking import stack_safe
from ..fields.checks import dead_area
from ..fields.profile import RunSum, uncorrected
from ..fields.run import Cube
from ..fields.stack import Stack, alike

log = logging.getLogger(__name__)

SAME_POINTING = 0.1
"""In degrees. Runs this close to each other see the sky and the acceptance alike."""

IRREGULAR = 0.02
"""Stacked IRFs hold for a mask that is an image times an energy range. A run is summed with others
only if no more than this share of its counts lies in pixels that lack some of its energies."""


@dataclass
class PointingSum:
    """The runs of one pointing: their ``data``, and the ``response`` that gammapy folds a sky with.

    The data's pixels are these ``pixels`` of the response's map, and these ``columns`` of the map
    that covers all pointings.
    """

    data: RunSum
    response: MapDataset
    pixels: np.ndarray
    columns: np.ndarray


def sum_by_pointing(fields: list[Field]) -> tuple[Geom, list[PointingSum]]:
    """The map that covers ``fields``, and their sums with a fitted background.

    The sources in the data are searched for and fitted on the way. They keep the learned widths of
    the background's priors honest, and play no part in a fit of models.
    """
    kinds = ["template" if field.has_template() else "smooth" for field in fields]
    _check_alike(fields, kinds)
    common = CommonGeometry(fields)
    runs = JointRuns(fields, kinds, common.geom, torch.device("cpu"))
    model = runs.search(0.0).fit.model
    skies = [model.expected(run) - run.background().counts for run in model.runs]
    if not runs.stacks:
        backgrounds = [run.background().counts for run in model.runs]
        return common.geom, [
            PointingSum(
                RunSum.of(run, background, uncorrected(background, run.own), sky),
                response_of(_as_fitted(field, run.cube)),
                field.pixels,
                columns,
            )
            for field, run, background, sky, columns in zip(
                fields, model.runs, backgrounds, skies, common.pixels, strict=True
            )
        ]
    cubes = [run.cube for run in runs.stacks[0].runs]
    datasets, skies = list(map(_as_fitted, fields, cubes)), runs.stacks[0].by_run(skies[0], True)
    spectra = runs.stacks[0].spectra()
    groups = (own for some in _by_pointing(fields, cubes) for own in alike(some, spectra))
    return common.geom, [_summed(runs, numbers, datasets, skies, common) for numbers in groups]


def _summed(
    runs: JointRuns,
    numbers: list[int],
    datasets: list[MapDataset],
    skies: list[torch.Tensor],
    common: CommonGeometry,
) -> PointingSum:
    """The sum of the ``runs`` with these ``numbers``, which share a pointing and a map."""
    fields, whole, joint = [runs.fields[i] for i in numbers], runs.stacks[0], runs.backgrounds[0]
    pixels, first = np.unique(np.concatenate([f.pixels for f in fields]), return_index=True)
    members = [copy.copy(whole.runs[i]) for i in numbers]
    xy = whole.cube.xy[torch.cat([member.pixels for member in members])[first]]
    for member, field in zip(members, fields, strict=True):
        member.pixels = torch.as_tensor(np.searchsorted(pixels, field.pixels))
    directions = np.concatenate([field.directions for field in fields])[first]
    view = replace(_pointing(fields[0]).view(directions), conditions=members[0].view.conditions)
    stack, own = Stack(members, xy, whole.cube.log_energy), [datasets[i] for i in numbers]
    run, sky = joint.as_pointing(stack, numbers, view), stack.total([skies[i] for i in numbers])
    response = response_of(stack_safe(own) if own[1:] else own[0])
    columns = np.concatenate([common.pixels[i] for i in numbers])[first]
    usual = stack.total([uncorrected(member.background, member.run.own) for member in members])
    return PointingSum(RunSum.of(run, run.base, usual, sky), response, pixels, columns)


def _as_fitted(field: Field, cube: Cube) -> MapDataset:
    """The field's IRFs, safe in the bins that ``cube`` fits."""
    for note in dead_area(cube):
        log.warning("Dataset %r: %s.", field.dataset.name, note)
    dataset = response_of(field.dataset, field.dataset.name)
    dataset.counts, dataset.mask_safe = field.dataset.counts, field.to_map(cube.mask.numpy() > 0)
    return dataset


def response_of(dataset: MapDataset, name: str | None = None) -> MapDataset:
    """Its IRFs and its safe mask."""
    irfs = {key: getattr(dataset, key) for key in ("exposure", "psf", "edisp", "gti", "mask_safe")}
    return MapDataset(**irfs, name=name)


def _pointing(field: Field) -> Pointing:
    pointing = Pointing.of_dataset(field.dataset)
    assert pointing is not None
    return pointing


def _by_pointing(fields: list[Field], cubes: list[Cube]) -> list[list[int]]:
    """The numbers of the runs that can be summed."""
    alone, groups, centres = [], list[list[int]](), np.zeros((0, 3))
    for i, (field, cube) in enumerate(zip(fields, cubes, strict=True)):
        ragged = (cube.mask[cube.mask.any(1)] == 0).any(0)
        if cube.counts[:, ragged].sum() > IRREGULAR * cube.counts.sum():
            alone.append([i])
            continue
        direction = _pointing(field).direction
        near = np.flatnonzero(centres @ direction > np.cos(np.radians(SAME_POINTING)))
        same = (groups[k] for k in near if _stackable(fields[groups[k][0]].dataset, field.dataset))
        if group := next(same, None):
            group.append(i)
        else:
            groups.append([i])
            centres = np.vstack([centres, direction])
    return groups + alone


def _stackable(one: MapDataset, two: MapDataset) -> bool:
    """Whether two datasets have the same maps, and IRFs on the same grids."""
    first, second = one.geoms, two.geoms
    return type(one.edisp) is type(two.edisp) and first == second


def _check_alike(fields: list[Field], kinds: list[str]) -> None:
    """Refuse runs that cannot share an acceptance."""

    def traits(field: Field, kind: str) -> dict[str, object]:
        dataset, pointing = field.dataset, Pointing.of_dataset(field.dataset)
        exposure: Map | None = dataset.exposure
        return {
            "one has a single pointing, and the other is a stack or has none": pointing is None,
            "they come from different telescopes": pointing and pointing.instrument,
            "one has a background template, and the other has none": kind,
            "their energy bins differ": field.geom.axes[0].edges.value.tobytes(),
            "their pixels differ in size": round(pixel_size(field.geom), 6),
            "one has an exposure, and the other has none": exposure is None,
            "their bins in true energy differ": exposure
            and exposure.geom.axes[0].edges.value.tobytes(),
            "their point spread functions are given in different energies": psf_by_energy(dataset),
        }

    first = traits(fields[0], kinds[0])
    for field, kind in zip(fields[1:], kinds[1:], strict=True):
        if causes := [key for key, value in traits(field, kind).items() if value != first[key]]:
            raise ValueError(
                f"Dataset {label(field.dataset)} cannot be combined with "
                f"{label(fields[0].dataset)}: {causes[0]}. Make one NNDataset for each kind of "
                "run, and fit those jointly."
            )


def label(dataset: MapDataset) -> str:
    """Its name and, if it has one, its run."""
    ids = run_column(dataset, "OBS_ID")
    return repr(dataset.name) + (f" (run {ids[0]})" if len(ids) == 1 else "")
