"""Objectives that are made of other objectives."""

import torch
from torch import Tensor, nn

from lightning_tpauc._ranks import data_group, rank, world_size
from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.functional._devices import never_compiled
from lightning_tpauc.functional._distributed import global_batch
from lightning_tpauc.functional._inputs import plain_tensor
from lightning_tpauc.losses._base import BinaryObjective, Objective, RunningState, call_options, share_readout
from lightning_tpauc.losses._batch import check_tensors
from lightning_tpauc.losses._per_label import PerLabel
from lightning_tpauc.losses._pointwise import CrossEntropyLoss


class WeightedSum(Objective):
    """A weighted sum of objectives, such as the pairwise risk with some cross-entropy mixed in.

    Args:
        objectives: The terms.
        weights: The factor of each term.

    Examples:
        >>> from lightning_tpauc.losses import CrossEntropyLoss, SquareAUCLoss
        >>> WeightedSum([SquareAUCLoss(), CrossEntropyLoss()], [1, 0.25])(torch.zeros(2), torch.tensor([1, 0]))
        tensor(1.1733)
    """

    def __init__(self, objectives: list[Objective], weights: list[float]) -> None:
        super().__init__()
        if not objectives or len(objectives) != len(weights):
            raise ValueError(f"Give one weight for each objective, got {len(weights)} for {len(objectives)}.")
        self.objectives = nn.ModuleList(objectives)
        self.weights = [check_positive("weights", weight) for weight in weights]
        self.needs_index = any(objective.needs_index for objective in objectives)
        self.needs_pairs = any(objective.needs_pairs for objective in objectives)
        share_readout(self)

    def forward(
        self, preds: Tensor, target: Tensor, *, index: Tensor | None = None, sample_weight: Tensor | None = None
    ) -> Tensor:
        terms, extras = zip(self.objectives, self.weights, strict=True), call_options(index, sample_weight)
        return torch.stack([weight * objective(preds, target, **extras) for objective, weight in terms]).sum()


class WithMemory(Objective):
    """Wraps a pairwise loss so that each training batch is also paired with the scores of recent batches.

    Use it for small batches and gradient accumulation. Remembered scores carry no gradient and go stale as the model
    moves, so keep the memory to a few batches.

    Args:
        objective: A pairwise objective without a state for each sample.
        size: How many samples to remember, over all processes.

    Examples:
        >>> from lightning_tpauc.losses import TPAUCLoss
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> loss = WithMemory(TPAUCLoss(), size=128)
        >>> first = loss(preds, target)
        >>> bool(loss(preds, 0 * target) > 0)  # it pairs these negatives with the earlier positive
        True
    """

    needs_pairs = False

    def __init__(self, objective: Objective, size: int = 128) -> None:
        super().__init__()
        if objective.needs_index or isinstance(objective, PerLabel):
            raise ValueError(
                "`WithMemory` takes an objective of one label without a state for each sample. "
                "For several labels, write `PerLabel(WithMemory(objective), num_labels)`."
            )
        self.objective = objective
        self.size = int(check_positive("size", size))
        self.memory = RunningState(preds=torch.zeros(0), target=torch.zeros(0))

    def forward(
        self, preds: Tensor, target: Tensor, *, index: Tensor | None = None, sample_weight: Tensor | None = None
    ) -> Tensor:
        check_tensors(preds, target, index)
        if sample_weight is not None:
            raise ValueError("`WithMemory` takes no `sample_weight`. Use `band`, which suits small batches by itself.")
        preds, target = plain_tensor(preds), plain_tensor(target)
        if not self.training or (preds.ndim == 2 and preds.shape[1] > 1):  # the objective refuses those columns
            return self.objective(preds, target)
        given = preds.dtype
        preds, target = preds.flatten().to(torch.promote_types(given, torch.float32)), target.flatten().float()
        group = data_group()
        shared = world_size(group) > 1 and all(getattr(part, "sync_dist", True) for part in self.objective.modules())
        new_preds, new_target = (global_batch(x, group) if shared else x for x in (preds.detach(), target))
        old_preds, old_target = self.memory["preds"].to(preds.dtype), self.memory["target"]
        # The batch is only a part of the pool, so its gradient is scaled back up to that of a whole batch.
        gain = len(old_preds) / max(len(new_preds), 1)
        preds = preds + gain * (preds - preds.detach()).nan_to_num(0.0)
        mine = (
            slice(rank(group), None, world_size(group)) if shared else slice(None)
        )  # each remembered sample counts once
        pool = torch.cat([old_preds[mine], preds])
        pool = pool.half() if given == torch.float16 else pool  # which tells the objective that they may overflow
        loss = self.objective(pool, torch.cat([old_target[mine], target]))
        if loss.isfinite():  # a step that overflowed is skipped, and must not spoil the next ones
            self.memory["preds"] = torch.cat([old_preds, new_preds.nan_to_num(0.5, 0.5, 0.5)])[-self.size :].clone()
            self.memory["target"] = torch.cat([old_target, new_target])[-self.size :].clone()
        return loss


class StepCounter(nn.Module):
    """Counts up to ``steps`` on the host. The count is in the ``state_dict``, as a tensor that any format can hold."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        if isinstance(steps, bool) or not hasattr(steps, "__index__") or steps < 0:
            raise ValueError(f"The warm-up must be a whole number of steps, 0 or more, got {steps!r}.")
        self.steps, self.done = int(steps), 0

    def take(self) -> bool:
        """Count a step, and say whether it belongs to the warm-up."""
        self.done += 1
        return self.done <= self.steps

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.done)

    def set_extra_state(self, state: Tensor) -> None:
        self.done = int(state)

    def extra_repr(self) -> str:
        return f"steps={self.steps}"


class WithWarmup(Objective):
    """Wraps an objective so that training starts with another loss for a fixed number of calls.

    In eval mode the wrapper always uses ``objective``, and the call is not counted. Save and load the wrapper's
    ``state_dict`` with the model's, so that a resumed run does not warm up again.

    Args:
        objective: The objective that follows the warm-up.
        steps: The length of the warm-up, as a number of calls in training mode. A fifth of the run is a good choice.
        warmup_objective: The loss of the warm-up. By default cross-entropy, with the options of ``objective``.

    Examples:
        >>> from lightning_tpauc.losses import SquareAUCLoss
        >>> loss = WithWarmup(SquareAUCLoss(), steps=1)
        >>> [loss(torch.zeros(2), torch.tensor([1, 0])) for _ in range(2)]
        [tensor(0.6931), tensor(1.)]
    """

    def __init__(self, objective: Objective, steps: int, warmup_objective: Objective | None = None) -> None:
        super().__init__()
        self.objective, self.counter = objective, StepCounter(steps)
        self.warmup_objective = warmup_objective or _cross_entropy_like(objective)
        self.needs_index = objective.needs_index or self.warmup_objective.needs_index
        self.needs_pairs = objective.needs_pairs
        share_readout(self)

    @never_compiled
    def _current(self) -> Objective:
        if self.training and self.counter.take():
            return self.warmup_objective
        return self.objective

    def forward(
        self, preds: Tensor, target: Tensor, *, index: Tensor | None = None, sample_weight: Tensor | None = None
    ) -> Tensor:
        return self._current()(preds, target, **call_options(index, sample_weight))


def _cross_entropy_like(objective: Objective) -> Objective:
    first = next((part for part in objective.modules() if isinstance(part, BinaryObjective)), None)
    names = ("from_logits", "ignore_index", "validate_args", "sync_dist") if first else ()
    loss = CrossEntropyLoss(**{name: getattr(first, name) for name in names})
    return PerLabel(loss, len(objective.objectives)) if isinstance(objective, PerLabel) else loss
