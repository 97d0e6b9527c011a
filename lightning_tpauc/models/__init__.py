"""Networks that give a logit for each sample and label."""

from lightning_tpauc.models._averaged import Averaged, deployed_part
from lightning_tpauc.models._backbones import Backbone
from lightning_tpauc.models._build import build_model, image_size_of, resizing_of
from lightning_tpauc.models._ensemble import Ensemble
from lightning_tpauc.models._resnet import ResNet20

__all__ = ["ResNet20", "build_model"]
