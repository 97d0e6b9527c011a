"""Both metrics behave as torchmetrics' own do."""

import copy
import math
import pickle

import matplotlib.pyplot as plt
import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.wrappers import ClasswiseWrapper, MetricTracker

from lightning_tpauc import BinnedTwoWayPartialAUC, TwoWayPartialAUC
from lightning_tpauc.functional import TooFewSamplesWarning, operating_points, two_way_partial_auc
from tests.support.reference import polygon_value, scored

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


@pytest.fixture(params=[TwoWayPartialAUC, BinnedTwoWayPartialAUC])
def make(request):
    return lambda **options: request.param(**REGION | options)


def coarse(size=400, **options):
    """Scores that the bins tell apart, so that both metrics are exact."""
    preds, target = scored(size, **{"shift": 2} | options)
    return (preds * 16).round().float() / 16, target


def expected(*inputs, **options):
    return pytest.approx(two_way_partial_auc(*inputs, **REGION | options).tolist())


def multiclass(size=300):
    target = torch.randint(3, (size,))
    return ((torch.randn(size, 3) + 2 * torch.eye(3)[target]) * 16).round() / 16, target


def test_forward_gives_the_batch_and_compute_gives_everything(make):
    metric, (preds, target) = make(), coarse()
    for batch in zip(preds.split(150), target.split(150), strict=True):
        assert metric(*batch).item() == expected(*batch)
    assert metric.compute().item() == expected(preds, target)
    metric.reset()
    metric.update(preds[:99], target[:99])
    assert metric.compute().item() == expected(preds[:99], target[:99])


@pytest.mark.parametrize(
    "options",
    [{"scale": "mcclish"}, {"edges": "exact", "min_fpr": 0.1}, {"signed": True, "min_tpr": 0.97}, {"ignore_index": 7}],
)
def test_options_reach_the_function(make, options):
    preds, target = coarse()
    target[:30] = options.get("ignore_index", 0)
    assert make(**options)(preds.reshape(4, 10, 10), target.reshape(4, 10, 10)).item() == expected(
        preds, target, **options
    )


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", "none"])
def test_multiclass_with_weights_and_ignored_samples(make, average):
    (preds, target), weights = multiclass(), torch.rand(300)
    target[:20] = -1
    options = {"task": "multiclass", "num_classes": 3, "average": average, "edges": "exact"}
    value = make(ignore_index=-1, **options)(preds, target, weights)
    assert value.tolist() == expected(preds[20:], target[20:], sample_weight=weights[20:], **options)


def test_a_reused_buffer_does_not_change_the_state(make):
    metric, (preds, target), weights = make(edges="exact"), coarse(), torch.rand(400)
    target = target.to(torch.int8)
    value = expected(preds, target, sample_weight=weights, edges="exact")
    metric.update(preds, target, weights)
    for buffer in (preds, target, weights):
        buffer.zero_()
    assert metric.compute().item() == value


def test_pickles_copies_and_state_dicts(make):
    metric, fresh, inputs = make(), make(), coarse()
    metric.update(*inputs)
    assert metric.state_dict() == {}
    metric.persistent(True)
    fresh.load_state_dict(metric.state_dict())
    fresh.update(torch.empty(0), torch.empty(0))
    for twin in (pickle.loads(pickle.dumps(metric)), copy.deepcopy(metric), metric.clone(), fresh):
        assert twin.compute().item() == expected(*inputs)


def test_a_parents_cast_does_not_narrow_the_state(make):
    parent, (preds, target) = torch.nn.ModuleDict({"metric": make()}), coarse(5000)
    parent.metric.update(preds + 32, target)
    parent.to(torch.bfloat16).half()
    parent.metric.update(preds + 32, target)
    assert parent.metric.compute().item() == expected(preds.repeat(2), target.repeat(2))


def test_a_collection_merges_only_what_may_be_merged(make):
    members = {"plain": {}, "wide": {"min_tpr": 0.5}, "ignoring": {"ignore_index": 0}}
    collection = MetricCollection({name: make(**options) for name, options in members.items()})
    preds, target = coarse()
    collection.update(preds[target == 1], target[target == 1])  # which leaves all three with equal states
    collection.update(preds[target == 0], target[target == 0])
    with pytest.warns(TooFewSamplesWarning):
        values = collection.compute()
    assert sorted(map(sorted, collection.compute_groups.values())) == [["ignoring"], ["plain", "wide"]]
    assert values["plain"].item() == expected(preds, target)
    assert values["wide"].item() == expected(preds, target, min_tpr=0.5)
    assert values["ignoring"].isnan()


def test_classwise_wrapper(make):
    options, inputs = {"task": "multiclass", "num_classes": 3, "average": None}, multiclass()
    values = ClasswiseWrapper(make(**options), labels=list("abc"), prefix="tpauc_")(*inputs)
    assert [values[f"tpauc_{name}"].item() for name in "abc"] == expected(*inputs, **options)


def test_tracker_finds_the_best_step(make):
    tracker = MetricTracker(make(), maximize=None)
    for shift in (1.5, 2.5, 2):
        tracker.increment()
        tracker.update(*coarse(shift=shift))
    assert tracker.best_metric(return_step=True) == (expected(*coarse(shift=2.5)), 1)


def test_plot_shows_the_values(make):
    metric = make()
    values = [metric(*coarse(shift=shift)) for shift in (1.5, 2.5)]
    assert metric.plot(values)[1].lines[0].get_ydata().tolist() == [value.item() for value in values]
    assert float(metric.plot()[1].lines[0].get_ydata()[0]) == metric.compute().item()
    plt.close("all")


def test_a_third_label_is_found_across_batches(make):
    metric, (preds, target) = make(), coarse()
    metric.update(preds, target)
    metric.update(preds, 2 * target - 1)
    with pytest.raises(ValueError, match=r"holds \[-1, 0, 1\]"):
        metric.compute()


def test_checks_can_be_turned_off(make):
    preds, target = torch.tensor([math.nan]), torch.tensor([1])
    make(validate_args=False).update(preds, target)
    with pytest.raises(ValueError, match="NaN"):
        make().update(preds, target)


def test_nothing_seen_gives_nan(make):
    with pytest.warns(UserWarning, match="0 positives and 0 negatives|before the ``update``"):
        assert make().compute().isnan()


@pytest.mark.parametrize(("dtype", "size"), [(torch.float16, 2), (torch.float32, 4), (torch.float64, 8)])
def test_a_score_is_kept_in_its_own_size_with_one_byte_of_label(dtype, size):
    metric = TwoWayPartialAUC(**REGION)
    metric.update(*scored(1000, dtype=dtype))
    assert sum(part.untyped_storage().nbytes() for state in metric.metric_state.values() for part in state) == 1000 * (
        size + 1
    )


def test_wide_scores_stay_wide_beside_narrow_ones():
    metric, (preds, target) = TwoWayPartialAUC(**REGION), scored(400, shift=2)
    metric.update(torch.zeros(1, dtype=torch.bfloat16), torch.zeros(1))
    metric.update(1 + preds * 1e-12, target)
    assert metric.compute().item() == expected(
        torch.cat([torch.tensor([-99]), preds]), torch.cat([torch.zeros(1), target])
    )


def test_operating_points_cover_every_batch():
    metric, (preds, target) = TwoWayPartialAUC(**REGION), coarse()
    for batch in zip(preds.split(150), target.split(150), strict=True):
        metric.update(*batch)
    assert metric.operating_points().safest == operating_points(preds, target, **REGION).safest is not None


def test_weights_are_for_all_batches_or_none():
    metric = TwoWayPartialAUC(**REGION, edges="exact")
    metric.update(*coarse(), torch.ones(400))
    metric.update(*coarse())
    with pytest.raises(ValueError, match="all or to none"):
        metric.compute()


def test_batches_of_any_size_and_dtype_are_read_without_joining_them(monkeypatch):
    monkeypatch.setattr("lightning_tpauc.functional._counting._CHUNK", 16)
    metric, (preds, target) = TwoWayPartialAUC(**REGION, ignore_index=5), coarse()
    target[::7] = 5
    for number, rows in enumerate(torch.arange(400).tensor_split([0, 3, 5, 5, 100, 110, 111, 300])):
        metric.update(preds[rows].to((torch.float16, torch.float64, torch.bfloat16)[number % 3]), target[rows])
    assert metric.compute().item() == pytest.approx(polygon_value(preds[target != 5], target[target != 5], 0.7, 0.3))
