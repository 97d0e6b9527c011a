"""Training on the objective: a mixin for any LightningModule, and a ready classifier."""

from typing import TYPE_CHECKING

from lightning_tpauc._lazy import lazy_exports

__all__ = ["TPAUCClassifier", "TPAUCMixin"]

if TYPE_CHECKING:
    from lightning_tpauc._training.classifier import TPAUCClassifier
    from lightning_tpauc._training.mixin import TPAUCMixin
else:
    # The mixin alone imports no Lightning, so it serves `pytorch_lightning` as well as `lightning`.
    __getattr__ = lazy_exports(
        "lightning_tpauc._training", {"classifier": ["TPAUCClassifier"], "mixin": ["TPAUCMixin"]}
    )
