"""The metric as a scorer for scikit-learn."""

from typing import Any

import numpy as np

from lightning_tpauc.functional._area import two_way_partial_auc
from lightning_tpauc.functional._inputs import check_aligned

_USUAL = {"no", "n", "false", "negative", "neg", "none", "ok", "normal", "healthy", "benign", "good", "legit", "sound"}
_SOUGHT = {"yes", "y", "true", "positive", "pos"}


def screened_class(y: Any) -> Any:
    """Return the larger of two numbers. Of two words, return the one that means a finding, or else the rarer."""
    classes, sizes = np.unique(y, return_counts=True)
    if not isinstance(classes[-1], str) or all(name.lstrip("-").isdecimal() for name in classes):
        return classes[-1]
    words = [name.strip().casefold() for name in classes]
    merits = [((word in _SOUGHT) - (word in _USUAL), -size) for word, size in zip(words, sizes, strict=True)]
    return classes[0] if merits[0] > merits[-1] else classes[-1]


def _score(y_true: Any, y_score: Any, *, pos_label: Any, sample_weight: object = None, **options: Any) -> float:
    check_aligned(y_true=y_true, y_score=y_score, sample_weight=sample_weight)
    labels = np.unique(y_true)
    if len(labels) > 2:
        raise ValueError(f"The TPAUC scorer is for two classes, and there are {len(labels)}. Make one the positive.")
    if pos_label is None:
        pos_label = screened_class(y_true)
        if pos_label != labels[-1]:  # which scikit-learn's scores are for
            y_score = -np.asarray(y_score)
    target = np.asarray(y_true) == pos_label
    if sample_weight is not None:
        options = {"edges": "exact"} | options
    return two_way_partial_auc(y_score, target, sample_weight=sample_weight, **options).item()


def tpauc_scorer(*, min_tpr: float, max_fpr: float, pos_label: Any = None, **options: Any) -> Any:
    """Return a scikit-learn scorer for the two-way partial AUC, to pass as ``scoring=``.

    The scorer uses the estimator's ``decision_function`` if there is one, and otherwise ``predict_proba``.

    Args:
        min_tpr: The lowest true positive rate that counts.
        max_fpr: The highest false positive rate that counts.
        pos_label: The positive class. By default as in ``TPAUCEstimator``.
        options: Further options of ``two_way_partial_auc``. ``signed=True`` also orders models that miss the region.

    Examples:
        >>> from sklearn.linear_model import LogisticRegression
        >>> x, y = [[0], [1], [2], [3]], ["sound", "sound", "worn", "worn"]
        >>> tpauc_scorer(min_tpr=0.5, max_fpr=0.5)(LogisticRegression().fit(x, y), x, y)
        1.0
    """
    from sklearn.metrics import make_scorer

    options = {"min_tpr": min_tpr, "max_fpr": max_fpr, **options}
    # A search would turn a mistake in the options into a NaN for every candidate.
    trial: dict[str, Any] = options | {"edges": "exact"}
    two_way_partial_auc([0.0, 1.0], [0, 1], **trial)
    return make_scorer(_score, response_method=("decision_function", "predict_proba"), pos_label=pos_label, **options)
