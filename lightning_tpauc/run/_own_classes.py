"""A user's own module or data, given in Python or named by its class path as LightningCLI has it."""

import copy
import inspect
import pkgutil
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import LightningDataModule
from torch import nn
from torch.utils.data import Dataset

from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data.sources._base import Source
from lightning_tpauc.run._parts import Part
from lightning_tpauc.run._spec import GIVEN_IN_PYTHON, OURS
from lightning_tpauc.run._stack import Document, Flag, Stack

# What a preset says of its own samples, and not of how to train.
_OF_ITS_SAMPLES = ("source", "positive_classes", "positive_threshold", "imbalance", "imbalance_ratio")


def imported(key: str, class_path: str) -> Any:
    """Return the class or the function that a config names as its "model" or its "data"."""
    advice = f"Give it as `{key}=` in Python, or as --{key} mypackage.Name, with mypackage on PYTHONPATH."
    if class_path == GIVEN_IN_PYTHON:
        raise ValueError(f"The run's {key} was given in Python, so its config cannot describe it. {advice}")
    if class_path == OURS[key].__name__:
        return OURS[key]
    try:
        return pkgutil.resolve_name(class_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{key}: {class_path!r} cannot be imported: {error}. {advice}") from None


def _as_document(layer: Document | Flag, key: str) -> Document | Flag:
    """Give every way of naming a class one form, and let ``init_args`` be left out."""
    if isinstance(layer, Document):
        settings = {name.replace(f"{key}.init_args.", f"{key}.", 1): value for name, value in layer.settings.items()}
        if f"{key}.class_path" in settings:
            settings[key] = {"class_path": settings.pop(f"{key}.class_path")}
        if isinstance(settings.get(key), str):
            settings[key] = _section(settings[key])
        return layer if settings == layer.settings else Document.of(settings, layer.origin)
    if layer.name in (f"--{key}", f"--{key}.class_path") and len(layer.values) == 1:
        section = _section(layer.values[0])
        return Document.of({key: section}, "given") if isinstance(section, dict) else layer
    return replace(layer, name=layer.name.replace(f"--{key}.init_args.", f"--{key}.", 1))


def _section(text: str) -> Any:
    if re.fullmatch(r"[\w.]+", text) and not text.endswith((".yaml", ".yml", ".json")) and not Path(text).is_file():
        return {"class_path": text}
    try:
        return yaml.safe_load(text) if "class_path" in text else text
    except yaml.YAMLError:  # which the parser will put into words
        return text


def _class_path_in(layer: Document | Flag, key: str) -> str | None:
    section = layer.settings.get(key) if isinstance(layer, Document) else None
    return section.get("class_path") if isinstance(section, dict) else None


def _given_part(key: str, given: Any) -> Part:
    if key == "data" and isinstance(given, Dataset | Source):
        source = given.unshared() if isinstance(given, Source) else given
        return Part(LongTailDataModule, objects={"source": source}, is_from_python=True)
    if key == "data" and isinstance(given, LightningDataModule):
        built = given
        if isinstance(given, LongTailDataModule):
            built = copy.copy(given)
            built.source = given.source.unshared()
        return Part(type(given), built=built, is_from_python=True)
    if isinstance(given, nn.Module):
        raise TypeError(
            "`model` must be a class, or a function that builds the module, so that it is seeded and each fold starts "
            f"afresh. Give `model={type(given).__name__}` or `model=lambda: {type(given).__name__}(...)`."
        )
    if not callable(given):
        kinds = "a LightningDataModule, its class, or a Dataset such as `TensorDataset(x, y)`"
        kinds = kinds if key == "data" else "a LightningModule's class, or a function that builds one"
        raise TypeError(f"`{key}` must be {kinds}, and not a {type(given).__name__}.")
    return Part(given)


def _options_for(part: Part, key: str, layer: Document, final_path: str | None) -> Any:
    """Return what a document's section says to the chosen part. What was written for another class is left out."""
    section, path = layer.settings[key], _class_path_in(layer, key)
    if not isinstance(section, dict):
        return section
    options = section.get("init_args") or {} if path or "init_args" in section else section
    if part.built is not None:
        return options if layer.origin == "given" and not path else {}
    if part.objects:
        unwanted = _OF_ITS_SAMPLES if layer.origin == "preset" else ["source"] if layer.origin == "file" else []
        return {name: value for name, value in options.items() if name not in unwanted}
    if path:
        return options if path == final_path else {}
    is_for_ours = layer.origin == "preset" or "config_format" in layer.settings
    is_ours = inspect.isclass(part.kind) and issubclass(part.kind, OURS[key])
    return {} if is_for_ours and not is_ours else options


def _keep_encoder(built: Any, section: Any) -> None:
    """A DataModule that is built already takes no options, but without its encoder a preset would be another model."""
    if isinstance(built, LongTailDataModule) and built.encoder is None and isinstance(section, dict):
        built.encoder = section.get("encoder")


def chosen_part(stack: Stack, key: str, given: Any = None) -> tuple[Part, Stack]:
    """Return the "model" or the "data" without its options, and the stack with those as plain keys."""
    layers = [_as_document(layer, key) for layer in stack.layers]
    paths = [path for layer in layers if (path := _class_path_in(layer, key))]
    if given is None and not paths:
        return Part(OURS[key]), replace(stack, layers=layers)
    final_path = paths[-1] if paths else None
    part = _given_part(key, imported(key, paths[-1]) if given is None else given)
    for place, layer in enumerate(layers):
        if isinstance(layer, Document) and key in layer.settings:
            others = {name: value for name, value in layer.settings.items() if name != key}
            options = _options_for(part, key, layer, final_path)
            _keep_encoder(part.built, layer.settings[key])
            layers[place] = Document.of(others | {key: options} if options else others, layer.origin)
    layers = [layer for layer in layers if isinstance(layer, Flag) or layer.settings]
    if part.built is not None:
        _refuse_options(layers, key)
    return part, replace(stack, layers=layers)


def _refuse_options(layers: list[Document | Flag], key: str) -> None:
    for layer in layers:
        for name in layer.settings if isinstance(layer, Document) else [layer.name.lstrip("-")]:
            if name.partition(".")[0] == key:
                raise ValueError(f"`{name}` cannot change a DataModule that is built already. Set it there.")
