import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics

from lightning_tpauc import BinnedTwoWayPartialAUC, TwoWayPartialAUC, evaluate
from lightning_tpauc.evaluation import compare_models
from lightning_tpauc.evaluation._words import threshold_text
from lightning_tpauc.functional import two_way_partial_auc
from tests.support.reference import polygon_value

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}
QUICK = REGION | {"resamples": 200}


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    target = random.random(1200) < 0.3
    return (random.normal(size=1200) + 2.2 * target).round(2), target


def exact(events):
    return pytest.approx((events.mean(), *stats.binomtest(int(events.sum()), len(events)).proportion_ci()))


def test_rates_are_scikit_learns_with_exact_intervals(data):
    preds, target = data
    found, called = evaluate(preds, target, threshold=1, prevalence=0.01, **REGION), preds >= 1
    assert found.rates[1:4] == (exact(called[target]), exact(called[~target]), exact(target[called]))
    assert list(found.rates[4:]) == metrics.confusion_matrix(target, called).ravel()[::-1].tolist()
    weights = np.where(target, 0.01 / target.sum(), 0.99 / (~target).sum())
    _, precision, alarms = found.at_prevalence
    assert (
        precision.low < precision.value == pytest.approx(metrics.precision_score(target, called, sample_weight=weights))
    )
    assert alarms.high > alarms.value == pytest.approx(1000 * weights[called].sum())
    fpr, tpr, _ = metrics.roc_curve(target, preds, drop_intermediate=False)
    assert found.tpr_at_fpr(0.1).value == tpr[fpr <= 0.1].max()
    assert found.fpr_at_tpr().value == pytest.approx(fpr[tpr >= 0.7].min())
    assert found.auc.low < found.auc.value == pytest.approx(metrics.roc_auc_score(target, preds))


def test_copies_within_a_group_do_not_narrow_a_rate(data):
    alone = evaluate(*data, threshold=1, **REGION).rates
    copied = evaluate(*(np.tile(part, 4) for part in data), groups=np.tile(np.arange(1200), 4), threshold=1, **REGION)
    np.testing.assert_allclose(copied.rates[1:4], alone[1:4], atol=2e-4)


def test_the_guarantee_says_what_falls_short(data):
    preds, target = data
    assert evaluate(preds, target, **REGION).guarantee.certified
    assert evaluate(preds, target, threshold=2, **REGION).guarantee.shortfall == "threshold"
    assert "The model falls short" in str(evaluate(preds, target, min_tpr=0.95, max_fpr=0.05).guarantee)
    assert "does not apply" in str(evaluate(preds, target, sample_weight=1 + np.arange(1200) % 2, **REGION).guarantee)
    by_class = evaluate(preds, target, sample_weight=np.where(target, 1, 50), **REGION)
    assert by_class.guarantee == evaluate(preds, target, **REGION).guarantee
    on_the_limits = evaluate(
        [0, 1, 1, 1] * 5 + [0, 0, 0, 1] * 5, [1] * 20 + [0] * 20, min_tpr=0.8, max_fpr=0.2
    ).guarantee
    assert on_the_limits.shortfall == "samples" and "leave it open" in str(on_the_limits)
    few = evaluate(preds[:60], target[:60], min_tpr=0.8, max_fpr=0.25).guarantee
    assert few.shortfall == "samples" and f"about {few.needed[0]} positives" in str(few)
    copies = int(np.ceil(max(np.divide(few.needed, few.counts))))
    assert evaluate(np.tile(preds[:60], copies), np.tile(target[:60], copies), min_tpr=0.8, max_fpr=0.25).certified


def test_subgroups_share_one_threshold_and_a_small_one_is_named(data):
    preds, target = data
    by = np.array(["a", "b", "<c>"], dtype=object)[np.arange(1200) % 3]
    by[np.flatnonzero(~target)[:5]], by[np.flatnonzero(target)[0]] = "tiny", None
    preds = preds - 1.2 * (by == "b") * target
    found = evaluate(preds, target, by=by, **QUICK)
    groups, called = {each.name: each for each in found.subgroups}, preds >= found.rates.threshold
    assert list(groups) == ["(missing)", "<c>", "a", "b", "tiny"]
    inside, b = by == "b", groups["b"]
    assert b.tpauc.value == pytest.approx(polygon_value(preds[inside], target[inside], 0.7, 0.3))
    assert b.rates.tpr == exact(called[inside & target])
    assert b.differences["tpr"].p_value == pytest.approx(
        stats.fisher_exact(pd.crosstab(inside[target], called[target]))[1]
    )
    assert b.differences["tpr"].p_holm == pytest.approx(4 * b.differences["tpr"].p_value)
    assert b.differences["tpauc"].high < 0 and b.differences["tpauc"].p_holm < 0.05 < b.differences["fpr"].p_holm
    assert np.isnan(groups["tiny"].tpauc.value) and "too small" in groups["tiny"].cautions[0]
    assert groups["tiny"].rates.fpr == exact(called[by == "tiny"])
    frame = found.to_frame().set_index("subgroup")
    assert frame.positives["all"] == frame.positives[1:].sum() and frame.tpr_low["b"] == b.rates.tpr.low
    assert "&lt;c&gt;" in found._repr_html_() and "<c>" not in found._repr_html_()


@pytest.mark.parametrize("how", ["max", "mean"])
def test_aggregating_scores_each_group_once(data, how):
    frame = pd.DataFrame({"preds": data[0], "target": data[1], "patient": np.arange(1200) % 500})
    joined = frame.groupby("patient").agg({"preds": how, "target": "max"}).round(9)
    options = QUICK | {"groups": frame.patient, "aggregate": how}
    found = evaluate(frame.preds, frame.target, by=frame.patient % 2, **options)
    assert found.tpauc == pytest.approx(polygon_value(joined.preds, joined.target, 0.7, 0.3), abs=1e-3)
    assert found.subgroups[1].positives == joined.target[1::2].sum() and sum(found.counts) == 500
    with pytest.raises(ValueError, match="in two subgroups"):
        evaluate(frame.preds, frame.target, by=frame.index % 3, **options)
    with pytest.raises(ValueError, match="the same weight"):
        evaluate(frame.preds, frame.target, sample_weight=frame.index + 1.0, **options)


def test_several_models_get_holms_correction_and_a_test_against_chance(data):
    (preds, target), random = data, np.random.default_rng(1)
    models = {
        str(noise): evaluate(preds + noise * random.normal(size=1200), target, **QUICK) for noise in (0, 0.1, 0.3)
    }
    low, middle, high = sorted(compare_models(models).values(), key=lambda pair: pair.p_value)
    expected = np.maximum.accumulate([3 * low.p_value, 2 * middle.p_value, high.p_value]).clip(max=1)
    assert [low.p_holm, middle.p_holm, high.p_holm] == pytest.approx(expected)
    assert models["0"].p_chance == 1 / 201
    assert evaluate(random.normal(size=1200), target, min_tpr=0, max_fpr=0.3).p_chance > 0.05
    assert evaluate(np.zeros(1200), target, ties="half", edges="round", **QUICK).cautions[0].startswith("Every sample")


def test_reversed_scores_and_decisions_are_named(data):
    preds, target = data
    (caution,) = evaluate(-preds, target, **QUICK).cautions
    assert "look reversed" in caution and "0/1 decisions" in evaluate(preds > 1, target, **QUICK).cautions[0]
    assert evaluate(preds, target, **QUICK).cautions == []


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e200, 1e307])
def test_the_scale_of_the_weights_changes_nothing(data, scale):
    weights, options = 1.0 + np.arange(1200) % 3, REGION | {"edges": "exact"}
    plain, scaled = (evaluate(*data, sample_weight=weights * factor, **QUICK).to_frame() for factor in (1, scale))
    pd.testing.assert_frame_equal(scaled.iloc[:, 3:], plain.iloc[:, 3:])
    assert two_way_partial_auc(*data, sample_weight=weights * scale, **options) == pytest.approx(plain.tpauc[0])
    for metric in (TwoWayPartialAUC(**options), BinnedTwoWayPartialAUC(**options))[: 2 if scale < 1e300 else 1]:
        metric.update(*map(torch.from_numpy, (*data, weights * scale)))
        assert metric.compute() == pytest.approx(plain.tpauc[0])


def test_integers_that_float64_would_tie_keep_their_order(data):
    small, target = (data[0] * 100).round().astype(np.int64), data[1]
    near, far = evaluate(small, target, **QUICK), evaluate(small + 2**60, target, **QUICK)
    assert (far.tpauc, far.low, far.rates[1:]) == (near.tpauc, near.low, near.rates[1:])
    assert far.rates.threshold == int(near.rates.threshold) + 2**60
    assert two_way_partial_auc(small + 2**60, target, **REGION) == near.tpauc


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 99), st.integers(1, 100), st.booleans())
def test_a_perfect_model_scores_exactly_one(positives, negatives, min_tpr, max_fpr, weighted):
    size = positives + negatives
    weights = np.random.default_rng(size).random(size) if weighted else None
    options = {"min_tpr": min_tpr / 100, "max_fpr": max_fpr / 100, "edges": "exact", "sample_weight": weights}
    assert two_way_partial_auc(np.arange(size), np.arange(size) >= negatives, **options) == 1


@given(st.integers(0, 999), st.sampled_from([torch.float32, torch.float64]), st.sampled_from([1, 1e-5, 1e-9]))
def test_a_rounded_threshold_flags_the_same_samples(seed, dtype, spread):
    scores = torch.from_numpy(0.7 + spread * np.random.default_rng(seed).normal(size=50)).to(dtype)
    text = threshold_text(scores[0].item())
    assert all((typed >= float(text)).equal(scores >= scores[0]) for typed in (scores, scores.double()))
    assert dtype == torch.float64 or len(text) < 14


def test_models_share_the_given_axes_and_the_point_is_the_threshold_in_use(data):
    axes, (preds, target) = Figure().subplots(), data
    results = {"$a^$": evaluate(preds, target, threshold=0.5, **QUICK), "b": evaluate(preds.round(), target, **QUICK)}
    assert all(result.plot(axes, label=name) is axes for name, result in results.items())
    axes.figure.savefig("roc.png")
    assert len(axes.patches) == 1 and len(axes.get_legend().texts) == 3
    assert axes.containers[0][0].get_xydata().tolist() == [[(preds[side] >= 0.5).mean() for side in (~target, target)]]
