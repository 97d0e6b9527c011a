"""Made-up inputs, by which an exported file is traced and checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_tpauc.data import EncoderModule, Form


class Trial(NamedTuple):
    """The same samples as the file takes them, and as the run does."""

    served: dict[str, Tensor]
    raw: Any


def table_trial(encoder: EncoderModule, rows: int, random: np.random.Generator) -> Trial:
    """Make up rows with gaps and an unknown category."""
    columns, codes = {}, []
    numbers: list[np.ndarray] = []
    for rule in encoder.rules:
        if "categories" in rule:
            codes.append(np.arange(1, rows + 1) % (len(rule["categories"]) + 1) - 1)
            columns[rule["name"]] = np.array([*rule["categories"], "a value that is new"], dtype=object)[codes[-1]]
        elif "cycle" in rule:
            numbers.append(numbers[-1])
        else:
            values = np.where(random.random(rows) < 0.2, np.nan, random.normal(rule["centre"], rule["spread"], rows))
            numbers.append(values.round() if "day_first" in rule else values)
            columns[rule["name"]] = (
                numbers[-1].astype("datetime64[D]").astype("datetime64[s]") if "day_first" in rule else values
            )
    inputs = {
        name: torch.tensor(np.stack(parts, 1)) for name, parts in (("numbers", numbers), ("categories", codes)) if parts
    }
    return Trial(inputs, pd.DataFrame(columns))


def tensor_trial(forms: Mapping[str, Form], rows: int, random: np.random.Generator) -> Trial:
    """Make up numbers from 0 to 1. Whole ones are 0 or 1, which suits any mask and any vocabulary."""
    tensors = {}
    for name, form in forms.items():
        values = torch.from_numpy(random.random((rows, *form.shape), np.float32))
        tensors[name] = values if form.is_float else values.round().to(getattr(torch, form.dtype))
    if "" not in tensors:
        return Trial(tensors, tensors)
    return Trial({"images" if tensors[""].ndim == 4 else "inputs": tensors[""]}, tensors[""])
