"""From scores and labels to results: the value, its interval and the threshold. It needs no Lightning."""

from lightning_tpauc.evaluation._evaluation import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
