"""Naming the parts of a sample: its independent units, such as patients, and its subgroups, such as sites."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import Samples, check_aligned, plain_tensor

MOST_SUBGROUPS = 100
_UNNAMED = "(missing)"

By = str | int | list[str | int]  # a column or a pattern, or several


def spread_groups(groups: object, rows: int, size: int, name: str = "groups") -> np.ndarray:
    """Return a group for each of ``size`` samples. One group may serve all the pixels of each of ``rows`` images."""
    # NumPy would give every text the room of the longest.
    if isinstance(groups, list | tuple) and groups and isinstance(groups[0], str):
        kind = object
    else:
        kind = None
    if isinstance(groups, Tensor):
        names = plain_tensor(groups).cpu().numpy()
    else:
        names = np.asarray(groups, kind)
    if names.ndim == 1 and 0 < len(names) == rows:
        names = names.repeat(size // rows)
    if names.size != size:
        raise ValueError(f"`{name}` must name a group for each of the {size} samples, got {names.size}.")
    return names.reshape(-1)


def missing_names(names: np.ndarray) -> np.ndarray:
    """Return a mask of the names that NumPy and pandas use for no value."""
    if names.dtype.kind not in "fO":
        return np.zeros(len(names), dtype=bool)
    return np.array([name is None or str(name) in ("nan", "<NA>") for name in names.tolist()], dtype=bool)


def coded_names(names: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the distinct names as sorted text, and each one's place. The memory does not grow with their length."""
    if names.dtype != object:
        distinct, rows = np.unique(names, return_inverse=True)
        texts, places = coded_names(distinct.astype(str).astype(object))
        return texts, places[rows]
    cells = list(map(str, names.tolist()))
    codes = {text: code for code, text in enumerate(sorted(set(cells)))}
    return list(codes), np.fromiter(map(codes.__getitem__, cells), np.int64, len(cells))


def warn_if_pooled(target: Any, groups: object) -> bool:
    """Say whether the labels are a matrix, or masks without groups. Their cells are no independent samples."""
    shape = tuple(target.shape if hasattr(target, "shape") else np.shape(target))
    if sum(size > 1 for size in shape) < 2 or (len(shape) > 2 and groups is not None):
        return False
    if len(shape) == 2:
        advice = 'Give one column at a time, or `task="multilabel"` to `evaluate`'
    else:
        advice = "Name each mask's image in `groups`"
    warnings.warn(
        f"Labels of the shape {shape} are pooled into one, and no threshold is certified, since it could fail for a "
        f"part of them. {advice}, or flatten the inputs if every cell is an independent sample.",
        stacklevel=3,
    )
    return True


def read_units(groups: object, problem: Samples, rows: int) -> Tensor:
    """Return the number of the independent unit that each counted sample belongs to."""
    counted = problem.counts_mask()
    if groups is None:
        return torch.arange(int(counted.sum()))
    names = spread_groups(groups, rows, len(counted))[counted.numpy()]
    if missing_names(names).any():
        raise ValueError("`groups` has missing values. Give each such sample a group of its own.")
    return torch.from_numpy((coded_names(names) if names.dtype == object else np.unique(names, return_inverse=True))[1])


def are_grouped(units: Tensor) -> bool:
    """Say whether any unit has several samples."""
    return len(units) > 0 and len(units) > int(units.max()) + 1


def positive_units(problem: Samples, units: Tensor) -> Tensor:
    """Return a mask of the units that hold a positive."""
    return torch.bincount(units, (problem.labels == 1).double()) > 0


def kish_size(weights: Tensor) -> float:
    """Return the number of equal weights that would give a mean as steady as these do."""
    weights = weights.double() / weights.max()  # whose squares then cannot overflow or vanish
    return (weights.sum().square() / weights.square().sum()).item()


def independent_counts(problem: Samples, units: Tensor) -> list[float]:
    """Return how many independent units have positives, and negatives. With weights, Kish's effective number."""
    return [
        float(torch.bincount(units[members]).count_nonzero())
        if problem.weights is None or not members.any()
        else kish_size(torch.bincount(units[members], problem.weights[members].double()))
        for members in (problem.labels == 1, problem.labels != 1)
    ]


def one_of_each(problem: Samples, units: Tensor, seed: int) -> Samples:
    """Draw one positive and one negative from each unit that has any. The order of the samples does not matter."""
    cells = 2 * units + (problem.labels == 1)
    order = cells.argsort()
    order = order[problem.scores[order].argsort(stable=True)]
    # Seeded by the data too: one fixed draw of ranks would lean the same way in every study of that size.
    random = np.random.default_rng([seed, *cells[order[:16]].tolist(), *cells[order[-16:]].tolist()])
    order = order[cells[order].argsort(stable=True)]
    sizes = cells[order].unique_consecutive(return_counts=True)[1]
    drawn = order[sizes.cumsum(0) - sizes + torch.from_numpy(random.integers(sizes.numpy()))]
    return Samples(problem.scores[drawn], problem.labels[drawn])


def aggregated(problem: Samples, units: Tensor, how: str) -> Samples:
    """Return one sample for each unit, with the "max" or the "mean" of its scores. One positive makes it positive."""

    def reduced(values: Tensor, operation: str) -> Tensor:
        return values.new_zeros(len(units.unique())).scatter_reduce(0, units, values, operation, include_self=False)

    scores = reduced(problem.scores, "amax")
    if how == "mean":
        if not problem.scores.is_floating_point() or problem.scores.isinf().any():
            raise ValueError('The mean needs finite scores, and integers below 2**53. Use `aggregate="max"`.')
        # From the highest score and in a fixed order, so that groups with equal scores still tie.
        gaps, order = (problem.scores.double() - scores[units].double()).sort()
        scores = scores + torch.bincount(units[order], gaps) / torch.bincount(units)
    if problem.weights is None:
        weights = None
    else:
        weights = reduced(problem.weights, "amax")
    if weights is not None and not weights[units].equal(problem.weights):  # type: ignore[arg-type]
        raise ValueError("`aggregate` counts each group once, so all of a group's rows need the same weight.")
    return Samples(scores, reduced((problem.labels == 1).to(torch.int8), "amax"), weights)


def _as_text(names: np.ndarray) -> np.ndarray:
    distinct, places = coded_names(names)
    texts = np.array([name or _UNNAMED for name in distinct], dtype=object)[places]
    texts[missing_names(names)] = _UNNAMED
    return texts


def crossed(columns: Sequence[Any]) -> np.ndarray:
    """Return a name for each combination of the values of some columns. One column stays as it is."""
    if len(columns) == 1:
        return columns[0]
    texts = [_as_text(spread_groups(column, len(columns[0]), len(columns[0]), "by")) for column in columns]
    return np.array(list(map(" / ".join, zip(*texts, strict=True))), dtype=object)


def subgroups_from(by: By, read: Callable[[Any], np.ndarray | None]) -> np.ndarray | None:
    """Return the subgroups of one name or of several, or None if ``read`` does not find one of them."""
    columns = list(map(read, by if isinstance(by, list) else [by]))
    if any(column is None for column in columns):
        return None
    return crossed(columns)


def as_one_column(by: Any, target: Any, has_label_axis: bool = False) -> Any:
    """Cross a ``by`` that is a DataFrame, a matrix with a row for each sample, or a list of columns."""
    if hasattr(by, "columns"):
        return crossed([column for _, column in by.items()])
    if getattr(by, "ndim", 1) == 2 and len(by) == len(target) and (has_label_axis or np.ndim(target) == 1):
        return crossed(list(by.T))
    if isinstance(by, list | tuple) and 0 < len(by) != len(target) and np.ndim(by[0]) == 1:
        check_aligned(target=target, **{f"by[{place}]": column for place, column in enumerate(by)})
        return crossed(by)
    return by


def subgroup_names(by: np.ndarray) -> np.ndarray:
    """Return each sample's subgroup as text. Samples that name none form one too."""
    names = _as_text(by)
    if (count := len(set(names.tolist()))) > MOST_SUBGROUPS:
        raise ValueError(
            f"`by` has {count:,} different values, over the limit of {MOST_SUBGROUPS}. Cut a number such as the age "
            "into bands, and give patients as groups."
        )
    return names


def members_of(by: np.ndarray) -> dict[str, np.ndarray]:
    """Return the places of each subgroup's samples, in the order of the names."""
    names, codes = coded_names(by)
    places = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    if all(name.isdecimal() for name in names):
        order = sorted(names, key=int)
    else:
        order = names
    return {name: places[names.index(name)] for name in order}
