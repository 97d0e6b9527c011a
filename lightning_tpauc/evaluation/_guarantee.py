"""Whether a threshold is certified and, if it is not, what falls short."""

import math
from dataclasses import dataclass
from typing import Literal

from lightning_tpauc.functional import MOST_PLANNED, Certifier, Region, StudyTooLargeError, required_samples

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
    """What is known of a threshold's true rates. ``str`` gives it in words. A checkpoint keeps its plain fields.

    Attributes:
        threshold: The threshold, if there is one.
        shortfall: None if it is certified. Otherwise "model" if no threshold clears both limits on the samples,
            "samples" if they are too few, "threshold" if another one is certified, "idle" if it would catch no
            positive or spare no negative, and "unknown" if it has not been judged. The guarantee does not apply to
            samples with "weights", to a "pooled" matrix, to data with "copies", or to folds that mix "time".
        confidence: How sure the guarantee is.
        tpr_low: The bound on the true TPR, if it is certified and has a real limit.
        fpr_high: The bound on the true FPR, likewise.
        samples: Which samples judged it, in words. It is empty for a number that a run was told to deploy.
        chose_model: Whether those samples also trained or chose the model. None if only you can know.
        counts: Their independent positives and negatives.
        grouped: Whether those are one of each class from each group.
        needed: The positives and negatives that would do, if the samples are too few.
        shared_by: How many labels share the confidence, so that their guarantees all hold together.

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

    @property
    def certified(self) -> bool:
        """Whether the threshold's true rates meet both limits, with the confidence."""
        return self.shortfall is None

    def __str__(self) -> str:
        if self.shortfall in _UNMET_CONDITIONS:
            return f"Not certified: {_UNMET_CONDITIONS[self.shortfall]}"
        counts = "{:,} positives and {:,} negatives".format(*self.counts) + ", one from each group" * self.grouped
        basis = f"on {self.samples} ({counts})"
        return f"Certified {basis}. {self._promise()}" if self.certified else f"Not certified {basis}. {self._cause()}"

    def _promise(self) -> str:
        # Rounded outward, so that what is printed still holds.
        tpr = [] if self.tpr_low is None else [f"TPR is at least {math.floor(1000 * self.tpr_low + 1e-9) / 1000:.3f}"]
        fpr = [] if self.fpr_high is None else [f"FPR is at most {math.ceil(1000 * self.fpr_high - 1e-9) / 1000:.3f}"]
        bounds = " and the true ".join(tpr + fpr) or "rates meet the limits, which rule nothing out"
        bounds += ", where each group counts equally" * self.grouped
        condition = {
            True: "These samples also chose the model, so that is only approximate. Confirm it on others.",
            False: "These samples played no part in training or choosing the model.",
            None: "That holds if these samples are independent, and played no part in training or choosing the model.",
        }[self.chose_model]
        together = f" for all {self.shared_by} labels together" if self.shared_by > 1 else ""
        return f"With {100 * self.confidence:g}% confidence{together}, the true {bounds}. {condition}"

    def _cause(self) -> str:
        if self.shortfall == "threshold":
            cause = "This threshold is too near a limit or past it" if self.threshold is not None else "None is in use"
            cause += ", but another one is certified."
        elif self.shortfall == "idle":
            cause = "A threshold that catches no positive, or that spares no negative, would meet the limit in vain."
        elif self.shortfall == "model":
            cause = "The model falls short: no threshold clears both limits, so more samples are unlikely to help."
        elif self.needed is None:
            cause = f"The model is too near the limits: it would take over {MOST_PLANNED:,} samples of one class."
        else:
            cause = "The sample size falls short: about {:,} positives and {:,} negatives".format(*self.needed)
            cause += " in separate groups" * self.grouped + " would do, if the rates seen here are the true ones."
        return cause + " These samples also chose the model." * bool(self.chose_model)


def judge(certifier: Certifier | None, threshold: float | None, region: Region, confidence: float) -> Guarantee:
    """Certify a threshold, or say why not. Weighted samples have no certifier."""
    if certifier is None:
        return Guarantee(threshold, "weights", confidence)

    def verdict(shortfall: Shortfall | None, *bounds: float, needed: tuple[int, int] | None = None) -> Guarantee:
        # The bound of a rate that has no real limit is not covered by the same confidence.
        tpr_low, fpr_high = (bounds[place] if bounds and binds else None for place, binds in enumerate(region.binds))
        counts, grouped = certifier.sizes, certifier.grouped
        return Guarantee(
            threshold, shortfall, confidence, tpr_low, fpr_high, counts=counts, grouped=grouped, needed=needed
        )

    if threshold is not None and (certificate := certifier.judge(threshold)):
        if certifier.is_idle(threshold):
            return verdict("idle")
        return verdict(None, certificate.tpr_low, certificate.fpr_high)
    if certifier.best:
        return verdict("idle" if certifier.is_idle(certifier.best.threshold) else "threshold")
    if (rates := certifier.clearest_rates()) is None:
        return verdict("model")
    if not any(region.binds):
        return verdict("samples", needed=(1, 1))
    try:
        positives, negatives = required_samples(
            min_tpr=region.min_tpr,
            max_fpr=region.max_fpr,
            expected_tpr=rates[0],
            expected_fpr=rates[1],
            confidence=confidence,
        )
    except StudyTooLargeError:
        return verdict("samples")
    return verdict("samples", needed=(max(positives, certifier.sizes[0]), max(negatives, certifier.sizes[1])))
