"""Checking a batch's values and reading results out, without making the host wait for the device."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lightning_tpauc.functional._devices import never_compiled
from lightning_tpauc.functional._inputs import check_binary_labels

_STEPS_BETWEEN_READINGS = 50

Reader = Callable[[list[float]], object]

_MOST_OVERFLOWS = 10  # in a row. A skipped step leaves the weights alone, so more of them would not help.


class Readout:
    """Collects small tensors, and hands each to its reader after one transfer: at the first step, then at every 50th.

    Args:
        notes_in_a_step: The most calls of ``note`` that one training step makes.
    """

    def __init__(self, notes_in_a_step: int = 1) -> None:
        self._notes_in_a_step = notes_in_a_step
        self._waiting: list[tuple[Tensor, Reader]] = []
        self._notes_left = 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Readout, (self._notes_in_a_step,)  # what is waiting belongs to this copy alone

    def add(self, values: Tensor, reader: Reader) -> None:
        """Have a few numbers read along with the next reading. On the CPU that is now."""
        if values.is_cpu:
            reader(values.tolist())
        else:
            self._waiting.append((values.detach().float(), reader))

    def note(self, values: Tensor, reader: Reader, at_once: bool = False, stands_for: int = 1) -> None:
        """Add what every step adds, and read everything if it is time. One note may stand for those of all labels."""
        self.add(values, reader)
        if not self._waiting:
            return
        self._notes_left -= stands_for
        if at_once or self._notes_left <= 0:
            waiting, self._waiting = self._waiting, []
            self._notes_left = _STEPS_BETWEEN_READINGS * self._notes_in_a_step
            numbers = iter(torch.cat([values for values, _ in waiting]).tolist())
            for values, reader in waiting:
                reader([next(numbers) for _ in range(len(values))])


def is_float16(preds: Tensor) -> bool:
    """Say whether scores were computed in float16, even if they have been widened since."""
    kind = preds.device.type
    has_autocast = torch.compiler.is_compiling() or torch.amp.is_autocast_available(kind)  # which 2.6 cannot trace
    in_autocast = has_autocast and torch.is_autocast_enabled(kind)
    return preds.dtype == torch.float16 or (in_autocast and torch.get_autocast_dtype(kind) == torch.float16)


def _has_stray_label(target: Tensor, soft: bool) -> Tensor:
    """Say whether the labels are to be refused, in a tensor that stays on their device."""
    labels = target.float()
    signed = labels.min() < 0
    valid = (labels == 1) | (labels == torch.where(signed, -1, 0))
    return ~(valid | (~signed & (labels < 1)) if soft else valid).all()


class ValueCheck:
    """Refuses scores and labels that make no sense. Until a fault has been read, it makes the loss NaN."""

    def __init__(self) -> None:
        self.readout = Readout()
        self._overflows = 0

    @never_compiled
    def __call__(
        self,
        preds: Tensor,
        target: Tensor,
        weights: Tensor | None,
        from_logits: bool,
        may_overflow: bool,
        soft: bool,
        at_once: bool,
    ) -> Tensor:
        """Return the scores, or NaN in their place, whose gradient is NaN too so that a GradScaler skips the step."""
        low, high = torch.aminmax(preds.detach())
        if preds.is_cpu and weights is None and not soft:  # the usual case, in fewer operations
            check_binary_labels(target)
            finite = self._judge(from_logits, may_overflow, [low.item(), high.item(), 0, 0])
            return preds if finite else preds * math.nan
        stray = _has_stray_label(target, soft)
        if weights is None:
            bad_weight = torch.zeros_like(stray)
        else:
            bad_weight = ~(weights.isfinite() & (weights >= 0)).all()
        findings = torch.stack([low, high, stray.to(preds.dtype), bad_weight.to(preds.dtype)])
        labels = len(preds) if preds.ndim == 2 else 1
        self.readout.note(findings, partial(self._judge, from_logits, may_overflow), at_once, stands_for=labels)
        if from_logits:
            usable = findings.isfinite().all()
        else:
            usable = (low >= 0) & (high <= 1)
        return preds * torch.where(usable & ~stray & ~bad_weight, 1.0, math.nan)

    def _judge(self, from_logits: bool, may_overflow: bool, findings: list[float]) -> bool:
        low, high, has_stray_label, has_bad_weight = findings
        if has_stray_label:
            raise ValueError(
                "`target` must hold the labels 0 and 1 (or -1 and 1, or booleans), but a recent batch held others. "
                "Map the labels to two values, or name a label to leave out with `ignore_index`. In training, most "
                "objectives also take soft labels from 0 to 1."
            )
        if has_bad_weight:
            raise ValueError("`sample_weight` must be finite and not negative.")
        finite = -math.inf < low <= high < math.inf
        self._overflows = 0 if finite else self._overflows + 1
        if not finite and (not may_overflow or self._overflows >= _MOST_OVERFLOWS):
            if may_overflow:
                cause = f", as it did in the {_MOST_OVERFLOWS - 1} batches before"
            else:
                cause = ""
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
