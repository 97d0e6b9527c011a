"""Training on the objective: a mixin for any LightningModule, and a ready classifier.

The mixin alone imports no Lightning, so it serves `pytorch_lightning` as well as `lightning`.
"""

from typing import TYPE_CHECKING

from lightning_tpauc._lazy import lazy_exports

__all__ = ["TPAUCClassifier", "TPAUCMixin"]

if TYPE_CHECKING:
    from lightning_tpauc.module._classifier import TPAUCClassifier, ensemble_checkpoint
    from lightning_tpauc.module._evaluator import THRESHOLD_KEY, Evaluator, stored_threshold, threshold_of
    from lightning_tpauc.module._metric_watch import scores_per_input, tensors_of
    from lightning_tpauc.module._mixin import TPAUCMixin
    from lightning_tpauc.module._packages import TENSORBOARD_LOGGERS, WANDB_LOGGERS, OtherCallback
    from lightning_tpauc.module._padding import evaluation_loader
    from lightning_tpauc.module._warmup import Warmup
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "_classifier": ["TPAUCClassifier", "ensemble_checkpoint"],
            "_evaluator": ["Evaluator", "THRESHOLD_KEY", "stored_threshold", "threshold_of"],
            "_metric_watch": ["scores_per_input", "tensors_of"],
            "_mixin": ["TPAUCMixin"],
            "_packages": ["OtherCallback", "TENSORBOARD_LOGGERS", "WANDB_LOGGERS"],
            "_padding": ["evaluation_loader"],
            "_warmup": ["Warmup"],
        },
    )
