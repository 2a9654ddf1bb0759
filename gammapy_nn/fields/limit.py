"""The most counts that a source could have and still go unseen."""

import torch

from .optimiser import Fit
from .scan import Candidate, Filter, Scanner

SIZES = (1.4, 0.85, 0.5, 0.25)
"""Widths of the trial sources, in units of the field's radius. The wider a source, the more of it
the background takes in, so smaller ones set no higher limit."""

N_SIGMA = 2.0


def widest_limit(fit: Fit, scanner: Scanner, free_shape: bool) -> float:
    """The highest upper limit on the counts of Gaussian sources all over the field.

    ``fit`` is of the background alone, and may have absorbed such a source: each amplitude is
    judged with all the background's freedom. If nothing predicts the background's shape
    (``free_shape``) and no pixel is known to be empty, every count may be the source's.
    """
    cubes = [run.cube for run in fit.model.runs]
    responses = [(cube, cube.response_by_pixel()) for cube in cubes]
    seen = sum(float(cube.counts[:, response > 0].sum()) for cube, response in responses)
    everything = seen + N_SIGMA * (seen + 1) ** 0.5
    if free_shape and not any(cube.off is not None and cube.off.any() for cube in cubes):
        return everything
    xy = torch.cat([cube.xy[response > 0] for cube, response in responses])
    middle, trials = xy.mean(0), []
    for width in (size * scanner.radius for size in SIZES):
        places = ((xy - middle) / width).round().unique(dim=0) * width + middle
        trials += [Candidate(x, y, Filter(width)) for x, y in places.tolist()]
    score, _, variance = scanner.profiled_scores(trials, fit)
    amplitudes = score.clamp(min=0) / variance + N_SIGMA * variance**-0.5
    counts = xy.new_zeros(len(trials))
    for cube, response in responses:
        counts += torch.stack([trial.profile(cube.xy) @ response for trial in trials])
    return min(float((amplitudes * counts).max()), everything)
