"""Boosted trees and forests: fitted by scikit-learn, and kept as tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc._internals import boosted_nodes
from lightning_tpauc._types import Options
from lightning_tpauc.members._problem import FittedMember, FoldedProblem
from lightning_tpauc.models._fitted import Forest, Trees

_ROWS_OF_A_PRIOR = 10  # with which a category's share of positives is drawn towards that of all rows
_PARTS_FOR_CATEGORIES = 5
_MANY_ROWS, _BINS = 20_000, 255
_ROWS_OF_A_FOREST_TREE = 50_000
_ROWS_AT_A_TIME = 4096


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


def tree_tensors(grown: Sequence[Grown], width: int, coded: list[int], labels: int) -> dict[str, Tensor]:
    """Return the state of a ``Trees`` that gives the sum of all these trees."""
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
    arrays |= {"roots": roots.astype(np.int32), "depths": np.array([tree.depth for tree, _, _ in listed])}
    arrays |= {"owners": np.array([label for _, label, _ in listed]), "bias": np.zeros(labels, np.float32)}
    if coded:
        tables = [table for each in grown for table in each.code_values]
        arrays |= {"coded": np.tile(coded, len(grown)), "code_values": np.concatenate(tables).astype(np.float32)}
        arrays["first_codes"] = np.cumsum([0, *map(len, tables)])[:-1]
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class Rows(NamedTuple):
    """Some rows of one label, as the trees see them."""

    features: np.ndarray
    target: np.ndarray
    weights: np.ndarray | None


def _shares_of_positives(codes: np.ndarray, size: int, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    prior = _ROWS_OF_A_PRIOR * np.average(target, weights=weights)
    shares = (np.bincount(codes, weights * target, size) + prior) / (
        np.bincount(codes, weights, size) + _ROWS_OF_A_PRIOR
    )
    return shares.astype(np.float32)


def _ranked_categories(rows: Rows, problem: FoldedProblem) -> list[np.ndarray]:
    """Put each category's share of positives in place of its code, and return those shares.

    In a column of many small categories, a row's own label would show in that share. Such a row gets the share of the
    other parts of the rows instead.
    """
    weights, tables = np.ones(len(rows.target)) if rows.weights is None else rows.weights, []
    parts = np.random.default_rng(problem.seed).permutation(len(weights)) % _PARTS_FOR_CATEGORIES
    for column in problem.coded:
        codes, size = rows.features[:, column].astype(np.int64), problem.kinds[column]
        tables.append(_shares_of_positives(codes, size, rows.target, weights))
        rows.features[:, column] = tables[-1][codes]
        for part in range(_PARTS_FOR_CATEGORIES) if size > max(20, math.sqrt(len(codes)) / 2) else ():
            shares = _shares_of_positives(codes, size, rows.target, weights * (parts != part))
            rows.features[parts == part, column] = shares[codes[parts == part]]
    return tables


def _rounded_to_bins(features: np.ndarray) -> np.ndarray:
    """Round each column to a few of its values. With weights, scikit-learn would spend most of its time on that."""
    rounded = features.copy()
    for column in rounded.T:
        if len(np.unique(column)) > _BINS:
            levels = np.unique(np.quantile(column, (np.arange(_BINS) + 0.5) / _BINS, method="nearest"))
            column[:] = levels[(levels[1:] / 2 + levels[:-1] / 2).searchsorted(column)]
    return rounded


def boosting(train: Rows, held_out: Rows, seed: int) -> tuple[Any, int]:
    """Return a fitted booster, and how many of its rounds do best on the held-out rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    is_large, can_stop = len(train.target) > _MANY_ROWS, len(held_out.target) > 0
    booster = HistGradientBoostingClassifier(
        learning_rate=0.08 if is_large else 0.05,
        max_iter=400 if can_stop else 100,
        max_depth=10,
        min_samples_leaf=min(20, max(1, len(train.target) // 20)),
        l2_regularization=1.0,
        max_features=0.5,
        early_stopping=can_stop,
        n_iter_no_change=25,
        random_state=seed,
    )
    if train.weights is not None:
        train = train._replace(features=_rounded_to_bins(train.features))
    if not can_stop:
        return booster.fit(*train), booster.max_iter
    booster.fit(*train, X_val=held_out.features, y_val=held_out.target, sample_weight_val=held_out.weights)
    return booster, max(1, int(booster.validation_score_.argmax()))


def forest(train: Rows, labels: int, seed: int) -> Any:
    """Return fitted extra trees. Their number and size bound the checkpoint, and the time that scoring takes."""
    from sklearn.ensemble import ExtraTreesClassifier

    rows = len(train.target)
    drawn = min(rows, _ROWS_OF_A_FOREST_TREE)
    trees = int(np.clip(600_000 / drawn / math.sqrt(labels), 30 / math.sqrt(labels), 100 / math.sqrt(labels)))
    options: Options = {"bootstrap": True, "max_samples": drawn} if drawn < rows else {}
    if train.weights is not None:  # a light row that had a leaf to itself would count as much as any other
        options["min_weight_fraction_leaf"] = min(0.5, 1 / drawn)
    model = ExtraTreesClassifier(
        max(trees, 8),
        criterion="entropy",
        max_features=0.5,
        max_depth=24,
        min_samples_leaf=1 + drawn // 8000,
        n_jobs=torch.get_num_threads(),
        random_state=seed,
        **options,
    )
    return model.fit(*train)


def _share_of_positives(rows: Rows) -> float:
    """Return it with half a row of each class added, so that it has a logit."""
    return (rows.target.sum() + 0.5) / (len(rows.target) + 1)


def _grow_boosted(train: Rows, held_out: Rows, problem: FoldedProblem, seed: int) -> list[Tree]:
    if len(np.unique(train.target)) < 2:
        share = _share_of_positives(train)
        return [Tree.of_one_leaf(math.log(share / (1 - share)))]
    booster, rounds = boosting(train, held_out, seed)
    start, nodes = boosted_nodes(booster)
    return [Tree.of_one_leaf(start), *map(Tree.of_boosting, nodes[:rounds])]


def _grow_forest(train: Rows, held_out: Rows, problem: FoldedProblem, seed: int) -> list[Tree]:
    if len(np.unique(train.target)) < 2:
        return [Tree.of_one_leaf(_share_of_positives(train))]
    trees = forest(train, len(problem.regions), seed).estimators_
    return [Tree.of_forest(each.tree_, 1 / len(trees)) for each in trees]


Grower = Callable[[Rows, Rows, FoldedProblem, int], list[Tree]]


def seen_by_trees(problem: FoldedProblem, fold: int, label: int) -> tuple[Rows, Rows, list[np.ndarray]]:
    """Return a fold's training rows and its held-out rows, and the numbers that stand for their categories."""
    train, held_out = (
        Rows(problem.without_terms[rows], problem.target[rows, label].astype(np.int64), problem.weights_of(rows))
        for rows in problem.rows_of(fold, label)
    )
    if not len(train.target):
        return train, held_out, [np.zeros(problem.kinds[column]) for column in problem.coded]
    tables = _ranked_categories(train, problem)
    for column, table in zip(problem.coded, tables, strict=True):
        held_out.features[:, column] = table[held_out.features[:, column].astype(np.int64)]
    return train, held_out, tables


TREE_KINDS: dict[str, tuple[Grower, type[Trees]]] = {
    "trees": (_grow_boosted, Trees),  # boosted until the fold's held-out rows gain no more
    "forest": (_grow_forest, Forest),  # extremely randomised (Geurts, Ernst and Wehenkel, 2006)
}


@torch.no_grad()
def fit_fold(kind: str, problem: FoldedProblem, fold: int) -> FittedMember:
    """Return one fold's trees, with the scores of the rows that it leaves out."""
    (grow, module_of), grown = TREE_KINDS[kind], []
    for label in range(len(problem.regions)):
        train, held_out, tables = seen_by_trees(problem, fold, label)
        grown.append(Grown(label, grow(train, held_out, problem, (problem.seed + fold) % 2**32), tables))
    module = module_of(**tree_tensors(grown, problem.features.shape[1], problem.coded, len(grown)))
    batches = torch.from_numpy(problem.features[problem.held_out_in == fold]).split(_ROWS_AT_A_TIME)
    return FittedMember(module, torch.cat(list(map(module, batches))).numpy())


def mean_of_folds(problem: FoldedProblem, folds: Sequence[FittedMember]) -> FittedMember:
    """Join all folds' trees into one member."""
    width, scores, states = problem.features.shape[1], np.full(problem.target.shape, np.nan), []
    nodes = columns = codes = 0
    for fold, (module, held_out) in enumerate(folds):
        scores[problem.held_out_in == fold], own = held_out, dict(module.state_dict())
        own |= {name: own[name] + nodes for name in ("first_children", "roots")}
        own |= {
            "columns": own["columns"] + columns * (own["columns"] >= width).int(),
            "values": own["values"] * (1 / len(folds)),
        }
        nodes += len(own["cuts"])
        if "coded" in own:
            own["first_codes"] = own["first_codes"] + codes
            columns, codes = columns + len(own["coded"]), codes + len(own["code_values"])
        states.append(own)
    state = {name: torch.cat([own[name] for own in states]) for name in states[0]} | {"bias": states[0]["bias"]}
    order = state["depths"].argsort(stable=True)
    state |= {name: state[name][order] for name in ("roots", "depths", "owners")}
    return FittedMember(type(folds[0].module)(**state), scores)
