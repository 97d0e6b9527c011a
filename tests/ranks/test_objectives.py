import math

import pytest
import torch

from lightning_tpauc.losses import PerLabel
from tests.support.objectives import NAMES, build, takes_weights
from tests.support.ranks import on_ranks, uneven_cuts
from tests.support.reference import scored, scored_labels

pytestmark = pytest.mark.slow


def step_of_labels(name, rank, world, accelerator):
    """The first rank has never measured the first label, and has no positive of the second."""
    layer, objective = torch.nn.Linear(3, 3).double().to(accelerator), PerLabel(build(name), 3).to(accelerator)
    model = torch.nn.parallel.DistributedDataParallel(layer) if world > 1 else layer
    inputs, target = (part.to(accelerator) for part in scored_labels(40))
    target[:5, 0], target[:5, 1] = torch.nan, 0
    rows = torch.arange(40, device=accelerator).tensor_split(uneven_cuts(40, world)[1])[rank]
    objective(model(inputs[rows]), target[rows], index=rows).backward()
    return layer.weight.grad


def training_steps(rank, world, accelerator="cpu"):
    results = {}
    for name in NAMES:
        torch.manual_seed(0)
        layer, objective = torch.nn.Linear(3, 1).double().to(accelerator), build(name).to(accelerator)
        model = torch.nn.parallel.DistributedDataParallel(layer) if world > 1 else layer
        for number, cuts in enumerate(uneven_cuts(40, world)):
            inputs, target = torch.randn(40, 3).double().to(accelerator), scored(40, seed=number)[1].to(accelerator)
            target[:5] = 0  # so that one of the cuts leaves a rank without positives
            rows = torch.arange(40, device=accelerator).tensor_split(cuts)[rank]
            layer.zero_grad()
            value = objective(model(inputs[rows]), target[rows], index=rows)
            value.backward()
            results[f"{name}, step {number}"] = (value.detach(), layer.weight.grad.clone(), layer.bias.grad.clone())
        if takes_weights(name):  # soft labels on the last rank alone
            soft, weights = target.double(), torch.rand(40).double().to(accelerator)
            soft[-3:], rows = 0.3, torch.arange(40, device=accelerator).tensor_split(world)[rank]
            layer.zero_grad()
            objective(model(inputs[rows]), soft[rows], sample_weight=weights[rows]).backward()
            results[f"{name}, weighted"] = layer.weight.grad.clone()
        results[f"{name}, state"] = objective.state_dict()
        results[f"{name}, many labels"] = step_of_labels(name, rank, world, accelerator)
    return results


def test_several_processes_give_the_gradient_of_one(on_each_rank):
    expected = training_steps(0, 1)
    for results in on_each_rank(training_steps):
        torch.testing.assert_close(results, expected, rtol=0, atol=1e-10)


def numbers_exchanged(rank, world):
    sizes = []
    torch.distributed.all_gather = lambda *_, **__: sizes.append(math.inf)
    reduce = torch.distributed.all_reduce
    torch.distributed.all_reduce = lambda tensor, *op, group: (
        sizes.append(tensor.numel()) or reduce(tensor, *op, group=group)
    )
    totals = {}
    for name in ("tpauc", "poly", "exp", "sqauc", "exponential", "one-way", "bce"):
        preds, target = scored(1000, seed=rank)
        build(name)(preds.requires_grad_(), target).backward()
        totals[name] = sum(sizes)
        sizes.clear()
    return totals


def test_factorised_losses_exchange_a_few_numbers():
    totals = on_ranks(numbers_exchanged, 2)[0]
    assert totals.pop("one-way") == 10  # with each class's largest weight, for normalising in log space
    assert all(0 < total <= 8 for total in totals.values())
