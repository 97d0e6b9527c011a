"""Several networks as one."""

import torch
from torch import Tensor, nn


class Ensemble(nn.ModuleList):
    """Gives the mean of its members' logits."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.stack([member(inputs) for member in self]).mean(0)
