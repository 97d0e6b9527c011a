"""The label axis: the labels' names, the region of each, and which of them count in the mean."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, Literal, TypeVar

import numpy as np

from lightning_tpauc._types import Options
from lightning_tpauc.functional._region import Region

MOST_LABELS = 1000
UNNAMED = ""  # the only label of a binary problem
_OTHERS = "others"

Limit = float | list[float] | dict[str, float]  # one for all labels, or one for each
LeftOut = Literal["rare"] | list[str | int] | None
Thing = TypeVar("Thing")


def by_label(things: Thing | Mapping[str, Thing]) -> Mapping[str, Thing]:
    """Return what a binary problem has one of in the form that many labels have."""
    if isinstance(things, Mapping):
        return things
    return {UNNAMED: things}


def one_or_each(things: Mapping[str, Thing]) -> Any:
    """Return the only thing of a binary problem, or else those of all labels. It undoes ``by_label``."""
    if UNNAMED in things:
        return things[UNNAMED]
    return dict(things)


def column_name(stem: str, label: str) -> str:
    """Return the name of a label's column in a table of results, such as score_fraud."""
    if label == UNNAMED:
        return stem
    return f"{stem}_{label}"


def checked_names(labels: Iterable[Any]) -> list[str]:
    """Return the labels' names as text, or refuse them."""
    if isinstance(labels, str):
        raise ValueError(f"`labels` must be a list of names, such as [{labels!r}].")
    names = list(map(str, labels))
    if not 1 <= len(names) <= MOST_LABELS:
        raise ValueError(
            f"There are {len(names):,} labels, and there can be from 1 to {MOST_LABELS:,}. Name those that you need."
        )
    if UNNAMED in names:
        raise ValueError("One of the labels has no name. Give it one.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"The label {name!r} is given twice. Each needs a name of its own.")
    return names


def refuse_unknown_labels(option: str, given: Iterable[str], names: Sequence[str]) -> None:
    """Refuse an option that names a label which is not there."""
    for name in given:
        if name not in names:
            close = get_close_matches(name, names, n=1)
            if close:
                advice = f"Did you mean {close[0]!r}?"
            else:
                advice = f"The labels are {list(names)}."
            raise ValueError(f"`{option}` names {name!r}, which is not a label. {advice}")


def is_for_each(value: Any) -> bool:
    """Say whether an option gives each label a value of its own."""
    return hasattr(value, "items") or np.ndim(value) > 0


def for_each_label(option: str, value: Any, names: Sequence[str]) -> list[Any]:
    """Return an option's value for each label. It is one for all, a list, or a dict in which "others" is the rest."""
    if not is_for_each(value):
        return [value] * len(names)
    if list(names) == [UNNAMED]:
        raise ValueError(f"`{option}` has a value for each of several labels, but there is one label. Give one number.")
    if not hasattr(value, "items"):
        if len(value) != len(names):
            raise ValueError(f"`{option}` has {len(value)} values for {len(names)} labels. Give one, or one for each.")
        if hasattr(value, "tolist"):
            return value.tolist()
        return list(value)
    given = {str(name): item for name, item in value.items()}
    refuse_unknown_labels(option, given.keys() - {_OTHERS}, names)
    missing = [name for name in names if name not in given]
    if missing and _OTHERS in names:
        raise ValueError(f"`{option}` has no value for the label {missing[0]!r}. Add it: {_OTHERS!r} is a label here.")
    if missing and _OTHERS not in given:
        raise ValueError(f"`{option}` has no value for the label {missing[0]!r}. Add it, or add one for {_OTHERS!r}.")
    return [given[name if name in given else _OTHERS] for name in names]


@dataclass(frozen=True)
class Regions:
    """The region of each label, by its name. A binary problem has one label, without a name.

    Attributes:
        left_out: The labels that do not count in the mean, or "rare" for any that are too rare for their region.
    """

    by_name: dict[str, Region]
    left_out: Literal["rare"] | tuple[str, ...] = ()

    @classmethod
    def of(
        cls, min_tpr: Any, max_fpr: Any, labels: Iterable[Any] | None = None, left_out: Any = None, **rules: Any
    ) -> "Regions":
        """Check the options as a user gives them. ``rules`` are the other fields of a ``Region``."""
        names = [UNNAMED] if labels is None else list(labels)
        lows, highs = for_each_label("min_tpr", min_tpr, names), for_each_label("max_fpr", max_fpr, names)
        regions = {name: Region(low, high, **rules) for name, low, high in zip(names, lows, highs, strict=True)}
        if isinstance(left_out, str) and left_out == "rare":
            return cls(regions, "rare")
        if left_out is None:
            left_out = ()
        else:
            left_out = tuple(map(str, [left_out] if isinstance(left_out, str) else left_out))
        if left_out and labels is None:
            raise ValueError("`left_out` is for several labels, and there is one. Leave it out.")
        refuse_unknown_labels("left_out", left_out, names)
        if set(left_out) == set(names):
            raise ValueError("`left_out` names every label, which leaves no mean. Keep at least one.")
        return cls(regions, left_out)

    @property
    def names(self) -> list[str] | None:
        """The labels, or None for a binary problem."""
        if UNNAMED in self.by_name:
            return None
        return list(self.by_name)

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of one sample's scores as users see them."""
        if UNNAMED in self.by_name:
            return ()
        return (len(self.by_name),)

    @property
    def first(self) -> Region:
        """That of the first label, or of the only one."""
        return next(iter(self.by_name.values()))

    @property
    def are_alike(self) -> bool:
        """Whether all labels have one region."""
        return len(set(self.by_name.values())) == 1

    def counts_in_mean(self, name: str) -> bool:
        """Say whether a label is a part of the mean, if it has enough samples."""
        return self.left_out == "rare" or name not in self.left_out

    def with_exact_edges(self) -> "Regions":
        """Return the regions that weighted samples are scored in."""
        return replace(self, by_name={name: replace(region, edges="exact") for name, region in self.by_name.items()})

    def options(self) -> Options:
        """Return the arguments of ``of`` that give these regions."""
        options = dict(vars(self.first))
        if not self.are_alike:
            for limit in ("min_tpr", "max_fpr"):
                options[limit] = [getattr(region, limit) for region in self.by_name.values()]
        if self.names is None:
            return options
        return options | {"labels": self.names, "left_out": self.left_out}
