"""The monitor, against its recursion written out and against known truth."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from lightning_tpauc import monitor
from lightning_tpauc.functional._evidence import Bets, gains_of
from tests.support.program import exits, run

LIMITS = {"threshold": 0.5, "min_tpr": 0.9, "max_fpr": 0.2}


def stream(size=3000, change=2000, tpr=0.97, fpr=0.1, seed=0):
    """Scores of 0 and 1, with good rates until the change."""
    random, is_late = np.random.default_rng(seed), np.arange(size) >= change
    target = random.random(size) < 0.3
    chances = np.where(target, np.where(is_late, tpr, 0.97), np.where(is_late, fpr, 0.1))
    return 1.0 * (random.random(size) < chances), 1.0 * target


def recursion(preds, target):
    """The evidence against the FPR's limit after each case."""
    wealth, rates, evidence = np.zeros(6), 0.2 + 0.8 / 2 ** np.arange(1, 7), []
    for step, (error, positive) in enumerate(zip(preds, target, strict=True), 1):
        ratio = 1 if positive else error * rates / 0.2 + (1 - error) * (1 - rates) / 0.8
        wealth = (wealth + 1 / (step * (step + 1))) * ratio
        evidence.append(wealth.mean() + 1 / (step + 1))
    return np.array(evidence)


def test_the_evidence_follows_its_recursion():
    preds, target = stream(300, 200, fpr=0.4)
    found = monitor(preds, target, **LIMITS).to_frame().set_index("limit").log10_evidence.fpr
    assert 10**found == pytest.approx(recursion(preds, target)[-1])


@pytest.mark.parametrize(("limit", "audit_rate"), itertools.product(["tpr", "fpr"], [1, 0.1]))
def test_on_the_limit_the_evidence_has_a_mean_of_one(limit, audit_rate):
    kinds = []  # a flag, an outcome, and their chance, at a prevalence of 0.3
    for outcome, flagged in ((1, 0.3 * 0.8), (0, 0.7 * 0.2)):
        others = (0.3 if outcome else 0.7) - flagged
        kinds += [
            (True, outcome, flagged),
            (False, outcome, others * audit_rate),
            (False, np.nan, others * (1 - audit_rate)),
        ]
    mean = 0
    for path in itertools.product(kinds, repeat=3):
        flags, outcomes, chances = map(np.array, zip(*path, strict=True))
        gains = gains_of(limit, 0.2, flags, outcomes, np.where(flags, 1, audit_rate))
        mean += chances.prod() * np.exp(Bets(gains, np.arange(3), 0.2).log_evidence()[-1])
    assert mean == pytest.approx(1)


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

    def at(level):
        return (recursion(preds, target) >= level).argmax()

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


@pytest.mark.parametrize("followed", [0, 0.1])
def test_outcomes_that_may_hide_a_break_leave_its_limit_unwatched(followed):
    preds, target = stream(tpr=0.5)
    target[(preds == 0) & (np.random.default_rng(1).random(3000) >= followed)] = np.nan
    with pytest.warns(UserWarning, match="a break of TPR >= 0.9.* would not be seen"):
        found = monitor(preds, target, **LIMITS)
    row = found.to_frame().iloc[0]
    assert (
        found.alarm is None
        and not row.watched
        and row.waiting == np.isnan(target).sum()
        and "NOT WATCHED" in str(found)
    )
    caught, missed = (preds * target == 1).sum(), ((1 - preds) * target == 1).sum()
    assert (row.rate_low, row.rate_high) == pytest.approx(
        (caught / (caught + missed + row.waiting), caught / (caught + missed))
    )
    with pytest.warns(UserWarning, match="Only flagged cases are given"):
        assert not monitor(preds[preds == 1], target[preds == 1], **LIMITS).plot(Figure().subplots()).lines


@pytest.mark.filterwarnings("ignore:So many outcomes")
@pytest.mark.parametrize("groups", [None, np.arange(3000) // 4])
def test_an_unknown_outcome_never_raises_the_evidence(groups):
    preds, target = stream(fpr=0.3, tpr=0.8)
    whole = monitor(preds, target, groups=groups, **LIMITS).to_frame().log10_evidence
    for hidden in (preds == 0, preds == 1, target == 0, target == 1):
        gaps = np.where(hidden & (np.random.default_rng(0).random(3000) < 0.3), np.nan, target)
        assert (monitor(preds, gaps, groups=groups, **LIMITS).to_frame().log10_evidence <= whole + 1e-9).all()


def test_the_latest_outcomes_may_wait_unless_their_flags_are_too_many():
    preds, target = stream(change=3000)
    target[2800:] = np.nan
    found = monitor(preds, target, **LIMITS)
    assert not found.unwatched and "200 outcomes wait" in str(found)
    preds[2800:] = 1
    with pytest.warns(UserWarning, match="a break of FPR"):
        monitor(preds, target, **LIMITS)


@pytest.mark.parametrize("says_which", [False, True])
def test_audits_estimate_and_watch_both_rates_and_may_be_late(says_which):
    preds, target = stream(40_000, 30_000, tpr=0.6)
    rates = np.where(np.arange(40_000) < 10_000, 0.3, 0.1)
    drawn = np.random.default_rng(1).random(40_000) < rates
    known = np.where((preds == 1) | (drawn & (np.arange(40_000) < 38_000)), target, np.nan)
    options = LIMITS | {"audit_rate": rates, "audited": drawn if says_which else None}
    found = monitor(preds, known, **options)
    rows = found.to_frame().set_index("limit")
    assert [alarm.limit for alarm in found.alarms] == ["tpr"] and abs(found.alarm.since - 30_000) < 500
    assert rows.rate.tolist() == pytest.approx([preds[target == 1].mean(), 0.1], abs=0.02) and not found.unwatched
    assert rows.waiting.tpr == pytest.approx((drawn & (preds == 0))[38_000:].sum(), rel=0.25)
    with pytest.raises(ValueError, match="where `audit_rate` promises"):
        monitor(preds, known, **options | {"audit_rate": 0.02})


def test_with_times_the_order_of_the_rows_plays_no_part_and_every_visit_counts():
    preds, target = stream(6000, 4000, fpr=0.5)
    frame = pd.DataFrame({"preds": preds, "target": target, "groups": np.arange(6000) % 500})
    frame["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(frame.index // 500, "D")
    found = monitor(**frame, **LIMITS)
    assert "BROKEN from about 2025-01-09, as was shown at 2025-01-09" in str(found)
    for other in (frame.sample(frac=1, random_state=0), frame.sort_values("preds"), pd.concat([frame] * 3)):
        again = monitor(**other, **LIMITS)
        assert str(again) == str(found)
        assert again.to_frame().log10_evidence.tolist() == pytest.approx(found.to_frame().log10_evidence.tolist())


def test_each_subgroup_is_watched():
    (preds, target), site = stream(6000, 6000), np.where(np.arange(6000) % 10, "north", "south")
    preds[(site == "south") & (np.arange(6000) % 20 == 0)] = 1
    assert monitor(preds, target, **LIMITS).alarm is None
    assert [(each.limit, each.subgroup) for each in monitor(preds, target, by=site, **LIMITS).alarms] == [
        ("fpr", "south")
    ]


def test_the_json_of_score_stands_in_for_a_run(capsys):
    random = np.random.default_rng(0)
    target = 1 * (random.random(3000) < 0.3)
    cases = pd.DataFrame({"y": target, "lgbm": random.normal(size=3000) + 3 * target})
    cases.to_csv("test.csv", index=False)
    run("score", "test.csv", "--label=y", "--score=lgbm", "--min_tpr=0.8", "--max_fpr=0.2", "--json")
    Path("model.json").write_text(capsys.readouterr().out)
    cases.assign(lgbm=cases.lgbm + 1.5 * (cases.index > 1500)).to_csv("live.csv", index=False)
    with exits(3):
        run("monitor", "live.csv", "--label=y", "--certificate=model.json", "--json")
    printed, stored = json.loads(capsys.readouterr().out), json.loads(Path("model.json").read_text())
    assert printed["threshold"] == stored["lgbm"]["guarantee"]["threshold"] and printed["alarm"]["limit"] == "fpr"


def test_the_planned_rate_of_audits_catches_its_break(capsys):
    plan = ["--min_tpr=0.9", "--max_fpr=0.2", "--broken_tpr=0.6", "--within=2000", "--after=2000", "--prevalence=0.3"]
    run("plan", *plan, "--json")
    rate = json.loads(capsys.readouterr().out)["audit_rate"]

    def caught(rate, seed):
        preds, target = stream(4000, tpr=0.6, seed=seed)
        known = (preds == 1) | (np.random.default_rng([seed, 1]).random(4000) < rate)
        return monitor(preds, np.where(known, target, np.nan), audit_rate=rate, **LIMITS).alarm is not None

    shares = [np.mean([caught(each, seed) for seed in range(60)]) for each in (rate, rate / 3)]
    assert shares[0] > 0.7 > shares[1]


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
