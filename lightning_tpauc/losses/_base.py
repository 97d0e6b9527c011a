"""The call shape of every objective, and the base of those that work on one binary batch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from lightning_tpauc._internals import MovesWithoutCasting
from lightning_tpauc._ranks import data_group, world_size
from lightning_tpauc.losses._batch import Batch, read_batch
from lightning_tpauc.losses._values import Readout, ValueCheck


def options_text(part: nn.Module) -> str:
    """List the options that shape a loss, for its ``repr``. Those that are off, or only plumbing, are left out."""
    plumbing = ("_", "training", "needs_", "on_logits", "from_logits", "validate_args", "sync_dist", "class_counts")
    options = {name: value for name, value in vars(part).items() if not name.startswith(plumbing)}
    return ", ".join(f"{name}={value}" for name, value in options.items() if value and not callable(value))


@dataclass(frozen=True)
class RunFacts:
    """What the mixin knows of a run. It fills in the options that an objective's parts were not given."""

    min_tpr: float | None = None
    max_fpr: float | None = None
    ignore_index: int | None = None
    class_counts: tuple[int, int] | None = None
    is_one_of_many: bool = False  # labels, among which NaN means "not measured"
    of_labels: tuple["RunFacts", ...] = ()  # which `PerLabel` hands to its copies in place of these

    def share_with(self, objective: nn.Module) -> None:
        """Offer these facts to every part of ``objective``."""
        if callable(adopt := getattr(objective, "_adopt", None)):
            adopt(self)
        if not getattr(objective, "_shares_facts_itself", False):
            for part in objective.children():
                self.share_with(part)


def call_options(index: Tensor | None, sample_weight: Tensor | None) -> dict[str, Tensor | None]:
    """Return the keywords of an objective's call. A user's own objective need not take weights that it is not given."""
    if sample_weight is None:
        return {"index": index}
    return {"index": index, "sample_weight": sample_weight}


class Objective(nn.Module, ABC):
    """The base class of all losses. Calling ``objective(preds, target, index=None)`` returns a scalar loss.

    Examples:
        >>> class Brier(Objective):
        ...     def forward(self, preds, target, *, index=None):
        ...         return (preds.sigmoid() - target).square().mean()
        >>> Brier()(torch.zeros(4), torch.tensor([1, 0, 0, 0]))
        tensor(0.2500)
    """

    needs_index: bool = False
    """Whether training needs ``index``, each sample's place in the training set."""

    needs_pairs: bool = True
    """Whether a batch teaches nothing unless it holds both classes."""

    @abstractmethod
    def forward(self, preds: Tensor, target: Tensor, *, index: Tensor | None = None) -> Tensor:
        """Return the loss of one batch."""

    def extra_repr(self) -> str:
        return options_text(self)


class BinaryObjective(Objective):
    """The base class of losses that take one score for each sample. Subclasses implement ``risk``.

    A subclass that sets ``takes_weights`` also gets sample weights and soft labels, through ``Batch.masses``.

    Args:
        from_logits: Whether ``preds`` are logits, or else probabilities.
        ignore_index: Samples whose target has this value are left out.
        validate_args: Check the values of scores and labels. In training on an accelerator, the results of the check
            are read only at the first call and at every 50th, so that the CPU does not wait for the device.
        sync_dist: In training mode, compute the loss over the batches of all processes together. Every process must
            then make the call.

    Examples:
        >>> class MeanHardness(BinaryObjective):
        ...     def risk(self, batch):
        ...         return batch.total((batch.classes * batch.hardness()).sum()) / batch.total(batch.classes.sum())
        >>> MeanHardness()(torch.zeros(4), torch.tensor([1, 0, 0, 0]))
        tensor(0.5000)
    """

    takes_weights: bool = False
    _skips_nan = False

    def __init__(
        self,
        *,
        from_logits: bool = True,
        ignore_index: int | None = None,
        validate_args: bool = True,
        sync_dist: bool = True,
    ) -> None:
        super().__init__()
        self.from_logits = from_logits
        self.ignore_index = ignore_index
        self.validate_args = validate_args
        self.sync_dist = sync_dist

    @cached_property
    def _check(self) -> ValueCheck:
        return ValueCheck()

    def _adopt(self, facts: RunFacts) -> None:
        if self.ignore_index is None:
            self.ignore_index = facts.ignore_index
        if facts.is_one_of_many:
            self._skips_nan = True

    def _takes_label_axis(self) -> bool:
        """Say whether ``risk`` also takes a batch of several labels, and then gives the loss of each."""
        return False

    def _shares(self) -> list[float] | None:
        """Return α and β, if such a ``risk`` depends on them."""
        return None

    def forward(
        self, preds: Tensor, target: Tensor, *, index: Tensor | None = None, sample_weight: Tensor | None = None
    ) -> Tensor:
        """Return the loss of one batch, in float32 or wider.

        Args:
            preds: Shape (N,), (N, 1), or (N, H, W) and higher for a score at each pixel.
            target: Labels 0 and 1, -1 and 1, or booleans, shaped as ``preds``. In training, also soft labels.
            index: Each sample's place in the training set, for objectives that keep a state for each sample.
            sample_weight: A weight for each score, or one for all the pixels of an image. Only their ratios count.
        """
        return self.risk(self._read(preds, target, index, sample_weight))

    def _read(
        self,
        preds: Tensor,
        target: Tensor,
        index: Tensor | None,
        sample_weight: Tensor | None,
        has_label_axis: bool = False,
    ) -> Batch:
        if sample_weight is not None and not self.takes_weights:
            raise ValueError(f"{type(self).__name__} takes no `sample_weight`. Use an objective such as `band`.")
        group = data_group()
        return read_batch(
            preds,
            target,
            index,
            sample_weight,
            from_logits=self.from_logits,
            ignore_index=self.ignore_index,
            check=partial(self._check, at_once=not self.training) if self.validate_args else None,
            distributed=self.training and self.sync_dist and world_size(group) > 1,
            process_group=group,
            takes_soft_labels=self.training and self.takes_weights,
            skips_nan=self._skips_nan,
            has_label_axis=has_label_axis,
        )

    @abstractmethod
    def risk(self, batch: Batch) -> Tensor:
        """Return the loss of a ``Batch``, whose inputs ``forward`` has already checked."""


def share_readout(*objectives: nn.Module, other_notes: int = 0) -> Readout:
    """Make all parts of some objectives wait for the device together."""
    checks = [part._check for whole in objectives for part in whole.modules() if isinstance(part, BinaryObjective)]
    readout = Readout(notes_in_a_step=max(len(checks) + other_notes, 1))
    for check in checks:
        check.readout = readout
    return readout


class RunningState(MovesWithoutCasting):
    """Tensors whose size and dtype follow the data. They are in the ``state_dict``, and no cast narrows them.

    They are not buffers, because weight averaging copies buffers on the assumption that their shapes are fixed.
    """

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        self._tensors, self.device = tensors, torch.zeros(()).device
        self.register_state_dict_post_hook(_save_state)
        self.register_load_state_dict_pre_hook(_load_state)

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __setitem__(self, name: str, value: Tensor) -> None:
        self._tensors[name] = value.detach()

    def move(self, device: torch.device) -> torch.device:
        self._tensors, self.device = {name: value.to(device) for name, value in self._tensors.items()}, device
        return device


def _save_state(state: RunningState, destination: dict[str, Any], prefix: str, metadata: Any) -> None:
    destination.update({prefix + name: value for name, value in state._tensors.items()})


def _load_state(
    state: RunningState,
    source: dict[str, Any],
    prefix: str,
    metadata: Any,
    strict: bool,
    missing: list[str],
    *_: object,
) -> None:
    for name in state._tensors:
        if prefix + name in source:
            state[name] = source.pop(prefix + name).to(state.device, copy=True)
        else:
            missing.append(prefix + name)
