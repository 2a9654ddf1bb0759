"""Sums of decision trees as plain arrays, with fast prediction."""

import multiprocessing
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numba
import numpy as np

from ..utils.model_file import Arrays

_NODE = np.dtype([("threshold", "f4"), ("child", "u4"), ("feature", "u4")])
_BLOCK = 16_384  # events that go through one tree while it is in the cache
_LANES = 256  # events that step down it together, so that their loads overlap


def thread_count(n_jobs: int | None) -> int:
    """``n_jobs``; for None or -1, every core that the process and OMP_NUM_THREADS allow.

    A worker process shares the cores with the others, and takes one.
    """
    if n_jobs not in (None, -1):
        if n_jobs < 1:
            raise ValueError(f"n_jobs must be positive, or None for every core, not {n_jobs}")
        return n_jobs
    limit = "1" if multiprocessing.parent_process() else os.environ.get("OMP_NUM_THREADS", "")
    cores = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return max(1, min(cores, int(limit))) if limit.isdecimal() else cores


def finite_matrix(columns: Sequence[np.ndarray]) -> np.ndarray:
    """``columns`` side by side in single precision, clipped so that none overflows."""
    return np.clip(np.column_stack(columns), -1e30, 1e30).astype(np.float32)


@numba.njit(cache=True, nogil=True)
def _add_leaves(
    nodes: np.ndarray, value: np.ndarray, roots: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    # A leaf is its own child, so the walk needs no branch on the data.
    position = np.empty(_LANES, dtype=np.uint32)
    for root in roots:
        for start in range(0, len(x), _LANES):
            rows = x[start : start + _LANES]
            position[:] = root
            first, last = 0, len(rows)
            while first < last:
                for lane in range(np.uint64(first), np.uint64(last)):
                    node = nodes[position[lane]]
                    position[lane] = node.child + (rows[lane, node.feature] > node.threshold)
                while first < last and nodes[position[first]].child == position[first]:
                    first += 1
                while first < last and nodes[position[last - 1]].child == position[last - 1]:
                    last -= 1
            for row in range(len(rows)):
                out[start + row] += value[position[row]]


def _level_order(left: np.ndarray, right: np.ndarray, n_leaves: np.ndarray) -> np.ndarray:
    """LightGBM's nodes level by level, as places among the splits and then the leaves of all trees.

    Each of its trees numbers its splits from 0, and its leaves as -1, -2 and so on.
    """
    trees = np.arange(len(n_leaves))
    first_leaf = len(left) + np.cumsum(n_leaves) - n_leaves
    first_split = first_leaf - len(left) - trees
    tree = np.repeat(trees, n_leaves - 1)  # of each split
    own = np.stack([left, right])
    children = np.where(own >= 0, first_split[tree] + own, first_leaf[tree] - own - 1).T
    levels = [np.where(n_leaves > 1, first_split, first_leaf)]
    while len(splits := levels[-1][levels[-1] < len(left)]):
        levels.append(children[splits].ravel())
    order = np.concatenate(levels)
    return order[np.argsort(np.append(tree, np.repeat(trees, n_leaves))[order], kind="stable")]


class Trees:
    """A sum of regression trees.

    Parameters
    ----------
    feature : array of int
        For each node, tree after tree and level after level, the column that it tests, or -1 for
        a leaf. That order fixes which nodes are its children.
    number : array of float32
        A node's threshold (values above it go to the second child), or a leaf's term of the sum.
    sizes : array of int
        The number of nodes in each tree.
    """

    def __init__(self, feature: np.ndarray, number: np.ndarray, sizes: np.ndarray) -> None:
        if not (len(sizes) and sizes.min() > 0 and sizes.sum() == len(feature) == len(number)):
            raise ValueError("the sizes of the trees do not match their nodes")
        self._feature, self._sizes = feature.astype(np.int32), sizes.astype(np.int64)
        self._number = number.astype(np.float32)
        self._roots = (np.cumsum(sizes) - sizes).astype(np.uint32)
        split, own = self._feature >= 0, np.arange(len(feature))
        # A tree has one node more than twice its splits, so its number shifts its children.
        tree = np.repeat(np.arange(len(sizes)), self._sizes)
        child = np.where(split, 2 * np.cumsum(split) - 1 + tree, own)
        n_splits = np.bincount(tree, split)
        if np.any(2 * n_splits + 1 != sizes) or np.any(split & (child <= own)):
            raise ValueError("the nodes do not form a tree")
        self._nodes = np.empty(len(feature), dtype=_NODE)
        self._nodes["child"], self._nodes["feature"] = child, np.maximum(self._feature, 0)
        self._nodes["threshold"] = np.where(split, self._number, np.inf)
        self._n_columns = max(int(self._feature.max()), 0) + 1

    def __len__(self) -> int:
        return len(self._sizes)

    def highest_cut(self, column: int) -> float:
        """The highest threshold on ``column``; minus infinity if no tree tests it."""
        return float(self._number[self._feature == column].max(initial=-np.inf))

    @classmethod
    def from_lightgbm(cls, booster: Any) -> Self:
        """The raw score of a LightGBM booster with one output, at its best iteration."""
        text = booster.model_to_string().split("end of trees")[0]

        def field(name: str, kind: type = np.int64) -> np.ndarray:
            return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), dtype=kind)

        if booster.num_model_per_iteration() != 1 or "\naverage_output" in text:
            raise ValueError("Only boosted trees with one output are supported")
        if field("num_cat").any() or field("is_linear").any():
            raise ValueError("Categorical splits and linear leaves are not supported")
        threshold, leaves = field("threshold", float), field("leaf_value", float)
        # Rounded down, a threshold parts float32 values exactly as the float64 one does.
        with np.errstate(over="ignore"):
            single = threshold.astype(np.float32)
        single = np.where(single > threshold, np.nextafter(single, -np.inf), single)
        n_leaves = field("num_leaves")
        order = _level_order(field("left_child"), field("right_child"), n_leaves)
        feature = np.append(field("split_feature"), np.full(len(leaves), -1))
        return cls(feature[order], np.append(single, leaves)[order], 2 * n_leaves - 1)

    @classmethod
    def mean(cls, members: Sequence["Trees"]) -> Self:
        """The trees that predict the mean of ``members``."""
        feature = np.concatenate([member._feature for member in members])
        number = np.concatenate([member._number for member in members])
        sizes = np.concatenate([member._sizes for member in members])
        return cls(feature, np.where(feature < 0, number / len(members), number), sizes)

    def shifted(self, offset: float) -> Self:
        """The trees that predict ``offset`` more."""
        feature, number = np.append(self._feature, -1), np.append(self._number, offset)
        return type(self)(feature, number, np.append(self._sizes, 1))

    def predict(self, x: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """The sum over the trees for each row of the finite matrix ``x``, read as float32."""
        x = np.ascontiguousarray(x, dtype=np.float32)
        if x.ndim != 2 or x.shape[1] < self._n_columns:
            raise ValueError(f"The trees need {self._n_columns} columns, not the shape {x.shape}")
        if not np.isfinite(x).all():
            raise ValueError("The trees need finite values")
        out = np.zeros(len(x))

        def run(start: int) -> None:
            rows = slice(start, start + _BLOCK)
            _add_leaves(self._nodes, self._number, self._roots, x[rows], out[rows])

        starts = range(0, len(x), _BLOCK)
        with ThreadPoolExecutor(n_threads := thread_count(n_jobs)) as pool:
            list((pool.map if min(n_threads, len(starts)) > 1 else map)(run, starts))
        return out

    def to_arrays(self) -> Arrays:
        """The arrays to store."""
        small = np.min_scalar_type(-self._n_columns - 1)
        return {
            "feature": self._feature.astype(small),
            "number": self._number,
            "sizes": self._sizes,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `to_arrays`."""
        return cls(arrays["feature"], arrays["number"], arrays["sizes"])
