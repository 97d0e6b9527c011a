"""Writing a run as one file that needs nothing of this package, and checking that file."""

import io
import json
import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lightning_tpauc._files import atomic_write, check_writable, write_text
from lightning_tpauc.data import MISSING, ColumnRule, EncoderModule
from lightning_tpauc.evaluation import Guarantee
from lightning_tpauc.models import deployed_part
from lightning_tpauc.module import TPAUCClassifier

EXPORT_FORMAT = 1
_TOLERANCE = 1e-3  # of the largest score. Other kernels add in another order.

Inputs = dict[str, Tensor]


class _Served(nn.Module):
    def __init__(self, network: nn.Module, encoder: EncoderModule | None) -> None:
        super().__init__()
        self.network, self.encoder = network, encoder

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(inputs[0] if self.encoder is None else self.encoder(*inputs))[:, 0]


def _table_trial(encoder: EncoderModule, rows: int, random: np.random.Generator) -> tuple[Inputs, pd.DataFrame]:
    """Make up rows with gaps and an unknown category, both as the file takes them and as the run does."""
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
    return inputs, pd.DataFrame(columns)


def _as_onnx(served: nn.Module, inputs: Inputs, shapes: Any) -> tuple[bytes, Callable[[Inputs], Any]]:
    import onnxruntime

    options: Any = {"input_names": list(inputs), "output_names": ["score"], "dynamo": True, "verbose": False}
    program: Any = torch.onnx.export(served, tuple(inputs.values()), dynamic_shapes=shapes, **options)
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda given: session.run(None, {name: value.numpy() for name, value in given.items()})[0]


def _as_program(served: nn.Module, inputs: Inputs, shapes: Any) -> tuple[bytes, Callable[[Inputs], Any]]:
    torch.export.save(torch.export.export(served, tuple(inputs.values()), dynamic_shapes=shapes), file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda given: loaded(*given.values()).detach().numpy()


def _description(model: TPAUCClassifier, encoder: EncoderModule | None, inputs: Inputs, guarantee: Guarantee) -> str:
    described: list[dict[str, Any]] = [
        {"name": name, "dtype": str(value.dtype).removeprefix("torch."), "shape": [None, *value.shape[1:]]}
        | ({"columns": encoder.columns[name]} if encoder else {})
        for name, value in inputs.items()
    ]
    categories = {
        rule["name"]: rule["categories"] for rule in (encoder.rules if encoder else ()) if "categories" in rule
    }
    region = model.tpauc_state.region
    facts = {"format": EXPORT_FORMAT, "inputs": described, "categories": categories, "output": "score"}
    if encoder:
        dates = dict.fromkeys(rule["name"] for rule in encoder.rules if "day_first" in rule)
        facts |= {"missing": sorted(MISSING), "dates": list(dates)}
    facts |= {"threshold": guarantee.threshold, "certified": guarantee.certified, "guarantee": str(guarantee)}
    return json.dumps(facts | {"min_tpr": region.min_tpr, "max_fpr": region.max_fpr}, indent=2)


def _check_places(path: Path, sidecar: Path) -> None:
    if path.suffix not in (".onnx", ".pt2"):
        raise ValueError(f"End {path} with .onnx for ONNX, or with .pt2 for a torch.export program.")
    if path.suffix == ".onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ImportError("ONNX needs the extra `onnx`. Install it with `pip install onnx onnxscript onnxruntime`.")
    check_writable(path)
    if sidecar.exists() and b'"output": "score"' not in sidecar.read_bytes():
        raise ValueError(f"{sidecar} would be overwritten, and `export` did not write it. Choose another name.")


def export(
    model: TPAUCClassifier,
    rules: list[ColumnRule] | None,
    guarantee: Guarantee,
    path: Path,
    predict: Callable[[Any], pd.DataFrame],
) -> Path:
    """Write the model and its description, once the file has given the scores of ``predict`` at other batch sizes."""
    _check_places(path, sidecar := path.with_suffix(".json"))
    if model.network is None or not model.hparams["input_shape"]:
        raise ValueError("The shape of this model's input is not known. Train it with `model.input_shape` set.")
    encoder, random = EncoderModule(rules) if rules else None, np.random.default_rng(0)

    def trial(rows: int) -> tuple[Inputs, Any]:
        if encoder:
            return _table_trial(encoder, rows, random)
        values = torch.from_numpy(random.random((rows, *model.hparams["input_shape"]), np.float32))
        return {"images" if values.ndim == 4 else "inputs": values}, values

    network = deployed_part(model.network).to("cpu", torch.float32, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    batch = torch.export.Dim("batch", max=2**31 - 1)  # torch 2.6 needs a bound
    example, before = trial(3)[0], logging.root.manager.disable
    logging.disable(logging.WARNING)  # the exporters speak of their own parts
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            write = _as_onnx if path.suffix == ".onnx" else _as_program
            content, score = write(_Served(network, encoder).eval(), example, (tuple({0: batch} for _ in example),))
    finally:
        logging.disable(before)
    for inputs, original in map(trial, (1, 64 if encoder else 5)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the made-up rows are unlike the training data
            expected = predict(original).score.to_numpy()
        if not (error := np.abs(score(inputs) - expected).max()) <= _TOLERANCE * max(1, np.abs(expected).max()):
            raise ValueError(f"The exported model's scores are off by {error:.3g}, so {path} was not written.")
    with atomic_write(path) as file:
        file.write(content)
    write_text(sidecar, _description(model, encoder, example, guarantee))
    return sidecar
