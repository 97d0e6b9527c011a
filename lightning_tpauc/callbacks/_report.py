"""The callback that shows a run, and the facts and numbers that it logs."""

import re
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._ranks import data_group, each_loader, evaluation_loader
from lightning_tpauc._terminal import PROGRAM
from lightning_tpauc._types import Options, State
from lightning_tpauc.callbacks._outputs import HardestSamples, never_fatal, send_charts, send_pictures, wandb_runs
from lightning_tpauc.callbacks._training_scores import RiskCurves, log_scalars
from lightning_tpauc.data._batches import AnyBatch
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data._loader import batch_names, sample_details
from lightning_tpauc.data._plan import ClassCounts
from lightning_tpauc.data._provenance import data_facts
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, MultilabelEvaluation
from lightning_tpauc.evaluation._summary import rate_columns
from lightning_tpauc.losses._named import describe_objective, objective_in_words
from lightning_tpauc.module._evaluator import BestSoFar, Evaluator
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._packages import OtherCallback
from lightning_tpauc.module._scoring import EnsembleTester
from lightning_tpauc.module._stage_metrics import StageScores
from lightning_tpauc.reporting._html import write_report
from lightning_tpauc.reporting._snapshot import Snapshot, take_snapshot
from lightning_tpauc.reporting._text import LOG_FORMAT
from lightning_tpauc.serving._decision import attempts_of

_MOST_NAMES = 20
_OF_EACH_LABEL = ("tpauc_low", "tpauc_high", "certified", "deployed_threshold", "deployed_tpr", "deployed_fpr")

_USUAL_SECONDS = 0.5  # of a drawing, until one has been timed


def run_settings(trainer: Trainer, snapshots: Sequence[Snapshot]) -> Options:
    """Return the region, the objective and the class counts."""
    settings: Options = {}
    for snapshot in snapshots:
        result = snapshot.whole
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


def _scalars(result: AnyEvaluation, is_final: bool) -> dict[str, float]:
    """Return the threshold with its rates. Only a finished model has intervals and a verdict."""
    values: dict[str, float] = {}
    if is_final:
        values = {"tpauc_low": result.low, "tpauc_high": result.high}
    if isinstance(result, MultilabelEvaluation):
        if is_final:
            values["certified_labels"] = float(sum(each.verdict.certified for each in result.labels.values()))
        for label, each in result.labels.items():
            own = {} if each.shortage else _scalars(each, is_final)
            values |= {f"{name}/{label}": own[name] for name in _OF_EACH_LABEL if name in own}
        return values
    if is_final:
        values["certified"] = float(result.verdict.certified)
    if result.threshold is not None:
        rates = rate_columns(result.rates_at(result.threshold))
        values |= {f"deployed_{name}": rates[name] for name in (rates if is_final else ("threshold", "tpr", "fpr"))}
    return values


def snapshot_scalars(snapshot: Snapshot) -> dict[str, float]:
    """Return the risks, the intervals, the threshold and the verdict, under the names that they are logged by."""
    values = {f"risk_{name}": risk for name, risk in snapshot.risks.items()} | _scalars(
        snapshot.whole, snapshot.is_final
    )
    logged = {snapshot.logged(name): value for name, value in values.items()}
    for number, other in snapshot.others.items():
        own = _scalars(other, snapshot.is_final).items()
        logged |= {
            f"{snapshot.logged(name)}/dataloader_idx_{number}": value for name, value in own if "certified" not in name
        }
    return logged


def _loader_name(loaders: object, number: int) -> str:
    if isinstance(loaders, Mapping):
        return str(list(loaders)[number])
    return str(number)


class TPAUCReport(Callback, OtherCallback):
    """A callback that plots the ROC curve and its region, the scores, and the loss's weights.

    Each validation also logs the threshold with its rates. A test adds the intervals, and prints the verdict. The
    callback works with any module that uses ``TPAUCMixin`` or updates a ``TwoWayPartialAUC``. With several processes,
    only the first one logs, and its report covers the samples of all of them.

    Args:
        html_path: Where to write a self-contained HTML report of the run. A later Trainer that only tests or validates
            leaves that page alone, and writes its own beside it, such as report-test.html.
        from_logits: For a module without the mixin, whether its scores are logits or probabilities. The paper's risks
            need it. They are logged and drawn if you set this, or if the Trainer has ``RiskCurves``.
        column: The class or label to show, if the metric has several without names. Named labels are all shown.
        hardest: How many of the hardest samples of each class a test shows. Their ids, cells and images then go into
            the report and to the loggers.
        time_share: The share of the run that drawing may take. Validations that would exceed it are not drawn,
            except the last.
        log_checkpoint: Store the best checkpoint as a wandb artifact when training ends.
        prints: Whether a test prints its result and the verdict.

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
        prints: bool = True,
    ) -> None:
        self.html_path, self.from_logits, self.column = html_path, from_logits, column
        self.hardest, self.time_share, self.log_checkpoint = hardest, time_share, log_checkpoint
        self.prints, self._has_fitted = prints, False
        self._loader_names: dict[tuple[str, int], str] = {}
        self.doubts: Sequence[str] = ()  # the warnings of the run so far
        self._snapshots: dict[str, Snapshot] = {}
        self._history: list[dict[str, float]] = []
        self._limits: list[float] = []
        self._best: State = {}  # the best row of the history, with all that was then "logged"
        self._hardest = HardestSamples(hardest)
        self._evaluator = Evaluator(column)
        self._undrawn: Snapshot | None = None
        self._chosen: BestSoFar[Snapshot] = BestSoFar()
        self._started, self._drawing_seconds, self._last_drawing_seconds = time.monotonic(), 0.0, _USUAL_SECONDS

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started, self._chosen = time.monotonic(), BestSoFar(trainer)
        self._has_fitted = True

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        columns = (self.column, None) if self.column == 0 else (self.column,)
        evaluators = [each for each in callbacks if isinstance(each, Evaluator) and each.column in columns]
        if evaluators:
            self._evaluator = evaluators[0]
        else:  # it goes first, since this callback only draws what that one has found, and stays for later checkpoints
            trainer.callbacks = [self._evaluator, *callbacks]  # type: ignore[attr-defined]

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
            metric = watch.first(dataloader_idx) if watch else None
            if metric is not None and not self._evaluator.takes_all_labels(metric):
                scores, labels, _ = metric.latest_batch().column(self.column)
                place = f"rank {trainer.global_rank}, " * (trainer.world_size > 1) + f"batch {batch_idx}"
                ids = batch_names(each_loader(evaluation_loader(trainer))[dataloader_idx], batch_idx).get("ids")
                if isinstance(metric, StageScores) and metric.named[-1].names.ids is not None:
                    ids = metric.named[-1].names.ids
                self._hardest.add(scores, labels, batch, None if ids is None else list(ids), place)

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
            with_risks = self.from_logits is not None or any(isinstance(each, RiskCurves) for each in trainer.callbacks)  # type: ignore[attr-defined]
            epoch = trainer.current_epoch if fitting else None
            snapshot = take_snapshot(evaluation, stage, epoch, objective, from_logits, with_risks)
            snapshot.others = self._evaluator.of_other_loaders
            snapshot.log_format = getattr(pl_module, "_tpauc_log_format", LOG_FORMAT)
            for number in snapshot.others:
                self._loader_names[stage, number] = _loader_name(evaluation_loader(trainer), number)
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
            self._snapshots[stage] = self._undrawn = snapshot
            log_scalars(trainer, snapshot_scalars(snapshot))

    def _remember(self, snapshot: Snapshot, pl_module: LightningModule) -> None:
        result = snapshot.whole
        regions = result.regions.by_name.values()
        limits = [float(limit) for region in regions for limit in (region.min_tpr, region.max_fpr)]
        if self._limits != limits:
            self._limits, self._history, self._best = limits, [], {}  # the restored values are of another region
        warming_up = isinstance(pl_module, TPAUCMixin) and pl_module.tpauc_state.objective_is_to_come
        row = {
            "epoch": pl_module.current_epoch,
            "value": result.tpauc,
            "signed": result.signed,
            "warming_up": warming_up,
        }
        self._history.append(row | snapshot.risks)

    def _rank(self, trainer: Trainer, snapshot: Snapshot) -> None:
        """Keep the latest validation with all that was logged, if the checkpoint callback takes it as its best."""
        logged = {name: float(value) for name, value in trainer.logged_metrics.items() if value.numel() == 1}
        row: State = self._history[-1] | {"logged": logged | snapshot_scalars(snapshot) | {"epoch": snapshot.epoch}}
        watched = trainer.callback_metrics.get(getattr(trainer.checkpoint_callback, "monitor", None) or "")
        sign = -1 if getattr(trainer.checkpoint_callback, "mode", None) == "min" else 1
        # As for the best checkpoint, anything after the warm-up outranks everything in it.
        row["rank"] = [not row["warming_up"], row["signed"] if watched is None else sign * float(watched)]
        row["verdict"] = snapshot.whole.summary().verdict if self._evaluator.decisions else None
        if not self._best or row["rank"] > self._best.get("rank", [not self._best["warming_up"], self._best["signed"]]):
            self._best = row

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._finish(trainer)
        elif self._undrawn is not None and not trainer.sanity_checking:
            self._rank(trainer, self._undrawn)
            self._describe_to_wandb(trainer)
            budget = self.time_share * (time.monotonic() - self._started)
            if self._drawing_seconds + self._last_drawing_seconds <= budget:
                self._draw(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._chosen.follow(trainer, self._snapshots.get("val"))
        self._finish(trainer)
        chosen = self._chosen.kept
        if chosen is not None and chosen is not self._snapshots["val"]:  # so that wandb's summary has its charts
            send_charts(trainer, chosen)
        best = getattr(trainer.checkpoint_callback, "best_model_path", "")
        with never_fatal("store the checkpoint in wandb"):
            for run in wandb_runs(trainer) if self.log_checkpoint and best else ():
                run.log_artifact(best, name=f"model-{run.id}", type="model", aliases=["best"])

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(trainer)
        if self.prints and "test" in self._snapshots:
            snapshot = self._snapshots["test"]
            print(snapshot.whole.summary().block(f"{snapshot.logged('tpauc')}:"))
            print("  A test changes nothing. `Run.load(...).certify(...)` stores the verdict of new samples.")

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
                if self._has_fitted and "logged" in self._best:
                    run.summary.update(self._best["logged"] | {"best_epoch": self._best["epoch"]})
                if "test" in self._snapshots:
                    run.summary["certificate"] = self._snapshots["test"].whole.summary().verdict
                elif self._has_fitted and self._best.get("verdict"):
                    run.summary["certificate"] = self._best["verdict"]

    def _write_page(self, trainer: Trainer) -> None:
        if self.html_path is not None:
            with never_fatal(f"write {self.html_path}"):
                path, shown = Path(self.html_path), dict(reversed(self._snapshots.items()))
                if not self._has_fitted and path.exists():
                    path = path.with_stem(f"{path.stem}-{'test' if 'test' in shown else 'validate'}")
                facts = page_facts(trainer, list(shown.values()), self._best)
                answers = {snapshot.title: snapshot.whole for snapshot in shown.values()}
                if "val" in shown and not shown["val"].is_final and self._chosen.score is not None:
                    del answers[shown["val"].title]  # the last epoch, which is not the model that is kept
                    if (chosen := self._chosen.kept) is None:
                        facts["Chosen epoch"] = "It came before the run was resumed. `validate` shows it."
                    else:
                        shown["val"] = chosen
                        answers[f"{chosen.title}, the chosen one"] = chosen.whole
                for stage, snapshot in shown.items():
                    for number, other in snapshot.others.items():
                        answers[f"{snapshot.title}, loader {self._loader_names[stage, number]}"] = other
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
