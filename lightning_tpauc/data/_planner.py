"""From a catalog to a plan: the positive classes, the long tail, the splits and the folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import compress
from typing import Any

import numpy as np
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn

from lightning_tpauc.data._long_tail import Imbalance, positive_class_mask, thin
from lightning_tpauc.data._plan import Plan
from lightning_tpauc.data._split import fold_rows, named_folds, shuffled_rows, split_rows
from lightning_tpauc.data.sources import Catalog
from lightning_tpauc.data.tables._labels import stray_spellings
from lightning_tpauc.functional import Region, check_choice, check_share, typed_decimal


def _mention_labels(catalog: Catalog, positive: np.ndarray) -> None:
    positives, negatives = (list(compress(catalog.class_names, side)) for side in (positive, ~positive))
    if len(negatives) > 1 and not catalog.indexed:
        listed = ", ".join(map(repr, negatives[:20])) + " and more" * (len(negatives) > 20)
        rank_zero_info(f"These labels count as negative: {listed}.")
    for label in [] if catalog.indexed else stray_spellings(positives, negatives):
        rows = np.count_nonzero(catalog.classes == catalog.class_names.index(label))
        rank_zero_warn(
            f"The label {label!r} counts as negative in {rows:,} rows, but looks like a spelling of "
            f"{' or '.join(map(repr, positives[:3]))}. Case does not count. Correct it, or add it to the positives."
        )


def _refuse_too_few_groups(plan: Plan) -> None:
    """No share or number of folds can help if a class lies in fewer groups than there are splits."""
    rows = plan.all_rows()
    groups, target = plan.groups(rows), plan.target(rows)
    if groups is None:
        return
    for label, name in ((1, "positives"), (0, "negatives")):
        found = sorted(set(groups[target == label].tolist()), key=str)
        if 0 < len(found) < len(plan.splits):
            where = f"{'group' if len(found) == 1 else 'groups'} {str(found)[1:-1]:.100}"
            raise ValueError(
                f"All {name} are in the {where}, and a group stays in one split, so some splits get none. Add {name} "
                "from other groups, or name a finer `group`, or none if the rows are independent."
            )


@dataclass(frozen=True)
class Planner:
    """The DataModule's options that decide which sample goes where."""

    positive_classes: Sequence[Any]
    positive_threshold: float | None
    imbalance: Imbalance
    imbalance_ratio: float | None
    val_share: float
    test_share: float
    seed: int

    def __post_init__(self) -> None:
        if bool(self.positive_classes) == (self.positive_threshold is not None):
            raise ValueError(
                "Say which samples are positive with exactly one of `positive_classes` and `positive_threshold`."
            )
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

    def plan(self, catalog: Catalog) -> Plan:
        """Decide the positive classes and the splits."""
        if catalog.classes is None:
            raise ValueError("The data has no labels, so it can only be given to `predict`. Check its path and layout.")
        mask = positive_class_mask(catalog, self.positive_classes, self.positive_threshold)
        rows = thin(catalog, shuffled_rows(catalog, self.seed), self.imbalance, self.imbalance_ratio or 0.01)
        positive = mask[catalog.classes]
        # A label that is cut by a threshold may have as many values as samples.
        strata = catalog.classes if self.positive_threshold is None else positive.astype(np.int64)
        splits = split_rows(catalog, rows, strata, positive, self.shares, self.seed)
        if self.positive_threshold is None:
            _mention_labels(catalog, mask)
        return Plan(catalog, catalog.classes, mask, splits)

    def fold(self, plan: Plan, fold: int, folds: int) -> Plan:
        """Validate on one fold of the training and validation samples, and train on the others."""
        if not 0 <= fold < folds:
            raise ValueError(f"`fold` is a fold's number from 0 and then the number of folds, got {[fold, folds]}.")
        rows = plan.pooled_rows()
        train, val = fold_rows(plan.catalog, rows, plan.target(rows), fold, folds, self.seed)
        return replace(plan, splits=plan.splits | {"train": train, "val": val})

    def checked_folds(self, plan: Plan, folds: int | None, region: Region) -> int:
        """Return the number of folds, once each is known to be large enough for the region."""
        if named := named_folds(plan.catalog, plan.pooled_rows()):
            if folds not in (None, len(named)) or len(named) < 2:
                raise ValueError(
                    f"The column of folds has {len(named)} values. It needs two or more, and --folds must be as many."
                )
            folds = len(named)
        if folds is None or not 2 <= folds <= plan.counts("train").positives:
            _refuse_too_few_groups(plan)
            raise ValueError(f"--folds must be at least 1 and no more than the training positives, got {folds}.")
        for fold in range(folds):
            if shortage := region.shortage(*self.fold(plan, fold, folds).counts("val")):
                _refuse_too_few_groups(plan)
                raise ValueError(f"One of {folds} folds is too small for the region: {shortage}. Lower --folds.")
        return folds

    def check_splits(self, plan: Plan, region: Region, stage: str | None) -> None:
        """Refuse splits that are too small for a stage of the Trainer. ``fit`` may do without a test split."""
        untested = stage == "fit" and not self.test_share and not len(plan.splits["test"])
        needed = ["val"] if stage == "validate" or untested else ["val", "test"]
        for split in ["test"] if stage == "test" else needed:
            if shortage := region.shortage(*plan.counts(split)):
                _refuse_too_few_groups(plan)
                raise ValueError(
                    f"The {split} split is too small for the region: {shortage}. Hold out more with `{split}_share`, "
                    "widen the region, or add data."
                )

    def class_targets(self, plan: Plan) -> dict[str, int]:
        """Return 1 for each positive class and 0 for each other, unless a threshold cuts as many labels as samples."""
        if self.positive_threshold is not None:
            return {}
        return dict(zip(plan.catalog.class_names, map(int, plan.positive_classes), strict=True))
