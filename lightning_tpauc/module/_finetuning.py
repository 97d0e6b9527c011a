"""Keeping a pretrained body frozen, for a while or for good, or training it more slowly than its head."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.models._backbones import Backbone

FrozenEpochs = int | Literal["all"]


@dataclass(frozen=True)
class Finetuning:
    """How a backbone's body is trained."""

    frozen_epochs: FrozenEpochs
    body_rate_factor: float

    def __post_init__(self) -> None:
        check_positive("body_rate_factor", self.body_rate_factor)
        if self.frozen_epochs != "all" and not (isinstance(self.frozen_epochs, int) and self.frozen_epochs >= 0):
            raise ValueError(f"`frozen_epochs` must be a count from 0 on, or all; got {self.frozen_epochs!r}.")

    @property
    def is_on(self) -> bool:
        """Whether the body is treated unlike the head."""
        return self.frozen_epochs != 0 or self.body_rate_factor != 1

    def is_frozen_in(self, epoch: int) -> bool:
        """Say whether the body rests in an epoch."""
        return self.frozen_epochs == "all" or epoch < self.frozen_epochs

    def prepare(self, backbone: Backbone, epoch: int, several_processes: bool) -> None:
        """Set a backbone up for an epoch."""
        backbone.frozen = self.is_frozen_in(epoch)
        backbone.train(backbone.training)
        # DDP keeps in step only what had a gradient at the start, so there a body that will thaw keeps having one.
        has_gradient = not backbone.frozen or (several_processes and self.frozen_epochs != "all")
        for parameter in backbone.body_parameters():
            parameter.requires_grad_(has_gradient)

    def groups(self, module: nn.Module, backbone: Backbone, learning_rate: float) -> list[dict[str, Any]]:
        """Return the optimiser's groups: the head and any parameters of the objective, and then the body."""
        body = backbone.body_parameters()
        of_body = set(map(id, body))
        rest = [parameter for parameter in module.parameters() if id(parameter) not in of_body]
        return [{"params": rest}, {"params": body, "lr": learning_rate * self.body_rate_factor}]


class FrozenBody(nn.Module):
    """A backbone without its head, as an encoder whose features are computed once."""

    name = "the frozen body"

    def __init__(self, backbone: Backbone, prepare: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.backbone, self._prepare = backbone, prepare

    @property
    def digest(self) -> str:
        """Of all that decides the features."""
        backbone = self.backbone
        digest = hashlib.sha256(f"{backbone.size} {backbone.interpolation} {backbone.mean.dtype}".encode())
        for tensor in (*backbone.body_parameters(), *backbone.buffers()):
            digest.update(tensor.detach().float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def build(self) -> nn.Module:
        return self

    def forward(self, images: Tensor) -> Tensor | None:
        """Return None for a network whose logit is not one linear layer of some features."""
        features = self.backbone.features(self._prepare(images.to(self.backbone.mean.device)))
        return None if features is None else features.float()
