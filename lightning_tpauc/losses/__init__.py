"""Objectives, all called as ``objective(preds, target, index=None)``, and the parts that they are made of."""

from lightning_tpauc.losses._band import BandLoss, BandWeighting
from lightning_tpauc.losses._base import BinaryObjective, Objective
from lightning_tpauc.losses._batch import Batch
from lightning_tpauc.losses._composition import WeightedSum, WithMemory, WithWarmup
from lightning_tpauc.losses._named import make_objective
from lightning_tpauc.losses._per_label import PerLabel
from lightning_tpauc.losses._pointwise import ClassBalancedLoss, CrossEntropyLoss, FocalLoss, ReweightedLoss
from lightning_tpauc.losses._stateful import PAUCILoss, SOPAsLoss, SOTAsLoss, STACOLoss
from lightning_tpauc.losses._surrogates import CustomSurrogate, ScaledSigmoidSurrogate
from lightning_tpauc.losses._tpauc import SquareAUCLoss, TPAUCLoss
from lightning_tpauc.losses._weighting import (
    CustomWeighting,
    ExponentialWeighting,
    HardestWeighting,
    OneWayWeighting,
    PolynomialWeighting,
    SmoothWeighting,
    UniformWeighting,
    Weighting,
)

__all__ = [
    "BandLoss",
    "BandWeighting",
    "Batch",
    "BinaryObjective",
    "ClassBalancedLoss",
    "CrossEntropyLoss",
    "CustomSurrogate",
    "CustomWeighting",
    "ExponentialWeighting",
    "FocalLoss",
    "HardestWeighting",
    "Objective",
    "OneWayWeighting",
    "PAUCILoss",
    "PerLabel",
    "PolynomialWeighting",
    "ReweightedLoss",
    "SOPAsLoss",
    "SOTAsLoss",
    "STACOLoss",
    "ScaledSigmoidSurrogate",
    "SmoothWeighting",
    "SquareAUCLoss",
    "TPAUCLoss",
    "UniformWeighting",
    "WeightedSum",
    "Weighting",
    "WithMemory",
    "WithWarmup",
    "make_objective",
]
