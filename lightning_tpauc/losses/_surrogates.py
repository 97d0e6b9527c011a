"""Surrogates ℓ of the 0-1 loss of a pair, each with the cheapest exact way to sum it over all pairs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal

from torch import Tensor, nn

from lightning_tpauc.functional._checks import check_choice, check_positive
from lightning_tpauc.functional._pairs import exponential_pair_sum, hinge_pair_sum, square_pair_sum, tiled_pair_sum
from lightning_tpauc.losses._base import options_text
from lightning_tpauc.losses._batch import Batch

SurrogateName = Literal["square", "exponential", "hinge", "squared_hinge", "logistic", "scaled_sigmoid"]


class Surrogate(nn.Module, ABC):
    """A loss ℓ(t) of a positive's score minus a negative's. Calling it gives ℓ."""

    on_logits: bool = False
    """Whether t is a difference of logits, or else of probabilities."""

    needs_global_batch: bool = True
    """False if the sum factorises, so that processes exchange a few numbers and not their scores."""

    @abstractmethod
    def forward(self, difference: Tensor) -> Tensor:
        """Return ℓ."""

    def extra_repr(self) -> str:
        return options_text(self)

    def _scores(self, batch: Batch) -> Tensor:
        """Return the scores whose differences ℓ takes."""
        if self.on_logits:
            return batch.logits()
        return batch.probabilities()

    def _pair_sum(self, batch: Batch, weights: Tensor) -> Tensor:
        """Return the sum of ℓ over the pairs, with ``weights`` laid out as ``batch.classes``."""
        return tiled_pair_sum(self._scores(batch), weights, self.forward)


class SquareSurrogate(Surrogate):
    """(margin - t)² on probabilities."""

    needs_global_batch = False

    def __init__(self, margin: float) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, difference: Tensor) -> Tensor:
        return (self.margin - difference).square()

    def _pair_sum(self, batch: Batch, weights: Tensor) -> Tensor:
        return square_pair_sum(self._scores(batch), weights, self.margin, batch.total)


class ExponentialSurrogate(Surrogate):
    """exp(-t) on probabilities."""

    needs_global_batch = False

    def forward(self, difference: Tensor) -> Tensor:
        return (-difference).exp()

    def _pair_sum(self, batch: Batch, weights: Tensor) -> Tensor:
        return exponential_pair_sum(self._scores(batch), weights, batch.total)


class HingeSurrogate(Surrogate):
    """max(margin - t, 0) to the power 1 or 2, on probabilities."""

    def __init__(self, margin: float, power: int) -> None:
        super().__init__()
        self.margin, self.power = margin, power

    def forward(self, difference: Tensor) -> Tensor:
        return (self.margin - difference).relu() ** self.power

    def _pair_sum(self, batch: Batch, weights: Tensor) -> Tensor:
        return hinge_pair_sum(self._scores(batch), weights, self.margin, self.power)


class LogisticSurrogate(Surrogate):
    """log(1 + exp(-t)) on logits."""

    on_logits = True

    def forward(self, difference: Tensor) -> Tensor:
        return -nn.functional.logsigmoid(difference)


class ScaledSigmoidSurrogate(Surrogate):
    """A pair loss of sigmoid(-t / temperature), where t is a positive's logit minus a negative's.

    The logits are first divided by their standard deviation, so shrinking them cannot lower the loss.

    Args:
        temperature: The width of the step, in standard deviations of the batch's logits.

    Examples:
        >>> from lightning_tpauc.losses import TPAUCLoss
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> TPAUCLoss(surrogate=ScaledSigmoidSurrogate(0.2), normalize_weights=True)(preds, target)
        tensor(0.5000)
    """

    on_logits = True

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        self.temperature = check_positive("temperature", temperature)

    def forward(self, difference: Tensor) -> Tensor:
        return (difference / -self.temperature).sigmoid()

    def _scores(self, batch: Batch) -> Tensor:
        logits, counted = batch.logits(), batch.masses().sum(0)
        size = counted.sum()
        if batch.sample_weight is not None:  # as many samples as would give a mean that is as precise (Kish)
            counted = counted * (size / counted.square().sum().clamp_min(1e-30))
            size = counted.sum()
        centred = logits - (logits * counted).sum() / size.clamp_min(1)
        variance = (centred.square() * counted).sum() / (size - 1).clamp_min(1)
        return centred * variance.clamp_min(1e-6).rsqrt()  # the floor keeps constant logits' gradient within float16


class CustomSurrogate(Surrogate):
    """Your own loss for a pair of a positive and a negative. It is summed over one block of pairs at a time.

    Args:
        function: An elementwise function of a positive's score minus a negative's.
        on_logits: Whether those scores are logits, or else probabilities.

    Examples:
        >>> from lightning_tpauc.losses import TPAUCLoss
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> TPAUCLoss(surrogate=CustomSurrogate(lambda gap: (1 - gap).abs()), normalize_weights=True)(preds, target)
        tensor(1.)
    """

    def __init__(self, function: Callable, on_logits: bool = False) -> None:
        super().__init__()
        self.function, self.on_logits = function, on_logits

    def forward(self, difference: Tensor) -> Tensor:
        return self.function(difference)


def make_surrogate(surrogate: SurrogateName | Surrogate | Callable[[Tensor], Tensor], margin: float) -> Surrogate:
    """Build a surrogate from its name or its function."""
    margin = check_positive("margin", margin)
    if surrogate == "square":
        return SquareSurrogate(margin)
    if surrogate in ("hinge", "squared_hinge"):
        return HingeSurrogate(margin, 1 if surrogate == "hinge" else 2)
    if not callable(surrogate):
        check_choice("surrogate", surrogate, SurrogateName)
    if margin != 1:
        raise ValueError(f"Only 'square', 'hinge' and 'squared_hinge' have a `margin`; leave it out for {surrogate!r}.")
    if callable(surrogate):
        if isinstance(surrogate, Surrogate):
            return surrogate
        return CustomSurrogate(surrogate)
    if surrogate == "exponential":
        return ExponentialSurrogate()
    if surrogate == "logistic":
        return LogisticSurrogate()
    return ScaledSigmoidSurrogate()
