"""From scores and labels to results: the value, its interval and the threshold. It needs no Lightning."""

from lightning_tpauc.evaluation._evaluate import compare_models, evaluate
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._guarantee import Guarantee
from lightning_tpauc.evaluation._monitor import monitor
from lightning_tpauc.evaluation._monitoring import Monitoring
from lightning_tpauc.evaluation._multilabel import MultilabelEvaluation
from lightning_tpauc.evaluation._scorer import tpauc_scorer

__all__ = [
    "Evaluation",
    "Guarantee",
    "Monitoring",
    "MultilabelEvaluation",
    "compare_models",
    "evaluate",
    "monitor",
    "tpauc_scorer",
]
