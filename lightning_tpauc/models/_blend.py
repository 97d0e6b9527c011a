"""The kinds of member that a run may have."""

from typing import Literal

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
