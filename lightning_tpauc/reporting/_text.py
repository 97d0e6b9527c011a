"""Results in words, and users' text made safe for where it is going."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lightning_tpauc._files import atomic_write
from lightning_tpauc.evaluation import Evaluation
from lightning_tpauc.functional import OperatingPoint, Region


def region_text(region: Region) -> str:
    """Describe the region."""
    return f"TPR >= {region.min_tpr:g} and FPR <= {region.max_fpr:g}"


def operating_point_text(point: OperatingPoint | None) -> str:
    """Describe an operating point. Its threshold is given in full, since rounding it could change the rates."""
    if point is None:
        return "no threshold meets both limits"
    return (
        f"score >= {point.threshold!r} gives TPR {point.tpr:.3f}, FPR {point.fpr:.3f}, precision {point.precision:.3f}"
    )


def threshold_facts(evaluation: Evaluation, stage: str) -> dict[str, str]:
    """Describe the thresholds, so that one which was chosen on the test samples is not the one deployed."""
    facts, point = {}, operating_point_text(evaluation.operating_point)
    if evaluation.operating_point is None and evaluation.signed < 0:
        point += f"; the curve misses the region by {-evaluation.signed:.3f} in both rates"
    if stage == "test":
        deployed = evaluation.at_threshold
        facts["The validation's threshold, on the test samples"] = (
            operating_point_text(deployed) if deployed else "these weights have none for this region"
        )
        point += " (chosen on these samples, so not one to deploy)" * (evaluation.operating_point is not None)
    return facts | {"Operating point": point}


def printable(text: object) -> str:
    """Replace control characters, which a terminal would obey and a font cannot draw."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def markdown_text(text: object) -> str:
    """Escape what Markdown would read as formatting, a link, HTML or the end of a cell."""
    return re.sub(r"[\\`*\[\]&|~$]|<(?![= ])|(?<!\w)_|_(?!\w)", r"\\\g<0>", printable(text))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table whose columns also line up in a terminal."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _as_csv_cell(value: Any) -> Any:
    # A spreadsheet would run text that starts like a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file atomically."""
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
        writer = csv.writer(text)
        writer.writerow(header)
        writer.writerows(map(_as_csv_cell, row) for row in rows)
        text.detach()
