"""The members that are fitted whole, as modules. All that they know is in their buffers."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tpauc.functional._devices import float64_device

# Kinds of input, beside 0 for a number, 1 for a flag and a count of codes. They follow all other inputs, in this order.
ENCODED = -1  # one of a frozen encoder's features
TERM = -2  # the first half of these holds the numbers of a text's terms, and the second their weights

_PAIRS_AT_A_TIME = 1 << 16  # of a tree and a row, so that the work stays in the cache

MemberName = Literal["network", "trees", "forest", "linear", "additive", "ngrams"]
NETWORK: MemberName = "network"  # which the Trainer fits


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
        if not features.is_floating_point():
            features = features.to(torch.float32)
        # A comparison would quietly send NaN one way.
        return self.logits(features) + (0 * features).sum(1, keepdim=True)


class Pieces(NamedTuple):
    """The parts that curves are made of. Each is ``(x[column] - start) * slope``, kept between ``low`` and ``high``."""

    columns: Tensor
    starts: Tensor
    slopes: Tensor
    lows: Tensor
    highs: Tensor

    def of(self, features: Tensor) -> Tensor:
        """Return each row's value of each piece."""
        return ((features.index_select(1, self.columns) - self.starts) * self.slopes).clamp(self.lows, self.highs)


class Additive(Fitted):
    """Its buffers are the fields of ``Pieces``, and these.

    Attributes:
        weights: What each piece adds to each label.
        coded: Columns that hold the code of a category.
        first_codes: Where the codes of each start in ``code_values``.
        code_values: What each category adds to each label.
        bias: What each label starts from.
    """

    columns: Tensor
    weights: Tensor
    coded: Tensor
    first_codes: Tensor
    code_values: Tensor
    bias: Tensor

    @property
    def pieces(self) -> Pieces | None:
        """Those of the numbers, if there are any."""
        if not hasattr(self, "weights"):
            return None
        return Pieces(*map(self.get_buffer, Pieces._fields))

    def logits(self, features: Tensor) -> Tensor:
        logits = self.bias + features.new_zeros(features.shape[0], 1)
        if (pieces := self.pieces) is not None:
            # In float32, the last digit of a row's sum would depend on the size of its batch.
            if float64_device(features.device) == features.device:
                wide = torch.float64
            else:
                wide = torch.float32
            logits = logits + (pieces.of(features).to(wide) @ self.weights.to(wide)).to(logits.dtype)
        if hasattr(self, "coded"):
            logits = logits + self.code_values[features.index_select(1, self.coded).long() + self.first_codes].sum(1)
        return logits

    def parts(self, features: Tensor) -> Tensor:
        """Return what each feature adds to each label, in the shape (N, labels, features)."""
        parts = torch.zeros(len(features), len(self.bias), features.shape[1], dtype=torch.float64)
        if (pieces := self.pieces) is not None:
            values = pieces.of(features).cpu().double()
            for label, weights in enumerate(self.weights.cpu().T):
                parts[:, label].index_add_(1, self.columns.cpu(), values * weights)
        if hasattr(self, "coded"):
            codes = features.index_select(1, self.coded).long() + self.first_codes
            parts.index_add_(2, self.coded.cpu(), self.code_values[codes].cpu().double().transpose(1, 2))
        return parts


class Terms(Fitted):
    """Adds up each term's weight in the text times its coefficient.

    Attributes:
        columns: The inputs of the kind ``TERM``.
        coefficients: Those of each term for each label.
        bias: What each label starts from.
    """

    columns: Tensor
    coefficients: Tensor
    bias: Tensor

    def logits(self, features: Tensor) -> Tensor:
        terms, weights = features.index_select(1, self.columns).chunk(2, 1)
        return (weights[:, None] @ self.coefficients[terms.long()])[:, 0] + self.bias


class Trees(Fitted):
    """Gives each label the sum of its trees' leaves.

    Attributes:
        columns: The column that each node looks at.
        cuts: A row goes to the node's first child if it is at most this, and else to the next node after that one.
        first_children: A leaf is its own, with an infinite cut.
        values: What each node adds if it is a leaf.
        roots: The first node of each tree.
        depths: The most steps that each tree takes. Trees are in the order of these.
        owners: The label of each tree.
        bias: What each label starts from.
        coded: Columns of categories. Each adds a column after the inputs, which holds a number for its category.
        first_codes: Where those of each start in ``code_values``.
    """

    columns: Tensor
    cuts: Tensor
    first_children: Tensor
    values: Tensor
    roots: Tensor
    depths: Tensor
    owners: Tensor
    bias: Tensor
    coded: Tensor
    first_codes: Tensor
    code_values: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)
        self._steps: list[int] = self.depths.tolist()

    def _with_categories(self, features: Tensor) -> Tensor:
        if not hasattr(self, "coded"):
            return features
        codes = features.index_select(1, self.coded).long() + self.first_codes
        return torch.cat([features, self.code_values[codes]], 1)

    def _leaves(self, features: Tensor, first: int, last: int) -> Tensor:
        """Return the value that each of some trees gives each row, in the shape (trees, N)."""
        rows, width = features.shape
        starts = (torch.arange(rows, dtype=torch.int32, device=features.device) * width).repeat(last - first)
        nodes, cells = self.roots[first:last, None].expand(-1, rows).reshape(-1), features.detach().reshape(-1)
        for _ in range(self._steps[last - 1]):
            seen = cells.index_select(0, self.columns.index_select(0, nodes).add_(starts))
            nodes = self.first_children.index_select(0, nodes).add_(seen.gt_(self.cuts.index_select(0, nodes)).int())
        return self.values.index_select(0, nodes).view(last - first, -1)

    def _of_one_row(self, features: Tensor) -> Tensor:
        """The same walk in NumPy, whose calls take a quarter of the time."""
        columns, cuts, children = self.columns.numpy(), self.cuts.numpy(), self.first_children.numpy()
        cells, nodes = features.numpy()[0], self.roots.numpy()
        for _ in range(self._steps[-1]):
            nodes = children.take(nodes) + (cells.take(columns.take(nodes)) > cuts.take(nodes))
        sums = np.bincount(self.owners.numpy(), self.values.numpy().take(nodes), len(self.bias))
        return torch.from_numpy(sums).to(features.dtype)[None] + self.bias

    def logits(self, features: Tensor) -> Tensor:
        features, trees = self._with_categories(features), len(self._steps)
        if not torch.compiler.is_compiling() and len(features) == 1 and features.is_cpu and not features.requires_grad:
            return self._of_one_row(features)
        if torch.compiler.is_compiling():
            step = trees
        else:
            step = max(1, _PAIRS_AT_A_TIME // max(1, len(features)))
        sums = features.new_zeros(len(self.bias), features.shape[0])
        for first in range(0, trees, step):
            last = min(first + step, trees)
            leaves = self._leaves(features, first, last)
            if len(self.bias) == 1:
                sums = sums + leaves.sum(0)
            else:
                sums = sums.scatter_add(0, self.owners[first:last, None].expand_as(leaves), leaves)
        return sums.T + self.bias


class Forest(Trees):
    """Trees whose leaves add up to a probability. It is kept away from 0 and 1, which have no logit."""

    def logits(self, features: Tensor) -> Tensor:
        share = 0.995 * super().logits(features) + 0.0025
        return share.log() - (1 - share).log()


FITTED_KINDS: dict[str, type[Fitted]] = {
    "trees": Trees,
    "forest": Forest,
    "linear": Additive,
    "additive": Additive,
    "ngrams": Terms,
}
