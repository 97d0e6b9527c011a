"""Networks by name."""

import math
from collections.abc import Sequence

from torch import nn

from lightning_tpauc.models._backbones import build_backbone, input_format
from lightning_tpauc.models._resnet import ResNet20
from lightning_tpauc.models._tabular import TabularNetwork

_OWN = ("linear", "mlp", "tabular", "resnet20")
_SMALL_IMAGE = 32


def _library_and_name(backbone: str) -> tuple[str, str]:
    library, _, name = backbone.partition("/")
    if library not in ("timm", "torchvision") or not name:
        raise ValueError(
            f"`backbone` must be {', '.join(map(repr, _OWN))}, 'timm/NAME' or 'torchvision/NAME', got {backbone!r}."
        )
    return library, name


def image_size_of(backbone: str) -> int:
    """Return the side that image files should be read at for a network."""
    return _SMALL_IMAGE if backbone in _OWN else input_format(*_library_and_name(backbone)).size


def resizing_of(backbone: str) -> tuple[str, float | None] | None:
    """Return the interpolation and the crop of a pretrained network's images."""
    return None if backbone in _OWN else input_format(*_library_and_name(backbone))[3:]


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
) -> nn.Module:
    """Build a network that gives logits of shape (N, num_labels). In training, the tabular one has several heads.

    Args:
        backbone: linear, mlp, tabular, resnet20, timm/NAME or torchvision/NAME.
        input_shape: The shape of one input.
        pretrained: Download and start from the library's weights.
        hidden_sizes: The MLP's layers.
        dropout: The MLP's dropout after each of them. Both options also shape the tabular network.
        image_size: The side at which a backbone of timm or torchvision sees images. By default its own.
        input_kinds: For the tabular network, what ``LongTailDataModule.input_kinds`` gives. By default all are numbers.
        num_labels: The logits of each sample.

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
    return build_backbone(*_library_and_name(backbone), pretrained, image_size, num_labels)
