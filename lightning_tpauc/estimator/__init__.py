"""A run as a scikit-learn classifier."""

from lightning_tpauc.estimator._estimator import TPAUCEstimator

__all__ = ["TPAUCEstimator"]
