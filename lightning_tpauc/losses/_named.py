"""Objectives by name, so that any of them is one word in a config."""

import re
from collections.abc import Callable
from typing import Literal

from lightning_tpauc.functional._checks import check_choice
from lightning_tpauc.functional._region import Region
from lightning_tpauc.losses._band import BandLoss
from lightning_tpauc.losses._base import Objective, RunFacts
from lightning_tpauc.losses._composition import WeightedSum, WithWarmup
from lightning_tpauc.losses._per_label import PerLabel, of_one_label
from lightning_tpauc.losses._pointwise import (
    ClassBalancedLoss,
    CrossEntropyLoss,
    FocalLoss,
    ReweightedLoss,
    checked_counts,
)
from lightning_tpauc.losses._stateful import PAUCILoss, SOPAsLoss, SOTAsLoss, STACOLoss
from lightning_tpauc.losses._surrogates import SurrogateName
from lightning_tpauc.losses._tpauc import SquareAUCLoss, TPAUCLoss
from lightning_tpauc.losses._weighting import (
    ExponentialWeighting,
    HardestWeighting,
    OneWayWeighting,
    PolynomialWeighting,
    Weighting,
)

ObjectiveName = Literal[
    "band",
    "tpauc",
    "logistic",
    "one-way",
    "poly",
    "exp",
    "hardest",
    "scaled-sigmoid",
    "scaled-sigmoid+bce",
    "sota-s",
    "sopa-s",
    "staco",
    "pauci",
    "bce",
    "ce-rw",
    "focal",
    "cbce",
    "cbfocal",
    "sqauc",
]


def _stabilised(weighting: Weighting, surrogate: SurrogateName = "square") -> TPAUCLoss:
    return TPAUCLoss(weighting, surrogate=surrogate, detach_weights=True, normalize_weights=True)


_RECIPES: dict[str, Callable[[], Objective]] = {
    "band": BandLoss,
    "tpauc": lambda: _stabilised(PolynomialWeighting(gamma=3)),
    "logistic": lambda: _stabilised(PolynomialWeighting(gamma=5), "logistic"),
    "one-way": lambda: _stabilised(OneWayWeighting(PolynomialWeighting(gamma=3))),
    "poly": TPAUCLoss,
    "exp": lambda: TPAUCLoss(ExponentialWeighting(gamma=10)),
    "hardest": lambda: TPAUCLoss(HardestWeighting()),
    "scaled-sigmoid": lambda: TPAUCLoss(HardestWeighting(widening=1.25), surrogate="scaled_sigmoid"),
    "scaled-sigmoid+bce": lambda: WeightedSum([make_objective("scaled-sigmoid"), CrossEntropyLoss()], [1, 0.5]),
    "sota-s": SOTAsLoss,
    "sopa-s": SOPAsLoss,
    "staco": STACOLoss,
    "pauci": PAUCILoss,
    "bce": CrossEntropyLoss,
    "ce-rw": ReweightedLoss,
    "focal": FocalLoss,
    "cbce": ClassBalancedLoss,
    "cbfocal": lambda: ClassBalancedLoss(focusing=2.0),
    "sqauc": SquareAUCLoss,
}


def describe_objective(objective: Objective) -> str:
    """Return an objective's parts and options on one line."""
    text = re.sub(r"\(\w+\): ", "", repr(objective).replace("(state): RunningState()", ""))
    return re.sub(r"\s*\n\s*", ", ", re.sub(r"(?<=\()\s+|\s+(?=\))", "", text))


def objective_in_words(objective: Objective) -> str:
    """Return the name of a named objective, and of any other its parts with their options."""
    if isinstance(objective, PerLabel):
        return f"{objective_in_words(of_one_label(objective))}, for each label"
    described = describe_objective(objective)
    if name := next((name for name, make in _RECIPES.items() if describe_objective(make()) == described), None):
        return name
    parts = []
    for part in objective.modules():
        words = re.sub(r"(?<=[a-zA-Z])(?=[A-Z][a-z]{2})", " ", type(part).__name__).split()
        title = " ".join(word.lower() if word.istitle() else word for word in words)
        options = part.extra_repr().replace("=True", "").replace("=", " ").replace("_", " ")
        parts += [] if title in ("module list", "running state") else [f"{title} with {options}" if options else title]
    return "; ".join(parts)


def make_objective(
    name: ObjectiveName | Objective,
    *,
    min_tpr: float | None = None,
    max_fpr: float | None = None,
    warmup_steps: int = 0,
    ignore_index: int | None = None,
    class_counts: tuple[int, int] | None = None,
) -> Objective:
    """Build a loss by name, for use in any training loop.

    You can also pass an ``Objective`` in place of the name. It keeps the options that it already has, and only its
    missing options are filled in.

    Args:
        name: The name of the loss. Start with ``"band"``. docs/reference/models.md lists the others.
        min_tpr: The lowest true positive rate that counts, for the objectives that use a region.
        max_fpr: The highest false positive rate that counts, for the objectives that use a region.
        warmup_steps: Use cross-entropy for this many calls in training mode first. A fifth of the run is a good choice.
        ignore_index: Samples whose target has this value are left out.
        class_counts: The numbers of positives and negatives in the training set, for ``"ce-rw"``, ``"cbce"`` and
            ``"cbfocal"``.

    Examples:
        >>> import torch
        >>> loss = make_objective("band", min_tpr=0.7, max_fpr=0.3)
        >>> loss(torch.zeros(4), torch.tensor([1, 0, 0, 0]))
        tensor(0.6931)
    """
    if not isinstance(name, str | Objective):
        raise TypeError(f"`objective` must be a name or a `lightning_tpauc.losses.Objective`, got {name!r}.")
    if isinstance(name, str):
        check_choice("objective", name, ObjectiveName)
    Region(0 if min_tpr is None else min_tpr, 1 if max_fpr is None else max_fpr)  # checks those that are given
    objective = _RECIPES[name]() if isinstance(name, str) else name
    if warmup_steps:
        objective = WithWarmup(objective, warmup_steps)
    RunFacts(min_tpr, max_fpr, ignore_index, checked_counts(class_counts)).share_with(objective)
    return objective
