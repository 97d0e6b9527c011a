"""An evaluation as tables: of text, of HTML, and as a DataFrame."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from lightning_tpauc.evaluation._findings import Findings
from lightning_tpauc.evaluation._scores import Rates
from lightning_tpauc.evaluation._subgroups import QUANTITIES
from lightning_tpauc.evaluation._words import (
    counts_text,
    curve_facts,
    printable,
    rate_text,
    threshold_facts,
    value_text,
    verdict,
)
from lightning_tpauc.functional._rates import Rate
from lightning_tpauc.functional._significance import Difference

if TYPE_CHECKING:
    import pandas as pd

TextTable = tuple[list[str], list[list[str]]]  # the header and the rows


def _difference_text(test: Difference) -> str:
    if math.isnan(test.p_value):
        return "not defined"
    return f"{test.difference:+.3f} ({test.low:+.3f} to {test.high:+.3f}), p = {test.p_holm:.2g}"


def subgroup_tables(result: Findings) -> dict[str, TextTable]:
    """Return the subgroups' values, and their differences, each under its caption."""
    names, found = ["TPAUC", "TPR", "FPR"] if result.rates else ["TPAUC"], result.subgroups
    values = [
        [printable(each.name), f"{each.positives:,.12g}", f"{each.negatives:,.12g}"]
        + [rate_text(rate) for rate in (each.tpauc, *(each.rates[1:3] if each.rates else ()))]
        for each in found
    ]
    differences = [
        [printable(each.name), *(_difference_text(each.differences[name.lower()]) for name in names)]
        for each in found[: 1 if len(found) == 2 else None]
    ]
    shared = ", all at the same threshold" * (result.rates is not None)
    tables = {f"Subgroups{shared}": (["subgroup", "positives", "negatives", *names], values)} if found else {}
    if len(found) == 2:
        differences[0][0] += f" minus {printable(found[1].name)}"
        tables["The difference between the subgroups"] = (["subgroups", *names], differences)
    elif len(found) > 2:
        tables["Each subgroup minus all other samples (p is corrected for the number of subgroups)"] = (
            ["subgroup", *names],
            differences,
        )
    return tables


def subgroup_cautions(result: Findings) -> list[str]:
    """Return each caution once, with the subgroups that it is for."""
    names: dict[str, list[str]] = {}
    for each in result.subgroups:
        for caution in each.cautions:
            names.setdefault(caution, []).append(printable(each.name))
    return [f"{', '.join(members)}: {caution}" for caution, members in names.items()]


def facts_html(facts: Mapping[str, object]) -> str:
    """Return a table of names and values, all of which stay text."""
    rows = (
        f'<tr><th scope="row">{escape(name)}</th><td>{escape(str(value))}</td></tr>' for name, value in facts.items()
    )
    return f'<table class="facts">{"".join(rows)}</table>'


def table_html(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table with a header, all of whose cells stay text."""

    def line(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f'<table class="grid"><caption>{escape(caption)}</caption><thead>{line(header, "th")}</thead>{body}</table>'


def results_html(result: Findings) -> str:
    """Return what a notebook shows."""
    facts = (
        {"Samples": counts_text(result), "TPAUC": value_text(result)} | threshold_facts(result) | curve_facts(result)
    )
    tables = [facts_html(facts), *(table_html(caption, *table) for caption, table in subgroup_tables(result).items())]
    notes = [f"<p>{escape(caution)}</p>" for caution in result.cautions + subgroup_cautions(result)]
    return notebook_html(verdict(result), tables + notes)


def notebook_html(answer: str, parts: Sequence[str]) -> str:
    """Return a sentence and some pieces of HTML as one output of a notebook."""
    style = "<style>.tpauc :is(th, td, caption) { text-align: left; caption-side: top; padding: 2px 8px; }</style>"
    # The last two classes keep Jupyter from reading a name between dollar signs as mathematics.
    return (
        f'<div class="tpauc tex2jax_ignore mathjax_ignore">{style}<p><b>{escape(answer)}</b></p>{"".join(parts)}</div>'
    )


def _columns(name: str, rate: Rate) -> dict[str, float]:
    return {name: rate.value, f"{name}_low": rate.low, f"{name}_high": rate.high}


def rate_columns(rates: Rates | None) -> dict[str, float]:
    """Return a threshold, its rates and the ends of their intervals, by name."""
    columns = {"threshold": rates.threshold if rates else math.nan}
    for name in ("tpr", "fpr", "precision"):
        columns |= _columns(name, getattr(rates, name, Rate(math.nan, math.nan, math.nan)))
    return columns


def results_frame(result: Findings) -> "pd.DataFrame":
    """Return a row named "all", and one for each subgroup."""
    import pandas as pd

    def row(name: str, counts: Sequence[float], value: Rate, rates: Rates | None, notes: list[str]) -> dict[str, Any]:
        sizes = {"subgroup": name, "positives": counts[0], "negatives": counts[1]}
        return sizes | _columns("tpauc", value) | rate_columns(rates) | {"cautions": " ".join(notes)}

    value = Rate(math.nan, math.nan, math.nan) if result.shortage else Rate(result.tpauc, result.low, result.high)
    rows = [row("all", result.counts, value, result.rates, result.cautions)]
    for each in result.subgroups:
        rows.append(row(each.name, (each.positives, each.negatives), each.tpauc, each.rates, each.cautions))
        for name in QUANTITIES:
            test = each.differences[name]
            rows[-1] |= _columns(f"{name}_difference", Rate(*test[:3]))
            rows[-1] |= {f"{name}_p_value": test.p_value, f"{name}_p_holm": test.p_holm}
    return pd.DataFrame(rows)


def comparison_table(pairs: Mapping[tuple[str, str], Difference]) -> TextTable:
    """Return the paired comparisons of several models."""
    rows = [
        [f"{printable(a)} minus {printable(b)}", f"{pair.difference:+.4f} ({pair.low:+.4f} to {pair.high:+.4f})"]
        + [f"{pair.p_value:.3g}", f"{pair.p_holm:.3g}"]
        for (a, b), pair in pairs.items()
    ]
    return ["models", "difference in TPAUC", "p", "p, corrected (Holm)"], rows
