"""Networks, trees and curves, which all give a logit for each sample and label; and frozen encoders."""

from lightning_tpauc.models._build import build_model
from lightning_tpauc.models._resnet import ResNet20

__all__ = ["ResNet20", "build_model"]
