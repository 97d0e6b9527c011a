"""Commands as this platform's shells read them."""

import re
import shlex
import sys
from collections.abc import Iterable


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
