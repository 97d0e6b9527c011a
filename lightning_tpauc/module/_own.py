"""Scoring with a user's own modules.

A threshold is chosen on the logits that a module hands to ``tpauc_step``. Its ``forward`` may be missing, or may give
probabilities, so its validation step is run, on made-up labels, up to that call.
"""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_tpauc.data import LABEL_KEYS, split_batch, tensors_of
from lightning_tpauc.functional import plain_tensor
from lightning_tpauc.module._logits import comes_from_sigmoid, one_logit
from lightning_tpauc.module._mixin import TPAUCMixin

_LABEL_KEYS = (*LABEL_KEYS, "y")
_BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


class _Reached(BaseException):
    """Carries the logits out of a step, past any ``except Exception`` in it."""


def _stop(preds: Tensor, *_: Any, **__: Any) -> None:
    raise _Reached(preds)


def _defines(module: nn.Module, name: str) -> bool:
    return not getattr(module, name).__module__.startswith(("lightning.", "pytorch_lightning."))


def _labelled(batch: Any, size: Any) -> Iterator[Any]:
    """Yield a batch in each form that a step may expect."""
    places = torch.arange(size, device=tensors_of(batch)[0].device)
    labels = torch.zeros_like(places)
    if isinstance(batch, Mapping):
        for keys in (_LABEL_KEYS, *([key] for key in _LABEL_KEYS)):
            yield dict.fromkeys(keys, labels) | dict(batch)
    parts = list(batch) if isinstance(batch, list | tuple) else [batch]
    if len(parts) > 1:
        yield batch
    yield [*parts, labels]
    yield [*parts, labels, places]


def _run_step(module: Any, step: str, batch: Any) -> Tensor:
    stand_in = copy.copy(module)  # which shares the weights
    vars(stand_in).update(tpauc_step=_stop, log=lambda *_, **__: None, log_dict=lambda *_, **__: None)
    for hook in _BATCH_HOOKS:
        batch = getattr(stand_in, hook)(batch, 0)
    method = getattr(stand_in, step)
    wanted = [p for p in inspect.signature(method).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    try:
        method(batch, *[0 for parameter in wanted[1:] if parameter.default is parameter.empty])
    except _Reached as reached:
        return reached.args[0]
    raise ValueError(f"`{step}` does not call `tpauc_step`")


def _run_forward(module: Any, batch: Any) -> Tensor:
    inputs = split_batch(batch, labelled=False)[0]
    names = inspect.signature(module.forward).parameters
    if isinstance(inputs, Mapping) and (named := {key: value for key, value in inputs.items() if key in names}):
        return module(**named)
    return module(inputs)


def _checked_forward(module: Any, batch: Any) -> Tensor:
    if not torch.is_inference_mode_enabled() and not torch.compiler.is_compiling():
        with torch.enable_grad():  # whose graph shows the last operation
            preds = _run_forward(module, batch)
        if isinstance(preds, Tensor) and comes_from_sigmoid(preds):
            raise ValueError("`forward` ends in a sigmoid, but the threshold is for logits. Leave the sigmoid out.")
        return preds
    return _run_forward(module, batch)


def _preds_of(module: Any, batch: Any, size: Any) -> Tensor:
    has_forward = _defines(module, "forward")
    # A training step may augment, so `forward` goes before it.
    names = ["validation_step", "test_step"] + ([] if has_forward else ["training_step"])
    failure: Exception = ValueError("it has neither a step nor a `forward`")
    for step in [name for name in names if _defines(module, name)][:1]:
        for attempt, labelled in enumerate(_labelled(batch, size)):
            try:
                return _run_step(module, step, labelled)
            except Exception as error:  # the next form may be the right one
                failure = failure if attempt else error
    if has_forward and not any(_defines(module, hook) for hook in _BATCH_HOOKS):
        return _checked_forward(module, batch)
    raise ValueError(
        f"{type(module).__name__} could not score these inputs: {failure}. Give them as its DataLoader does, and let "
        "its `validation_step` call `tpauc_step` without needing a Trainer."
    ) from failure


def _logits_of(module: Any, batch: Any, size: Any) -> Tensor:
    preds = _preds_of(module, batch, size)
    if not isinstance(preds, Tensor):
        raise ValueError(f"{type(module).__name__} must give a tensor of logits, and gave a {type(preds).__name__}.")
    preds = one_logit(preds, preds)[0] if module._tpauc_two_logits else plain_tensor(preds)
    if preds.numel() != size:
        raise ValueError(
            f"A run needs one logit for each sample, but {type(module).__name__} gave the shape {tuple(preds.shape)} "
            f"for {size} samples. For several labels or for pixels, call the module yourself."
        )
    return preds.reshape(-1)


class OwnModules(TPAUCMixin, LightningModule):
    """One module with the mixin, or those of several folds, as a model that gives their mean logit for each sample."""

    def __init__(self, members: Sequence[Any]) -> None:
        super().__init__()
        self.members, first = nn.ModuleList(members), members[0]
        self.strict_loading = False  # the members have their weights already
        objective = copy.deepcopy(first.tpauc_objective)
        self.setup_tpauc(**vars(first.tpauc_state.region), objective=objective, warmup_share=0)

    def forward(self, batch: Any) -> Tensor:
        """Take inputs, or a whole batch."""
        tensors = tensors_of(batch)
        if not tensors:
            raise ValueError(f"There is no tensor in the batch, which is a {type(batch).__name__}.")
        size = tensors[0].shape[0]
        if size == 0:
            return torch.zeros(0, device=tensors[0].device)
        return torch.stack([_logits_of(member, batch, size) for member in self.members]).mean(0)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(batch)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self.tpauc_step(self(batch), split_batch(batch)[1])
