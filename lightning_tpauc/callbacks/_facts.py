"""What a report says of a run beside its pictures: wandb's config, the page's heading, and the logged numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import Trainer

from lightning_tpauc.data._plan import ClassCounts
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, MultilabelEvaluation
from lightning_tpauc.evaluation._summary import rate_columns
from lightning_tpauc.losses._named import describe_objective, objective_in_words
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._scoring import EnsembleTester
from lightning_tpauc.reporting._snapshot import Snapshot

_MOST_NAMES = 20
_OF_EACH_LABEL = ("tpauc_low", "tpauc_high", "certified", "deployed_threshold", "deployed_tpr", "deployed_fpr")


def run_settings(trainer: Trainer, snapshots: Sequence[Snapshot]) -> dict[str, Any]:
    """Return the region, the objective and the class counts."""
    settings: dict[str, Any] = {}
    for snapshot in snapshots:
        result = snapshot.evaluation
        options = result.regions.options()
        settings |= {name: options[name] for name in ("min_tpr", "max_fpr", "labels") if name in options}
        if isinstance(result, Evaluation):
            settings[f"{snapshot.stage}_positives"], settings[f"{snapshot.stage}_negatives"] = result.counts
    if isinstance(counts := getattr(getattr(trainer, "datamodule", None), "class_counts", None), ClassCounts):
        settings |= {"train_positives": counts.positives, "train_negatives": counts.negatives}
    if isinstance(module := trainer.lightning_module, TPAUCMixin):
        settings["tpauc_objective"] = describe_objective(module.tpauc_objective)
        if trainer.state.fn == "fit":
            settings["tpauc_warmup_epochs"] = module.tpauc_state.warmup_epochs
    return settings


def page_facts(trainer: Trainer, snapshots: Sequence[Snapshot], best: Mapping[str, float]) -> dict[str, str]:
    """Return what the page says of the run itself."""
    settings, facts = run_settings(trainer, snapshots), {}
    if snapshots and snapshots[0].column is not None:
        facts["Shown"] = f"class or label {snapshots[0].column} alone, and not the metric's average"
    if isinstance(module := trainer.lightning_module, TPAUCMixin):
        facts["Objective"] = objective_in_words(module.tpauc_objective)
    # The training split at hand is not what an ensemble of folds, or a model of other data, was trained on.
    is_own = getattr(getattr(trainer, "datamodule", None), "relation_to_checkpoint", None) == "same"
    if "train_positives" in settings and is_own and not isinstance(module, EnsembleTester):
        facts["Trained on"] = "{train_positives:,} positives and {train_negatives:,} negatives".format_map(settings)
    if names := getattr(getattr(trainer, "datamodule", None), "positive_names", None):
        facts["Positive classes"] = ", ".join(names[:_MOST_NAMES]) + " and more" * (len(names) > _MOST_NAMES)
    if best:
        facts["Best validation"] = f"TPAUC {best['value']:.4f} at epoch {best['epoch']}"
    return facts


def _scalars_of_labels(result: MultilabelEvaluation) -> dict[str, float]:
    certified = sum(each.guarantee.certified for each in result.labels.values())
    values = {"tpauc_low": result.low, "tpauc_high": result.high, "certified_labels": float(certified)}
    for label, each in result.labels.items():
        own = {} if each.shortage else _final_scalars(each)
        values |= {f"{name}/{label}": own[name] for name in _OF_EACH_LABEL if name in own}
    return values


def _final_scalars(result: AnyEvaluation) -> dict[str, float]:
    if isinstance(result, MultilabelEvaluation):
        return _scalars_of_labels(result)
    values = {"tpauc_low": result.low, "tpauc_high": result.high, "certified": float(result.guarantee.certified)}
    for kind, point in (("operating", result.operating_point), ("deployed", result.at_threshold)):
        columns = rate_columns(result.rates_at(point.threshold)) if point else {}
        values |= {f"{kind}_{name}": value for name, value in columns.items()}
    return (
        values | {f"certified_{name}": value for name, value in result.certified._asdict().items()}
        if result.certified
        else values
    )


def snapshot_scalars(snapshot: Snapshot) -> dict[str, float]:
    """Return the risks, the intervals, the thresholds and the guarantee, under the names that they are logged by."""
    values = {f"risk_{name}": risk for name, risk in snapshot.risks.items()}
    values |= _final_scalars(snapshot.evaluation) if snapshot.is_final else {}
    if snapshot.is_final and snapshot.whole.aggregate:
        of_groups = _final_scalars(snapshot.whole) | {"tpauc": snapshot.whole.tpauc}
        values |= {f"groups_{name}": value for name, value in of_groups.items()}
    return {f"{snapshot.prefix}_{name}": value for name, value in values.items()}
