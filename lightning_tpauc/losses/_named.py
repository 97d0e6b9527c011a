"""Objectives by name, so that any of them is one word in a config."""

import re
from collections.abc import Callable
from typing import Literal

from lightning_tpauc.functional._checks import check_choice
from lightning_tpauc.losses._base import Objective
from lightning_tpauc.losses._composition import WeightedSum
from lightning_tpauc.losses._pointwise import ClassBalancedLoss, CrossEntropyLoss, FocalLoss, ReweightedLoss
from lightning_tpauc.losses._selection import HardestWeighting, OneWayWeighting
from lightning_tpauc.losses._sota import SOPAsLoss, SOTAsLoss
from lightning_tpauc.losses._staco import STACOLoss
from lightning_tpauc.losses._surrogates import SurrogateName
from lightning_tpauc.losses._tpauc import SquareAUCLoss, TPAUCLoss
from lightning_tpauc.losses._weighting import ExponentialWeighting, PolynomialWeighting, Weighting

ObjectiveName = Literal[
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


def make_objective(objective: ObjectiveName | Objective) -> Objective:
    """Build an objective from its name, or return the one that is given."""
    if isinstance(objective, Objective):
        return objective
    if not isinstance(objective, str):
        raise TypeError(f"`objective` must be a name or a `lightning_tpauc.losses.Objective`, got {objective!r}.")
    check_choice("objective", objective, ObjectiveName)
    return _RECIPES[objective]()
