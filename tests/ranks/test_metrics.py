import copy
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torchmetrics.utilities.distributed import gather_all_tensors

from lightning_tpauc import BinnedTwoWayPartialAUC, TwoWayPartialAUC
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.losses import make_objective
from lightning_tpauc.module._stage_metrics import StageScores
from tests.support.ranks import uneven_cuts
from tests.support.reference import polygon_value, scored

pytestmark = pytest.mark.slow

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def all_results(rank, world, accelerator="cpu"):
    results = {}
    for layout, cuts in enumerate(uneven_cuts(500, world)):
        rows = torch.arange(500).tensor_split(cuts)[rank]
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
            preds, target = scored(500, shift=2)
            preds = (1 + preds * 1e-12 if dtype == torch.float64 else preds).to(dtype)
            weights = scored(500, seed=1)[0].abs()
            labels = torch.stack([preds, -preds], 1), torch.stack([target, 1 - target], 1)
            cases = {
                "exact": (TwoWayPartialAUC(**REGION), (preds, target)),
                "weighted": (TwoWayPartialAUC(**REGION, edges="exact"), (preds, target, weights)),
                "multilabel": (TwoWayPartialAUC("multilabel", num_labels=2, average=None, **REGION), labels),
                "kept on the CPU": (TwoWayPartialAUC(**REGION, compute_on_cpu=True), (preds, target)),
                "binned": (BinnedTwoWayPartialAUC(**REGION, bits=5), (preds, target)),
            }
            for name, (metric, inputs) in cases.items():
                metric.to(accelerator)
                for batch in rows.split(64) if len(rows) else ():
                    metric.update(*(part[batch].to(accelerator) for part in inputs))
                results[layout, str(dtype), name] = metric.compute().tolist()
            results[layout, str(dtype), "bounds"] = torch.stack(cases["binned"][0].bounds()).tolist()
            results[layout, str(dtype), "threshold"] = tuple(cases["exact"][0].operating_points().safest)
    return results


def test_results_are_identical_on_any_number_of_processes(on_each_rank, accelerator):
    expected = all_results(0, 1)
    assert 0.2 < expected[0, "torch.float64", "exact"] < 0.6
    for results in on_each_rank(all_results):  # a GPU adds in another order
        torch.testing.assert_close(results, expected, rtol=0, atol=1e-12 * (accelerator == "cuda"))


def received_bytes(work):
    received, gather, reduce = [], dist.all_gather, dist.all_reduce
    dist.all_gather = lambda parts, *args, **kwargs: received.extend(parts) or gather(parts, *args, **kwargs)
    dist.all_reduce = lambda tensor, *args, **kwargs: received.append(tensor) or reduce(tensor, *args, **kwargs)
    result = work()
    dist.all_gather, dist.all_reduce = gather, reduce
    return result.tolist(), sum(tensor.nbytes for tensor in received)


def large_results(rank, world, accelerator="cpu"):
    results, target = {}, torch.arange(60_000) % 100 == 0
    noise, weights = (torch.randn(60_000, generator=torch.Generator().manual_seed(seed)) for seed in (0, 1))
    rows = torch.arange(60_000).tensor_split(world)[rank]
    cases = {
        "plain": ((noise + 2 * target, target), {}),
        "few negatives": ((noise - 2 * target, ~target), {}),
        "tied and outside": (((noise + target / 2).round(), target), {"signed": True}),
        "weighted": ((noise + 2 * target, target, weights.double().exp()), {"edges": "exact"}),
    }
    for name, (inputs, options) in cases.items():
        metric, stage = (
            TwoWayPartialAUC(**REGION, **options).to(accelerator),
            StageScores(
                Regions.of(**REGION, edges=options.get("edges", "floor")), False, signed="signed" in options
            ).to(accelerator),
        )
        for each in (metric, stage):
            each.update(*(part[rows].to(accelerator) for part in inputs))
        stage.objective = make_objective("band", **REGION).eval()
        results[name], results[name, "loss"] = (
            received_bytes(metric.compute),
            received_bytes(partial(stage.result, "loss")),
        )
    return results


def test_only_the_rarer_class_travels(on_each_rank):
    expected = large_results(0, 1)
    for results in on_each_rank(large_results):
        for name, (value, traffic) in results.items():
            assert value == pytest.approx(expected[name][0], rel=1e-6 if "loss" in name else 1e-12)
            assert traffic < 60_000 * (9 if "weighted" in name else 5) / 10, name


def with_options(rank, world, accelerator="cpu"):
    (preds, target), calls = scored(400 * world), []
    alone = [dist.new_group([each]) for each in range(world)][rank]
    own_way = {"dist_sync_fn": lambda tensor, group: calls.append(len(tensor)) or gather_all_tensors(tensor, group)}
    values = []
    for options in ({"process_group": alone}, {"sync_on_compute": False}, own_way, {"dist_sync_on_step": True}, {}):
        metric = TwoWayPartialAUC(**REGION, **options).to(accelerator)
        step = metric(*(part[rank::world].to(accelerator) for part in (preds, target)))
        values.append([step.item(), copy.deepcopy(metric).compute().item() if not options else metric.compute().item()])
    with metric.sync_context(metric.dist_sync_fn):
        held = len(metric.samples().scores)
    own, whole = (
        float(polygon_value(preds[rows], target[rows], 0.7, 0.3)) for rows in (slice(rank, None, world), slice(None))
    )
    return values, [[own, own], [own, own], [own, whole], [whole, whole], [own, whole]], max(calls), held / world


def test_torchmetrics_options_for_syncing_keep_their_meaning(on_each_rank):
    for values, expected, *sizes in on_each_rank(with_options):
        torch.testing.assert_close(values, expected)
        assert sizes == [400, 400]
