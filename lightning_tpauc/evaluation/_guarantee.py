"""Whether a threshold is certified and, if it is not, what falls short."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lightning_tpauc.functional._certificate import Certifier
from lightning_tpauc.functional._labels import UNNAMED
from lightning_tpauc.functional._planning import cause_text, obstacle_of

Flaw = Literal["pooled"]
Shortfall = Literal["chosen", "model", "samples", "threshold", "idle", "weights", "unknown"] | Flaw

_ON_YOUR_WORD = "It rests on your word that these samples are independent, and did not shape the model."
_UNMET_CONDITIONS = {
    "unknown": "no samples have judged this threshold. `certify` does that.",
    "weights": "the guarantee does not apply where the samples of one class differ in weight.",
    "pooled": "several labels or pixels of each sample were pooled, and they are not independent.",
}


@dataclass(frozen=True)
class Guarantee:
    """Says whether a threshold is certified to meet the TPR and FPR limits and, if not, why not.

    A threshold is *certified* if the samples show, at the confidence level, that its true rates meet the limits. The
    true rates are those in the population that the samples came from. ``str(guarantee)`` explains the result in words.
    Checkpoints store the fields as plain values.

    Attributes:
        threshold: The threshold, if there is one.
        shortfall: Why the threshold is not certified, or None if it is. "chosen" means that its samples also shaped the
            model, as those of validation do. "model" means that every threshold clearly misses a limit. "samples" means
            that there are too few samples to tell. "threshold" means that a different threshold is certified. "idle"
            means that the threshold would flag no positive, or would flag every negative. "unknown" means that it has
            not been checked. The guarantee does not apply with "weights" that differ within a class, or if several
            labels or pixels of each sample were "pooled".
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
        has_margin: Whether a threshold that is only chosen keeps the margin that the bounds ask for.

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
    has_margin: bool = False

    @property
    def certified(self) -> bool:
        """Whether the samples show, at the confidence level, that the threshold's true rates meet both limits."""
        return self.shortfall is None

    @property
    def precision_low(self) -> float | None:
        """The lower bound on the precision at ``prevalence``. It is None unless both rates have a bound."""
        if self.prevalence is None or self.tpr_low is None or self.fpr_high is None or self.grouped:
            return None
        hits = self.prevalence * self.tpr_low
        return hits / (hits + (1 - self.prevalence) * self.fpr_high)

    @property
    def alarms_high(self) -> float | None:
        """The upper bound on the average number of flagged cases in 1,000, true and false alarms together."""
        if self.prevalence is None or self.fpr_high is None or self.grouped:
            return None
        return 1000 * (self.prevalence + (1 - self.prevalence) * self.fpr_high)

    @property
    def misses_high(self) -> float | None:
        """The upper bound on the average number of missed positives in 1,000 cases."""
        if self.prevalence is None or self.tpr_low is None or self.grouped:
            return None
        return 1000 * self.prevalence * (1 - self.tpr_low)

    def __str__(self) -> str:
        if self.shortfall in _UNMET_CONDITIONS:
            return f"Not certified: {_UNMET_CONDITIONS[self.shortfall]}"
        counts = f"{self.counts[0]:,} positives and {self.counts[1]:,} negatives"
        if self.grouped:
            counts += ", one from each group"
        basis = f"on {self.samples}"
        if self.shortfall == "chosen":
            margin = ", with the margin that the bounds ask for" if self.has_margin else ""
            counts = f" ({counts})" if any(self.counts) else ""
            return f"Chosen {basis}{counts}{margin}. That is no certificate, since they also shaped the model."
        if self.threshold is None and self.chose_model:
            return f"No threshold was chosen {basis} ({counts}). {self._cause()}"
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
        condition = _ON_YOUR_WORD if self.chose_model is None else ""
        if self.shared_by > 1:
            together = f" for all {self.shared_by} labels together"
        else:
            together = ""
        promise = f"With {100 * self.confidence:g}% confidence{together}, the true {bounds}."
        return f"{promise} {self._in_use()}{condition}".rstrip()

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
            cause += ", but the bounds allow another."
        elif self.shortfall == "idle":
            cause = "A threshold that catches no positive, or that spares no negative, would meet the limit in vain."
        else:
            cause = cause_text(self.shortfall == "model", self.needed, self.grouped, self.subgroups > 0)
        return cause


class Attempt(NamedTuple):
    """An attempt to certify: its time in UTC, its verdict, and how many samples it left out as known to the model."""

    time: str
    guarantee: Guarantee
    seen: int


def _rounded_down(bound: float, digits: int) -> str:
    """Bounds are rounded outward, so that what is printed still holds."""
    return f"{math.floor(10**digits * bound + 1e-9) / 10**digits:.{digits}f}"


def _rounded_up(bound: float, digits: int) -> str:
    return f"{math.ceil(10**digits * bound - 1e-9) / 10**digits:.{digits}f}"


def judge(certifier: Certifier | None, threshold: float | None, confidence: float) -> Guarantee:
    """Certify a threshold, or say why not. Samples of unequal weights have no certifier."""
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


def verdict_of(guarantees: Mapping[str, Guarantee]) -> str:
    """Return the one verdict on a threshold, or on those of many labels."""
    first = next(iter(guarantees.values()))
    if UNNAMED in guarantees:
        return str(first)
    labels, where = len(guarantees), f" on {first.samples}" if first.samples else ""
    if first.chose_model:
        chosen = sum(each.threshold is not None for each in guarantees.values())
        return f"Chosen{where}: a threshold for {chosen} of {labels} labels. That is no certificate."
    certified = sum(each.certified for each in guarantees.values())
    if not certified:
        return f"Not certified{where}: none of the {labels} labels has a threshold that is shown to keep its limits."
    together = "all together" if first.shared_by > 1 else "each on its own"
    if first.subgroups:
        together += " and in every subgroup"
    text = f"Certified{where}: {certified} of {labels} labels, {together} with {100 * first.confidence:g}% confidence."
    return text if first.chose_model is False else f"{text} {_ON_YOUR_WORD}"


def standing_of(guarantees: Mapping[str, Guarantee]) -> str:
    """Return "certified", "chosen", "partly certified" or "not certified"."""
    shortfalls = {guarantee.shortfall for guarantee in guarantees.values()}
    if None in shortfalls:
        return "certified" if len(shortfalls) == 1 else "partly certified"
    return "chosen" if "chosen" in shortfalls else "not certified"
