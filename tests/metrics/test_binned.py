import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_tpauc import BinnedTwoWayPartialAUC
from lightning_tpauc.functional import two_way_partial_auc
from lightning_tpauc.functional._histogram import bin_of, num_bins
from tests.support.reference import scored

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}
LANDMARKS = [-torch.inf, -1, -1e-300, -0.0, 0, 1e-300, 0.5 - 1e-12, 0.5, 1 - 1e-12, 1, 1 + 1e-12, 1e300, torch.inf]


@given(
    st.lists(st.floats(allow_nan=False) | st.floats(-2, 2), max_size=50),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    st.sampled_from([0, 10, 16]),
)
def test_bins_keep_the_order_and_the_ties(values, dtype, bits):
    scores = torch.tensor(values + LANDMARKS, dtype=torch.float64).to(dtype).sort().values
    bins = bin_of(scores, bits)
    assert (bins.diff() >= 0).all()
    assert (bins.diff()[scores[1:] == scores[:-1]] == 0).all()
    assert (bins[0], bins[-1]) == (0, num_bins(bits) - 1)
    assert torch.equal(bins, bin_of(scores.double(), bits))


@given(st.integers(0, 999), st.integers(0, 4), st.booleans(), st.sampled_from(["region", "mcclish"]))
def test_bounds_hold_the_exact_value(seed, bits, signed, scale):
    preds, target = scored(200, shift=seed % 4, seed=seed)
    preds = [preds, preds.round(), preds.sigmoid()][seed % 3]
    options = REGION | {"signed": signed, "scale": scale}
    metric = BinnedTwoWayPartialAUC(bits=bits, **options)
    metric.update(preds, target)
    estimate, low, high = metric.bounds()
    for value in (estimate, two_way_partial_auc(preds, target, **options)):
        assert low - 1e-12 <= value <= high + 1e-12


@pytest.mark.parametrize("offset", [None, 6, -12])
@pytest.mark.parametrize(("min_tpr", "max_fpr"), [(0.7, 0.3), (0.8, 0.2), (0.5, 0.5)])
def test_default_bounds_are_within_a_thousandth(offset, min_tpr, max_fpr):
    preds, target = scored(500_000, shift=2, dtype=torch.float32)
    preds = preds if offset is None else (preds + offset).sigmoid()
    metric = BinnedTwoWayPartialAUC(min_tpr=min_tpr, max_fpr=max_fpr)
    metric.update(preds, target)
    _, low, high = metric.bounds()
    assert low <= two_way_partial_auc(preds, target, min_tpr=min_tpr, max_fpr=max_fpr) <= high < low + 0.001


def test_counts_stay_exact_past_float32_and_int32():
    metric = BinnedTwoWayPartialAUC(**REGION, edges="exact")
    metric.update(torch.ones(1), torch.ones(1), torch.tensor([2.0**40]))
    metric.update(torch.ones(1), torch.ones(1))
    assert metric.counts.sum().item() == 2**40 + 1


def test_an_oversized_state_is_refused():
    with pytest.raises(ValueError, match="Lower `bits`"):
        BinnedTwoWayPartialAUC("multiclass", num_classes=1000, **REGION)


def test_scores_that_share_bins_get_a_warning():
    preds, target = scored(1000, shift=2)
    with pytest.warns(UserWarning, match="may be off by"):
        BinnedTwoWayPartialAUC(**REGION)(1000 + preds, target)


def test_updates_after_a_reset_in_inference_mode():
    metric = BinnedTwoWayPartialAUC(**REGION)
    with torch.inference_mode():
        metric.reset()
    metric.update(*scored(100))
    assert metric.counts.sum() == 100
