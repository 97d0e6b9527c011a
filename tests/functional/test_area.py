import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from lightning_tpauc import TwoWayPartialAUC
from lightning_tpauc.functional import TooFewSamplesWarning, _counting, two_way_partial_auc
from tests.support.reference import polygon_area, polygon_value, scored, selected_pairs_value

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}
SIX = [0.7, 0.5, 0.4, 0.2, 0.1, 0]


def joined(positives, negatives):
    return torch.tensor([*positives, *negatives]).float(), torch.tensor([1] * len(positives) + [0] * len(negatives))


@pytest.mark.parametrize(
    ("positives", "negatives", "min_tpr", "max_fpr", "options", "expected"),
    [
        ([0.9, 0.8, 0.6, 0.3], SIX, 0.5, 0.5, {}, 1 / 3),
        ([0.9, 0.8, 0.5, 0.3], SIX, 0.5, 0.5, {}, 1 / 4),
        ([1.5, 9, 9, 9, 9], [2, 1, 0, 0, 0], 0.8, 0.4, {}, 1 / 2),
        ([98, 99], [96, 97], 0.5, 0.5, {}, 1),
        ([1] * 10, [1] * 10, 0.7, 0.3, {}, 0),
        ([1] * 10, [1] * 10, 0.7, 0.3, {"ties": "half"}, 0.5),
        ([1] * 10, [1] * 10, 0, 1, {}, 1 / 2),
        ([1] * 10, [1] * 10, 0.8, 1, {"edges": "exact", "scale": "area"}, 0.02),
        ([1] * 6 + [0] * 4, [0] * 10, 0.5, 0.5, {}, 0.4),
        ([1] * 6 + [0] * 4, [0] * 10, 0.5, 0.5, {"ties": "half"}, 0.6),
    ],
)
def test_worked_values(positives, negatives, min_tpr, max_fpr, options, expected):
    inputs, options = joined(positives, negatives), {"min_tpr": min_tpr, "max_fpr": max_fpr, **options}
    assert two_way_partial_auc(*inputs, **options).item() == pytest.approx(expected, abs=1e-15)
    assert TwoWayPartialAUC(**options)(*inputs).item() == pytest.approx(expected, abs=1e-15)


@pytest.mark.parametrize("min_tpr", [0.8, np.float32(0.8), 1 - 0.2])
def test_the_region_is_the_floor_of_the_typed_decimal(min_tpr):
    inputs = joined([0] * 19 + [2] * 81, [1] * 10)
    assert two_way_partial_auc(*inputs, min_tpr=min_tpr, max_fpr=1).item() == pytest.approx(1 / 20)


tied_scores = st.lists(st.integers(0, 7), min_size=10, max_size=30)
min_tprs, max_fprs = st.sampled_from([0, 0.25, 0.5, 0.66, 0.9]), st.sampled_from([0.25, 0.3, 0.5, 0.77, 1])


@given(tied_scores, tied_scores, min_tprs, max_fprs, st.sampled_from([0, 0.1]), st.sampled_from(["floor", "exact"]))
def test_matches_the_clipped_polygon(positives, negatives, min_tpr, max_fpr, min_fpr, edges):
    inputs = joined([score + 2 for score in positives], negatives)
    area, region = polygon_area(*inputs, min_tpr, max_fpr, min_fpr=min_fpr, edges=edges)
    options = {"min_tpr": min_tpr, "max_fpr": max_fpr, "min_fpr": min_fpr, "edges": edges}
    assert two_way_partial_auc(*inputs, **options).item() == pytest.approx(float(area / region), abs=1e-12)
    assert two_way_partial_auc(*inputs, **options, scale="area").item() == pytest.approx(float(area), abs=1e-12)


@given(tied_scores, tied_scores, min_tprs, max_fprs, st.integers(0, 99))
def test_weights_match_the_clipped_polygon(positives, negatives, min_tpr, max_fpr, seed):
    preds, target = joined([score + 2 for score in positives], negatives)
    weights = np.random.default_rng(seed).random(len(preds)) * (np.arange(len(preds)) % 5 > 0)
    value = two_way_partial_auc(preds, target, min_tpr=min_tpr, max_fpr=max_fpr, edges="exact", sample_weight=weights)
    assert value.item() == pytest.approx(polygon_value(preds, target, min_tpr, max_fpr, edges="exact", weights=weights))


@given(
    tied_scores, tied_scores, st.sampled_from([0.25, 0.5, 0.75]), st.sampled_from([("floor", int), ("round", round)])
)
def test_the_peers_rule_selects_first(positives, negatives, share, rounding):
    edges, cut = rounding
    inputs = joined(positives, negatives)
    expected = selected_pairs_value(*inputs, cut(len(positives) * share), cut(len(negatives) * share))
    value = two_way_partial_auc(*inputs, min_tpr=1 - share, max_fpr=share, ties="half", edges=edges)
    assert value.item() == pytest.approx(expected)


@pytest.mark.parametrize("decimals", [1, 9])
def test_chunks_do_not_change_the_value(monkeypatch, decimals):
    preds, target = scored(400, shift=2)
    preds = preds.round(decimals=decimals)
    monkeypatch.setattr(_counting, "_CHUNK", 7)
    assert two_way_partial_auc(preds, target, **REGION).item() == pytest.approx(polygon_value(preds, target, 0.7, 0.3))


@pytest.mark.parametrize("max_fpr", [0.05, 0.33, 1])
@pytest.mark.parametrize("weighted", [False, True])
def test_mcclish_equals_scikit_learn(max_fpr, weighted):
    preds, target = scored(500)
    preds, weights = preds.round(decimals=1), torch.rand(500).double() if weighted else None
    options = {"max_fpr": max_fpr, "sample_weight": weights}
    value = two_way_partial_auc(preds, target, min_tpr=0, edges="exact", scale="mcclish", **options)
    assert value.item() == pytest.approx(roc_auc_score(target, preds, **options), abs=1e-12)


@pytest.mark.parametrize(("min_tpr", "max_fpr"), [(0.7, 0.3), (0.2, 0.6)])
def test_mcclish_puts_a_constant_model_at_one_half(min_tpr, max_fpr):
    value = two_way_partial_auc(*joined([1] * 10, [1] * 10), min_tpr=min_tpr, max_fpr=max_fpr, scale="mcclish")
    assert value.item() == pytest.approx(0.5)


def test_signed_value_orders_models_outside_the_region_and_agrees_inside():
    models = [scored(2000, shift) for shift in (-1, 0, 0.4, 0.8, 1.5, 2.5)]
    plain, signed = ([two_way_partial_auc(*m, **REGION, signed=s).item() for m in models] for s in (False, True))
    assert plain[:4] == [0] * 4
    assert signed == sorted(set(signed))
    assert signed[4:] == plain[4:]


def test_signed_value_orders_models_that_only_touch_the_region():
    worse, better = (joined([1, 1, top, top], [2, 2, 0, 0]) for top in (1.5, 3))
    values = [two_way_partial_auc(*model, min_tpr=0.5, max_fpr=0.5, signed=True) for model in (worse, better)]
    assert -1e-4 < values[0] < values[1] < 0


def test_signed_value_is_minus_the_loosening_that_reaches_the_curve():
    preds, target = scored(300, shift=0.3)
    preds = preds.round()
    fpr, tpr, _ = roc_curve(target, preds)
    along = np.linspace(0, len(fpr) - 1, 200_001)
    fpr, tpr = (np.interp(along, np.arange(len(rates)), rates) for rates in (fpr, tpr))
    value = two_way_partial_auc(preds, target, **REGION, edges="exact", signed=True)
    assert value.item() == pytest.approx(-np.maximum(fpr - 0.3, 0.7 - tpr).min(), abs=1e-4)


@pytest.mark.parametrize(
    "convert",
    [
        lambda p, t: (p[:, None], t),
        lambda p, t: (p, t[:, None].bool()),
        lambda p, t: (p, t.float()),
        lambda p, t: (p, 2 * t - 1),
        lambda p, t: (p.reshape(2, 10, 10), t.reshape(2, 10, 10).byte()),
        lambda p, t: (p.tolist(), t.numpy()),
        lambda p, t: (pd.Series(p), pd.Series(t)),
        lambda p, t: (p.argsort().argsort() + 2**40, t),
        lambda p, t: (1 + p * 1e-11, t),
        lambda p, t: (p.masked_fill(p == p.max(), math.inf).masked_fill(p == p.min(), -math.inf), t),
    ],
)
def test_only_order_and_labels_count(convert):
    inputs = scored(200, shift=2)
    assert two_way_partial_auc(*convert(*inputs), **REGION) == two_way_partial_auc(*inputs, **REGION) > 0


def test_inputs_are_not_changed():
    preds, target = scored(200)
    two_way_partial_auc(preds, target, **REGION)
    assert torch.equal(preds, scored(200)[0])


@pytest.mark.parametrize("ignored", [-1, 255])
def test_ignored_samples_are_dropped_before_any_check(ignored):
    preds, target = scored(200, shift=2)
    expected = two_way_partial_auc(preds[20:], target[20:], **REGION)
    preds[:20], target[:20] = math.nan, ignored
    assert two_way_partial_auc(preds, target, **REGION, ignore_index=ignored) == expected


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_tasks_match_scikit_learn_and_the_polygon(task, average):
    classes = torch.randint(3, (10, 12))
    hot = classes[:, None] == torch.arange(3)[:, None] if task == "multiclass" else torch.rand(10, 3, 12) < 0.3
    preds, target = torch.randn(10, 3, 12) + 2 * hot, classes if task == "multiclass" else hot
    options = {"task": task, "average": average, "num_classes" if task == "multiclass" else "num_labels": 3}
    flat_preds, flat_hot = (x.movedim(1, -1).reshape(-1, 3) for x in (preds, hot))
    full = two_way_partial_auc(preds, target, min_tpr=0, max_fpr=1, **options)
    np.testing.assert_allclose(full, roc_auc_score(flat_hot, flat_preds, average=average))
    if average is None:
        expected = [polygon_value(p, t, 0.7, 0.3) for p, t in zip(flat_preds.T, flat_hot.T, strict=True)]
        np.testing.assert_allclose(two_way_partial_auc(preds, target, **REGION, **options), expected)


def test_softmax_is_explicit_and_does_not_tie_large_logits():
    target = torch.randint(3, (300,))
    logits = torch.randn(300, 3) + torch.eye(3)[target] + 3 * torch.randn(300, 1)
    options = {"min_tpr": 0, "max_fpr": 1, "task": "multiclass", "num_classes": 3}
    expected = roc_auc_score(target, logits.double().softmax(1), multi_class="ovr")
    assert two_way_partial_auc(logits, target, softmax=True, **options).item() == pytest.approx(expected)
    assert two_way_partial_auc(logits, target, **options) < expected - 0.05
    saturated = torch.tensor([[200.0, 0], [100, 0]])
    assert two_way_partial_auc(saturated, torch.tensor([0, 1]), softmax=True, **options | {"num_classes": 2}) == 1


def test_an_undefined_label_is_left_out_of_the_average_with_a_warning():
    preds, target = scored(200, shift=2)
    with pytest.warns(TooFewSamplesWarning, match="column 1"):
        value = two_way_partial_auc(
            preds[:, None].repeat(1, 2), torch.stack([target, 0 * target], 1), task="multilabel", num_labels=2, **REGION
        )
    assert value == two_way_partial_auc(preds, target, **REGION)


@pytest.mark.parametrize(("positives", "negatives"), [(0, 9), (9, 0), (3, 9), (9, 3), (0, 0)])
def test_too_few_samples_give_nan_and_the_numbers_needed(positives, negatives):
    with pytest.warns(TooFewSamplesWarning, match=f"4 positives and 4 negatives, but there are {positives} positives"):
        assert two_way_partial_auc(*joined([1] * positives, [0] * negatives), **REGION).isnan()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"preds": [0.1, math.nan, 0.3]}, "NaN in 1 of 3"),
        ({"target": [0, 1, 2]}, r"holds \[0, 1, 2\]"),
        ({"target": [-1, 0, 1]}, r"holds \[-1, 0, 1\]"),
        ({"target": [0, 0.5, 1]}, "must hold the labels"),
        ({"target": [0, math.nan, 1]}, "must hold the labels"),
        ({"target": ["a", "b", "a"]}, "array of numbers"),
        ({"target": [0, 1]}, "same shape"),
        ({"preds": torch.zeros(3, 2)}, "same shape"),
        ({"min_tpr": 1}, "empty region"),
        ({"max_fpr": 0}, "empty region"),
        ({"min_fpr": 0.3}, "empty region"),
        ({"min_tpr": 70}, "write 0.7"),
        ({"max_fpr": math.nan}, "share from 0 to 1"),
        ({"edges": "ceil"}, "`edges` must be one of"),
        ({"sample_weight": [1, 1, 1]}, 'edges="exact"'),
        ({"sample_weight": [1, -1, 1], "edges": "exact"}, "not negative"),
        ({"sample_weight": [1, 1], "edges": "exact"}, "must have the shape"),
        ({"task": "multiclass"}, "num_classes"),
        ({"task": "multiclass", "num_classes": 2}, "must have shape"),
        ({"task": "multiclass", "num_classes": 2, "preds": torch.zeros(3, 2), "target": [0, 1, 2]}, "from 0 to 1"),
        ({"softmax": True}, "multiclass task only"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        two_way_partial_auc(**{"preds": [0.1, 0.2, 0.3], "target": [0, 1, 1], **REGION} | change)
