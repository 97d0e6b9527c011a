"""The arguments of a command or of ``train`` as words for jsonargparse, which lets later ones win."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from lightning_tpauc.run._config_files import Document, config_files, config_text
from lightning_tpauc.run._frames import Frames, name_frame

Config = str | Path | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]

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
