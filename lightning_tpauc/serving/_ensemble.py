"""A run's model: one weighted ensemble, and how each kind of member is asked for its logits."""

import copy
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from lightning_tpauc._types import Options, State
from lightning_tpauc.data._batches import AnyBatch, split_batch, tensors_of
from lightning_tpauc.functional._inputs import comes_from_sigmoid, one_logit, plain_tensor
from lightning_tpauc.models._averaged import deployed_part
from lightning_tpauc.models._fitted import FITTED_KINDS, NETWORK, Additive
from lightning_tpauc.models._tabular import FEW_ROWS, TabularFolds, TabularNetwork

BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")
ONLY_NETWORK = "only network"  # stands in for the `forward` of a module that has none
MISFITS = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)  # what a batch of another form may raise
ADD_A_METHOD = "Give it a `predict_step` that returns, for a batch, the logits that it hands to `tpauc_step`."

OWN_MODULE = "module"  # the kind of a user's LightningModule, where NETWORK is that of the classifier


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
    if getattr(module, "_tpauc_two_logits", (*preds.shape, shape[1]) == (shape[0], 2, 1)):
        preds = one_logit(preds, preds)[0]
    has_label_axis = preds.ndim > 2 and preds.shape[1] == shape[1]
    pixels = preds.shape[2 if has_label_axis else 1 :]
    are_masks = preds.ndim > 2 and preds.shape[0] == shape[0] and any(size != 1 for size in pixels)
    if are_masks and (has_label_axis or shape[1] == 1):
        return plain_tensor(preds).reshape(-1, shape[1], *pixels)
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


class Member(NamedTuple):
    """Something that was fitted and gives logits.

    Attributes:
        weights: One for each label, or one for all.
        checkpoint: What restores a LightningModule. None stands for the checkpoint that holds the predictor.
    """

    kind: str
    module: nn.Module
    weights: Sequence[float] = (1.0,)
    checkpoint: State | None = None


class KindShare(NamedTuple):
    """What one kind of member does in a blend: its held-out TPAUC alone, and its weight for each label."""

    tpauc: float
    weights: list[float]


@dataclass(frozen=True)
class Recipe:
    """What is known of the LightningModule that was trained, beside its weights.

    Attributes:
        options: What ``train`` gave to its constructor.
        attributes: The arguments that it kept as attributes, against which a new one is checked.
        checked: The method whose logits were compared with those that ``tpauc_step`` got.
        fault: How they differed, if they did.
        is_plain: Whether it is any torch module, which was trained elsewhere and has only its weights stored.
    """

    options: Options = field(default_factory=dict)
    attributes: Options = field(default_factory=dict)
    checked: str | None = None
    fault: str | None = None
    is_plain: bool = False


Restore = Callable[[State | None, Recipe], nn.Module]  # from a member's `checkpoint`


class Ensemble(nn.Module):
    """Gives a weighted sum of its members' logits.

    Args:
        members: A network appears once for each fold. The other kinds hold all folds in one module.
        label_shape: () for a binary problem, and else the number of labels.
        bias: What each label starts from.
        blend: The share of each kind that was fitted, if there is any but a network.
        input_shape: That of one input, unless the members are a user's modules.
        recipe: That of the networks.
    """

    def __init__(
        self,
        members: Sequence[Member],
        label_shape: tuple[int, ...],
        *,
        bias: Sequence[float] = (0.0,),
        blend: dict[str, KindShare] | None = None,
        input_shape: Sequence[int] | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(member.module for member in members)
        self.entries, self.label_shape, self.bias = list(members), label_shape, list(bias)
        self._ways: dict[object, int] = {}
        self._folds: dict[torch.device, Any] = {}
        self.blend, self.recipe = blend or {}, recipe or Recipe()
        self.input_shape = None if input_shape is None else list(map(int, input_shape))

    @property
    def is_one_network(self) -> bool:
        """Whether the model is the LightningModule of an ordinary checkpoint."""
        return (self.entries[0].checkpoint is None or self.recipe.is_plain) and self.entries[0].kind not in FITTED_KINDS

    @property
    def network(self) -> nn.Module | None:
        """The first member that a Trainer has trained."""
        return next((member.module for member in self.entries if member.kind not in FITTED_KINDS), None)

    @property
    def is_additive(self) -> bool:
        """Whether all members are sums of a curve for each feature."""
        return all(isinstance(member, Additive) for member in self.members)

    def placement(self) -> tuple[torch.device, torch.dtype]:
        """Return where the members are, and the type of their numbers."""
        tensors = chain(self.parameters(), self.buffers(), [torch.zeros(0)])
        numbers = next(each for each in tensors if each.is_floating_point())
        # A LightningModule knows its type, but not that the ensemble around it was moved.
        return numbers.device, getattr(self.network, "dtype", numbers.dtype)

    def is_like(self, other: "Ensemble") -> bool:
        """Say whether another has the same members, with the same weights."""
        own, others = (
            [each for each in model.state_dict().values() if isinstance(each, Tensor)] for model in (self, other)
        )
        if [list(member.weights) for member in self.entries] != [list(member.weights) for member in other.entries]:
            return False
        return len(own) == len(others) and all(a.cpu().equal(b.cpu()) for a, b in zip(own, others, strict=True))

    def _of_fitted(self, module: nn.Module, batch: AnyBatch) -> Tensor:
        inputs = split_batch(batch, labelled=False)[0]
        if not isinstance(inputs, Tensor) or math.prod(inputs.shape[1:]) != math.prod(self.input_shape or ()):
            raise ValueError(
                f"The model was built for inputs of shape {self.input_shape}, and these are of another. With a "
                "checkpoint, use the config.yaml of the run that wrote it."
            )
        return module(inputs)

    def _of_member(self, member: Member, batch: AnyBatch) -> Tensor:
        if member.kind in FITTED_KINDS:
            return self._of_fitted(member.module, batch)
        if member.kind == NETWORK:
            logits = member.module(split_batch(batch, labelled=False)[0])
            return logits.reshape(-1, math.prod(self.label_shape))
        if changes_batches(member.module) or len(self.entries) > 1:  # it may change the batch in place
            batch = apply_to_collection(batch, Tensor, torch.clone)
        try:
            batch = through_hooks(member.module, batch)
            return logits_of(member.module, batch, math.prod(self.label_shape), self._ways)
        except MISFITS as error:
            raise ValueError(
                f"{type(member.module).__name__} could not score these inputs, which must be as its DataLoader gives "
                f"them: {error}."
            ) from error

    def _of_few_rows(self, batch: AnyBatch) -> list[Tensor]:
        """Return the logits of the first members, if they are tabular networks that can go in one call."""
        is_few = isinstance(batch, Tensor) and not torch.compiler.is_compiling() and len(batch) <= FEW_ROWS
        if not is_few or self.training or list(batch.shape[1:]) != self.input_shape or batch.dtype != torch.float32:  # type: ignore[union-attr]
            return []
        device = batch.device  # type: ignore[union-attr]
        if device not in self._folds:
            networks = [getattr(each.module, "network", None) for each in self.entries if each.kind == NETWORK]
            networks = [getattr(network, "average", network) for network in networks]
            are_tabular = len(networks) > 1 and all(isinstance(network, TabularNetwork) for network in networks)
            self._folds[device] = TabularFolds(networks) if are_tabular else None
        return list(self._folds[device](batch)) if self._folds[device] else []

    def logits(self, batch: AnyBatch) -> Tensor:
        """Return a column for each label, of inputs or of a whole batch."""
        tensors = tensors_of(batch)
        if not tensors:
            raise ValueError(f"There is no tensor in the batch, which is a {type(batch).__name__}.")
        if tensors[0].shape[0] == 0:
            return torch.zeros(0, math.prod(self.label_shape), device=tensors[0].device)
        # Half-precision logits would tie. A needless switch would get into an export, which torch 2.6 cannot save.
        kind = tensors[0].device.type
        with torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext():
            parts = self._of_few_rows(batch)
            logits = torch.stack(parts + [self._of_member(member, batch) for member in self.entries[len(parts) :]], 1)
        if self.is_one_network or logits.ndim > 3:  # masks come from one module
            return logits[:, 0]
        weights = logits.new_tensor([member.weights for member in self.entries])
        return (logits * weights).sum(1) + logits.new_tensor(self.bias)

    def forward(self, batch: AnyBatch) -> Tensor:
        logits = self.logits(batch)
        if self.label_shape:
            return logits
        return logits[:, 0]

    def for_export(self) -> "Ensemble":
        """Return a copy without what only training needs, and without checks that a tracer cannot follow."""
        members = []
        for kind, module, weights, checkpoint in self.entries:
            module = module.network if kind == NETWORK else module  # type: ignore[assignment]
            members.append(Member(kind, deployed_part(module), weights, checkpoint))
        return Ensemble(members, self.label_shape, bias=self.bias, input_shape=self.input_shape)

    def state(self) -> State:
        """Return all that ``from_state`` needs."""
        members = []
        for kind, module, weights, checkpoint in self.entries:
            state = dict(module.state_dict()) if kind in FITTED_KINDS else checkpoint
            members.append({"kind": kind, "weights": list(weights), "state": state})
        return {
            "members": members,
            "bias": self.bias,
            "blend": {kind: share._asdict() for kind, share in self.blend.items()},
            "input_shape": self.input_shape,
            "recipe": asdict(self.recipe),
        }

    @classmethod
    def from_state(cls, state: State, label_shape: tuple[int, ...], restore: Restore) -> "Ensemble":
        recipe, members = Recipe(**copy.deepcopy(state["recipe"])), []
        for stored in state["members"]:
            kind, weights = stored["kind"], stored["weights"]
            if kind in FITTED_KINDS:
                members.append(Member(kind, FITTED_KINDS[kind](**stored["state"]), weights))
            else:
                members.append(Member(kind, restore(stored["state"], recipe), weights, stored["state"]))
        blend = {kind: KindShare(**share) for kind, share in state["blend"].items()}
        return cls(
            members, label_shape, bias=state["bias"], blend=blend, input_shape=state["input_shape"], recipe=recipe
        )
