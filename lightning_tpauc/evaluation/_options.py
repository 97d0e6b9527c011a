"""How a run is evaluated, as one object. Whatever evaluates a run's scores does so through it."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from lightning_tpauc.evaluation._evaluate import Aggregate, checked_threshold, evaluate
from lightning_tpauc.functional._checks import check_choice, check_open_share
from lightning_tpauc.functional._labels import Regions, by_label
from lightning_tpauc.functional._subgroups import By

Choice = Literal["safest", "certified"]
Deploy = Choice | float | dict[str, Choice | float]  # the last by label

_FEWEST_RESAMPLES = 2000


def check_deploy(deploy: Deploy | None) -> None:
    """Refuse what names no threshold."""
    for choice in () if deploy is None else by_label(deploy).values():
        if isinstance(choice, str):
            check_choice("deploy", choice, Choice)
        else:
            checked_threshold(choice)


@dataclass(frozen=True)
class EvaluationOptions:
    """They are those of ``evaluate``, but ``by`` names a column or a pattern, and ``deploy`` a threshold."""

    deploy: Deploy | None = None
    by: By | None = None
    aggregate: Aggregate | None = None
    prevalence: float | dict[str, float] | None = None
    confidence: float = 0.95
    joint_guarantee: bool = False
    every_subgroup: bool = False

    def __post_init__(self) -> None:
        check_deploy(self.deploy)
        if self.by == [] or (self.every_subgroup and self.by is None):
            raise ValueError("There are no subgroups. Name one or more columns with `by`.")
        check_open_share("confidence", self.confidence, 0.95)
        for prevalence in () if self.prevalence is None else by_label(self.prevalence).values():
            check_open_share("prevalence", prevalence, 0.01)

    def evaluate(self, preds: Any, target: Any, regions: Regions, **more: Any) -> Any:
        """Call ``evaluate``. ``more`` holds the samples' ``groups`` and ``by``, and any option that is to win."""
        confidence = replace(self, confidence=more.get("confidence", self.confidence)).confidence
        options: dict[str, Any] = regions.options() | {
            "aggregate": self.aggregate,
            "prevalence": self.prevalence,
            "confidence": confidence,
            "joint_guarantee": self.joint_guarantee,
            "every_subgroup": self.every_subgroup and more.get("by") is not None,
            "task": "binary" if regions.names is None else "multilabel",
        }
        options["resamples"] = max(_FEWEST_RESAMPLES, round(4 / (1 - confidence)))  # enough for the interval's ends
        if more.get("sample_weight") is not None:
            options["edges"] = "exact"
        return evaluate(preds, target, **options | more)
