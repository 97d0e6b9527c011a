"""A warm-up that counts steps, for loops that have no Trainer to say how far the run has come."""

import torch
from torch import Tensor, nn

from lightning_tpauc.functional._compiler import never_compiled
from lightning_tpauc.losses._base import BinaryObjective, Objective, call_options, share_readout
from lightning_tpauc.losses._per_label import PerLabel
from lightning_tpauc.losses._pointwise import CrossEntropyLoss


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
        return self.warmup_objective if self.training and self.counter.take() else self.objective

    def forward(
        self, preds: Tensor, target: Tensor, *, index: Tensor | None = None, sample_weight: Tensor | None = None
    ) -> Tensor:
        return self._current()(preds, target, **call_options(index, sample_weight))


def _cross_entropy_like(objective: Objective) -> Objective:
    first = next((part for part in objective.modules() if isinstance(part, BinaryObjective)), None)
    names = ("from_logits", "ignore_index", "validate_args", "sync_dist") if first else ()
    loss = CrossEntropyLoss(**{name: getattr(first, name) for name in names})
    return PerLabel(loss, len(objective.objectives)) if isinstance(objective, PerLabel) else loss
