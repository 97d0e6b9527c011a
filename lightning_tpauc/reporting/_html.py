"""report.html: one page that needs no other file, no script and no network."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from lightning_tpauc._outputs import take_over, write_output
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._guarantee import Attempt, Guarantee, standing_of, verdict_of
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, each_label
from lightning_tpauc.evaluation._summary import TextTable, rendered
from lightning_tpauc.evaluation._words import printable, threshold_text
from lightning_tpauc.reporting._figures import (
    labels_figure,
    points_figure,
    reliability_figure,
    render,
    roc_figure,
    snapshot_figure,
)
from lightning_tpauc.reporting._snapshot import BinarySnapshot, HardSample, Snapshot

if TYPE_CHECKING:
    import pandas as pd


Attempts = Mapping[str, Sequence[Attempt]]  # by label


def _encoded(png: bytes) -> str:
    return base64.b64encode(png).decode()


def _draw(result: AnyEvaluation, dpi: int) -> str:
    if isinstance(result, Evaluation):
        figure = roc_figure({"": result})
    else:
        figure = labels_figure(result)
    return _encoded(render(figure, dpi=dpi))


def _draw_reliability(result: AnyEvaluation) -> str | None:
    if not isinstance(result, Evaluation) or result.calibration is None or 0 in result.counts:
        return None
    return _encoded(render(reliability_figure(result)))


def _png_of(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return _encoded(buffer.getvalue())


def _table_of(samples: Sequence[HardSample]) -> TextTable:
    rows = [[sample.name, f"{sample.score:.4g}", *sample.details.values()] for sample in samples]
    return ["id", "score", *samples[0].details], rows


def _verdict_section(guarantees: Mapping[str, Guarantee], attempts: Attempts) -> str:
    rows = []
    for label, own in attempts.items():
        for time, guarantee, seen in own:
            threshold = "none" if guarantee.threshold is None else threshold_text(guarantee.threshold)
            verdict = f"{printable(label)}: {guarantee}".removeprefix(": ")
            rows.append([time, threshold, f"{seen:,}", verdict])
    header = ["time", "threshold", "samples left out", "verdict"]
    tables = {"Attempts to certify": (header, rows)} if rows else {}
    return rendered("verdict.html", verdict=verdict_of(guarantees), standing=standing_of(guarantees), tables=tables)


def update_verdict(path: Path, guarantees: Mapping[str, Guarantee], attempts: Attempts) -> None:
    """Put a new verdict at the top of a run's page."""
    take_over(path, "fit")
    head, mark, body = path.read_text(encoding="utf-8").partition("</h1>")
    body = re.sub(r'(?s)^\s*<section id="verdict">.*?</section>', "", body)
    write_output(path, f"{head}{mark}\n{_verdict_section(guarantees, attempts)}{body}", "fit")


def write_report(
    path: str | Path,
    title: str,
    facts: Mapping[str, object],
    answers: Mapping[str, AnyEvaluation] | None = None,
    *,
    writer: str,
    tables: Mapping[str, TextTable] | None = None,
    snapshots: Sequence[Snapshot] = (),
    history: Sequence[Mapping[str, float]] = (),
    guarantees: Mapping[str, Guarantee] | None = None,
    attempts: Attempts | None = None,
    doubts: Sequence[str] = (),
    members: TextTable | None = None,
    points: "pd.DataFrame | None" = None,
) -> None:
    """Write the page: a run's verdict and what it rests on, each answer, the model, and last the diagnostics."""
    for answer in list((answers or {}).values())[:1] if guarantees is None else ():
        guarantees = {label: each.deployed for label, each in each_label(answer).items() if each.deployed}
    diagnostics = []
    for snapshot in snapshots:
        course = history if snapshot.stage == "val" else ()
        if course or isinstance(snapshot, BinarySnapshot):
            diagnostics.append((snapshot, _encoded(render(snapshot_figure(snapshot, course, with_roc=False)))))
    page = rendered(
        "report.html",
        title=title,
        verdict=guarantees and _verdict_section(guarantees, attempts or {}),
        facts=facts,
        doubts=doubts,
        answers=answers or {},
        tables=tables,
        members=members,
        points=points is not None and _encoded(render(points_figure(points))),
        diagnostics=diagnostics,
        draw=_draw,
        draw_reliability=_draw_reliability,
        png_of=_png_of,
        table_of=_table_of,
    )
    write_output(path, page, writer)
