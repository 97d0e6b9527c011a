"""What is decided for each label: its region, its threshold and its calibration."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from lightning_tpauc._types import State
from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.evaluation._evaluate import Deploy, check_deploy, checked_threshold
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._guarantee import Guarantee
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, deployed_on, each_label
from lightning_tpauc.functional._labels import for_each_label
from lightning_tpauc.functional._rates import roc_points
from lightning_tpauc.functional._region import Region, typed_decimal


@dataclass(frozen=True)
class Decision:
    """How one label's scores become flags and probabilities.

    Attributes:
        region: The limits that the threshold is for.
        deploy: The name of one of the candidates, or a threshold of the user's.
        candidates: The "safest" and the "certified" threshold, if held-out samples have been seen.
        calibration: From a score to a probability.
        nearest: If there is no threshold, the one that misses the limits by least.
    """

    region: Region
    deploy: str | float = "safest"
    candidates: Mapping[str, Guarantee] = field(default_factory=dict)
    calibration: Calibration | None = None
    nearest: float | None = None

    @property
    def guarantee(self) -> Guarantee:
        """The threshold in use, and what is known of it."""
        if not isinstance(self.deploy, str):
            return Guarantee(self.deploy, samples="")
        return self.candidates.get(self.deploy, Guarantee())

    @property
    def threshold(self) -> float | None:
        return self.guarantee.threshold

    def deploying(self, choice: str | float | None) -> "Decision":
        """Return the decision for another threshold. None keeps this one."""
        if choice is None:
            return self
        if not isinstance(choice, str):
            return replace(self, deploy=checked_threshold(choice))
        if self.candidates and choice not in self.candidates:
            raise ValueError(
                "The checkpoint holds no record of a certified threshold. Run `test` without `deploy`, and give the "
                "certified threshold that it prints as `deploy`."
            )
        return replace(self, deploy=choice)

    def in_region(self, region: Region) -> "Decision":
        """Thresholds that were chosen for other limits do not carry over."""
        if (region.alpha, region.beta) == (self.region.alpha, self.region.beta):
            return replace(self, region=region)
        return Decision(region, self.deploy, calibration=self.calibration)

    def state(self) -> State:
        """Return all that ``from_state`` needs."""
        region = dict(vars(self.region))
        for limit in ("min_tpr", "max_fpr", "min_fpr"):
            region[limit] = float(typed_decimal(region[limit]))
        return {
            "region": region,
            "deploy": self.deploy,
            "candidates": {name: asdict(guarantee) for name, guarantee in self.candidates.items()},
            "calibration": self.calibration and self.calibration._asdict(),
            "nearest": self.nearest,
        }

    @classmethod
    def from_state(cls, state: State) -> "Decision":
        return cls(
            region=Region(**state["region"]),
            deploy=state["deploy"],
            candidates={name: Guarantee(**fields) for name, fields in state["candidates"].items()},
            calibration=state["calibration"] and Calibration(**state["calibration"]),
            nearest=state.get("nearest"),
        )


Decisions = dict[str, Decision]  # by label


def _nearest_threshold(held_out: Evaluation) -> float:
    fpr, tpr = roc_points(held_out.tally)
    margins = np.minimum(tpr - held_out.region.min_tpr, held_out.region.max_fpr - fpr)[1:]
    return held_out.tally.scores.flip(0)[margins.argmax()].item()


def _decide(held_out: Evaluation, choice: str | float | None) -> Decision:
    calibration = Calibration.of(held_out.rows.scores.counted)
    points: dict[str, Any] = {"safest": None, "certified": None}
    if not held_out.shortage:
        points = {"safest": held_out.operating_point, "certified": held_out.certified}
    candidates = {name: held_out.judge(point and point.threshold) for name, point in points.items()}
    decision = Decision(held_out.region, candidates=candidates, calibration=calibration).deploying(choice)
    if decision.threshold is None and 0 not in held_out.counts:
        return replace(decision, nearest=_nearest_threshold(held_out))
    return decision


def decide(held_out: AnyEvaluation, deploy: Deploy | None) -> Decisions:
    """Choose each label's threshold and calibration on held-out scores. Nothing else chooses one."""
    labels = each_label(held_out)
    choices = for_each_label("deploy", deploy, list(labels))
    return dict(zip(labels, map(_decide, labels.values(), choices), strict=True))


def deploying(decisions: Decisions, deploy: Deploy | None) -> Decisions:
    """Return the decisions for the thresholds that a user names."""
    check_deploy(deploy)
    choices = for_each_label("deploy", deploy, list(decisions))
    return dict(zip(decisions, map(Decision.deploying, decisions.values(), choices), strict=True))


def judged_at(evaluation: AnyEvaluation, decisions: Decisions) -> AnyEvaluation:
    """Return an evaluation at the thresholds of some decisions, and with their calibrations."""
    guarantees = {label: decision.guarantee for label, decision in decisions.items()}
    calibrations = {label: decision.calibration for label, decision in decisions.items() if decision.calibration}
    return deployed_on(evaluation, guarantees, calibrations)
