"""The classifier's optimisers and schedules."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from lightning.pytorch import LightningModule
from torch import optim

from lightning_tpauc._types import Options, State

OptimizerName = Literal["adamw", "sgd"]
Schedule = Literal["linear", "exponential", "constant"]

_RESTARTING = ("optimizer", "schedule", "frozen_epochs", "body_rate_factor")  # whose states do not carry over


def _rise_and_fall(step: int, steps: int) -> float:
    rise = max(1, steps // 10)
    if step < rise:
        return (step + 1) / rise
    return max(0.0, (steps - step) / max(1, steps - rise))


def make_optimization(
    module: LightningModule,
    parameters: Any,
    optimizer: OptimizerName,
    learning_rate: float,
    weight_decay: float,
    schedule: Schedule,
    fused: bool = False,
) -> dict[str, Any]:
    """Return what ``configure_optimizers`` should."""
    options: Options = {"lr": learning_rate, "weight_decay": weight_decay, "fused" if fused else "foreach": True}
    made = (
        optim.AdamW(parameters, **options)
        if optimizer == "adamw"
        else optim.SGD(parameters, momentum=0.9, nesterov=True, **options)
    )
    if schedule == "constant":
        return {"optimizer": made}
    if schedule == "exponential":
        return {"optimizer": made, "lr_scheduler": optim.lr_scheduler.ExponentialLR(made, 0.99)}
    steps = module.trainer.estimated_stepping_batches
    if steps == math.inf or steps < 0:
        raise ValueError('The linear schedule needs `max_epochs` or `max_steps`. Or use `schedule="constant"`.')
    # A plain function, which the scheduler leaves out of its state: a resumed run follows its own length.
    scheduler = optim.lr_scheduler.LambdaLR(made, lambda step: _rise_and_fall(step, int(steps)))
    return {"optimizer": made, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def apply_new_options(checkpoint: State, options: Mapping[str, Any]) -> None:
    """Make the options that a run is resumed with win over the checkpoint's optimiser."""
    stored = checkpoint["hyper_parameters"]
    if any(stored[name] != options[name] for name in _RESTARTING):
        checkpoint.update(optimizer_states=[], lr_schedulers=[])
    factor, weight_decay = options["learning_rate"] / stored["learning_rate"], options["weight_decay"]
    for state in checkpoint.get("optimizer_states", []):
        for group in state["param_groups"]:
            group.update({key: group[key] * factor for key in ("lr", "initial_lr") if key in group})
            group["weight_decay"] = weight_decay
    for state in checkpoint.get("lr_schedulers", []):
        state["base_lrs"] = [rate * factor for rate in state["base_lrs"]]
