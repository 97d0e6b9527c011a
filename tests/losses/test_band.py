import math

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from lightning_tpauc import losses
from lightning_tpauc.functional import two_way_partial_auc
from lightning_tpauc.losses import BandWeighting, Batch, make_objective
from tests.support.reference import pair_matrix_risk, scored, value_and_gradient

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def weights_of(weighting, logits, target):
    return weighting.weigh(Batch(logits, torch.stack([target, 1 - target]).to(logits.dtype), None, True, False))


def formula(logits, target, alpha, beta, weighting):
    """With sorted quantiles, where the product has a histogram."""
    positives, negatives = logits[target == 1], logits[target == 0]
    ends = (
        positives.quantile(min(1, weighting.widening * alpha)),
        negatives.quantile(max(0, 1 - weighting.widening * beta)),
    )
    softness = weighting.softness * (positives.median() - negatives.median()).abs()
    band = ((logits - min(ends)) / softness).sigmoid() * ((max(ends) - logits) / softness).sigmoid()
    return (1 - weighting.floor) * band / band.mean() + weighting.floor


@pytest.mark.parametrize(("min_tpr", "max_fpr"), [(0.7, 0.3), (0.95, 0.05), (0, 0.1), (0.8, 1), (0, 1)])
def test_the_weights_are_the_formulas(min_tpr, max_fpr):
    (logits, target), weighting = scored(20_000, shift=2), BandWeighting(min_tpr, max_fpr)
    found, expected = weights_of(weighting, logits, target), formula(logits, target, 1 - min_tpr, max_fpr, weighting)
    assert found.mean() == pytest.approx(1) and (found - expected).abs().mean() < 0.01
    loss = make_objective("band", min_tpr=min_tpr, max_fpr=max_fpr)
    reference = lambda z: binary_cross_entropy_with_logits(z, target.double(), found)  # noqa: E731
    torch.testing.assert_close(
        value_and_gradient(lambda z: loss(z, target), logits), value_and_gradient(reference, logits)
    )


@pytest.mark.parametrize(
    ("surrogate", "ell", "on_logits"),
    [
        ("square", lambda t: (1 - t) ** 2, False),
        ("exponential", lambda t: (-t).exp(), False),
        ("hinge", lambda t: (1 - t).relu(), False),
        ("squared_hinge", lambda t: (1 - t).relu() ** 2, False),
        ("logistic", lambda t: softplus(-t), True),
    ],
)
def test_it_weighs_the_pairs_of_every_surrogate(surrogate, ell, on_logits):
    logits, target = scored(300)
    weights = weights_of(BandWeighting(**REGION), logits, target)
    by_size = {len(part): part for part in (weights[target == 1], weights[target == 0])}
    expected = pair_matrix_risk(logits, target, lambda h: by_size[len(h)], ell, on_logits=on_logits)
    torch.testing.assert_close(losses.TPAUCLoss(BandWeighting(**REGION), surrogate=surrogate)(logits, target), expected)


def test_the_true_probability_is_a_fixed_point_and_a_constant_score_is_none():
    truth = 1.5 * torch.randn(400_000, dtype=torch.float64) - 2
    target, loss = torch.bernoulli(truth.sigmoid()), make_objective("band", **REGION)

    def slope(factor):
        return value_and_gradient(lambda x: loss(x * truth, target), torch.tensor(factor))[1].abs()

    assert slope(1.0) < 0.01 < 0.1 < min(slope(0.0), slope(0.7), slope(1.5))


@pytest.mark.parametrize(("positives", "floor", "widening"), [(1, 0.75, 1.6), (32, 0.5, 1.5), (128, 0.25, 1.15)])
def test_few_positives_raise_the_floor_and_widen_the_band(positives, floor, widening):
    target = (torch.arange(4 * positives) < positives).long()
    logits = torch.randn(len(target), dtype=torch.float64) + 2 * target
    fixed = BandWeighting(**REGION, floor=floor, widening=widening, cautious=False)
    torch.testing.assert_close(weights_of(BandWeighting(**REGION), logits, target), weights_of(fixed, logits, target))
    assert weights_of(BandWeighting(**REGION), logits, 0 * target).tolist() == [1] * len(target)


@pytest.mark.parametrize(("batch_size", "least_gain"), [(16, 0.0), (1024, 0.02)])
def test_it_gains_where_a_linear_model_cannot_fit(batch_size, least_gain):
    """A tenth of the positives lie far off and are lost, and they drag cross-entropy's direction along."""
    target = (torch.rand(20_000) < 0.2).float()
    inputs = torch.randn(20_000, 2) + target[:, None] * torch.tensor([2.0, 1.0])
    lost = (target == 1) & (torch.rand(20_000) < 0.1)
    inputs[lost] = torch.randn(int(lost.sum()), 2) + torch.tensor([0.0, -8.0])
    values = {}
    for name in ("bce", "band"):
        torch.manual_seed(1)
        model, loss = torch.nn.Linear(2, 1), make_objective(name, min_tpr=0.6, max_fpr=0.2, warmup_steps=60)
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        for step in range(300):
            rows, optimizer.param_groups[0]["lr"] = torch.randint(20_000, (batch_size,)), 0.1 * (1 - step / 300)
            optimizer.zero_grad()
            loss(model(inputs[rows]), target[rows]).backward()
            optimizer.step()
        values[name] = two_way_partial_auc(model(inputs), target, min_tpr=0.6, max_fpr=0.2)
    assert values["band"] > values["bce"] + least_gain


def pauci_formula(logits, target, variables):
    (a, b, s, s_prime, gamma), f = variables, logits.sigmoid()
    positives, negatives = f[target == 1], f[target == 0]
    p, n = (positives - a) ** 2 - 2 * (1 + gamma) * positives, (negatives - b) ** 2 + 2 * (1 + gamma) * negatives
    return s + softplus(p - s, 2).mean() / 0.4 + s_prime + softplus(n - s_prime, 2).mean() / 0.2 - gamma**2


def test_pauci_steps_along_the_gradient_of_its_formula():
    loss, (logits, target) = make_objective("pauci", min_tpr=0.6, max_fpr=0.2), scored(200)
    for _ in range(100):
        variables = loss.state["variables"].double()
        expected = value_and_gradient(lambda z: pauci_formula(z, target, variables), logits)  # noqa: B023
        slope = value_and_gradient(lambda v: pauci_formula(logits, target, v), variables)[1]
        torch.testing.assert_close(value_and_gradient(lambda z: loss(z, target), logits), expected)
        a, b, s, s_prime, gamma = (variables - 0.1 * slope * torch.tensor([1, 1, 1, 1, -1])).tolist()
        a, b = min(max(a, 0), 1), min(max(b, 0), 1)
        stepped = [a, b, min(max(s, -4), 1), min(max(s_prime, 0), 5), min(max(gamma, -a, b - 1), 1)]
        assert loss.state["variables"].tolist() == pytest.approx(stepped)


def test_a_warm_up_counts_training_calls_and_is_saved():
    (logits, target), loss = scored(50), make_objective("tpauc", warmup_steps=2)
    bce, risk = binary_cross_entropy_with_logits(logits, target.double()), make_objective("tpauc")(logits, target)
    assert loss.eval()(logits, target) == risk
    torch.testing.assert_close(loss.train()(logits, target), bce)
    resumed = make_objective("tpauc", warmup_steps=2)
    resumed.load_state_dict(loss.state_dict())
    torch.testing.assert_close([resumed(logits, target) for _ in range(2)], [bce, risk])


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: make_objective("band")(*scored(9)), "needs `min_tpr` and `max_fpr`"),
        (lambda: make_objective("bands"), "'band'"),
        (lambda: make_objective("bce", min_tpr=70), "write 0.7"),
        (lambda: make_objective("band", warmup_steps=0.2), "whole number of steps"),
        (lambda: BandWeighting(floor=math.inf), "from 0 to 1"),
        (
            lambda: make_objective("sota-s")(torch.zeros(2, 4, 4), torch.ones(2, 4, 4), index=torch.arange(2)),
            "For masks",
        ),
    ],
)
def test_mistakes_are_named(work, message):
    with pytest.raises(ValueError, match=message):
        work()
