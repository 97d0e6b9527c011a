"""The ids, groups and subgroups that ``tpauc_step`` is given, and the digests of those that shaped a model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lightning_tpauc._types import Group, Options, plain
from lightning_tpauc.data._copies import Identity, Seen
from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.functional._units import coded_names, missing_names

RowNames = Tensor | np.ndarray | Sequence[Any]  # a number or a string for each row of a batch


def _as_list(names: Any) -> list[Any]:
    if hasattr(names, "tolist"):
        return names.reshape(-1).tolist()
    return [plain(name) for name in names]


class Names(NamedTuple):
    """What one batch's rows are called. They stay as they were given, since reading a tensor waits for its device."""

    ids: Any = None
    groups: Any = None
    by: Any = None

    @classmethod
    def checked(cls, rows: int, **given: RowNames | None) -> "Names":
        """Return a copy of some names, or refuse them."""
        kept = {}
        for role, names in given.items():
            if names is None:
                continue
            size = names.numel() if isinstance(names, Tensor) else np.size(np.asarray(names, object))
            if size != rows or isinstance(names, str):
                raise ValueError(
                    f"`{role}` needs a tensor or a list with one entry for each of the batch's {rows} samples, got "
                    f"{size}. For a mask, give one for each image."
                )
            kept[role] = names.detach().clone() if isinstance(names, Tensor) else _as_list(names)
        return cls(**kept)

    def as_lists(self) -> "Names":
        """Return them in plain types, which can be sent to another process."""
        return Names(*(None if names is None else _as_list(names) for names in self))


NO_NAMES = Names()


class NamedBatch(NamedTuple):
    """The ``names`` of a batch's ``rows``, of which each has a score or, as a mask, several ``pixels``."""

    rows: int
    pixels: int
    names: Names


def names_of_scores(batches: Sequence[NamedBatch], role: str) -> np.ndarray | None:
    """Return the "groups" or the "by" of every score. Without groups, the pixels of each mask form one."""
    batches = [batch for batch in batches if batch.rows]
    given = [getattr(batch.names, role) for batch in batches]
    pixels = np.repeat([batch.pixels for batch in batches], [batch.rows for batch in batches]).astype(np.int64)
    if all(names is None for names in given):
        if role == "by" or (pixels == 1).all():
            return None
        return np.arange(len(pixels)).repeat(pixels)
    if None in given:
        raise ValueError(f"`tpauc_step` was given `{role}` for some batches and not for others. Give them for all.")
    names = np.array(list(chain.from_iterable(given)), object)
    if role == "by":
        return names.repeat(pixels)
    if missing_names(names).any():
        raise ValueError("`groups` has missing values. Give each such sample a group of its own.")
    return coded_names(names)[1].repeat(pixels)


class MetSamples:
    """Remembers the samples that train and validate a module.

    Attributes:
        seen: Their digests, if anything is known of them.
    """

    def __init__(self) -> None:
        self.seen: Seen | None = None
        self._waiting: list[tuple[bool, Names]] = []
        self._known: dict[str, set[Any]] = {"ids": set(), "groups": set()}
        self._of_training: set[str] = set()  # the roles that it has named

    def note(self, names: Names, is_training: bool) -> None:
        """Note one batch."""
        if names.ids is not None or names.groups is not None:
            self._waiting.append((is_training, names))

    def restore(self, seen: Seen | None) -> None:
        """Go on from a checkpoint."""
        self.seen, self._known = seen, {"ids": set(), "groups": set()}
        self._of_training = set() if seen is None or seen.is_partial else set(seen.digests)

    def settle(self, group: Group) -> None:
        """Add what all ranks have noted to the digests. Every rank must call it."""
        waiting, self._waiting = self._waiting, []
        for role, known in self._known.items():
            batches = [(trains, getattr(names, role)) for trains, names in waiting if getattr(names, role) is not None]
            own = set(chain.from_iterable(_as_list(names) for _, names in batches)) - known
            of_ranks = gather_objects((any(trains for trains, _ in batches), own), group)
            if any(trains for trains, _ in of_ranks):
                self._of_training.add(role)
            new = set().union(*(names for _, names in of_ranks))
            if new:
                known |= new
                named: Options = {role: np.array(list(new), object)}
                self.seen = Seen.of(Identity(len(new), **named), self.seen)
        if self.seen is not None:
            is_partial = bool(self.seen.digests.keys() & self._known.keys() - self._of_training)
            self.seen = replace(self.seen, is_partial=is_partial)

    def among(self, names: Names, rows: int) -> tuple[np.ndarray, bool]:
        """Return a mask of a batch's samples that shaped the model, and whether that could be checked."""
        if self.seen is None:
            return np.zeros(rows, bool), False
        ids, groups, _ = (None if each is None else np.array(each, object) for each in names.as_lists())
        return self.seen.among(Identity(rows, ids=ids, groups=groups))
