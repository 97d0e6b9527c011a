"""Writing a run as one file that needs nothing of this package, and checking that file."""

import copy
import hashlib
import io
import json
import logging
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tpauc._extras import needs_extra
from lightning_tpauc._outputs import check_output, write_output
from lightning_tpauc.data.inputs._base import forms_of
from lightning_tpauc.data.inputs._images import ImageInputs
from lightning_tpauc.data.tables._for_export import reading_of
from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.functional._labels import UNNAMED
from lightning_tpauc.serving._predicting import calibrations_at
from lightning_tpauc.serving._predictor import Predictor
from lightning_tpauc.serving._served import Parts, Served, WithProbability
from lightning_tpauc.serving._trials import Trial, image_table_trial, table_trial, tensor_trial

EXPORT_FORMAT = 2
_TOLERANCE = 1e-3  # of the largest score. Other kernels add in another order.

Feed = dict[str, Tensor]


def _outputs(served: nn.Module) -> list[str]:
    return ["score", "probability"] if isinstance(served, WithProbability) else ["score"]


def _as_onnx(served: nn.Module, inputs: Feed, shapes: Any) -> tuple[bytes, Callable[[Feed], Any]]:
    import onnxruntime

    options: Any = {"input_names": list(inputs), "output_names": _outputs(served), "dynamo": True, "verbose": False}
    program: Any = torch.onnx.export(served, tuple(inputs.values()), dynamic_shapes=shapes, **options)
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda given: session.run(None, {name: value.numpy() for name, value in given.items()})


def _as_program(served: nn.Module, inputs: Feed, shapes: Any) -> tuple[bytes, Callable[[Feed], Any]]:
    program = torch.export.export(served, tuple(inputs.values()), dynamic_shapes=shapes, strict=False)
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()

    def outputs(given: Feed) -> list[np.ndarray]:
        found = loaded(*given.values())
        return [each.detach().numpy() for each in ([found] if isinstance(found, Tensor) else found)]

    return file.getvalue(), outputs


def _decisions(predictor: Predictor, calibrations: dict[str, Calibration]) -> dict[str, Any]:
    """Return the threshold and the region, or those of each label in the order of the output's columns."""
    labels: dict[str, dict[str, Any]] = {}
    for name, decision in predictor.decisions.items():
        guarantee, region = decision.guarantee, decision.region
        labels[name] = {"threshold": guarantee.threshold, "certified": guarantee.certified, "guarantee": str(guarantee)}
        labels[name] |= {"min_tpr": region.min_tpr, "max_fpr": region.max_fpr}
        if name in calibrations and not math.isnan(calibrations[name].slope):
            labels[name]["calibration"] = calibrations[name]._asdict()
    if predictor.regions.names is None:
        return labels[UNNAMED]
    return {"labels": [{"name": name} | facts for name, facts in labels.items()]}


def _description(predictor: Predictor, parts: Parts, inputs: Feed) -> dict[str, Any]:
    encoder = parts.table.encoder if parts.table else None
    described: list[dict[str, Any]] = [
        {"name": name, "dtype": str(value.dtype).removeprefix("torch."), "shape": [None, *value.shape[1:]]}
        | ({"columns": encoder.columns[name]} if encoder and name in encoder.columns else {})
        for name, value in inputs.items()
    ]
    facts: dict[str, Any] = {"format": EXPORT_FORMAT, "inputs": described, "output": "score"}
    if encoder and parts.table:
        decimal = parts.table.layout["decimal"]
        facts["columns"] = {rule["name"]: reading_of(rule, decimal) for rule in encoder.rules if "cycle" not in rule}
    if isinstance(parts.images, ImageInputs):
        facts["resize"] = {name: getattr(parts.images.sizing, name) for name in ("side", "interpolation", "crop")}
    return facts


def _check_places(path: Path, sidecar: Path) -> None:
    if path.suffix not in (".onnx", ".pt2"):
        raise ValueError(f"End {path} with .onnx for ONNX, or with .pt2 for a torch.export program.")
    if path.suffix == ".onnx":
        with needs_extra("onnx", "An ONNX file"):
            import onnxruntime  # noqa: F401
            import onnxscript  # noqa: F401
    check_output(path, "export")
    check_output(sidecar, "export")


def _files_beside(path: Path, sidecar: Path, facts: dict[str, Any]) -> dict[str, str]:
    """Return the digest of a model file in the other format that shares the JSON file, whose facts must stay true."""
    earlier = json.loads(sidecar.read_bytes() or "{}") if sidecar.is_file() else {}
    files = earlier.pop("files", {})
    others = {name: files[name] for name in files if name != path.name and path.with_name(name).exists()}
    if others and earlier != json.loads(json.dumps(facts)):
        raise ValueError(
            f"{sidecar} is not overwritten, since it holds the threshold and the inputs of {min(others)}, which are "
            "not this model's. Choose another name, or move that file away."
        )
    return others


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


def _trials(predictor: Predictor, parts: Parts, example: Any, folder: Path) -> list[Trial]:
    """Return the samples to trace with, and then those of other batch sizes to check with."""
    random = np.random.default_rng(0)
    if parts.table and isinstance(parts.images, ImageInputs):
        return [image_table_trial(parts.table.encoder, parts.images, rows, random, folder) for rows in (3, 1, 5)]
    if parts.table:
        return [table_trial(parts.table.encoder, rows, random) for rows in (3, 1, 64)]
    own_example = getattr(predictor.model.network, "example_input_array", None)
    forms = forms_of(example) or (parts.images or predictor.inputs).forms or forms_of(own_example)
    if not forms:
        raise ValueError("The shape of this model's input is not known. Give `export` a batch of inputs as `example`.")
    return [tensor_trial(forms, rows, random) for rows in (3, 1, 5)]


def _on_cpu(predictor: Predictor) -> Predictor:
    """The file is checked on the CPU in float32. Another device's shortcuts, such as TF32, would use up the margin."""
    if predictor.model.placement() == (torch.device("cpu"), torch.float32):
        return predictor
    return replace(predictor, model=copy.deepcopy(predictor.model).to("cpu", torch.float32))


def export(predictor: Predictor, path: Path, example: Any, probability: bool, prevalence: Any) -> Path:
    """Write the model and its description, once the file has given the predictor's scores at other batch sizes."""
    sidecar = path.with_suffix(".json")
    _check_places(path, sidecar)
    predictor.check_scoring()
    predictor.warn_of_data_hooks()
    parts = Parts.of(predictor.inputs)
    calibrations = {}
    if probability or any(decision.calibration for decision in predictor.decisions.values()):
        calibrations = calibrations_at(predictor, prevalence)
    batch = torch.export.Dim("batch", max=2**31 - 1)  # torch 2.6 needs a bound
    with tempfile.TemporaryDirectory() as folder, _quietly():
        traced, *checks = _trials(predictor, parts, example, Path(folder))
        scorer = Served(predictor, parts, list(traced.raw) if isinstance(traced.raw, dict) else None)
        served = (WithProbability(scorer, calibrations.values()) if probability else scorer).eval()
        reference = _on_cpu(predictor)
        expected = [reference.scores(reference.read(trial.raw).batches) for trial in checks]
        served(*traced.served.values())  # which finds how each member takes a batch
        write = _as_onnx if path.suffix == ".onnx" else _as_program
        content, score = write(served, traced.served, (tuple({0: batch} for _ in traced.served),))
    for trial, scores in zip(checks, expected, strict=True):
        error = np.abs(score(trial.served)[0].reshape(scores.shape) - scores).max()
        if not error <= _TOLERANCE * max(1, np.abs(scores).max()):
            raise ValueError(f"The exported model's scores are off by {error:.3g}, so {path} was not written.")
    facts = _description(predictor, parts, traced.served) | _decisions(predictor, calibrations)
    if probability:
        facts["outputs"] = _outputs(served)
    facts["files"] = _files_beside(path, sidecar, facts) | {path.name: hashlib.sha256(content).hexdigest()}
    write_output(path, content, "export")
    write_output(sidecar, json.dumps(facts, indent=2), "export")
    return sidecar
