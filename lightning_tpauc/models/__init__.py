"""Networks, trees and curves, which all give a logit for each sample and label; and frozen encoders."""

from lightning_tpauc.models._build import ResNet20, build_model

__all__ = ["ResNet20", "build_model"]
