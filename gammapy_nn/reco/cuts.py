"""Cuts on the gamma score, one for each bin."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import numpy as np
from astropy.table import Table
from numpy.typing import ArrayLike

from .binning import Binning
from .columns import event_weights, values
from .metrics.roc import cuts_keeping
from .metrics.scores import Scores
from .splits import shower_ids
from .statistics import effective_counts

#: A cut is at the best Q factor that keeps a share of the gammas, or at just that share.
Rule = Literal["best-q", "efficiency"]

#: A search for the best Q keeps this many times the hadrons that a Q factor needs, so that
#: other events still have enough when they fluctuate down.
SEARCH_MARGIN = 2


class ScoreCuts:
    """A lower limit on the score in each bin.

    Parameters
    ----------
    cuts : float or array-like
        One for all bins, or one for each. NaN lets no event of its bin pass.
    binning : `Binning` or dict, optional
        Default is one bin.

    References
    ----------
    *HAWC Performance Enhanced by Machine Learning in Gamma-Hadron Separation*.

    Examples
    --------
    >>> from astropy.table import Table
    >>> from gammapy_nn.reco.classifier import ScoreCuts
    >>> cuts = ScoreCuts([0.9, 0.5], {"f_hit": [0.1, 0.3, 1]})
    >>> cuts.passes(Table({"f_hit": [0.2, 0.6], "gh_score": [0.7, 0.7]})).tolist()
    [False, True]
    """

    def __init__(self, cuts: ArrayLike, binning: Binning | Mapping[str, Any] | None = None) -> None:
        self.binning = Binning(binning)
        self.cuts = self.binning.per_bin(cuts, "cuts")

    def __repr__(self) -> str:
        return f"ScoreCuts({self.cuts.tolist()}, {self.binning})"

    @classmethod
    def optimize(
        cls,
        gammas: Table,
        hadrons: Table,
        binning: Binning | Mapping[str, Any] | None = None,
        rule: str = "best-q",
        gamma_efficiency: ArrayLike = 0.5,
        min_hadrons: float = 10,
        score: str = "gh_score",
    ) -> Self:
        """Choose the cuts. Their efficiencies on these same events are too good to quote.

        The parameters are those of `ClassifierEvaluation`. A bin with too few events gets NaN.
        """
        binning = Binning(binning)
        shares = checked_rule(rule, gamma_efficiency, min_hadrons, binning)
        signal, gamma_rows = binned_sample("gammas", gammas, binning, score)
        background, hadron_rows = binned_sample("hadrons", hadrons, binning, score)
        cuts = [
            choose_cut(signal[g], background[h], rule, share, min_hadrons)
            for g, h, share in zip(gamma_rows, hadron_rows, shares, strict=True)
        ]
        return cls(cuts, binning)

    def passes(self, events: Table, score: str = "gh_score") -> np.ndarray:
        """Whether each event has ``score >= cut``. False outside the bins and for NaN."""
        return values(events, score) >= self.binning.per_event(self.cuts, events)

    def to_table(self) -> Table:
        """The bins and their ``cut``."""
        table = self.binning.to_table()
        table["cut"] = self.cuts
        return table


def checked_rule(
    rule: str, gamma_efficiency: ArrayLike, min_hadrons: float, binning: Binning
) -> np.ndarray:
    """The gamma efficiency of each bin, once the settings of a cut search are checked."""
    if rule not in get_args(Rule):
        raise ValueError(f"Unknown rule {rule!r}: use {' or '.join(map(repr, get_args(Rule)))}")
    if not 1 <= min_hadrons < np.inf:
        raise ValueError(f"min_hadrons must be at least 1, not {min_hadrons}")
    shares = binning.per_bin(gamma_efficiency, "gamma_efficiency")
    if np.any((shares < 0) | (shares > 1)):
        raise ValueError(f"gamma_efficiency is a fraction from 0 to 1, not {gamma_efficiency!s}")
    return shares


def binned_sample(
    name: str, events: Table, binning: Binning, score: str
) -> tuple[Scores, list[np.ndarray]]:
    """All events, and which of them lie in each bin. Those without a score lie in none."""
    scores, weights = values(events, score), event_weights(events)
    known = ~np.isnan(scores)
    Scores.from_arrays(name, scores, weights)  # refuses a table with no score at all
    sample = Scores.from_arrays(name, np.where(known, scores, -np.inf), weights, shower_ids(events))
    return sample, binning.rows(np.where(known, binning.index(events), -1))


def choose_cut(
    gammas: Scores, hadrons: Scores, rule: str, efficiency: float, min_hadrons: float
) -> float:
    """The cut that keeps ``efficiency`` of the gammas, or the best Q among those and looser."""
    if gammas.weight.sum() == 0 or np.isnan(efficiency):
        return np.nan
    tightest = cuts_keeping(gammas, efficiency)[0]
    if rule == "efficiency":
        return tightest
    cuts = np.unique(np.append(gammas.score, hadrons.score))
    cuts = cuts[cuts <= tightest]
    left = hadrons.above(cuts)
    allowed = effective_counts(left, hadrons.above(cuts, 2)) >= SEARCH_MARGIN * min_hadrons
    if not allowed.any():
        return np.nan
    return cuts[allowed][np.argmax(gammas.above(cuts[allowed]) / np.sqrt(left[allowed]))]
