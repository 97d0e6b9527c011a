"""A snapshot as wandb's own interactive charts and tables, which overlay across runs."""

from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc.evaluation._multilabel import MultilabelEvaluation
from lightning_tpauc.evaluation._roc import inside_region
from lightning_tpauc.reporting._snapshot import CLASS_NAMES, BinarySnapshot, Snapshot


class Chart(NamedTuple):
    """A line chart of a table with the columns ``x``, ``y`` and "series"."""

    title: str
    x: str
    y: str


CHARTS = {
    "roc": Chart("ROC curve and region", "fpr", "tpr"),
    "roc_region": Chart("ROC curve inside the region", "fpr", "tpr"),
    "scores": Chart("Scores and the region's thresholds", "score", "share"),
    "weights": Chart("Weights that the objective gives", "score", "weight"),
}


def _series(snapshot: BinarySnapshot) -> dict[str, dict[str, Any]]:
    region = snapshot.whole.region.as_scored(*snapshot.whole.rows.counts)
    centres = (snapshot.bin_edges[1:] + snapshot.bin_edges[:-1]) / 2
    scores: dict[str, Any] = {
        name: (centres, shares) for name, shares in zip(CLASS_NAMES, snapshot.shares, strict=True)
    }
    for name, threshold in zip(CLASS_NAMES, snapshot.thresholds, strict=True):
        scores[f"threshold of the {name}"] = ([threshold] * 2, [0, np.max(snapshot.shares)])
    # wandb's line chart cannot shade, so the region is drawn as its outline.
    outline = ([region.min_fpr, region.max_fpr, region.max_fpr], [region.min_tpr, region.min_tpr, 1])
    return {
        "roc": {"curve": snapshot.curve, "region": outline},
        "roc_region": {"curve": inside_region(snapshot.curve, region), "region": outline},
        "scores": scores,
        "weights": dict(zip(CLASS_NAMES, snapshot.weights, strict=False)),
    }


def wandb_charts(snapshot: Snapshot) -> dict[str, Any]:
    """Return what to pass to ``run.log``. In training, many labels have only the series that the mixin logs."""
    if isinstance(snapshot, BinarySnapshot):
        return _binary_charts(snapshot)
    if isinstance(snapshot.whole, MultilabelEvaluation) and snapshot.is_final:
        import wandb

        table = wandb.Table(dataframe=snapshot.whole.to_frame())
        return {f"{snapshot.stage}_labels": table, f"{snapshot.stage}_guarantee": snapshot.whole.summary().verdict}
    return {}


def _binary_charts(snapshot: BinarySnapshot) -> dict[str, Any]:
    import wandb

    logged: dict[str, Any] = {}
    for key, lines in _series(snapshot).items():
        chart = CHARTS[key]
        rows = [[float(x), float(y), name] for name, line in lines.items() for x, y in zip(*line, strict=True)]
        if rows:
            table = wandb.Table(data=rows, columns=[chart.x, chart.y, "series"])
            logged[f"{snapshot.stage}_{key}"] = wandb.plot.line(table, chart.x, chart.y, "series", chart.title)
    if snapshot.hardest:
        samples = [
            [
                sample.name,
                int(sample.positive),
                sample.score,
                None if sample.image is None else wandb.Image(sample.image),
            ]
            for sample in snapshot.hardest
        ]
        logged[f"{snapshot.stage}_hardest"] = wandb.Table(data=samples, columns=["id", "label", "score", "image"])
    if snapshot.is_final:
        logged[f"{snapshot.stage}_guarantee"] = str(snapshot.whole.guarantee)
        if snapshot.whole.subgroups:
            logged[f"{snapshot.stage}_subgroups"] = wandb.Table(dataframe=snapshot.whole.to_frame())
    return logged
