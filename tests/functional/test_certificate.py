import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_tpauc import evaluate
from lightning_tpauc.functional import certified_threshold, operating_points, required_samples
from tests.support.reference import scored


def allowed_errors(size, limit, risk):
    """By the binomial sum itself."""
    chances = np.cumsum([math.comb(size, k) * limit**k * (1 - limit) ** (size - k) for k in range(size + 1)])
    return size if limit == 1 else int((chances <= risk).sum()) - 1


@pytest.mark.parametrize(("size", "min_tpr", "k"), [(28, 0.9, None), (29, 0.9, 1), (100, 0.9, 5), (1000, 0.8, 179)])
def test_the_threshold_is_the_published_order_statistic(size, min_tpr, k):
    found = certified_threshold(range(size + 1), [0] + [1] * size, min_tpr=min_tpr, max_fpr=1)
    assert (found and found.threshold) == k


@given(
    st.integers(0, 10**6),
    st.sampled_from([(0.7, 0.3), (0.8, 1), (0, 0.2), (0.5, 0.1)]),
    st.sampled_from([0, 1, 9]),
    st.sampled_from([0.8, 0.95]),
)
def test_it_is_the_best_threshold_within_both_binomial_bounds(seed, limits, decimals, confidence):
    random, (min_tpr, max_fpr) = np.random.default_rng(seed), limits
    target = np.arange(150) < random.integers(5, 90)
    preds = (random.normal(size=150) + random.uniform(1, 4) * target).round(decimals)
    risk = (1 - confidence) / ((min_tpr > 0) + (max_fpr < 1))
    most = allowed_errors(int(target.sum()), 1 - min_tpr, risk), allowed_errors(int((~target).sum()), max_fpr, risk)

    def errors(threshold):
        return (preds[target] < threshold).sum(), (preds[~target] >= threshold).sum()

    room = [errors(cut) for cut in [*preds, 99] if errors(cut)[0] <= most[0] and errors(cut)[1] <= most[1]]
    found = certified_threshold(preds, target, min_tpr=min_tpr, max_fpr=max_fpr, confidence=confidence)
    assert (found is not None) == bool(room)
    if found:
        assert errors(found.threshold) in room and found.tpr_low >= min_tpr and found.fpr_high <= max_fpr
        assert min_tpr > 0 or errors(found.threshold)[0] == min(misses for misses, _ in room)
        assert max_fpr < 1 or errors(found.threshold)[1] == min(alarms for _, alarms in room)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.int64])
@pytest.mark.parametrize("edge", [0, 3])
def test_a_threshold_just_above_a_tie_spares_it_in_any_type(dtype, edge):
    preds, target = torch.tensor([edge] * 50 + [9] * 50).to(dtype), torch.arange(100) >= 50
    threshold = certified_threshold(preds, target, min_tpr=0, max_fpr=0.2).threshold
    assert (preds >= threshold).equal(target) and threshold < edge + 0.1


def test_copies_of_a_patient_add_no_confidence_and_their_order_does_not_matter():
    preds, target = scored(120, shift=3)
    options, groups = {"min_tpr": 0.7, "max_fpr": 1}, torch.arange(120).repeat(5)
    alone = certified_threshold(preds, target, **options)
    assert certified_threshold(preds.repeat(5), target.repeat(5), groups=groups, **options) == alone
    assert certified_threshold(preds.repeat(5), target.repeat(5), **options).threshold > alone.threshold
    noisy, order = preds.repeat(5) + torch.randn(600), torch.randperm(600)
    assert certified_threshold(noisy, target.repeat(5), groups=groups, **options) == certified_threshold(
        noisy[order], target.repeat(5)[order], groups=groups[order], **options
    )


def test_safest_ignores_a_limit_that_does_not_bind():
    preds, target = scored(1000)
    by_fpr, by_tpr = (operating_points(preds, target, min_tpr=a, max_fpr=b) for a, b in ((0, 0.1), (0.8, 1)))
    assert by_fpr.safest.tpr == by_fpr.tpr.max() and by_tpr.safest.fpr == by_tpr.fpr.min()


def power(size, limit, expected, risk):
    return stats.binom.cdf(allowed_errors(size, limit, risk), size, expected)


def test_the_planned_size_is_the_first_from_which_on_all_have_the_power():
    assert required_samples(min_tpr=0.9, max_fpr=1, expected_tpr=0.95) == (203, 1)
    positives, negatives = required_samples(min_tpr=0.8, max_fpr=0.3, expected_tpr=0.92, expected_fpr=0.1, power=0.81)
    for size, limit, expected in ((positives, 0.2, 0.08), (negatives, 0.3, 0.1)):
        powers = [power(n, limit, expected, 0.025) for n in range(size - 1, 3 * size)]
        assert powers[0] < 0.9 <= min(powers[1:])
    assert required_samples(min_tpr=0.9, max_fpr=1, expected_tpr=0.95, prevalence=0.2) == (203, 812)


def test_the_planned_size_gives_the_width():
    region, random = {"min_tpr": 0.7, "max_fpr": 0.3}, np.random.default_rng(0)
    sizes = required_samples(**region, expected_tpr=0.85, expected_fpr=0.15, width=0.15, prevalence=0.2)
    target = np.arange(sum(sizes)) < sizes.positives
    draws = (random.normal(size=len(target)) + 2 * stats.norm.ppf(0.85) * target for _ in range(20))
    widths = [result.high - result.low for result in (evaluate(preds, target, **region) for preds in draws)]
    assert np.mean(widths) == pytest.approx(0.15, rel=0.05) and sizes.negatives == pytest.approx(4 * sizes[0], abs=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expected_tpr": 0.9}, "must be above `min_tpr`"),
        ({"expected_fpr": None}, "must be below `max_fpr`"),
        ({"expected_tpr": 0.90001}, "over 10,000,000"),
        ({"power": 80}, "write 0.8"),
        ({"width": 0.1, "expected_tpr": 0.6, "expected_fpr": 0.4}, "misses the region"),
        ({"min_tpr": 0, "max_fpr": 1}, "nothing to certify"),
    ],
)
def test_a_plan_that_cannot_be_made_says_why(options, message):
    with pytest.raises(ValueError, match=message):
        required_samples(**{"min_tpr": 0.9, "max_fpr": 0.2, "expected_tpr": 0.95, "expected_fpr": 0.1} | options)
