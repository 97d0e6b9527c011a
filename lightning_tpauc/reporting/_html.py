"""report.html: one page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from PIL import Image

from lightning_tpauc._files import write_text
from lightning_tpauc.reporting._figures import render, snapshot_figure
from lightning_tpauc.reporting._snapshot import HardSample, Snapshot
from lightning_tpauc.reporting._text import threshold_facts

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; margin: 2em auto; max-width: 1100px; padding: 0 1em; color: #222; }
img { max-width: 100%; } th { text-align: left; padding-right: 1.5em; vertical-align: top; white-space: nowrap; }
td, figcaption, h1 { overflow-wrap: anywhere; }
.samples { display: flex; flex-wrap: wrap; gap: 12px; } figure { margin: 0; width: 124px; font-size: 12px; }
figure img { width: 124px; image-rendering: pixelated; }
"""


def _image(png: bytes, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _table(facts: Mapping[str, object]) -> str:
    rows = (f"<tr><th>{escape(name)}</th><td>{escape(str(value))}</td></tr>" for name, value in facts.items())
    return f"<table>{''.join(rows)}</table>"


def _sample(sample: HardSample) -> str:
    picture = ""
    if sample.image is not None:
        buffer = io.BytesIO()
        Image.fromarray(sample.image).save(buffer, "PNG")
        picture = _image(buffer.getvalue(), sample.name)
    return f"<figure>{picture}<figcaption>{escape(sample.name)}<br>score {sample.score:.4g}</figcaption></figure>"


def _section(snapshot: Snapshot, history: Sequence[Mapping[str, float]]) -> str:
    facts = {"Samples": "{:,.12g} positives and {:,.12g} negatives".format(*snapshot.evaluation.counts)}
    if snapshot.is_final:
        facts |= threshold_facts(snapshot.evaluation, snapshot.stage)
        facts |= {"Caution": " ".join(cautions)} if (cautions := snapshot.evaluation.cautions) else {}
    picture = _image(render(snapshot_figure(snapshot, history)), "The ROC curve, the scores and the course of the run")
    parts = [f"<h2>{escape(snapshot.title)}</h2>", _table(facts), picture]
    for positive, title in ((True, "Positives with the lowest scores"), (False, "Negatives with the highest scores")):
        if samples := [_sample(sample) for sample in snapshot.hardest if sample.positive == positive]:
            parts.append(f'<h3>{title}</h3><div class="samples">{"".join(samples)}</div>')
    return "\n".join(parts)


def write_report(
    path: Path,
    title: str,
    facts: Mapping[str, object],
    snapshots: Sequence[Snapshot] = (),
    history: Sequence[Mapping[str, float]] = (),
) -> None:
    """Write the page. The run's history is drawn beside the validation."""
    sections = "\n".join(_section(snapshot, history if snapshot.stage == "val" else ()) for snapshot in snapshots)
    write_text(
        path,
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{escape(title)}</h1>{_table(facts)}\n{sections}</body></html>\n",
    )
