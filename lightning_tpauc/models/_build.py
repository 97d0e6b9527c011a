"""Building a network by its name, and the paper's ResNet-20."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import pad, relu

from lightning_tpauc.models._backbones import HubConfig, build_backbone, input_format, library_and_name
from lightning_tpauc.models._hub import HUB, image_model_config
from lightning_tpauc.models._tabular import TabularNetwork

_OWN = ("linear", "mlp", "tabular", "resnet20")
_SMALL_IMAGE = 32


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.first = _convolution(inputs, outputs, stride=2 if self.added else 1)
        self.second = _convolution(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        # The shortcut has no parameters: it drops every other pixel and adds channels of zeros.
        if self.added:
            shortcut = pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added))
        else:
            shortcut = x
        return relu(self.second(relu(self.first(x), inplace=True)) + shortcut, inplace=True)


class ResNet20(nn.Module):
    """The ResNet-20 that Yang et al. (ICML 2021) use for CIFAR.

    It takes images with values from 0 to 1, and returns logits of shape (N, num_labels).

    Args:
        in_channels: The number of channels in the images.
        num_labels: The number of logits for each image.

    Examples:
        >>> import torch
        >>> ResNet20()(torch.zeros(2, 3, 32, 32)).shape
        torch.Size([2, 1])
    """

    def __init__(self, in_channels: int = 3, num_labels: int = 1) -> None:
        super().__init__()
        widths = [16] * 4 + [32] * 3 + [64] * 3
        self.stem = _convolution(in_channels, widths[0])
        self.blocks = nn.Sequential(*map(_Block, widths[:-1], widths[1:]))
        self.head = nn.Linear(widths[-1], num_labels)

    def forward(self, images: Tensor) -> Tensor:
        features = self.blocks(relu(self.stem((images - 0.5) * 4), inplace=True))
        return self.head(features.mean((2, 3)))


def _library_and_name(backbone: str) -> tuple[str, str]:
    if "/" not in backbone:
        raise ValueError(
            f"`backbone` must be {', '.join(map(repr, _OWN))}, 'timm/NAME', 'torchvision/NAME' or 'hf/NAME', got "
            f"{backbone!r}."
        )
    return library_and_name(backbone)


def hub_config_of(backbone: str, stored: HubConfig) -> HubConfig:
    """Return what builds a backbone of the hub without the hub. It is fetched unless it has been ``stored``."""
    if not backbone.startswith(f"{HUB}/"):
        return None
    if stored is not None and stored["backbone"] == backbone:
        return stored
    return image_model_config(library_and_name(backbone)[1]) | {"backbone": backbone}


def image_size_of(backbone: str, hub_config: HubConfig = None) -> int:
    """Return the side that image files should be read at for a network."""
    if backbone in _OWN:
        return _SMALL_IMAGE
    return input_format(*_library_and_name(backbone), hub_config).size


def resizing_of(backbone: str, hub_config: HubConfig = None) -> tuple[str, float | None] | None:
    """Return the interpolation and the crop of a pretrained network's images."""
    if backbone in _OWN:
        return None
    return input_format(*_library_and_name(backbone), hub_config)[3:]


def build_model(
    backbone: str,
    input_shape: Sequence[int],
    *,
    pretrained: bool = False,
    hidden_sizes: Sequence[int] = (128, 128),
    dropout: float = 0.0,
    image_size: int | None = None,
    input_kinds: Sequence[int] | None = None,
    num_labels: int = 1,
    hub_config: dict[str, Any] | None = None,
) -> nn.Module:
    """Build a network that gives logits of shape (N, num_labels). In training, the tabular one has several heads.

    Args:
        backbone: linear, mlp, tabular, resnet20, timm/NAME, torchvision/NAME or hf/NAME.
        input_shape: The shape of one input.
        pretrained: Download and start from the library's weights.
        hidden_sizes: The sizes of the MLP's hidden layers.
        dropout: The dropout rate after each hidden layer. This and ``hidden_sizes`` also apply to the tabular network.
        image_size: The side length, in pixels, of the images that a timm, torchvision or hf backbone sees. By default
            the backbone's own size.
        input_kinds: For the tabular network, what ``LongTailDataModule.input_kinds`` gives. By default all are numbers.
        num_labels: The number of logits for each sample.
        hub_config: For hf/NAME, the ``hub_config`` that a ``TPAUCClassifier`` has stored. By default it is read from
            the hub.

    Examples:
        >>> import torch
        >>> build_model("mlp", (6,))(torch.zeros(5, 6)).shape
        torch.Size([5, 1])
    """
    if pretrained and backbone in _OWN:
        raise ValueError(f"{backbone!r} has no pretrained weights. Use a backbone such as 'timm/resnet18'.")
    if backbone in ("linear", "mlp"):
        sizes = [math.prod(input_shape), *(hidden_sizes if backbone == "mlp" else ())]
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs, outputs in zip(sizes, sizes[1:], strict=False):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)]
        return nn.Sequential(*layers, nn.Linear(sizes[-1], num_labels))
    if backbone == "tabular":
        return TabularNetwork(input_kinds or [0] * math.prod(input_shape), hidden_sizes, dropout, num_labels)
    if len(input_shape) != 3:
        raise ValueError(
            f"{backbone!r} takes images, but the inputs have the shape {tuple(input_shape)}. Use 'linear' or 'mlp'."
        )
    if backbone == "resnet20":
        return ResNet20(input_shape[0], num_labels)
    return build_backbone(*_library_and_name(backbone), pretrained, image_size, num_labels, hub_config)
