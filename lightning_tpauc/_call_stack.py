"""The one place that looks at the call stack.

A loss, a metric or a sampler also works alone inside a Trainer, and Lightning hands none of them anything that says how
it is being run. The mixin, the DataModule and the callbacks know their Trainer, and never come here.
"""

import inspect
from types import FrameType
from typing import Any

_TRAINERS = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
_SAMPLER_WRAPPERS = ("lightning.fabric.utilities.distributed", "lightning_fabric.utilities.distributed")


def _caller_in(modules: tuple[str, ...]) -> Any:
    """Return the nearest object whose method, defined in one of ``modules``, led to this call."""
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in modules and "self" in frame.f_locals:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def calling_trainer() -> Any:
    """Return the Trainer whose loop led to this call, if any."""
    return _caller_in(_TRAINERS)


def is_shared_out() -> bool:
    """Say whether this call comes from a wrapper that deals a sampler's indices to the processes."""
    return _caller_in(_SAMPLER_WRAPPERS) is not None
