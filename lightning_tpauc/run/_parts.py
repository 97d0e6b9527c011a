"""The Trainer, the model and the data of a run: each a class with plain options, which can be built many times."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pydoc import locate
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lightning_tpauc._types import Options
from lightning_tpauc.run._parser_errors import short_errors


def add_options_of(kind: Any, parser: ArgumentParser, key: str | None, skip: frozenset[str] = frozenset()) -> None:
    """Add the arguments of a class or a function to a parser. Any other callable has none."""
    settings: dict[str, Any] = {"fail_untyped": False, "sub_configs": True, "skip": set(skip)}
    if inspect.isclass(kind):
        parser.add_class_arguments(kind, key, instantiate=False, **settings)
    elif inspect.isfunction(kind):
        parser.add_function_arguments(kind, key, **settings)


@lru_cache(maxsize=16)
def _parser(kind: Any, skip: frozenset[str]) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    add_options_of(kind, parser, None, skip)
    return parser


@lru_cache(maxsize=256)
def _typed(parser: ArgumentParser, options: str) -> Namespace:
    return parser.parse_object(json.loads(options))


@lru_cache(maxsize=256)
def _in_full(parser: ArgumentParser, options: str) -> str:
    return parser.dump(_typed(parser, options), format="json", skip_unset=False)


@lru_cache(maxsize=256)
def defaults_of(kind: Any) -> Options:
    """Return each argument's default. Those of the bases count too, since ``**kwargs`` passes options on to them."""
    functions = [vars(base).get("__init__") for base in reversed(kind.__mro__)] if inspect.isclass(kind) else [kind]
    signatures = map(inspect.signature, filter(inspect.isfunction, functions))
    parameters = [parameter for signature in signatures for parameter in signature.parameters.values()]
    return {p.name: list(p.default) if isinstance(p.default, tuple) else p.default for p in parameters}


def _without_defaults(kind: Any, options: Options) -> Options:
    def nested(value: Any) -> Any:
        if isinstance(value, dict) and inspect.isclass(part := locate(value.get("class_path", ""))):
            return value | {"init_args": _without_defaults(part, value.get("init_args", {}))}
        return list(map(nested, value)) if isinstance(value, list) else value

    defaults = defaults_of(kind)
    return {name: nested(value) for name, value in options.items() if name not in defaults or value != defaults[name]}


@dataclass(frozen=True)
class Part:
    """Something that a run builds.

    Attributes:
        kind: Its class, or a function that builds it.
        options: Its arguments, as a config holds them.
        objects: Arguments that no config can hold, such as a Dataset.
        built: The thing itself, if it has been built already.
        is_from_python: Whether its class and options are not enough to build it again.
    """

    kind: Callable[..., Any]
    options: Options = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)
    built: Any = None
    is_from_python: bool = False

    def with_options(self, **changes: Any) -> "Part":
        """Return the same part with some other options."""
        return replace(self, options=self.options | changes)

    def arguments(self) -> dict[str, Any]:
        """Return the options in their own types, with a new object for each ``class_path``."""
        parser = _parser(self.kind, frozenset(self.objects))
        with short_errors(parser):
            typed = parser.instantiate(_typed(parser, json.dumps(self.options)))
        return {name: value for name, value in vars(typed).items() if name in self.options} | self.objects

    def build(self) -> Any:
        """Return the thing."""
        if self.built is not None:
            return self.built
        arguments = self.arguments()
        with short_errors(_parser(self.kind, frozenset(self.objects))):
            return self.kind(**arguments)

    def all_options(self) -> Options:
        """Return the options with every default filled in, also those of the classes that they name."""
        return json.loads(_in_full(_parser(self.kind, frozenset(self.objects)), json.dumps(self.options)))

    def chosen_options(self) -> Options:
        """Return the options that are not at their defaults."""
        return _without_defaults(self.kind, self.all_options())
