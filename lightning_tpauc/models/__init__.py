"""Networks, trees and curves, which all give a logit for each sample and label."""

from lightning_tpauc.models._additive import Additive, Pieces
from lightning_tpauc.models._averaged import Averaged, deployed_part
from lightning_tpauc.models._backbones import Backbone
from lightning_tpauc.models._blend import FITTED_KINDS, NETWORK, Blend, MemberName
from lightning_tpauc.models._build import build_model, image_size_of, resizing_of
from lightning_tpauc.models._ensemble import Ensemble
from lightning_tpauc.models._fitted import Fitted
from lightning_tpauc.models._resnet import ResNet20
from lightning_tpauc.models._trees import Forest, Trees

__all__ = ["ResNet20", "build_model"]
