"""Boosted trees, and predictions for events that a model has not seen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .splits import out_of_fold
from .statistics import ONE_SIGMA, weighted_quantile
from .trees import Trees, thread_count

_MAX_ROUNDS, _LEARNING_RATE = 600, 0.1
_PATIENCE = 2.0  # trees without a gain, times their learning rate
_SCALE_ROWS = 3000  # residuals that fix a coverage to about a per cent


@dataclass(frozen=True)
class Rows:
    """A training set: the matrix ``x``, targets ``y``, weights, and the fold of each row."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    fold: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, keep: np.ndarray) -> "Rows":
        return Rows(self.x[keep], self.y[keep], self.weight[keep], self.fold[keep])


def fit_folds(
    fit: Callable[[Rows, Rows], Trees],
    rows: Rows,
    n_jobs: int | None,
    enough: float = np.inf,
    selected: np.ndarray | bool = True,
) -> tuple[np.ndarray, list[Trees]]:
    """Predict each fold with the trees of ``fit(other folds, this fold)``.

    It stops once ``enough`` rows have a prediction, and leaves NaN in the others. Only the
    ``selected`` rows of the other folds train.
    """
    members: list[Trees] = []

    def predict_fold(k: int) -> list[np.ndarray]:
        held = rows.fold == k
        if np.sum(rows.fold < k) >= enough:
            return [np.full(held.sum(), np.nan)]
        members.append(fit(rows[~held & selected], rows[held]))
        return [members[-1].predict(rows.x[held], n_jobs)]

    (predicted,) = out_of_fold(predict_fold, [rows.fold])
    return predicted, members


@dataclass(frozen=True)
class Booster:
    """LightGBM, with the size of the trees set by the number of rows. The result is repeatable."""

    seed: int
    n_jobs: int | None
    objective: str = "l2"

    def fit(self, rows: Rows, held: Rows | None = None, **settings: Any) -> Trees:
        """The trees of `grow`."""
        return Trees.from_lightgbm(self.grow(rows, held, **settings))

    def grow(
        self, rows: Rows, held: Rows | None = None, rounds: int = _MAX_ROUNDS, **settings: Any
    ) -> Any:
        """LightGBM's booster of ``rounds`` trees, or of fewer if ``held`` stops improving."""
        import lightgbm

        settings, data = self._prepared(rows, settings)
        checks = []
        if held is not None:
            checks = [data.create_valid(held.x, held.y, weight=held.weight / held.weight.mean())]
            settings["early_stopping_round"] = round(_PATIENCE / settings["learning_rate"])
        return lightgbm.train(settings, data, rounds, valid_sets=checks)

    def best_rounds(
        self, rows: Rows, n_folds: int, rounds: int, patience: int, **settings: Any
    ) -> tuple[int, np.ndarray]:
        """The number of trees, up to ``rounds``, that serves the first ``n_folds`` folds best.

        Also their predictions out of fold, with NaN for the rows of the other folds.
        """
        import lightgbm

        settings, data = self._prepared(rows, settings)
        folds = [
            (np.flatnonzero(rows.fold != k), np.flatnonzero(rows.fold == k)) for k in range(n_folds)
        ]
        stop = lightgbm.early_stopping(patience, verbose=False)
        trial: Any = lightgbm.cv(
            settings, data, rounds, folds=folds, callbacks=[stop], return_cvbooster=True
        )
        (losses,) = (curve for name, curve in trial.items() if name.endswith("-mean"))
        best, predicted = int(np.argmin(losses)) + 1, np.full(len(rows), np.nan)
        for booster, (_, held) in zip(trial["cvbooster"].boosters, folds, strict=True):
            predicted[held] = booster.predict(rows.x[held], num_iteration=best, raw_score=True)
        return best, predicted

    def _prepared(self, rows: Rows, settings: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """LightGBM's parameters, which are ours changed by ``settings``, and its dataset."""
        import lightgbm

        settings = {
            "objective": self.objective,
            "learning_rate": _LEARNING_RATE,
            "num_leaves": int(np.clip(np.sqrt(len(rows)) / 5, 6, 63)),
            "min_data_in_leaf": int(np.clip(len(rows) / 100, 3, 20)),
            "min_sum_hessian_in_leaf": 1e-6,
            "lambda_l2": 1.0,
            "feature_fraction": 0.7,
            "feature_pre_filter": False,
            "deterministic": True,
            "force_col_wise": True,
            "seed": self.seed,
            "num_threads": thread_count(self.n_jobs),
            "verbosity": -1,
            **settings,
        }
        weight = rows.weight / rows.weight.mean()
        return settings, lightgbm.Dataset(rows.x, rows.y, weight=weight, params=settings)

    def cross_fit(self, rows: Rows) -> tuple[np.ndarray, Trees]:
        """Predictions out of fold for every row, and trees grown on all rows.

        The trees of the folds are not kept, so they learn at twice the rate. At the usual rate,
        early stopping would leave about three times as many.
        """
        fit = partial(self.fit, max_bin=int(np.clip(len(rows) / 200, 63, 255)))
        hasty = partial(fit, rounds=_MAX_ROUNDS // 2, learning_rate=2 * _LEARNING_RATE)
        predicted, members = fit_folds(hasty, rows, self.n_jobs)
        return predicted, fit(rows, rounds=min(3 * max(map(len, members)), _MAX_ROUNDS))


def fit_error(rows: Rows, seed: int, n_jobs: int | None, calibrated: bool = False) -> Trees:
    """Trees for the logarithm of the distance from zero that holds 68% of the residuals ``rows.y``.

    The residuals must come from predictions out of fold. The trees are small, but where a few
    showers are reused they still fit the very residuals that set their scale. ``calibrated`` sets
    it out of fold, for errors that are reported and not only used as weights.
    """
    size = np.abs(rows.y)
    typical = max(float(np.median(size)), 1e-9)
    scaled = Rows(rows.x, np.clip(size / typical, 1e-3, 30), rows.weight, rows.fold)

    def fit(train: Rows, held: Rows | None = None) -> Trees:
        return Booster(seed, n_jobs, "gamma").fit(
            train,
            rounds=int(np.clip(len(rows) / 50, 5, 60)),
            num_leaves=int(np.clip(len(rows) / 300, 3, 12)),
            min_data_in_leaf=max(30, len(rows) // 200),
            max_bin=int(np.clip(len(rows) / 50, 15, 255)),  # a leaf holds about one bin or more
        )

    shape = fit(scaled)
    if calibrated and np.ptp(rows.fold):
        expected, _ = fit_folds(fit, scaled, n_jobs, _SCALE_ROWS)
    else:
        expected = shape.predict(rows.x, n_jobs)
    weight = rows.weight * np.isfinite(expected)
    scale = float(weighted_quantile(size / np.exp(expected), ONE_SIGMA, weight))
    return shape.shifted(np.log(max(scale, 1e-9)))
