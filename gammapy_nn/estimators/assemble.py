"""From the engine's tensors to a `SeparationResult`."""

from typing import Any

import numpy as np
from astropy.table import Table

from ..adapters.common_geometry import CommonGeometry
from ..adapters.field import Field
from ..adapters.joint import JointRuns
from ..fields.summary import ALL, Separation
from .component import Component
from .result import SeparationResult

CURVE_POINTS = 200
"""Longer loss curves are thinned to this length."""


def assemble(
    separation: Separation,
    runs: JointRuns,
    common: CommonGeometry,
    counted: list[np.ndarray],
    meta: dict[str, Any],
) -> SeparationResult:
    """Sum the cubes of ``separation`` on the ``common`` geometry.

    The table of runs has the sums over the ``counted`` pixels of each cube.
    """
    names = dict.fromkeys(key[0] for key in separation.estimates if key[2] == "spectrum")
    components = {name: _component(separation, name, common) for name in names}
    totals = [group.total for group in runs.groups]
    if any(field.known is not None for field in totals):
        components["known"] = _known(totals, common)
    table = Table({"name": [field.dataset.name for field in runs.fields]})
    table["counts"] = [field.counts.sum() for field in runs.fields]
    for name in ("source", "background"):
        table[name] = runs.totals(separation, name, counted)
    return SeparationResult(
        counts=common.map(common.add([field.counts for field in totals], "cube"), "cube"),
        components=components,
        status=separation.status,
        source_counts_interval=separation.interval,
        ts=separation.ts,
        p_value=separation.p_value,
        accepted=separation.accepted,
        one_component=separation.tests,
        members=_members(separation, common),
        runs=table,
        meta=meta,
    )


def _component(separation: Separation, name: str, common: CommonGeometry) -> Component:
    # The runs see one sky, so a source's errors add up; their backgrounds are independent.
    independent = name == "background" and len(common.pixels) > 1
    pieces: list[Any] = []
    for view in ("cube", "image", "spectrum"):
        pairs = [separation.estimates[name, r, view] for r in range(len(common.pixels))]
        values, errors = ([pair[i].cpu().numpy() for pair in pairs] for i in (0, 1))
        value = common.add(values, view)
        if independent:
            error = np.sqrt(common.add([own**2 for own in errors], view))
        else:
            error = common.add(errors, view)
        pieces += [a if view == "spectrum" else common.map(a, view) for a in (value, error)]
    pieces += map(float, separation.estimates[name, ALL, "total"])
    return Component(*pieces)


def _known(fields: list[Field], common: CommonGeometry) -> Component:
    cube = common.add([0 * f.counts if f.known is None else f.known for f in fields], "cube")
    whole, image, spectrum = common.map(cube, "cube"), common.map(cube.sum(0), "image"), cube.sum(1)
    return Component(whole, whole * 0, image, image * 0, spectrum, spectrum * 0, cube.sum(), 0.0)


def _members(separation: Separation, common: CommonGeometry) -> Table:
    members = separation.members
    best = min(member.loss for member in members)
    length = min(max(len(member.losses) for member in members), CURVE_POINTS)
    curves = [m.losses + (length - len(m.losses)) * m.losses[-1:] for m in members]
    kept = np.linspace(0, len(curves[0]) - 1, length).round().astype(int)
    table = Table(
        {
            "weight": [member.weight for member in members],
            "loss": [member.loss - best for member in members],
            "converged": [member.converged for member in members],
            "source_counts": [float(member.values["source", ALL, "total"]) for member in members],
            "loss_curve": np.array(curves)[:, kept] - best,
        }
    )
    image_shape = common.geom.to_image().data_shape
    for name in ("source", "background"):
        for view, shape in (("image", image_shape), ("spectrum", (-1,))):
            runs = range(len(common.pixels))
            sums = (
                common.add([m.values[name, r, view].cpu().numpy() for r in runs], view)
                for m in members
            )
            column = np.stack([total.reshape(shape).astype(np.float32) for total in sums])
            table.add_column(column, name=f"{name}_{view}", copy=False)
    return table
