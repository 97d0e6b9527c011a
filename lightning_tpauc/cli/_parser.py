"""The options that fit, validate, test, predict and describe share, so that one config serves them all."""

from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from lightning_tpauc.cli._parser_errors import short_message
from lightning_tpauc.cli._presets import find_config, split_assignments

CONFIG_FORMAT = 1
_CONFIG_OPTIONS = ("--config", "-c")


@dataclass
class CheckpointOptions:
    """Checkpoints.

    Args:
        monitor: The logged name by which best.ckpt is chosen, after the warm-up.
        mode: Whether higher or lower is better.
        every_minutes: The longest time between two saves of last.ckpt within an epoch.
        every_steps: Also save last.ckpt after this many optimiser steps.
    """

    monitor: str = "val_tpauc_signed"
    mode: Literal["max", "min"] = "max"
    every_minutes: float = 10.0
    every_steps: int | None = None


@dataclass
class WandbOptions:
    """Logging to wandb.

    Args:
        project: The project to log to. Nothing is sent unless it is set, which --config wandb does.
        entity: The team or user. By default that of the login.
        group: A name that groups runs.
        offline: Keep the run on this machine even if there is a login.
        log_checkpoint: Store the best checkpoint as an artifact.
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    offline: bool = False
    log_checkpoint: bool = False


def add_shared_options(parser: LightningArgumentParser) -> None:
    """Add what a saved config may hold beside the trainer, the model and the data."""
    parser.add_argument("--checkpoint", type=CheckpointOptions, default=CheckpointOptions())
    parser.add_argument("--wandb", type=WandbOptions, default=WandbOptions())
    parser.add_argument(
        "--on_collapse",
        type=Literal["warn", "stop", "ignore"],
        default="warn",
        help="What to do if training collapses.",
    )
    parser.add_argument(
        "--cuda_precision",
        type=Literal["bf16-mixed", "16-mixed"] | None,
        help="The precision on a CUDA device that supports it, unless --trainer.precision is set.",
    )
    parser.add_argument("--config_format", type=int, default=CONFIG_FORMAT, help="The format of a saved config.")


def _config_text(path: Path) -> str:
    """Read a config as an editor may have saved it, and refuse what YAML would silently drop."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f"{path} is not a config. It should hold keys such as `model:` and `data:`.")
    _refuse_repeated_keys(root, path)
    version = next((value.value for key, value in root.value if key.value == "config_format"), CONFIG_FORMAT)
    if str(version).isdecimal() and int(version) > CONFIG_FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this version reads up to {CONFIG_FORMAT}. Upgrade lightning-tpauc."
        )
    return text


def _refuse_repeated_keys(node: yaml.MappingNode, path: Path) -> None:
    seen = set()
    for key, value in node.value:
        if str(key.value) in seen:
            raise ValueError(f"{path}, line {key.start_mark.line + 1}: {key.value!r} is given twice. Merge the two.")
        seen.add(str(key.value))
        if isinstance(value, yaml.MappingNode) and value.start_mark.index > key.start_mark.index:  # not an alias
            _refuse_repeated_keys(value, path)


@contextmanager
def short_errors(parser: LightningArgumentParser) -> Iterator[None]:
    """Shorten what the parser raises, also while it builds the classes."""
    try:
        yield
    except (ArgumentError, TypeError, ValueError) as error:
        if isinstance(error, ValueError) and "Union subtypes" not in str(error):
            raise
        raise ValueError(short_message(str(error), [action.dest for action in parser._actions])) from error


def parse(parser: LightningArgumentParser, arguments: Sequence[str]) -> Namespace:
    """Parse a command line whose ``--config`` options name files or presets."""
    words = split_assignments(arguments, *_CONFIG_OPTIONS)
    for place, option in enumerate(words[:-1]):
        if option in _CONFIG_OPTIONS:
            words[place + 1] = _config_text(find_config(words[place + 1]))
    with short_errors(parser):
        return parser.parse_args(words)
