"""From a catalog to a plan: which samples are positive, and the rows of each split and fold."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn

from lightning_tpauc.data._copies import Contents, any_positive, units_of, with_copies
from lightning_tpauc.data._split import Imbalance, fold_rows, named_folds, shuffled_rows, split_rows, thin
from lightning_tpauc.data._targets import Labelling, Targets
from lightning_tpauc.data.sources._base import Catalog
from lightning_tpauc.functional._checks import check_choice, check_share
from lightning_tpauc.functional._labels import UNNAMED, Regions
from lightning_tpauc.functional._region import typed_decimal

_MOST_NAMED = 30


class ClassCounts(NamedTuple):
    """The size of each class."""

    positives: int
    negatives: int


def fingerprint(catalog: Catalog, rows: np.ndarray | None = None) -> str:
    """Return a digest of the ids and labels of ``rows``, by default of the whole catalog in any order."""
    if rows is None:
        rows = np.argsort(catalog.ids, kind="stable")
    names = np.array(catalog.class_names, dtype=object)
    labels: Any = [""] * len(rows) if catalog.classes is None else names[catalog.classes[rows]]
    if catalog.label_names is not None:
        labels = map("\t".join, labels[:, np.argsort(catalog.label_names)].tolist())
    text = "".join(f"{name}\0{label}\0" for name, label in zip(catalog.ids[rows].tolist(), labels, strict=True))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


@dataclass
class Plan:
    """A labelled catalog, what each of its classes means, and the rows of each split.

    Attributes:
        eligible: The rows that have a label, and that the long tail keeps.
        originals: The sample that each is a copy of, or itself, if that is known.
        units: Numbers the sets of samples that groups and copies join, if there are any.
    """

    catalog: Catalog
    targets: Targets
    splits: dict[str, np.ndarray]
    eligible: np.ndarray
    originals: np.ndarray | None = None
    units: np.ndarray | None = None

    def target(self, rows: np.ndarray) -> np.ndarray:
        """Return 1 for each positive and 0 for each negative. Several labels have a column each, and may have NaN."""
        return self.targets.of(rows)

    def groups(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the group of each row, if there are groups."""
        if self.catalog.groups is None:
            return None
        return self.catalog.groups[rows]

    def dependent(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the groups that some rows are evaluated in, which also hold copies together."""
        if self.originals is None:
            return self.groups(rows)
        _, first, places = np.unique(self.originals[rows], return_index=True, return_inverse=True)
        return with_copies(self.groups(rows), first[places], any_positive(self.target(rows)))

    def weights(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the weight of each row, if there are weights."""
        if self.catalog.weights is None:
            return None
        return self.catalog.weights[rows]

    def counts(self, split: str) -> dict[str, ClassCounts]:
        """Return each label's positives and negatives in a split."""
        names = self.targets.names or [UNNAMED]
        target = self.target(self.splits[split]).reshape(-1, len(names))
        sizes = map(ClassCounts, (target == 1).sum(0).tolist(), (target == 0).sum(0).tolist())
        return dict(zip(names, sizes, strict=True))

    def all_rows(self) -> np.ndarray:
        """Return the rows of every split, one split after another."""
        return np.concatenate(list(self.splits.values()))

    def unlabelled_rows(self) -> np.ndarray:
        """Return the rows of a binary problem that are in no split, since their label is not known."""
        rows = np.arange(len(self.catalog.ids))
        return rows[:0] if self.targets.names else rows[self.target(rows) < 0]

    def pooled_rows(self) -> np.ndarray:
        """Return the rows that folds are made of."""
        return np.concatenate([self.splits["train"], self.splits["val"]])

    @property
    def has_ready_made_test(self) -> bool:
        """Whether the source says which samples are for the test."""
        return self.catalog.splits is not None and bool((self.catalog.splits == "test").any())

    def test_overlap(self) -> float:
        """Return the chance that a test sample is also one under another seed."""
        if self.has_ready_made_test or self.catalog.times is not None:
            return 1.0
        return len(self.splits["test"]) / sum(map(len, self.splits.values()))

    def describe(self) -> dict[str, Any]:
        """Return the counts of each split, and of each class in each split. With several labels, those of each."""
        counts = {split: self.counts(split) for split in self.splits}
        if self.targets.names is not None:
            labels = [
                {"name": name} | {split: counts[split][name]._asdict() for split in counts}
                for name in self.targets.names
            ]
            return {split: {"samples": len(rows)} for split, rows in self.splits.items()} | {"labels": labels}
        names, (classes, meanings, _) = self.catalog.class_names, self.targets
        sizes = {split: np.bincount(classes[rows], minlength=len(names)) for split, rows in self.splits.items()}
        listed = [
            {"name": name, "positive": bool(meanings[index] == 1)}
            | {split: int(own[index]) for split, own in sizes.items()}
            for index, name in enumerate(names)
        ]
        return {**{split: counts[split][UNNAMED]._asdict() for split in sizes}, "classes": listed}

    @cached_property
    def data_fingerprint(self) -> str:
        """Tells the data that was trained on from new data."""
        return fingerprint(self.catalog)

    @cached_property
    def split_fingerprint(self) -> str:
        """Tells whether the samples that were held out still are."""
        return fingerprint(self.catalog, self.all_rows())


def mention_labels(catalog: Catalog, targets: np.ndarray) -> None:
    """Say which labels count as negative."""
    negatives = list(compress(catalog.class_names, targets == 0))
    if len(negatives) > 1 and not catalog.indexed:
        listed = ", ".join(map(repr, negatives[:20])) + " and more" * (len(negatives) > 20)
        rank_zero_info(f"These labels count as negative: {listed}.")


def _refuse_too_few_groups(plan: Plan) -> None:
    """No share or number of folds can help if a class lies in fewer groups than there are splits."""
    rows = plan.all_rows()
    groups, target = plan.groups(rows), plan.target(rows)
    if groups is None or plan.targets.names is not None:
        return
    for label, name in ((1, "positives"), (0, "negatives")):
        found = sorted(set(groups[target == label].tolist()), key=str)
        if 0 < len(found) < len(plan.splits):
            where = f"{'group' if len(found) == 1 else 'groups'} {str(found)[1:-1]:.100}"
            raise ValueError(
                f"All {name} are in the {where}, and a group stays in one split, so some splits get none. Add {name} "
                "from other groups, or name a finer `group`, or none if the rows are independent."
            )


def _shortages(plan: Plan, split: str, regions: Regions) -> dict[str, str]:
    """Return what each label lacks in a split, if it is too rare for its region there."""
    counts = plan.counts(split)
    if list(counts) != list(regions.by_name):
        has, wants = (f"the labels {names}" if names else "one label" for names in (plan.targets.names, regions.names))
        advice = "Give both the same. A module of your own takes them as `setup_tpauc(labels=...)`."
        raise ValueError(f"The data has {has}, and the model has {wants}. {advice}")
    found = {name: region.shortage(*counts[name]) for name, region in regions.by_name.items()}
    return {name: shortage for name, shortage in found.items() if shortage}


def _check_rare_labels(plan: Plan, regions: Regions, shortages: dict[str, dict[str, str]], advice: str) -> None:
    """Name the labels that are too rare in any of some parts of the data, and refuse those that count in the mean."""
    rare = {name: (part, lacks) for part, found in reversed(shortages.items()) for name, lacks in found.items()}
    names = [name for name in regions.by_name if name in rare and regions.counts_in_mean(name)]
    if not names:
        return
    _refuse_too_few_groups(plan)
    part, lacks = rare[names[0]]
    if regions.names is None:
        raise ValueError(f"{part[0].upper()}{part[1:]} is too small for the region: {lacks}. {advice}")
    listed = f"{names[:_MOST_NAMED]}" + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")
    finding = f"These labels are too rare for their region: {listed}. For {names[0]!r} in {part}, {lacks}."
    if regions.left_out != "rare" or any(len(found) == len(regions.by_name) for found in shortages.values()):
        raise ValueError(
            f"{finding} {advice} Or train them but leave them out of the mean, with `--model.left_out rare` or a list "
            "of their names."
        )
    rank_zero_warn(f"{finding} They are trained, and left out of the mean wherever they are too rare.")


@dataclass(frozen=True)
class Planner:
    """The DataModule's options that decide which sample goes where.

    Attributes:
        is_strict: Whether copies stay in one split, and times outrank groups. A stored run may have been split without.
    """

    labelling: Labelling
    imbalance: Imbalance
    imbalance_ratio: float | None
    val_share: float
    test_share: float
    seed: int
    is_strict: bool = True

    def __post_init__(self) -> None:
        check_choice("imbalance", self.imbalance, Imbalance)
        for name in ("val_share", "test_share", "imbalance_ratio"):
            check_share(name, getattr(self, name) or 0)
        if self.shares[0] < 0:
            raise ValueError(
                f"`val_share` and `test_share` cannot add up to over 1, got {self.val_share} and {self.test_share}."
            )
        if self.imbalance_ratio == 0:
            raise ValueError("`imbalance_ratio` must be above 0. For no long tail, set `imbalance` to none.")
        if self.seed < 0:
            raise ValueError(f"`seed` cannot be negative, got {self.seed}.")

    @property
    def shares(self) -> list[Fraction]:
        """Those of the training, the validation and the test split."""
        val, test = typed_decimal(self.val_share), typed_decimal(self.test_share)
        return [1 - val - test, val, test]

    def plan(self, catalog: Catalog, copies: Callable[[], Contents | None]) -> Plan:
        """Decide the positive classes and the splits."""
        if catalog.classes is None:
            raise ValueError("The data has no labels, so it can only be given to `predict`. Check its path and layout.")
        targets = self.labelling.targets(catalog)
        rows = thin(catalog, shuffled_rows(catalog, self.seed), self.imbalance, self.imbalance_ratio or 0.01)
        target = targets.of(np.arange(len(catalog.ids)))
        if targets.names is None:
            rows = rows[target[rows] >= 0]
        strata: np.ndarray | None = catalog.classes
        if catalog.label_names is not None or catalog.tag_separator is not None:
            strata = None
        elif self.labelling.positive_threshold is not None:  # whose label may have as many values as samples
            strata = target
        elif targets.names is None:
            mention_labels(catalog, targets.meanings)
        contents = copies()
        originals = contents and contents.originals(any_positive(target))
        units = units_of(catalog.groups, originals) if self.is_strict else None
        splits = split_rows(catalog, rows, strata, target == 1, self.shares, self.seed, units)
        if lost := len(rows) - sum(map(len, splits.values())):
            rank_zero_info(f"{lost:,} rows are left out, so that the splits share no period and no group or copy.")
        return Plan(catalog, targets, splits, np.sort(rows), originals, units)

    def fold(self, plan: Plan, fold: int, folds: int) -> Plan:
        """Validate on one fold of the training and validation samples, and train on the others."""
        if not 0 <= fold < folds:
            raise ValueError(f"`fold` is a fold's number from 0 and then the number of folds, got {[fold, folds]}.")
        rows = plan.pooled_rows()
        train, val = fold_rows(plan.catalog, rows, plan.target(rows), fold, folds, self.seed, plan.units)
        return replace(plan, splits=plan.splits | {"train": train, "val": val})

    def checked_folds(self, plan: Plan, folds: int | None, regions: Regions, each_alone: bool) -> int:
        """Return the number of folds, once each is known to be large enough for the regions."""
        if named := named_folds(plan.catalog, plan.pooled_rows()):
            if folds not in (None, len(named)) or len(named) < 2:
                raise ValueError(
                    f"The column of folds has {len(named)} values. It needs two or more, and --folds must be as many."
                )
            folds = len(named)
        pooled = replace(plan, splits=plan.splits | {"val": plan.pooled_rows()})
        positives = (plan.counts("train") if each_alone else pooled.counts("val")).values()
        if folds is None or not 2 <= folds <= max(counts.positives for counts in positives):
            _refuse_too_few_groups(plan)
            raise ValueError(f"--folds must be at least 1 and no more than the training positives, got {folds}.")
        if not each_alone:
            shortages = _shortages(pooled, "val", regions)
            _check_rare_labels(plan, regions, {"the data of the folds": shortages}, "Widen the region, or add data.")
        for fold in range(folds) if each_alone else ():
            shortages = _shortages(self.fold(plan, fold, folds), "val", regions)
            _check_rare_labels(plan, regions, {f"one of {folds} folds": shortages}, "Lower --folds.")
        return folds

    def check_splits(self, plan: Plan, regions: Regions, stage: str | None) -> None:
        """Refuse splits that are too small for a stage of the Trainer. ``fit`` may do without a test split."""
        untested = stage == "fit" and not self.test_share and not len(plan.splits["test"])
        if stage == "test":
            needed = ["test"]
        elif stage == "validate" or untested:
            needed = ["val"]
        else:
            needed = ["val", "test"]
        shortages = {f"the {split} split": _shortages(plan, split, regions) for split in needed}
        first = next((split for split in needed if shortages[f"the {split} split"]), needed[0])
        advice = f"Hold out more with `{first}_share`, widen the region, or add data."
        _check_rare_labels(plan, regions, shortages, advice)

    def class_targets(self, plan: Plan) -> dict[str, int]:
        """Return 1, 0, or -1 for not measured, for each class. A threshold may cut as many classes as samples."""
        if self.labelling.positive_threshold is not None or plan.targets.meanings.ndim > 1:
            return {}
        meanings = np.nan_to_num(plan.targets.meanings, nan=-1)
        return dict(zip(plan.catalog.class_names, map(int, meanings), strict=True))
