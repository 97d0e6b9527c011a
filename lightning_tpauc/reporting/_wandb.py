"""What wandb shows of a run: its charts, and the workspace that lays them out."""

from typing import Any, Literal, NamedTuple

import numpy as np

from lightning_tpauc.evaluation._multilabel import MultilabelEvaluation
from lightning_tpauc.evaluation._plot import inside_region
from lightning_tpauc.reporting._snapshot import CLASS_NAMES, BinarySnapshot, Snapshot
from lightning_tpauc.reporting._text import LOG_FORMAT, checked_format

_STEP = "trainer/global_step"


def has_wandb_login() -> bool:
    """Ask wandb, which knows every place that it keeps a key in. It never prompts."""
    import wandb

    return wandb.login(verify=False, prompt=False)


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
        return {snapshot.logged("labels"): table, snapshot.logged("guarantee"): snapshot.whole.summary().verdict}
    return {}


def _binary_charts(snapshot: BinarySnapshot) -> dict[str, Any]:
    import wandb

    logged: dict[str, Any] = {}
    for key, lines in _series(snapshot).items():
        chart = CHARTS[key]
        rows = [[float(x), float(y), name] for name, line in lines.items() for x, y in zip(*line, strict=True)]
        if rows:
            table = wandb.Table(data=rows, columns=[chart.x, chart.y, "series"])
            logged[snapshot.logged(key)] = wandb.plot.line(table, chart.x, chart.y, "series", chart.title)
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
        logged[snapshot.logged("hardest")] = wandb.Table(data=samples, columns=["id", "label", "score", "image"])
    if snapshot.is_final:
        logged[snapshot.logged("guarantee")] = str(snapshot.whole.verdict)
        if snapshot.whole.subgroups:
            logged[snapshot.logged("subgroups")] = wandb.Table(dataframe=snapshot.whole.to_frame())
    return logged


class Panel(NamedTuple):
    """A panel, the logged names that it shows, and the config keys that it shows."""

    kind: Literal["line", "bar", "chart", "table", "parallel"]
    title: str
    logged: tuple[str, ...]
    config: tuple[str, ...] = ()


def _chart(stage: str, key: str) -> Panel:
    return Panel("chart", f"{CHARTS[key].title} ({stage})", (f"{stage}_{key}_table",))


SECTIONS = {
    "Overview": [
        Panel("line", "Validation TPAUC", ("val_tpauc",)),
        Panel("line", "Signed validation TPAUC (below 0: outside the region)", ("val_tpauc_signed",)),
        Panel("line", "Loss", ("train_loss", "val_loss")),
    ],
    "Region": [
        _chart("val", "roc"),
        _chart("val", "roc_region"),
        _chart("val", "scores"),
        _chart("test", "roc_region"),
        Panel("table", "Hardest test samples", ("test_hardest",)),
    ],
    "Threshold": [
        Panel("line", "Validation threshold", ("val_deployed_threshold",)),
        Panel("line", "Its TPR and FPR", ("val_deployed_tpr", "val_deployed_fpr")),
        Panel("bar", "Certified on the test samples (1) or not (0)", ("test_certified",)),
        Panel(
            "bar", "Test TPR and its interval", ("test_deployed_tpr_low", "test_deployed_tpr", "test_deployed_tpr_high")
        ),
        Panel(
            "bar", "Test FPR and its interval", ("test_deployed_fpr_low", "test_deployed_fpr", "test_deployed_fpr_high")
        ),
        Panel("table", "Subgroups", ("test_subgroups",)),
    ],
    "Objective health": [
        Panel("line", "Mean weight of each class", ("train_weight_positives", "train_weight_negatives")),
        Panel("line", "Spread of the scores", ("train_score_spread",)),
        _chart("val", "weights"),
    ],
    "Runs compared": [
        Panel("bar", "Best validation TPAUC", ("val_tpauc",)),
        Panel("bar", "Test TPAUC and its interval", ("test_tpauc_low", "test_tpauc", "test_tpauc_high")),
        Panel("parallel", "Settings", ("val_tpauc",), ("tpauc_objective", "tpauc_warmup_epochs", "learning_rate")),
    ],
}


def sections_for(log_format: str) -> dict[str, list[Panel]]:
    """Return the panels of runs that name their values in some format."""

    def renamed(logged: str) -> str:
        stage, _, name = logged.removesuffix("_table").partition("_")
        return log_format.format(stage=stage, name=name) + logged.removeprefix(f"{stage}_{name}")

    checked_format(log_format)
    return {
        title: [panel._replace(logged=tuple(map(renamed, panel.logged))) for panel in panels]
        for title, panels in SECTIONS.items()
    }


def _build_panel(panel: Panel, panels: Any) -> Any:
    if panel.kind == "line":
        return panels.LinePlot(title=panel.title, x=_STEP, y=list(panel.logged))
    if panel.kind == "bar":
        return panels.BarPlot(title=panel.title, metrics=list(panel.logged))
    if panel.kind == "table":
        return panels.WeavePanelSummaryTable(table_name=panel.logged[0])
    if panel.kind == "parallel":
        metrics = [*map(panels.Config, panel.config), *map(panels.SummaryMetric, panel.logged)]
        return panels.ParallelCoordinatesPlot(list(map(panels.ParallelCoordinatesPlotColumn, metrics)), panel.title)
    chart = next(chart for chart in CHARTS.values() if panel.title.startswith(f"{chart.title} ("))
    return panels.CustomChart(
        query={"summaryTable": {"tableKey": panel.logged[0]}},
        chart_name="wandb/line/v0",
        chart_fields={"x": chart.x, "y": chart.y, "stroke": "series"},
        chart_strings={"title": panel.title},
    )


def build_workspace(entity: str, project: str, name: str, log_format: str = LOG_FORMAT) -> Any:
    """Return the workspace. Nothing is sent until its ``save`` is called."""
    try:
        import wandb_workspaces.reports.v2 as panels
        from wandb_workspaces import workspaces
    except ImportError:
        raise ImportError(
            "The dashboard needs wandb-workspaces. Install it with `pip install wandb-workspaces`."
        ) from None
    sections = [
        workspaces.Section(name=title, panels=[_build_panel(panel, panels) for panel in members], is_open=True)
        for title, members in sections_for(log_format).items()
    ]
    settings = workspaces.WorkspaceSettings(x_axis=_STEP)
    return workspaces.Workspace(entity=entity, project=project, name=name, sections=sections, settings=settings)
