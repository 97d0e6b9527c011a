"""ResNet-20 for small images (He et al., CVPR 2016)."""

from torch import Tensor, nn
from torch.nn.functional import pad, relu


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
        shortcut = pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added)) if self.added else x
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
