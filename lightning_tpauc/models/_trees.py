"""Boosted trees and forests, as arrays of nodes that all rows walk down together."""

import torch
from torch import Tensor

from lightning_tpauc.models._fitted import Fitted

_PAIRS_AT_A_TIME = 1 << 16  # of a tree and a row, so that the work stays in the cache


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
        nodes, cells = self.roots[first:last, None].expand(-1, rows).reshape(-1), features.reshape(-1)
        for _ in range(self._steps[last - 1]):
            seen = cells.index_select(0, self.columns.index_select(0, nodes) + starts)
            nodes = self.first_children.index_select(0, nodes) + (seen > self.cuts.index_select(0, nodes)).int()
        return self.values.index_select(0, nodes).view(last - first, -1)

    def logits(self, features: Tensor) -> Tensor:
        features, trees = self._with_categories(features), len(self._steps)
        step = trees if torch.compiler.is_compiling() else max(1, _PAIRS_AT_A_TIME // max(1, len(features)))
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
