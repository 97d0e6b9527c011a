"""What the terminal shows: commands that can be pasted, errors that fit a screen, and no noise."""

import logging
import os
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

PROGRAM = "lightning-tpauc"

_LIGHTNINGS_NOTICES = re.compile(
    "Tip: |[GT]PU available|estimate number of stepping|`Trainer.fit` stopped|Seed set to|Restor(ing|ed all) states"
    "|Loaded model weights|LOCAL_RANK: |Initializing distributed|distributed_backend=|Automatic Mixed Precision"
)
_MOST_LINES, _MOST_CHARACTERS, _ENDING = 20, 1500, 400


def _quoted(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    return word if re.fullmatch(r"[\w\-.:/\\]+", word) else f'"{word}"'  # cmd knows no single quotes


def shell_command(words: Iterable[object]) -> str:
    """Return a command that can be pasted."""
    return " ".join(_quoted(str(word)) for word in words)


def with_shell_quotes(text: str) -> str:
    """Adapt the examples in a text of ours, which quote a list, a mapping or a pattern as in '[yes]'."""
    if sys.platform != "win32":
        return text
    return re.sub(r"'([^'\s]*[\[{(][^']*)'", r'"\1"', text)


def shown(path: Path) -> str:
    """Return a path as briefly as is safe to paste."""
    if path.is_relative_to(Path.cwd()) and not os.path.relpath(path).startswith("-"):
        return os.path.relpath(path)
    return str(path)


class HelpWanted(Exception):
    """Parsing met a request for help. The arguments are the parser, and whether all of its help is wanted."""


def can_redraw(stream: TextIO) -> bool:
    """Say whether a progress bar would stay on one line: in a terminal or a notebook, and not in a file."""
    return stream.isatty() or type(stream).__module__.startswith("ipykernel")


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


def hide_noise() -> None:
    """Silence what a user of this program can do nothing about."""
    for message in (
        ".*does not have many workers",
        ".*LeafSpec.* is deprecated",
        "Checkpoint directory .* exists and is not empty",
        "The number of training batches .* is smaller than the logging interval",
        "Be aware that when using `ckpt_path`, callbacks used to create the checkpoint",
        "Couldn't infer the batch indices",
        r"Using DistributedSampler with the dataloaders",
        "It is recommended to use `self.log.*tpauc.*sync_dist=True",
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", r"\s*(By default only one Jsonargparse|``instantiate_classes`` was deprecated)")
    warnings.filterwarnings("ignore", r"The '\w+' attribute with value .* `Field\(\)`")  # of pydantic, about wandb
    for package in ("lightning.pytorch", "pytorch_lightning"):  # the one that is imported last does the logging
        for name in ("utilities.rank_zero", "accelerators.cuda", "strategies.ddp"):
            logging.getLogger(f"{package}.{name}").addFilter(_is_worth_showing)
    for name in ("seed", "distributed", "rank_zero"):
        logging.getLogger(f"lightning.fabric.utilities.{name}").addFilter(_is_worth_showing)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    return not _LIGHTNINGS_NOTICES.search(record.getMessage())


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Give a list that gains each of this package's warnings, also one that the caller's filters hide."""
    filters, show, said = list(warnings.filters), warnings.showwarning, []

    def note(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
        if str(message) in said:
            return
        is_ours = Path(filename).is_relative_to(Path(__file__).parent)
        if is_ours:
            said.append(str(message))
        with warnings.catch_warnings():
            warnings.filters, warnings.showwarning = filters, show
            warnings.warn_explicit(message, category, filename, lineno, registry=None)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UserWarning, module=__package__)
        warnings.showwarning = note  # type: ignore[assignment]
        yield said
