"""Networks, trees and curves, which all give a logit for each sample and label; and frozen encoders."""

from lightning_tpauc.models._additive import Additive, Pieces
from lightning_tpauc.models._averaged import Averaged, deployed_part
from lightning_tpauc.models._backbones import Backbone
from lightning_tpauc.models._blend import FITTED_KINDS, NETWORK, Blend, MemberName
from lightning_tpauc.models._build import build_model, hub_config_of, image_size_of, resizing_of
from lightning_tpauc.models._encoders import FrozenEncoder
from lightning_tpauc.models._ensemble import Ensemble
from lightning_tpauc.models._fitted import Fitted
from lightning_tpauc.models._hub import HUB, INSTALL_ADVICE, has_transformers
from lightning_tpauc.models._resnet import ResNet20
from lightning_tpauc.models._terms import ENCODED, TERM, Terms
from lightning_tpauc.models._trees import Forest, Trees

__all__ = ["ResNet20", "build_model"]
