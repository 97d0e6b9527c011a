"""An evaluation in plain words. The commands, the report and notebooks all say the same."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from typing import Any

import torch
from torch import Tensor

from lightning_tpauc.evaluation._findings import Findings
from lightning_tpauc.evaluation._scores import Rates
from lightning_tpauc.functional._operating_point import flagged
from lightning_tpauc.functional._rates import Rate, Screening
from lightning_tpauc.functional._region import Region


def printable(text: object) -> str:
    """Replace control characters, which a terminal would obey and a font cannot draw."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def region_text(region: Region) -> str:
    """Describe the region, without a limit that rules nothing out."""
    fpr = f"FPR from {region.min_fpr:g} to {region.max_fpr:g}" if region.min_fpr else f"FPR <= {region.max_fpr:g}"
    limits = [f"TPR >= {region.min_tpr:g}"] * region.binds[0] + [fpr] * (region.binds[1] or region.min_fpr > 0)
    return " and ".join(limits) or "any TPR and FPR"


def rate_text(rate: Rate, digits: int = 3) -> str:
    """Give an estimate with its interval."""
    return "not defined" if math.isnan(rate.value) else "{:.{d}f} ({:.{d}f} to {:.{d}f})".format(*rate, d=digits)


def threshold_text(threshold: float, scores: Tensor) -> str:
    """Round a threshold to the fewest digits, from four on, at which it flags the same ones of these scores."""
    if isinstance(threshold, int) or not math.isfinite(threshold) or not scores.is_floating_point():
        return str(threshold)
    if not len(scores):
        return f"{threshold:.4g}"
    called = flagged(scores, threshold)
    edges = torch.stack(
        [reduce(side) for reduce, side in ((torch.max, scores[~called]), (torch.min, scores[called])) if len(side)]
    )
    for digits in range(4, 17):
        for rounding in (ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING):
            short = float(Context(digits, rounding).create_decimal(Decimal(threshold)))
            # Also as torch and NumPy compare, which is after rounding the threshold to the scores' type.
            if all(flags.equal(flagged(edges, threshold)) for flags in (flagged(edges, short), edges >= short)):
                return repr(short).removesuffix(".0")
    return repr(threshold)


def rule_text(result: Findings, threshold: float) -> str:
    """Give a threshold as the rule that it stands for."""
    return f"score >= {threshold_text(threshold, result.scores.counted.scores)}"


def _gives(result: Findings, rates: Rates) -> str:
    shown = f"TPR {rate_text(rates.tpr)}, FPR {rate_text(rates.fpr)}, precision {rate_text(rates.precision)}"
    return f"{rule_text(result, rates.threshold)} gives {shown}"


def _in_words(result: Findings, rates: Rates) -> str:
    words = "flag a sample if its score, just as the model gives it, reaches that number."
    if 0 not in result.counts:
        words += (
            f" On {result.sample_name}, that flags {rates.tpr.value:.1%} of the positives (TPR) and "
            f"{rates.fpr.value:.1%} of the negatives (FPR)."
        )
    return f"{words} Brackets hold {100 * result.confidence:g}% confidence intervals."


def counts_text(result: Findings) -> str:
    """Say what was evaluated."""
    if result.samples.weights is None:
        text = "{:,} positives and {:,} negatives".format(*result.counts)
    else:
        text = "positives of weight {:,.6g} and negatives of weight {:,.6g}".format(*result.counts)
    return text + (f", each a group with the {result.aggregate} of its scores" if result.aggregate else "")


def meets_limits(result: Findings) -> bool:
    """Say whether the threshold in use meets both limits on these samples."""
    rates, region = result.rates, result.region
    return rates is not None and rates.tpr.value >= region.min_tpr - 1e-12 and rates.fpr.value <= region.max_fpr + 1e-12


def verdict(result: Findings) -> str:
    """Say in one sentence whether the region is met."""
    goal, where = region_text(result.region), result.sample_name
    in_each = " in every subgroup" if result.guarantee.subgroups else ""
    if result.guarantee.certified:
        caveat = " They also chose the model, so that is only approximate." if result.chose_model else ""
        return f"The threshold meets {goal}{in_each}, and {where} certify it.{caveat}"
    if meets_limits(result) and result.rates and (result.rates.tpr.value == 0 or result.rates.fpr.value == 1):
        how = "catching no positive" if result.rates.tpr.value == 0 else "flagging every negative"
        return f"The threshold meets {goal} on {where} only by {how}, so it is of no use."
    if meets_limits(result):
        return f"The threshold meets {goal} on {where}, but that is not certified for new data{in_each}."
    if result.rates is not None:
        return f"The threshold does not meet {goal} on {where}."
    if 0 in result.counts or result.operating_point is None:
        return f"No threshold meets {goal} on {where}."
    return f"The model can meet {goal} on {where}, but it has no threshold to deploy."


def threshold_name(result: Findings) -> str:
    """Say which threshold is in use."""
    if result.deployed is not None and result.deployed.samples:
        return "The validation's threshold"
    if result.threshold is not None:
        return "Given threshold"
    return "Certified threshold" if result.guarantee.certified else "Safest threshold"


def threshold_facts(result: Findings) -> dict[str, str]:
    """Describe the threshold in use and its guarantee. No other is offered for use unless it is certified."""
    rates, name, stored = result.rates, threshold_name(result), result.deployed
    if rates is not None:
        facts = {name: _gives(result, rates), "In words": _in_words(result, rates)}
    elif stored is not None:
        facts = {name: "training found none for this region"}
    else:
        facts = {name: "no threshold meets both limits"}
    facts["Guarantee"] = str(result.guarantee)
    if stored is not None and stored.shortfall != "unknown" and stored != result.guarantee:
        outcome = "the threshold was certified" if stored.certified else "the threshold was not certified"
        if stored.chose_model:
            outcome += ". Those samples also chose the model."
        facts[f"In training, on {stored.samples}"] = str(stored) if rates is None else outcome
    if result.certified and not result.guarantee.certified and result.judge(result.certified.threshold).certified:
        facts["Certified threshold"] = _gives(result, result.rates_at(result.certified.threshold))
    if result.at_prevalence is not None:
        name, text = prevalence_fact(result.at_prevalence)
        facts[name] = text
    return facts


def prevalence_fact(screening: Screening) -> tuple[str, str]:
    """Return the name and the text of what a threshold does at a prevalence."""
    alarms = rate_text(screening.alarms_per_thousand, 1)
    text = f"precision {rate_text(screening.precision)}, and {alarms} alarms in 1,000 cases"
    return f"At a prevalence of {100 * screening.prevalence:.6g}%", text


def curve_facts(result: Findings) -> dict[str, str]:
    """Describe the curve, whatever the threshold."""
    region = result.region
    facts: dict[str, str] = {}
    if region.shortage(*result.counts):
        return facts
    if (gap := result.tpauc - result.signed) > 0 and result.operating_point is None:
        facts["Distance to the region"] = f"the curve misses the region by {gap:.3f} in both rates"
    if region.binds[1]:
        facts[f"In hindsight, the highest TPR with FPR <= {region.max_fpr:g}"] = rate_text(result.tpr_at_fpr())
    if region.binds[0]:
        facts[f"In hindsight, the lowest FPR with TPR >= {region.min_tpr:g}"] = rate_text(result.fpr_at_tpr())
    smallest = result.p_chance * (len(result.scores.estimate.draws) + 1) < 1.5
    chance = f"p {'<=' if smallest else '='} {result.p_chance:.2g}"
    chance += ". A small p means that the model beats guessing in the region."
    return facts | {"AUC of the whole curve": rate_text(result.auc), "Test against guessing": chance}


def value_text(result: Any) -> str:
    """Give the TPAUC of one label, or the mean of many, with its interval."""
    return f"{result.tpauc:.4f} ({100 * result.confidence:g}% interval {result.low:.4f} to {result.high:.4f})"
