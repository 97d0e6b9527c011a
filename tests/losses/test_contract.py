"""What every objective must do."""

import copy
import io
import math

import pytest
import torch

from lightning_tpauc import losses
from tests.support.objectives import NAMES, build, takes_weights
from tests.support.reference import scored, value_and_gradient

every_objective = pytest.mark.parametrize("name", NAMES)


def step(objective, preds, target, index=None):
    index = torch.arange(target.numel()) if index is None else index
    return value_and_gradient(lambda x: objective(x, target, index=index), preds)


def test_the_contract_covers_every_exported_objective():
    covered = {type(part) for name in NAMES for part in build(name).modules()} | {losses.PerLabel}
    exported = [getattr(losses, name) for name in losses.__all__ if name != "make_objective"]
    abstract = (losses.Objective, losses.BinaryObjective)
    assert {kind for kind in exported if issubclass(kind, losses.Objective) and kind not in abstract} <= covered


AWKWARD = [
    ([], []),
    ([0.3], [1]),
    ([0.3], [0]),
    ([0.3, -1], [1, 1]),
    ([0.3, -1], [0, 0]),
    ([0, 0, 0], [1, 0, 0]),
    ([1e4, -1e4], [1, 0]),
    ([-1e4, 1e4], [1, 0]),
    ([1e4, 1e4], [1, 0]),
    ([-1e4, -1e4], [1, 0]),
    ([1e4, -1e4, 0.5, 1e4, -1e4, 90, -90], [1, 1, 1, 0, 0, 1, 0]),
]


@every_objective
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("training", [True, False])
def test_finite_on_awkward_batches(name, dtype, training):
    objective = build(name).train(training)
    for preds, target in AWKWARD:
        value, gradient = step(objective, torch.tensor(preds, dtype=dtype), torch.tensor(target))
        assert value.shape == ()
        assert value.isfinite() and gradient.isfinite().all(), (preds, target)


@every_objective
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing_but_the_scores(name, dtype):
    layer, inputs, target = torch.nn.Linear(4, 1), torch.randn(64, 4), scored(64)[1]
    with torch.autocast("cpu", dtype):
        logits = layer(inputs)
        value = build(name)(logits, target, index=torch.arange(64))
    value.backward()
    assert logits.dtype == dtype
    assert layer.weight.grad.isfinite().all() and layer.weight.grad.any()
    torch.testing.assert_close(value.detach(), step(build(name), logits.detach().float(), target)[0])


@every_objective
def test_eval_mode_leaves_the_state_alone(name):
    objective = build(name)
    step(objective, *scored(40))
    before = copy.deepcopy(objective.state_dict())
    with torch.inference_mode():
        assert objective.eval()(*scored(90, seed=1)).isfinite()
    torch.testing.assert_close(objective.state_dict(), before, rtol=0, atol=0)


@every_objective
def test_a_checkpoint_restores_the_state_and_no_cast_narrows_it(name):
    objective, restored, file = build(name), build(name), io.BytesIO()
    for seed in range(3):
        step(objective, *scored(40, seed=seed))
    torch.save(objective.state_dict(), file)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    restored.to(torch.bfloat16)
    torch.testing.assert_close(step(restored, *scored(40)), step(objective, *scored(40)), rtol=0, atol=0)


@every_objective
def test_shapes_and_label_types_do_not_matter(name):
    preds, target = scored(48)
    value, gradient = step(build(name), preds, target)
    pixels = preds.reshape(3, 1, 4, 4), target.reshape(3, 4, 4)
    for inputs in ((preds[:, None], target.bool()), (preds, 2.0 * target - 1), pixels):
        torch.testing.assert_close(step(build(name), *inputs), (value, gradient.reshape(inputs[0].shape)))


@every_objective
def test_ignored_samples_are_as_good_as_absent(name):
    preds, target = scored(48)
    value, gradient = step(build(name), preds[8:], target[8:])
    preds[:8], target[:8] = math.nan, 255
    torch.testing.assert_close(step(build(name, 255), preds, target), (value, torch.cat([torch.zeros(8), gradient])))


@every_objective
def test_labels_are_scored_one_by_one(name):
    columns = [scored(48, seed=seed) for seed in range(2)]
    preds, target = (torch.stack(parts, 1) for parts in zip(*columns, strict=True))
    values, gradients = zip(*(step(build(name), *column) for column in columns), strict=True)
    result = step(losses.PerLabel(build(name), 2), preds, target, torch.arange(48))
    torch.testing.assert_close(result, (sum(values) / 2, torch.stack(gradients, 1) / 2))


@every_objective
@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [
        (torch.tensor([0.1, math.nan]), torch.tensor([0, 1]), "NaN or infinite"),
        (torch.zeros(3), torch.tensor([0, 1, 2]), "must hold the labels"),
        (torch.zeros(3), torch.tensor([0, 1]), "same shape"),
        (torch.tensor([0, 1]), torch.zeros(2), "swapped"),
        (torch.zeros(3, 2), torch.zeros(3, 2), "PerLabel"),
    ],
)
def test_bad_input_is_named(name, preds, target, message):
    with pytest.raises(ValueError, match=message):
        build(name)(preds, target, index=torch.arange(len(target)))


# Without normalised weights, the paper's risk has its trivial minimum there. `convex` sees only the few worst
# samples, whose pairs even a good model has in the wrong order.
WITH_TRIVIAL_MINIMUM = {
    "convex",
    "poly",
    "exp",
    "exponential",
    "hinge",
    "squared_hinge",
    "own-psi",
    "own-phi",
    "own-surrogate",
}


@pytest.mark.parametrize("name", sorted(set(NAMES) - WITH_TRIVIAL_MINIMUM))
@pytest.mark.parametrize("shift", [100, -100, 1e4])
def test_shifted_noise_is_no_better_than_a_good_model(name, shift):
    noise, target = scored(200, shift=0, dtype=torch.float32)
    good, shifted = (build(name).eval()(preds, target) for preds in (noise + 5 * target - 2.5, noise + shift))
    assert shifted > good


# Those that select or standardise count samples, so a weight of 2 is not quite two samples.
COUNTING = {"hardest", "one-way-hardest", "scaled-sigmoid", "scaled-sigmoid+bce"}


@every_objective
def test_a_weight_counts_as_copies_or_is_refused(name):
    (preds, target), copies = scored(900), torch.arange(900) % 3
    if not takes_weights(name):
        with pytest.raises(ValueError, match="takes no `sample_weight`"):
            build(name)(preds, target, index=copies, sample_weight=copies)
        return
    rows, objective = torch.arange(900).repeat_interleave(copies), build(name)
    expected = value_and_gradient(lambda z: objective(z[rows], target[rows]), preds)
    for scale in (1, 2**-10):
        found = value_and_gradient(lambda z: build(name)(z, target, sample_weight=scale * copies), preds)  # noqa: B023
        assert found[0].item() == pytest.approx(expected[0].item(), rel=0.05 if name in COUNTING else 1e-6)
        assert (found[1] - expected[1]).norm() <= (0.2 if name in COUNTING else 1e-6) * expected[1].norm()
    torch.testing.assert_close(build(name)(preds, target, sample_weight=torch.ones(900)), build(name)(preds, target))
    with pytest.raises(ValueError, match="finite and not negative"):
        build(name)(preds, target, sample_weight=copies - 1)


@every_objective
def test_a_soft_label_is_a_share_of_each_class_in_training_only(name):
    preds, share = scored(60)[0], torch.rand(60, dtype=torch.float64)
    for objective in (build(name).eval(), *([] if takes_weights(name) or "memory" in name else [build(name)])):
        with pytest.raises(ValueError, match="must hold the labels"):
            objective(preds, share, index=torch.arange(60))
    if takes_weights(name):
        both, weights = torch.arange(120) < 60, torch.cat([share, 1 - share])
        expected = value_and_gradient(lambda z: build(name)(z.repeat(2), both, sample_weight=weights), preds)
        torch.testing.assert_close(step(build(name), preds, share), expected)
        with pytest.raises(ValueError, match="must hold the labels"):
            build(name)(preds, 2 * share)


def test_cross_entropy_with_weights_and_soft_labels_is_torchs():
    preds, share, weights = scored(60)[0], *torch.rand(2, 60, dtype=torch.float64)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(preds, share, weights / weights.mean())
    torch.testing.assert_close(build("bce")(preds, share, sample_weight=weights), expected)
