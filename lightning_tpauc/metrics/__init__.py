"""The two-way partial AUC as torchmetrics metrics."""

from lightning_tpauc.metrics._binned import BinnedTwoWayPartialAUC
from lightning_tpauc.metrics._exact import TwoWayPartialAUC

__all__ = ["BinnedTwoWayPartialAUC", "TwoWayPartialAUC"]
