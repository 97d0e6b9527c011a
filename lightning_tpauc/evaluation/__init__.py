"""From scores and labels to results: the value, its interval and the threshold. It needs no Lightning."""

from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.evaluation._evaluate import Aggregate, checked_threshold, compare_models, evaluate
from lightning_tpauc.evaluation._evaluate_labels import columns_by_name, labels_named_in
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._guarantee import Guarantee
from lightning_tpauc.evaluation._label_plot import draw_labels, labels_plot_size
from lightning_tpauc.evaluation._label_tables import labels_facts, labels_table, labels_verdict, listed, worst_first
from lightning_tpauc.evaluation._monitor import monitor
from lightning_tpauc.evaluation._monitoring import Monitoring
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, MultilabelEvaluation, deployed_on, each_label
from lightning_tpauc.evaluation._options import Deploy, EvaluationOptions, check_deploy
from lightning_tpauc.evaluation._plot import draw_roc, plot_label
from lightning_tpauc.evaluation._roc import Curve, inside_region, roc_curve
from lightning_tpauc.evaluation._scorer import tpauc_scorer
from lightning_tpauc.evaluation._scores import Rates
from lightning_tpauc.evaluation._tables import (
    TextTable,
    comparison_table,
    facts_html,
    rate_columns,
    subgroup_cautions,
    subgroup_tables,
    table_html,
)
from lightning_tpauc.evaluation._words import (
    counts_text,
    curve_facts,
    meets_limits,
    prevalence_fact,
    printable,
    region_text,
    threshold_facts,
    threshold_text,
    value_text,
    verdict,
)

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
