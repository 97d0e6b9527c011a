from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import TPAUCMixin, TwoWayPartialAUC
from lightning_tpauc.evaluation._evaluate import EvaluationOptions
from lightning_tpauc.functional import operating_points
from lightning_tpauc.module import _keeper
from lightning_tpauc.module._evaluator import Evaluator
from tests.support.ranks import uneven_cuts

pytestmark = pytest.mark.slow

LIMITS = [(0.7, 0.3), (0, 0.2), (0.9, 1), (0.99, 0.01), (0, 1)]


def problems(size=3000):
    noise, weights = torch.randn(2, size, generator=torch.Generator().manual_seed(0))
    rare = torch.arange(size) % 20 == 0
    return {
        "plain": (noise + 2 * rare, rare.long()),
        "few negatives": (noise - 2 * rare, (~rare).long()),
        "tied, infinite and ignored": ((noise + 2 * rare).round() / (weights < 2), rare + 7 * (weights < -1) * ~rare),
        "weighted": (noise + 2 * rare, rare.long(), weights.double().exp()),
    }


def all_points(rank, world, accelerator):
    found = {}
    for layout, cuts in enumerate(uneven_cuts(3000, world)):
        rows = torch.arange(3000).tensor_split(cuts)[rank]
        for name, (preds, *others) in problems().items():
            for min_tpr, max_fpr in LIMITS:
                metric = TwoWayPartialAUC(min_tpr=min_tpr, max_fpr=max_fpr, ignore_index=7, edges="exact")
                metric.to(accelerator)
                if len(rows):
                    metric.update(*(part[rows].to(accelerator) for part in (preds.nan_to_num(0, 1e999), *others)))
                found[layout, name, min_tpr, max_fpr] = list(metric.operating_points()[:4])
    return found


def test_operating_points_are_those_of_one_process(on_each_rank):
    for found in on_each_rank(all_points):
        for (_, name, min_tpr, max_fpr), points in found.items():
            preds, target, *weights = problems()[name]
            options = {"min_tpr": min_tpr, "max_fpr": max_fpr, "sample_weight": next(iter(weights), None)}
            expected = operating_points(preds.nan_to_num(0, 1e999), target, ignore_index=7, **options)
            torch.testing.assert_close(points, list(expected[:4]), rtol=1e-12, atol=0)


class Given(TPAUCMixin, LightningModule):
    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))
        self.setup_tpauc(min_tpr=0.7, max_fpr=0.3)

    def test_step(self, batch):
        self.tpauc_step(*batch)


def evaluated(rank, world, accelerator="cpu"):
    """Return the findings and the bytes that this rank received, with few and with many samples."""
    results = {}
    for name in ("plain", "few negatives"):
        for most in (10**6, 10**4):
            loader = DataLoader(TensorDataset(*(part[rank::world] for part in problems(60_000)[name])), 30_000)
            evaluator, received, gather = Evaluator(options=EvaluationOptions(deploy=0.123)), [], dist.gather
            quiet = {"logger": False, "enable_progress_bar": False, "use_distributed_sampler": False}
            strategy = "ddp" if world > 1 else "auto"
            trainer = Trainer(accelerator=accelerator, devices=world, strategy=strategy, callbacks=[evaluator], **quiet)

            def counted(sent, parts=(), gather=gather, received=received, **options):
                received.extend(parts)
                gather(sent, parts or None, **options)

            with (
                patch.object(_keeper, "_MOST_FOR_BOOTSTRAP", most),
                patch.object(dist, "gather", counted),
                patch("lightning_tpauc.functional._operating_point._CUTS", 100),
            ):
                trainer.test(Given(), loader, verbose=False)
            found = evaluator.evaluations.get("test")
            numbers = found and [found.tpauc, *found.counts, *found.operating_point, found.certified.threshold]
            numbers = found and [*numbers, found.rates.tpr.value, found.rates.fpr.value]
            results[name, most] = numbers, sum(part.nbytes for part in received)
    return results


def test_scores_reach_only_the_first_rank_and_many_travel_as_counts(on_each_rank):
    expected, (first, *others) = evaluated(0, 1), on_each_rank(evaluated)
    for (name, most), (numbers, received) in first.items():
        assert numbers == pytest.approx(expected[name, most][0], rel=1e-12)
        assert received == (60_000 * 5 if most == 10**6 else 0)
    assert all(result == (None, 0) for other in others for result in other.values())
