"""The two-way partial AUC for PyTorch Lightning: the metric, its objectives and the training mixin."""

from typing import TYPE_CHECKING

from lightning_tpauc._importing import lazy_exports

__all__ = [
    "BinnedTwoWayPartialAUC",
    "ExponentialWeighting",
    "PolynomialWeighting",
    "Run",
    "TPAUCClassifier",
    "TPAUCEstimator",
    "TPAUCLoss",
    "TPAUCMixin",
    "TwoWayPartialAUC",
    "compare",
    "data_parallel_group",
    "evaluate",
    "monitor",
    "tpauc_scorer",
    "train",
]

if TYPE_CHECKING:
    from lightning_tpauc._ranks import data_parallel_group
    from lightning_tpauc.estimator import TPAUCEstimator
    from lightning_tpauc.evaluation import evaluate, monitor, tpauc_scorer
    from lightning_tpauc.experiments import compare
    from lightning_tpauc.losses import ExponentialWeighting, PolynomialWeighting, TPAUCLoss
    from lightning_tpauc.metrics import BinnedTwoWayPartialAUC, TwoWayPartialAUC
    from lightning_tpauc.module import TPAUCClassifier, TPAUCMixin
    from lightning_tpauc.run import Run, train
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "_ranks": ["data_parallel_group"],
            "estimator": ["TPAUCEstimator"],
            "evaluation": ["evaluate", "monitor", "tpauc_scorer"],
            "experiments": ["compare"],
            "run": ["Run", "train"],
            "losses": ["ExponentialWeighting", "PolynomialWeighting", "TPAUCLoss"],
            "metrics": ["BinnedTwoWayPartialAUC", "TwoWayPartialAUC"],
            "module": ["TPAUCClassifier", "TPAUCMixin"],
        },
    )
