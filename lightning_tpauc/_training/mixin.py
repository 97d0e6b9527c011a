"""The mixin. It uses no hook, so it works whatever the module overrides, and with both Lightning packages."""

from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torchmetrics.utilities import rank_zero_warn

from lightning_tpauc._training.balance import BalanceWatch
from lightning_tpauc._training.padding import ends_with_repeat
from lightning_tpauc._training.parallel import check_processes, check_training
from lightning_tpauc._training.stage_metrics import StageLoss, StageValue
from lightning_tpauc._training.warmup import Warmup, is_last_step
from lightning_tpauc.functional._region import Region
from lightning_tpauc.losses import CrossEntropyLoss, Objective, PerLabel
from lightning_tpauc.losses._base import RunFacts, share_readout
from lightning_tpauc.losses._named import ObjectiveName, make_objective

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule as _Host
else:
    _Host = object


def _comes_from_sigmoid(preds: Tensor) -> bool:
    node: Any = preds.grad_fn
    while node is not None and node.name().startswith(("Squeeze", "View", "Select")):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith("Sigmoid")


class TPAUCMixin(_Host):
    """Gives a LightningModule the TPAUC objective, its warm-up and its metrics. It goes first in the bases.

    Call ``setup_tpauc`` in the constructor, and return ``tpauc_step`` from the training, validation and test steps.
    It logs ``train_loss``, and ``val_loss``, ``val_tpauc`` and ``val_tpauc_signed`` with their ``test_`` twins. A name
    that the module logs itself is left to the module.

    Attributes:
        tpauc_objective: The objective that follows the warm-up.
        tpauc_warming_up: Whether the latest training step belonged to the warm-up.
    """

    __jit_ignored_attributes__ = ["tpauc_objective", "_tpauc_warmup_objective", "_tpauc_metrics"]
    _tpauc_logs = True  # `compare` turns this off where nothing listens, since it is a quarter of a small model's step

    def setup_tpauc(
        self,
        *,
        min_tpr: float,
        max_fpr: float,
        objective: ObjectiveName | Objective = "tpauc",
        warmup_epochs: float | None = None,
        warmup_share: float | None = None,
        warmup_objective: ObjectiveName | Objective = "bce",
        num_labels: int | None = None,
        ignore_index: int | None = None,
    ) -> None:
        """Choose the region and the objective.

        Args:
            min_tpr: The lowest true positive rate that counts.
            max_fpr: The highest false positive rate that counts.
            objective: A name or an objective. The default is Poly with γ = 3 and detached, normalised weights.
            warmup_epochs: The warm-up, in epochs.
            warmup_share: The warm-up, as a share of the run. It is 0.2 if neither is given.
            warmup_objective: The loss of the warm-up.
            num_labels: For multilabel targets of shape (N, num_labels, ...). The metrics are then macro averages.
            ignore_index: A label whose samples are left out.
        """
        if not hasattr(super(), "log"):
            raise TypeError(
                f"Put the mixin before the LightningModule: `class {type(self).__name__}(TPAUCMixin, LightningModule)`."
            )
        self._tpauc_region = Region(min_tpr, max_fpr)
        self._tpauc_warmup = Warmup(warmup_epochs, warmup_share)
        self._tpauc_labels, self._tpauc_ignore_index = num_labels, ignore_index
        self.tpauc_objective = self._tpauc_build(objective)
        self._tpauc_warmup_objective = self._tpauc_build(warmup_objective)
        self._tpauc_metrics = nn.ModuleDict()
        self._tpauc_readout = share_readout(self.tpauc_objective, self._tpauc_warmup_objective, other_notes=1)
        self._tpauc_balance = BalanceWatch(self._tpauc_readout)
        self._tpauc_has_counts = self._tpauc_checked_run = False
        self._tpauc_names: dict[str, bool] = {}  # whether the mixin is the one that logs each name
        self._tpauc_batch: tuple[Tensor, Tensor] | None = None  # the latest, for callbacks
        self.tpauc_warming_up = False

    def _tpauc_build(self, objective: ObjectiveName | Objective) -> Objective:
        built = make_objective(objective)
        if self._tpauc_labels is not None and not any(isinstance(part, PerLabel) for part in built.modules()):
            built = PerLabel(built, self._tpauc_labels)
        RunFacts(self._tpauc_region.min_tpr, self._tpauc_region.max_fpr, self._tpauc_ignore_index).share_with(built)
        return built

    def tpauc_step(self, preds: Tensor, target: Tensor, *, index: Tensor | None = None) -> Tensor:
        """Return the loss of a batch of logits, and log it. In validation and test, also update the metrics.

        Args:
            preds: Logits.
            target: Labels 0 and 1, -1 and 1, or booleans.
            index: Each sample's place in the training set, for objectives that keep a state for each sample.
        """
        if not hasattr(self, "_tpauc_region"):
            raise RuntimeError("Call `self.setup_tpauc(min_tpr=..., max_fpr=...)` in `__init__` before `tpauc_step`.")
        trainer = self._trainer
        if trainer is None or not (trainer.training or trainer.evaluating or trainer.sanity_checking):
            return self.tpauc_objective(preds, target, index=index)
        if not self._tpauc_has_counts:
            self._tpauc_share_class_counts()
        check_processes(trainer)
        if trainer.training:
            if not self._tpauc_checked_run or trainer.global_step == trainer.fit_loop.batch_idx == 0:
                check_training(trainer, self)
            if not self._tpauc_checked_run:
                self._tpauc_check_run(preds, index)
            self.tpauc_warming_up = self._tpauc_warmup.covers(trainer)
        warming_up = trainer.sanity_checking or (self.tpauc_warming_up and trainer.state.fn == "fit")
        objective = self._tpauc_warmup_objective if warming_up else self.tpauc_objective
        loss = objective(preds, target, index=index)
        self._tpauc_batch = (preds.detach(), target)
        if trainer.training:
            self._tpauc_log_training(loss, target)
        elif self._tpauc_logs:
            self._tpauc_evaluate(preds, target, objective)
        return loss

    def _tpauc_share_class_counts(self) -> None:
        self._tpauc_has_counts = True
        counts: Any = getattr(getattr(self.trainer, "datamodule", None), "class_counts", None)
        # Only named counts are trusted: a user's own `class_counts` is likelier to list the negatives first.
        if self._tpauc_labels is None and hasattr(counts, "positives"):
            facts = RunFacts(class_counts=(counts.positives, counts.negatives))
            facts.share_with(self.tpauc_objective)
            facts.share_with(self._tpauc_warmup_objective)

    def _tpauc_check_run(self, preds: Tensor, index: Tensor | None) -> None:
        if self.tpauc_objective.needs_index and index is None:  # now, and not when the warm-up ends
            raise ValueError(
                "This objective keeps a state for each sample, so call `tpauc_step(preds, target, index=index)`. "
                "`LongTailDataModule(return_indices=True)` gives batches of (x, y, index)."
            )
        self._tpauc_checked_run = True
        if _comes_from_sigmoid(preds) and getattr(self._tpauc_warmup_objective, "from_logits", True):
            rank_zero_warn("The TPAUC objective takes logits, and was given the output of a sigmoid. Leave that out.")
        same_loss = type(self.tpauc_objective) is type(self._tpauc_warmup_objective) is CrossEntropyLoss
        concern = self._tpauc_warmup.concern(self.trainer)
        if concern and not same_loss and not getattr(self.trainer, "fast_dev_run", False):
            rank_zero_warn(concern)

    def _tpauc_objective_is_to_come(self) -> bool:
        """Say whether training is in a warm-up that will end, so that its checkpoints do not yet count."""
        return self.tpauc_warming_up and not self._tpauc_warmup.fills_run(self.trainer)

    def _tpauc_log_training(self, loss: Tensor, target: Tensor) -> None:
        # Lightning waits for the device at every step to fill its progress bar, so there the bar is filled seldom.
        self._tpauc_log("train_loss", loss, prog_bar=loss.is_cpu, batch_size=len(target))
        if self.tpauc_objective.needs_pairs:
            self._tpauc_balance.observe(target, self._tpauc_ignore_index, self.trainer.is_last_batch)
        if not loss.is_cpu:
            self._tpauc_readout.note(loss.reshape(1), self._tpauc_show_loss, at_once=is_last_step(self.trainer))

    def _tpauc_show_loss(self, loss: list[float]) -> None:
        if self._tpauc_names.get("train_loss") and self._trainer is not None:
            self.trainer.progress_bar_metrics["train_loss"] = loss[0]

    def _tpauc_evaluate(self, preds: Tensor, target: Tensor, objective: Objective) -> None:
        stage = "test" if self.trainer.testing else "val"
        # Each dataloader has metrics of its own, and Lightning adds its index to their names.
        loader = getattr(self.trainer._results, "dataloader_idx", None) or 0
        for quantity, kind in (("tpauc", StageValue), ("tpauc_signed", StageValue), ("loss", StageLoss)):
            name, key = f"{stage}_{quantity}", f"{stage}_{quantity}_{loader}"
            if key not in self._tpauc_metrics:
                self._tpauc_metrics[key] = kind(
                    "binary" if self._tpauc_labels is None else "multilabel",
                    min_tpr=self._tpauc_region.min_tpr,
                    max_fpr=self._tpauc_region.max_fpr,
                    signed=quantity == "tpauc_signed",
                    num_labels=self._tpauc_labels,
                    ignore_index=self._tpauc_ignore_index,
                ).to(preds.device)
            metric: Any = self._tpauc_metrics[key]
            # Through a partial, so that the objective does not become a part of the metric's state_dict too.
            metric.quiet, metric.objective = self.trainer.sanity_checking, partial(objective)
            if self._tpauc_names.get(name, True):
                repeats = ends_with_repeat(self.trainer, loader, metric.update_count, len(target))
                metric.update(preds, target)
                if repeats:
                    metric.ignore_last_of(len(target))
            options = {"batch_size": len(target), "metric_attribute": f"_tpauc_metrics.{key}"}
            self._tpauc_log(name, metric, prog_bar=quantity == "tpauc", **options)

    def _tpauc_log(self, name: str, value: Any, **options: Any) -> None:
        if self._tpauc_logs and self._tpauc_names.setdefault(name, True):
            super().log(name, value, **options)

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Log as Lightning does. Lightning refuses one name with two sets of options, so the mixin gives way."""
        names = self.__dict__.get("_tpauc_names", {})
        if names.get(name) and (results := self.trainer._results) is not None:
            for key in [key for key, result in results.items() if result.meta.name == name]:
                del results[key]
        names[name] = False
        super().log(name, *args, **kwargs)
