"""Comparing new inputs with those of training, before any outcome is known."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from lightning_tpauc.data.inputs._base import Reading, Tracked
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.functional._labels import column_name
from lightning_tpauc.functional._rates import exact_bounds
from lightning_tpauc.serving._decision import Decision
from lightning_tpauc.serving._predictor import Predictor

FEWEST_INPUTS = 5  # of which no share can be significant
_RISK = 0.02  # of a false finding, over all shares together
_ODDS = 1.6  # the factor between the odds of a flag that matters
_SCORES = 0.2  # the difference in the share below a score that matters
_MOST_NAMED = 10


def _of_flags(decision: Decision, scores: np.ndarray, prevalence: float | None) -> list[Tracked]:
    if decision.usual is None or decision.threshold is None:
        return []
    usual, now = decision.usual.reaching(decision.threshold, prevalence), float((scores >= decision.threshold).mean())
    factor = _ODDS if now > usual else 1 / _ODDS
    matters = abs(factor * usual / (factor * usual + 1 - usual) - usual)
    return [Tracked("are flagged", usual, now, decision.usual.rows, max(matters, 1e-9))]


def _of_scores(decision: Decision, scores: np.ndarray, prevalence: float | None) -> Iterator[Tracked]:
    if decision.usual is not None:
        for edge in decision.usual.edges[:: max(1, len(decision.usual.edges) // 10)]:
            usual, now = decision.usual.reaching(edge, prevalence), float((scores >= edge).mean())
            yield Tracked(f"score at least {edge:.3g}", usual, now, decision.usual.rows, _SCORES)


def _independent(predictor: Predictor, reading: Reading, rows: int) -> tuple[float, float]:
    """Return what a row of training is worth in independent samples, and what the new rows are."""
    worth = min((each.usual.units / each.usual.rows for each in predictor.decisions.values() if each.usual), default=1)
    with suppress(ValueError):  # new rows need not name their groups
        groups = reading.groups() if predictor.grouped else None
        if groups is not None:
            return worth, len(set(groups))
    return worth, rows * worth


def _size_of_change(share: Tracked) -> float:
    """Return how many times a change is as large as matters."""
    return abs(share.now - share.usual) / share.matters


def _has_changed(share: Tracked, worth: float, size: float, risk: float) -> bool:
    """Say whether a change is both large enough to matter and significant."""
    if _size_of_change(share) < 1 or not share.rows:
        return False
    usual, now = exact_bounds(share.usual, share.rows * worth, risk), exact_bounds(share.now, size * share.part, risk)
    return bool(usual[1] < now[0] or now[1] < usual[0])


def drift(
    predictor: Predictor, reading: Reading, scores: np.ndarray, prevalences: dict[str, float | None]
) -> pd.DataFrame:
    """Do what ``Run.drift`` describes. The ``scores`` have a column for each label."""
    if not len(scores):
        raise ValueError("There are no inputs to compare with those of training.")
    tracked, columns = [], reading.tracked()
    for (label, decision), own in zip(predictor.decisions.items(), scores.T, strict=True):
        tracked.append((column_name("flagged", label), _of_flags(decision, own, prevalences[label])))
        if not isinstance(predictor.inputs, TableInputs):  # whose features are no columns
            layout = getattr(getattr(predictor.inputs, "table", None), "layout", {})
            name = " + ".join(layout.get("texts", ["inputs"]))
            columns[name] = [*columns.get(name, ()), *_of_scores(decision, own, prevalences[label])]
    tracked += columns.items()
    sizes = _independent(predictor, reading, len(scores))
    risk, rows = _RISK / 2 / max(sum(len(shares) for _, shares in tracked), 1), []
    for _, shares in tracked:
        if not shares:
            rows.append([False, "the run holds nothing to compare with", np.nan, np.nan])
            continue
        # The first change is named, since gaps come before what follows from them.
        changed = next((share for share in shares if _has_changed(share, *sizes, risk)), None)
        shown = changed or max(shares, key=_size_of_change)
        rows.append([changed is not None, shown.what, shown.usual, shown.now])
    return pd.DataFrame(
        rows, pd.Index([name for name, _ in tracked], name="column"), ["changed", "what", "usual", "now"]
    )


def drift_sentences(found: pd.DataFrame) -> list[str]:
    """Return one for each change."""
    changes = found[found.changed]
    sentences = [
        f"{printable(name)}: {now:.1%} {printable(what)}, where {usual:.1%} is usual."
        for name, _, what, usual, now in changes[:_MOST_NAMED].itertuples()
    ]
    if len(changes) > _MOST_NAMED:
        sentences.append(f"{len(changes) - _MOST_NAMED:,} more columns have changed.")
    return sentences
