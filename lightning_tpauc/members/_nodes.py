"""From the trees of scikit-learn to the arrays of one module."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Tree(NamedTuple):
    """One tree, whose root is its first node. The children of a leaf mean nothing."""

    columns: np.ndarray
    cuts: np.ndarray
    left: np.ndarray
    right: np.ndarray
    is_leaf: np.ndarray
    values: np.ndarray
    depth: int

    @classmethod
    def of_one_leaf(cls, value: float) -> "Tree":
        """Return a tree that gives every row one value."""
        zero = np.zeros(1, np.int64)
        return cls(zero, np.zeros(1), zero, zero, np.ones(1, bool), np.full(1, value), 0)

    @classmethod
    def of_boosting(cls, nodes: np.ndarray) -> "Tree":
        """Return one round of a ``HistGradientBoostingClassifier``."""
        shape = nodes["feature_idx"], nodes["num_threshold"], nodes["left"], nodes["right"]
        return cls(*shape, nodes["is_leaf"].astype(bool), nodes["value"], int(nodes["depth"].max()))

    @classmethod
    def of_forest(cls, tree: Any, share: float) -> "Tree":
        """Return a ``tree_`` whose leaves hold a ``share`` of their probability."""
        shape = tree.feature, tree.threshold, tree.children_left, tree.children_right
        return cls(
            *shape, tree.children_left < 0, share * tree.value[:, 0, 1] / tree.value[:, 0].sum(1), tree.max_depth
        )


class Grown(NamedTuple):
    """The trees of one fold and one label.

    Attributes:
        code_values: For each column of categories, the number that the trees see in place of each code.
    """

    label: int
    trees: list[Tree]
    code_values: list[np.ndarray]


def _cuts_for_float32(cuts: np.ndarray) -> np.ndarray:
    """Round down, so that a float32 input is above the new cut exactly if it is above the float64 one."""
    narrow = cuts.astype(np.float32)
    return np.where(narrow > cuts, np.nextafter(narrow, np.float32(-np.inf)), narrow)


def _with_siblings_together(tree: Tree, columns: np.ndarray, first_node: int) -> dict[str, np.ndarray]:
    inner, places = np.flatnonzero(~tree.is_leaf), np.zeros(len(tree.cuts), np.int64)
    places[tree.left[inner]] = 1 + 2 * np.arange(len(inner))
    places[tree.right[inner]] = places[tree.left[inner]] + 1
    children = places.copy()
    children[inner] = places[tree.left[inner]]
    arrays = {
        "columns": columns[np.where(tree.is_leaf, 0, tree.columns)].astype(np.int32),
        "cuts": np.where(tree.is_leaf, np.float32(np.inf), _cuts_for_float32(tree.cuts)),
        "first_children": (first_node + children).astype(np.int32),
        "values": tree.values.astype(np.float32),
    }
    return {name: array[places.argsort()] for name, array in arrays.items()}


def tree_tensors(grown: Sequence[Grown], width: int, coded: list[int], labels: int, share: float) -> dict[str, Tensor]:
    """Return the state of a ``Trees`` that gives a ``share`` of the sum of all these trees."""
    listed = []
    for number, (label, trees, _) in enumerate(grown):
        columns = np.arange(width)
        columns[coded] = width + number * len(coded) + np.arange(len(coded))
        listed += [(tree, label, columns) for tree in trees]
    listed.sort(key=lambda item: item[0].depth)
    roots = np.cumsum([0, *(len(tree.cuts) for tree, _, _ in listed)])[:-1]
    parts = [
        _with_siblings_together(tree, columns, root) for (tree, _, columns), root in zip(listed, roots, strict=True)
    ]
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    arrays["values"] *= share
    arrays |= {"roots": roots.astype(np.int32), "depths": np.array([tree.depth for tree, _, _ in listed])}
    arrays |= {"owners": np.array([label for _, label, _ in listed]), "bias": np.zeros(labels, np.float32)}
    if coded:
        tables = [table for each in grown for table in each.code_values]
        arrays |= {"coded": np.tile(coded, len(grown)), "code_values": np.concatenate(tables).astype(np.float32)}
        arrays["first_codes"] = np.cumsum([0, *map(len, tables)])[:-1]
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
