"""Fitting a member of any kind, and weighing the members of a blend."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lightning_tpauc.members._linear import fit_additive, fit_ngrams
from lightning_tpauc.members._problem import FittedMember, FoldedProblem
from lightning_tpauc.members._trees import TREE_KINDS, fit_fold, mean_of_folds

_FITTERS: dict[str, Callable[[FoldedProblem], FittedMember]] = {
    "linear": partial(fit_additive, curved=False),
    "additive": partial(fit_additive, curved=True),
    "ngrams": fit_ngrams,
}

_PULL = 20.0  # towards equal weights, against a loss that is summed over the rows
_LEAST_WEIGHT = 0.01


def fit_member(kind: str, problem: FoldedProblem) -> FittedMember:
    """Fit one kind of member on every fold, for every label."""
    if kind in TREE_KINDS:
        return mean_of_folds(problem, [fit_fold(kind, problem, fold) for fold in range(problem.folds)])
    return _FITTERS[kind](problem)


def blend_weights(scores: np.ndarray, target: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights, of which none is negative, and the bias that give one label the lowest cross-entropy.

    Args:
        scores: Held-out logits, of the shape (rows, members).
        target: 0 or 1 for each row.
        masses: What each row counts, which is 1 on average where it was measured.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    members = scores.shape[1]
    equal = np.full(members, 1 / members)
    if members == 1 or not masses @ target or not masses @ (1 - target):
        return equal, 0.0

    def loss(variables: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = variables[:-1], variables[-1]
        logits, spread = scores @ weights + bias, weights - weights.mean()
        slopes = masses * (expit(logits) - target)
        value = masses @ (np.logaddexp(0, logits) - target * logits) + _PULL * spread @ spread
        return value, np.append(slopes @ scores + 2 * _PULL * spread, slopes.sum())

    found = minimize(loss, np.append(equal, 0), jac=True, bounds=[*[(0, None)] * members, (None, None)]).x
    weights = np.where(found[:-1] < _LEAST_WEIGHT * found[:-1].sum(), 0, found[:-1])
    return (weights, float(found[-1])) if weights.any() else (equal, 0.0)  # scores that tell nothing still rank
