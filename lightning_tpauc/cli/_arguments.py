"""The parser of the commands that need no config."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from lightning_tpauc._terminal import PROGRAM
from lightning_tpauc._types import Options
from lightning_tpauc.cli._main import COMMANDS

_CHOICES = ("chosen", "safest", "certified")


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"write true or false, and not {text!r}")
    return text.lower() == "true"


SWITCH: dict[str, Any] = {"type": _switch, "nargs": "?", "const": True, "default": False, "metavar": "true"}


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
        names_limits = message.endswith(("--min_tpr, --max_fpr", "required: --min_tpr"))
        if names_limits:
            paper = " In the paper's terms, the limits are 1 - alpha and beta."
        else:
            paper = ""
        raise ValueError(f"{message}.{paper} See --help.")

    def add_region(self, *, for_labels: bool = False, required: Sequence[str] = ("min_tpr", "max_fpr")) -> None:
        """Add the two limits."""
        kind = number_or_each if for_labels else number
        for name, words in (("min_tpr", "lowest true"), ("max_fpr", "highest false")):
            self.add_argument(
                f"--{name}",
                required=name in required,
                type=kind,
                help=f"the {words} positive rate allowed, from 0 to 1",
            )

    def add_file_options(self) -> None:
        """Add what reading a table may need."""
        add = self.add_argument
        add("--header", choices=("true", "false"), help="whether the file has a header, if that is ambiguous")
        add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, if that is ambiguous")
        add("--encoding", help="the text's encoding, unless it is UTF-8")
        add("--sheet", help="the sheet of a workbook, if that is ambiguous")

    def add_probability(self) -> None:
        """Add the request for a calibrated probability."""
        self.add_argument("--probability", **SWITCH, help="also give the calibrated probability")
        self.add_argument("--prevalence", type=number_or_each, help="the share of positives that it is for")

    def add_model_options(self) -> None:
        """Add what opening a checkpoint may need."""
        self.add_argument(
            "--deploy", type=_deploy, help="another threshold than the run's: safest, certified or a number"
        )
        self.add_argument("--model", metavar="CLASS", help="your own module's class path, unless its run names it")


def file_options(args: argparse.Namespace) -> Options:
    """Return what ``add_file_options`` added, as ``read_table`` takes it."""
    header = args.header and args.header == "true"
    return {"header": header, "decimal": args.decimal, "encoding": args.encoding, "sheet": args.sheet}


def _deploy(text: str) -> Any:
    if text.isalpha():
        return text
    return number_or_each(text)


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
        if text.lstrip("+-").isdecimal() and abs(float(text)) >= 2**53:
            return int(text)
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} as a decimal with a point: 0.9 for 90%") from None
