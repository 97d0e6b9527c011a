"""What the mixin does after each step, when it knows the batch and which names the module has logged itself."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from lightning_tpauc._ranks import each_loader, evaluation_loader
from lightning_tpauc._types import State
from lightning_tpauc.data._batches import AnyBatch
from lightning_tpauc.data._loader import batch_names
from lightning_tpauc.data.inputs._base import forms_of
from lightning_tpauc.module._keeper import PredictorKeeper
from lightning_tpauc.module._names import Names
from lightning_tpauc.module._packages import OutsideTheStep
from lightning_tpauc.serving._ensemble import MISFITS, logits_of, scoring_method

_TOLERANCE = 1e-3  # of the largest logit


def _holds_whole_module(trainer: Trainer) -> bool:
    """A sharded module cannot be called outside its strategy."""
    kinds = {kind.__name__ for kind in type(trainer.strategy).__mro__}
    return bool(kinds & {"SingleDeviceStrategy", "DDPStrategy"}) and "DeepSpeedStrategy" not in kinds


def _fault_of_scoring(trainer: Trainer, module: Any, batch: AnyBatch, given: Tensor) -> str | None:
    """Say how the logits that a ``Run`` would get differ from those that ``tpauc_step`` was given."""
    labels = len(module.tpauc_state.regions.by_name)
    try:
        with isolate_rng(), trainer.precision_plugin.forward_context():
            first, second = (logits_of(module, batch, labels, {}).float() for _ in range(2))
        gap = (first - given.reshape(first.shape)).abs().max()
    except Exception as error:  # the user's method may raise anything, and training does not depend on it
        return str(error).rstrip(".")
    chance = 3 * (first - second).abs().max()  # of a module that draws random numbers as it scores
    rounding = max(_TOLERANCE, 4 * torch.finfo(given.dtype).eps) * given.abs().max().clamp_min(1)
    if gap > chance + rounding:
        return f"in validation its logits were off by up to {gap:.3g} from those that `tpauc_step` got"
    return None


def _unread_keys(module: Any, batch: AnyBatch, target: Tensor) -> set[str]:
    """Return the keys of a batch that describe its samples, and that scoring does without: labels, patients, sites."""
    if not isinstance(batch, Mapping):
        return set()
    labels, unread = len(module.tpauc_state.regions.by_name), set[str]()
    parameters = inspect.signature(module.forward).parameters.keys() & batch.keys()
    takes_names = scoring_method(module) == "forward" and bool(parameters)

    def logits_without(keys: set[str]) -> Tensor:
        with isolate_rng():
            return logits_of(module, {key: value for key, value in batch.items() if key not in keys}, labels, {})

    whole = logits_without(set())
    for key in forms_of(batch):
        is_target = batch[key].numel() == target.numel() and bool((batch[key].flatten() == target.flatten()).all())
        if batch[key].ndim == 1 or is_target or (takes_names and key not in parameters):
            with suppress(*MISFITS):
                unread |= {key} if logits_without({key, *unread}).equal(whole) else set()
    return unread


class AfterStep(OutsideTheStep, Callback):
    """Lightning refuses one name with two sets of options in one hook, so the mixin logs from a hook of its own."""

    def __init__(self) -> None:
        self._has_checked = False

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: object) -> None:
        if hasattr(pl_module, "_tpauc_unlogged"):
            pl_module._tpauc_log_training()

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: Any,
        outputs: object,
        batch: AnyBatch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not getattr(pl_module, "_tpauc_unlogged", None):
            return
        if not pl_module.tpauc_state.is_classifier and _holds_whole_module(trainer):
            self._score_as_a_run_would(trainer, pl_module, batch)
        keepers = [each for each in trainer.callbacks if isinstance(each, PredictorKeeper)]  # type: ignore[attr-defined]
        aggregate = keepers[0].options.aggregate if keepers else None
        of_loader = batch_names(each_loader(evaluation_loader(trainer))[dataloader_idx], batch_idx)
        pl_module._tpauc_log_evaluation(dataloader_idx, aggregate, Names(**of_loader))

    on_validation_batch_end = on_test_batch_end

    def _score_as_a_run_would(self, trainer: Trainer, module: Any, batch: AnyBatch) -> None:
        """Check that once. Those logits replace the step's for a certificate, and under autocast, where these tie."""
        logits, *rest = module._tpauc_unlogged[0]
        if not len(logits) or not logits.is_floating_point():
            return
        if not self._has_checked:
            self._has_checked = True
            module._tpauc_scoring = scoring_method(module), _fault_of_scoring(trainer, module, batch, logits)
            if module._tpauc_scoring[1] is None:
                with suppress(*MISFITS):
                    module._tpauc_unread = _unread_keys(module, batch, rest[0])
        is_rounded = logits.element_size() < 4 and module.dtype == torch.float32 and module._tpauc_scoring[1] is None
        certifies = trainer.testing and any(getattr(each, "certify", None) for each in trainer.callbacks)  # type: ignore[attr-defined]
        if is_rounded or certifies:
            exact = logits_of(module, batch, len(module.tpauc_state.regions.by_name), {})
            module._tpauc_unlogged[0] = (exact.reshape(logits.shape), *rest)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Lightning resets only what it has logged, and the module may log all these names itself."""
        for metric in getattr(pl_module, "_tpauc_metrics", {}).values():
            metric.reset()

    on_test_epoch_start = on_validation_epoch_start

    def teardown(self, trainer: Any, *_: object, **__: object) -> None:
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]


def add_callbacks(trainer: Any) -> None:
    """Give a Trainer the callbacks that the mixin works through, unless it has them."""
    if any(isinstance(callback, AfterStep) for callback in trainer.callbacks):
        return
    added: list[Callback] = [AfterStep()]
    if not trainer.testing and not any(isinstance(callback, PredictorKeeper) for callback in trainer.callbacks):
        added.append(PredictorKeeper())
    trainer.callbacks = [*added, *trainer.callbacks]


def keep_predictor(trainer: Any, module: Any, checkpoint: State) -> None:
    """Lightning asks no callback about a checkpoint of weights alone."""
    for callback in trainer.callbacks:
        if isinstance(callback, PredictorKeeper):
            callback.on_save_checkpoint(trainer, module, checkpoint)
