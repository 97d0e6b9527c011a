import math
import random
import warnings

import numpy as np
import pytest
import torch
from scipy import stats

from benchmarks.interval_coverage import true_value
from lightning_tpauc.functional import (
    TooFewSamplesWarning,
    UnreliableIntervalWarning,
    compare_two_way_partial_auc,
    two_way_partial_auc,
    two_way_partial_auc_interval,
)
from lightning_tpauc.functional._bootstrap import resample_counts, resample_units
from lightning_tpauc.functional._inputs import read_binary
from lightning_tpauc.functional._region import Region
from lightning_tpauc.functional._statistics import sample_influence
from tests.support.reference import polygon_value, scored, selected_pairs_value

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}
pytestmark = pytest.mark.filterwarnings("ignore::lightning_tpauc.functional.UnreliableIntervalWarning")


def plain_value(positives, negatives):
    target = np.arange(len(positives) + len(negatives)) < len(positives)
    return selected_pairs_value(np.r_[positives, negatives], target, len(positives) * 3 // 10, len(negatives) * 3 // 10)


def test_interval_matches_scipys_bca():
    preds, target = scored(600, shift=2)
    classes = preds[target == 1].numpy(), preds[target == 0].numpy()
    expected = stats.bootstrap(classes, plain_value, n_resamples=4000, vectorized=False, random_state=0)
    interval = two_way_partial_auc_interval(preds, target, **REGION, resamples=20_000)
    assert interval.estimate == two_way_partial_auc(preds, target, **REGION)
    np.testing.assert_allclose(interval[1:], expected.confidence_interval, atol=0.015)


@pytest.mark.parametrize("decimals", [0, 9])
def test_drawing_counts_gives_the_distribution_of_drawing_samples(decimals):
    preds, target = scored(5000, shift=2)
    problem, region = read_binary(preds.round(decimals=decimals), target), Region(**REGION)
    counts = resample_counts(problem, region, 1500, np.random.default_rng(0))
    samples = resample_units([problem], torch.arange(5000), region, 1500, np.random.default_rng(1))[0]
    assert stats.ks_2samp(counts, samples).pvalue > 0.01


def test_a_resample_of_groups_equals_scoring_the_drawn_groups():
    preds, target = scored(120, shift=2)
    preds, units = preds.round(decimals=1), torch.arange(120) // 3
    value = resample_units([read_binary(preds, target)], units, Region(**REGION), 1, np.random.default_rng(3))
    generator, has_positive = np.random.default_rng(3), target.reshape(-1, 3).any(1).numpy().astype(bool)
    drawn = [generator.choice(np.flatnonzero(side), side.sum()) for side in (has_positive, ~has_positive)]
    rows = (np.concatenate(drawn)[:, None] * 3 + np.arange(3)).ravel()
    assert value.item() == pytest.approx(polygon_value(preds[rows], target[rows], 0.7, 0.3))


@pytest.mark.parametrize("options", [{}, {"min_fpr": 0.11}, {"scale": "area"}, {"scale": "mcclish", "min_tpr": 0.2}])
@pytest.mark.parametrize("decimals", [0, 9])
def test_influence_is_the_derivative_with_respect_to_each_weight(options, decimals):
    preds, target = scored(60, shift=2)
    preds, weights = preds.round(decimals=decimals), torch.rand(60).double() + 0.5
    options = REGION | {"edges": "exact"} | options
    nudged = [
        [
            two_way_partial_auc(preds, target, sample_weight=weights * (1 + step * row), **options)
            for step in (1e-6, -1e-6)
        ]
        for row in torch.eye(60).double()
    ]
    expected = torch.tensor([(up - down) / 2e-6 for up, down in nudged])
    assert expected.abs().max() > 1e-4
    torch.testing.assert_close(sample_influence(read_binary(preds, target, weights), Region(**options)), expected)


@pytest.mark.parametrize("method", ["bootstrap", "analytic"])
def test_intervals_cover_the_truth(method):
    """A quick check. benchmarks/interval_coverage.py has the trials to tell 93% from 95%."""
    truth = true_value(2.0, **REGION)
    intervals = [
        two_way_partial_auc_interval(*scored(700, 2.0, seed=seed), **REGION, method=method, resamples=300)
        for seed in range(300)
    ]
    assert (
        0.93
        <= np.mean([low <= truth <= high for _, low, high in intervals])
        <= (0.985 if method == "bootstrap" else 0.995)
    )


@pytest.mark.parametrize("method", ["bootstrap", "analytic"])
def test_copies_of_a_patient_add_no_certainty(method):
    preds, target = scored(600, shift=2)

    def width(*inputs, **options):
        _, low, high = two_way_partial_auc_interval(*inputs, **REGION, method=method, **options)
        return (high - low).item()

    copies, patients = (preds.repeat(4), target.repeat(4)), [f"p{row}" for row in range(600)] * 4
    assert width(*copies, groups=patients) == pytest.approx(width(preds, target), rel=0.1)
    assert width(*copies) == pytest.approx(width(preds, target) / 2, rel=0.15)


def test_seeded_and_private():
    inputs = scored(400, shift=2)

    def global_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = global_states()
    first, again, other = (two_way_partial_auc_interval(*inputs, **REGION, seed=seed) for seed in (1, 1, 2))
    compare_two_way_partial_auc(inputs[0], -inputs[0], inputs[1], **REGION, resamples=100)
    assert first == again != other
    assert global_states() == before


@pytest.mark.parametrize(("shift", "value"), [(-3, 0), (30, 1)])
def test_far_from_the_region_every_resample_agrees(shift, value):
    estimate, low, high = two_way_partial_auc_interval(*scored(5000, shift), **REGION, resamples=100)
    assert estimate == high == value and value - 0.01 < low <= value and (low < 1 or not value)


def test_comparison_matches_a_plain_paired_bootstrap():
    a, target = scored(500, shift=2)
    b = a + 0.4 * torch.randn(500)
    generator, classes = np.random.default_rng(0), [np.flatnonzero(target == side) for side in (1, 0)]
    differences = []
    for _ in range(3000):
        positives, negatives = (generator.choice(members, len(members)) for members in classes)
        differences.append(plain_value(a[positives], a[negatives]) - plain_value(b[positives], b[negatives]))
    result = compare_two_way_partial_auc(a, b, target, **REGION, resamples=3000)
    assert result.difference == two_way_partial_auc(a, target, **REGION) - two_way_partial_auc(b, target, **REGION)
    np.testing.assert_allclose([result.low, result.high], np.quantile(differences, [0.025, 0.975]), atol=0.012)
    below = np.mean(np.array(differences) <= 0)
    assert result.p_value.item() == pytest.approx(2 * min(below, 1 - below), abs=0.04)


def test_a_model_does_not_differ_from_itself():
    preds, target = scored(400, shift=2)
    assert compare_two_way_partial_auc(preds, 3 * preds, target, **REGION, resamples=100) == (0, 0, 0, 1)


@pytest.mark.parametrize(
    ("inputs", "options", "reason"),
    [
        (scored(100, 2), {}, "positives, fewer than 100"),
        (scored(1000, 5), {}, "more than 90%"),
        (scored(1000, 0), {}, "less than 2%"),
        (scored(500, 3), {"min_tpr": 0.97}, "the region holds 4 positives"),
        (scored(1000, 2), {"groups": torch.arange(1000) // 50}, "20 groups with positives"),
        (scored(1000, 2), {"sample_weight": torch.arange(1000.0) ** 9, "edges": "exact"}, "effective positives"),
        (scored(500, 2), {"method": "analytic"}, "fewer than 300"),
    ],
)
def test_warns_where_it_is_unreliable(inputs, options, reason):
    with pytest.warns(UnreliableIntervalWarning, match=reason):
        two_way_partial_auc_interval(*inputs, **REGION | options, resamples=100)


def test_is_quiet_where_it_is_reliable():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert two_way_partial_auc_interval(*scored(1000, 2), **REGION).low > 0


def test_too_few_samples_give_nan():
    with pytest.warns(TooFewSamplesWarning):
        assert all(map(math.isnan, two_way_partial_auc_interval([1, 2], [0, 1], **REGION)))
    with pytest.warns(TooFewSamplesWarning):
        assert all(map(math.isnan, compare_two_way_partial_auc([1, 2], [2, 1], [0, 1], **REGION)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 95}, "write 0.95"),
        ({"resamples": 5}, "`resamples` must be from 40"),
        ({"groups": [1, 2]}, "a group for each"),
        ({"groups": [None] + ["a"] * 99}, "missing values"),
        ({"method": "analytic", "ties": "half"}, "derived for"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        two_way_partial_auc_interval(*scored(100), **REGION, **options)
