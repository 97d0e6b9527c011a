"""Whether a threshold is certified and, if it is not, what falls short."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from lightning_tpauc.functional._certificate import Certifier
from lightning_tpauc.functional._planning import cause_text, obstacle_of

Flaw = Literal["pooled", "copies", "time"]
Shortfall = Literal["model", "samples", "threshold", "idle", "weights", "unknown"] | Flaw

_UNMET_CONDITIONS = {
    "unknown": "the run holds no record of a certificate for it. `test` judges it.",
    "weights": "the guarantee does not apply to weighted samples.",
    "pooled": "several labels or pixels of each sample were pooled, and they are not independent.",
    "copies": "some samples are copies of others, so they are not independent. Remove them, or give them one group.",
    "time": "the folds mix earlier and later rows, so their scores say too little of the future. `test` judges it.",
}


@dataclass(frozen=True)
class Guarantee:
    """Says whether a threshold is certified to meet the TPR and FPR limits and, if not, why not.

    A threshold is *certified* if the samples show, at the confidence level, that its true rates meet the limits. The
    true rates are those in the population that the samples came from. ``str(guarantee)`` explains the result in words.
    Checkpoints store the fields as plain values.

    Attributes:
        threshold: The threshold, if there is one.
        shortfall: Why the threshold is not certified, or None if it is. "model" means that no threshold meets both
            limits on the samples. "samples" means that there are too few samples. "threshold" means that a different
            threshold is certified. "idle" means that the threshold would flag no positive, or would flag every
            negative. "unknown" means that it has not been checked. Four more values mean that the guarantee does not
            apply: "weights" for weighted samples, "pooled" if several labels or pixels of each sample were pooled,
            "copies" for data with duplicate samples, and "time" for folds that mix earlier and later rows.
        confidence: The confidence level of the guarantee, such as 0.95.
        tpr_low: The lower bound on the true TPR. It is None unless the threshold is certified and ``min_tpr`` is above
            0.
        fpr_high: The upper bound on the true FPR. It is None unless the threshold is certified and ``max_fpr`` is below
            1.
        samples: A description of the samples that the threshold was checked on. It is empty if you gave a run a fixed
            number as its threshold.
        chose_model: Whether those samples were also used to train or select the model. It is None if the library cannot
            tell.
        counts: The numbers of independent positives and negatives among those samples.
        grouped: Whether ``counts`` takes one sample of each class from each group.
        needed: If there are too few samples, the numbers of positives and negatives that would be enough.
        shared_by: How many labels share the confidence, so that their guarantees all hold together.
        subgroups: How many subgroups the guarantee must hold in, or 0 if it is for all samples as a whole.
        blocking_subgroup: The subgroup that prevents certification. ``counts`` and ``needed`` are then that subgroup's.
        prevalence: The share of positives where the model will be used, if you gave it.

    Examples:
        >>> from lightning_tpauc import evaluate
        >>> guarantee = evaluate(range(40), [0] * 20 + [1] * 20, min_tpr=0.9, max_fpr=0.2).guarantee
        >>> guarantee.certified, guarantee.shortfall, guarantee.needed
        (False, 'samples', (36, 20))
    """

    threshold: float | None = None
    shortfall: Shortfall | None = "unknown"
    confidence: float = 0.95
    tpr_low: float | None = None
    fpr_high: float | None = None
    samples: str = "these samples"
    chose_model: bool | None = None
    counts: tuple[int, int] = (0, 0)
    grouped: bool = False
    needed: tuple[int, int] | None = None
    shared_by: int = 1
    subgroups: int = 0
    blocking_subgroup: str | None = None
    prevalence: float | None = None

    @property
    def certified(self) -> bool:
        """Whether the samples show, at the confidence level, that the threshold's true rates meet both limits."""
        return self.shortfall is None

    @property
    def precision_low(self) -> float | None:
        """The lower bound on the precision at ``prevalence``. It is None unless both rates have a bound."""
        if self.prevalence is None or self.tpr_low is None or self.fpr_high is None:
            return None
        hits = self.prevalence * self.tpr_low
        return hits / (hits + (1 - self.prevalence) * self.fpr_high)

    @property
    def alarms_high(self) -> float | None:
        """The upper bound on the average number of flagged cases in 1,000, true and false alarms together."""
        if self.prevalence is None or self.fpr_high is None:
            return None
        return 1000 * (self.prevalence + (1 - self.prevalence) * self.fpr_high)

    @property
    def misses_high(self) -> float | None:
        """The upper bound on the average number of missed positives in 1,000 cases."""
        if self.prevalence is None or self.tpr_low is None:
            return None
        return 1000 * self.prevalence * (1 - self.tpr_low)

    def __str__(self) -> str:
        if self.shortfall in _UNMET_CONDITIONS:
            return f"Not certified: {_UNMET_CONDITIONS[self.shortfall]}"
        counts = f"{self.counts[0]:,} positives and {self.counts[1]:,} negatives"
        if self.grouped:
            counts += ", one from each group"
        basis = f"on {self.samples}"
        if self.subgroups:
            basis = f"for every subgroup {basis}"
        if self.blocking_subgroup is not None:
            basis += f", because of {self.blocking_subgroup!r}"
        if self.certified:
            return f"Certified {basis} ({counts}). {self._promise()}"
        return f"Not certified {basis} ({counts}). {self._cause()}"

    def _promise(self) -> str:
        if self.tpr_low is None:
            tpr = []
        else:
            tpr = [f"TPR is at least {_rounded_down(self.tpr_low, 3)}"]
        if self.fpr_high is None:
            fpr = []
        else:
            fpr = [f"FPR is at most {_rounded_up(self.fpr_high, 3)}"]
        bounds = " and the true ".join(tpr + fpr) or "rates meet the limits, which rule nothing out"
        if self.subgroups:
            bounds += f" in each of the {self.subgroups} subgroups"
        if self.grouped:
            bounds += ", where each group counts equally"
        condition = {
            True: "These samples also chose the model, so that is only approximate. Confirm it on others.",
            False: "These samples played no part in training or choosing the model.",
            None: "That holds if these samples are independent, and played no part in training or choosing the model.",
        }[self.chose_model]
        if self.shared_by > 1:
            together = f" for all {self.shared_by} labels together"
        else:
            together = ""
        return f"With {100 * self.confidence:g}% confidence{together}, the true {bounds}. {self._in_use()}{condition}"

    def _in_use(self) -> str:
        """Say what the bounds come to at the prevalence."""
        counts = [(self.alarms_high, "alarms"), (self.misses_high, "misses")]
        most = " and ".join(f"at most {_rounded_up(count, 1)} {name}" for count, name in counts if count is not None)
        if self.prevalence is None or not most:
            return ""
        text = f"At a prevalence of {100 * self.prevalence:.6g}%, 1,000 cases then bring {most} on average"
        if self.precision_low is not None:
            text += f", and the precision is at least {_rounded_down(self.precision_low, 3)}"
        return f"{text}. "

    def _cause(self) -> str:
        if self.shortfall == "threshold":
            if self.threshold is not None:
                cause = "This threshold is too near a limit or past it"
            else:
                cause = "None is in use"
            cause += ", but another one is certified."
        elif self.shortfall == "idle":
            cause = "A threshold that catches no positive, or that spares no negative, would meet the limit in vain."
        else:
            cause = cause_text(self.shortfall == "model", self.needed, self.grouped, self.subgroups > 0)
        if not self.chose_model:
            return cause
        return f"{cause} These samples also chose the model."


def _rounded_down(bound: float, digits: int) -> str:
    """Bounds are rounded outward, so that what is printed still holds."""
    return f"{math.floor(10**digits * bound + 1e-9) / 10**digits:.{digits}f}"


def _rounded_up(bound: float, digits: int) -> str:
    return f"{math.ceil(10**digits * bound - 1e-9) / 10**digits:.{digits}f}"


def judge(certifier: Certifier | None, threshold: float | None, confidence: float) -> Guarantee:
    """Certify a threshold, or say why not. Weighted samples have no certifier."""
    if certifier is None:
        return Guarantee(threshold, "weights", confidence)
    subgroups = 0 if None in certifier.parts else len(certifier.parts)
    basis = Guarantee(
        threshold, None, confidence, counts=certifier.sizes, grouped=certifier.grouped, subgroups=subgroups
    )
    if threshold is None:
        certificate = None
    else:
        certificate = certifier.judge(threshold)
    if (found := certificate or certifier.best) and certifier.is_idle(found.threshold):
        return replace(basis, shortfall="idle")
    if certificate:
        # The bound of a rate that has no real limit is not covered by the same confidence.
        tpr_binds, fpr_binds = certifier.region.binds
        tpr_low, fpr_high = certificate.tpr_low if tpr_binds else None, certificate.fpr_high if fpr_binds else None
        return replace(basis, tpr_low=tpr_low, fpr_high=fpr_high)
    if certifier.best:
        if threshold is None:
            name = None
        else:
            name = certifier.failing(threshold)[0]
        sizes = certifier.parts.get(name, certifier.whole).sizes
        return replace(basis, shortfall="threshold", blocking_subgroup=name, counts=sizes)
    name, sizes, is_the_model, needed = obstacle_of(certifier, confidence)
    shortfall: Shortfall = "model" if is_the_model else "samples"
    return replace(basis, shortfall=shortfall, blocking_subgroup=name, counts=sizes, needed=needed)
