"""report.html: one page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from lightning_tpauc._outputs import write_output
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.evaluation._summary import TextTable, rendered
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
    members: TextTable | None = None,
    points: "pd.DataFrame | None" = None,
) -> None:
    """Write the page: each answer under its heading, the model, further tables, the facts, and last the diagnostics."""
    diagnostics = []
    for snapshot in snapshots:
        course = history if snapshot.stage == "val" else ()
        if course or isinstance(snapshot, BinarySnapshot):
            diagnostics.append((snapshot, _encoded(render(snapshot_figure(snapshot, course, with_roc=False)))))
    page = rendered(
        "report.html",
        title=title,
        facts=facts,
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
