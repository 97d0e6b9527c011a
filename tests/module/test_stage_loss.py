import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_tpauc import TwoWayPartialAUC
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.losses import PerLabel, make_objective
from lightning_tpauc.module._stage_metrics import StageScores
from tests.support.training import loader, own_module, trainer

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def stage_loss(objective, *inputs, **options):
    labels = list(map(str, range(options.pop("num_labels")))) if options.pop("task", None) else None
    scores = StageScores(Regions.of(**REGION, labels=labels, edges="exact"), False, **options)
    scores.objective = objective.eval()
    scores.update(*inputs)
    return scores.result("loss").item()


@pytest.mark.parametrize("name", ["bce", "tpauc", "logistic", "band"])
@pytest.mark.parametrize(("share", "weighted"), [(0.1, False), (0.9, False), (0.1, True)])
def test_the_loss_of_a_large_evaluation_is_that_of_all_its_samples(name, share, weighted):
    target, weights = torch.rand(10_000) < share, torch.rand(10_000) + 1 if weighted else None
    preds, objective = torch.randn(10_000) + 2 * target - 1, make_objective(name, **REGION).eval()
    expected = objective(preds, target, sample_weight=weights).item()
    assert stage_loss(objective, preds, target, weights) == pytest.approx(expected, rel=1e-4 if name == "bce" else 5e-3)


def test_each_label_counts_without_its_ignored_samples():
    target = (torch.rand(9000, 2) < torch.tensor([0.1, 0.7])).long().masked_fill(torch.rand(9000, 2) < 0.2, 9)
    preds, objective = torch.randn(9000, 2) + (target == 1), PerLabel(make_objective("bce", ignore_index=9), 2)
    expected = (
        sum(
            binary_cross_entropy_with_logits(p[t != 9], t[t != 9].float())
            for p, t in zip(preds.T, target.T, strict=True)
        )
        / 2
    )
    found = stage_loss(objective, preds, target, task="multilabel", num_labels=2, ignore_index=9)
    assert found == pytest.approx(expected.item(), rel=1e-3)


def test_the_mixin_keeps_one_copy_of_the_scores():
    module = own_module()()
    trainer().validate(module, loader(), verbose=False)
    (scores,) = (part for part in module.modules() if isinstance(part, TwoWayPartialAUC))
    assert scores.num_batches() == 0  # since Lightning has reset what was logged


def test_signed_labels_with_zero_ignored():
    target, preds, objective = torch.randint(-1, 2, (9000,)), torch.randn(9000), make_objective("bce", ignore_index=0)
    assert stage_loss(objective, preds, target, ignore_index=0) == pytest.approx(
        objective(preds, target).item(), rel=1e-3
    )
