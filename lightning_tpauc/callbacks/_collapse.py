"""Noticing that training has found the objective's trivial minimum."""

from typing import Any, NamedTuple

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from lightning_tpauc.callbacks._recent import TrainingScores, log_scalars
from lightning_tpauc.losses._pauci import PAUCILoss
from lightning_tpauc.losses._sota import SOTAsLoss
from lightning_tpauc.losses._staco import STACOLoss
from lightning_tpauc.losses._tpauc import TPAUCLoss
from lightning_tpauc.reporting._snapshot import sample_weights

_FEWEST_STEPS, _MOST_STEPS = 20, 200  # in one window, which otherwise ends with the epoch
_SATURATED, _DRAGGED_ALONG, _FLAT = 0.02, 0.6, 0.03
_ADVICE = (
    "Use `objective: band`. Or start with a cross-entropy warm-up (`warmup_share: 0.2`), set `detach_weights` and "
    "`normalize_weights`, and choose a milder weighting or a lower learning rate."
)


class _Window(NamedTuple):
    """The mean probability of each class over some steps, and the standard deviations of all scores."""

    positives: float
    negatives: float
    spread: float
    logit_spread: float

    @classmethod
    def of(cls, logits: Tensor, positive: Tensor) -> "_Window":
        scores = logits.sigmoid()
        return cls(*map(float, (scores[positive].mean(), scores[~positive].mean(), scores.std(), logits.std())))

    @property
    def gap(self) -> float:
        return self.positives - self.negatives

    def symptom(self, on_probabilities: bool) -> str | None:
        means = f"the mean score is {self.positives:.3g} for positives and {self.negatives:.3g} for negatives"
        # Weights also vanish once the classes are apart, so one class must have dragged the other along.
        if on_probabilities and self.positives > 1 - _SATURATED and self.negatives > _DRAGGED_ALONG:
            return f"the weights of the positives are vanishing, as all scores drift to 1 ({means})"
        if on_probabilities and self.negatives < _SATURATED and self.positives < 1 - _DRAGGED_ALONG:
            return f"the weights of the negatives are vanishing, as all scores drift to 0 ({means})"
        if (self.spread if on_probabilities else self.logit_spread) < _FLAT:
            return f"the scores have become almost constant ({means})"
        return None


def _pairs_probabilities(objective: nn.Module) -> bool:
    """Objectives on logits work as well wherever the scores lie, so saturation means nothing for them."""
    return any(
        isinstance(part, SOTAsLoss | STACOLoss | PAUCILoss)
        or (isinstance(part, TPAUCLoss) and not part.surrogate.on_logits)
        for part in objective.modules()
    )


class CollapseGuard(TrainingScores):
    """A callback that warns when training collapses, and says what to change.

    Training has collapsed if the loss's weights for one class vanish, or if the scores become constant. The callback
    warns once, when two windows of training in a row show a symptom and the classes are not moving apart. It logs
    ``train_score_spread``, ``train_weight_positives`` and ``train_weight_negatives``. It needs ``TPAUCMixin``.

    Args:
        stop: End training as well as warning.

    Attributes:
        diagnosis: The problem that was found, or None.

    Examples:
        >>> trainer = Trainer(callbacks=[CollapseGuard(stop=True)])
    """

    def __init__(self, stop: bool = False) -> None:
        super().__init__()
        self.stop = stop
        self.diagnosis: str | None = None
        self._steps = 0
        self._suspect: _Window | None = None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        super().on_train_batch_end(trainer, pl_module)
        self._steps += 1
        if self._steps >= (_FEWEST_STEPS if trainer.is_last_batch else _MOST_STEPS):
            self._steps = 0
            self._check(trainer, pl_module)

    def _check(self, trainer: Trainer, pl_module: Any) -> None:
        samples = self._take(pl_module)
        if samples is None or (positive := samples.labels == 1).all() or not positive.any():
            return
        window = _Window.of(samples.scores.double(), positive)
        health = {"train_score_spread": window.spread}
        if (weights := sample_weights(samples, pl_module.tpauc_objective, from_logits=True)) is not None:
            health["train_weight_positives"] = weights[positive].mean().item()
            health["train_weight_negatives"] = weights[~positive].mean().item()
        log_scalars(trainer, health)
        symptom = (
            None if pl_module.tpauc_warming_up else window.symptom(_pairs_probabilities(pl_module.tpauc_objective))
        )
        # A model that has only just started looks the same, but its classes are moving apart.
        stuck = self._suspect is not None and window.gap <= self._suspect.gap + 0.05 * abs(self._suspect.gap)
        self._suspect = window if symptom else None
        if symptom and stuck and self.diagnosis is None:
            self.diagnosis = f"Training has collapsed by epoch {trainer.current_epoch}: {symptom}. {_ADVICE}"
            rank_zero_warn(self.diagnosis)
            trainer.should_stop |= self.stop
