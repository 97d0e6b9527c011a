"""The one reader of labels: 1 for positive, 0 for negative and NaN for not measured. It needs no Lightning."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, get_close_matches
from itertools import product
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc.data.sources._base import Catalog, number_classes
from lightning_tpauc.data.tables._cells import FLAG_WORDS, is_number, label_key, parse_number, tag_key, tags_in
from lightning_tpauc.data.tables._encoder import are_flags
from lightning_tpauc.data.tables._table import RawTable
from lightning_tpauc.functional._labels import checked_names

NO = {*FLAG_WORDS[0], "-1", "-", "negative", "neg"}
YES = {*FLAG_WORDS[1], "+", "positive", "pos"}
_YAML_BOOLEANS = {True: ("true", "yes", "on", "1"), False: ("false", "no", "off", "0")}


class UnclearLabel(ValueError):
    """A label that only a guess could take for negative."""

    def __init__(self, message: str, label: str = "") -> None:
        super().__init__(message)
        self.label = label


def find_class(catalog: Catalog, wanted: str | float) -> int:
    """Return the place of the class that a user names."""
    names = catalog.class_names
    keys = list(map(catalog.key, names))
    # YAML reads a bare yes as True, so a boolean stands for any of its spellings.
    spellings = _YAML_BOOLEANS[wanted] if isinstance(wanted, bool) else (catalog.key(wanted),)
    by_name = next((keys.index(key) for key in spellings if key in keys), None)
    by_name = names.index(wanted) if isinstance(wanted, str) and wanted in names else by_name
    if catalog.indexed and type(wanted) is int and 0 <= wanted < len(names):
        if by_name not in (None, wanted):
            raise ValueError(
                f"The positive class {wanted} may be the class named {names[by_name or 0]!r} or the one at that index, "
                f'{names[wanted]!r}. Give its name as a string, such as "class:{names[by_name or 0]}".'
            )
        return wanted
    if by_name is None and str(wanted).removeprefix("class:") in names:
        by_name = names.index(str(wanted).removeprefix("class:"))
    if by_name is not None:
        return by_name
    close = get_close_matches(str(wanted), names, n=1)
    raise ValueError(
        f"There is no class {wanted!r}.{f' Did you mean {close[0]!r}?' if close else ''} The {len(names)} classes "
        f"{'(by name, or by index from 0) ' if catalog.indexed else ''}are {', '.join(map(repr, names[:20]))}"
        f"{' and more' if len(names) > 20 else ''}."
    )


def reaches(labels: Sequence[str], threshold: float) -> np.ndarray:
    """Return whether each numeric label is at least ``threshold``."""
    values = [parse_number(label, ".") for label in labels]
    for label, value in zip(labels, values, strict=True):
        if value is None or "," in label:
            raise ValueError(f"`positive_threshold` needs labels that are plain numbers, but one is {label!r}.")
    return np.array(values) >= threshold


class Targets(NamedTuple):
    """The samples' classes, what each class means, and the labels' names if there are several.

    Several labels come either from a column of ``classes`` for each, or from a column of ``meanings`` for each.
    """

    classes: np.ndarray
    meanings: np.ndarray
    names: list[str] | None = None

    def of(self, rows: np.ndarray) -> np.ndarray:
        """Return whole numbers for one label, with -1 for not measured, and else floats with a column for each."""
        found = self.meanings[self.classes[rows]]
        if self.names is None:
            return np.nan_to_num(found, nan=-1).astype(np.int64)
        return found.astype(np.float32)


def _present(catalog: Catalog, wanted: Sequence[Any]) -> list[int]:
    """Return the places of some classes. A code that this data happens to lack is no mistake."""
    places = []
    for name in wanted:
        try:
            places.append(find_class(catalog, "" if name is None else name))
        except ValueError:
            if catalog.indexed:
                raise
    return places


def _has_gap(classes: Sequence[Any]) -> bool:
    """Say whether some classes include the empty cell, which YAML may also give as null."""
    return "" in classes or None in classes


def _other_spellings(catalog: Catalog, positives: list[int], places: list[int]) -> list[int]:
    """Return the classes that surely are a positive one again: a folder in another case, or ``Y`` beside ``yes``."""
    keys = {place: catalog.key(catalog.class_names[place]) for place in {*places, *positives}}
    same = {keys[place] for place in positives}
    if same & set(FLAG_WORDS[1]) and are_flags(set(keys.values())) and not set(keys.values()) <= {*FLAG_WORDS[1], ""}:
        same |= set(FLAG_WORDS[1])
    return [place for place in places if keys[place] in same and place not in positives]


def _looks_like(label: str, positive: str) -> bool:
    if {label, positive} <= YES:
        return True
    numbers = r"\d+|\b[ivx]+\b"
    if re.findall(numbers, label) != re.findall(numbers, positive) or is_number(label):
        return False
    family = re.match(r".*[-_ ]|", commonprefix([label, positive]))  # as in class_a and class_b
    shorter, longer = sorted((each[family.end() :] for each in (label, positive)), key=len)  # type: ignore[union-attr]
    if re.fullmatch(rf"(no|non|not|un|ab|in|a|fe)[-_ ]?{re.escape(shorter)}", longer):  # its opposite
        return False
    is_typo = SequenceMatcher(None, shorter, longer).ratio() >= 0.8 or sorted(shorter) == sorted(longer) and shorter[2:]
    return bool(is_typo) or (longer.startswith(shorter) and len(longer) > 2)


def _refuse_stray_spellings(catalog: Catalog, positives: list[str], negatives: list[str]) -> None:
    """One negative label is the other class, however it looks."""
    if catalog.indexed or not 2 <= len(negatives) <= 1000:
        return
    for label, positive in product(negatives, positives):
        if label and label not in NO and _looks_like(label, positive):
            raise UnclearLabel(
                f"The label {label!r:.60} looks like a spelling of the positive {positive!r:.60}. Correct it, or add "
                "it to `positive_classes`. If it is negative, set `negative_classes` to "
                f"{json.dumps(negatives[:20])}.",
                label,
            )


@dataclass(frozen=True)
class Labelling:
    """The options that say which samples are positive. If none does, they are those with a word for yes.

    Attributes:
        expected: The labels of a model, which the data must then give in that order.
    """

    positive_classes: Sequence[Any]
    positive_threshold: float | None = None
    negative_classes: Sequence[Any] = ()
    unmeasured_classes: Sequence[Any] = ()
    one_vs_rest: bool = False
    expected: list[str] | None = None

    def check(self, has_tags: bool) -> None:
        """Refuse options that contradict each other, or that leave the positives open."""
        if self.one_vs_rest or has_tags:
            if self.positive_threshold is not None:
                raise ValueError("Each class or tag is a label of its own here, so leave out `positive_threshold`.")
        elif bool(self.positive_classes) == (self.positive_threshold is not None):
            raise ValueError(
                "Say which samples are positive with exactly one of `positive_classes` and `positive_threshold`. For a "
                "column of tags, give its `tag_separator` instead."
            )
        lists = self.positive_classes, self.negative_classes, self.unmeasured_classes
        keys = [key for classes in lists for key in set(map(tag_key if has_tags else label_key, classes))]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise ValueError(f"{twice!r} is in two of `positive_classes`, `negative_classes` and `unmeasured_classes`.")

    def with_gaps(self) -> "Labelling":
        """Return the same for cases in service, where an empty cell is not known yet unless it means negative."""
        if _has_gap(self.negative_classes):
            return self
        return replace(self, unmeasured_classes=[*self.unmeasured_classes, ""])

    def targets(self, catalog: Catalog) -> Targets:
        """Return those of a labelled catalog."""
        assert catalog.classes is not None
        if catalog.tag_separator is not None:
            return self._of_tags(catalog, catalog.classes, catalog.tag_separator)
        if self.one_vs_rest and catalog.label_names is not None:
            raise ValueError("`one_vs_rest` makes labels of the classes of one column, and here there are several.")
        if self.one_vs_rest:
            return self._of_classes(catalog, catalog.classes)
        meanings = self._meanings(catalog)
        if catalog.label_names is None or self.expected is None:
            return Targets(catalog.classes, meanings, catalog.label_names)
        if absent := [name for name in self.expected if name not in catalog.label_names]:
            raise ValueError(f"The model has the label {absent[0]!r}, and the data has only {catalog.label_names}.")
        places = [catalog.label_names.index(name) for name in self.expected]
        return Targets(catalog.classes[:, places], meanings, self.expected)

    def _meanings(self, catalog: Catalog) -> np.ndarray:
        names, negatives = catalog.class_names, _present(catalog, self.negative_classes)
        meanings = np.full(len(names), np.nan)
        if "" in names and catalog.label_names is not None:
            gaps = [names.index("")]
        else:
            gaps = []
            self._refuse_gaps(catalog, "the label is missing")
        open_places = sorted(set(range(len(names))) - {*negatives, *_present(catalog, self.unmeasured_classes), *gaps})
        if self.positive_threshold is not None:
            meanings[open_places] = reaches([names[place] for place in open_places], self.positive_threshold)
        else:
            positives = self._positives(catalog)
            positives += _other_spellings(catalog, positives, open_places)
            others = [place for place in open_places if place not in positives]
            self._refuse_guess(catalog, positives, others, bool(gaps))
            meanings[positives], meanings[others] = 1, 0
        meanings[negatives] = 0
        if self.expected is None and not ((meanings == 0).any() and (meanings == 1).any()):
            if gaps:
                advice = """ If an empty cell means negative, set `negative_classes` to [""]."""
            else:
                advice = ""
            raise ValueError(
                f"{'Every' if (meanings == 1).any() else 'No'} class is positive, with labels from {names[0]!r} to "
                f"{names[-1]!r}. Change `positive_classes` or `positive_threshold`.{advice}"
            )
        return meanings

    def _refuse_gaps(self, catalog: Catalog, finding: str) -> None:
        if "" in catalog.class_names and not _has_gap([*self.negative_classes, *self.unmeasured_classes]):
            rows = np.count_nonzero(catalog.classes == catalog.class_names.index(""))
            raise UnclearLabel(
                f"{catalog.first_gap}: {finding}, in {rows:,} {'row' if rows == 1 else 'rows'}. If an empty cell means "
                'that the label is not known yet, set `unmeasured_classes` to [""]. If it means negative, set '
                '`negative_classes` to [""].'
            )

    def _positives(self, catalog: Catalog) -> list[int]:
        """Columns of many labels need not hold every positive code, and new data for a model need hold none."""
        if not self.positive_classes:
            return [place for place, name in enumerate(catalog.class_names) if name in YES]
        present = _present(catalog, self.positive_classes)
        if catalog.label_names is not None and (present or self.expected is not None):
            return present
        return [find_class(catalog, wanted) for wanted in self.positive_classes]

    def _refuse_guess(self, catalog: Catalog, positives: list[int], others: list[int], has_gaps: bool) -> None:
        """Beside the named positives of one label, all other classes are negative, unless the negatives are named."""
        codes = [catalog.class_names[place] for place in others]
        if catalog.label_names is None and self.positive_classes and not self.negative_classes:
            _refuse_stray_spellings(catalog, [catalog.class_names[place] for place in positives], codes)
            return
        is_the_other_class = len(codes) == 1 and positives and not has_gaps and not self.negative_classes
        if is_the_other_class and (self.positive_classes or codes[0] in NO):
            return
        unclear = [code for code in codes if code == "-1" or code not in NO]  # -1 often stands for "uncertain"
        if not unclear:
            return
        holders = np.reshape(catalog.classes == catalog.class_names.index(unclear[0]), (len(catalog.ids), -1))
        if catalog.label_names:
            where = f", first in the column {catalog.label_names[holders.any(0).argmax()]!r}"
        else:
            where = ""
        raise UnclearLabel(
            f"It is not clear what the label {unclear[0]!r:.60} means, which is in {holders.sum():,} cells{where}. "
            "Correct it, or list it under `positive_classes`, `negative_classes` or `unmeasured_classes`.",
            unclear[0],
        )

    def _chosen(self, catalog: Catalog) -> dict[str, int | None]:
        """Return the classes that become labels: the place of each by its name, or None if the data lacks it."""
        names = [catalog.spellings.get(name, name) for name in catalog.class_names]
        if self.expected is not None:
            by_key = {catalog.key(name): place for place, name in enumerate(names)}
            return {
                name: names.index(name) if name in names else by_key.get(catalog.key(name)) for name in self.expected
            }
        skipped = _present(catalog, [*self.negative_classes, *self.unmeasured_classes])
        places = [find_class(catalog, wanted) for wanted in self.positive_classes]
        places = places or [place for place in range(len(names)) if place not in skipped]
        return dict(zip(checked_names(names[place] for place in places), places, strict=True))

    def _of_classes(self, catalog: Catalog, classes: np.ndarray) -> Targets:
        chosen = self._chosen(catalog)
        meanings = np.stack([np.arange(len(catalog.class_names)) == place for place in chosen.values()], 1)
        meanings = meanings.astype(np.float32)
        meanings[_present(catalog, self.unmeasured_classes)] = np.nan
        return Targets(classes, meanings, list(chosen))

    def _of_tags(self, catalog: Catalog, classes: np.ndarray, separator: str) -> Targets:
        self._refuse_gaps(catalog, "there is no tag")
        lists = [tags_in(cell, separator) for cell in catalog.class_names]
        spellings = {tag_key(tag): tag for tags in reversed(lists) for tag in tags}
        keys = number_classes(spellings)[1]
        tags = replace(catalog, class_names=keys, spellings=spellings, indexed=False)
        chosen, places = self._chosen(tags), {key: place for place, key in enumerate(keys)}
        columns = {place: column for column, place in enumerate(chosen.values())}
        unmeasured = set(_present(tags, self.unmeasured_classes))
        gap_is_unmeasured = _has_gap(self.unmeasured_classes)
        meanings = np.zeros((len(lists), len(chosen)), np.float32)
        for row, own in enumerate({places[tag_key(tag)] for tag in cell} for cell in lists):
            if own & unmeasured or (gap_is_unmeasured and not catalog.class_names[row]):
                meanings[row] = np.nan
            meanings[row, [columns[place] for place in own if place in columns]] = 1
        return Targets(classes, meanings, list(chosen))


def label_matrix(table: RawTable, columns: Sequence[int]) -> tuple[np.ndarray, list[str]]:
    """Return each cell's place among the distinct labels of some columns, and those labels. An empty one is ""."""
    read = [table.values(column, as_labels=True) for column in columns]
    names = sorted({cell for cells, _ in read for cell in cells})
    places = {name: place for place, name in enumerate(names)}
    return np.stack([np.array([places[cell] for cell in cells], np.int32)[rows] for cells, rows in read], 1), names


def listed_labels(table: RawTable, columns: Sequence[int], *, are_many: bool, separator: str | None = None) -> Catalog:
    """Return a catalog of a table's numbered rows, with their labels as the cells have them."""
    catalog = Catalog(np.arange(len(table.lines)), None, [], indexed=False, tag_separator=separator)
    if separator is not None:  # whose tags are kept as typed, since 1,10 is no number here
        cells, rows = table.values(columns[0])
        classes, catalog.class_names = number_classes(cells)
        catalog.classes = classes[rows]
    elif are_many:
        catalog.label_names = checked_names(map(table.name, columns))
        catalog.classes, catalog.class_names = label_matrix(table, columns)
    else:
        keys, rows = table.values(columns[0], as_labels=True)
        classes, catalog.class_names = number_classes(keys)
        catalog.classes, typed = classes[rows], table.values(columns[0])[0]
        catalog.spellings = {key: cell for key, cell in zip(keys[::-1], typed[::-1], strict=True) if not is_number(key)}
    if catalog.label_names is None and "" in catalog.class_names:
        catalog.first_gap = table.where(columns[0], int(np.argmax(catalog.classes == catalog.class_names.index(""))))
    return catalog


def read_labels(table: RawTable, columns: Sequence[int], catalog: Catalog, labelling: Labelling) -> np.ndarray:
    """Return the targets of ``listed_labels`` for a command that is given scores. Neither class need be present."""
    labelling = replace(labelling, expected=labelling.expected or catalog.label_names or [])
    try:
        return labelling.targets(catalog).of(catalog.ids)
    except UnclearLabel as unclear:
        if not unclear.label:
            raise ValueError(re.sub(r'set `(\w+)_classes` to \[""]', r'add --\1 ""', str(unclear))) from None
        holders = np.asarray(catalog.classes).reshape(len(catalog.ids), -1) == catalog.class_names.index(unclear.label)
        row, place = np.argwhere(holders)[0]
        raise ValueError(
            f"{table.where(columns[place], row)}: it is not clear what the label {unclear.label!r:.60} means. Correct "
            "it, or name it with --positive, --negative or --unmeasured."
        ) from None
