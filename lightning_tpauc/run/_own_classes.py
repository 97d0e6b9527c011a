"""A user's own module or data, given in Python or named by its class path as LightningCLI has it."""

import copy
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import LightningDataModule
from torch import nn
from torch.utils.data import Dataset

from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data.sources._base import Source
from lightning_tpauc.run._arguments import Document, Word, config_text
from lightning_tpauc.run._parts import Part
from lightning_tpauc.run._spec import GIVEN_IN_PYTHON, OURS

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


def _in_one_form(word: Word, key: str) -> Word:
    """Give every way of naming a class one form, and let ``init_args`` be left out."""
    if isinstance(word, str):
        name, _, value = word.partition("=")
        if name in (f"--{key}", f"--{key}.class_path") and isinstance(section := _section(value), dict):
            return Document(config_text({key: section}), "given")
        return re.sub(rf"^--{key}\.init_args\.", f"--{key}.", word)
    settings = {name.replace(f"{key}.init_args.", f"{key}.", 1): value for name, value in word.settings.items()}
    if f"{key}.class_path" in settings:
        settings[key] = {"class_path": settings.pop(f"{key}.class_path")}
    if isinstance(settings.get(key), str):
        settings[key] = _section(settings[key])
    if settings == word.settings:
        return word
    return Document(config_text(settings), word.origin)


def _section(text: str) -> Any:
    if re.fullmatch(r"[\w.]+", text) and not text.endswith((".yaml", ".yml", ".json")) and not Path(text).is_file():
        return {"class_path": text}
    try:
        if "class_path" not in text:
            return text
        return yaml.safe_load(text)
    except yaml.YAMLError:  # which the parser will put into words
        return text


def _class_path_in(word: Word, key: str) -> str | None:
    if isinstance(word, Document) and isinstance(word.settings.get(key), dict):
        return word.settings[key].get("class_path")
    return None


def _given_part(key: str, given: object) -> Part:
    if key == "data" and isinstance(given, Dataset | Source):
        source = given.unshared() if isinstance(given, Source) else given
        return Part(LongTailDataModule, objects={"source": source}, is_from_python=True)
    if key == "data" and isinstance(given, LightningDataModule):
        built = given
        if isinstance(given, LongTailDataModule):
            built = copy.copy(given)
            built.source, built._known = given.source.unshared(), {}
        return Part(type(given), built=built, is_from_python=True)
    if isinstance(given, nn.Module):
        raise TypeError(
            "`model` must be a class, or a function that builds the module, so that it is seeded and each fold starts "
            f"afresh. Give `model={type(given).__name__}` or `model=lambda: {type(given).__name__}(...)`."
        )
    if not callable(given):
        kinds = "a LightningDataModule, its class, or a Dataset such as `TensorDataset(x, y)`"
        if key != "data":
            kinds = "a LightningModule's class, or a function that builds one"
        raise TypeError(f"`{key}` must be {kinds}, and not a {type(given).__name__}.")
    return Part(given)


def _options_for(part: Part, key: str, document: Document, final_path: str | None) -> Any:
    """Return what a document's section says to the chosen part. What was written for another class is left out."""
    section, path = document.settings[key], _class_path_in(document, key)
    if not isinstance(section, dict):
        return section
    options = section.get("init_args") or {} if path or "init_args" in section else section
    if part.built is not None:
        return options if document.origin == "given" and not path else {}
    if part.objects:
        unwanted = _OF_ITS_SAMPLES if document.origin == "preset" else ["source"] if document.origin == "file" else []
        return {name: value for name, value in options.items() if name not in unwanted}
    if path:
        return options if path == final_path else {}
    is_for_ours = document.origin == "preset" or "config_format" in document.settings
    is_ours = inspect.isclass(part.kind) and issubclass(part.kind, OURS[key])
    return {} if is_for_ours and not is_ours else options


def _keep_encoder(built: Any, section: object) -> None:
    """A DataModule that is built already takes no options, but without its encoder a preset would be another model."""
    if isinstance(built, LongTailDataModule) and built.encoder is None and isinstance(section, dict):
        built.encoder = section.get("encoder")


def chosen_part(words: list[Word], key: str, given: object = None) -> tuple[Part, list[Word]]:
    """Return the "model" or the "data" without its options, and the words with those as plain keys.

    jsonargparse's own choice of a subclass would hand a preset's options to any class that has their names.
    """
    words = [_in_one_form(word, key) for word in words]
    path = next(filter(None, (_class_path_in(word, key) for word in reversed(words))), None)
    if given is None and path is None:
        return Part(OURS[key]), words
    part = _given_part(key, imported(key, str(path)) if given is None else given)
    kept: list[Word] = []
    for word in words:
        if isinstance(word, Document) and key in word.settings:
            _keep_encoder(part.built, word.settings[key])
            settings = word.settings | {key: _options_for(part, key, word, path)}
            if not settings[key]:
                del settings[key]
            word = Document(config_text(settings), word.origin)
        if isinstance(word, Document):
            names = list(word.settings)
        else:
            names = [word.partition("=")[0].lstrip("-")]
        for name in names:
            if part.built is not None and name.partition(".")[0] == key:
                raise ValueError(f"`{name}` cannot change a DataModule that is built already. Set it there.")
        if names:
            kept.append(word)
    return part, kept
