"""The test between subgroups keeps its level, and many subgroups are compared as exactly as few."""

import tracemalloc

import numpy as np
import pytest

from benchmarks.thresholds import luck_rows
from lightning_tpauc import evaluate
from tests.support.reference import polygon_value

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


@pytest.mark.slow
def test_luck_is_no_difference_and_a_real_one_is_found():
    *alike, unlike = (float(row[-1].rstrip("%")) for row in luck_rows(20))
    assert np.mean(alike) <= 5 and unlike > 80


@pytest.mark.parametrize("weighted", [False, True])
def test_a_small_subgroup_is_compared_with_exactly_its_rest(weighted):
    random, target, by = np.random.default_rng(0), np.arange(4000) % 3 == 0, np.arange(4000) // 400
    preds = (random.normal(size=4000) + 2 * target).round(1)
    options = REGION | {"threshold": 1, "resamples": 200, "sample_weight": random.random(4000) if weighted else None}
    among_ten = evaluate(preds, target, by=by, **options).subgroups[0]
    among_two = evaluate(preds, target, by=by > 0, **options).subgroups[0]
    for name, found in among_ten.differences.items():
        assert found.difference == pytest.approx(among_two.differences[name].difference)
        assert found[1:3] == pytest.approx(among_two.differences[name][1:3], abs=0.02)
    if not weighted:
        values = [polygon_value(preds[side], target[side], 0.7, 0.3) for side in (by == 0, by > 0)]
        assert among_ten.differences["tpauc"].difference == pytest.approx(values[0] - values[1])


def test_the_memory_does_not_grow_with_the_longest_name():
    names = ["x" * 5000, *["north", "south"] * 2000]
    tracemalloc.start()
    found = evaluate(np.arange(4001), np.arange(4001) % 3 == 0, by=names, groups=names, **REGION)
    units, peak = found.scores.units, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6 and len(units.unique()) == 3  # one array of such names would take 80 MB
