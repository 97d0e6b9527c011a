"""Reading and writing torch's files without running any of their code, whatever objects a module has put there."""

import copyreg
import pickle
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import torch

from lightning_tpauc._internals import PythonPickler


class Foreign:
    """Stands in for an object, such as a Path or a Hydra config. It is written back as it was found.

    Attributes:
        origin: The module and the name of its class, or of the function that would build it.
    """

    origin: tuple[str, str]
    _arguments: tuple[Any, ...]
    _is_called, _state = False, None

    def __new__(cls, *arguments: object) -> "Foreign":
        thing = super().__new__(cls)
        thing._arguments = arguments
        return thing

    def __init__(self, *_: object) -> None:
        self._is_called = True

    def __setstate__(self, state: Any) -> None:
        self._state = state

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        if self._is_called:
            return type(self), self._arguments, self._state
        return copyreg.__newobj__, (type(self), *self._arguments), self._state  # type: ignore[attr-defined]


def _is_foreign_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Foreign)


def with_paths(value: Any) -> Any:
    """Turn the stand-ins for paths into paths, which are only text."""
    if type(value) is dict:
        return {key: with_paths(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(with_paths, value))
    if isinstance(value, Foreign) and value.origin[0].partition(".")[0] == "pathlib":
        return Path(*map(str, value._arguments))
    return value


def holds_foreign(value: object) -> bool:
    """Say whether something is a stand-in, or holds one."""
    if isinstance(value, Mapping):
        return any(map(holds_foreign, [*value, *value.values()]))
    if isinstance(value, list | tuple | set):
        return any(map(holds_foreign, value))
    return isinstance(value, Foreign) or _is_foreign_class(value)


def load(path: str | Path, map_location: Any = "cpu") -> Any:
    """Read a file with a stand-in for each class or function that it names, none of which is imported."""
    stand_ins: list[Any] = []
    for name in torch.serialization.get_unsafe_globals_in_checkpoint(path):
        stand_ins.append((type("Foreign", (Foreign,), {"origin": name.rpartition(".")[::2]}), name))
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location=map_location, weights_only=True)


class _Pickler(PythonPickler):
    """Writes a stand-in's class under the name that it was found by."""

    def save_global(self, thing: Any, name: str | None = None) -> None:
        if _is_foreign_class(thing):
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*thing.origin).encode())  # type: ignore[attr-defined]
        else:
            super().save_global(thing, name)  # type: ignore[misc]


def dump(content: object, file: BinaryIO) -> None:
    """Write what ``load`` has read, or anything else, as ``torch.save`` does."""
    module = SimpleNamespace(__name__="pickle", Pickler=_Pickler) if holds_foreign(content) else pickle
    torch.save(content, file, pickle_module=module)
