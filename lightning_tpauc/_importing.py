"""Imports that wait until they are needed, so that the metric alone loads neither Lightning nor an extra."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


def lazy_exports(package: str, modules: dict[str, list[str]]) -> Callable[[str], Any]:
    """Return a module ``__getattr__`` that finds each name in the submodule that ``modules`` lists it under."""
    homes = {name: module for module, names in modules.items() for name in names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return find


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn the failure of an import into a message that names the extra which brings the library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs {error.name}, from the extra `{extra}`. Install it with "
            f'`pip install "lightning-tpauc[{extra}]"`, or in a clone with `pip install ".[{extra}]"`.'
        ) from None
