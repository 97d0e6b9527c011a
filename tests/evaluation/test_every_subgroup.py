"""One threshold for every subgroup, and what a guarantee comes to at a prevalence."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from lightning_tpauc import evaluate
from lightning_tpauc.functional import certified_threshold, required_samples
from tests.support.program import exits, run

REGION = {"min_tpr": 0.8, "max_fpr": 0.3}


def sites(gaps=(3, 3, 2.2), sizes=(600, 600, 600), shifts=(0, 0, 0), seed=0):
    site = np.repeat(list("ABC"), sizes)
    target = np.arange(len(site)) % 4 == 0
    scores = np.random.default_rng(seed).normal(size=len(site)) + np.repeat(gaps, sizes) * target
    return pd.DataFrame({"score": (scores + np.repeat(shifts, sizes)).round(1), "y": target, "site": site})


@pytest.mark.parametrize("limits", [(0.8, 0.3), (0.8, 1), (0, 0.3)])
@pytest.mark.parametrize("seed", range(4))
def test_it_is_certified_exactly_where_each_subgroup_passes_its_own_binomial_test(limits, seed):
    frame, region = sites(seed=seed), dict(zip(REGION, limits, strict=True))
    risk = 0.025 if limits == (0.8, 0.3) else 0.05

    def passes(threshold):
        for _, own in frame.groupby("site"):
            positives, negatives = own.score[own.y], own.score[~own.y]
            if limits[0] and binom.cdf((positives < threshold).sum(), len(positives), 1 - limits[0]) > risk:
                return False
            if limits[1] < 1 and binom.cdf((negatives >= threshold).sum(), len(negatives), limits[1]) > risk:
                return False
        return True

    found = evaluate(frame.score, frame.y, by=frame.site, every_subgroup=True, **region)
    thresholds = np.arange(0, 20) / 10
    assert [found.judge(each).certified for each in thresholds] == list(map(passes, thresholds))
    best = certified_threshold(frame.score, frame.y, by=frame.site, **region)
    assert best == found.certified and passes(best.threshold)
    if limits[1] == 1:
        assert not passes(best.threshold + 0.05) and passes(best.threshold)


def test_a_small_subgroup_is_named_with_the_samples_that_would_do():
    frame = sites(gaps=(4, 4, 9), sizes=(600, 600, 24))
    assert evaluate(frame.score, frame.y, by=frame.site, every_subgroup=False, **REGION).guarantee.certified
    guarantee = evaluate(frame.score, frame.y, by=frame.site, **REGION).guarantee
    assert (guarantee.shortfall, guarantee.blocking_subgroup, guarantee.counts) == ("samples", "C", (6, 18))
    assert guarantee.needed[0] == 17 and "because of 'C' (6 positives and 18 negatives)" in str(
        guarantee
    )  # 0.8^17 < 2.5%
    with pytest.warns(UserWarning, match="because of 'C'.*about 17 positives"):
        assert certified_threshold(frame.score, frame.y, by=frame.site, **REGION) is None
    without = frame[(frame.site != "C") | ~frame.y]
    with pytest.warns(UserWarning, match=r"'C' \(0 positives"):
        assert certified_threshold(without.score, without.y, by=without.site, **REGION) is None
    assert certified_threshold(without.score, without.y, by=without.site, min_tpr=0, max_fpr=0.3)


def test_subgroups_that_need_different_thresholds_share_none():
    frame = sites(gaps=(3, 3, 3), shifts=(0, 0, 4))
    guarantee = evaluate(frame.score, frame.y, by=frame.site, every_subgroup=True, **REGION).guarantee
    assert guarantee.shortfall == "model" and "in every subgroup" in str(guarantee)
    frame = sites()
    late = evaluate(frame.score, frame.y, by=frame.site, every_subgroup=True, threshold=1.6, **REGION).guarantee
    assert (late.shortfall, late.blocking_subgroup) == ("threshold", "C")


def test_each_group_counts_once_in_its_subgroup():
    frame = sites()
    twice = pd.concat([frame, frame])
    options = {"by": twice.site, "groups": twice.index, **REGION}
    assert certified_threshold(twice.score, twice.y, **options) == certified_threshold(
        frame.score, frame.y, by=frame.site, **REGION
    )


def test_several_columns_are_crossed_in_every_form(capsys):
    frame = sites(gaps=(4, 4, 4)).assign(sex=np.repeat(["f", None], 8).tolist() * 112 + ["f"] * 8)
    both = frame[["site", "sex"]]
    expected = certified_threshold(frame.score, frame.y, by=frame.site + frame.sex.fillna("?"), **REGION)
    for by in (both, both.to_numpy(), [frame.site, frame.sex]):
        assert certified_threshold(frame.score, frame.y, by=by, **REGION) == expected
    frame.to_csv("sites.csv", index=False)
    options = ["--label=y", "--score=score", "--min_tpr=0.8", "--max_fpr=0.3", "--resamples=100", "--json"]
    run("score", "sites.csv", *options, "--by", "site", "sex", "--every_subgroup")
    found = json.loads(capsys.readouterr().out)["score"]
    assert found["guarantee"]["subgroups"] == 6 and found["guarantee"]["threshold"] == expected.threshold
    assert [each["name"] for each in found["subgroups"]][:2] == ["A / (missing)", "A / f"]


def test_a_guarantee_at_a_prevalence():
    frame = sites()
    guarantee = evaluate(frame.score, frame.y, prevalence=0.02, **REGION).guarantee
    caught, false = 20 * guarantee.tpr_low, 980 * guarantee.fpr_high
    stated = guarantee.precision_low, guarantee.alarms_high, guarantee.misses_high
    assert stated == pytest.approx((caught / (caught + false), 20 + false, 20 - caught))
    assert "at most 4.0 misses on average, and the precision is at least 0.05" in str(guarantee)
    one_sided = evaluate(frame.score, frame.y, prevalence=0.02, min_tpr=0.8, max_fpr=1).guarantee
    assert one_sided.precision_low is None and "alarms" not in str(one_sided) and "misses" in str(one_sided)


def test_plan_covers_subgroups_a_precision_and_reviews(capsys):
    def planned(*options):
        run("plan", "--min_tpr=0.9", "--json", *options)
        return json.loads(capsys.readouterr().out)

    positives = planned("--max_fpr=1", "--expected_tpr=0.95", "--subgroups=5")["positives"]
    allowed = (binom.cdf(np.arange(positives), positives, 0.1) <= 0.05).sum() - 1
    assert binom.cdf(allowed, positives, 0.05) ** 5 >= 0.8
    assert positives == required_samples(min_tpr=0.9, max_fpr=1, expected_tpr=0.95, power=0.8**0.2).positives
    fpr = planned("--min_precision=0.25", "--prevalence=0.01")["max_fpr"]
    assert 0.25 <= 0.009 / (0.009 + 0.99 * fpr) < 0.251
    fpr = planned("--max_reviews=50", "--daily_cases=1000", "--prevalence=0.01")["max_fpr"]
    assert 49.9 < 10 + 990 * fpr <= 50
    with exits(2):
        planned("--max_reviews=5", "--daily_cases=1000", "--prevalence=0.01")
    assert "positives of a day" in capsys.readouterr().err
