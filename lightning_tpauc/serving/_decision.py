"""What is decided for each label: its region, its threshold and its calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timezone
from typing import NamedTuple

import numpy as np

from lightning_tpauc._privacy import blurred
from lightning_tpauc._types import State
from lightning_tpauc.data.tables._encoder import shares_below
from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.evaluation._evaluate import Deploy, check_deploy, checked_threshold
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._guarantee import Attempt, Guarantee
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, deployed_on, each_label
from lightning_tpauc.functional._labels import for_each_label
from lightning_tpauc.functional._rates import roc_points
from lightning_tpauc.functional._region import Region, typed_decimal

_LEVELS = np.concatenate([np.arange(0.02, 0.9, 0.02), 1 - np.geomspace(0.1, 1e-4, 30)])


class UsualScores(NamedTuple):
    """The distribution of held-out scores, which new inputs are compared with. It holds no sample.

    Attributes:
        edges: Some scores, in rising order.
        of_classes: The share of the positives, and of the negatives, that reaches each.
        units: The groups among the ``rows``.
    """

    edges: list[float]
    of_classes: list[list[float]]
    prevalence: float
    rows: int
    units: int

    @classmethod
    def of(cls, held_out: Evaluation, thresholds: Sequence[float | None]) -> "UsualScores | None":
        """Return one that is exact at some thresholds, if there are both classes."""
        if 0 in held_out.counts:
            return None
        own = held_out.rows.scores
        scores, positive = own.counted.scores.double().numpy(), (own.counted.labels == 1).numpy()
        ordered = blurred(scores.clip(-1e30, 1e30))
        edges = np.union1d(
            ordered[(_LEVELS * len(ordered)).astype(int)], [each for each in thresholds if each is not None]
        )
        shares = [(1 - np.array(shares_below(scores[side], edges))).tolist() for side in (positive, ~positive)]  # type: ignore[arg-type]
        return cls(edges.tolist(), shares, float(positive.mean()), len(scores), int(own.units.max()) + 1)

    def reaching(self, score: float, prevalence: float | None) -> float:
        """Return the share of all samples that reaches a score, also at another prevalence."""
        of_positives, of_negatives = (np.interp(score, self.edges, shares) for shares in self.of_classes)
        return float(of_negatives + (prevalence or self.prevalence) * (of_positives - of_negatives))


@dataclass(frozen=True)
class Decision:
    """How one label's scores become flags and probabilities.

    Attributes:
        region: The limits that the threshold is for.
        deploy: The name of a candidate, or a threshold of the user's.
        candidates: The "safest" threshold on held-out samples, and the "bounded" one, which keeps a margin.
        calibration: From a score to a probability.
        nearest: If there is no threshold, the one that misses the limits by least.
        attempts: Each attempt to certify: when it was made, and its verdict. The last one stands.
        usual: How the held-out samples scored.
    """

    region: Region
    deploy: str | float = "chosen"
    candidates: Mapping[str, Guarantee] = field(default_factory=dict)
    calibration: Calibration | None = None
    nearest: float | None = None
    attempts: tuple[Attempt, ...] = ()
    usual: UsualScores | None = None

    @property
    def guarantee(self) -> Guarantee:
        """The threshold in use, and the one verdict on it."""
        if self.attempts:
            return self.attempts[-1].guarantee
        if not isinstance(self.deploy, str):
            return Guarantee(self.deploy, samples="")
        safest, bounded = (self.candidates.get(name, Guarantee()) for name in ("safest", "bounded"))
        if self.deploy == "safest" or (self.deploy == "chosen" and bounded.threshold is None):
            return safest
        return bounded

    @property
    def threshold(self) -> float | None:
        return self.guarantee.threshold

    def deploying(self, choice: str | float | None) -> "Decision":
        """Return the decision for another threshold, to which a certificate does not pass. None keeps this one."""
        if choice in (None, self.deploy, self.threshold) or (choice == "certified" and self.guarantee.certified):
            return self
        if not isinstance(choice, str):
            return replace(self, deploy=checked_threshold(choice), attempts=())
        if choice == "certified" and self.candidates.keys() == {"safest"}:
            raise ValueError("The checkpoint holds no threshold that keeps a margin. Run `certify`, which finds one.")
        return replace(self, deploy=choice, attempts=())

    def is_for(self, region: Region) -> bool:
        """Say whether a region has the same limits."""
        return (region.alpha, region.beta) == (self.region.alpha, self.region.beta)

    def in_region(self, region: Region) -> "Decision":
        """Thresholds that were chosen for other limits do not carry over."""
        if self.is_for(region):
            return replace(self, region=region)
        return Decision(region, self.deploy, calibration=self.calibration, usual=self.usual)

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
            "usual": self.usual and self.usual._asdict(),
            "attempts": [(time, asdict(guarantee), seen) for time, guarantee, seen in self.attempts],
        }

    @classmethod
    def from_state(cls, state: State) -> "Decision":
        return cls(
            region=Region(**state["region"]),
            deploy=state["deploy"],
            candidates={name: Guarantee(**fields) for name, fields in state["candidates"].items()},
            calibration=state["calibration"] and Calibration(**state["calibration"]),
            nearest=state["nearest"],
            usual=state["usual"] and UsualScores(**state["usual"]),
            attempts=tuple(Attempt(time, Guarantee(**fields), seen) for time, fields, seen in state["attempts"]),
        )


Decisions = dict[str, Decision]  # by label


def _nearest_threshold(held_out: Evaluation) -> float:
    fpr, tpr = roc_points(held_out.tally)
    margins = np.minimum(tpr - held_out.region.min_tpr, held_out.region.max_fpr - fpr)[1:]
    return held_out.tally.scores.flip(0)[margins.argmax()].item()


def _decide(held_out: Evaluation, choice: str | float | None) -> Decision:
    calibration = Calibration.of(held_out.rows.scores.counted)
    safest = bounded = None
    if not held_out.shortage:
        safest = held_out.operating_point and held_out.operating_point.threshold
        bounded = held_out.scores.with_margin
    if bounded is None and safest is not None and choice != "certified":
        # The subgroups or the other labels may leave no room, where this label's samples as a whole do.
        bounded = replace(held_out.scores, certified_by=None, shared_by=1).with_margin
    held_out = replace(held_out, chose_model=True)
    candidates = {"safest": held_out.judge(safest), "bounded": held_out.judge(bounded)}
    decision = Decision(held_out.region, candidates=candidates, calibration=calibration).deploying(choice)
    decision = replace(decision, usual=UsualScores.of(held_out, [safest, bounded, decision.threshold]))
    if decision.threshold is None and 0 not in held_out.counts:
        return replace(decision, nearest=_nearest_threshold(held_out))
    return decision


def decide(held_out: AnyEvaluation, deploy: Deploy | None) -> Decisions:
    """Choose each label's threshold and calibration on held-out scores. Nothing else chooses one."""
    labels = each_label(held_out)
    choices = for_each_label("deploy", deploy, list(labels))
    return dict(zip(labels, map(_decide, labels.values(), choices), strict=True))


def certified_by(evaluation: AnyEvaluation, decisions: Decisions) -> Decisions:
    """Add an attempt, which keeps each threshold that lies within the bounds, and moves it if another does."""
    now, judged = datetime.now(timezone.utc).isoformat(timespec="seconds"), {}
    for label, own in each_label(evaluation).items():
        decision = decisions[label]
        verdict = own.judge(decision.threshold)
        if not verdict.certified and own.certified and own.judge(own.certified.threshold).certified:
            verdict = own.judge(own.certified.threshold)
        attempts = (*decision.attempts, Attempt(now, verdict, own.seen))
        judged[label] = replace(
            decision, attempts=attempts, usual=decision.usual or UsualScores.of(own, [verdict.threshold])
        )
    return judged


def deploying(decisions: Decisions, deploy: Deploy | None) -> Decisions:
    """Return the decisions for the thresholds that a user names."""
    check_deploy(deploy)
    choices = for_each_label("deploy", deploy, list(decisions))
    return dict(zip(decisions, map(Decision.deploying, decisions.values(), choices), strict=True))


def attempts_of(decisions: Decisions) -> dict[str, tuple[Attempt, ...]]:
    """Return each label's attempts to certify."""
    return {label: decision.attempts for label, decision in decisions.items()}


def judged_at(evaluation: AnyEvaluation, decisions: Decisions) -> AnyEvaluation:
    """Return an evaluation at the thresholds of some decisions, and with their calibrations."""
    guarantees = {label: decision.guarantee for label, decision in decisions.items()}
    calibrations = {label: decision.calibration for label, decision in decisions.items() if decision.calibration}
    return deployed_on(evaluation, guarantees, calibrations)
