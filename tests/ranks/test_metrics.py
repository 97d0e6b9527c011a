import torch

from lightning_tpauc import BinnedTwoWayPartialAUC, TwoWayPartialAUC
from tests.support.ranks import uneven_cuts
from tests.support.reference import scored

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
