"""The saved wandb workspace: first as plain data, which can be printed and checked, and then as wandb's objects."""

from typing import Any, Literal, NamedTuple

from lightning_tpauc.reporting._charts import CHARTS

_STEP = "trainer/global_step"


class Panel(NamedTuple):
    """A panel, the logged names that it shows, and the config keys that it shows."""

    kind: Literal["line", "bar", "chart", "table", "parallel"]
    title: str
    logged: tuple[str, ...]
    config: tuple[str, ...] = ()


def _chart(stage: str, key: str) -> Panel:
    return Panel("chart", f"{CHARTS[key].title} ({stage})", (f"{stage}_{key}_table",))


def _risks(stage: str) -> tuple[str, ...]:
    return tuple(f"{stage}_risk_{name}" for name in ("weighted", "hard", "zero_one"))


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
        Panel("line", "Training risks", _risks("train")),
        Panel("line", "Validation risks", _risks("val")),
        _chart("val", "weights"),
    ],
    "Runs compared": [
        Panel("bar", "Best validation TPAUC", ("val_tpauc",)),
        Panel("bar", "Test TPAUC and its interval", ("test_tpauc_low", "test_tpauc", "test_tpauc_high")),
        Panel("parallel", "Settings", ("val_tpauc",), ("tpauc_objective", "tpauc_warmup_epochs", "learning_rate")),
    ],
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
    chart = CHARTS[panel.logged[0].partition("_")[2].removesuffix("_table")]
    return panels.CustomChart(
        query={"summaryTable": {"tableKey": panel.logged[0]}},
        chart_name="wandb/line/v0",
        chart_fields={"x": chart.x, "y": chart.y, "stroke": "series"},
        chart_strings={"title": panel.title},
    )


def build_workspace(entity: str, project: str, name: str) -> Any:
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
        for title, members in SECTIONS.items()
    ]
    settings = workspaces.WorkspaceSettings(x_axis=_STEP)
    return workspaces.Workspace(entity=entity, project=project, name=name, sections=sections, settings=settings)
