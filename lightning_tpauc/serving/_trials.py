"""Made-up inputs, by which an exported file is traced and checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from lightning_tpauc.data.inputs._base import Form
from lightning_tpauc.data.inputs._images import ImageInputs
from lightning_tpauc.data.tables._encoder import IN_SECONDS, ColumnRule
from lightning_tpauc.data.tables._encoder_module import EncoderModule


class Trial(NamedTuple):
    """The same samples as the file takes them, and as the run does."""

    served: dict[str, Tensor]
    raw: Any


def _as_its_type(values: np.ndarray, rule: ColumnRule) -> tuple[np.ndarray, Any]:
    """Return numbers that a column's type can hold exactly, and the column."""
    if "day_first" in rule:
        days = pd.Series(values.round().astype("datetime64[D]").astype("datetime64[s]"))
        return values.round(), days.dt.tz_localize("UTC") if rule["type"] == "time with a zone" else days
    if rule["type"] in IN_SECONDS:
        return values.round(), values.round().astype("timedelta64[s]")
    return values, values


def table_trial(encoder: EncoderModule, rows: int, random: np.random.Generator) -> Trial:
    """Make up rows with gaps and an unknown category."""
    columns, codes = {}, []
    numbers: list[np.ndarray] = []
    for rule in encoder.rules:
        if "categories" in rule:
            codes.append(np.arange(1, rows + 1) % (len(rule["categories"]) + 1) - 1)
            unknown = "a value that is new"
            if rule["type"] == "flag":  # which knows no other value, unless it is a gap
                unknown, codes[-1] = "", codes[-1].clip(0 if "" in rule["categories"] else -1)
            columns[rule["name"]] = np.array([*rule["categories"], unknown], dtype=object)[codes[-1]]
        elif "cycle" in rule:
            numbers.append(numbers[-1])
        else:
            values = np.where(random.random(rows) < 0.2, np.nan, random.normal(rule["centre"], rule["spread"], rows))
            values, columns[rule["name"]] = _as_its_type(values, rule)
            numbers.append(values)
    inputs = {
        name: torch.tensor(np.stack(parts, 1)) for name, parts in (("numbers", numbers), ("categories", codes)) if parts
    }
    return Trial(inputs, pd.DataFrame(columns))


def image_table_trial(
    encoder: EncoderModule, images: ImageInputs, rows: int, random: np.random.Generator, folder: Path
) -> Trial:
    """Make up rows that each list an image, which is written into ``folder``."""
    served, frame = table_trial(encoder, rows, random)
    paths = [folder / f"{rows}-{row}.png" for row in range(rows)]
    for path in paths:
        Image.fromarray(random.integers(256, size=(images.side, images.side, 3), dtype=np.uint8)).save(path)
    frame[str(images.column)] = list(map(str, paths))
    return Trial({"images": images.decode(paths)} | served, frame)


def tensor_trial(forms: Mapping[str, Form], rows: int, random: np.random.Generator) -> Trial:
    """Make up numbers from 0 to 1. Whole ones are 0 or 1, which suits any mask and any vocabulary."""
    tensors = {}
    for name, form in forms.items():
        values = torch.from_numpy(random.random((rows, *form.shape), np.float32))
        tensors[name] = values if form.is_float else values.round().to(getattr(torch, form.dtype))
    if "" not in tensors:
        return Trial(tensors, tensors)
    return Trial({"images" if tensors[""].ndim == 4 else "inputs": tensors[""]}, tensors[""])
