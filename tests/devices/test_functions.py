"""The objectives, the metrics and the statistics."""

import math
import warnings

import numpy as np
import pytest
import torch

from lightning_tpauc import BinnedTwoWayPartialAUC, TwoWayPartialAUC, functional, losses
from tests.support.objectives import NAMES, build
from tests.support.reference import scored, value_and_gradient

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def assert_same_as_on_cpu(hardware, work, **tolerances):
    """Values and dtypes alike."""
    expected = work(torch.device("cpu"))
    with hardware.active() as device:
        torch.testing.assert_close(work(device), expected, check_device=False, **tolerances)


def batch(device, size=96, seed=0):
    return tuple(part.to(device) for part in scored(size, seed=seed, dtype=torch.float32))


@pytest.mark.parametrize("name", NAMES)
def test_every_objective(hardware, name):
    def work(device):
        objective, results = build(name, ignore_index=255).to(device), []
        for seed, training in enumerate([True, True, False]):
            preds, target = batch(device, seed=seed)
            target[:3] = 255
            index, objective = torch.arange(96, device=device), objective.train(training)
            results.append(value_and_gradient(lambda z: objective(z, target, index=index), preds))  # noqa: B023
        return results, objective.state_dict()

    assert_same_as_on_cpu(hardware, work, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["band", "tpauc", "scaled-sigmoid+bce", "pauci"])
def test_float_labels_hard_or_soft_and_weights(hardware, name):
    def work(device):
        (preds, target), weights = batch(device), np.linspace(0.5, 2, 96)
        calls = [(target.float(), None), (2.0 * target - 1, None), (0.8 * target + 0.1, weights)]
        return [value_and_gradient(lambda z: build(name)(z, y, sample_weight=w), preds) for y, w in calls]  # noqa: B023

    assert_same_as_on_cpu(hardware, work, rtol=1e-4, atol=1e-5)


def test_more_pairs_than_one_tile_holds(hardware):
    def work(device):
        preds, target = batch(device, 5000)
        return value_and_gradient(lambda z: build("logistic")(z, target), preds)

    assert_same_as_on_cpu(hardware, work, rtol=1e-4, atol=1e-6)


def test_a_weighting_and_its_penalty_are_derived_from_each_other(hardware):
    def work(device):
        grid = torch.linspace(0.1, 0.9, 5).to(device)
        return losses.CustomWeighting(torch.sqrt).penalty(grid), losses.CustomWeighting(penalty=lambda v: v**3)(grid)

    assert_same_as_on_cpu(hardware, work)


CASES = {
    "plain": ({}, lambda preds, target: (preds, target)),
    "missing the region": ({"signed": True}, lambda preds, target: (-preds, target)),
    "tied integers": ({}, lambda preds, target: ((4 * preds).long(), target)),
    "half precision": ({}, lambda preds, target: (preds.half(), target)),
    "NumPy weights": ({"edges": "exact"}, lambda preds, target: (preds, target, np.linspace(0.1, 2, len(preds)))),
    "softmax": (
        {"task": "multiclass", "num_classes": 2, "softmax": True},
        lambda preds, target: (torch.stack([preds.sin(), preds], 1), target),
    ),
}


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("kind", [TwoWayPartialAUC, BinnedTwoWayPartialAUC])
@pytest.mark.parametrize("case", CASES)
def test_both_metrics(hardware, kind, case, deterministic):
    options, inputs = CASES[case]

    def work(device):
        metric = kind(**REGION, **options, **({"bits": 5} if kind is BinnedTwoWayPartialAUC else {})).to(device)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The binned estimate")
            of_batches = [metric(*inputs(*batch(device, 300, seed))) for seed in range(2)]
            assert metric.compute().dtype == torch.float64
            return of_batches, metric.compute().to(metric.device)  # where Lightning moves what is logged

    assert_same_as_on_cpu(hardware, work)


def test_thresholds_and_statistics(hardware):
    def work(device):
        (preds, target), other = batch(device, 600), batch(device, 600)[0].sin()
        metric, groups = TwoWayPartialAUC(**REGION).to(device), torch.arange(600, device=device) // 2
        metric.update(preds, target)
        few, weighting = REGION | {"resamples": 100}, losses.PolynomialWeighting()
        return [
            functional.two_way_partial_auc(preds, target, **REGION),
            metric.operating_points(),
            functional.operating_points(preds, target, **REGION),
            functional.two_way_partial_auc_interval(preds, target, groups=groups, **few),
            functional.two_way_partial_auc_interval(preds, target, method="analytic", **REGION),
            functional.compare_two_way_partial_auc(preds, preds + other, target, **few),
            functional.tpauc_risks(preds, target, weighting=weighting, **REGION),
            functional.upper_bound_condition(preds, target, weighting=weighting, p=preds[:2].sigmoid(), **REGION),
        ]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", functional.UnreliableIntervalWarning)
        assert_same_as_on_cpu(hardware, work, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["tpauc", "bce", "scaled-sigmoid+bce", "band", "pauci"])
def test_a_loss_waits_for_the_device_once_in_fifty_steps(hardware, name):
    with hardware.active() as device:
        objective, (preds, target) = build(name).to(device), batch(device)
        with hardware.counting_waits() as waits:
            for _ in range(100):
                value_and_gradient(lambda z: objective(z, target), preds)
    assert len(waits) == 2


@pytest.mark.parametrize(
    ("score", "label", "message"), [(math.nan, 0, "diverged"), (0, 2, "must hold the labels"), (0, -1, "the labels")]
)
@pytest.mark.parametrize("step", [0, 7])
def test_a_fault_is_named_within_fifty_steps_and_gives_no_number_until_then(hardware, score, label, message, step):
    with hardware.active() as device, pytest.raises(ValueError, match=message):
        objective = build("tpauc")
        for number in range(step + 50 if step else 1):
            preds, target = batch(device)
            if number == step:
                preds[0], target[0] = score, label
            assert objective(preds, target).isnan() == (number == step)


@pytest.mark.parametrize("name", NAMES)
def test_an_overflow_gives_a_gradient_that_is_skipped_and_leaves_the_state_alone(hardware, name):
    with hardware.active() as device:
        (preds, target), index = batch(device), torch.arange(96, device=device)
        spoiled, sound = build(name).to(device), build(name).to(device)
        overflowed = preds.half()
        overflowed[0] = math.inf
        assert not value_and_gradient(lambda z: spoiled(z, target, index=index), overflowed)[1].isfinite().any()
        results = [value_and_gradient(lambda z: f(z, target, index=index), preds.half()) for f in (spoiled, sound)]  # noqa: B023
        torch.testing.assert_close(*([part.cpu() for part in result] for result in results))


@pytest.mark.parametrize("name", ["tpauc", "sota-s", "memory"])
def test_a_model_that_always_overflows_has_diverged(hardware, name):
    with hardware.active() as device, pytest.raises(ValueError, match="diverged.*bfloat16"):
        objective, (preds, target) = build(name).to(device), batch(device)
        for _ in range(51):
            objective(preds.half() * math.inf, target, index=torch.arange(96, device=device))


def test_states_on_the_cpu_reach_a_backend_that_serves_only_the_device(hardware, monkeypatch):
    """As NCCL does. Two ranks are played, which have seen the same."""

    def all_gather(parts, tensor, group):
        assert tensor.device.type == hardware.device.type
        for part in parts:
            part.copy_(tensor)

    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda group: f"{hardware.device.type}:nccl")
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 2)
    monkeypatch.setattr(torch.distributed, "all_gather", all_gather)
    with hardware.active() as device:
        metric = TwoWayPartialAUC(**REGION, compute_on_cpu=True, distributed_available_fn=lambda: True).to(device)
        metric.update(*batch(device))
        twice = (part.repeat(2) for part in batch("cpu"))
        assert metric.compute() == functional.two_way_partial_auc(*twice, **REGION)
