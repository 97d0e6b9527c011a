"""Keeping an error on one screen, however long the user's text that it quotes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_LINES, _MOST_CHARACTERS, _ENDING = 20, 1500, 400


def fitting_a_screen(message: str) -> str:
    """Shorten long quotations first. Then keep the start and the end, which hold the cause and the fix."""
    if len(message) > _MOST_CHARACTERS:
        message = re.sub(
            r"'([^']*)'", lambda quoted: f"'{quoted[1][:57]}...'" if len(quoted[1]) > 200 else quoted[0], message
        )
    lines = message.splitlines()
    if len(lines) > _MOST_LINES:
        message = "\n".join([*lines[: _MOST_LINES - 5], "...", *lines[-4:]])
    if len(message) > _MOST_CHARACTERS:
        message = f"{message[: _MOST_CHARACTERS - _ENDING - 5]} ... {message[-_ENDING:]}"
    return message


@contextmanager
def brief_errors() -> Iterator[None]:
    """Shorten the message of a ValueError on its way to the user."""
    try:
        yield
    except ValueError as error:
        if type(error) is ValueError:
            error.args = (fitting_a_screen(str(error)),)
        raise
