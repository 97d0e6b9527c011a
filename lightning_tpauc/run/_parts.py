"""The Trainer, the model and the data of a run: each a class with plain options, whose mistakes get short messages."""

import inspect
import json
import re
from argparse import ArgumentError
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from pydoc import locate
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace, get_loader, set_loader

from lightning_tpauc._internals import option_help
from lightning_tpauc._terminal import PROGRAM, with_shell_quotes
from lightning_tpauc._types import Options

_OTHER_NAMES = {
    "alpha": "`min_tpr`, which is 1 - alpha",
    "beta": "`max_fpr`",
    "epochs": "`trainer.max_epochs`",
    "lr": "`model.learning_rate`",
    "ckpt": "--ckpt_path",
    "out": "--trainer.default_root_dir and --run_name",
    "extend": "`extends`",
}
_SOURCE_OPTIONS = ("path", "label", "root", "exclude", "group")
_START = "start from a preset: `--config table` for a table, `--config images` for images, or `--config digits`"
_EXAMPLES = {
    "data.positive_classes": "'[1]' or '[yes]'",
    "data.source.exclude": "'[name, visit date]'",
    "data.source.text": "'[title, abstract]'",
    "data.source.features": "'[age, sex]'",
    "data.source.categorical": "'[site, ward]'",
    "model.hidden_sizes": "'[64, 64]'",
    "members": "'[trees, forest]'",
    "objectives": "'[tpauc, logistic]'",
    "search": "'{learning_rate: [0.01, 0.1]}', with a space after the colon",
    "seeds": "5 or '[1, 2]'",
    "regions": "'[[0.7, 0.3], [0.5, 0.5]]'",
}
_SCAFFOLDING = re.compile(
    r"Parser key|Does not validate|Subtypes:|Errors:|Given value|Problem with given"
    r"|Expected a (path|dot import|<class 'None)"
)
_UNKNOWN = re.compile(
    r"nrecognized arguments: --([\w.-]+)|Option '([\w.-]+)'|Group '([\w.]+)' does not accept option '(.+)'"
)
_ADVICE_BY_CAUSE = {
    "Config file loop": "Give a table's file as `path` under `source`, or as --data.source.path.",
    "Unable to load config": "In YAML, put a space after each colon.",
    "nrecognized arguments: [^-]": "Each value needs its option, such as --config, --ckpt_path or --data.source.path.",
    "expected one argument": "Give it a value, such as `true` for a switch.",
}


def _loaded(text: str) -> object:
    """YAML takes a value such as # or a space for nothing at all, where the user means that text."""
    value = get_loader("yaml")(text)
    if value is None and text.strip() not in ("null", "Null", "NULL", "~") and text:
        return text
    return value


set_loader(PROGRAM, _loaded, (yaml.YAMLError,))


def _plain_types(line: str) -> str:
    line = re.sub(r"a typing\.Literal\[(.*)\]", r"one of \1", line)
    line = re.sub(r"<class '(collections\.abc\.Sequence|list)'>", "list", line)
    return re.sub(r"a <class '(?:[\w.]+\.)?(\w+)'>", r"a value of type \1", line)


def _advice_on_name(name: str, key: str, options: Sequence[str]) -> str:
    leaf = name.rpartition(".")[2]
    if leaf in _OTHER_NAMES:
        return f"Use {_OTHER_NAMES[leaf]}."
    if key == "data.source":
        return "A table takes `path`, after `--config table`, and images take `root`. See --data.source.help Table."
    options = [*options, *(f"data.source.{option}" for option in _SOURCE_OPTIONS)]
    ending_so = [option for option in options if option.endswith(f".{leaf}")]
    close = ending_so or get_close_matches(name, options, 1, 0.75)
    if close and not key:
        return f"Did you mean {close[0]}?"
    return "See --help_all."


def _advice(cause: str, key: str, options: Sequence[str]) -> str:
    for pattern, advice in _ADVICE_BY_CAUSE.items():
        if re.search(pattern, cause):
            return advice
    if required := re.search("arguments are required: (.*)", cause):
        flags = " and ".join(f"--{key}.{name}" for name in required[1].split(", "))
        if key:
            return f"Add {flags}."
        return f"Give them, or {_START}."
    if unknown := _UNKNOWN.search(cause):
        return _advice_on_name(".".join(filter(None, unknown.groups())), key, options)
    if cause.startswith("Expected") and key in _EXAMPLES:
        return f"Write it as {with_shell_quotes(_EXAMPLES[key])}; a shell needs the quotes."
    if "type float" in cause and re.search(r"\d\s*%|\d,\d", cause):
        return "Write it as a decimal with a point: 0.9 for 90%."
    if key == "trainer.logger":
        return "For wandb, add `--config wandb`."
    return ""


def short_message(message: str, options: Sequence[str]) -> str:
    """Return the key, the innermost cause, and what was probably meant."""
    if "Source is abstract" in message:
        return f"The kind of data is not set, so {_START}."
    key = ".".join(re.findall(r'Parser key "(.*?)"', message))
    lines = [line for line in message.splitlines() if line.strip()]
    causes = [line for line in lines if not _SCAFFOLDING.match(line.lstrip(" -"))]
    if not causes:
        name = re.findall("dot import path string: (.*)", message)
        if name:
            return f"{key}: there is no class {name[-1]!r}. See --{key}.help."
        return " ".join(message.split())
    cause = _plain_types(max(causes, key=lambda line: len(line) - len(line.lstrip())).strip(" -").rstrip("."))
    given = re.search("Given value: (.{1,60})$", message, re.MULTILINE)
    if given and cause.startswith("Expected") and "Got value" not in cause:
        cause += f", got {given[1]!r}"
    return f"{key}{': ' if key else ''}{cause}. {_advice(cause, key, options)}".strip()


@contextmanager
def short_errors(parser: ArgumentParser) -> Iterator[None]:
    """Shorten what the parser raises, also while it builds the classes."""
    try:
        yield
    except (ArgumentError, TypeError, ValueError) as error:
        if isinstance(error, ValueError) and "Union subtypes" not in str(error):
            raise
        raise ValueError(short_message(str(error), list(option_help(parser)))) from error


def add_options_of(kind: object, parser: ArgumentParser, key: str | None, skip: frozenset[str] = frozenset()) -> None:
    """Add the arguments of a class or a function to a parser. Any other callable has none."""
    settings: Options = {"fail_untyped": False, "sub_configs": True, "skip": set(skip)}
    if inspect.isclass(kind):
        parser.add_class_arguments(kind, key, instantiate=False, **settings)
    elif inspect.isfunction(kind):
        parser.add_function_arguments(kind, key, **settings)


@lru_cache(maxsize=16)
def _parser(kind: object, skip: frozenset[str]) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False, parser_mode=PROGRAM)
    add_options_of(kind, parser, None, skip)
    return parser


@lru_cache(maxsize=256)
def _typed(parser: ArgumentParser, options: str) -> Namespace:
    return parser.parse_object(json.loads(options))


@lru_cache(maxsize=256)
def _in_full(parser: ArgumentParser, options: str) -> str:
    return parser.dump(_typed(parser, options), format="json", skip_unset=False)


@lru_cache(maxsize=256)
def defaults_of(kind: object) -> Options:
    """Return each argument's default. Those of the bases count too, since ``**kwargs`` passes options on to them."""
    if inspect.isclass(kind):
        functions = [vars(base).get("__init__") for base in reversed(kind.__mro__)]
    else:
        functions = [kind]
    signatures = map(inspect.signature, filter(inspect.isfunction, functions))
    parameters = [parameter for signature in signatures for parameter in signature.parameters.values()]
    return {p.name: list(p.default) if isinstance(p.default, tuple) else p.default for p in parameters}


def _without_defaults(kind: object, options: Options) -> Options:
    def nested(value: object) -> Any:
        if isinstance(value, dict) and inspect.isclass(part := locate(value.get("class_path", ""))):
            return value | {"init_args": _without_defaults(part, value.get("init_args", {}))}
        if not isinstance(value, list):
            return value
        return list(map(nested, value))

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

    def arguments(self) -> Options:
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
