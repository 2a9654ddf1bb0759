"""The most counts that a source could have and still go unseen."""

import torch

from .likelihood import TINY
from .optimiser import Fit
from .scan import Candidate, profiled_scores
from .source import Energies

SIZES = (1.0, 0.5, 0.25)
"""Widths of the trial sources, in units of the largest that is searched for. The wider a source,
the more of it the background takes in, so smaller ones set no higher limit."""

N_SIGMA = 2.0


def widest_limit(fit: Fit, energies: Energies, largest: float, free_shape: bool) -> float:
    """The highest upper limit on the counts of Gaussian sources all over the field.

    ``fit`` is of the background alone, and may have absorbed such a source: each amplitude is
    judged with all the background's freedom. ``largest`` is in pixels. If nothing predicts the
    background's shape (``free_shape``) and no pixel is known to be empty, every count may be the
    source's.
    """
    cubes = [run.cube for run in fit.model.runs]
    reaches = [(cube, cube.reach_by_pixel()) for cube in cubes]
    seen = sum(float(cube.counts[:, reach > 0].sum()) for cube, reach in reaches)
    everything = seen + N_SIGMA * (seen + 1) ** 0.5
    if free_shape and not any(cube.off is not None and cube.off.any() for cube in cubes):
        return everything
    xy = torch.cat([cube.xy[reach > 0] for cube, reach in reaches])
    middle, trials = xy.mean(0), []
    for width in (size * largest for size in SIZES):
        places = ((xy - middle) / width).round().unique(dim=0) * width + middle
        trials += [Candidate.gaussian(x, y, width) for x, y in places.tolist()]
    score, _, variance = profiled_scores(trials, fit, energies)
    variance = variance.clamp(min=TINY)
    amplitudes = score.clamp(min=0) / variance + N_SIGMA * variance**-0.5
    counts = xy.new_zeros(len(trials))
    for cube, reach in reaches:
        counts += torch.stack([trial.profile(cube.xy) @ reach for trial in trials])
    return min(float((amplitudes * counts).max()), everything)
