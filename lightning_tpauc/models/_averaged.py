"""A network that is scored by a moving average of its weights."""

import copy

import torch
from torch import Tensor, nn


class Averaged(nn.Module):
    """Trains ``live``, and evaluates ``average``. Both are in the state_dict, so a run resumes and deploys exactly.

    Lightning's ``WeightAveraging`` swaps weights in and out, and would test a checkpoint without its average.
    """

    steps: Tensor

    def __init__(self, network: nn.Module, decay: float) -> None:
        super().__init__()
        self.live, self.average, self._decay = network, copy.deepcopy(network).requires_grad_(False), decay
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def update(self) -> None:
        """Take in the latest weights. At first it is their plain mean, so the untrained ones soon leave it."""
        weight = self.steps.add_(1).reciprocal().clamp_min(1 - self._decay)
        for mean, parameter in zip(self.average.parameters(), self.live.parameters(), strict=True):
            mean.lerp_(parameter, weight.to(mean.dtype))
        for average, latest in zip(self.average.buffers(), self.live.buffers(), strict=True):
            if average.is_floating_point():  # a mask of infinities must not turn into NaN
                average.copy_(torch.where(average == latest, latest, average.lerp(latest, weight.to(average.dtype))))

    def forward(self, inputs: Tensor) -> Tensor:
        return (self.live if self.training else self.average)(inputs)


def deployed_part(network: nn.Module) -> nn.Module:
    """Return a copy of a network without what only training needs."""
    holder = nn.ModuleList([copy.deepcopy(network)])
    for name, part in list(holder.named_modules()):
        if isinstance(part, Averaged):
            holder.set_submodule(name, part.average)
    return holder[0]
