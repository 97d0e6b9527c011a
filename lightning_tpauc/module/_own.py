"""Scoring with a user's own modules.

A threshold is chosen on the logits that a module hands to ``tpauc_step``. Its ``forward`` may be missing, or may give
probabilities, so its validation step is run, on made-up labels, up to that call.
"""

import copy
import inspect
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from lightning_tpauc.data import LABEL_KEYS, split_batch, tensors_of, weight_of
from lightning_tpauc.functional import plain_tensor
from lightning_tpauc.module._logits import comes_from_sigmoid, one_logit
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._traits import BATCH_HOOKS, changes_batches, defines

_LABEL_KEYS = (*LABEL_KEYS, "y")


class _Reached(BaseException):
    """Carries the logits out of a step, past any ``except Exception`` in it."""


def check_mixin(module: Any) -> None:
    """Refuse a module that has not set the mixin up."""
    if not isinstance(module, TPAUCMixin) or not hasattr(module, "tpauc_objective"):
        raise ValueError(f"{type(module).__name__} must use `TPAUCMixin`, and call `setup_tpauc` in its `__init__`.")


def _stop(preds: Tensor, *_: Any, **__: Any) -> None:
    raise _Reached(preds)


def _labelled(batch: Any, size: Any, label: int, shape: tuple[int, ...]) -> Iterator[Any]:
    """Yield a batch in each form that a step may expect, with a made-up label and index."""
    places = torch.arange(size, device=tensors_of(batch)[0].device) + label
    labels = places.new_full((size, *shape), label, dtype=torch.float32 if shape else torch.int64)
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
    for hook in BATCH_HOOKS:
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
        if isinstance(preds, Tensor) and (
            comes_from_sigmoid(preds) or type(preds.grad_fn).__name__.startswith("Softmax")
        ):
            raise ValueError("`forward` ends in a sigmoid or a softmax, but the threshold is for logits. Leave it out.")
        return preds
    return _run_forward(module, batch)


def _preds_of(module: Any, batch: Any, size: Any, label: int) -> Tensor:
    has_forward = defines(module, "forward")
    # A training step may augment, so `forward` goes before it.
    names = ["validation_step", "test_step"] + ([] if has_forward else ["training_step"])
    failure: Exception = ValueError("it has neither a step nor a `forward`")
    steps = [name for name in names if defines(module, name)][:1]
    for step in steps:
        for attempt, labelled in enumerate(_labelled(batch, size, label, module.tpauc_state.label_shape)):
            try:
                return _run_step(module, step, labelled)
            except Exception as error:  # the next form may be the right one
                failure = failure if attempt else error
    if has_forward and not changes_batches(module):
        preds = _checked_forward(module, batch)
        if steps:
            warnings.warn(
                f"`{steps[0]}` could not be run ({failure}), so `forward` gives the scores. They are wrong unless it "
                "gives the very logits that the step hands to `tpauc_step`.",
                stacklevel=2,
            )
        return preds
    raise ValueError(
        f"{type(module).__name__} could not score these inputs: {failure}. Give them as its DataLoader does, and let "
        "its `validation_step` call `tpauc_step` without needing a Trainer."
    ) from failure


def _logits_of(module: Any, batch: Any, size: Any, label: int = 0) -> Tensor:
    preds = _preds_of(module, batch, size, label)
    if not isinstance(preds, Tensor):
        raise ValueError(f"{type(module).__name__} must give a tensor of logits, and gave a {type(preds).__name__}.")
    preds = one_logit(preds, preds)[0] if module._tpauc_two_logits else plain_tensor(preds)
    shape = module.tpauc_state.label_shape
    if preds.numel() != size * math.prod(shape):
        raise ValueError(
            f"A run needs one logit for each sample and label, but {type(module).__name__} gave the shape "
            f"{tuple(preds.shape)} for {size} samples. For pixels, call the module yourself."
        )
    return preds.reshape(-1, *shape)


def _refuse_use_of_made_up_parts(module: Any, batch: Any, size: int) -> None:
    """A step that takes ``x, age, y`` would otherwise score ``x`` alone, with the made-up label for an age."""
    device, found = tensors_of(batch)[0].device, []
    for label in (0, 1):
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            found.append(_logits_of(module, apply_to_collection(batch, Tensor, torch.clone), size, label))
    if not torch.allclose(found[0], found[1], rtol=1e-3, atol=1e-4, equal_nan=True):
        raise ValueError(
            f"The logits of {type(module).__name__} depend on a part of the batch that these inputs lack. Give a "
            "Dataset with all the parts. For an export, let the batches be dicts."
        )


class OwnModules(TPAUCMixin, LightningModule):
    """One module with the mixin, or those of several folds, as a model that gives their mean logit for each sample."""

    def __init__(self, members: Sequence[Any]) -> None:
        super().__init__()
        self.members, first = nn.ModuleList(members), members[0]
        self.strict_loading = False  # the members have their weights already
        self._checked_sizes: set[int] = set()  # how many tensors the batches had that were found complete
        objective = copy.deepcopy(first.tpauc_objective)
        options = first.tpauc_state.regions.options()
        self.setup_tpauc(**options, objective=objective, warmup_share=0)

    def forward(self, batch: Any) -> Tensor:
        """Take inputs, or a whole batch."""
        tensors = tensors_of(batch)
        if not tensors:
            raise ValueError(f"There is no tensor in the batch, which is a {type(batch).__name__}.")
        size = tensors[0].shape[0]
        if size == 0:
            return torch.zeros(0, *self.tpauc_state.label_shape, device=tensors[0].device)
        if len(tensors) not in self._checked_sizes and not torch.compiler.is_compiling():
            _refuse_use_of_made_up_parts(self.members[0], batch, size)
            self._checked_sizes.add(len(tensors))
        return torch.stack([_logits_of(member, batch, size) for member in self.members]).mean(0)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(batch)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self.tpauc_step(self(batch), split_batch(batch)[1], sample_weight=weight_of(batch))
