"""Getting the logits of any module: from its ``predict_step``, or else its ``forward``."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from torch import Tensor, nn

from lightning_tpauc.data._batches import AnyBatch, split_batch, tensors_of
from lightning_tpauc.functional._inputs import plain_tensor
from lightning_tpauc.functional._logits import comes_from_sigmoid, one_logit

BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")
ONLY_NETWORK = "only network"  # stands in for the `forward` of a module that has none
MISFITS = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)  # what a batch of another form may raise
ADD_A_METHOD = "Give it a `predict_step` that returns, for a batch, the logits that it hands to `tpauc_step`."


def defines(owner: object, hook: str) -> bool:
    """Say whether a user wrote a hook. Unlike ``is_overridden``, this serves both of Lightning's packages."""
    method = getattr(owner, hook, None)
    package = getattr(method, "__module__", "").partition(".")[0]
    return method is not None and package not in ("lightning", "pytorch_lightning")


def changes_batches(owner: object) -> bool:
    """Say whether a module or a DataModule has a transfer hook."""
    return any(defines(owner, hook) for hook in BATCH_HOOKS)


def scoring_method(module: nn.Module) -> str:
    """Return what a module is scored by."""
    for name in ("predict_step", "forward"):
        if defines(module, name):
            return name
    return ONLY_NETWORK


def _only_network(module: nn.Module) -> nn.Module:
    networks = [part for name, part in module.named_children() if "tpauc" not in name and list(part.parameters())]
    if len(networks) != 1:
        raise ValueError("it has neither a `predict_step` nor a `forward`")
    return networks[0]


def _required(function: Callable[..., object]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)


def _calls_of_step(step: Callable[..., object], batch: AnyBatch) -> Iterator[Callable[[], object]]:
    numbers = [0] * (_required(step) - 1)  # of the batch and the loader
    if isinstance(batch, Tensor):  # a step may expect a label beside its inputs, or inputs alone
        yield partial(step, [batch, None], *numbers)
    yield partial(step, batch, *numbers)
    if isinstance(batch, list | tuple):
        yield partial(step, batch[0], *numbers)


def _calls_of_forward(network: nn.Module, batch: AnyBatch) -> Iterator[Callable[[], object]]:
    if isinstance(batch, Tensor):
        yield partial(network, batch)
        return
    inputs = split_batch(batch, labelled=False)[0]
    if not isinstance(inputs, Mapping):
        yield partial(network, *batch[: max(1, _required(network.forward))])  # type: ignore[index]
        return
    names = inspect.signature(network.forward).parameters
    named = {name: value for name, value in inputs.items() if name in names}
    if named:
        yield partial(network, **named)
    yield partial(network, inputs)
    tensors = tensors_of({name: value for name, value in inputs.items() if name != "y"})
    if len(tensors) == 1:
        yield partial(network, tensors[0])


def _calls(module: Any, batch: AnyBatch) -> Iterator[Callable[[], object]]:
    method = scoring_method(module)
    if method == "predict_step":
        return _calls_of_step(module.predict_step, batch)
    if method == "forward":
        return _calls_of_forward(module, batch)
    return _calls_of_forward(_only_network(module), batch)


def _as_logits(module: nn.Module, preds: object, shape: tuple[int, int]) -> Tensor:
    if not isinstance(preds, Tensor):
        raise ValueError(f"it gives a {type(preds).__name__}, and not a tensor of logits")
    if comes_from_sigmoid(preds) or type(preds.grad_fn).__name__.startswith("Softmax"):
        raise ValueError(f"it ends in a sigmoid or a softmax, and the threshold is for logits. {ADD_A_METHOD[:-1]}")
    if getattr(module, "_tpauc_two_logits", False):
        preds = one_logit(preds, preds)[0]
    if preds.numel() != math.prod(shape):
        raise ValueError(
            f"it gives the shape {tuple(preds.shape)} for {shape[0]} samples, and a run needs one logit for each "
            "sample and label"
        )
    return plain_tensor(preds).reshape(-1, shape[1])


def logits_of(module: nn.Module, batch: AnyBatch, labels: int, ways: dict[object, int]) -> Tensor:
    """Return a column for each label. Of the ways to hand a batch over, the first that gives logits is taken.

    ``ways`` remembers it for each form of batch, since a tracer cannot get over an attempt that fails.
    """
    tensors, calls = tensors_of(batch), list(_calls(module, batch))
    shape, form = (tensors[0].shape[0], labels), (type(batch), len(tensors), len(calls))
    for way in range(ways.get(form, 0), len(calls) - 1):
        with suppress(*MISFITS):
            logits = _as_logits(module, calls[way](), shape)
            ways[form] = way
            return logits
    logits = _as_logits(module, calls[-1](), shape)
    ways[form] = len(calls) - 1
    return logits


def through_hooks(module: nn.Module, batch: AnyBatch) -> AnyBatch:
    """Return a batch as a module's own transfer hooks leave it. Those are written for batches that have labels."""
    if not changes_batches(module):
        return batch
    if isinstance(batch, Tensor):
        batch = [batch, batch.new_zeros(batch.shape[0])]
    for hook in BATCH_HOOKS:
        batch = getattr(module, hook)(batch, 0)
    return batch
