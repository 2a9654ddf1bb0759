"""From the engine's tensors to a `SeparationResult`."""

from typing import Any

import numpy as np
from astropy.table import Table

from ..adapters.canvas import Canvas
from ..adapters.field import Field
from ..fields.summary import ALL, Separation
from .result import Component, SeparationResult

CURVE_POINTS = 200
"""Longer loss curves are thinned to this length."""


def assemble(
    separation: Separation, fields: list[Field], canvas: Canvas, meta: dict[str, Any]
) -> SeparationResult:
    """Sum the runs of ``separation`` on the ``canvas``."""
    names = dict.fromkeys(key[0] for key in separation.estimates if key[2] == "spectrum")
    runs = Table(
        {"name": [f.dataset.name for f in fields], "counts": [f.counts.sum() for f in fields]}
    )
    for name in ("source", "background"):
        runs[name] = [
            float(separation.estimates[name, r, "image"][0].sum()) for r in range(len(fields))
        ]
    return SeparationResult(
        counts=canvas.map(canvas.add([field.counts for field in fields], "cube"), "cube"),
        components={name: _component(separation, name, canvas) for name in names},
        source_counts_interval=separation.interval,
        ts=separation.ts,
        p_value=separation.p_value,
        accepted=separation.accepted,
        one_component=separation.tests,
        members=_members(separation, canvas),
        runs=runs,
        meta=meta,
    )


def source_and_rest(separation: Separation, name: str, run: int) -> np.ndarray:
    """Cubes of the component ``name``, of the other sources and of the background in a run."""
    own, sources, background = (
        separation.estimates[key, run, "cube"][0].cpu().numpy()
        for key in (name, "source", "background")
    )
    return np.stack([own, (sources - own).clip(min=0), background])


def _component(separation: Separation, name: str, canvas: Canvas) -> Component:
    # The runs see one sky, so a source's errors add up; their backgrounds are independent.
    power = 2 if name == "background" else 1
    pieces: list[Any] = []
    for view in ("cube", "image", "spectrum"):
        pairs = [separation.estimates[name, r, view] for r in range(len(canvas.pixels))]
        value = canvas.add([pair[0].cpu().numpy() for pair in pairs], view)
        error = canvas.add([pair[1].cpu().numpy() ** power for pair in pairs], view) ** (1 / power)
        pieces += [a if view == "spectrum" else canvas.map(a, view) for a in (value, error)]
    pieces += map(float, separation.estimates[name, ALL, "total"])
    return Component(*pieces)


def _members(separation: Separation, canvas: Canvas) -> Table:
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
    image_shape = canvas.geom.to_image().data_shape
    for name in ("source", "background"):
        for view, shape in (("image", image_shape), ("spectrum", (-1,))):
            runs = range(len(canvas.pixels))
            sums = [
                canvas.add([m.values[name, r, view].cpu().numpy() for r in runs], view)
                for m in members
            ]
            table[f"{name}_{view}"] = np.array([total.reshape(shape) for total in sums], np.float32)
    return table
