import pytest
import torch

from lightning_tpauc import BinnedTwoWayPartialAUC, TwoWayPartialAUC
from tests.support.ranks import on_ranks
from tests.support.reference import scored

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}
# Uneven shares, with an empty rank in each place.
CUTS = {1: [[], [], []], 2: [[130], [0], [500]], 3: [[0, 130], [130, 130], [7, 500]]}


def all_results(rank, world):
    results = {}
    for layout, cuts in enumerate(CUTS[world]):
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
                "binned": (BinnedTwoWayPartialAUC(**REGION, bits=5), (preds, target)),
            }
            for name, (metric, inputs) in cases.items():
                for batch in rows.split(64) if len(rows) else ():
                    metric.update(*(part[batch] for part in inputs))
                results[layout, str(dtype), name] = metric.compute().tolist()
            results[layout, str(dtype), "bounds"] = torch.stack(cases["binned"][0].bounds()).tolist()
            results[layout, str(dtype), "threshold"] = tuple(cases["exact"][0].operating_points().safest)
    return results


@pytest.mark.parametrize("world", [2, 3])
def test_results_are_identical_on_any_number_of_processes(world):
    expected = all_results(0, 1)
    assert 0.2 < expected[0, "torch.float64", "exact"] < 0.6
    assert on_ranks(all_results, world) == [expected] * world
