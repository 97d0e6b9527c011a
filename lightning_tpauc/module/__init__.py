"""Training on the objective: a mixin for any LightningModule, and a ready classifier.

The mixin alone imports no Lightning, so it serves `pytorch_lightning` as well as `lightning`.
"""

from typing import TYPE_CHECKING

from lightning_tpauc._importing import lazy_exports

__all__ = ["TPAUCClassifier", "TPAUCMixin"]

if TYPE_CHECKING:
    from lightning_tpauc.module._classifier import TPAUCClassifier
    from lightning_tpauc.module._mixin import TPAUCMixin
else:
    __getattr__ = lazy_exports(__name__, {"_classifier": ["TPAUCClassifier"], "_mixin": ["TPAUCMixin"]})
