"""From the pieces that the search found to the number of sources that the user asks for."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from .components import N_PARAMETERS, component_sizes, join_components, new_component
from .likelihood import poisson_residual
from .model import Model
from .optimiser import Fit, minimise
from .pruning import prune
from .run import moved
from .search import Snapshot
from .source import Source

SPLIT_TS = 20.0
"""Twice the gain in log-probability that makes two overlapping sources of one."""

SPOT, SPOT_TS = 6.0, 40.0
"""A spot this many times smaller than the emission about it, and this strong, is another source."""

MAX_SOURCES = 12


def group_sources(
    fit: Fit, n_sources: int | str, anchors: Tensor | None
) -> tuple[Fit, list[list[int]]]:
    """The fit, and for each source to report, the numbers of its pieces in the model.

    Pieces that do not touch always have their own spectra. A piece is split in two where that is
    needed to reach ``n_sources`` or, for "auto", where two displaced spectra fit better than one,
    or a bright spot lies off the middle of wide emission.
    ``anchors`` has a row (x, y, radius) for each source, and fixes their order.
    """
    if not fit.model.sources:
        return fit, []
    wanted = MAX_SOURCES if isinstance(n_sources, str) else n_sources
    while len(fit.model.sources) < wanted or _unclaimed(fit.model, anchors):
        split = _best_split(fit, anchors, forced=n_sources != "auto")
        if split is None:
            break
        fit = split
    counts, centres = _moments(fit.model)[0], _centres_on_map(fit.model)
    if anchors is None:
        leaders = centres[counts.argsort(descending=True)[:wanted]]
    else:
        leaders = anchors[:, :2]
    distance = torch.cdist(centres, leaders).cpu().numpy()
    owner = distance.argmin(1)
    pieces, leads = linear_sum_assignment(distance)
    owner[pieces] = leads
    return fit, [(owner == k).nonzero()[0].tolist() for k in range(len(leaders))]


def source_strengths(fit: Fit) -> list[float]:
    """About the test statistic of each source."""
    strengths = np.zeros(len(fit.model.sources))
    for run in fit.model.runs:
        parts = fit.model.parts(run)
        expected = fit.model.expected(run, parts)
        strengths += [float((part.counts**2 / part.take(expected)).sum()) for part in parts[1:]]
    return strengths.tolist()


def _moments(model: Model) -> tuple[Tensor, Tensor, Tensor]:
    """Counts, centroid and r.m.s. radius of each piece."""
    sums = model.runs[0].base.new_zeros(len(model.sources), 4)
    for run in model.runs:
        for k, part in enumerate(model.parts(run)[1:]):
            xy = run.cube.flat(model.sources[k].axes)[part.where]
            sums[k] += part.counts.sum(0) @ torch.column_stack([xy[:, 0] ** 0, xy, (xy**2).sum(1)])
    counts = sums[:, 0] + 1e-30
    centres = sums[:, 1:3] / counts[:, None]
    return counts, centres, (sums[:, 3] / counts - (centres**2).sum(1)).clamp(min=0.25).sqrt()


def _centres_on_map(model: Model) -> Tensor:
    cubes, centres = [run.cube for run in model.runs], _moments(model)[1]
    pairs = zip(centres.tolist(), model.sources, strict=True)
    return centres.new_tensor([moved(cubes, x, y, s.axes, None) for (x, y), s in pairs])


def _unclaimed(model: Model, anchors: Tensor | None) -> list[Tensor]:
    """The anchors that hold the centroid of no piece, while there is room for more pieces."""
    if anchors is None or len(model.sources) >= 2 * len(anchors):
        return []
    distance = torch.cdist(anchors[:, :2], _centres_on_map(model)).amin(1)
    return list(anchors[distance > anchors[:, 2]])


def _best_split(fit: Fit, anchors: Tensor | None, forced: bool) -> Fit | None:
    start, best = Snapshot(fit), None
    for sources, (i, k) in list(_splits(fit.model, anchors)):
        trial = minimise(replace(fit.model, sources=sources), 30, tolerance=0.2)
        _, centres, sizes = _moments(trial.model)
        # Two spectra about one centre are what a point spread function gives any one source.
        small, large = sorted(sizes[[i, k]].tolist())
        apart = (centres[i] - centres[k]).norm() > max(min(0.3 * large, 3 * small), 0.5)
        spot = sizes[i] > SPOT * sizes[k] and source_strengths(trial)[k] > SPOT_TS
        significant = apart and (spot or 2 * (fit.objective - trial.objective) > SPLIT_TS)
        if (forced or significant) and (best is None or trial.log_evidence > best.fit.log_evidence):
            best = Snapshot(trial)
        start.restore()
    if best is None:
        return None
    if forced:
        return best.restore()
    pruned = prune(best.restore())
    if len(pruned.model.sources) > len(fit.model.sources):
        return pruned
    start.restore()
    return None


def _splits(model: Model, anchors: Tensor | None) -> Iterator[tuple[list[Source], tuple[int, int]]]:
    """Starting points with one more piece, and the numbers of the two pieces that are new."""
    n = len(model.sources)

    def with_pair(i: int, one: Source, two: Source) -> tuple[list[Source], tuple[int, int]]:
        others = [source.plain() for source in model.sources]
        return [*others[:i], one, *others[i + 1 :], two], (i, n)

    for x, y, radius in (anchor.tolist() for anchor in _unclaimed(model, anchors)):
        first = model.sources[0]
        x, y = moved([run.cube for run in model.runs], x, y, None, first.axes)
        counts = 0.2 * float(first.components.value[::N_PARAMETERS].exp().sum())
        component = new_component(counts, x, y, max(0.7 * radius, 1.0), 0.0, first.components.value)
        yield with_pair(0, first.plain(), first.plain(component))
    for i, source in enumerate(model.sources):
        order = source.components.value[::N_PARAMETERS].argsort(descending=True).tolist()
        spots = (
            (SPOT * component_sizes(source.components) < _moments(model)[2][i])
            .nonzero()[:, 0]
            .tolist()
        )
        brightest = order[: 0 if len(order) == 1 else 1 if len(order) == 2 else 4]
        for k in dict.fromkeys(brightest + spots * (len(order) > 1)):
            rest = join_components([source.components], [j for j in order if j != k])
            yield with_pair(
                i, source.plain(rest), source.plain(join_components([source.components], [k]))
            )
        yield with_pair(i, *_halves(model, i))


def _halves(model: Model, i: int) -> tuple[Source, Source]:
    """Piece ``i`` as a hard and a soft component, displaced along its gradient in hardness."""
    source, (_, centres, sizes) = model.sources[i], _moments(model)
    dipole = torch.zeros_like(centres[i])
    for run in model.runs:
        cube, parts = run.cube, model.parts(run)
        residual = poisson_residual(cube.counts, model.expected(run, parts), cube.mask)
        part, t = parts[i + 1], source.energies.t[source.energies.index(cube)]
        dipole += (
            t
            @ (part.take(residual) * part.counts)
            @ (cube.flat(source.axes)[part.where] - centres[i])
        )
    shift = 0.4 * sizes[i] * dipole / (dipole.norm() + 1e-30)
    counts = 0.5 * float(source.components.value[::N_PARAMETERS].exp().sum())
    halves = []
    for sign in (1, -1):
        x, y = (centres[i] + sign * shift).tolist()
        half = source.plain(new_component(counts, x, y, 0.85 * float(sizes[i]), 0.0, shift))
        half.spectrum.value = half.spectrum.value.clone()
        half.spectrum.value[1] += 0.25 * sign
        halves.append(half)
    return halves[0], halves[1]
