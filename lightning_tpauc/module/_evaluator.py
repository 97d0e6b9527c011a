"""Evaluating each validation and test, at the threshold that the weights deploy."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from lightning.pytorch import LightningModule, Trainer

from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.metrics._exact import TwoWayPartialAUC
from lightning_tpauc.module._keeper import PredictorKeeper
from lightning_tpauc.serving._decision import Decisions, judged_at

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


class Evaluator(PredictorKeeper):
    """Evaluates the mixin's metric, or else the first ``TwoWayPartialAUC`` that a module updates, on rank 0.

    Attributes:
        metric: The metric of the latest validation or test.
        evaluations: The latest of "val" and of "test", over all ranks. A stage has none if its samples were too few.
        of_other_loaders: Those of the latest stage's further loaders, by their numbers, at the same thresholds.
        best: The validation of the best checkpoint.
        shows_thresholds: Whether a validation in training is at its thresholds. Else only a saved one finds them.
        certify: Is given a test's evaluation with the decisions in use, and returns those that stand after it.
        decisions: Those that the latest evaluation is at.
    """

    def __init__(self, *arguments: Any, shows_thresholds: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.shows_thresholds = shows_thresholds
        self.certify: Callable[[AnyEvaluation, Decisions], Decisions] | None = None
        self.decisions: Decisions = {}
        self.metric: TwoWayPartialAUC | None = None
        self.evaluations: dict[str, AnyEvaluation] = {}
        self.of_other_loaders: dict[int, AnyEvaluation] = {}
        self.best: BestSoFar[AnyEvaluation] = BestSoFar()

    on_test_epoch_start = PredictorKeeper.on_validation_epoch_start
    on_test_batch_end = PredictorKeeper.on_validation_batch_end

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
        loaders = self._loaders(trainer)
        fed = next(iter(loaders.values()), None)
        self.metric, self.of_other_loaders = fed and fed.metric, {}
        found = {number: self._evaluate(trainer, number, each) for number, each in loaders.items()}
        evaluation = found.pop(min(found), None) if found else None
        if fed is None or evaluation is None:
            return
        if fitting or (stage == "val" and not self._keeps_thresholds(trainer, evaluation.regions)):
            self._choose_on(evaluation, fed, trainer)
        if fitting and not self.shows_thresholds:
            self.evaluations[stage] = evaluation
            return
        self.decisions = self._deployed(evaluation.regions)
        if stage == "test" and self.certify is not None:
            self.decisions = self.certify(evaluation, self.decisions)
        self.evaluations[stage] = judged_at(evaluation, self.decisions)
        self.of_other_loaders = {number: judged_at(each, self.decisions) for number, each in found.items() if each}

    def _keeps_thresholds(self, trainer: Trainer, regions: Regions) -> bool:
        """Say whether these weights have thresholds for some regions, which a validation by itself then only shows."""
        has_any = any(each.candidates or each.threshold is not None for each in self._deployed(regions).values())
        return has_any and not self._has_moved(trainer.lightning_module, trainer.global_step)

    on_test_epoch_end = on_validation_epoch_end
