"""The networks of torchvision, timm and the Hugging Face hub, with the images that each needs."""

import re
import sys
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lightning_tpauc._importing import needs_extra
from lightning_tpauc._terminal import can_redraw
from lightning_tpauc._types import Options
from lightning_tpauc.models._hub import HUB, HubImageNetwork, hub_body, image_model_config

HubConfig = dict[str, Any] | None  # what `image_model_config` gave


class InputFormat(NamedTuple):
    """The side of the images that a network was designed for, its statistics, and how those images were resized."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str = "bilinear"
    crop: float | None = None  # the share of the shorter side that is kept


class Backbone(nn.Module):
    """Takes grey or RGB images from 0 to 1 of any size, or what ``features`` has made of them.

    Attributes:
        frozen: Whether the body keeps its batch statistics and drops nothing, as in evaluation.
        interpolation: How images of another size are resized.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, inputs: InputFormat) -> None:
        super().__init__()
        self.network, self.size, self.frozen = network, inputs.size, False
        self.interpolation = "bilinear"
        self.register_buffer("mean", torch.tensor(inputs.mean).reshape(-1, 1, 1))
        self.register_buffer("std", torch.tensor(inputs.std).reshape(-1, 1, 1))

    def heads(self) -> list[nn.Module]:
        """Return the layers that give the logit, and so have no pretrained weights."""
        network: Any = self.network
        if hasattr(network, "get_classifier"):
            found = network.get_classifier()
        else:
            found = _last_layer(network)[1]
        if isinstance(found, tuple):
            return list(found)
        return [found]

    def body_parameters(self) -> list[nn.Parameter]:
        """Return all the others."""
        of_heads = {id(parameter) for head in self.heads() for parameter in head.parameters()}
        return [parameter for parameter in self.network.parameters() if id(parameter) not in of_heads]

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        self.network.train(mode and not self.frozen)
        return self

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor | None:
        """Return what the frozen body hands to the head, or None if the logit is not one linear layer of that."""
        head, seen = self.heads()[0], []
        with head.register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output))):
            logits = self(images)
        is_plain = len(seen) == 1 and seen[0][0].ndim == 2 and seen[0][1].equal(logits)
        return seen[0][0] if is_plain else None

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim == 2:
            return self.heads()[0](images)
        if images.shape[-2:] != (self.size, self.size):
            images = nn.functional.interpolate(images, self.size, mode=self.interpolation, antialias=True)
        return self.network((images - self.mean) / self.std)


def library_and_name(backbone: str) -> tuple[str, str]:
    """Split the name of a pretrained network."""
    library, _, name = backbone.partition("/")
    if library not in ("timm", "torchvision", HUB) or not name:
        raise ValueError(f"A pretrained network is 'timm/NAME', 'torchvision/NAME' or 'hf/NAME', got {backbone!r}.")
    return library, str(Path(name).expanduser()) if name.startswith("~") else name


def _last_layer(network: nn.Module) -> tuple[str, Any]:
    return [item for item in network.named_modules() if isinstance(item[1], nn.Linear | nn.Conv2d)][-1]


def head_of(network: nn.Module) -> Any:
    """Return the layer that gives a network's logits."""
    if isinstance(network, Backbone):
        return _last_layer(network.heads()[0])[1]
    return _last_layer(network)[1]


def _timm() -> ModuleType:
    with needs_extra("images", "A backbone of timm"):
        import timm  # which takes a second

    return timm


def _refuse_unknown(library: str, name: str, known: list[str]) -> None:
    if name not in known:
        close = get_close_matches(name, known, n=3)
        raise ValueError(f"{library} has no model {name!r}.{f' Similar names: {close}.' if close else ''}")


def _torchvision_weights(name: str) -> Any:
    with needs_extra("images", "A backbone of torchvision"):
        from torchvision import models

    _refuse_unknown("torchvision", name, models.list_models(models))
    return models.get_model_weights(name)["DEFAULT"]


def _timm_name(name: str) -> str:
    """timm knows its own models on the hub, so they need no network."""
    return re.sub("^hf[-_]hub:timm/", "", name)


def _timm_config(name: str) -> Any:
    models, name = _timm().models, _timm_name(name)
    source, repository = models.parse_model_name(name)
    if source == "hf-hub":
        stored = models.load_model_config_from_hf(repository)[0]
        return models.PretrainedCfg(**{key: stored[key] for key in vars(models.PretrainedCfg()) if key in stored})
    _refuse_unknown("timm", name.partition(".")[0], _timm().list_models())
    try:
        return models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise ValueError(f"timm has no weights {name!r}: {error}") from None


def input_format(library: str, name: str, hub_config: HubConfig = None) -> InputFormat:
    """Return what a backbone needs. Only for a model of the hub that timm does not know is its config downloaded."""
    if library == HUB:
        return InputFormat(**(hub_config or image_model_config(name))["format"])
    if library == "torchvision":
        transform = _torchvision_weights(name).transforms()
        return InputFormat(transform.crop_size[0], transform.mean, transform.std)
    config = _timm_config(name)
    crop = config.crop_pct if config.crop_mode == "center" else None
    return InputFormat(config.input_size[-1], config.mean, config.std, config.interpolation, crop)


def _torchvision_network(name: str, pretrained: bool, outputs: int) -> nn.Module:
    with needs_extra("images", "A backbone of torchvision"):
        from torchvision import models

    # These two return extra outputs in training, and rescale their input only when they are given weights.
    special = name in ("googlenet", "inception_v3")
    options: Options = {"transform_input": True, "init_weights": not pretrained} if special else {}
    if name.startswith("vit_"):  # whose size otherwise depends on whether it is given weights
        options = {"image_size": input_format("torchvision", name).size}
    weights = _torchvision_weights(name) if pretrained else None
    network = models.get_model(name, weights=weights, progress=can_redraw(sys.stderr), **options)
    if special:
        network.aux_logits, network.aux1, network.aux2, network.AuxLogits = False, None, None, None
    path, head = _last_layer(network)
    if not outputs:
        network.set_submodule(path, nn.Identity())
    elif isinstance(head, nn.Linear):
        network.set_submodule(path, nn.Linear(head.in_features, outputs))
    else:  # SqueezeNet ends in a convolution and a ReLU, which would forbid negative logits
        network.set_submodule(path, nn.Conv2d(head.in_channels, outputs, 1))
        network.set_submodule("classifier.2", nn.Identity())
    return network


def build_backbone(
    library: str, name: str, pretrained: bool, size: int | None, outputs: int, hub_config: HubConfig = None
) -> Backbone:
    """Build a backbone for images of ``size`` if it can. With 0 ``outputs`` it gives its features.

    Only ``pretrained`` downloads weights, and with its ``hub_config`` a model of the hub needs no other download.
    """
    if library == HUB:
        config = hub_config or image_model_config(name)
    else:
        config = {}
    inputs = input_format(library, name, config)

    def built(side: int) -> Backbone:
        if library == HUB:
            network: nn.Module = HubImageNetwork(hub_body(name, config["architecture"], pretrained), side, outputs)
        elif library == "torchvision":
            network = _torchvision_network(name, pretrained, outputs)
        else:  # timm fits a transformer's position embeddings to the size that it is told
            if side != inputs.size and _timm_config(name).fixed_input_size:
                told = {"img_size": side}
            else:
                told = {}
            network = _timm().create_model(_timm_name(name), pretrained=pretrained, num_classes=outputs, **told)
        return Backbone(network, inputs._replace(size=side))

    if size is None or size == inputs.size:
        return built(inputs.size)
    try:
        with torch.no_grad():
            backbone = built(size)
            backbone.eval()(torch.zeros(1, 3, size, size))
        return backbone.train()
    except (AssertionError, RuntimeError, TypeError, ValueError):
        backbone = built(inputs.size)
    warnings.warn(f"{name} cannot take images of {size} pixels, so they are resized to {inputs.size}.", stacklevel=1)
    return backbone
