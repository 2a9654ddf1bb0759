"""A random forest of scikit-learn's trees, whose bootstrap draws whole showers.

Simulations reuse each shower. Were events drawn one by one, an event out of bag would leave its
shower's others in the bag, and its estimate would be too good to learn an error from.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...utils.seeds import make_rng, member_seeds
from ..boosting import Rows
from ..trees import Trees, thread_count

#: The quantiles that a feature is rounded to. They crowd towards both ends, where events are rare.
_LEVELS = np.sin(np.linspace(0, np.pi / 2, 512)) ** 2


def _rounded(x: np.ndarray) -> np.ndarray:
    """Each value moved to the nearest of its column's levels, since ties sort faster.

    Trees cut halfway between two levels, so they part the exact values in the same way.
    """
    places = np.round(_LEVELS * (len(x) - 1)).astype(int)
    rounded = np.empty_like(x)
    for index, column in enumerate(x.T):
        levels = np.unique(column)
        if len(levels) > len(places):
            levels = np.unique(np.sort(column)[places])
        rounded[:, index] = levels[np.searchsorted(levels[:-1] / 2 + levels[1:] / 2, column)]
    return rounded


def grow_forest(
    rows: Rows,
    shower: np.ndarray,
    selected: np.ndarray,
    *,
    n_trees: int,
    n_checked: int,
    seed: int,
    n_jobs: int | None,
    **settings: Any,
) -> tuple[Trees, np.ndarray, np.ndarray]:
    """Grow a forest on the ``selected`` rows, which must hold two or more values of ``shower``.

    ``settings`` go to `~sklearn.tree.DecisionTreeRegressor`.

    Returns
    -------
    trees : `~gammapy_nn.reco.trees.Trees`
    out_of_bag : array
        For up to ``n_checked`` rows, the mean of the trees that never saw their shower; else NaN.
    gains : array
        Each feature's share of a tree's drop in the squared error, summed over the trees.
    """
    from sklearn.tree import DecisionTreeRegressor

    shower = np.unique(shower, return_inverse=True)[1]
    # The root of a shower's weight sets its chance, and the rest weights its rows. By weights
    # alone, light rows would fill leaves of their own; by chance alone, they would never train.
    weight = selected * rows.weight / rows.weight[selected].mean()
    root = np.sqrt(np.bincount(shower, weight) / np.maximum(np.bincount(shower, selected), 1))
    chance, n_showers = root / root.sum(), np.count_nonzero(root)
    x, weight = _rounded(rows.x), weight / np.where(selected, root[shower], 1)
    checked = make_rng(seed).permutation(len(rows))[:n_checked]

    def grow(own_seed: int) -> tuple[Any, np.ndarray, np.ndarray]:
        # One draw fewer than there are showers leaves at least one out of bag.
        copies = make_rng(own_seed).multinomial(n_showers - 1, chance)[shower]
        tree = DecisionTreeRegressor(random_state=own_seed, **settings)
        tree.fit(x, rows.y, copies * weight, check_input=False)
        unseen = checked[copies[checked] == 0]
        return tree, unseen, tree.predict(rows.x[unseen], check_input=False)

    with ThreadPoolExecutor(thread_count(n_jobs)) as pool:
        trees, unseen, estimates = zip(*pool.map(grow, member_seeds(seed, n_trees)), strict=True)
    total, count = (
        np.bincount(np.concatenate(unseen), terms, len(rows))
        for terms in (np.concatenate(estimates), None)
    )
    out_of_bag = np.where(count > 0, total / np.maximum(count, 1), np.nan)
    gains = np.sum([tree.feature_importances_ for tree in trees], axis=0)
    return Trees.from_sklearn(trees), out_of_bag, gains
