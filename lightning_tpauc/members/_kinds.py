"""Each kind of member by its name."""

from collections.abc import Callable
from functools import partial

from lightning_tpauc.members._linear import fit_additive, fit_ngrams
from lightning_tpauc.members._problem import FittedMember, FoldedProblem
from lightning_tpauc.members._trees import fit_boosted_trees, fit_forest

_FITTERS: dict[str, Callable[[FoldedProblem], FittedMember]] = {
    "trees": fit_boosted_trees,
    "forest": fit_forest,
    "linear": partial(fit_additive, curved=False),
    "additive": partial(fit_additive, curved=True),
    "ngrams": fit_ngrams,
}


def fit_member(kind: str, problem: FoldedProblem) -> FittedMember:
    """Fit one kind of member on every fold, for every label."""
    return _FITTERS[kind](problem)
