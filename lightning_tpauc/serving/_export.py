"""Writing a run's arithmetic as one file that needs nothing of this package, and checking that file."""

import copy
import hashlib
import io
import json
import logging
import math
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

from lightning_tpauc._importing import needs_extra
from lightning_tpauc._outputs import check_output, write_output
from lightning_tpauc._types import State
from lightning_tpauc.data.inputs._base import Form, Inputs, forms_of
from lightning_tpauc.data.inputs._encoded import EncodedInputs
from lightning_tpauc.data.inputs._images import ImageInputs
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.data.tables._encoder import IN_SECONDS, ColumnRule
from lightning_tpauc.data.tables._encoder_module import EncoderModule, reading_of
from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.functional._labels import UNNAMED, Limit
from lightning_tpauc.serving._predicting import calibrations_at
from lightning_tpauc.serving._predictor import Predictor

EXPORT_FORMAT = 2
_TOLERANCE = 1e-3  # of the largest score. Other kernels add in another order.

Feed = dict[str, Tensor]


class Parts(NamedTuple):
    """What a run reads: the ordinary columns of a ``table``, ``images``, and how those become ``encoded``."""

    table: TableInputs | None
    images: Inputs | None
    encoded: EncodedInputs | None

    @classmethod
    def of(cls, inputs: Inputs) -> "Parts":
        if not isinstance(inputs, EncodedInputs):
            if isinstance(inputs, TableInputs):
                return cls(inputs, None, None)
            return cls(None, inputs, None)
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
            columns = self.encoder(*inputs[1:]) if self.encoder else None
            return self._encoded.joined(columns, self.frozen(inputs[0]), [])
        if self.encoder is not None:
            return self.encoder(*inputs)
        if self._keys is None:
            return inputs[0]
        return dict(zip(self._keys, inputs, strict=True))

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
        shape = (-1, *[1] * (scores.ndim - 2))  # the axes of a mask follow that of the labels
        return scores, (self.slopes.view(shape) * scores + self.intercepts.view(shape)).sigmoid()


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
        if form.is_float:
            tensors[name] = values
        else:
            tensors[name] = values.round().to(getattr(torch, form.dtype))
    if "" not in tensors:
        return Trial(tensors, tensors)
    return Trial({"images" if tensors[""].ndim == 4 else "inputs": tensors[""]}, tensors[""])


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


def _decisions(predictor: Predictor, calibrations: dict[str, Calibration]) -> State:
    """Return the threshold and the region, or those of each label in the order of the output's columns."""
    labels: dict[str, State] = {}
    for name, decision in predictor.decisions.items():
        guarantee, region = decision.guarantee, decision.region
        labels[name] = {"threshold": guarantee.threshold, "certified": guarantee.certified, "guarantee": str(guarantee)}
        labels[name] |= {"min_tpr": region.min_tpr, "max_fpr": region.max_fpr}
        labels[name]["confidence"] = guarantee.confidence
        if name in calibrations and not math.isnan(calibrations[name].slope):
            labels[name]["calibration"] = calibrations[name]._asdict()
    if predictor.regions.names is None:
        return labels[UNNAMED]
    return {"labels": [{"name": name} | facts for name, facts in labels.items()]}


def _description(predictor: Predictor, parts: Parts, inputs: Feed) -> State:
    encoder = parts.table and parts.table.encoder
    described: list[State] = [
        {"name": name, "dtype": str(value.dtype).removeprefix("torch."), "shape": [None, *value.shape[1:]]}
        | ({"columns": encoder.columns[name]} if encoder and name in encoder.columns else {})
        for name, value in inputs.items()
    ]
    facts: State = {"format": EXPORT_FORMAT, "inputs": described, "output": "score"}
    if encoder and parts.table:
        decimal = parts.table.layout["decimal"]
        facts["columns"] = {rule["name"]: reading_of(rule, decimal) for rule in encoder.rules if "cycle" not in rule}
    if isinstance(parts.images, ImageInputs):
        facts["resize"] = {name: getattr(parts.images.sizing, name) for name in ("side", "interpolation", "crop")}
        if parts.images.sizing.white is not None:
            facts["white"] = parts.images.sizing.white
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


def _files_beside(path: Path, sidecar: Path, facts: State) -> dict[str, str]:
    """Return the digest of a model file in the other format that shares the JSON file, whose facts must stay true."""
    if not sidecar.is_file():
        return {}
    earlier = json.loads(sidecar.read_bytes() or "{}")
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


def _trials(predictor: Predictor, parts: Parts, example: object, folder: Path) -> list[Trial]:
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
    others = {name: Form(form.other_shape or form.shape, form.dtype) for name, form in forms.items()}
    # A tracer takes an axis of size 1 for fixed.
    traced, checked = sorted((forms, others), key=lambda each: sum(form.shape.count(1) for form in each.values()))
    return [tensor_trial(each, rows, random) for each, rows in ((traced, 3), (traced, 1), (checked, 5))]


def _free_axes(traced: Trial, checked: Trial) -> dict[str, list[int]]:
    """Return the axes of each input that the file is to take in any size, beside the batch's."""
    shapes = {name: (own.shape, checked.served[name].shape) for name, own in traced.served.items()}
    return {name: [axis for axis in range(1, len(a)) if a[axis] != b[axis]] for name, (a, b) in shapes.items()}


def _on_cpu(predictor: Predictor) -> Predictor:
    """The file is checked on the CPU in float32. Another device's shortcuts, such as TF32, would use up the margin."""
    if predictor.model.placement() == (torch.device("cpu"), torch.float32):
        return predictor
    return replace(predictor, model=copy.deepcopy(predictor.model).to("cpu", torch.float32))


def export(predictor: Predictor, path: Path, example: object, probability: bool, prevalence: Limit | None) -> Path:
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
        free = _free_axes(traced, checks[-1])
        shapes = tuple({0: batch} | dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free.values())
        content, score = write(served, traced.served, (shapes,))
    for trial, scores in zip(checks, expected, strict=True):
        error = np.abs(score(trial.served)[0].reshape(scores.shape) - scores).max()
        if not error <= _TOLERANCE * max(1, np.abs(scores).max()):
            raise ValueError(f"The exported model's scores are off by {error:.3g}, so {path} was not written.")
    facts = _description(predictor, parts, traced.served) | _decisions(predictor, calibrations)
    for described in facts["inputs"]:
        for axis in free[described["name"]]:
            described["shape"][axis] = None
    if predictor.evaluation.aggregate:
        facts["aggregate"] = predictor.evaluation.aggregate
    if probability:
        facts["outputs"] = _outputs(served)
    facts["files"] = _files_beside(path, sidecar, facts) | {path.name: hashlib.sha256(content).hexdigest()}
    write_output(path, content, "export")
    write_output(sidecar, json.dumps(facts, indent=2), "export")
    return sidecar
