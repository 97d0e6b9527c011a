"""Pictures, pages and wandb charts. They are reached through the callbacks and the CLI, and are not public."""

from typing import TYPE_CHECKING

from lightning_tpauc._lazy import lazy_exports

if TYPE_CHECKING:
    from lightning_tpauc.reporting._charts import wandb_charts
    from lightning_tpauc.reporting._figures import (
        format_of_picture,
        hardest_figure,
        label_counts_figure,
        labels_figure,
        long_tail_figure,
        render,
        risks_figure,
        roc_figure,
        save_figure,
        snapshot_figure,
    )
    from lightning_tpauc.reporting._html import write_report
    from lightning_tpauc.reporting._login import has_wandb_login
    from lightning_tpauc.reporting._service_figures import evidence_figure, plot_importance
    from lightning_tpauc.reporting._snapshot import HardSample, Snapshot, sample_weights, take_snapshot, three_risks
    from lightning_tpauc.reporting._text import markdown_table, markdown_text, write_csv
    from lightning_tpauc.reporting._workspace import SECTIONS, build_workspace
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "_charts": ["wandb_charts"],
            "_figures": [
                "format_of_picture",
                "hardest_figure",
                "label_counts_figure",
                "labels_figure",
                "long_tail_figure",
                "render",
                "risks_figure",
                "roc_figure",
                "save_figure",
                "snapshot_figure",
            ],
            "_html": ["write_report"],
            "_login": ["has_wandb_login"],
            "_service_figures": ["evidence_figure", "plot_importance"],
            "_snapshot": ["HardSample", "Snapshot", "sample_weights", "take_snapshot", "three_risks"],
            "_text": ["markdown_table", "markdown_text", "write_csv"],
            "_workspace": ["SECTIONS", "build_workspace"],
        },
    )
