"""The base of the members that a library fits. All that they know is in their buffers."""

import torch
from torch import Tensor, nn


class Fitted(nn.Module):
    """Takes (N, features), and gives logits of the shape (N, labels). ``Kind(**state_dict)`` builds it again."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            if tensor.numel():  # an empty buffer would break the file of `torch.export`
                self.register_buffer(name, tensor.clone())

    def logits(self, features: Tensor) -> Tensor:
        """Return the logits of flat inputs."""
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        features = inputs.flatten(1)
        if features.is_floating_point() and features.element_size() < 4:
            raise ValueError("Half precision would round the cuts of trees and curves. Use `bf16-mixed` or `32`.")
        features = features if features.is_floating_point() else features.to(torch.float32)
        # A comparison would quietly send NaN one way.
        return self.logits(features) + (0 * features).sum(1, keepdim=True)
