"""Checking the values of a batch without waiting for its device, and letting a float16 overflow pass."""

import math
from functools import partial

import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import check_binary_labels
from lightning_tpauc.losses._readout import Readout

_MOST_OVERFLOWS = 10  # in a row. A skipped step leaves the weights alone, so more of them would not help.


def is_float16(preds: Tensor) -> bool:
    """Say whether scores were computed in float16, even if they have been widened since."""
    kind = preds.device.type
    in_autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return preds.dtype == torch.float16 or (in_autocast and torch.get_autocast_dtype(kind) == torch.float16)


def _has_stray_label(target: Tensor) -> Tensor:
    """Say whether ``check_binary_labels`` would refuse the labels, in a tensor that stays on their device."""
    labels = target.float()
    negative = torch.where(labels.min() < 0, -1, 0)
    return ((labels != 1) & (labels != negative)).any()


class ValueCheck:
    """Refuses scores and labels that make no sense. Until a fault has been read, it makes the loss NaN."""

    def __init__(self) -> None:
        self.readout = Readout()
        self._overflows = 0

    def __call__(self, preds: Tensor, target: Tensor, from_logits: bool, may_overflow: bool, at_once: bool) -> Tensor:
        """Return the scores, or NaN in their place, whose gradient is NaN too so that a GradScaler skips the step."""
        low, high = torch.aminmax(preds.detach())
        if preds.is_cpu:
            check_binary_labels(target)
            finite = self._judge(from_logits, may_overflow, [low.item(), high.item(), 0])
            return preds if finite else preds * math.nan
        findings = torch.stack([low, high, _has_stray_label(target).to(preds.dtype)])
        self.readout.note(findings, partial(self._judge, from_logits, may_overflow), at_once)
        usable = findings.isfinite().all() if from_logits else (low >= 0) & (high <= 1)
        return preds * torch.where(usable & (findings[2] == 0), 1.0, math.nan)

    def _judge(self, from_logits: bool, may_overflow: bool, findings: list[float]) -> bool:
        low, high, has_stray_label = findings
        if has_stray_label:
            raise ValueError(
                "`target` must hold the labels 0 and 1 (or -1 and 1, or booleans), but a recent batch held others. "
                "Map the labels to two values, or name a label to leave out with `ignore_index`."
            )
        finite = -math.inf < low <= high < math.inf
        self._overflows = 0 if finite else self._overflows + 1
        if not finite and (not may_overflow or self._overflows >= _MOST_OVERFLOWS):
            cause = f", as it did in the {_MOST_OVERFLOWS - 1} batches before" if may_overflow else ""
            advice = " Or use bfloat16, which does not overflow." * may_overflow
            raise ValueError(
                f"`preds` holds NaN or infinite scores{cause}. Look for a diverged model, and lower the learning "
                f"rate.{advice}"
            )
        if finite and not from_logits and (low < 0 or high > 1):
            raise ValueError(
                f"With `from_logits=False`, `preds` must be probabilities, but they range from {low:.4g} to {high:.4g}."
            )
        return finite
