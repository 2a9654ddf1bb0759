"""Datasets as the engine's runs: one sky, a background for each, an acceptance in common."""

from dataclasses import dataclass

import numpy as np
import torch
from gammapy.datasets import MapDataset
from gammapy.irf import EDispKernel, EDispMap
from gammapy.maps import Geom
from gammapy.modeling.models import PowerLawSpectralModel

from ..fields.acceptance import Acceptance, View, pointed_run
from ..fields.background import field_run
from ..fields.linear import Term
from ..fields.run import Cube, Run
from .field import Field
from .sky import offsets, sky_coord, tangent_axes, unit_vectors

TYPICAL_INDEX = 2.5
"""Of the power law that the response is folded for. The fitted spectrum multiplies it."""


@dataclass
class RunBuilder:
    """Builds the runs of each member. ``kinds`` are "template", "smooth" or "flat"."""

    fields: list[Field]
    cubes: list[Cube]
    kinds: list[str]

    def __call__(
        self, rng: np.random.Generator, stretch: float, like: list[Run] | None
    ) -> list[Run]:
        pointings = [_pointing(field.dataset) for field in self.fields]
        if (
            len(self.cubes) > 1
            and "flat" not in self.kinds
            and all(p is not None for p in pointings)
        ):
            if like is not None:
                return _copies(like)
            return self._pointed_runs(pointings)
        starts = like or len(self.cubes) * [None]
        return [
            field_run(cube, kind, rng, stretch, start)
            for cube, kind, start in zip(self.cubes, self.kinds, starts, strict=True)
        ]

    def _pointed_runs(self, pointings: list) -> list[Run]:
        """Runs of one instrument share an acceptance, which moves with the pointing."""
        views = []
        for field, cube, pointing in zip(self.fields, self.cubes, pointings, strict=True):
            fov = cube.xy.new_tensor(offsets(field.directions, tangent_axes(pointing)))
            views.append(View(fov, fov.new_full((2,), torch.nan)))
        names = [(_instrument(f.dataset), k) for f, k in zip(self.fields, self.kinds, strict=True)]
        acceptances = {}
        for name in dict.fromkeys(names):
            own = [i for i, other in enumerate(names) if other == name]
            radius = max(field_radius(self.cubes[i], views[i]) for i in own)
            cubes, seen = [self.cubes[i] for i in own], [views[i] for i in own]
            acceptances[name] = Acceptance.start(cubes, seen, radius, name[1] != "template")
        runs = []
        for cube, view, name in zip(self.cubes, views, names, strict=True):
            mine = acceptances[name]
            run = pointed_run(cube, view, mine.radius, mine.scatter, name[1] != "template")
            for acceptance in acceptances.values():
                shape = acceptance.layers(cube.log_energy, view)[1]
                run.shared.append(
                    Term(shape.weights, shape.planes * (acceptance is mine), shape.pixels)
                )
            runs.append(run)
        return runs


def field_radius(cube: Cube, view: View) -> float:
    """The offset in degrees that holds nearly all of a cube's counts."""
    offset, order = view.fov.norm(dim=1).sort()
    counts = cube.counts.sum(0)[order].cumsum(0)
    return max(float(offset[counts >= 0.98 * counts[-1]][0]), 1e-3)


def folded_response(field: Field, reference: Geom) -> np.ndarray | None:
    """Counts from a typical spectrum and uniform brightness; None without exposure."""
    dataset = field.dataset
    exposure = dataset.exposure
    if exposure is None or field.axis is None or "energy_true" not in exposure.geom.axes.names:
        return None
    if exposure.geom.to_image() != field.geom.to_image():
        return None
    edges = exposure.geom.axes["energy_true"].edges
    flux = PowerLawSpectralModel(index=TYPICAL_INDEX).integral(edges[:-1], edges[1:])
    counts = (flux * exposure.unit).to_value("")[:, None] * np.nan_to_num(field.flat(exposure))
    area = (field.geom.pixel_scales.prod() / reference.pixel_scales.prod()).to_value("")
    return np.maximum(dispersion_matrix(field).T @ counts * area, 0)


def dispersion_matrix(field: Field) -> np.ndarray:
    """Energy dispersion (true, reconstructed) where the field has most counts."""
    edisp = field.dataset.edisp
    if edisp is None:
        true_axis = field.dataset.exposure.geom.axes["energy_true"]
        return EDispKernel.from_diagonal_response(true_axis, field.axis).pdf_matrix
    centre = sky_coord(field.counts.sum(0) @ field.directions)
    axis = {"energy_axis": field.axis} if type(edisp) is EDispMap else {}
    return np.nan_to_num(edisp.get_edisp_kernel(position=centre, **axis).pdf_matrix)


def _copies(runs: list[Run]) -> list[Run]:
    """The same networks with independent weights, shared and tied as before."""
    weights = {term.weights: term.weights.copy() for run in runs for term in run.own + run.shared}
    priors = {old.prior: new.prior for old, new in weights.items()}
    for old, new in weights.items():
        new.prior = priors[old.prior]

    def copy(terms: list[Term]) -> list[Term]:
        return [Term(weights[term.weights], term.planes, term.pixels) for term in terms]

    return [Run(run.cube, run.base, copy(run.own), copy(run.shared)) for run in runs]


def _pointing(dataset: MapDataset) -> np.ndarray | None:
    """Direction of the pointing, for a dataset of one run that records it."""
    table = dataset.meta_table
    if (
        table is None
        or not {"RA_PNT", "DEC_PNT"} <= set(table.colnames)
        or table["RA_PNT"].size != 1
    ):
        return None
    vector = unit_vectors(np.ravel(table["RA_PNT"])[0], np.ravel(table["DEC_PNT"])[0])
    return vector if np.isfinite(vector).all() else None


def _instrument(dataset: MapDataset) -> str:
    table = dataset.meta_table
    return str(np.ravel(table["TELESCOP"])[0]) if "TELESCOP" in table.colnames else ""
