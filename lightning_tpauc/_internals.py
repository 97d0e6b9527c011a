"""Every use of another library's private names, each with its reason. tests/test_internals.py pins each one down."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lightning_tpauc._types import State

PythonPickler = pickle._Pickler  # unlike the one in C, it lets a class be written under a name that is not imported


def attached_trainer(module: Any) -> Any:
    """Return a module's Trainer or None. Its ``trainer`` raises without one, and under Fabric gives a stand-in."""
    return module._trainer


def given_train_loaders(trainer: Any) -> Any:
    """Return the training loaders as the user made them. ``train_dataloader`` has them with other samplers."""
    return trainer.fit_loop._data_source.dataloader()


def is_between_plain_steps(trainer: Any) -> bool:
    """Say whether no gradient is being accumulated and neither a validation nor the epoch's end comes next.

    Only from such a point does a checkpoint resume exactly, and no hook tells.
    """
    loop = trainer.fit_loop
    validates = loop.epoch_loop._should_check_val_fx(loop._data_fetcher)
    return not (loop._should_accumulate() or validates or loop.epoch_loop._num_ready_batches_reached())


def option_help(parser: Any) -> dict[str, str]:
    """Return the help of each of a parser's options, which argparse gives only as one formatted page."""
    return {action.dest: action.help for action in parser._actions}


def is_in_torch_func() -> bool:
    """Say whether ``torch.func`` is transforming this call, which a hand-written backward pass cannot follow."""
    return torch._C._are_functorch_transforms_active()


def is_batch_norm(layer: nn.Module) -> bool:
    """Say whether a layer is a batch norm of any dimension. Their common base has no public name."""
    return isinstance(layer, nn.modules.batchnorm._BatchNorm)


def state_dict_notes(state_dict: Any) -> State:
    """Return what a state_dict hook has noted of the root module. torch passes it on only after loading has begun."""
    return getattr(state_dict, "_metadata", {}).get("", {})


def boosted_nodes(booster: Any) -> tuple[float, list[Any]]:
    """Return the first logit and each round's nodes of scikit-learn's boosted trees, which only its pickle holds."""
    return float(booster._baseline_prediction.item()), [trees[0].nodes for trees in booster._predictors]


def sheet_part(page: Any) -> str:
    """Return where a workbook's archive holds a sheet that openpyxl opened to read only."""
    return page._worksheet_path


def plot_metric(metric: Any, values: object, axes: Any) -> Any:
    """Draw values as every torchmetrics metric does. Its guide to writing one prescribes this method."""
    return metric._plot(values, axes)


class SpansInCompute:
    """A torchmetrics metric that may run its own collectives. torchmetrics has no hook between sync and ``compute``.

    While ``compute`` runs in place of torchmetrics' gathering, ``is_spanning`` is set.
    """

    is_spanning = False

    def can_span(self) -> bool:
        """Say whether ``compute`` may run the collectives."""
        raise NotImplementedError

    def _wrap_compute(self: Any, compute: Callable[..., Any]) -> Callable[..., Any]:
        wrapped = super()._wrap_compute(compute)  # type: ignore[misc]

        @functools.wraps(wrapped)
        def spanning(*arguments: Any, **options: Any) -> Any:
            if not self._to_sync or self._is_synced or not self.can_span():
                return wrapped(*arguments, **options)
            self._to_sync, self.is_spanning = False, True
            try:
                return wrapped(*arguments, **options)
            finally:
                self._to_sync, self.is_spanning = True, False

        return spanning


class MovesWithoutCasting(nn.Module):
    """A module that follows its parent's device but not its dtype. torch has no hook for ``to``."""

    device: Any

    def move(self, device: torch.device) -> torch.device:
        """Move whatever is neither a parameter nor a buffer, and return the device for the rest."""
        return device

    def _apply(self, fn: Callable[[Tensor], Tensor], *options: Any, **named: Any) -> Any:
        device = self.move(fn(torch.zeros(1, device=self.device)).device)
        return super()._apply(lambda tensor: tensor.to(device), *options, **named)
