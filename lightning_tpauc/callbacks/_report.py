"""The callback that shows a run, and the facts and numbers that it logs."""

import re
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._internals import names_logged_for
from lightning_tpauc._ranks import data_group
from lightning_tpauc._terminal import PROGRAM
from lightning_tpauc._types import Options, State
from lightning_tpauc.callbacks._outputs import HardestSamples, never_fatal, send_charts, send_pictures, wandb_runs
from lightning_tpauc.callbacks._training_scores import log_scalars
from lightning_tpauc.data._batches import AnyBatch
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data._loader import batch_ids, sample_details
from lightning_tpauc.data._plan import ClassCounts
from lightning_tpauc.data._provenance import data_facts
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, MultilabelEvaluation
from lightning_tpauc.evaluation._summary import rate_columns
from lightning_tpauc.losses._named import describe_objective, objective_in_words
from lightning_tpauc.module._evaluator import BestSoFar, Evaluator
from lightning_tpauc.module._loaders import evaluation_loader
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._packages import OtherCallback
from lightning_tpauc.module._scoring import EnsembleTester
from lightning_tpauc.reporting._html import write_report
from lightning_tpauc.reporting._snapshot import Snapshot, take_snapshot
from lightning_tpauc.serving._decision import attempts_of

_MOST_NAMES = 20
_OF_EACH_LABEL = ("tpauc_low", "tpauc_high", "certified", "deployed_threshold", "deployed_tpr", "deployed_fpr")

_USUAL_SECONDS = 0.5  # of a drawing, until one has been timed


def run_settings(trainer: Trainer, snapshots: Sequence[Snapshot]) -> Options:
    """Return the region, the objective and the class counts."""
    settings: Options = {}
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


def basis_of(data: object) -> dict[str, str]:
    """Return what a verdict rests on: the data, as far as it is known, and the versions."""
    facts = data_facts(data.plan(), data.source) if isinstance(data, LongTailDataModule) else {}
    libraries = (PROGRAM, "torch", "lightning", "scikit-learn")
    return facts | {"Versions": ", ".join(f"{name} {version(name)}" for name in libraries)}


def without_cells(doubts: Sequence[str], data: object) -> list[str]:
    """A page gets passed on, so of all that its doubts quote it keeps only the names of columns and labels."""
    names = set()
    if isinstance(data, LongTailDataModule):
        names = {*data.source.input_reader.columns_read()[0], *(data.labels or data.positive_names)}
    quoted = re.compile(r"(?<!\w)(['\"])(.*?)\1(?!\w)")
    return [quoted.sub(lambda match: match[0] if match[2] in names else "…", doubt) for doubt in doubts]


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
    return basis_of(getattr(trainer, "datamodule", None)) | facts


def _scalars_of_labels(result: MultilabelEvaluation) -> dict[str, float]:
    certified = sum(each.verdict.certified for each in result.labels.values())
    values = {"tpauc_low": result.low, "tpauc_high": result.high, "certified_labels": float(certified)}
    for label, each in result.labels.items():
        own = {} if each.shortage else _final_scalars(each)
        values |= {f"{name}/{label}": own[name] for name in _OF_EACH_LABEL if name in own}
    return values


def _final_scalars(result: AnyEvaluation) -> dict[str, float]:
    if isinstance(result, MultilabelEvaluation):
        return _scalars_of_labels(result)
    values = {"tpauc_low": result.low, "tpauc_high": result.high, "certified": float(result.verdict.certified)}
    for kind, point in (("operating", result.operating_point), ("deployed", result.at_threshold)):
        if point:
            columns = rate_columns(result.rates_at(point.threshold))
        else:
            columns = {}
        values |= {f"{kind}_{name}": value for name, value in columns.items()}
    if not result.certified:
        return values
    return values | {f"certified_{name}": value for name, value in result.certified._asdict().items()}


def snapshot_scalars(snapshot: Snapshot) -> dict[str, float]:
    """Return the risks, the intervals, the thresholds and the guarantee, under the names that they are logged by."""
    values = {f"risk_{name}": risk for name, risk in snapshot.risks.items()}
    values |= _final_scalars(snapshot.evaluation) if snapshot.is_final else {}
    if snapshot.is_final and snapshot.whole.aggregate:
        of_groups = _final_scalars(snapshot.whole) | {"tpauc": snapshot.whole.tpauc}
        values |= {f"groups_{name}": value for name, value in of_groups.items()}
    return {f"{snapshot.prefix}_{name}": value for name, value in values.items()}


class TPAUCReport(Callback, OtherCallback):
    """A callback that plots the ROC curve and its region, the scores, and the loss's weights and risks.

    The plots are drawn at each validation. A test adds the confidence intervals and the threshold's guarantee. The
    callback works with any module that uses ``TPAUCMixin`` or updates a ``TwoWayPartialAUC``. With several processes,
    only the first one logs, and its report covers the samples of all of them.

    Args:
        html_path: Where to write a self-contained HTML report of the run.
        from_logits: For a module without the mixin, whether its scores are logits or probabilities. The risks are left
            out unless you set this.
        column: The class or label to show, if the metric has several without names. Named labels are all shown.
        hardest: How many of the hardest samples of each class a test shows. Their ids, cells and images then go into
            the report and to the loggers.
        time_share: The share of the run that drawing may take. Validations that would exceed it are not drawn,
            except the last.
        log_checkpoint: Store the best checkpoint as a wandb artifact when training ends.

    Examples:
        >>> trainer = Trainer(callbacks=[TPAUCReport("report.html")])
    """

    def __init__(
        self,
        html_path: str | Path | None = None,
        *,
        from_logits: bool | None = None,
        column: int = 0,
        hardest: int = 0,
        time_share: float = 0.03,
        log_checkpoint: bool = False,
    ) -> None:
        self.html_path, self.from_logits, self.column = html_path, from_logits, column
        self.hardest, self.time_share, self.log_checkpoint = hardest, time_share, log_checkpoint
        self.doubts: Sequence[str] = ()  # the warnings of the run so far
        self._snapshots: dict[str, Snapshot] = {}
        self._history: list[dict[str, float]] = []
        self._limits: list[float] = []
        self._best: dict[str, float] = {}
        self._hardest = HardestSamples(hardest)
        self._evaluator = self._own_evaluator = Evaluator(column)
        self._undrawn: Snapshot | None = None
        self._chosen: BestSoFar[Snapshot] = BestSoFar()
        self._logged_names: list[str] = []
        self._started, self._drawing_seconds, self._last_drawing_seconds = time.monotonic(), 0.0, _USUAL_SECONDS

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started, self._chosen = time.monotonic(), BestSoFar(trainer)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        columns = (self.column, None) if self.column == 0 else (self.column,)
        evaluators = [each for each in callbacks if isinstance(each, Evaluator) and each.column in columns]
        self._evaluator = evaluators[0] if evaluators else self._own_evaluator
        if not evaluators:  # it goes first, since this callback only draws what that one has found
            trainer.callbacks = [self._evaluator, *callbacks]  # type: ignore[attr-defined]

    def teardown(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self._own_evaluator]

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._hardest = HardestSamples(self.hardest)

    on_test_epoch_start = on_validation_epoch_start

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: object,
        batch: AnyBatch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if trainer.state.fn == "fit" or not self.hardest:
            return
        with never_fatal("collect the hardest samples"):
            watch = self._evaluator.watch
            metric = watch.local() if dataloader_idx == 0 and watch else None
            if metric is not None and not self._evaluator.takes_all_labels(metric):
                scores, labels, _ = metric.latest_batch().column(self.column)
                place = f"rank {trainer.global_rank}, " * (trainer.world_size > 1) + f"batch {batch_idx}"
                self._hardest.add(scores, labels, batch, batch_ids(evaluation_loader(trainer), batch_idx), place)

    on_validation_batch_end = on_test_batch_end

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._observe(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._observe(trainer, pl_module, "test")

    def _observe(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        metric, evaluation, fitting = (
            self._evaluator.metric,
            self._evaluator.evaluations.get(stage),
            trainer.state.fn == "fit",
        )
        if metric is None:
            rank_zero_warn("`TPAUCReport` has nothing to draw: no `TwoWayPartialAUC` of the module was updated.")
            return
        if fitting:
            hardest = []
        else:
            hardest = self._hardest.gathered(data_group(trainer))
        if evaluation is None:  # on another rank than 0, or with too few samples
            return
        with never_fatal("summarise the evaluation"):
            objective = getattr(pl_module, "tpauc_objective", None)
            from_logits = True if objective is not None else self.from_logits
            snapshot = take_snapshot(
                evaluation, stage, trainer.current_epoch if fitting else None, objective, from_logits
            )
            if hardest:
                details = sample_details(evaluation_loader(trainer), [each.name for each in hardest])
            else:
                details = []
            snapshot.hardest = [each._replace(details=more) for each, more in zip(hardest, details, strict=True)]
            if metric.layout.columns > 1 and evaluation.regions.names is None:
                snapshot.column = self.column
            else:
                snapshot.column = None
            if fitting:
                self._chosen.follow(trainer, self._snapshots.get("val"))
                self._remember(snapshot, pl_module)
            self._logged_names = names_logged_for(trainer, metric)
            self._snapshots[stage] = self._undrawn = snapshot
            log_scalars(trainer, snapshot_scalars(snapshot))

    def _remember(self, snapshot: Snapshot, pl_module: LightningModule) -> None:
        result = snapshot.evaluation
        regions = result.regions.by_name.values()
        limits = [float(limit) for region in regions for limit in (region.min_tpr, region.max_fpr)]
        if self._limits != limits:
            self._limits, self._history = limits, []  # the restored values are of another region
        warming_up = isinstance(pl_module, TPAUCMixin) and pl_module.tpauc_state.objective_is_to_come
        row = {
            "epoch": pl_module.current_epoch,
            "value": result.tpauc,
            "signed": result.signed,
            "warming_up": warming_up,
        }
        self._history.append(row | snapshot.risks)
        # As for the best checkpoint, anything after the warm-up outranks everything in it.
        self._best = max(self._history, key=lambda row: (not row["warming_up"], row["signed"]))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._finish(trainer)
        elif self._undrawn is not None:
            self._describe_to_wandb(trainer)
            budget = self.time_share * (time.monotonic() - self._started)
            if self._drawing_seconds + self._last_drawing_seconds <= budget:
                self._draw(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._chosen.follow(trainer, self._snapshots.get("val"))
        self._finish(trainer)
        best = getattr(trainer.checkpoint_callback, "best_model_path", "")
        with never_fatal("store the checkpoint in wandb"):
            for run in wandb_runs(trainer) if self.log_checkpoint and best else ():
                run.log_artifact(best, name=f"model-{run.id}", type="model", aliases=["best"])

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._snapshots:  # a run that was stopped still shows how far it came
            self._chosen.follow(trainer, self._snapshots.get("val"))
            self._write_page(trainer)

    def _draw(self, trainer: Trainer) -> None:
        if self._undrawn is not None:
            start = time.monotonic()
            self._send(trainer, self._undrawn)
            self._undrawn, self._last_drawing_seconds = None, time.monotonic() - start
            self._drawing_seconds += self._last_drawing_seconds

    def _send(self, trainer: Trainer, snapshot: Snapshot) -> None:
        send_charts(trainer, snapshot)
        send_pictures(trainer, snapshot, self._history if snapshot.stage == "val" else ())

    def _finish(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            self._describe_to_wandb(trainer)
            self._draw(trainer)
            self._write_page(trainer)

    def _describe_to_wandb(self, trainer: Trainer) -> None:
        """Runs after Lightning has logged the latest value, which would otherwise stay in the summary."""
        with never_fatal("update the wandb summary"):
            for run in wandb_runs(trainer):
                run.config.update(run_settings(trainer, list(self._snapshots.values())), allow_val_change=True)
                if trainer.state.fn == "fit" and (val := self._snapshots.get("val")):
                    names = [*(self._logged_names if val.column is None else ()), f"{val.prefix}_tpauc"]
                    others = {f"{val.prefix}_tpauc_signed": self._best["signed"], "best_epoch": self._best["epoch"]}
                    run.summary.update(dict.fromkeys(names, self._best["value"]) | others)

    def _write_page(self, trainer: Trainer) -> None:
        if self.html_path is not None:
            with never_fatal(f"write {self.html_path}"):
                path, shown = Path(self.html_path), dict(reversed(self._snapshots.items()))
                facts = page_facts(trainer, list(shown.values()), self._best)
                answers = {snapshot.title: snapshot.whole for snapshot in shown.values()}
                if "val" in shown and not shown["val"].is_final and self._chosen.score is not None:
                    del answers[shown["val"].title]  # the last epoch, which is not the model that is kept
                    if (chosen := self._chosen.kept) is None:
                        facts["Chosen epoch"] = "It came before the run was resumed. `validate` shows it."
                    else:
                        shown["val"] = chosen
                        answers[f"{chosen.title}, the chosen one"] = chosen.whole
                title, snapshots = path.resolve().parent.name, list(shown.values())
                parts: Options = {"snapshots": snapshots, "history": self._history}
                parts["attempts"] = attempts_of(self._evaluator.decisions)
                parts["doubts"] = without_cells(self.doubts, getattr(trainer, "datamodule", None))
                write_report(path, title, facts, answers, writer="fit", **parts)

    def state_dict(self) -> State:
        return {"history": self._history, "best": self._best, "limits": self._limits}

    def load_state_dict(self, state_dict: State) -> None:
        if len(state_dict["history"]) > len(self._history):  # testing the best checkpoint must not cut the run short
            self._history, self._best, self._limits = state_dict["history"], state_dict["best"], state_dict["limits"]


class UndrawnReport(TPAUCReport):
    """Logs all that the report does, but draws no picture and no page. The folds of a run share one page."""

    def snapshot(self, stage: str) -> Snapshot | None:
        """Return what the latest "val" or "test" has shown."""
        return self._snapshots.get(stage)

    def _send(self, trainer: Trainer, snapshot: Snapshot) -> None:
        send_charts(trainer, snapshot)
