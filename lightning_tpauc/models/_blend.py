"""Several kinds of member as one model."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lightning_tpauc.models._additive import Additive
from lightning_tpauc.models._fitted import Fitted
from lightning_tpauc.models._terms import Terms
from lightning_tpauc.models._trees import Forest, Trees

MemberName = Literal["network", "trees", "forest", "linear", "additive", "ngrams"]
NETWORK: MemberName = "network"  # which the Trainer fits

FITTED_KINDS: dict[str, type[Fitted]] = {
    "trees": Trees,
    "forest": Forest,
    "linear": Additive,
    "additive": Additive,
    "ngrams": Terms,
}


class Blend(nn.Module):
    """Gives a weighted sum of its members' logits.

    Args:
        members: Each by its kind.
        weights: Of the shape (members, labels).
        bias: What each label starts from.
    """

    weights: Tensor
    bias: Tensor

    def __init__(self, members: Mapping[str, nn.Module], weights: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.members = nn.ModuleDict(members)
        self.register_buffer("weights", weights.clone())
        self.register_buffer("bias", bias.clone())

    @classmethod
    def shaped_as(cls, state: Mapping[str, Any], kinds: list[str], network: nn.Module | None) -> "Blend":
        """Return a blend that a ``state_dict`` fits. Its ``network`` still has to be given its weights."""
        members: dict[str, Any] = {}
        for kind in kinds:
            prefix = f"members.{kind}."
            own = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
            members[kind] = network if kind == NETWORK else FITTED_KINDS[kind](**own)
        return cls(members, state["weights"], state["bias"])

    def forward(self, inputs: Tensor) -> Tensor:
        logits = torch.stack([member(inputs).reshape(-1, len(self.bias)) for member in self.members.values()], 1)
        return (logits * self.weights).sum(1) + self.bias
