"""What a device can do, found by trying it, and what is kept out of ``torch.compile``."""

from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@cache
def _works(attempt: Callable[[torch.device], object], device: torch.device) -> bool:
    try:
        attempt(device)
    except (TypeError, RuntimeError):
        return False
    return True


def works_on(device: torch.device, attempt: Callable[[torch.device], object]) -> bool:
    """Say whether ``attempt(device)`` runs. It is tried once, and never on the CPU, which can do everything."""
    return device.type == "cpu" or _works(attempt, device)


def _add_in_float64(device: torch.device) -> Tensor:
    return torch.ones(1, dtype=torch.float64, device=device) + 1


def float64_device(device: torch.device) -> torch.device:
    """Return ``device`` if it has float64, which Apple's GPUs lack, and else the CPU."""
    if works_on(device, _add_in_float64):
        return device
    return torch.device("cpu")


def never_compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Act as ``torch.compiler.disable``, which loads the compiler and takes seconds, only once that is at work."""

    @wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(*args, **kwargs)

    return call
