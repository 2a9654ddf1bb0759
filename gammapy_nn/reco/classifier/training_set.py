"""The labelled, weighted matrix that every learner trains on."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TrainingSet:
    """Gammas and hadrons in one matrix.

    Attributes
    ----------
    x : array of float32, shape (n_events, n_features)
    is_gamma : array of bool
    weight : array
        From `balanced_weights`.
    fold : array of int
        From 0 to ``N_FOLDS - 1``, the same for the events of one shower.
    bin : array of int
        The bin of each event, or -1.
    labels : list of str
        The name of each feature.
    n_bins : int
    """

    x: np.ndarray
    is_gamma: np.ndarray
    weight: np.ndarray
    fold: np.ndarray
    bin: np.ndarray
    labels: list[str]
    n_bins: int = 1

    def __len__(self) -> int:
        return len(self.x)

    def loss(self, logit: np.ndarray) -> float:
        """The weighted cross-entropy of the events whose ``logit`` is not NaN."""
        known = ~np.isnan(logit)
        losses = np.logaddexp(0, np.where(self.is_gamma, -logit, logit)[known])
        return float(np.average(losses, weights=self.weight[known]))


def balanced_weights(weight: np.ndarray, is_gamma: np.ndarray, bin: np.ndarray) -> np.ndarray:
    """Weights with a mean of 1, whose sum in each bin is the same for gammas and hadrons.

    A bin counts by its events, not by its rate, so that the rare bright showers of a steep
    spectrum are learnt too. The events outside all bins form one more.
    """
    cell = 2 * (bin + 1) + is_gamma
    size = 2 * (bin.max() + 2)
    scaled = weight / np.where(is_gamma, weight[is_gamma].max(), weight[~is_gamma].max())
    counts = np.bincount(cell, minlength=size).reshape(-1, 2)
    # The harmonic mean: a bin is worth as much as its rarer class can tell.
    worth = np.maximum(2 * counts.prod(axis=1) / np.maximum(counts.sum(axis=1), 1), 1)
    balanced = scaled / np.bincount(cell, scaled, size)[cell] * worth[bin + 1]
    return balanced / balanced.mean()
