"""What a report says of a run beside its pictures: wandb's config, the page's heading, and the logged numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import Trainer

from lightning_tpauc.data import ClassCounts
from lightning_tpauc.losses import describe_objective
from lightning_tpauc.module import TPAUCMixin
from lightning_tpauc.reporting import Snapshot, region_text

_MOST_NAMES = 20


def run_settings(trainer: Trainer, snapshots: Sequence[Snapshot]) -> dict[str, Any]:
    """Return the region, the objective and the class counts."""
    settings: dict[str, Any] = {}
    for snapshot in snapshots:
        settings |= {"min_tpr": snapshot.evaluation.region.min_tpr, "max_fpr": snapshot.evaluation.region.max_fpr}
        settings[f"{snapshot.stage}_positives"], settings[f"{snapshot.stage}_negatives"] = snapshot.evaluation.counts
    if isinstance(counts := getattr(getattr(trainer, "datamodule", None), "class_counts", None), ClassCounts):
        settings |= {"train_positives": counts.positives, "train_negatives": counts.negatives}
    if isinstance(module := trainer.lightning_module, TPAUCMixin):
        settings["tpauc_objective"] = describe_objective(module.tpauc_objective)
        if trainer.state.fn == "fit":
            settings["tpauc_warmup_epochs"] = module.tpauc_state.warmup_epochs
    return settings


def page_facts(trainer: Trainer, snapshots: Sequence[Snapshot], best: Mapping[str, float]) -> dict[str, str]:
    """Return the rows at the top of the page."""
    settings, facts = run_settings(trainer, snapshots), {}
    for snapshot in snapshots[:1]:
        facts["Region"] = region_text(snapshot.evaluation.region)
        if snapshot.column is not None:
            facts["Shown"] = f"class or label {snapshot.column} alone, and not the metric's average"
    if "tpauc_objective" in settings:
        facts["Objective"] = settings["tpauc_objective"]
    if "train_positives" in settings:
        facts["Trained on"] = "{train_positives:,} positives and {train_negatives:,} negatives".format_map(settings)
    if names := getattr(getattr(trainer, "datamodule", None), "positive_names", None):
        facts["Positive classes"] = ", ".join(names[:_MOST_NAMES]) + " and more" * (len(names) > _MOST_NAMES)
    if best:
        facts["Best validation"] = f"TPAUC {best['value']:.4f} at epoch {best['epoch']}"
    return facts


def snapshot_scalars(snapshot: Snapshot) -> dict[str, float]:
    """Return the risks, the interval and the operating point, under the names that they are logged by."""
    values = {f"risk_{name}": risk for name, risk in snapshot.risks.items()}
    if snapshot.is_final:
        result = snapshot.evaluation
        values |= {"tpauc_low": result.low, "tpauc_high": result.high}
        for kind, point in (("operating", result.operating_point), ("deployed", result.at_threshold)):
            values |= {f"{kind}_{name}": value for name, value in point._asdict().items()} if point else {}
    return {f"{snapshot.prefix}_{name}": value for name, value in values.items()}
