"""Training on the objective: a mixin for any LightningModule, and a ready classifier.

The mixin alone imports no Lightning, so it serves `pytorch_lightning` as well as `lightning`.
"""

from typing import TYPE_CHECKING

from lightning_tpauc._lazy import lazy_exports

__all__ = ["TPAUCClassifier", "TPAUCMixin"]

if TYPE_CHECKING:
    from lightning_tpauc.module._classifier import TPAUCClassifier, ensemble_checkpoint
    from lightning_tpauc.module._evaluator import Evaluator
    from lightning_tpauc.module._metric_watch import scores_per_input, tensors_of
    from lightning_tpauc.module._mixin import TPAUCMixin
    from lightning_tpauc.module._packages import TENSORBOARD_LOGGERS, WANDB_LOGGERS, OtherCallback
    from lightning_tpauc.module._padding import evaluation_loader
    from lightning_tpauc.module._threshold import Deploy, EvaluationOptions, guarantee_of, threshold_entries
    from lightning_tpauc.module._warmup import Warmup
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "_classifier": ["TPAUCClassifier", "ensemble_checkpoint"],
            "_evaluator": ["Evaluator"],
            "_metric_watch": ["scores_per_input", "tensors_of"],
            "_mixin": ["TPAUCMixin"],
            "_packages": ["OtherCallback", "TENSORBOARD_LOGGERS", "WANDB_LOGGERS"],
            "_padding": ["evaluation_loader"],
            "_threshold": ["Deploy", "EvaluationOptions", "guarantee_of", "threshold_entries"],
            "_warmup": ["Warmup"],
        },
    )
