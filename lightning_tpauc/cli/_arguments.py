"""The parser of the commands that need no config."""

import argparse
from functools import partial
from typing import Any, NoReturn

from lightning_tpauc._shell import PROGRAM
from lightning_tpauc.cli._main import COMMANDS

_CHOICES = ("safest", "certified")


class Parser(argparse.ArgumentParser):
    """Raises a mistake, so that it ends like any other."""

    def __init__(self, command: str) -> None:
        super().__init__(
            prog=f"{PROGRAM} {command}",
            description=COMMANDS[command][1],
            allow_abbrev=False,
            formatter_class=partial(argparse.HelpFormatter, max_help_position=30, width=110),
        )

    def error(self, message: str) -> NoReturn:
        paper = " They are 1 - alpha and beta." * message.endswith("--min_tpr, --max_fpr")
        raise ValueError(f"{message}.{paper} See --help.")

    def add_region(self, *, for_labels: bool = False) -> None:
        """Add the two limits."""
        kind = number_or_each if for_labels else number
        for name, words in (("min_tpr", "lowest true"), ("max_fpr", "highest false")):
            self.add_argument(
                f"--{name}", required=True, type=kind, help=f"the {words} positive rate allowed, from 0 to 1"
            )

    def add_model_options(self) -> None:
        """Add what opening a checkpoint may need."""
        self.add_argument("--deploy", type=_deploy, help="the threshold: safest, certified or a number")
        self.add_argument("--model", metavar="CLASS", help="your own module's class path, unless its run names it")


def _deploy(text: str) -> Any:
    return text if text.isalpha() else number_or_each(text)


def number_or_each(text: str) -> Any:
    """Read a number, or one for each label as in [0.7, 0.8] or {a: 0.7, others: 0.8}."""
    if not text.startswith(("[", "{")):
        return number(text)
    import yaml

    try:
        given = yaml.load(text, yaml.BaseLoader)  # which leaves a label such as `no` as it is
    except yaml.YAMLError:
        raise argparse.ArgumentTypeError(f"write {text!r} as a list or a dict, such as {{a: 0.7, b: 0.8}}") from None
    if isinstance(given, dict):
        return {label: value if value in _CHOICES else number(str(value)) for label, value in given.items()}
    return [number(str(value)) for value in given]


def number(text: str) -> float:
    """Read a number. A whole one that float64 would round stays whole."""
    try:
        return int(text) if text.lstrip("+-").isdecimal() and abs(float(text)) >= 2**53 else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} as a decimal with a point: 0.9 for 90%") from None
