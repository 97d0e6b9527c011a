"""Training on the objective: a mixin for any LightningModule, and a ready classifier.

The mixin alone imports no Lightning, so it serves `pytorch_lightning` as well as `lightning`.
"""

from typing import TYPE_CHECKING

from lightning_tpauc._lazy import lazy_exports

__all__ = ["TPAUCClassifier", "TPAUCMixin"]

if TYPE_CHECKING:
    from lightning_tpauc.module._classifier import TPAUCClassifier, classifier_for
    from lightning_tpauc.module._evaluator import BestSoFar, Evaluator
    from lightning_tpauc.module._metric_watch import scores_per_input
    from lightning_tpauc.module._mixin import TPAUCMixin, name_labels
    from lightning_tpauc.module._own import OwnModules, check_mixin
    from lightning_tpauc.module._packages import TENSORBOARD_LOGGERS, WANDB_LOGGERS, OtherCallback
    from lightning_tpauc.module._padding import evaluation_loader
    from lightning_tpauc.module._record import PredictorRecord
    from lightning_tpauc.module._stored import (
        MEMBERS_KEY,
        blend_checkpoint,
        blend_summary,
        check_use,
        checkpoint_without_weights,
        ensemble_checkpoint,
        is_of_classifier,
    )
    from lightning_tpauc.module._threshold import calibrations_of, guarantees_of, threshold_entries
    from lightning_tpauc.module._warmup import Warmup
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "_classifier": ["TPAUCClassifier", "classifier_for"],
            "_evaluator": ["BestSoFar", "Evaluator"],
            "_metric_watch": ["scores_per_input"],
            "_mixin": ["TPAUCMixin", "name_labels"],
            "_own": ["OwnModules", "check_mixin"],
            "_packages": ["OtherCallback", "TENSORBOARD_LOGGERS", "WANDB_LOGGERS"],
            "_padding": ["evaluation_loader"],
            "_record": ["PredictorRecord"],
            "_stored": [
                "MEMBERS_KEY",
                "blend_checkpoint",
                "blend_summary",
                "checkpoint_without_weights",
                "check_use",
                "ensemble_checkpoint",
                "is_of_classifier",
            ],
            "_threshold": ["calibrations_of", "guarantees_of", "threshold_entries"],
            "_warmup": ["Warmup"],
        },
    )
