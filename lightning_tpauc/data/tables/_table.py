"""A user's table, whose columns are read as numbers or text with errors that name the row."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_tpauc.data.tables._cells import (
    MISSING,
    DecimalMark,
    clean,
    column_key,
    currency_of,
    is_missing,
    is_number,
    label_key,
    parse_number,
)

Column = str | int

Cells = Any  # a NumPy array of numbers, or an Arrow array of text without nulls

ROW_NAMES = "row.names"  # the column that R writes without a name
UNSAVED = "\ufffd="  # before the address of a formula that has no value
_MAYBE_THOUSANDS = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"
_GAPS = pa.array(sorted({spelling for cell in MISSING for spelling in (cell, cell.upper())} | {"NaN"}))


def is_blank(cells: Cells) -> np.ndarray:
    """Return a mask of the cells of text that hold only spaces."""
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(cells), ""))


def as_column_number(column: Column) -> int | None:
    """Return the position that ``column`` gives, if it is written as a whole number."""
    if not re.fullmatch(r"-?[0-9]+", str(column)):
        return None
    return int(column)


def compiled(pattern: str, option: str) -> re.Pattern[str]:
    """Return an option's regular expression."""
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"`{option}` is not a regular expression: {error}.") from None


def names_in_paths(paths: Iterable[str], pattern: str, option: str) -> np.ndarray:
    """Return what a pattern finds in each path: its first part in parentheses, or else its whole match."""
    expression, names = compiled(pattern, option), []
    for path in paths:
        match = expression.search(path)
        if match is None or not match[min(expression.groups, 1)]:
            raise ValueError(f"`{option}` {pattern!r} finds no group in {path!r}. It must match every sample.")
        names.append(match[min(expression.groups, 1)])
    return np.array(names, dtype=object)


@lru_cache(maxsize=8)  # a served model meets the same header in every request
def _places_of(names: tuple[str, ...]) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Return the columns that have each name, as it is spelt and as it is meant."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        exact.setdefault(name, []).append(place)
        loose.setdefault(column_key(name), []).append(place)
    return exact, loose


@dataclass
class RawTable:
    """Columns of text, or of numbers where the file has types. ``lines`` are the rows' numbers in the file."""

    path: Path
    names: list[str] | None
    columns: list[Cells]
    lines: Sequence[int]
    delimiter: str | None = None
    empty_tail: int = 0  # columns at the end that had no name and no value, and were left out
    decimal: DecimalMark | None = None
    trained_decimal: DecimalMark | None = None  # the training file's, for numbers that this one leaves in doubt
    appended: list[tuple[int, Path]] = field(default_factory=list)  # the first row of each further file
    is_workbook: bool = False
    categories: Set[int] = frozenset()  # the columns whose type says that they hold categories

    def name(self, column: int) -> str:
        """Return the column's name, or its number if it has none."""
        return (self.names and self.names[column]) or str(column)

    @property
    def row_word(self) -> str:
        """What ``lines`` counts."""
        return "line" if self.delimiter else "row"

    def file_sizes(self) -> list[int]:
        """Return the rows of each file that the table was joined from."""
        return np.diff([0, *(start for start, _ in self.appended), len(self.lines)]).tolist()

    def cell(self, column: int, row: int) -> str:
        """Return one cell, for a reader."""
        value = self.columns[column][row]
        if isinstance(value, np.floating):
            return f"{value:.6g}"
        return clean(str(value))

    def where(self, column: int, row: int) -> str:
        """Name a cell, for an error message."""
        path = [self.path, *(path for start, path in self.appended if start <= row)][-1]
        return f"{path}, {self.row_word} {self.lines[row]}, column {self.name(column)!r}"

    @cached_property
    def _places(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        return _places_of(tuple(self.names or ()))

    def lookup(self, column: Column) -> int | None:
        """Return the position of a column given by name, or by number from 0 or from -1 at the end."""
        exact, loose = self._places
        matches = exact.get(str(column)) or loose.get(column_key(str(column)), [])
        if len(matches) > 1:
            raise ValueError(f"{self.path} has several columns named {column!r}: {matches}. Give its number instead.")
        if matches:
            return matches[0]
        number, width = as_column_number(column), len(self.columns)
        if number is not None and -width <= number < width:
            return number % width
        return None

    def find(self, column: Column) -> int:
        """Return the position of a column that must exist."""
        if (place := self.lookup(column)) is not None:
            return place
        numbers = f"numbered from 0 to {len(self.columns) - 1}"
        if self.names is None:
            raise ValueError(f"{self.path} has no column {column!r}. It has no header, and its columns are {numbers}.")
        listed = ", ".join(f"{name!r:.40}" for name in self.names[:30])
        close = get_close_matches(str(column), self.names, n=1)
        raise ValueError(
            f"{self.path} has no column {column!r}.{f' Did you mean {close[0]!r}?' if close else ''} Its columns, "
            f"{numbers}, are {listed}{' and more' if len(self.names) > 30 else ''}."
        )

    def refuse_unsaved_formulas(self, column: int) -> None:
        """Refuse a column of a workbook in which a formula has never been worked out."""
        cells = self.columns[column]
        if not self.is_workbook or isinstance(cells, np.ndarray):
            return
        if (row := pc.index(pc.starts_with(cells, UNSAVED), True).as_py()) >= 0:
            raise ValueError(
                f"{self.where(column, row)}: the formula in {cells[row].as_py().removeprefix(UNSAVED)} has no saved "
                "value. Open the workbook in a spreadsheet program and save it, which works the formulas out."
            )

    def distinct(self, column: int) -> tuple[list[str], np.ndarray]:
        """Return the distinct cells in order of appearance, and the place of each row among them."""
        self.refuse_unsaved_formulas(column)
        cells = self.columns[column]
        if isinstance(cells, np.ndarray):
            coded = pa.array(cells.astype(np.float32) if cells.dtype == np.float16 else cells).dictionary_encode()
            return np.asarray(coded.dictionary).astype(cells.dtype).astype(str).tolist(), np.asarray(coded.indices)
        coded = (cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells).dictionary_encode()
        return coded.dictionary.to_pylist(), np.asarray(coded.indices)

    def _cleaned(self, column: int) -> tuple[list[str], np.ndarray]:
        cells, rows = self.distinct(column)
        return list(map(clean, cells)), rows

    def as_typed(self, column: int) -> np.ndarray:
        """Return a column exactly as it is in the file, so that an output joins to it."""
        cells, rows = self.distinct(column)
        return np.array(cells, dtype=object)[rows]

    def values(self, column: int, *, as_labels: bool = False) -> tuple[list[str], np.ndarray]:
        """Return what ``text`` does as a short list, which may repeat itself, and each row's place in it."""
        cells, rows = self._cleaned(column)
        signs = ("-",) if "+" in cells else ()  # elsewhere a dash stands for no value
        spelt = map(label_key, cells) if as_labels else cells
        return ["" if is_missing(cell) and cell not in signs else s for cell, s in zip(cells, spelt, strict=True)], rows

    def text(self, column: int, *, as_labels: bool = False, allow_missing: bool = False) -> np.ndarray:
        """Return a column as strings, with "" where a value is missing. Labels are brought to one spelling."""
        cells, rows = self.values(column, as_labels=as_labels)
        values = np.array(cells, dtype=object)[rows]
        if not allow_missing:
            self.refuse_missing(column, values == "")
        return values

    def comparable(self, column: int) -> np.ndarray:
        """Return a number for each cell, which is the same for the same value. A gap is NaN."""
        numbers = self._plain_numbers(column)
        if numbers is not None:
            return numbers
        cells, rows = self.values(column, as_labels=True)
        codes = {cell: float(code) for code, cell in enumerate(cells)} | {"": np.nan}
        return np.array([codes[cell] for cell in cells])[rows]

    def names_in(self, column: int, *, allow_missing: bool = False) -> np.ndarray:
        """Return a column of names, where ``North`` and ``north`` are one name that is spelt as it first was."""
        keys, typed = (self.text(column, as_labels=labels, allow_missing=allow_missing) for labels in (True, False))
        first = dict(zip(keys[::-1], typed[::-1], strict=True))
        return np.array([first[key] for key in keys], dtype=object)

    def groups(self, column: Column, pattern: str | None = None) -> np.ndarray:
        """Return each row's group, such as its patient: its cell, or what a pattern finds there."""
        if pattern is None:
            return self.text(self.find(column), as_labels=True)
        cells = (cell.replace("\\", "/") for cell in self.text(self.find(column)))
        return np.array(list(map(label_key, names_in_paths(cells, pattern, "group_pattern"))), dtype=object)

    def currency(self, column: int) -> str:
        """Return that of a column of numbers, or "". Amounts in several cannot be compared."""
        if self._plain_numbers(column) is not None:
            return ""
        first, *others = sorted(set(map(currency_of, self._cleaned(column)[0])) - {""}) or [""]
        if others:
            raise ValueError(
                f"{self.path}: column {self.name(column)!r} has amounts in {first} and in {others[0]}. Convert them."
            )
        return first

    def taken(self, rows: np.ndarray) -> "RawTable":
        """Return a table of some of the rows of one file."""
        columns = [cells.take(rows) for cells in self.columns]
        return replace(self, columns=columns, lines=np.asarray(self.lines)[rows].tolist())

    def weights(self, column: Column) -> np.ndarray:
        """Return a column of sample weights."""
        weights = self.numbers(place := self.find(column))
        if (bad := (weights < 0) | np.isinf(weights)).any():
            raise ValueError(f"{self.where(place, int(bad.argmax()))}: a weight must be finite and not negative.")
        return weights

    def subgroups(self, column: Column) -> np.ndarray:
        """Return each row's subgroup, such as its site, or "" if it names none."""
        return self.names_in(self.find(column), allow_missing=True)

    def scores(self, column: int) -> np.ndarray:
        """Return a column as float64, or as int64 if it holds whole numbers that float64 would tie."""
        values, cells = self.numbers(column), self.columns[column]
        largest = np.abs(values).max()
        if largest < 2**53 or (isinstance(cells, np.ndarray) and cells.dtype.kind == "f"):
            return values
        typed = self.text(column)
        if not all(re.fullmatch(r"[-+]?[0-9]+", cell) for cell in typed):
            return values
        if largest >= 2**63:
            where = self.where(column, int(np.abs(values).argmax()))
            raise ValueError(f"{where}: whole scores must be below 2**63 to be told apart. Rank them first.")
        return np.array(list(map(int, typed)), dtype=np.int64)

    def refuse_repeats(self, column: int, ids: np.ndarray, consequence: str) -> None:
        """Refuse an id that stands in two rows."""
        first_rows: dict[str, int] = {}
        for row, name in enumerate(ids):
            if (first := first_rows.setdefault(name, row)) != row:
                also = f"{self.row_word} {self.lines[first]}"
                raise ValueError(f"{self.where(column, row)}: {name!r:.60} is also on {also}, so {consequence}")

    def refuse_missing(self, column: int, missing: np.ndarray) -> None:
        """Refuse the gaps that a mask marks."""
        if missing.any():
            if missing.sum() > 1:
                others = f", as in {missing.sum() - 1} more rows"
            else:
                others = ""
            where = self.where(column, int(missing.argmax()))
            raise ValueError(f"{where}: the value is missing{others}. Fill it in, or remove the row.")

    def is_numeric(self, column: int) -> bool:
        """Say whether most of the values that a column has are numbers."""
        if self._plain_numbers(column) is not None:
            return True
        cells, rows = self.distinct(column)
        voters = np.bincount(rows[:: max(1, len(rows) // 20_000)], minlength=len(cells))
        voting = ((clean(cells[place]), voters[place]) for place in np.flatnonzero(voters))
        return sum(0 if is_missing(cell) else count if is_number(cell) else -count for cell, count in voting) >= 0

    def _plain_numbers(self, column: int) -> np.ndarray | None:
        """The fast path, for a column that can be read in only one way."""
        cells = self.columns[column]
        if isinstance(cells, np.ndarray):
            return cells.astype(np.float64)
        if self.decimal == ",":
            return None
        if (values := _cast(cells)) is None and (
            values := _cast(pc.if_else(pc.is_in(cells, _GAPS), "nan", cells))
        ) is None:
            return None
        may_group = self.trained_decimal == "," or (self.delimiter != "," and self.file_decimal != ".")
        if may_group and self.decimal is None and pc.any(pc.match_substring_regex(cells, _MAYBE_THOUSANDS)).as_py():
            return None
        return np.array(values)

    @cached_property
    def file_decimal(self) -> DecimalMark | None:
        """The decimal mark that the first rows prove, unless their columns disagree."""
        texts = [cells for cells in self.columns[:500] if not isinstance(cells, np.ndarray)]
        marked = (
            cells.filter(pc.match_substring_regex(cells, "[0-9][.,]|[.,][0-9]")) for cells in (t[:1000] for t in texts)
        )
        marks = {mark for cells in marked for mark in _proven_marks(cells.to_pylist())}
        return marks.pop() if len(marks) == 1 else None

    def numbers(
        self, column: int, *, allow_missing: bool = False, advice: str = "", words: Mapping[str, float] | None = None
    ) -> np.ndarray:
        """Return a column as float64, with NaN where a value is missing. Some ``words`` may stand for numbers."""
        values = self._plain_numbers(column)
        if values is None:
            cells, rows = self._cleaned(column)
            cells = [f"{words[key]:g}" if words and (key := cell.casefold()) in words else cell for cell in cells]
            decimal = self.decimal or self._decimal_mark(column, cells, rows)
            parsed = [np.nan if is_missing(cell) else parse_number(cell, decimal) for cell in cells]
            if None in parsed:
                bad = parsed.index(None)
                if is_number(cells[bad]):
                    reason = f"does not use the decimal mark {decimal!r}"
                else:
                    reason = "is not a number"
                where = self.where(column, int((rows == bad).argmax()))
                raise ValueError(f"{where}: {cells[bad]!r:.60} {reason}. Correct the cell{advice}.")
            values = np.array(parsed, dtype=np.float64)[rows]
        if not allow_missing:
            self.refuse_missing(column, np.isnan(values))
        return values

    def _decimal_mark(self, column: int, cells: list[str], rows: np.ndarray) -> DecimalMark:
        """Find the decimal mark from the column, then from the other columns, and refuse to guess."""
        points, commas = ([parse_number(cell, mark) for cell in cells] for mark in get_args(DecimalMark))
        doubtful = [
            place
            for place, pair in enumerate(zip(points, commas, strict=True))
            if None not in pair and pair[0] != pair[1]
        ]
        if marks := _proven_marks(cells):
            if marks[0] == ".":
                values, others = (points, commas)
            else:
                values, others = (commas, points)
            grouped = [place for place in doubtful if abs(values[place] or 0) > abs(others[place] or 0)]
            largest = max(abs(values[place] or 0) for place in set(range(len(cells))).difference(grouped))
            # Thousands among small numbers are likelier typed with the other mark, but money has no three decimals.
            if grouped and largest < 100 and not currency_of(cells[grouped[0]]):
                raise self._ambiguity(column, cells, rows, grouped[0])
            return marks[0]
        if not doubtful:
            return "."
        is_money = bool(currency_of(cells[doubtful[0]]))
        if is_money and all("," in cells[place] for place in doubtful):
            return "."
        if self.file_decimal and not (is_money and self.file_decimal == "."):
            return self.file_decimal
        # A file with commas between its cells is not saved as one with decimal commas was.
        if self.trained_decimal and not (self.trained_decimal == self.delimiter == ","):
            return self.trained_decimal
        commas_are_likely = is_money or self.delimiter == ";" or self.trained_decimal == ","
        if not commas_are_likely and not any("," in cells[place] for place in doubtful):
            return "."
        raise self._ambiguity(column, cells, rows, doubtful[0])

    def joined(self, other: "RawTable") -> "RawTable":
        """Return this table with another file's rows below it. Their columns are matched by name, if they have any."""
        by_name = self.names is not None and other.names is not None
        if not by_name and len(other.columns) != len(self.columns):
            raise ValueError(
                f"{other.path} has {len(other.columns)} columns, and needs the {len(self.columns)} of {self.path}."
            )
        names = map(self.name, range(len(self.columns)))
        if by_name:
            theirs = [other.columns[other.find(name)] for name in names]
        else:
            theirs = other.columns
        columns = [_end_to_end(*pair) for pair in zip(self.columns, theirs, strict=True)]
        appended = [*self.appended, (len(self.lines), other.path)]
        return replace(self, columns=columns, lines=[*self.lines, *other.lines], appended=appended)

    def _ambiguity(self, column: int, cells: list[str], rows: np.ndarray, place: int) -> ValueError:
        return ValueError(
            f"{self.where(column, int((rows == place).argmax()))}: {cells[place]!r} may have a decimal "
            "mark or a thousands separator. Set the `decimal` option to '.' or ','."
        )


def _cast(cells: Cells) -> Any:
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _end_to_end(*parts: Cells) -> Cells:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    texts = [pa.array(part.astype(str)) if isinstance(part, np.ndarray) else part for part in parts]
    return pa.chunked_array(
        [chunk.cast(pa.large_string()) for text in texts for chunk in getattr(text, "chunks", [text])]
    )


def _proven_marks(cells: Sequence[str]) -> list[DecimalMark]:
    """Return the decimal mark of the first number that can be read in only one way, if there is one."""
    for cell in map(clean, cells):
        with_point, with_comma = parse_number(cell, "."), parse_number(cell, ",")
        if (with_point is None) != (with_comma is None):
            return ["," if with_point is None else "."]
    return []
