"""The callback that shows a run."""

import math
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc.callbacks._metric_watch import HardestSamples, MetricWatch
from lightning_tpauc.callbacks._outputs import never_fatal, send_pictures, wandb_runs
from lightning_tpauc.callbacks._recent import log_scalars
from lightning_tpauc.data._loader import batch_ids, gathered_groups
from lightning_tpauc.data._plan import ClassCounts
from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.losses._named import describe_objective
from lightning_tpauc.module import TPAUCMixin
from lightning_tpauc.reporting._html import write_report
from lightning_tpauc.reporting._snapshot import Snapshot, add_statistics, take_snapshot
from lightning_tpauc.reporting._text import region_text


class TPAUCReport(Callback):
    """Draws the ROC curve and its region, the scores, the objective's weights and the risks, at each validation.

    The test adds the interval, the operating point and the hardest samples. It works in any module that uses
    ``TPAUCMixin``, or that updates a ``TwoWayPartialAUC``. Rank 0 logs, and covers all ranks.

    Args:
        html_path: Where to write a self-contained page of the run.
        from_logits: For a module without the mixin, whether its scores are logits or probabilities. The risks are
            left out until this is said.
        column: The class or label to show, if the metric has several.
        hardest: How many of the hardest samples of each class to show.
        time_share: The share of the run that drawing may take. Validations that would exceed it are not drawn,
            except the first and the last.
        log_checkpoint: Store the best checkpoint as a wandb artifact when training ends.
    """

    def __init__(
        self,
        html_path: str | Path | None = None,
        *,
        from_logits: bool | None = None,
        column: int = 0,
        hardest: int = 8,
        time_share: float = 0.03,
        log_checkpoint: bool = False,
    ) -> None:
        self.html_path, self.from_logits, self.column = html_path, from_logits, column
        self.hardest, self.time_share, self.log_checkpoint = hardest, time_share, log_checkpoint
        self._snapshots: dict[str, Snapshot] = {}
        self._history: list[dict[str, float]] = []
        self._limits: list[float] = []
        self._best: dict[str, float] = {}
        self._watch: MetricWatch | None = None
        self._hardest = HardestSamples(hardest)
        self._undrawn: Snapshot | None = None
        self._logged_names: list[str] = []
        self._started, self._drawing_seconds, self._last_drawing_seconds = time.monotonic(), 0.0, 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = time.monotonic()

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._watch, self._hardest = MetricWatch(pl_module), HardestSamples(self.hardest)

    on_test_epoch_start = on_validation_epoch_start

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        with never_fatal("collect the hardest samples"):
            if dataloader_idx == 0 and self._watch and (metric := self._watch.local()) is not None:
                scores, labels, _ = metric._latest_batch().column(self.column)
                place = f"rank {trainer.global_rank}, " * (trainer.world_size > 1) + f"batch {batch_idx}"
                self._hardest.add(scores, labels, batch, batch_ids(trainer.test_dataloaders, batch_idx), place)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._observe(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._observe(trainer, pl_module, "test")

    def _observe(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Take a snapshot now, before the module or Lightning resets the metric."""
        metric = self._watch.agreed() if self._watch else None
        if metric is None:
            rank_zero_warn("`TPAUCReport` has nothing to draw: no `TwoWayPartialAUC` of the module was updated.")
            return
        samples, hardest = metric._all_samples(), self._hardest.gathered() if stage == "test" else []
        if not trainer.is_global_zero:
            return
        with never_fatal("summarise the evaluation"):
            samples = Samples(*(part if part is None else part.cpu() for part in samples.column(self.column))).counted()  # type: ignore[arg-type]
            objective = getattr(pl_module, "tpauc_objective", None)
            from_logits = True if objective is not None else self.from_logits
            snapshot = take_snapshot(samples, metric._region, stage, trainer.current_epoch, objective, from_logits)
            if snapshot is None:
                return
            snapshot.hardest = hardest
            if trainer.state.fn != "fit":
                loader = trainer.test_dataloaders if stage == "test" else trainer.val_dataloaders
                add_statistics(snapshot, samples, gathered_groups(loader, len(samples.scores)))
            else:
                self._remember(snapshot, pl_module)
            results = trainer._results.values() if trainer._results else ()
            self._logged_names = [result.meta.name for result in results if result.value is metric]
            self._snapshots[stage] = self._undrawn = snapshot
            log_scalars(trainer, _scalars(snapshot))

    def _remember(self, snapshot: Snapshot, pl_module: LightningModule) -> None:
        if self._limits != (limits := [float(snapshot.region.min_tpr), float(snapshot.region.max_fpr)]):
            self._limits, self._history = limits, []  # the restored values are of another region
        warming_up = isinstance(pl_module, TPAUCMixin) and pl_module._tpauc_objective_is_to_come()
        row = {
            "epoch": snapshot.epoch,
            "value": snapshot.value,
            "signed": snapshot.signed_value,
            "warming_up": warming_up,
        }
        self._history.append(row | snapshot.risks)
        # As for the best checkpoint, anything after the warm-up outranks everything in it.
        self._best = max(self._history, key=lambda row: (not row["warming_up"], row["signed"]))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._finish(trainer, pl_module)
        elif self._undrawn is not None:
            self._describe_to_wandb(trainer, pl_module)
            budget = self.time_share * (time.monotonic() - self._started)
            if self._drawing_seconds + self._last_drawing_seconds <= budget:
                self._draw(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(trainer, pl_module)
        best = getattr(trainer.checkpoint_callback, "best_model_path", "")
        with never_fatal("store the checkpoint in wandb"):
            for run in wandb_runs(trainer) if self.log_checkpoint and best else ():
                run.log_artifact(best, name=f"model-{run.id}", type="model", aliases=["best"])

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(trainer, pl_module)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._snapshots:  # a run that was stopped still shows how far it came
            self._write_page(trainer, pl_module)

    def _draw(self, trainer: Trainer) -> None:
        if self._undrawn is not None:
            start = time.monotonic()
            send_pictures(trainer, self._undrawn, self._history if self._undrawn.stage == "val" else ())
            self._undrawn, self._last_drawing_seconds = None, time.monotonic() - start
            self._drawing_seconds += self._last_drawing_seconds

    def _finish(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self._describe_to_wandb(trainer, pl_module)
            self._draw(trainer)
            self._write_page(trainer, pl_module)

    def _settings(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for snapshot in self._snapshots.values():
            settings |= {"min_tpr": snapshot.region.min_tpr, "max_fpr": snapshot.region.max_fpr}
            settings |= {
                f"{snapshot.stage}_positives": snapshot.counts[0],
                f"{snapshot.stage}_negatives": snapshot.counts[1],
            }
        if isinstance(counts := getattr(getattr(trainer, "datamodule", None), "class_counts", None), ClassCounts):
            settings |= {"train_positives": counts.positives, "train_negatives": counts.negatives}
        if isinstance(pl_module, TPAUCMixin):
            settings["tpauc_objective"] = describe_objective(pl_module.tpauc_objective)
            if trainer.state.fn == "fit":
                settings["tpauc_warmup_epochs"] = pl_module._tpauc_warmup.length(trainer)
        return settings

    def _describe_to_wandb(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Runs after Lightning has logged the latest value, which would otherwise stay in the summary."""
        with never_fatal("update the wandb summary"):
            for run in wandb_runs(trainer):
                run.config.update(self._settings(trainer, pl_module), allow_val_change=True)
                if self._best and trainer.state.fn == "fit":
                    best = {"val_tpauc": self._best["value"], "val_tpauc_signed": self._best["signed"]}
                    own_names = dict.fromkeys(self._logged_names, self._best["value"])
                    run.summary.update(own_names | best | {"best_epoch": self._best["epoch"]})

    def _write_page(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.html_path is None:
            return
        with never_fatal(f"write {self.html_path}"):
            settings, snapshots = self._settings(trainer, pl_module), list(self._snapshots.values())[::-1]
            facts: dict[str, object] = {"Region": region_text(snapshots[0].region)} if snapshots else {}
            if "tpauc_objective" in settings:
                facts["Objective"] = settings["tpauc_objective"]
            if "train_positives" in settings:
                facts["Trained on"] = (
                    f"{settings['train_positives']:,} positives and {settings['train_negatives']:,} negatives"
                )
            if names := getattr(getattr(trainer, "datamodule", None), "_positive_names", None):
                facts["Positive classes"] = ", ".join(names[:20]) + " and more" * (len(names) > 20)
            if self._best and math.isfinite(self._best["value"]):
                facts["Best validation"] = f"TPAUC {self._best['value']:.4f} at epoch {self._best['epoch']}"
            path = Path(self.html_path)
            write_report(path, path.resolve().parent.name, facts, snapshots, self._history)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self._history, "best": self._best, "limits": self._limits}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if len(state_dict["history"]) > len(self._history):  # testing the best checkpoint must not cut the run short
            self._history, self._best, self._limits = state_dict["history"], state_dict["best"], state_dict["limits"]


def _scalars(snapshot: Snapshot) -> dict[str, float]:
    values = {f"risk_{name}": risk for name, risk in snapshot.risks.items()}
    if snapshot.interval is not None:
        values |= {"tpauc_low": snapshot.interval[0], "tpauc_high": snapshot.interval[1]}
    if snapshot.operating_point is not None:
        values |= {f"operating_{name}": value for name, value in snapshot.operating_point._asdict().items()}
    return {f"{snapshot.stage}_{name}": value for name, value in values.items()}
