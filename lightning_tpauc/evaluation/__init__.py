"""From scores and labels to results: the value, its interval and the threshold. It needs no Lightning."""

from lightning_tpauc.evaluation._evaluation import Evaluation, evaluate
from lightning_tpauc.evaluation._scorer import tpauc_scorer

__all__ = ["Evaluation", "evaluate", "tpauc_scorer"]
