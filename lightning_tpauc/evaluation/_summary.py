"""What an evaluation has to say. The terminal, the page, a notebook and the JSON all show this one summary."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING

from lightning_tpauc._types import State
from lightning_tpauc.evaluation._findings import Findings
from lightning_tpauc.evaluation._guarantee import Guarantee, standing_of, verdict_of
from lightning_tpauc.evaluation._scores import Rates
from lightning_tpauc.evaluation._subgroups import QUANTITIES
from lightning_tpauc.evaluation._words import printable, rate_text, region_text, rule_text
from lightning_tpauc.functional._labels import UNNAMED
from lightning_tpauc.functional._rates import Difference, Rate

if TYPE_CHECKING:
    import pandas as pd
    from jinja2 import Environment

TextTable = tuple[list[str], list[list[str]]]  # the header and the rows
Facts = dict[str, str]  # sentences by their headings

_UNDEFINED = Rate(math.nan, math.nan, math.nan)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader

    return Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True)


def rendered(template: str, **values: object) -> str:
    """Return a template's HTML, in which all values stay text."""
    return _templates().get_template(template).render(values).lstrip()


def _difference_text(test: Difference) -> str:
    if math.isnan(test.p_value):
        return "not defined"
    return f"{test.difference:+.3f} ({test.low:+.3f} to {test.high:+.3f}), p = {test.p_holm:.2g}"


class Summary:
    """One label's results in words, in tables and in numbers. Each part is worked out when it is read.

    Attributes:
        labels: With many labels, the summary of each by its printable name, worst first.
    """

    value_name = "TPAUC"
    picture = "The ROC curve with its band, the region and the threshold"
    key = (
        "TPR is the share of positives that are flagged, and FPR is the share of negatives that are flagged. Precision "
        "is the share of flagged samples that are positive. The region is the part of the plot that meets your limits, "
        "and the TPAUC is the share of the region that lies under the curve. Brackets hold confidence intervals."
    )
    labels: Mapping[str, "Summary"] = {}

    def __init__(self, result: Findings) -> None:
        self.result = result

    @property
    def value(self) -> str:
        """The TPAUC with its interval."""
        result = self.result
        return f"{result.tpauc:.4f} ({100 * result.confidence:g}% interval {result.low:.4f} to {result.high:.4f})"

    @property
    def meets_limits(self) -> bool:
        """Whether the threshold in use does so on these very samples."""
        rates, region = self.result.rates, self.result.region
        if rates is None:
            return False
        return rates.tpr.value >= region.min_tpr - 1e-12 and rates.fpr.value <= region.max_fpr + 1e-12

    @property
    def guarantees(self) -> dict[str, Guarantee]:
        """The verdict on each label's threshold. For a run's, that is the one which the run holds."""
        return {UNNAMED: self.result.verdict}

    @property
    def verdict(self) -> str:
        """The one verdict, in words."""
        return verdict_of(self.guarantees)

    @property
    def standing(self) -> str:
        """The same in one word."""
        return standing_of(self.guarantees)

    @property
    def basis(self) -> Facts:
        """What was evaluated."""
        result = self.result
        if result.samples.weights is None:
            samples = "{:,} positives and {:,} negatives".format(*result.counts)
        else:
            samples = "positives of weight {:,.6g} and negatives of weight {:,.6g}".format(*result.counts)
        if result.aggregate:
            samples += f", each a group with the {result.aggregate} of its scores"
        if result.seen:
            samples += f", without {result.seen:,} samples that shaped the model"
        return {"Region": region_text(result.region), "Samples": samples}

    def _gives(self, rates: Rates) -> str:
        shown = f"TPR {rate_text(rates.tpr)}, FPR {rate_text(rates.fpr)}, precision {rate_text(rates.precision)}"
        return f"{rule_text(rates.threshold)} gives {shown}"

    def _threshold(self) -> Facts:
        rates = self.result.rates
        if rates is not None:
            return {"Threshold": self._gives(rates)}
        if self.result.deployed is not None:
            return {"Threshold": "the run has none for these limits"}
        return {"Threshold": "none meets the limits"}

    @property
    def at_prevalence(self) -> Facts:
        """What the threshold does at the prevalence, if one was given."""
        screening = self.result.at_prevalence
        if screening is None:
            return {}
        alarms = rate_text(screening.alarms_per_thousand, 1)
        text = f"precision {rate_text(screening.precision)}, and {alarms} alarms in 1,000 cases"
        return {f"At a prevalence of {100 * screening.prevalence:.6g}%": text}

    @property
    def facts(self) -> Facts:
        """What the threshold in use does. No other is offered, unless the bounds allow it."""
        result, facts = self.result, self._threshold()
        if result.rates is not None and not self.meets_limits:
            facts["Threshold"] += ", which misses the limits here"
        if result.guarantee.shortfall == "threshold" and result.certified:
            facts["Within the bounds"] = self._gives(result.rates_at(result.certified.threshold))
        return facts | self.at_prevalence

    def block(self, title: str) -> str:
        """Return the TPAUC, the threshold with its rates, and the one verdict, as a terminal shows them."""
        lines = [f"{title} {self.value}", "Region: {Region}, on {Samples}".format_map(self.basis)]
        return "\n  ".join([*lines, *(f"{name}: {fact}" for name, fact in self.facts.items()), self.verdict])

    @property
    def curve(self) -> Facts:
        """What the curve shows, whatever the threshold."""
        result, region = self.result, self.result.region
        facts: Facts = {}
        if result.shortage:
            return facts
        gap = result.tpauc - result.signed
        if gap > 0 and result.operating_point is None:
            facts["Distance to the region"] = f"the curve misses the region by {gap:.3f} in both rates"
        if region.binds[1]:
            facts[f"In hindsight, the highest TPR with FPR <= {region.max_fpr:g}"] = rate_text(result.tpr_at_fpr())
        if region.binds[0]:
            facts[f"In hindsight, the lowest FPR with TPR >= {region.min_tpr:g}"] = rate_text(result.fpr_at_tpr())
        is_smallest = result.p_chance * (len(result.scores.estimate.draws) + 1) < 1.5
        chance = f"p {'<=' if is_smallest else '='} {result.p_chance:.2g}"
        chance += ". A small p means that the model beats guessing in the region."
        return facts | {"AUC of the whole curve": rate_text(result.auc), "Test against guessing": chance}

    @property
    def confusion(self) -> dict[str, TextTable]:
        """The confusion matrix under its caption, if there is a threshold."""
        if self.result.rates is None:
            return {}
        cells = [f"{count:,.12g}" for count in self.result.rates[4:]]
        rows = [["positives", *cells[:2]], ["negatives", *cells[2:]]]
        return {"Confusion matrix": (["", "flagged", "not flagged"], rows)}

    @property
    def tables(self) -> dict[str, TextTable]:
        """The subgroups' values, and their differences, each under its caption."""
        subgroups, names, caption = self.result.subgroups, ["TPAUC"], "Subgroups"
        if not subgroups:
            return {}
        if self.result.rates:
            names, caption = ["TPAUC", "TPR", "FPR"], "Subgroups, all at the same threshold"
        values, differences = [], []
        for each in subgroups:
            rates = [each.tpauc, *(each.rates or ())[1:3]]
            values.append([printable(each.name), f"{each.positives:,.12g}", f"{each.negatives:,.12g}"])
            values[-1] += map(rate_text, rates)
            tests = [each.differences[name.lower()] for name in names]
            differences.append([printable(each.name), *map(_difference_text, tests)])
        tables = {caption: (["subgroup", "positives", "negatives", *names], values)}
        if len(subgroups) == 2:
            differences[0][0] += f" minus {printable(subgroups[1].name)}"
            tables["The difference between the subgroups"] = (["subgroups", *names], differences[:1])
        elif len(subgroups) > 2:
            caption = "Each subgroup minus all other samples (p is corrected for the number of subgroups)"
            tables[caption] = (["subgroup", *names], differences)
        return tables

    @property
    def notes(self) -> list[str]:
        """What stands under the tables: each caution once, with the subgroups that it is for."""
        names: dict[str, list[str]] = {}
        for each in self.result.subgroups:
            for caution in each.cautions:
                names.setdefault(caution, []).append(printable(each.name))
        return [f"{', '.join(members)}: {caution}" for caution, members in names.items()]

    @property
    def cautions(self) -> list[str]:
        """All that looks wrong. The ``oddities`` come first."""
        return self.result.cautions

    @property
    def oddities(self) -> list[str]:
        """What looks wrong with the scores themselves."""
        return self.result.scores.oddities

    @property
    def counts(self) -> dict[str, float]:
        """The positives and the negatives, and how many of each the region holds."""
        positives, negatives = self.result.counts
        hard_positives, first, last = self.result.region.counts(positives, negatives)
        counts = {"positives": positives, "negatives": negatives}
        return counts | {"positives_in_region": hard_positives, "negatives_in_region": last - first}

    @property
    def numbers(self) -> State:
        """The results for a program."""
        result = self.result
        if result.shortage:
            return {"tpauc": None, **self.counts, "warnings": self.cautions}
        guarantee = asdict(result.guarantee) | {"text": str(result.guarantee)}
        for name in ("certified", "precision_low", "alarms_high", "misses_high"):
            guarantee[name] = getattr(result.guarantee, name)
        numbers: State = {"tpauc": result.tpauc, "low": result.low, "high": result.high, **self.counts}
        numbers |= {
            "tpauc_signed": result.signed,
            "guarantee": guarantee,
            "seen": result.seen,
            "versus": {},
            "warnings": self.cautions,
        }
        numbers |= {"standing": self.standing, "verdict": self.verdict, "aggregate": result.aggregate}
        numbers |= {"min_tpr": result.region.min_tpr, "max_fpr": result.region.max_fpr}
        numbers |= {"tpr_at_fpr": result.tpr_at_fpr(), "fpr_at_tpr": result.fpr_at_tpr()}
        for name in ("operating_point", "certified", "rates", "at_prevalence", "auc", "p_chance", "subgroups"):
            numbers[name] = getattr(result, name)
        return numbers


def _columns(name: str, rate: Rate) -> dict[str, float]:
    return {name: rate.value, f"{name}_low": rate.low, f"{name}_high": rate.high}


def rate_columns(rates: Rates | None) -> dict[str, float]:
    """Return a threshold, its rates and the ends of their intervals, by name."""
    columns = {"threshold": getattr(rates, "threshold", math.nan)}
    for name in ("tpr", "fpr", "precision"):
        columns |= _columns(name, getattr(rates, name, _UNDEFINED))
    return columns


def results_frame(result: Findings) -> "pd.DataFrame":
    """Return a row named "all", and one for each subgroup."""
    import pandas as pd

    def row(name: str, counts: Sequence[float], value: Rate, rates: Rates | None, notes: list[str]) -> State:
        sizes = {"subgroup": name, "positives": counts[0], "negatives": counts[1]}
        return sizes | _columns("tpauc", value) | rate_columns(rates) | {"cautions": " ".join(notes)}

    if result.shortage:
        value = _UNDEFINED
    else:
        value = Rate(result.tpauc, result.low, result.high)
    rows = [row("all", result.counts, value, result.rates, result.cautions)]
    for each in result.subgroups:
        rows.append(row(each.name, (each.positives, each.negatives), each.tpauc, each.rates, each.cautions))
        for name in QUANTITIES:
            test = each.differences[name]
            rows[-1] |= _columns(f"{name}_difference", Rate(*test[:3]))
            rows[-1] |= {f"{name}_p_value": test.p_value, f"{name}_p_holm": test.p_holm}
    return pd.DataFrame(rows)
