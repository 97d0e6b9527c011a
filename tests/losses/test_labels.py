"""`PerLabel`, against the mean of each label's own loss on its measured rows."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_tpauc.losses import PerLabel, make_objective
from lightning_tpauc.losses._base import RunFacts
from tests.support.objectives import NAMES, build
from tests.support.reference import scored_labels, value_and_gradient


@pytest.mark.parametrize("name", NAMES)
def test_what_was_not_measured_counts_neither_for_nor_against(name):
    (preds, target), index = scored_labels(60), torch.arange(60)

    def each_alone(scores):
        kept = (~target.isnan()).T
        losses = [build(name)(scores[own, k], target[own, k], index=index[own]) for k, own in enumerate(kept)]
        return torch.stack(losses).mean()

    together = value_and_gradient(lambda scores: PerLabel(build(name), 3)(scores, target, index=index), preds)
    torch.testing.assert_close(together, value_and_gradient(each_alone, preds))


def test_each_label_has_its_own_band():
    (preds, target), limits = scored_labels(300, gaps=0), [(0.9, 0.5), (0.5, 0.1), (0.7, 0.3)]
    objective = PerLabel(make_objective("band"), 3)
    RunFacts(of_labels=tuple(RunFacts(*own) for own in limits)).share_with(objective)
    alone = [make_objective("band", min_tpr=a, max_fpr=b)(preds[:, k], target[:, k]) for k, (a, b) in enumerate(limits)]
    assert objective(preds, target) == pytest.approx(sum(alone) / 3)


class Calls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += 1
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["bce", "band", "tpauc"])
def test_more_labels_take_no_more_operations(name):
    counts = []
    for labels in (2, 14):
        objective, (preds, target) = PerLabel(build(name), labels), scored_labels(64, labels)
        with Calls() as calls:
            objective(preds.requires_grad_(), target).backward()
        counts.append(calls.count)
    assert counts[0] == counts[1]
