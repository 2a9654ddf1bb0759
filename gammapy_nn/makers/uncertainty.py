"""The background's uncertainty, as a map and as gammapy models with priors."""

import numpy as np
import torch
from gammapy.maps import Map
from gammapy.modeling.models import GaussianPrior, Models, TemplateNPredModel

from ..fields.linear import Prediction, fisher_block
from .adapt import Adapted

WIDEST = 30.0
"""Limit on a prior's width, in units of the mode's error. It keeps a minimiser well behaved."""


def error_map(adapted: Adapted, common: float, background: Map) -> Map:
    """The 1 sigma error of each bin of ``background``."""
    part, covariance, _ = _uncertainty(adapted, common, background)
    variance = part.variance(covariance)
    return adapted.field.to_map(variance.sqrt().numpy())


def mode_models(adapted: Adapted, common: float, background: Map, n_modes: int) -> Models:
    """The changes of ``background`` that the counts allow and that matter most on the sources.

    Each map is a change of 1 sigma. A fit sees the same counts again, so each prior holds only
    what was known without them.
    """
    (part, covariance, precision), field = _uncertainty(adapted, common, background), adapted.field
    emphasis = torch.as_tensor(field.mask * ((field.excluded | adapted.found) + 0.02))
    metric = fisher_block(part, part, emphasis / (part.counts + 1e-30))
    root = torch.linalg.cholesky(covariance)
    steps = root @ torch.linalg.eigh(root.T @ metric @ root)[1].flip(1)[:, :n_modes]
    known, turn = torch.linalg.eigh(steps.T @ precision @ steps)
    models, name = Models(), field.dataset.name
    for i, (step, share) in enumerate(zip((steps @ turn).T, known.tolist(), strict=True)):
        model = TemplateNPredModel(
            field.to_map(part.change(step.contiguous()).numpy() * field.mask),
            name=f"{name}-bkg-mode-{i}",
            datasets_names=[name],
            filename=f"{_file_stem(name)}-bkg-mode-{i}.fits",
        )
        norm = model.spectral_model.norm
        norm.value, norm.error = 0.0, 1.0
        norm.prior = GaussianPrior(mu=0.0, sigma=max(share, WIDEST**-2) ** -0.5)
        models.append(model)
    return models


def _file_stem(name: str) -> str:
    return "".join(c if c.isalnum() or c in "-_" else "_" for c in name)


def _uncertainty(
    adapted: Adapted, common: float, background: Map
) -> tuple[Prediction, torch.Tensor, torch.Tensor]:
    """As `Adapted.uncertainty`, about the dataset's own ``background``."""
    part, covariance, precision = adapted.uncertainty(common)
    counts = np.nan_to_num(adapted.field.flat(background), posinf=0).clip(min=0)
    return Prediction(torch.as_tensor(counts), part.blocks), covariance, precision
