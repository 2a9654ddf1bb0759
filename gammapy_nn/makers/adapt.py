"""The background of one field: a template or a learned acceptance, adapted to its counts."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..adapters.energy_bins import log_edges
from ..adapters.exclusion import Exclusion, excluded, excluded_bins
from ..adapters.field import Field
from ..adapters.pointing import Pointing
from ..estimators.joint import field_radius
from ..fields.acceptance import pointed_run, scatter_prior
from ..fields.background import field_run
from ..fields.coarse import cell_positions, coarsened
from ..fields.footprint import source_footprint
from ..fields.merging import N_CELLS
from ..fields.model import Model
from ..fields.optimiser import Fit, minimise
from ..fields.posterior import Curvature, Posterior
from ..fields.run import Cube, Run
from ..fields.weights import Prior
from .field_of_view import MIN_COUNTS, CannotModel
from .learned import Learned

MIN_RADIUS = 1.5
"""Of a field of view, in degrees. A small map must not make the correction finer."""

SEARCH_CELLS = 1600
"""A search merges pixels for as long as this many remain."""
NO_TEMPLATE = 20.0
"""How much more the radial fall may vary when nothing predicts it."""


@dataclass
class Adapted:
    """A fitted background. ``run`` has all pixels of ``field``, and ``fit`` its coarser cells.

    ``hidden`` marks the bins that were left out, and ``found`` the pixels that a search chose.
    ``usual`` is the prior width of each weight before any data were seen.
    """

    field: Field
    run: Run
    fit: Fit
    hidden: np.ndarray
    found: np.ndarray
    usual: Tensor

    def uncertainty(self, common: float) -> tuple[Posterior, Tensor]:
        """The posterior of the weights, and the precision of their prior.

        What the runs of a stack have in common escapes each single fit. So the prior's variance
        is widened by ``common`` times the usual one.
        """
        widths = torch.cat([weights.width for weights in self.fit.model.weights])
        precision = 1 / (widths**2 + common * self.usual**2)
        return Posterior(Curvature.of(self.fit.model), precision), precision


@dataclass
class Adapter:
    """Fits backgrounds. With ``exclusion`` None, it searches each field for sources first."""

    exclusion: Exclusion
    learned: Learned | None
    seed: int

    def adapt(
        self,
        field: Field,
        pointing: Pointing | None,
        acceptance: Learned | None,
        known: np.ndarray | None = None,
        hidden: np.ndarray | None = None,
        shared: float = 0.0,
    ) -> Adapted:
        """Fit ``field``, beside the ``known`` counts and without the ``hidden`` pixels.

        Its template is ``field.dataset.background``, if it has one, and the ``acceptance``.
        Their error may be one that many runs share: ``shared`` times the usual variance of the
        run's correction is added to its prior, so that the fit leans less on them.
        """
        found = excluded(self.learned and self.learned.sources, field.directions)
        given = found | excluded_bins(self.exclusion, field.directions, field.axis)
        hidden = given if hidden is None else given | hidden
        templated = field.has_template() and not (acceptance and acceptance.outright)
        _check(field, hidden, templated)
        cube, learn = starting_cube(field, pointing, acceptance)
        cube.known = None if known is None else torch.as_tensor(known)

        def build(without: np.ndarray) -> Run:
            part = cube.without(torch.as_tensor(without))
            if pointing is None:
                kind = "smooth" if learn else "template"
                return field_run(part, kind, np.random.default_rng(self.seed))
            view = pointing.view(field.directions)
            if acceptance:
                return pointed_run(
                    part, view, acceptance.radius, acceptance.acceptance().scatter, False
                )
            scatter = scatter_prior(cube.xy, 1.0, NO_TEMPLATE if learn else 1.0)
            return pointed_run(
                part, view, max(field_radius(part, view), MIN_RADIUS), scatter, learn
            )

        if self.exclusion is None:
            coarse, side = coarsened(build(given), SEARCH_CELLS)
            found = found | source_footprint(coarse, cell_positions(cube.xy, side))
            hidden = hidden | found
            _check(field, hidden, templated)
        run = build(hidden)
        usual = [term.weights.width for term in run.own]
        if pointing is not None:
            usual[1] = scatter_prior(cube.xy, 0.5).width[run.own[1].weights.group]
        for term in run.own:
            term.weights.prior.release(restart=False)
        fit = minimise(Model([coarsened(run, N_CELLS)[0]]), tolerance=0.1)
        if shared:
            for weights, width in zip(fit.model.weights, usual, strict=True):
                weights.prior = Prior.fixed((weights.width**2 + shared * width**2).sqrt())
                weights.group = torch.arange(len(weights))
            fit = minimise(fit.model, tolerance=0.1, tune=False)
        return Adapted(field, run, fit, hidden, found, torch.cat(usual))


def starting_cube(
    field: Field, pointing: Pointing | None, acceptance: Learned | None
) -> tuple[Cube, bool]:
    """The cube with what is expected before the fit, and whether that is next to nothing."""
    outright = acceptance is not None and acceptance.outright
    learn = outright or not field.has_template()
    kind = "template" if not learn else "smooth" if pointing is None else "flat"
    cube = field.cube(field.geom, kind)
    assert cube.template is not None
    if kind == "flat":
        cube.template = cube.template * torch.as_tensor(field.solid_angles())
    if acceptance is None or pointing is None:
        return cube, learn
    edges = torch.as_tensor(log_edges(field.axis))
    factor = acceptance.acceptance().in_bins(edges, pointing.view(field.directions), outright)
    return replace(cube, template=cube.template * factor), False


def _check(field: Field, hidden: np.ndarray, templated: bool) -> None:
    free = field.mask & ~hidden
    if not field.mask.any():
        raise CannotModel("its mask leaves no bin to fit")
    if not free.any():
        raise CannotModel("the whole field is excluded")
    if (total := field.counts[free].sum()) < MIN_COUNTS:
        raise CannotModel(f"it has only {total:.0f} counts outside the excluded regions")
    if not templated and (unseen := np.flatnonzero(hidden.all(1) & field.mask.any(1))).size:
        low, high = field.geom.axes[0].edges[[unseen[0], unseen[0] + 1]]
        raise CannotModel(
            f"the whole field is excluded from {low:.3g} to {high:.3g}, and no template tells "
            "the background there"
        )
