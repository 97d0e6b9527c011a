"""The mean of an objective over many labels."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Self

from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.functional._inputs import plain_tensor, spread_weights
from lightning_tpauc.losses._base import BinaryObjective, Objective, RunFacts, call_options, share_readout
from lightning_tpauc.losses._batch import check_tensors


def _settings(objective: nn.Module) -> list[Any]:
    """Return the classes and the plain options of an objective's parts."""
    return [
        (type(part), {name: value for name, value in vars(part).items() if not name.startswith("_")})
        for part in objective.modules()
    ]


def _measured(preds: Tensor, target: Tensor, extras: dict[str, Any]) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Take out what was not measured, for an objective that knows nothing of it."""
    kept = ~target.isnan()
    extras = {
        name: each[kept] if each is not None and len(each) == len(kept) else each for name, each in extras.items()
    }
    return preds[kept], target[kept], extras


class PerLabel(Objective):
    """Applies a binary objective to each label of inputs shaped (N, labels, ...), and returns the mean.

    Each label has its own copy of the objective. NaN in the target means "not measured", and counts as neither positive
    nor negative. Cross-entropy, the focal loss, the band and the square surrogate with a smooth weighting work on all
    labels at once. Other objectives take them in turn.

    Args:
        objective: The objective of one label.
        num_labels: The number of labels.

    Examples:
        >>> from lightning_tpauc.losses import CrossEntropyLoss
        >>> PerLabel(CrossEntropyLoss(), num_labels=2)(torch.zeros(2, 2), torch.tensor([[1, 0], [torch.nan, 1]]))
        tensor(0.6931)
    """

    _shares_facts_itself = True
    _are_alike: bool | None = None  # found at the first call after a change of mode
    _shares: Tensor | None = None

    def __init__(self, objective: Objective, num_labels: int) -> None:
        super().__init__()
        check_positive("num_labels", num_labels)
        self.objectives = nn.ModuleList(deepcopy(objective) for _ in range(num_labels))
        self.needs_index, self.needs_pairs = objective.needs_index, objective.needs_pairs
        share_readout(self)
        self._adopt(RunFacts())

    def _adopt(self, facts: RunFacts) -> None:
        if facts.of_labels and len(facts.of_labels) != len(self.objectives):
            raise ValueError(f"`PerLabel` has {len(self.objectives)} labels, and the run has {len(facts.of_labels)}.")
        for place, objective in enumerate(self.objectives):
            replace(facts.of_labels[place] if facts.of_labels else facts, is_one_of_many=True).share_with(objective)
        self._are_alike = None

    def train(self, mode: bool = True) -> Self:
        self._are_alike = None
        return super().train(mode)

    def _can_go_at_once(self) -> bool:
        """Say whether the first copy can do the work of all, given each label's region."""
        if self._are_alike is None:
            copies: list[Any] = list(self.objectives)
            takes_axis = isinstance(copies[0], BinaryObjective) and copies[0]._takes_label_axis()
            are_alike = takes_axis and all(_settings(copy) == _settings(copies[0]) for copy in copies[1:])
            if are_alike:
                shares = [copy._shares() for copy in copies]
            else:
                shares = [None]
            differ = any(each != shares[0] for each in shares)
            if differ:
                self._shares = torch.tensor(shares, dtype=torch.float64).T[..., None]
            else:
                self._shares = None
            self._are_alike = are_alike
        return self._are_alike

    def forward(
        self, preds: Tensor, target: Tensor, *, index: Tensor | None = None, sample_weight: Tensor | None = None
    ) -> Tensor:
        check_tensors(preds, target, index)
        preds, target = plain_tensor(preds), plain_tensor(target)
        if preds.ndim < 2 or preds.shape[1] != len(self.objectives):
            raise ValueError(f"`preds` must have shape (N, {len(self.objectives)}, ...), got {tuple(preds.shape)}.")
        if sample_weight is not None:
            sample_weight = spread_weights(torch.as_tensor(sample_weight), preds[:, 0].shape)
        target = target.reshape(preds.shape).transpose(0, 1).flatten(1).contiguous()
        preds = preds.transpose(0, 1).flatten(1).contiguous()
        if not torch.compiler.is_compiling() and self._can_go_at_once():  # a compiler unrolls the loop by itself
            return self._at_once(preds, target, sample_weight).mean()
        return self._in_turn(preds, target, call_options(index, sample_weight)).mean()

    def _at_once(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None) -> Tensor:
        first: Any = self.objectives[0]
        batch = first._read(preds, target, None, sample_weight, has_label_axis=True)
        if self._shares is not None:
            self._shares = self._shares.to(batch.preds)  # kept there, so that no step waits for a copy
            batch = batch._replace(shares=self._shares)
        return first.risk(batch)

    def _in_turn(self, preds: Tensor, target: Tensor, extras: dict[str, Any]) -> Tensor:
        skips_nan = any(isinstance(part, BinaryObjective) for part in self.objectives[0].modules())
        losses = []
        for objective, scores, labels in zip(self.objectives, preds.unbind(), target.unbind(), strict=True):
            own_extras = extras
            if not skips_nan and labels.is_floating_point():
                scores, labels, own_extras = _measured(scores, labels, extras)
            losses.append(objective(scores, labels, **own_extras))
        return torch.stack(losses)


def of_one_label(objective: Any) -> Objective:
    """Return the first label's copy, or the objective itself if it is for one label."""
    return objective.objectives[0] if isinstance(objective, PerLabel) else objective  # type: ignore[return-value]
