"""report.html: one page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from PIL import Image

from lightning_tpauc._outputs import write_output
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._label_tables import labels_facts, labels_table, labels_verdict, worst_first
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, MultilabelEvaluation
from lightning_tpauc.evaluation._scores import Rates
from lightning_tpauc.evaluation._tables import TextTable, facts_html, subgroup_cautions, subgroup_tables, table_html
from lightning_tpauc.evaluation._words import (
    counts_text,
    curve_facts,
    meets_limits,
    printable,
    region_text,
    threshold_facts,
    value_text,
    verdict,
)
from lightning_tpauc.reporting._curves import points_figure
from lightning_tpauc.reporting._figures import labels_figure, render, roc_figure, snapshot_figure
from lightning_tpauc.reporting._service_figures import reliability_figure
from lightning_tpauc.reporting._snapshot import BinarySnapshot, HardSample, Snapshot

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; margin: 2em auto; max-width: 920px; padding: 0 1em; color: #222; }
h1 { font-size: 1.5em; } h2 { border-bottom: 1px solid #bbb; margin-top: 1.6em; } h1, h2, h3 { break-after: avoid; }
img { max-width: 100%; } table { border-collapse: collapse; margin: 0.8em 0; } .scroll { overflow-x: auto; }
th, td { text-align: left; vertical-align: top; padding: 0.2em 1.2em 0.2em 0; } .facts th { width: 14.5em; }
caption { text-align: left; font-weight: bold; white-space: nowrap; } .grid tr { border-bottom: 1px solid #ddd; }
.grid { font-size: 0.92em; font-variant-numeric: tabular-nums; }
.facts td, figcaption, h1, h2 { overflow-wrap: anywhere; } .note { color: #555; font-size: 0.92em; }
.answer { font-size: 1.2em; font-weight: bold; padding: 0.5em 0.8em; background: #f4f4f4; }
.answer { border-left: 6px solid #b3261e; }
.answer.met { border-color: #e69f00; } .answer.certified { border-color: #009e73; }
.caution { border-left: 3px solid #e69f00; padding-left: 0.8em; }
summary { cursor: pointer; overflow-wrap: anywhere; } details[open] { margin-bottom: 1em; }
.samples { display: flex; flex-wrap: wrap; gap: 12px; } figure { margin: 0; width: 104px; font-size: 12px; }
figure img { width: 104px; image-rendering: pixelated; }
@media print {
  body { font-size: 10pt; margin: 0; } tr, img, figure, table { break-inside: avoid; } body > img { max-width: 85%; }
  .scroll { overflow: visible; } .grid td, .grid th { padding-right: 0.7em; } .grid { font-size: 0.85em; }
}
"""
_LABELS_WITH_CURVES = 3
_HARDEST = {True: "Positives with the lowest scores", False: "Negatives with the highest scores"}


def _image(png: bytes, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _paragraph(text: str, kind: str) -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def _tables(tables: Mapping[str, TextTable]) -> list[str]:
    return [f'<div class="scroll">{table_html(caption, *table)}</div>' for caption, table in tables.items()]


def _confusion(rates: Rates) -> TextTable:
    cells = [f"{count:,.12g}" for count in rates[4:]]
    return ["", "flagged", "not flagged"], [["positives", *cells[:2]], ["negatives", *cells[2:]]]


def _reliability(result: Evaluation) -> list[str]:
    if result.calibration is None or 0 in result.counts:
        return []
    key = (
        f"The run's probabilities are for a prevalence of {100 * result.calibration.prevalence:.3g}%. Where they are "
        "right, the points lie on the dotted line."
    )
    if result.chose_model:
        key += " They were fitted on these samples."
    return [
        _image(render(reliability_figure(result)), "The share of positives at each probability"),
        _paragraph(key, "note"),
    ]


def _answer(heading: str, result: Evaluation) -> list[str]:
    kind = "certified" if result.guarantee.certified and not result.chose_model else "met" * meets_limits(result)
    facts = {"Region": region_text(result.region), "Samples": counts_text(result)} | threshold_facts(result)
    key = (
        "TPR is the share of positives that are flagged, and FPR is the share of negatives that are flagged. Precision "
        "is the share of flagged samples that are positive. The region is the part of the plot that meets your limits, "
        "and the TPAUC is the share of the region that lies under the curve."
    )
    return [
        f"<h2>{escape(heading)}</h2>",
        _paragraph(verdict(result), f"answer {kind}"),
        facts_html(facts),
        _paragraph(key, "note"),
        *(_paragraph(caution, "caution") for caution in result.scores.oddities),
        _image(render(roc_figure({"": result}), dpi=130), "The ROC curve with its band, the region and the threshold"),
        *_tables({"Confusion matrix": _confusion(result.rates)} if result.rates else {}),
        facts_html({"TPAUC": value_text(result)} | curve_facts(result)),
        *(_paragraph(caution, "caution note") for caution in result.cautions[len(result.scores.oddities) :]),
        *_tables(subgroup_tables(result)),
        *(_paragraph(caution, "caution note") for caution in subgroup_cautions(result)),
        *_reliability(result),
    ]


def _label_details(name: str, result: Evaluation, with_curve: bool) -> str:
    parts = [
        facts_html({"Region": region_text(result.region), "Samples": counts_text(result)} | threshold_facts(result))
    ]
    if with_curve and not result.shortage:
        parts.append(_image(render(roc_figure({"": result})), "The label's ROC curve, its region and its threshold"))
        parts += _reliability(result)
    parts += _tables(subgroup_tables(result))
    parts += [_paragraph(caution, "caution note") for caution in subgroup_cautions(result)]
    return f"<details><summary>{escape(printable(name))}</summary>{''.join(parts)}</details>"


def _labels_answer(heading: str, result: MultilabelEvaluation) -> list[str]:
    certified = [each.guarantee.certified for each in result.labels.values()]
    kind = "certified" if all(certified) and not result.chose_model else "met" if any(certified) else ""
    key = (
        "TPR is the share of a label's positives that its threshold flags, and FPR the share of its negatives. "
        f"Brackets hold {100 * result.confidence:g}% confidence intervals."
    )
    labels = enumerate(worst_first(result).items())
    return [
        f"<h2>{escape(heading)}</h2>",
        _paragraph(labels_verdict(result), f"answer {kind}"),
        facts_html({"Mean TPAUC": value_text(result)} | labels_facts(result)),
        *_tables({"Labels, worst first": labels_table(result)}),
        _paragraph(key, "note"),
        _image(render(labels_figure(result), dpi=130), "Each label's TPAUC with its interval, worst first"),
        *(_paragraph(caution, "caution note") for caution in result.cautions),
        "<details><summary><b>Each label's threshold and guarantee in full</b></summary>",
        *(_label_details(name, each, place < _LABELS_WITH_CURVES) for place, (name, each) in labels),
        "</details>",
    ]


def _pictured(sample: HardSample) -> str:
    buffer = io.BytesIO()
    Image.fromarray(sample.image).save(buffer, "PNG")  # type: ignore[arg-type]
    caption = f"<figcaption>{escape(sample.name)}<br>score {sample.score:.4g}</figcaption>"
    return f"<figure>{_image(buffer.getvalue(), sample.name)}{caption}</figure>"


def _hardest(title: str, samples: Sequence[HardSample]) -> list[str]:
    if all(sample.image is not None for sample in samples):
        return [f'<h3>{title}</h3><div class="samples">{"".join(map(_pictured, samples))}</div>']
    rows = [[sample.name, f"{sample.score:.4g}", *sample.details.values()] for sample in samples]
    return _tables({title: (["id", "score", *samples[0].details], rows)})


def _diagnostics(snapshot: Snapshot, history: Sequence[Mapping[str, float]]) -> list[str]:
    history = history if snapshot.stage == "val" else ()
    if not history and not isinstance(snapshot, BinarySnapshot):
        return []
    parts = [f"<h2>Diagnostics: {escape(snapshot.title.lower())}</h2>"]
    for positive, title in _HARDEST.items():
        samples = [sample for sample in snapshot.hardest if sample.positive == positive]
        parts += _hardest(title, samples) if samples else []
    figure = snapshot_figure(snapshot, history, with_roc=False)
    return [*parts, _image(render(figure), "The scores and the course of the run")]


def _model(members: TextTable | None, points: Any) -> list[str]:
    parts = (
        [] if members is None else _tables({"The members of the blend, with their TPAUC on held-out samples": members})
    )
    if points is not None:
        key = (
            "A sample's score is a starting value plus the points of each column. A number has 0 points at its median, "
            "and its curve stays level beyond its ends. The largest effects are drawn, and points.csv has all of them."
        )
        parts += [_paragraph(key, "note"), _image(render(points_figure(points)), "The points that each column gives")]
    return ["<h2>The model</h2>", *parts] if parts else []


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
    points: Any = None,
) -> None:
    """Write the page: each answer under its heading, the model, further tables, the facts, and last the diagnostics."""
    parts: list[str] = []
    for heading, result in (answers or {}).items():
        parts += _answer(heading, result) if isinstance(result, Evaluation) else _labels_answer(heading, result)
    parts += [
        *_model(members, points),
        *(["<h2>The models compared</h2>", *_tables(tables)] if tables else []),
        "<h2>About this run</h2>",
        facts_html(facts),
    ]
    parts += [part for snapshot in snapshots for part in _diagnostics(snapshot, history)]
    body = "\n".join(parts)
    page = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{escape(title)}</h1>\n{body}</body></html>\n"
    )
    write_output(path, page, writer)
