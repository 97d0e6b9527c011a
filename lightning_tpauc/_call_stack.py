"""The one place that looks at the call stack.

A loss, a metric or a sampler also works alone inside a Trainer, and Lightning hands none of them anything that says how
it is being run.
"""

import inspect
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

_TRAINERS = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
_EVALUATION_LOOPS = ("lightning.pytorch.loops.evaluation_loop", "pytorch_lightning.loops.evaluation_loop")
_SAMPLER_WRAPPERS = ("lightning.fabric.utilities.distributed", "lightning_fabric.utilities.distributed")


def _callers_in(modules: tuple[str, ...], method: str | None = None) -> Iterator[Mapping[str, Any]]:
    """Yield the variables of each method that is defined in one of ``modules`` and led to this call, nearest first."""
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        is_wanted = frame.f_globals.get("__name__") in modules and method in (None, frame.f_code.co_name)
        if is_wanted and "self" in frame.f_locals:
            yield frame.f_locals
        frame = frame.f_back


def calling_trainer() -> Any:
    """Return the Trainer whose loop led to this call, if any."""
    return next((caller["self"] for caller in _callers_in(_TRAINERS)), None)


def evaluation_step() -> tuple[Any, int, int] | None:
    """Return the Trainer, and the numbers of the loader and the batch, if a validation or test step led here."""
    for caller in _callers_in(_EVALUATION_LOOPS, "_evaluation_step"):
        return caller["self"].trainer, caller["dataloader_idx"], caller["batch_idx"]
    return None


def is_shared_out() -> bool:
    """Say whether this call comes from a wrapper that deals a sampler's indices to the processes."""
    return any(_callers_in(_SAMPLER_WRAPPERS))
