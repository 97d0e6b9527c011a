"""Cutting jsonargparse's errors, which list every type that it tried, down to their cause."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

_SLIDE_NAMES = {"alpha": "`min_tpr`, which is 1 - alpha", "beta": "`max_fpr`"}
_SCAFFOLDING = re.compile(
    r"Parser key|Does not validate|Subtypes:|Errors:|Given value|Problem with given"
    r"|Expected a (path|dot import|<class 'None)"
)
_UNKNOWN = re.compile(
    r"nrecognized arguments: --([\w.-]+)|Option '([\w.-]+)'|Group '([\w.]+)' does not accept option '(.+)'"
)


def _plain_types(line: str) -> str:
    line = re.sub(r"a typing\.Literal\[(.*)\]", r"one of \1", line)
    line = re.sub(r"<class 'collections\.abc\.Sequence'>", "list, such as '[1]' or '[yes]'", line)
    return re.sub(r"a <class '(?:[\w.]+\.)?(\w+)'>", r"a value of type \1", line)


def _advice(cause: str, key: str, options: Sequence[str]) -> str:
    if required := re.search("arguments are required: (.*)", cause):
        if not key:
            return "Give them, or start from a preset such as `--config digits`."
        return f"Add {' and '.join(f'--{key}.{name}' for name in required[1].split(', '))}."
    if unknown := _UNKNOWN.search(cause):
        name = ".".join(filter(None, unknown.groups()))
        if (leaf := name.rpartition(".")[2]) in _SLIDE_NAMES:
            return f"Use {_SLIDE_NAMES[leaf]}."
        close = get_close_matches(name, options, 1, 0.75) or [
            option for option in options if option.endswith(f".{leaf}")
        ]
        return f"Did you mean {close[0]}?" if close and not key else "See --help_all."
    return ""


def short_message(message: str, options: Sequence[str]) -> str:
    """Return the key, the innermost cause, and the name that was probably meant."""
    key = ".".join(re.findall(r'Parser key "(.*?)"', message))
    lines = [line for line in message.splitlines() if line.strip()]
    causes = [line for line in lines if not _SCAFFOLDING.match(line.lstrip(" -"))]
    if not causes:
        name = re.findall("dot import path string: (.*)", message)
        return f"{key}: there is no class {name[-1]!r}. See --{key}.help." if name else " ".join(message.split())
    cause = _plain_types(max(causes, key=lambda line: len(line) - len(line.lstrip())).strip(" -").rstrip("."))
    if cause.startswith("Expected") and (given := re.search("Given value: (.{1,60})$", message, re.MULTILINE)):
        cause += f", got {given[1]!r}"
    return f"{key}{': ' if key else ''}{cause}. {_advice(cause, key, options)}".strip()
