import numpy as np
import pytest
from scipy import stats

from lightning_tpauc.experiments._results import paired_gain


def test_with_no_shared_test_noise_it_is_the_paired_t_interval():
    differences = [0.03, -0.01, 0.05, 0.02]
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert paired_gain(differences, 0, 0, 0.05)[1:] == pytest.approx(expected)


@pytest.mark.parametrize(("seeds", "overlap"), [(1, 0.15), (3, 0.15), (10, 0.15), (50, 0.15), (3, 1), (20, 1)])
def test_the_interval_holds_where_seeds_reuse_the_samples(seeds, overlap):
    """The true difference is 0. The t interval misses it ever more often as seeds are added."""
    random, size, misses, naive_misses = np.random.default_rng(0), 200, 0, 0
    for _ in range(600):
        samples = random.normal(size=size)
        tests = [random.permutation(samples)[: round(size * overlap)] for _ in range(seeds)]
        differences = [test.mean() + random.normal(0, 0.03 * (seeds > 1)) for test in tests]
        gain = paired_gain(differences, np.mean([test.var(ddof=1) / len(test) for test in tests]), overlap, 0.05)
        misses += not gain.low < 0 < gain.high
        naive_misses += seeds >= 10 and abs(gain.mean) > stats.t.isf(0.025, seeds - 1) * stats.sem(differences)
    assert 0.01 < misses / 600 < 0.08
    assert seeds < 10 or naive_misses / 600 > 0.12
