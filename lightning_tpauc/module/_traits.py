"""What can be told of a user's module by looking at it."""

import inspect
from typing import Any

import torch
from torch import nn

BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


def defines(owner: Any, hook: str) -> bool:
    """Say whether a user wrote a hook. Unlike ``is_overridden``, this serves both of Lightning's packages."""
    package = getattr(getattr(owner, hook), "__module__", "").partition(".")[0]
    return package not in ("lightning", "pytorch_lightning")


def changes_batches(owner: Any) -> bool:
    """Say whether a module or a DataModule has a transfer hook."""
    return owner is not None and any(defines(owner, hook) for hook in BATCH_HOOKS)


def kept_arguments(module: nn.Module) -> dict[str, Any]:
    """Return the plain attributes that are named after arguments of the module's class."""
    names = inspect.signature(type(module).__init__).parameters
    return {
        name: value for name, value in vars(module).items() if name in names and type(value) in (bool, int, float, str)
    }


def weight_marks(module: nn.Module) -> list[float]:
    """Return a few values of each parameter. They tell weights apart, and unlike sums are the same on any device."""
    local = (weights.to_local() if hasattr(weights, "to_local") else weights for weights in module.parameters())
    marks = [weights.detach().flatten()[:4].float() for weights in local if not nn.parameter.is_lazy(weights)]
    return torch.cat([mark.to(marks[0].device) for mark in marks]).tolist() if marks else []
