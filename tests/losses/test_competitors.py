import math

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import sigmoid_focal_loss

from lightning_tpauc import losses
from tests.support.objectives import build
from tests.support.reference import scored, value_and_gradient


def class_weights(positives, negatives):
    inverse = torch.tensor([1 / negatives, 1 / positives], dtype=torch.float64)
    return 2 * inverse / inverse.sum()


@pytest.mark.parametrize(
    ("name", "weights", "focusing"),
    [
        ("bce", class_weights(1, 1), 0),
        ("focal", class_weights(1, 1), 2),
        ("ce-rw", class_weights(100, 900), 0),
        ("cbce", class_weights(1 - 0.999**100, 1 - 0.999**900), 0),
        ("cbfocal", class_weights(1 - 0.999**100, 1 - 0.999**900), 2),
    ],
)
def test_pointwise_losses_match_torchvision(name, weights, focusing):
    logits, target = scored(90)
    expected = value_and_gradient(
        lambda z: (sigmoid_focal_loss(z, target.double(), -1, focusing) * weights[target]).mean(), logits
    )
    torch.testing.assert_close(value_and_gradient(lambda z: build(name)(z, target), logits), expected)


def test_class_counts_are_asked_for_and_kept_in_the_checkpoint():
    loss = losses.ReweightedLoss()
    with pytest.raises(ValueError, match="class_counts"):
        loss(*scored(9))
    loss.load_state_dict(losses.ReweightedLoss((5, 50)).state_dict())
    assert loss.class_counts == (5, 50)


def test_a_weighted_sum_adds_its_terms():
    logits, target = scored(90)
    mixed = losses.WeightedSum([losses.TPAUCLoss(), losses.CrossEntropyLoss()], [2, 0.25])
    expected = 2 * losses.TPAUCLoss()(logits, target) + 0.25 * binary_cross_entropy_with_logits(logits, target.double())
    torch.testing.assert_close(mixed(logits, target), expected)


def test_memory_pairs_a_batch_with_the_latest_samples():
    logits, target = scored(60)
    memory = losses.WithMemory(losses.TPAUCLoss(), size=30)
    for rows in torch.arange(50).split(10):
        memory(logits[rows], target[rows])
    value, gradient = value_and_gradient(lambda z: losses.TPAUCLoss()(z, target[20:]), logits[20:])
    torch.testing.assert_close(
        value_and_gradient(lambda z: memory(z, target[50:]), logits[50:]), (value, 4 * gradient[-10:])
    )


def squared_hinges(logits, target, margin):
    scores = logits.sigmoid()
    return (margin - scores[target == 1][:, None] + scores[target == 0]).relu() ** 2


@pytest.mark.parametrize("tau", [0.7, math.inf])
def test_sota_follows_its_moving_averages(tau):
    loss = losses.SOPAsLoss(0.5, margin=0.6) if tau == math.inf else losses.SOTAsLoss(0.5, tau, margin=0.6)
    inner, outer = torch.zeros(100).double(), 0
    for seed in range(5):
        logits, target = scored(40, seed=seed)
        index = torch.randperm(100)[:40]
        rows, exponentials = index[target == 1], (squared_hinges(logits, target, 0.6) / 0.5).exp()
        inner[rows] = 0.1 * inner[rows] + 0.9 * exponentials.mean(1)
        outer = 1 if tau == math.inf else 0.1 * outer + 0.9 * (inner[rows] ** (0.5 / tau)).mean()
        weights = inner[rows, None] ** (0.5 / tau - 1) * exponentials / outer
        expected = value_and_gradient(lambda z, w=weights, y=target: (w * squared_hinges(z, y, 0.6)).mean(), logits)[1]
        gradient = value_and_gradient(lambda z, y=target, i=index: loss(z, y, index=i), logits)[1]
        torch.testing.assert_close(gradient, expected)


@pytest.mark.parametrize("training", [False, True])
def test_sota_without_averaging_is_its_objective(training):
    logits, target = scored(60)

    def objective(z):
        return 0.7 * ((squared_hinges(z, target, 1) / 0.5).exp().mean(1) ** (0.5 / 0.7)).mean().log()

    loss = losses.SOTAsLoss(0.5, 0.7, update_rate=1).train(training)
    result = value_and_gradient(lambda z: loss(z, target, index=torch.arange(60)), logits)
    torch.testing.assert_close(result, value_and_gradient(objective, logits))


def test_staco_follows_its_updates():
    loss = losses.STACOLoss(0.7, 0.3)
    s, y, outer = torch.zeros(100).double(), torch.ones(100).double(), 0
    for seed in range(12):
        logits, target = scored(60, seed=seed)
        logits, index = logits.requires_grad_(), torch.randperm(100)[:60]
        rows, pairs = index[target == 1], squared_hinges(logits, target, 0.5)
        g = s[rows] + (pairs - s[rows, None]).relu().mean(1) / 0.3
        y[rows] = (y[rows] + 0.1 * (g.detach() - outer) / 0.3).clamp(0, 1)
        expected = outer + (y[rows] * (g - outer)).mean() / 0.3
        s[rows] = (s[rows] - 0.1 * y[rows] / 0.3 * (1 - (pairs > s[rows, None]).double().mean(1) / 0.3)).relu()
        outer = outer - 0.1 * (1 - y[rows].mean() / 0.3)
        result = value_and_gradient(lambda z, t=target, i=index: loss(z, t, index=i), logits.detach())
        torch.testing.assert_close(result, (expected.detach(), torch.autograd.grad(expected, logits)[0]))


def test_staco_finds_the_mean_of_the_hardest_pairs():
    logits, target = torch.randn(100).double(), (torch.arange(100) < 40).long()
    expected = squared_hinges(logits, target, 0.5).topk(18).values.mean(1).topk(12).values.mean()
    loss = losses.STACOLoss(0.7, 0.3, step_size=0.01)
    values = [loss(logits, target, index=torch.arange(100)) for _ in range(2000)]
    assert torch.stack(values[-500:]).mean().item() == pytest.approx(expected.item(), rel=0.01)
    torch.testing.assert_close(loss.eval()(logits, target), expected)


@pytest.mark.parametrize("name", ["sota-s", "staco"])
@pytest.mark.parametrize(("index", "message"), [(None, "return_indices=True"), (torch.arange(40) - 1, "from 0")])
def test_a_state_for_each_sample_needs_indices(name, index, message):
    with pytest.raises(ValueError, match=message):
        build(name)(*scored(40), index=index)
