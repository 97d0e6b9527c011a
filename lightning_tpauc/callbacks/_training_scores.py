"""The callbacks that watch the scores of training: for a collapse, and for the paper's three risks."""

from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from lightning_tpauc._ranks import data_group, world_size
from lightning_tpauc._types import State
from lightning_tpauc.callbacks._outputs import never_fatal
from lightning_tpauc.functional._distributed import global_batch
from lightning_tpauc.functional._inputs import Samples, read_binary
from lightning_tpauc.functional._region import Region
from lightning_tpauc.losses._stateful import PAUCILoss, SOTAsLoss, STACOLoss
from lightning_tpauc.losses._tpauc import TPAUCLoss
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._packages import OtherCallback
from lightning_tpauc.reporting._figures import risks_figure, save_figure
from lightning_tpauc.reporting._snapshot import sample_weights, three_risks
from lightning_tpauc.reporting._text import logged_name

_MOST_SCORES = 1 << 20

_FEWEST_STEPS, _MOST_STEPS = 20, 200  # in one window, which otherwise ends with the epoch
_SATURATED, _DRAGGED_ALONG, _FLAT = 0.02, 0.6, 0.03
_ADVICE = (
    "Use `objective: band`. Or start with a cross-entropy warm-up (`warmup_share: 0.2`), set `detach_weights` and "
    "`normalize_weights`, and choose a milder weighting or a lower learning rate."
)


class TrainingScores(Callback, OtherCallback):
    """Keeps the latest training scores, up to about a million on each rank. Of several labels it keeps the first."""

    def __init__(self) -> None:
        self._batches: deque[tuple[Tensor, Tensor]] = deque()
        self._size = 0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not isinstance(pl_module, TPAUCMixin):
            raise TypeError(f"{type(self).__name__} watches `tpauc_step`, so the module must use `TPAUCMixin`.")

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        if (batch := pl_module.tpauc_state.batch) is None:
            return
        self._batches.append(batch)
        self._size += len(batch[0])
        while self._size - len(self._batches[0][0]) >= _MOST_SCORES:
            self._size -= len(self._batches.popleft()[0])

    def _take(self, pl_module: Any) -> Samples | None:
        """Return all ranks' scores since the last call. Every rank must call it."""
        if not self._batches:
            return None
        preds, target = (torch.cat(parts) for parts in zip(*self._batches, strict=True))
        self._batches, self._size = deque(), 0
        group = data_group(pl_module.trainer)
        if world_size(group) > 1:
            preds, target = global_batch(preds, group), global_batch(target, group)
        usable = preds.isfinite() & ~target.isnan()  # a step that overflowed was skipped, and NaN is no label
        return read_binary(preds[usable], target[usable], ignore_index=pl_module.tpauc_state.ignore_index).counted()


def log_scalars(trainer: Trainer, values: dict[str, float]) -> None:
    """Send values that already cover all ranks to the loggers, at the step that Lightning's own metrics have."""
    for logger in trainer.loggers:
        logger.log_metrics(values | {"epoch": trainer.current_epoch}, step=max(trainer.global_step - 1, 0))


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
        health = {"score_spread": window.spread}
        if (weights := sample_weights(samples, pl_module.tpauc_objective, from_logits=True)) is not None:
            health["weight_positives"] = weights[positive].mean().item()
            health["weight_negatives"] = weights[~positive].mean().item()
        log_scalars(trainer, {logged_name(pl_module, "train", name): value for name, value in health.items()})
        if pl_module.tpauc_warming_up:
            symptom = None
        else:
            symptom = window.symptom(_pairs_probabilities(pl_module.tpauc_objective))
        # A model that has only just started looks the same, but its classes are moving apart.
        stuck = self._suspect is not None and window.gap <= self._suspect.gap + 0.05 * abs(self._suspect.gap)
        self._suspect = window if symptom else None
        if symptom and stuck and self.diagnosis is None:
            self.diagnosis = f"Training has collapsed by epoch {trainer.current_epoch}: {symptom}. {_ADVICE}"
            rank_zero_warn(self.diagnosis)
            trainer.should_stop |= self.stop


class RiskCurves(TrainingScores):
    """Logs ``train_risk_weighted``, ``train_risk_hard`` and ``train_risk_zero_one`` after each epoch.

    The values are ``tpauc_risks`` of the scores from the epoch's training batches. They use the square surrogate and
    the objective's weighting, or ``PolynomialWeighting(gamma=11)`` if the objective has none.

    Args:
        picture: A PNG, SVG or PDF file to plot the curves in when training ends. A relative path starts from the
            Trainer's ``default_root_dir``.

    Examples:
        >>> trainer = Trainer(callbacks=[RiskCurves("risks.png")])
    """

    def __init__(self, picture: str | Path | None = None) -> None:
        super().__init__()
        self.picture = picture
        self._history: list[dict[str, float]] = []

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        samples, region = self._take(pl_module), pl_module.tpauc_state.region
        region = Region(region.min_tpr, region.max_fpr)  # the risks have whole samples, whatever the metric has
        if samples is None or region.shortage(int((samples.labels == 1).sum()), int((samples.labels != 1).sum())):
            return
        risks = three_risks(samples, region, pl_module.tpauc_objective, from_logits=True)
        pl_module.log_dict(
            {logged_name(pl_module, "train", f"risk_{name}"): risk for name, risk in risks.items()}, sync_dist=True
        )
        self._history.append(risks | {"epoch": trainer.current_epoch})

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.picture is not None and self._history and trainer.is_global_zero:
            with never_fatal(f"draw {self.picture}"):
                save_figure(risks_figure(self._history), Path(trainer.default_root_dir, self.picture), "fit")

    def state_dict(self) -> State:
        if self.picture is None:
            return {}
        return {"history": self._history}

    def load_state_dict(self, state_dict: State) -> None:
        self._history = state_dict["history"]
