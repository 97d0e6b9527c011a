"""The monitor, against its recursion written out and against known truth."""

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

from lightning_tpauc import monitor
from lightning_tpauc.functional._evidence import log_evidence

LIMITS = {"threshold": 0.5, "min_tpr": 0.9, "max_fpr": 0.2}


def stream(size=3000, change=2000, tpr=0.97, fpr=0.1, seed=0):
    """Scores of 0 and 1, with good rates until the change."""
    random, is_late = np.random.default_rng(seed), np.arange(size) >= change
    target = random.random(size) < 0.3
    chances = np.where(target, np.where(is_late, tpr, 0.97), np.where(is_late, fpr, 0.1))
    return 1.0 * (random.random(size) < chances), 1.0 * target


def test_the_evidence_follows_its_recursion():
    errors, rates = np.random.default_rng(0).choice([0, 0, 0.5, 1], 300), 0.2 + 0.8 / 2 ** np.arange(1, 7)
    wealth, expected = np.zeros(6), []
    for step, error in enumerate(errors, 1):
        wealth = (wealth + 1 / (step * (step + 1))) * (error * rates / 0.2 + (1 - error) * (1 - rates) / 0.8)
        expected.append(wealth.mean() + 1 / (step + 1))
    assert np.allclose(log_evidence(torch.from_numpy(errors), 0.2).exp(), expected)


@pytest.mark.parametrize("limit", [0.2, 0.001])
def test_on_the_limit_the_evidence_has_a_mean_of_one(limit):
    paths = torch.cartesian_prod(*[torch.tensor([0.0, 1.0], dtype=torch.float64)] * 6)
    chances = (paths * limit + (1 - paths) * (1 - limit)).prod(1)
    assert sum(
        chance * log_evidence(path, limit)[-1].exp() for chance, path in zip(chances, paths, strict=True)
    ) == pytest.approx(1)


@pytest.mark.parametrize(("limit", "change"), [("fpr", {"fpr": 0.5}), ("tpr", {"tpr": 0.5})])
def test_it_names_the_limit_and_the_time_and_a_later_look_agrees(limit, change):
    preds, target = stream(**change)
    found = monitor(preds, target, **LIMITS)
    alarm = found.alarm
    assert found.alarms == [alarm] and alarm.limit == limit and abs(alarm.since - 2000) < 60 < alarm.index - 1950 < 400
    assert monitor(preds[: alarm.index], target[: alarm.index], **LIMITS).alarm is None
    assert monitor(preds[: alarm.index + 1], target[: alarm.index + 1], **LIMITS).alarm == alarm
    row = found.to_frame().set_index("limit").loc[limit]
    late = (np.arange(3000) >= alarm.since) & (target == (limit == "tpr"))
    assert row.rate_since == pytest.approx(preds[late].mean()) and f"from about sample {alarm.since:,}" in str(found)


def test_the_risk_is_shared_between_the_limits_and_the_labels():
    preds, target = stream(fpr=0.5)
    evidence = log_evidence(torch.from_numpy(preds[target == 0]), 0.2).exp()

    def at(level):
        return np.flatnonzero(target == 0)[int((evidence >= level).nonzero()[0])]

    assert monitor(preds, target, **LIMITS | {"min_tpr": 0}, confidence=0.5).alarm.index == at(2)
    assert monitor(preds, target, **LIMITS, confidence=0.9).alarm.index == at(20)
    quiet = stream()
    many = [pd.DataFrame({"a": first, "b": second}) for first, second in zip(quiet, (preds, target), strict=True)]
    alarm = monitor(*many, task="multilabel", **LIMITS, confidence=0.999).alarm
    assert (alarm.label, alarm.index) == ("b", at(4000))


def test_a_burst_from_one_group_raises_no_alarm_and_later_rows_change_no_past():
    preds, target = stream()
    preds[1000:1100], target[1000:1100] = 1, 0
    groups = np.where((np.arange(3000) // 100) == 10, -1, np.arange(3000))
    assert monitor(preds, target, **LIMITS).alarm and monitor(preds, target, groups=groups, **LIMITS).alarm is None

    preds, target = stream(6000, fpr=0.7)
    for groups in (np.arange(6000) // 20, np.random.default_rng(0).integers(0, 3000, 6000)):
        alarm = monitor(preds, target, groups=groups, **LIMITS).alarm
        end = alarm.index + 30
        assert alarm.since > 1900 and monitor(preds[:end], target[:end], groups=groups[:end], **LIMITS).alarm == alarm


def test_whole_groups_are_watched_as_their_own_samples():
    preds, target = stream(fpr=0.5)
    rows = np.stack([preds, 0 * preds], 1).ravel(), np.stack([0 * target, target], 1).ravel()
    alone = monitor(preds, target, **LIMITS).alarm
    joined = monitor(*rows, groups=np.arange(6000) // 2, aggregate="max", **LIMITS).alarm
    assert (joined.index, joined.since) == (2 * alone.index + 1, 2 * alone.since + 1)


@pytest.mark.parametrize("followed", [0, 0.1, None])
def test_outcomes_that_depend_on_the_flag_give_no_number(followed):
    preds, target = stream()
    target[(preds == 0) & (np.random.default_rng(1).random(3000) >= (followed or 0))] = np.nan
    kept = ~np.isnan(target) if followed is None else slice(None)
    with pytest.warns(UserWarning, match="neither the TPR nor the FPR can be estimated"):
        found = monitor(preds[kept], target[kept], **LIMITS)
    assert found.alarm is None and found.to_frame().empty and list(found.unwatched) == [""]
    assert not found.plot(Figure().subplots()).lines


def test_outcomes_that_are_missing_at_random_keep_their_places():
    preds, target = stream(fpr=0.6)
    known = np.random.default_rng(1).random(3000) < 0.5
    gaps = pd.Series(target == 1, dtype="boolean").where(known)
    index = monitor(preds[known], target[known], **LIMITS).alarm.index
    assert monitor(preds, gaps, **LIMITS).alarm.index == np.flatnonzero(known)[index]


def test_streams_that_have_hardly_begun():
    assert "no alarm, after 0 positives." in str(monitor([0.1], [0], **LIMITS))
    assert monitor([], [], **LIMITS).alarm is None and monitor([0.1], [0], groups=[1], **LIMITS).alarm is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"min_tpr": 0, "max_fpr": 1}, "nothing to watch"),
        ({"threshold": None}, "must be a number"),
        ({"preds": [0.1, np.nan]}, "NaN"),
        ({"preds": [[0, 1], [1, 0]]}, 'task="multilabel"'),
        ({"target": ["yes", "no"]}, "array of numbers"),
        ({"target": [1]}, "same shape"),
    ],
)
def test_mistakes_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        monitor(**{"preds": [0.1, 0.9], "target": [0, 1]} | LIMITS | changes)


def test_cases_that_still_wait_for_their_outcome_hide_no_alarm():
    random = np.random.default_rng(1)
    target = 1.0 * (random.random(2000) < 0.2)
    preds = random.normal(size=2000) + 3 * target + 3 * (np.arange(2000) >= 1000)
    options = {"threshold": 1.5, "min_tpr": 0.8, "max_fpr": 0.2}
    earlier = monitor(preds[:1700], target[:1700], **options).alarm
    target[1700:] = np.nan
    assert earlier is not None and monitor(preds, target, **options).alarm == earlier
    with pytest.warns(UserWarning, match="Most rows are left out"):
        monitor(preds, target, groups=np.arange(2000) % 2, **options)
