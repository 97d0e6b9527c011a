"""A sum of one curve for each number and one value for each category. A linear model's curves are straight."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_tpauc.functional._devices import float64_device
from lightning_tpauc.models._fitted import Fitted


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

    weights: Tensor
    coded: Tensor
    first_codes: Tensor
    code_values: Tensor
    bias: Tensor

    @property
    def pieces(self) -> Pieces | None:
        """Those of the numbers, if there are any."""
        return Pieces(*map(self.get_buffer, Pieces._fields)) if hasattr(self, "weights") else None

    def logits(self, features: Tensor) -> Tensor:
        logits = self.bias + features.new_zeros(features.shape[0], 1)
        if (pieces := self.pieces) is not None:
            # In float32, the last digit of a row's sum would depend on the size of its batch.
            wide = torch.float64 if float64_device(features.device) == features.device else torch.float32
            logits = logits + (pieces.of(features).to(wide) @ self.weights.to(wide)).to(logits.dtype)
        if hasattr(self, "coded"):
            logits = logits + self.code_values[features.index_select(1, self.coded).long() + self.first_codes].sum(1)
        return logits
