"""An observation's background response, projected on a map."""

import numpy as np
from gammapy.data import Observation
from gammapy.irf import IRF
from gammapy.maps import Geom, Map, MapAxis

from ..adapters.energy_bins import log_edges
from .map import QuickMapDatasetMaker

WIDE_BIN, FINE_BIN = 0.51, 0.17
"""In decades. gammapy takes the rate as a power law between the edges of an energy bin. That
distorts the field by 1% at four bins a decade, and by several percent in wide bins. One run's own
correction takes up the first, but an acceptance that was learned in fine bins does not."""

SAME_LEVEL, SAME_SHAPE = 0.2, 0.04
"""Projections of one response differ by less than these shares, whatever their other options."""


def has_template(observation: Observation) -> bool:
    """Whether the observation comes with a background response."""
    return "bkg" in observation.available_irfs


def project_template(geom: Geom, observation: Observation) -> Map | None:
    """The observation's background response on ``geom``, summed from fine bins, if it has one."""
    if not has_template(observation):
        return None
    parts = fine_bins(geom)
    if (parts == 1).all() or not isinstance(observation.bkg, IRF):
        return _project(geom, observation)
    steps = np.concatenate([[0], np.repeat(1 / parts, parts).cumsum()])
    edges = np.interp(steps, np.arange(len(parts) + 1), log_edges(geom.axes[0]))
    axis = MapAxis.from_energy_edges(np.exp(edges), unit="TeV")
    fine = np.nan_to_num(_project(geom.to_image().to_cube([axis]), observation).data, posinf=0)
    return Map.from_geom(geom, data=np.add.reduceat(fine, parts.cumsum() - parts))


def refine_template(template: Map, observation: Observation, widest: float) -> Map:
    """``template``; or, if that is the observation's own from energy bins wider than ``widest``
    decades, `project_template`."""
    decades = _decades(template.geom).max() / template.meta.get("oversampling", 1)
    if decades <= widest or not has_template(observation):
        return template
    fine = project_template(template.geom, observation)
    assert fine is not None
    is_own = same_template(template.data, fine.data) or same_template(
        template.data, _project(template.geom, observation).data
    )
    return fine if is_own else template


def same_template(one: np.ndarray, two: np.ndarray) -> bool:
    """Whether two arrays of expected counts are projections of one response."""
    one, two = (np.nan_to_num(values, posinf=0) for values in (one, two))
    level = one.sum() / (two.sum() + 1e-300)
    shape = np.abs(one - level * two).sum()
    return bool(abs(level - 1) < SAME_LEVEL and shape < SAME_SHAPE * one.sum())


def fine_bins(geom: Geom) -> np.ndarray:
    """Into how many fine bins each energy bin is divided."""
    return np.ceil(_decades(geom) / FINE_BIN).astype(int)


def _decades(geom: Geom) -> np.ndarray:
    return np.diff(log_edges(geom.axes[0])) / np.log(10)


def _project(geom: Geom, observation: Observation) -> Map:
    with np.errstate(over="ignore"):  # gammapy extrapolates beyond the response, then drops that
        return QuickMapDatasetMaker().make_background(geom, observation)
