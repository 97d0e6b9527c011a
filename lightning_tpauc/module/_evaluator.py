"""Evaluating each validation and test, at the threshold that the weights deploy."""

from typing import Any, Generic, TypeVar

from lightning.pytorch import LightningModule, Trainer

from lightning_tpauc.evaluation import Evaluation
from lightning_tpauc.metrics import TwoWayPartialAUC
from lightning_tpauc.module._keeper import ThresholdKeeper
from lightning_tpauc.module._threshold import guarantee_of

Kept = TypeVar("Kept")


class BestSoFar(Generic[Kept]):
    """Keeps something of the validation that the checkpoint callback, which runs later, has taken as its best.

    Attributes:
        score: The callback's best score, if it has one.
        is_new: Whether that was reached since this object was made, and not before the run was resumed.
        kept: What was kept of that validation.
    """

    def __init__(self, trainer: Trainer | None = None) -> None:
        self.score = self._score_of(trainer)
        self.is_new = False
        self.kept: Kept | None = None

    @staticmethod
    def _score_of(trainer: Trainer | None) -> Any:
        return getattr(trainer and trainer.checkpoint_callback, "best_model_score", None)

    def follow(self, trainer: Trainer, latest: Kept | None) -> None:
        """Call it before ``latest`` is replaced, and when training ends."""
        score = self._score_of(trainer)
        if score is not self.score:
            self.score, self.is_new, self.kept = score, True, latest


class Evaluator(ThresholdKeeper):
    """Evaluates the mixin's metric, or else the first ``TwoWayPartialAUC`` that a module updates, on rank 0.

    Attributes:
        metric: The metric of the latest validation or test.
        evaluations: The latest of "val" and of "test", over all ranks. A stage has none if its samples were too few.
        best: The validation of the best checkpoint.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.metric: TwoWayPartialAUC | None = None
        self.evaluations: dict[str, Evaluation] = {}
        self.best: BestSoFar[Evaluation] = BestSoFar()

    on_test_epoch_start = ThresholdKeeper.on_validation_epoch_start
    on_test_batch_end = ThresholdKeeper.on_validation_batch_end

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.best = BestSoFar(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_end(trainer, pl_module)
        self.best.follow(trainer, self.evaluations.get("val"))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        stage, fitting = "test" if trainer.testing else "val", trainer.state.fn == "fit"
        previous = self.evaluations.pop(stage, None)
        if fitting:
            self.best.follow(trainer, previous)
        self.metric = self._metric(trainer)
        evaluation = None if self.metric is None else self._evaluate(trainer, self.metric)
        if evaluation is None:
            return
        if fitting:
            self._choose_on(evaluation, trainer)
        deployed = guarantee_of(self._threshold_entries(), self._options.deploy, evaluation.region)
        # A validation of weights that have never had a threshold for this region may suggest one. A test may not.
        suggests = stage == "val" and deployed.threshold is None and deployed.shortfall == "unknown"
        self.evaluations[stage] = evaluation if suggests else evaluation.deploying(deployed)

    on_test_epoch_end = on_validation_epoch_end
