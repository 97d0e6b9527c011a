"""The evaluation of many labels in words and tables, with the worst label first."""

import math
from html import escape
from typing import TYPE_CHECKING

from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._label_findings import LabelFindings
from lightning_tpauc.evaluation._tables import TextTable, facts_html, notebook_html, results_frame, table_html
from lightning_tpauc.evaluation._words import printable, rate_text, region_text, threshold_text, value_text
from lightning_tpauc.functional._rates import Rate

if TYPE_CHECKING:
    import pandas as pd

_MOST_NAMED = 8
_SHORTFALLS = {
    None: "yes",
    "model": "no: model too weak",
    "samples": "no: too few samples",
    "threshold": "no, but another is",
}


def listed(names: list[str]) -> str:
    """Name some labels, and count the rest."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(printable, names[:_MOST_NAMED])) + more


def worst_first(result: LabelFindings) -> dict[str, Evaluation]:
    """Return the labels in rising order of their values. Those that have none come last."""
    return dict(sorted(result.labels.items(), key=lambda item: (1, 0.0) if item[1].shortage else (0, item[1].signed)))


def labels_verdict(result: LabelFindings) -> str:
    """Say in one sentence for how many labels the limits are certified."""
    certified = sum(each.guarantee.certified for each in result.labels.values())
    where = result.sample_name
    text = f"On {where}, {certified} of {len(result.labels)} labels have a certified threshold"
    return text + (", but those samples also chose the model." if certified and result.chose_model else ".")


def labels_facts(result: LabelFindings) -> dict[str, str]:
    """Describe the mean, and what the guarantees mean together."""
    regions, first = result.regions, next(iter(result.labels.values()))
    facts = {"Region": region_text(regions.first) if regions.are_alike else "each label has its own"}
    labels = len(result.labels) - len(result.left_out)
    size = f"{len(result.row_units.unique()):,} groups" if result.aggregate else f"{len(result.measured):,} samples"
    facts["Mean over"] = f"{labels} {'label' if labels == 1 else 'labels'}, on {size}"
    if result.left_out:
        facts["Left out of the mean"] = listed(result.left_out)
    level = f"{100 * result.confidence:g}% confidence"
    if first.scores.certifier is None:
        facts["Guarantees"] = str(first.guarantee)
    elif first.scores.shared_by > 1:
        facts["Guarantees"] = f"They all hold together, with {level}."
    else:
        facts["Guarantees"] = f"Each holds on its own, with {level}. `joint_guarantee` makes them hold together."
    if first.scores.certifier is not None and first.scores.certified_by is not None:
        facts["Guarantees"] += " They are for every subgroup."
    return facts


def _cells(each: Evaluation) -> list[str]:
    value = "too few samples" if each.shortage else rate_text(Rate(each.tpauc, each.low, each.high))
    rates, threshold = each.rates, ["none", "", ""]
    if rates is not None:
        threshold = [threshold_text(rates.threshold, each.scores.counted.scores)]
        threshold += ["" if math.isnan(rate.value) else f"{rate.value:.3f}" for rate in (rates.tpr, rates.fpr)]
    certified = _SHORTFALLS.get(each.guarantee.shortfall, "no")
    if each.guarantee.blocking_subgroup is not None:
        certified += f" (subgroup {printable(each.guarantee.blocking_subgroup)})"
    return [*(f"{count:,.12g}" for count in each.counts), value, *threshold, certified]


def labels_table(result: LabelFindings) -> TextTable:
    """Return a row for each label."""
    header = ["label", "positives", "negatives", "TPAUC", "threshold", "TPR", "FPR", "certified"]
    rows = [[printable(name), *_cells(each)] for name, each in worst_first(result).items()]
    if not result.regions.are_alike:
        header.append("region")
        for row, each in zip(rows, worst_first(result).values(), strict=True):
            row.append(region_text(each.region))
    return header, rows


def labels_cautions(result: LabelFindings) -> list[str]:
    """Return each kind of caution once, with the labels that it is for."""
    labels = result.labels.items()
    found = [f"{printable(name)}: {oddity}" for name, each in labels for oddity in each.scores.oddities]
    if found[_MOST_NAMED:]:
        found[_MOST_NAMED:] = [f"There are {len(found) - _MOST_NAMED} more such cautions, in the labels' own results."]
    if rare := [name for name, each in labels if each.shortage]:
        found.append(f"Too rare for the region, and so left out of the mean: {listed(rare)}.")
    if unsure := [name for name, each in labels if not each.shortage and each.scores.estimate.cautions]:
        found.append(
            f"The intervals of {listed(unsure)} may be too narrow or too wide. They need about 100 positives, and a "
            "value that is not near 0 or 1."
        )
    return found


def labels_frame(result: LabelFindings) -> "pd.DataFrame":
    """Return a row for each label, followed by any of its subgroups."""
    import pandas as pd

    frames = []
    for name, each in result.labels.items():
        frame = results_frame(each)
        frame.insert(0, "label", name)
        is_whole = frame.index == 0
        certified, in_mean = is_whole & each.guarantee.certified, is_whole & (name not in result.left_out)
        frames.append(frame.assign(certified=certified, in_mean=in_mean))
    return pd.concat(frames, ignore_index=True)


def labels_html(result: LabelFindings) -> str:
    """Return what a notebook shows."""
    parts = [facts_html({"Mean TPAUC": value_text(result)} | labels_facts(result))]
    parts.append(table_html("Labels, worst first", *labels_table(result)))
    parts += [f"<p>{escape(caution)}</p>" for caution in labels_cautions(result)]
    return notebook_html(labels_verdict(result), parts)
