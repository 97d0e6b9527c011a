import numpy as np
import pytest
from sklearn import metrics

from lightning_tpauc import evaluate
from lightning_tpauc.evaluation._plot import inside_region, roc_curve
from lightning_tpauc.functional._inputs import read_binary
from lightning_tpauc.functional._ranking import tally
from lightning_tpauc.functional._region import Region
from lightning_tpauc.reporting._snapshot import take_snapshot
from tests.support.reference import polygon_area, scored


@pytest.mark.parametrize(("min_tpr", "max_fpr", "shift"), [(0.7, 0.3, 2), (0.95, 0.05, 3.6)])
@pytest.mark.parametrize("long_tie", [False, True])
def test_thinning_is_bounded_and_does_not_bend_the_curve_in_the_region(min_tpr, max_fpr, shift, long_tie):
    preds, target = scored(300_000, shift)
    preds = preds.masked_fill((preds > 0.9) & (preds < 1.7), 1) if long_tie else preds
    curve = roc_curve(tally(read_binary(preds, target)), Region(min_tpr, max_fpr))
    fpr, tpr, _ = metrics.roc_curve(target, preds)
    inside = (tpr >= min_tpr) & (fpr <= max_fpr)
    assert len(curve.fpr) <= 2004 < len(fpr)
    assert np.abs(np.interp(fpr + tpr, curve.fpr + curve.tpr, curve.tpr) - tpr)[inside].max() < (1 - min_tpr) / 1000


@pytest.mark.parametrize(("min_tpr", "max_fpr"), [(0.7, 0.3), (0, 0.2), (0.8, 1), (0, 1), (0.99, 0.01)])
@pytest.mark.parametrize("decimals", [0, 9])
def test_the_shaded_part_is_the_area(min_tpr, max_fpr, decimals):
    preds, target = scored(200, shift=2)
    preds, region = preds.round(decimals=decimals), Region(min_tpr, max_fpr)
    fpr, tpr = inside_region(roc_curve(tally(read_binary(preds, target)), region), region)
    shaded = (np.diff(fpr) * ((tpr[1:] + tpr[:-1]) / 2 - min_tpr)).sum()
    assert shaded == pytest.approx(float(polygon_area(preds, target, min_tpr, max_fpr, edges="exact")[0]))


def test_the_thresholds_are_the_regions_last_samples():
    preds, target = scored(200)
    snapshot = take_snapshot(evaluate(preds, target, min_tpr=0.7, max_fpr=0.3), "val", 0, None, None)
    positives, negatives = preds[target == 1], preds[target == 0]
    assert (positives <= snapshot.thresholds[0]).sum() == len(positives) * 3 // 10
    assert (negatives >= snapshot.thresholds[1]).sum() == len(negatives) * 3 // 10
