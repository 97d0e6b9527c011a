"""Reading numbers from an accelerator seldom, since each reading makes the host wait for it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_STEPS_BETWEEN_READINGS = 50

Reader = Callable[[list[float]], object]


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
