"""Writing a run as one file that needs nothing of this package, and checking that file."""

import copy
import io
import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tpauc._files import atomic_write, check_writable, write_text
from lightning_tpauc.data import (
    IN_SECONDS,
    MISSING,
    EncodedInputs,
    ImageInputs,
    Inputs,
    TableInputs,
    forms_of,
    reading_of,
)
from lightning_tpauc.functional import UNNAMED
from lightning_tpauc.models import deployed_part
from lightning_tpauc.module import TPAUCClassifier
from lightning_tpauc.serving._predictor import Predictor
from lightning_tpauc.serving._trials import Trial, image_table_trial, table_trial, tensor_trial

EXPORT_FORMAT = 1
_FORMAT_WITH_MORE = 2  # for `labels`, and for columns that a reader of format 1 would get wrong
_TOLERANCE = 1e-3  # of the largest score. Other kernels add in another order.

Feed = dict[str, Tensor]


class _Parts(NamedTuple):
    """What a run reads: the ordinary columns of a ``table``, ``images``, and how those become ``encoded``."""

    table: TableInputs | None
    images: Inputs | None
    encoded: EncodedInputs | None

    @classmethod
    def of(cls, inputs: Inputs) -> "_Parts":
        if not isinstance(inputs, EncodedInputs):
            return cls(inputs, None, None) if isinstance(inputs, TableInputs) else cls(None, inputs, None)
        if inputs.images is None:
            raise ValueError(
                "A model of text cannot be exported, since neither format can split a text into words. Serve it with "
                "`Run.load(CHECKPOINT).predict(frame)`, which needs only that one file and no network."
            )
        return cls(inputs.table, inputs.images, inputs)


class _Served(nn.Module):
    """A predictor's arithmetic, on the CPU. It takes the tensors of a ``Feed`` in their order."""

    def __init__(self, predictor: Predictor, parts: _Parts, keys: list[str] | None) -> None:
        super().__init__()
        scorer: Any = predictor.scorer
        network: Any = deployed_part(scorer.network if isinstance(predictor.scorer, TPAUCClassifier) else scorer)
        self.network = network.to("cpu", torch.float32, memory_format=torch.contiguous_format)
        self.encoder = parts.table.encoder if parts.table else None
        self.frozen = copy.deepcopy(parts.encoded.network).cpu() if parts.encoded else None
        self._encoded, self._keys, self._shape = parts.encoded, keys, (-1, *scorer.tpauc_state.label_shape)

    def _batch(self, inputs: tuple[Tensor, ...]) -> Any:
        if self._encoded is not None and self.frozen is not None:
            columns = None if self.encoder is None else self.encoder(*inputs[1:])
            return self._encoded.joined(columns, self.frozen(inputs[0]), [])
        if self.encoder is not None:
            return self.encoder(*inputs)
        return inputs[0] if self._keys is None else dict(zip(self._keys, inputs, strict=True))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(self._batch(inputs)).reshape(self._shape)


def _as_onnx(served: nn.Module, inputs: Feed, shapes: Any) -> tuple[bytes, Callable[[Feed], Any]]:
    import onnxruntime

    options: Any = {"input_names": list(inputs), "output_names": ["score"], "dynamo": True, "verbose": False}
    program: Any = torch.onnx.export(served, tuple(inputs.values()), dynamic_shapes=shapes, **options)
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda given: session.run(None, {name: value.numpy() for name, value in given.items()})[0]


def _as_program(served: nn.Module, inputs: Feed, shapes: Any) -> tuple[bytes, Callable[[Feed], Any]]:
    program = torch.export.export(served, tuple(inputs.values()), dynamic_shapes=shapes, strict=False)
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda given: loaded(*given.values()).detach().numpy()


def _decisions(predictor: Predictor) -> dict[str, Any]:
    """Return the threshold and the region, or those of each label in the order of the output's columns."""
    labels = {}
    for name, region in predictor.regions.by_name.items():
        guarantee = predictor.guarantees[name]
        labels[name] = {"threshold": guarantee.threshold, "certified": guarantee.certified, "guarantee": str(guarantee)}
        labels[name] |= {"min_tpr": region.min_tpr, "max_fpr": region.max_fpr}
    if predictor.regions.names is None:
        return labels[UNNAMED]
    return {"format": _FORMAT_WITH_MORE, "labels": [{"name": name} | facts for name, facts in labels.items()]}


def _description(predictor: Predictor, parts: _Parts, inputs: Feed) -> str:
    encoder = parts.table.encoder if parts.table else None
    described: list[dict[str, Any]] = [
        {"name": name, "dtype": str(value.dtype).removeprefix("torch."), "shape": [None, *value.shape[1:]]}
        | ({"columns": encoder.columns[name]} if encoder and name in encoder.columns else {})
        for name, value in inputs.items()
    ]
    categories = {
        rule["name"]: rule["categories"] for rule in (encoder.rules if encoder else ()) if "categories" in rule
    }
    facts: dict[str, Any] = {"format": EXPORT_FORMAT, "inputs": described, "categories": categories, "output": "score"}
    if encoder and parts.table:
        dates = dict.fromkeys(rule["name"] for rule in encoder.rules if "day_first" in rule)
        facts |= {"missing": sorted(MISSING), "dates": list(dates)}
        decimal = parts.table.layout.get("decimal")
        facts["columns"] = {rule["name"]: reading_of(rule, decimal) for rule in encoder.rules if "cycle" not in rule}
        if parts.images or any(rule.get("as_typed") or rule.get("type") in IN_SECONDS for rule in encoder.rules):
            facts["format"] = _FORMAT_WITH_MORE
    if isinstance(parts.images, ImageInputs):
        facts["resize"] = {name: getattr(parts.images.sizing, name) for name in ("side", "interpolation", "crop")}
    return json.dumps(facts | _decisions(predictor), indent=2)


def _check_places(path: Path, sidecar: Path) -> None:
    if path.suffix not in (".onnx", ".pt2"):
        raise ValueError(f"End {path} with .onnx for ONNX, or with .pt2 for a torch.export program.")
    if path.suffix == ".onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ImportError("ONNX needs the extra `onnx`. Install it with `pip install onnx onnxscript onnxruntime`.")
    check_writable(path)
    if sidecar.exists() and b'"output": "score"' not in sidecar.read_bytes():
        raise ValueError(f"{sidecar} would be overwritten, and `export` did not write it. Choose another name.")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters speak of their own parts, and the run would say that made-up rows are unlike its training data."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _trials(predictor: Predictor, parts: _Parts, example: Any, folder: Path) -> list[Trial]:
    """Return the samples to trace with, and then those of other batch sizes to check with."""
    random = np.random.default_rng(0)
    if parts.table and isinstance(parts.images, ImageInputs):
        return [image_table_trial(parts.table.encoder, parts.images, rows, random, folder) for rows in (3, 1, 5)]
    if parts.table:
        return [table_trial(parts.table.encoder, rows, random) for rows in (3, 1, 64)]
    forms = (
        forms_of(example) or (parts.images or predictor.inputs).forms or forms_of(predictor.model.example_input_array)
    )
    if not forms:
        raise ValueError("The shape of this model's input is not known. Give `export` a batch of inputs as `example`.")
    return [tensor_trial(forms, rows, random) for rows in (3, 1, 5)]


def _on_cpu(predictor: Predictor) -> Predictor:
    """The file is checked on the CPU in float32. Another device's shortcuts, such as TF32, would use up the margin."""
    if (predictor.model.device.type, predictor.model.dtype) == ("cpu", torch.float32):
        return predictor
    return replace(predictor, model=copy.deepcopy(predictor.model).to("cpu", torch.float32))


def export(predictor: Predictor, path: Path, example: Any = None) -> Path:
    """Write the model and its description, once the file has given the predictor's scores at other batch sizes."""
    sidecar = path.with_suffix(".json")
    _check_places(path, sidecar)
    predictor.warn_of_data_hooks()
    parts = _Parts.of(predictor.inputs)
    batch = torch.export.Dim("batch", max=2**31 - 1)  # torch 2.6 needs a bound
    with tempfile.TemporaryDirectory() as folder, _quietly():
        traced, *checks = _trials(predictor, parts, example, Path(folder))
        served = _Served(predictor, parts, list(traced.raw) if isinstance(traced.raw, dict) else None).eval()
        reference = _on_cpu(predictor)
        expected = [reference.scores(reference.read(trial.raw).batches) for trial in checks]
        write = _as_onnx if path.suffix == ".onnx" else _as_program
        content, score = write(served, traced.served, (tuple({0: batch} for _ in traced.served),))
    for trial, scores in zip(checks, expected, strict=True):
        error = np.abs(score(trial.served) - scores).max()
        if not error <= _TOLERANCE * max(1, np.abs(scores).max()):
            raise ValueError(f"The exported model's scores are off by {error:.3g}, so {path} was not written.")
    with atomic_write(path) as file:
        file.write(content)
    write_text(sidecar, _description(predictor, parts, traced.served))
    return sidecar
