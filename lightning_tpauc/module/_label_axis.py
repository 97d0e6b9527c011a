"""What the mixin knows of its labels. Their names may come later than their regions, with the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lightning_tpauc.functional._labels import Regions, by_label, checked_names, is_for_each
from lightning_tpauc.functional._region import Region
from lightning_tpauc.losses._base import RunFacts


def _any_one(limit: Any) -> Any:
    if not is_for_each(limit) or not len(limit):
        return limit
    return next(iter(limit.values() if hasattr(limit, "values") else limit))


@dataclass(frozen=True)
class LabelAxis:
    """The options of ``setup_tpauc`` that say what is measured.

    Attributes:
        rules: The other fields of a ``Region``.
        count: The number of labels, or None for a binary problem.
        names: Their names. Without names they are numbered.
        follows_data: Whether the data is yet to say how many labels there are, as it does for the classifier.
    """

    min_tpr: Any
    max_fpr: Any
    left_out: Any
    rules: dict[str, Any]
    count: int | None = None
    names: list[str] | None = None
    follows_data: bool = False

    def named(self, labels: Any) -> "LabelAxis":
        """Return the axis of these labels. None stands for a binary problem."""
        if labels is None:
            return replace(self, follows_data=False)
        names = checked_names(labels)
        if self.count not in (None, len(names)):
            raise ValueError(f"The model has {self.count} labels, but there are {len(names)}: {names}.")
        return replace(self, count=len(names), names=names, follows_data=False)

    @cached_property
    def regions(self) -> Regions:
        """The region of each label. Until the data has named the labels, one region stands in for them."""
        if self.follows_data:
            return Regions(dict(by_label(Region(_any_one(self.min_tpr), _any_one(self.max_fpr), **self.rules))))
        numbers = None if self.count is None else map(str, range(self.count))
        return Regions.of(self.min_tpr, self.max_fpr, self.names or numbers, self.left_out, **self.rules)

    def regions_for(self, labels: list[str] | None) -> Regions:
        """Return the regions that the module will have once it has met data with these labels."""
        if self.follows_data or (labels and self.count and not self.names):
            return self.named(labels).regions
        if labels is None and self.count == 1 and not self.names:
            return Regions(dict(by_label(self.regions.first)))
        return self.regions

    def facts(self, ignore_index: int | None, class_counts: Any = None) -> RunFacts:
        """Return what the objectives are told. ``class_counts`` are those of a DataModule."""
        counts = by_label(class_counts)
        of_labels = []
        for name, region in self.regions.by_name.items():
            own: Any = counts.get(name)
            # Only named counts are trusted: a user's own `class_counts` is likelier to list the negatives first.
            sizes = (max(own.positives, 1), max(own.negatives, 1)) if hasattr(own, "positives") else None
            of_labels.append(RunFacts(region.min_tpr, region.max_fpr, ignore_index, sizes))
        if self.count is None:
            return of_labels[0]
        return replace(of_labels[0], class_counts=None, of_labels=tuple(of_labels))
