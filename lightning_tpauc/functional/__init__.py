"""The mathematics: tensors in and tensors out, with no state and no Lightning."""

from lightning_tpauc.functional._area import TooFewSamplesWarning, two_way_partial_auc
from lightning_tpauc.functional._operating_point import operating_points
from lightning_tpauc.functional._planning import certified_threshold, required_samples
from lightning_tpauc.functional._statistics import (
    UnreliableIntervalWarning,
    compare_two_way_partial_auc,
    two_way_partial_auc_interval,
)
from lightning_tpauc.functional._theory import excess_risk_rate, tpauc_risks, upper_bound_condition

__all__ = [
    "TooFewSamplesWarning",
    "UnreliableIntervalWarning",
    "certified_threshold",
    "compare_two_way_partial_auc",
    "excess_risk_rate",
    "operating_points",
    "required_samples",
    "tpauc_risks",
    "two_way_partial_auc",
    "two_way_partial_auc_interval",
    "upper_bound_condition",
]
