"""The most counts that a source could have and still go unseen."""

import torch
from torch import Tensor

from .components import N_PARAMETERS, component_sizes
from .filters import Candidate, Filter
from .optimiser import Fit
from .scan import Scanner

SIZES = (1.4, 0.85, 0.5, 0.25)
"""Widths of the trial sources, in units of the field's radius. The wider a source, the more of it
the background takes in, so smaller ones set no higher limit."""

HALO, LARGEST_HALO = 3.0, 0.5
"""Size of a halo about a source: over that of the source, and at most over the field's radius."""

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
    return min(float(_limits(trials, fit, scanner).max()), everything)


def halo_limit(fit: Fit, scanner: Scanner) -> float:
    """The upper limit on the counts in halos about the sources of ``fit``.

    The core of a source can stand out while the background takes in the rest.
    """
    trials = []
    for source in fit.model.sources:
        rows = source.components.value.view(-1, N_PARAMETERS)
        brightest = int(rows[:, 0].argmax())
        size = float(component_sizes(source.components)[brightest])
        if (width := min(HALO * size, LARGEST_HALO * scanner.radius)) > 1.5 * size:
            x, y = rows[brightest, 1:3].tolist()
            trials.append(Candidate(x, y, Filter(width), axes=source.axes))
    return float(_limits(trials, fit, scanner).norm()) if trials else 0.0


def _limits(trials: list[Candidate], fit: Fit, scanner: Scanner) -> Tensor:
    """On the counts of each trial."""
    score, _, variance = scanner.profiled_scores(trials, fit)
    counts = score.new_zeros(len(trials))
    for cube in (run.cube for run in fit.model.runs):
        response = cube.response_by_pixel()
        counts += torch.stack([trial.profile(cube.flat(trial.axes)) @ response for trial in trials])
    return counts * (score.clamp(min=0) / variance + N_SIGMA * variance**-0.5)
