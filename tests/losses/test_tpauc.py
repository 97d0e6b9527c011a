import pytest
import torch
from torch.nn.functional import softplus
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lightning_tpauc import ExponentialWeighting, PolynomialWeighting, TPAUCLoss, losses
from lightning_tpauc.functional import _pairs
from tests.support.objectives import NAMES, build
from tests.support.reference import pair_matrix_risk, scored, value_and_gradient

WEIGHTINGS = {
    "poly": (PolynomialWeighting(11), lambda h: h**0.1),
    "convex": (PolynomialWeighting(1.5), lambda h: h**2),
    "exp": (ExponentialWeighting(8), lambda h: 1 - (-8 * h).exp()),
    "uniform": (losses.UniformWeighting(), torch.ones_like),
    "own-phi": (losses.CustomWeighting(penalty=lambda v: v**3 / 3), torch.sqrt),
}
SURROGATES = {
    "square": ({}, lambda t: (1 - t) ** 2, False),
    "square-margin": ({"margin": 0.3}, lambda t: (0.3 - t) ** 2, False),
    "exponential": ({"surrogate": "exponential"}, lambda t: (-t).exp(), False),
    "hinge": ({"surrogate": "hinge", "margin": 0.5}, lambda t: (0.5 - t).relu(), False),
    "squared-hinge": ({"surrogate": "squared_hinge", "margin": 0.5}, lambda t: (0.5 - t).relu() ** 2, False),
    "logistic": ({"surrogate": "logistic"}, lambda t: softplus(-t), True),
    "own": ({"surrogate": torch.cos}, torch.cos, False),
    "own-on-logits": ({"surrogate": losses.CustomSurrogate(torch.cos, on_logits=True)}, torch.cos, True),
}


def assert_same(loss, reference, preds):
    torch.testing.assert_close(
        value_and_gradient(loss, preds), value_and_gradient(reference, preds), rtol=1e-9, atol=1e-12
    )


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("surrogate", SURROGATES)
@pytest.mark.parametrize(("detach", "normalize"), [(False, False), (True, False), (False, True), (True, True)])
def test_matches_the_pair_matrix(weighting, surrogate, detach, normalize, monkeypatch):
    monkeypatch.setattr(_pairs, "_TILE", 500)
    logits, target = scored(90)
    (weighting, psi), (options, ell, on_logits) = WEIGHTINGS[weighting], SURROGATES[surrogate]
    options = options | {"detach_weights": detach, "normalize_weights": normalize}

    def reference(z):
        return pair_matrix_risk(z, target, psi, ell, on_logits=on_logits, detach=detach, normalize=normalize)

    loss, of_probabilities = TPAUCLoss(weighting, **options), TPAUCLoss(weighting, from_logits=False, **options)
    assert loss.surrogate.on_logits == on_logits
    assert_same(lambda z: loss(z, target), reference, logits)
    assert_same(lambda z: loss(z, 2 * target - 1), reference, logits)
    assert_same(lambda z: of_probabilities(z.sigmoid(), target), reference, logits)


def test_no_options_give_the_slides_formula():
    logits, target = scored(90)
    psi, ell = WEIGHTINGS["poly"][1], SURROGATES["square"][1]
    assert_same(lambda z: 3 * TPAUCLoss()(z, target), lambda z: 3 * pair_matrix_risk(z, target, psi, ell), logits)


def test_second_derivatives_are_right():
    logits, target = scored(12)
    for labels in (target, 2 * target - 1):
        assert torch.autograd.gradgradcheck(lambda z, y=labels: TPAUCLoss()(z, y), logits.requires_grad_())


@pytest.mark.parametrize("name", ["poly", "tpauc", "squared_hinge", "exponential"])
def test_float32_is_accurate_on_a_million_scores(name):
    logits, target = scored(1_000_000)
    narrow, wide = (value_and_gradient(lambda z: build(name)(z, target), z) for z in (logits.float(), logits))
    assert narrow[0].item() == pytest.approx(wide[0].item(), rel=1e-5)
    assert (narrow[1] - wide[1]).norm() < 1e-4 * wide[1].norm()


def hardest_differences(scores, target, hard_positives, hard_negatives):
    positives = scores[target == 1].topk(hard_positives, largest=False).values
    return positives[:, None] - scores[target == 0].topk(hard_negatives).values


@pytest.mark.parametrize(
    ("min_tpr", "max_fpr", "counts"), [(0.8, 0.3, (20, 60)), (0, 0.3, (100, 60)), (0.999, 0.001, (1, 1))]
)
def test_hard_selection_is_op0(min_tpr, max_fpr, counts):
    logits, target = torch.randn(300).double(), (torch.arange(300) % 3 == 0).long()
    loss = TPAUCLoss(losses.HardestWeighting(min_tpr, max_fpr))
    assert_same(
        lambda z: loss(z, target),
        lambda z: ((1 - hardest_differences(z.sigmoid(), target, *counts)) ** 2).mean(),
        logits,
    )


def test_scaled_sigmoid_matches_its_formula_and_ignores_shrinking():
    logits, target = torch.randn(300).double(), (torch.arange(300) % 3 == 0).long()
    loss = build("scaled-sigmoid")

    def reference(z):  # 1.25 times 0.3 of 100 and of 200
        return (-hardest_differences(z, target, 37, 75) / (0.1 * z.std())).sigmoid().mean()

    assert_same(lambda z: loss(z, target), reference, logits)
    torch.testing.assert_close(loss(logits / 50, target), loss(logits, target))


def test_one_way_weighs_only_the_negatives():
    logits, target = scored(90)

    def reference(z):
        positives, negatives = z[target == 1].sigmoid()[:, None], z[target == 0].sigmoid()
        return (negatives.sqrt() * (1 - positives + negatives) ** 2).mean()

    assert_same(lambda z: TPAUCLoss(losses.OneWayWeighting(PolynomialWeighting(3)))(z, target), reference, logits)


def test_probabilities_of_exactly_0_and_1_have_finite_gradients():
    preds, target = torch.tensor([0.0, 1, 0, 1]), torch.tensor([1, 1, 0, 0])
    value, gradient = value_and_gradient(lambda p: TPAUCLoss(from_logits=False)(p, target), preds)
    assert value == 1
    assert gradient.isfinite().all()


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.size = max([self.size] + [leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf)])
        return result


@pytest.mark.parametrize("name", NAMES)
def test_no_objective_holds_the_pair_matrix(name):
    logits, target = scored(4000, share=0.5, dtype=torch.float32)
    saved = []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x)
    with LargestTensor() as largest, hooks:
        value_and_gradient(lambda z: build(name)(z, target, index=torch.arange(4000)), logits)
    assert 0 < largest.size <= _pairs._TILE < 2000 * 2000 / 10
    assert sum(saved) < 100 * 4000


@pytest.mark.parametrize("name", ["band", "tpauc", "exp", "exponential", "squared_hinge", "logistic", "scaled-sigmoid"])
@pytest.mark.slow
def test_compiles_as_one_graph(name):
    loss = build(name, ignore_index=9)
    loss.validate_args = False
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for seed in range(2):
        logits, target = scored(64, seed=seed)
        with torch.compiler.set_stance("fail_on_recompile" if seed else "default"):
            assert_same(lambda z, y=target: compiled(z, y), lambda z, y=target: loss(z, y), logits)


@pytest.mark.parametrize("name", ["poly", "tpauc", "exp", "exponential", "squared_hinge", "hardest", "bce"])
def test_without_checks_the_host_never_reads_a_value(name):
    """The meta device has shapes and no data, so any synchronisation or data-dependent shape would raise."""
    loss = build(name, ignore_index=9)
    loss.validate_args = False
    logits, target = (part.to("meta") for part in scored(64))
    assert value_and_gradient(lambda z: loss(z, target), logits)[1].shape == (64,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PolynomialWeighting(0.1), "use gamma=11"),
        (lambda: ExponentialWeighting(0), "above 0"),
        (lambda: TPAUCLoss(surrogate="squared"), "must be one of"),
        (lambda: TPAUCLoss(surrogate="logistic", margin=0.5), "have a `margin`"),
        (lambda: TPAUCLoss(torch.sqrt), "CustomWeighting"),
        (lambda: TPAUCLoss(from_logits=False)(*scored(9)), "must be probabilities"),
        (lambda: TPAUCLoss(losses.HardestWeighting())(*scored(9)), "needs `min_tpr` and `max_fpr`"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
