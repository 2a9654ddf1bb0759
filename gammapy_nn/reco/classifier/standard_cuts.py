"""Rectangular cuts, optimised for the Q factor in each bin."""

from itertools import combinations

import numpy as np

from ..cuts import SEARCH_MARGIN
from ..metrics.roc import area, cuts_keeping
from ..metrics.scores import Scores
from ..statistics import effective_counts
from .settings import StandardCutSettings
from .training_set import TrainingSet

N_STEPS, N_LOOSE = 44, 16  # candidate cuts on each feature
MAX_FEATURES = 40


def optimize_cuts(data: TrainingSet, settings: StandardCutSettings) -> dict[str, np.ndarray]:
    """For each bin and feature a ``cut``, and a ``slope`` that is positive for a lower limit.

    A bin with too few events has NaN.
    """
    n_features = data.x.shape[1]
    if n_features > MAX_FEATURES:
        raise ValueError(f"Standard cuts take at most {MAX_FEATURES} features, not {n_features}")
    cut, slope = np.full((2, data.n_bins, n_features), np.nan)
    for index in np.unique(data.bin[data.bin >= 0]):
        rows = data.bin == index
        x, is_gamma, weight = data.x[rows].astype(float), data.is_gamma[rows], data.weight[rows]
        if is_gamma.all() or not is_gamma.any():
            continue
        samples = [Scores(column, weight, np.arange(len(x))) for column in x.T]
        sign = np.array([1 if area(s[is_gamma], s[~is_gamma])[0] >= 0.5 else -1 for s in samples])
        limits = _search(x * sign, is_gamma, weight, settings)
        if limits is not None:
            spread = np.subtract(*np.quantile(x, [0.9, 0.1], axis=0))
            cut[index], slope[index] = limits * sign, 4 * sign / np.where(spread > 0, spread, 1)
    if np.isnan(cut).all():
        raise ValueError(
            f"No bin has gammas and the {SEARCH_MARGIN * settings.min_hadrons:g} hadrons that "
            "a cut needs. Add events or widen the bins."
        )
    return {"cut": cut, "slope": slope}


def cut_margin(x: np.ndarray, cut: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """How far each event is inside its closest cut: negative if it fails any."""
    return np.arcsinh(np.minimum(((x - cut) * slope).min(axis=1), 1e3))


def _candidates(sample: Scores, is_gamma: np.ndarray, settings: StandardCutSettings) -> np.ndarray:
    """Lower limits that cost gammas, and looser ones for bins where those leave too few hadrons."""
    shares = 1 - (1 - settings.gamma_efficiency) * np.linspace(0, 1, N_STEPS) ** 1.5
    tight = cuts_keeping(sample[is_gamma], shares)
    below = sample[sample.score < tight[0]]
    loose = cuts_keeping(below, np.geomspace(0.01, 0.7, N_LOOSE)) if len(below) else tight
    return np.unique(np.concatenate([[-np.inf], loose, tight]))


def _search(
    x: np.ndarray, is_gamma: np.ndarray, weight: np.ndarray, settings: StandardCutSettings
) -> np.ndarray | None:
    """Lower limits with the best Q: exhaustive for up to three features, else pair by pair."""
    grids = [_candidates(Scores(c, weight, np.arange(len(c))), is_gamma, settings) for c in x.T]
    # An event passes the candidates up to its level.
    levels = np.stack([np.searchsorted(g, c, "right") - 1 for g, c in zip(grids, x.T, strict=True)])
    floor = settings.gamma_efficiency * weight[is_gamma].sum() * (1 - 1e-9)
    terms = weight * is_gamma, weight * ~is_gamma, weight**2 * ~is_gamma
    blocks = list(combinations(range(len(grids)), len(grids) if len(grids) <= 3 else 2))
    chosen, best = np.zeros(len(grids), int), 0.0
    for _ in range(5 if len(blocks) > 1 else 1):
        before = best
        for block in map(list, blocks):
            held = chosen.copy()
            held[block] = 0
            alive = (levels >= held[:, None]).all(axis=0)
            shape = [len(grids[j]) for j in block]
            cell = np.ravel_multi_index(tuple(levels[block][:, alive]), shape)
            signal, left, squares = (_tail_sums(cell, term[alive], shape) for term in terms)
            enough = effective_counts(left, squares) >= SEARCH_MARGIN * settings.min_hadrons
            q = np.divide(signal, np.sqrt(left), np.zeros(shape), where=enough & (signal >= floor))
            if q.max() > best:
                chosen[block], best = np.unravel_index(q.argmax(), shape), q.max()
        if best == before:
            break
    return np.array([g[i] for g, i in zip(grids, chosen, strict=True)]) if best > 0 else None


def _tail_sums(cell: np.ndarray, weight: np.ndarray, shape: list[int]) -> np.ndarray:
    sums = np.flip(np.bincount(cell, weight, int(np.prod(shape))).reshape(shape))
    for axis in range(len(shape)):
        sums = sums.cumsum(axis)
    return np.flip(sums)
