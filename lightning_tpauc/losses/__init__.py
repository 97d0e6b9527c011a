"""Objectives, all called as ``objective(preds, target, index=None)``, and the parts that they are made of."""

from lightning_tpauc.losses._band import BandLoss, BandWeighting
from lightning_tpauc.losses._base import BinaryObjective, Objective
from lightning_tpauc.losses._batch import Batch
from lightning_tpauc.losses._composition import WeightedSum, WithMemory
from lightning_tpauc.losses._named import make_objective
from lightning_tpauc.losses._pauci import PAUCILoss
from lightning_tpauc.losses._per_label import PerLabel
from lightning_tpauc.losses._pointwise import ClassBalancedLoss, CrossEntropyLoss, FocalLoss, ReweightedLoss
from lightning_tpauc.losses._selection import HardestWeighting, OneWayWeighting, UniformWeighting
from lightning_tpauc.losses._sota import SOPAsLoss, SOTAsLoss
from lightning_tpauc.losses._staco import STACOLoss
from lightning_tpauc.losses._surrogates import CustomSurrogate, ScaledSigmoidSurrogate
from lightning_tpauc.losses._tpauc import SquareAUCLoss, TPAUCLoss
from lightning_tpauc.losses._warmup import WithWarmup
from lightning_tpauc.losses._weighting import (
    CustomWeighting,
    ExponentialWeighting,
    PolynomialWeighting,
    SmoothWeighting,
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
