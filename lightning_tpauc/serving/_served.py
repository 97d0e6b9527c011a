"""A run's arithmetic as one module, which is what is exported."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lightning_tpauc.data.inputs._base import Inputs
from lightning_tpauc.data.inputs._encoded import EncodedInputs
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.serving._predictor import Predictor


class Parts(NamedTuple):
    """What a run reads: the ordinary columns of a ``table``, ``images``, and how those become ``encoded``."""

    table: TableInputs | None
    images: Inputs | None
    encoded: EncodedInputs | None

    @classmethod
    def of(cls, inputs: Inputs) -> "Parts":
        if not isinstance(inputs, EncodedInputs):
            return cls(inputs, None, None) if isinstance(inputs, TableInputs) else cls(None, inputs, None)
        if inputs.images is None:
            raise ValueError(
                "A model of text cannot be exported, since neither format can split a text into words. Serve it with "
                "`Run.load(CHECKPOINT).predict(frame)`, which needs only that one file and no network."
            )
        return cls(inputs.table, inputs.images, inputs)


class Served(nn.Module):
    """A predictor's arithmetic, on the CPU. It takes any images, then any numbers and categories."""

    def __init__(self, predictor: Predictor, parts: Parts, keys: list[str] | None) -> None:
        super().__init__()
        self.network = predictor.model.for_export().to("cpu", torch.float32, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.encoder = parts.table.encoder if parts.table else None
        self.frozen = copy.deepcopy(parts.encoded.network).cpu() if parts.encoded else None
        self._encoded, self._keys = parts.encoded, keys

    def _batch(self, inputs: tuple[Tensor, ...]) -> Any:
        if self._encoded is not None and self.frozen is not None:
            columns = None if self.encoder is None else self.encoder(*inputs[1:])
            return self._encoded.joined(columns, self.frozen(inputs[0]), [])
        if self.encoder is not None:
            return self.encoder(*inputs)
        return inputs[0] if self._keys is None else dict(zip(self._keys, inputs, strict=True))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(self._batch(inputs))


class WithProbability(nn.Module):
    """Gives a model's scores, and their probabilities."""

    slopes: Tensor
    intercepts: Tensor

    def __init__(self, served: Served, calibrations: Iterable[Calibration]) -> None:
        super().__init__()
        self.served, (slopes, intercepts, _) = served, zip(*calibrations, strict=True)
        self.register_buffer("slopes", torch.tensor(slopes))
        self.register_buffer("intercepts", torch.tensor(intercepts))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.served(*inputs)
        return scores, (self.slopes * scores + self.intercepts).sigmoid()
