"""A config as it is given: files, dicts and the words of a command line, in the order in which they stack."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import yaml

from lightning_tpauc.run._config_files import config_files, config_text
from lightning_tpauc.run._frames import Frames, name_frame

Config = str | Path | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]

_CONFIG_OPTIONS = ("--config", "-c")


@dataclass(frozen=True)
class Document:
    """Settings as YAML, from a preset, from another file, or given outright."""

    text: str
    origin: Literal["preset", "file", "given"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        return yaml.safe_load(self.text)

    @classmethod
    def of(cls, settings: Mapping[str, Any], origin: Any) -> "Document":
        """Return the document that holds some settings."""
        return cls(config_text(dict(settings)), origin)


@dataclass(frozen=True)
class Flag:
    """One option of a command line, with the words that follow it."""

    name: str
    values: tuple[str, ...] = ()
    is_joined: bool = False  # as in --name=value

    def words(self) -> list[str]:
        """Return it as it was typed."""
        return [f"{self.name}={self.values[0]}", *self.values[1:]] if self.is_joined else [self.name, *self.values]


def _flags(words: Sequence[str]) -> list[Flag]:
    flags: list[Flag] = []
    for word in words:
        if word.startswith("--") or word.partition("=")[0] in ("-c", "-h") or not flags:
            name, joined, value = word.partition("=")
            flags.append(Flag(name, (value,) if joined else (), bool(joined)))
        else:
            flags[-1] = Flag(flags[-1].name, (*flags[-1].values, word), flags[-1].is_joined)
    return flags


def _layer_of(key: str, value: Any) -> Document | Flag:
    """A single value is as if typed: a number can then be a name, and a key can go on with the last callback."""
    if value is None or isinstance(value, dict | list):
        return Document.of({key: value}, "given")
    return Flag(f"--{key}", (str(value).lower() if isinstance(value, bool) else str(value),), is_joined=True)


@dataclass
class Stack:
    """The layers of a config, of which later ones win. It can be looked into before the parser exists.

    Attributes:
        name: That of the first file or preset.
        frames: The DataFrames that the layers name.
    """

    layers: list[Document | Flag] = field(default_factory=list)
    name: str | None = None
    frames: Frames = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config | Sequence[Config], overrides: Overrides = ()) -> "Stack":
        """Stack the arguments of ``train``."""
        if isinstance(overrides, str):
            raise TypeError('`overrides` must be a dict such as {"trainer.max_epochs": 5}, or a list of words.')
        stack = cls()
        stack._add(config)
        if isinstance(overrides, Mapping):
            stack._add(overrides)
        else:
            stack._add_words(overrides)
        return stack

    def after(self, config: Config) -> "Stack":
        """Return these layers on top of another config."""
        below = Stack.of(config)
        return Stack([*below.layers, *self.layers], below.name, self.frames)

    def _add(self, config: Config | Sequence[Config]) -> None:
        if isinstance(config, str | Path):
            self.name = self.name or Path(config).stem
            self.layers += [Document(text, "preset" if ours else "file") for text, ours in config_files(str(config))]
        elif isinstance(config, Mapping):
            self._add(config.get("extends", ()))
            for key, value in config.items():
                if key == "config":
                    self._add(value)
                elif key != "extends":
                    self.layers.append(_layer_of(key, self._plain(key, value)))
        else:
            for part in config:
                self._add(part)

    def _add_words(self, words: Sequence[str]) -> None:
        for flag in _flags(words):
            if flag.name in _CONFIG_OPTIONS and flag.values:
                self._add(flag.values[0])
                self.layers += map(Flag, flag.values[1:])  # strays, which the parser will name
            else:
                self.layers.append(flag)

    def _plain(self, key: str, value: Any) -> Any:
        def converted(item: Any) -> Any:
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

        return json.loads(json.dumps(value, default=converted))

    def last(self, key: str, *, outright: bool = False) -> Any:
        """Return the last value that the layers give a key, or None. With ``outright``, files do not count."""
        found = None
        for layer in self.layers:
            if isinstance(layer, Flag):
                found = layer.values[0] if layer.name == f"--{key}" and layer.values else found
            elif not outright or layer.origin == "given":
                found = layer.settings.get(key, found)
        return found

    def has_flag(self, *names: str) -> bool:
        """Say whether the command line has any of some options."""
        return any(isinstance(layer, Flag) and layer.name in names for layer in self.layers)

    def arguments(self) -> list[str]:
        """Return what the parser takes. Its way to stack documents is to be given each as a config."""
        parts = (layer.words() if isinstance(layer, Flag) else ["--config", layer.text] for layer in self.layers)
        return [word for part in parts for word in part]
