"""What watches a run: its pictures, its risks, its collapse, and its checkpoints."""

from lightning_tpauc.callbacks._checkpoints import AtomicCheckpointIO, BestCheckpoint
from lightning_tpauc.callbacks._report import TPAUCReport
from lightning_tpauc.callbacks._resume import ResumableCheckpoint
from lightning_tpauc.callbacks._sync_norm import SafeSyncBatchNorm
from lightning_tpauc.callbacks._training_scores import CollapseGuard, RiskCurves

__all__ = [
    "AtomicCheckpointIO",
    "BestCheckpoint",
    "CollapseGuard",
    "ResumableCheckpoint",
    "RiskCurves",
    "SafeSyncBatchNorm",
    "TPAUCReport",
]
