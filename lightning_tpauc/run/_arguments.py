"""Configs, DataFrames and flags as words for jsonargparse, which lets later ones win."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import yaml
from lightning.pytorch.utilities import rank_zero_info

from lightning_tpauc._files import atomic_write, decode
from lightning_tpauc._terminal import shown
from lightning_tpauc._types import Options, as_pandas
from lightning_tpauc.data.tables._read import as_parquet
from lightning_tpauc.migrations._runs import as_it_ran
from lightning_tpauc.run._presets import find_config, is_preset

CONFIG_FORMAT = 2
_DEEPEST_EXTENSION = 10

Frames = dict[str, bytes]  # Parquet files, by the name that stands for each in the options

Config = str | Path | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]


@dataclass(frozen=True)
class Document:
    """Settings as YAML, from a preset, from another file, or given outright."""

    text: str
    origin: Literal["preset", "file", "given"]

    @cached_property
    def settings(self) -> Options:
        return yaml.safe_load(self.text)


def read_config(path: Path) -> str:
    """Read a config as an editor may have saved it, and refuse what YAML would silently drop."""
    text = decode(path.read_bytes(), path)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        yaml.safe_load(text)  # which refuses tags, such as !!python/object
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be a config. Look for brackets that repeat.") from None
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        raise ValueError(
            f"{path}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {problem}. Indent with spaces, and "
            "put a Windows path in single quotes."
        ) from None
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f"{path} is not a config. It should hold keys such as `model:` and `data:`.")
    _refuse_repeated_keys(root, path)
    version = next((value.value for key, value in root.value if key.value == "config_format"), CONFIG_FORMAT)
    if str(version).isdecimal() and int(version) > CONFIG_FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this version reads up to {CONFIG_FORMAT}. Upgrade lightning-tpauc."
        )
    return text


def _refuse_repeated_keys(node: yaml.MappingNode, path: Path) -> None:
    seen = set()
    for key, value in node.value:
        if str(key.value) in seen:
            raise ValueError(f"{path}, line {key.start_mark.line + 1}: {key.value!r} is given twice. Merge the two.")
        seen.add(str(key.value))
        if isinstance(value, yaml.MappingNode) and value.start_mark.index > key.start_mark.index:  # not an alias
            _refuse_repeated_keys(value, path)


def config_files(name: str, beside: Path | None = None, depth: int = 0) -> list[Document]:
    """Return a file or a preset, after the configs that it names under ``extends``."""
    if beside and (beside / name).is_file():
        path = beside / name
    else:
        path = find_config(name)
    document = Document(read_config(path), "preset" if is_preset(path) else "file")
    migrated = as_it_ran(document.settings)
    if migrated != document.settings:
        document = replace(document, text=config_text(migrated))
    if "extends" not in document.settings:
        return [document]
    own = dict(document.settings)
    bases = own.pop("extends")
    if not isinstance(bases, list):
        bases = [bases]
    if depth > _DEEPEST_EXTENSION:
        raise ValueError(f"{path} extends itself, and `extends` cannot form a loop.")
    documents = [each for base in bases for each in config_files(str(base), path.parent, depth + 1)]
    if own:
        documents.append(replace(document, text=yaml.safe_dump(own, sort_keys=False)))
    return documents


class _Dumper(yaml.SafeDumper):
    """Also quotes a text such as 1e3, which the parser would take for a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+$"), list("-+.0123456789")
)


def config_text(settings: Options) -> str:
    """Return what a config file holds."""
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def name_frame(frame: object, frames: Frames) -> str:
    """Return a name for a DataFrame, which depends on its content alone."""
    content = as_parquet(frame)
    frames[name := f"frame-{hashlib.sha256(content).hexdigest()[:16]}.parquet"] = content
    return name


def save_frame(name: str, frames: Frames, root: Path) -> str:
    """Write a frame beside the runs, and return its path."""
    path = root / "data" / name
    if not path.is_file() or path.read_bytes() != frames[name]:  # its name says what it must hold
        with atomic_write(path) as file:
            file.write(frames[name])
        rank_zero_info(f"The DataFrame is saved as {shown(path)}, for `test` and for resuming.")
    return str(path)


Word = str | Document  # an option as --name=value, or a config


def _joined(words: Sequence[str]) -> list[str]:
    """Join each option to its value. Any further word stays a stray, which the parser will name."""
    joined: list[str] = []
    for word in words:
        is_open = bool(joined) and re.fullmatch(r"--[^=]+|-c", joined[-1])
        if is_open and not re.match(r"--|-[ch](=|$)", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


@dataclass
class Arguments:
    """They can be looked into before the parser exists, since some of them decide which options it has.

    Attributes:
        name: That of the first file or preset.
        frames: The DataFrames that the words name.
    """

    words: list[Word] = field(default_factory=list)
    name: str | None = None
    frames: Frames = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config | Sequence[Config], overrides: Overrides = ()) -> "Arguments":
        """Take those of ``train``."""
        if isinstance(overrides, str):
            raise TypeError('`overrides` must be a dict such as {"trainer.max_epochs": 5}, or a list of words.')
        arguments = cls()
        arguments._add(config)
        if isinstance(overrides, Mapping):
            arguments._add(overrides)
            return arguments
        for word in _joined(overrides):
            if word.startswith(("--config=", "-c=")):
                arguments._add(word.partition("=")[2])
            else:
                arguments.words.append(word)
        return arguments

    def after(self, config: Config) -> "Arguments":
        """Return these on top of another config."""
        below = Arguments.of(config)
        return Arguments([*below.words, *self.words], below.name, self.frames)

    def _add(self, config: Config | Sequence[Config]) -> None:
        if isinstance(config, str | Path):
            self.name = self.name or Path(config).stem
            self.words += config_files(str(config))
        elif isinstance(config, Mapping):
            self._add(config.get("extends", ()))
            for key, value in config.items():
                if key == "config":
                    self._add(value)
                elif key != "extends":
                    self.words.append(self._word(key, value))
        else:
            for part in config:
                self._add(part)

    def _word(self, key: str, value: object) -> Word:
        """A single value is as if typed: a number can then be a name, and a key can go on with the last callback."""

        def converted(item: Any) -> object:
            item = as_pandas(item)
            if isinstance(item, pd.DataFrame):
                return name_frame(item, self.frames)
            if isinstance(item, os.PathLike):
                return os.fspath(item)
            if hasattr(item, "tolist") and item.ndim < (3 if key == "regions" else 2):
                return item.tolist()
            raise ValueError(
                f"`{key}` must be what a YAML file can hold, since the run saves its config, and not a "
                f"{type(item).__name__}. Give a table as a DataFrame in `data.source.path`, arrays as "
                "`data=TensorDataset(x, y)`, and a class as {'class_path': 'module.Name'}."
            )

        value = json.loads(json.dumps(value, default=converted))
        if value is None or isinstance(value, dict | list):
            return Document(config_text({key: value}), "given")
        if isinstance(value, bool):
            value = str(value).lower()
        return f"--{key}={value}"

    def last(self, key: str, *, outright: bool = False) -> Any:
        """Return the last value that is given for a key, or None. With ``outright``, files do not count."""
        for word in reversed(self.words):
            if isinstance(word, str):
                if word.startswith(f"--{key}="):
                    return word.partition("=")[2]
            elif key in word.settings and (word.origin == "given" or not outright):
                return word.settings[key]
        return None

    @property
    def flags(self) -> set[str]:
        """The options that stand on the command line."""
        return {word.partition("=")[0] for word in self.words if isinstance(word, str)}

    def for_parser(self) -> list[str]:
        """Return them with each config's text in place of its file."""
        return [word if isinstance(word, str) else f"--config={word.text}" for word in self.words]
