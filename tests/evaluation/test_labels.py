"""Many labels, against a binary evaluation of each and against a plain bootstrap."""

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_tpauc import evaluate
from lightning_tpauc.functional import _bootstrap, certified_threshold, two_way_partial_auc
from tests.support.reference import polygon_value, scored, scored_labels

REGION = {"min_tpr": 0.6, "max_fpr": 0.4}
NAMES = ["a", "b", "c"]


def of_labels(preds, target, **options):
    return evaluate(preds, target, task="multilabel", **{"labels": NAMES, "resamples": 200} | REGION | options)


@pytest.mark.parametrize(
    "options", [{}, {"groups": np.arange(400) // 2}, {"groups": np.arange(400) // 2, "aggregate": "max"}]
)
def test_each_label_is_the_binary_evaluation_of_its_measured_rows(options):
    (preds, target), limits = scored_labels(400), [0.6, 0.5, 0.7]
    found = of_labels(preds, target, min_tpr={"a": 0.6, "b": 0.5, "others": 0.7}, joint_guarantee=False, **options)
    for place, each in enumerate(found.labels.values()):
        kept = ~target[:, place].isnan()
        own = options | ({"groups": options["groups"][kept]} if options else {})
        alone = evaluate(
            preds[kept, place], target[kept, place], min_tpr=limits[place], max_fpr=0.4, resamples=200, **own
        )
        for name in ("tpauc", "low", "high", "counts", "rates", "guarantee", "certified"):
            assert getattr(each, name) == getattr(alone, name)
    assert found.tpauc == pytest.approx(np.mean([each.tpauc for each in found.labels.values()]))
    assert found.low < found.tpauc < found.high


@pytest.mark.parametrize("rows_in_a_group", [1, 4])
def test_the_interval_of_the_mean_resamples_whole_rows_or_groups(rows_in_a_group):
    """Labels that are copies of one another tell no more than one of them, and nor do copies of a row."""
    preds, target = scored_labels(300, labels=1)
    one = evaluate(preds[~target.isnan()], target[~target.isnan()], **REGION)
    preds, target = (part.repeat(1, 3).repeat_interleave(rows_in_a_group, 0) for part in (preds, target))
    copies = of_labels(preds, target, groups=np.arange(len(preds)) // rows_in_a_group, resamples=1000)
    draws = one.scores.estimate.draws
    assert 0.9 * (draws.quantile(0.975) - draws.quantile(0.025)) < copies.high - copies.low < one.high - one.low


def test_the_interval_of_the_mean_is_a_little_wider_than_a_plain_bootstrap():
    (preds, target), random = scored_labels(600), np.random.default_rng(0)
    resamples = (random.integers(600, size=600) for _ in range(300))
    options = {"task": "multilabel", "num_labels": 3} | REGION
    draws = [two_way_partial_auc(preds[rows], target[rows], **options) for rows in resamples]
    found = of_labels(preds, target, resamples=1000)
    low, high = np.quantile(draws, [0.025, 0.975])
    assert low - 0.05 < found.low < low and high < found.high < high + 0.05


def test_the_interval_of_many_rare_labels_allows_for_their_bias():
    from benchmarks.interval_coverage import true_value

    random = np.random.default_rng(0)
    for _ in range(4):
        target = np.stack([random.permutation(600) < 30 for _ in range(40)], 1)
        preds = random.normal(size=target.shape) + 1.3 * target
        found = evaluate(preds, target, task="multilabel", min_tpr=0.7, max_fpr=0.3, resamples=100)
        assert found.low < true_value(1.3, 0.7, 0.3) < found.high < 0.2


def test_a_large_sample_is_resampled_in_bundles_with_the_same_spread():
    preds, target = scored(60_000, share=0.02)
    bundled = evaluate(preds, target, **REGION, resamples=600)
    plain = evaluate(preds, target, **REGION, method="analytic")
    assert len(preds) > _bootstrap._MANY_SAMPLES
    assert [bundled.low, bundled.high] == pytest.approx([plain.low, plain.high], abs=0.008)


def test_joint_guarantees_share_the_risk():
    preds, target = scored_labels(1500, gaps=0)
    found = of_labels(preds, target, joint_guarantee=True)
    for place, each in enumerate(found.labels.values()):
        assert each.certified == certified_threshold(
            preds[:, place], target[:, place], confidence=1 - 0.05 / 3, **REGION
        )
        assert "95% confidence for all 3 labels together" in str(each.guarantee)


def test_rare_and_named_labels_stay_out_of_the_mean():
    preds, target = scored_labels(300, labels=4, gaps=0)
    target[:, 2], target[1:, 3], target[0, 3] = torch.nan, 0, 1
    found = of_labels(preds, target, labels=[*NAMES, "d"], left_out=["a"])
    assert found.left_out == ["a", "c", "d"] and "Too rare for the region" in found.cautions[0]
    assert found.tpauc == pytest.approx(polygon_value(preds[:, 1], target[:, 1], **REGION))
    assert found.to_frame().in_mean.tolist() == [False, True, False, False]
    assert "too few samples" in found._repr_html_()


def test_frames_are_matched_by_the_names_of_their_columns():
    preds, target = (pd.DataFrame(part.numpy(), columns=NAMES) for part in scored_labels(200))
    plain = of_labels(preds.to_numpy(), target.to_numpy())
    named = of_labels(preds[["c", "a", "b"]], target.astype("Int64"), labels=None)
    assert {name: each.tpauc for name, each in named.labels.items()} == {n: e.tpauc for n, e in plain.labels.items()}


def test_two_models_are_compared_on_the_same_resamples():
    preds, target = scored_labels(400)
    found = of_labels(preds, target)
    assert found.versus(of_labels(2 * preds, target))[:3] == (0, 0, 0)
    assert found.versus(of_labels(preds + 3 * torch.randn_like(preds), target)).low > 0


@pytest.mark.draws
def test_the_plot_has_the_worst_label_first_and_keeps_names_as_text():
    preds, target = scored_labels(300, gaps=0)
    preds[:, 1] -= target[:, 1]
    axes = of_labels(preds, target, labels=["a", "$x^$", "c"]).plot()
    axes.figure.canvas.draw()
    assert axes.get_yticklabels()[0].get_text() == r"\$x^\$" and axes.yaxis_inverted()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["a", "b"]}, "3 columns for the 2 labels"),
        ({"labels": ["a", "a", "b"]}, "given twice"),
        ({"labels": list(range(1001))}, "from 1 to 1,000"),
        ({"min_tpr": [0.5, 0.6]}, "2 values for 3 labels"),
        ({"max_fpr": {"a": 0.5}}, "no value for the label 'b'"),
        ({"left_out": ["d"]}, "not a label"),
        ({"left_out": NAMES}, "leaves no mean"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        of_labels(*scored_labels(50), **options)


def test_the_columns_that_a_run_writes_are_matched_by_name():
    preds, target = scored_labels(400)
    truth, scores = pd.DataFrame(target.numpy(), columns=NAMES), pd.DataFrame(preds.numpy(), columns=NAMES)
    expected, scores = of_labels(preds, target).tpauc, scores.add_prefix("score_").iloc[:, ::-1]
    assert of_labels(truth.join(scores), truth).tpauc == expected
    assert of_labels(scores, truth.add_prefix("label_"), labels=None).tpauc == expected
    assert of_labels(scores, truth.rename(columns=str.upper)).tpauc == expected


def test_a_label_that_was_never_measured_is_shown_at_its_threshold():
    preds, target = scored_labels(400)
    target[:, 1] = torch.nan
    assert "0.125" in of_labels(preds, target, threshold=0.125)._repr_html_()


def test_a_label_may_be_called_others():
    with pytest.raises(ValueError, match="no value for the label 'a'"):
        of_labels(*scored_labels(400), labels=["a", "b", "others"], min_tpr={"others": 0.5})
