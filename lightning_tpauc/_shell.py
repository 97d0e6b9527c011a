"""Commands as this platform's shells read them."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

PROGRAM = "lightning-tpauc"


def _quoted(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    return word if re.fullmatch(r"[\w\-.:/\\]+", word) else f'"{word}"'  # cmd knows no single quotes


def shell_command(words: Iterable[object]) -> str:
    """Return a command that can be pasted."""
    return " ".join(_quoted(str(word)) for word in words)


def with_shell_quotes(text: str) -> str:
    """Adapt the examples in a text of ours, which quote a list, a mapping or a pattern as in '[yes]'."""
    return re.sub(r"'([^'\s]*[\[{(][^']*)'", r'"\1"', text) if sys.platform == "win32" else text


def shown(path: Path) -> str:
    """Return a path as briefly as is safe to paste."""
    return (
        os.path.relpath(path)
        if path.is_relative_to(Path.cwd()) and not os.path.relpath(path).startswith("-")
        else str(path)
    )


class HelpWanted(Exception):
    """Parsing met a request for help. The arguments are the parser, and whether all of its help is wanted."""


def can_redraw(stream: TextIO) -> bool:
    """Say whether a progress bar would stay on one line: in a terminal or a notebook, and not in a file."""
    return stream.isatty() or type(stream).__module__.startswith("ipykernel")
