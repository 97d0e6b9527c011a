"""Cutting jsonargparse's errors, which list every type that it tried, down to their cause and its fix."""

import re
from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from jsonargparse import ArgumentParser

from lightning_tpauc._internals import option_help
from lightning_tpauc._shell import with_shell_quotes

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
    return f"Did you mean {close[0]}?" if close and not key else "See --help_all."


def _advice(cause: str, key: str, options: Sequence[str]) -> str:
    for pattern, advice in _ADVICE_BY_CAUSE.items():
        if re.search(pattern, cause):
            return advice
    if required := re.search("arguments are required: (.*)", cause):
        flags = " and ".join(f"--{key}.{name}" for name in required[1].split(", "))
        return f"Add {flags}." if key else f"Give them, or {_START}."
    if unknown := _UNKNOWN.search(cause):
        return _advice_on_name(".".join(filter(None, unknown.groups())), key, options)
    if cause.startswith("Expected") and key in _EXAMPLES:
        return f"Write it as {with_shell_quotes(_EXAMPLES[key])}; a shell needs the quotes."
    if "type float" in cause and re.search(r"\d\s*%|\d,\d", cause):
        return "Write it as a decimal with a point: 0.9 for 90%."
    return "For wandb, add `--config wandb`." if key == "trainer.logger" else ""


def short_message(message: str, options: Sequence[str]) -> str:
    """Return the key, the innermost cause, and what was probably meant."""
    if "Source is abstract" in message:
        return f"The kind of data is not set, so {_START}."
    key = ".".join(re.findall(r'Parser key "(.*?)"', message))
    lines = [line for line in message.splitlines() if line.strip()]
    causes = [line for line in lines if not _SCAFFOLDING.match(line.lstrip(" -"))]
    if not causes:
        name = re.findall("dot import path string: (.*)", message)
        return f"{key}: there is no class {name[-1]!r}. See --{key}.help." if name else " ".join(message.split())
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
