"""The options that fit, validate, test, predict and describe share, so that one config serves them all."""

from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from lightning_tpauc._internals import option_help
from lightning_tpauc.evaluation import Aggregate
from lightning_tpauc.module import Deploy, EvaluationOptions
from lightning_tpauc.run._config_files import CONFIG_FORMAT, config_texts
from lightning_tpauc.run._parser_errors import short_message

CONFIG_OPTIONS = ("--config", "-c")
_EVALUATION = {
    "deploy": (
        Deploy | None,
        "The threshold to deploy: safest, certified or a number. By default as trained, or safest.",
    ),
    "by": (
        str | int | None,
        "Subgroups to evaluate, such as the site: a table's column, or a pattern for images' paths.",
    ),
    "aggregate": (Aggregate | None, "Evaluate each group once, by the max or the mean of its scores."),
    "prevalence": (float | None, "The share of positives where the model will be used, for its precision there."),
    "confidence": (float, "That of the intervals and of the guarantee."),
}


@dataclass
class CheckpointOptions:
    """Checkpoints.

    Args:
        monitor: The logged name by which best.ckpt is chosen after the warm-up, such as val_tpauc or val_loss.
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


def add_shared_options(parser: LightningArgumentParser, folds_help: str) -> None:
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
    for name, (kind, words) in _EVALUATION.items():
        parser.add_argument(f"--{name}", type=kind, default=getattr(EvaluationOptions, name), help=words)
    parser.add_argument("--folds", type=int | None, help=folds_help)
    parser.add_argument("--config_format", type=int, default=CONFIG_FORMAT, help="The format of a saved config.")


def evaluation_options(config: Namespace) -> EvaluationOptions:
    """Return how a config's runs are evaluated."""
    return EvaluationOptions(**{name: config[name] for name in _EVALUATION})


def uses_cuda(config: Namespace) -> bool:
    """Say whether a config will train on this machine's CUDA devices."""
    return config.trainer.accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def precision_of(config: Namespace) -> Any:
    """Return the Trainer's precision on this machine."""
    wanted = config.cuda_precision
    usable = uses_cuda(config) and (wanted != "bf16-mixed" or torch.cuda.is_bf16_supported(False))
    return config.trainer.precision or (wanted if usable else None)


def option_values(arguments: Sequence[str], *names: str) -> list[str]:
    """Return every value that the command line gives an option, before the real parser exists."""
    flat = split_assignments(arguments, *names)
    return [value for option, value in zip(flat, flat[1:], strict=False) if option in names]


def split_assignments(arguments: Sequence[str], *names: str) -> list[str]:
    """Turn ``--name=value`` into two arguments, for the given options."""
    return [part for word in arguments for part in (word.split("=", 1) if word.split("=")[0] in names else [word])]


@contextmanager
def short_errors(parser: LightningArgumentParser) -> Iterator[None]:
    """Shorten what the parser raises, also while it builds the classes."""
    try:
        yield
    except (ArgumentError, TypeError, ValueError) as error:
        if isinstance(error, ValueError) and "Union subtypes" not in str(error):
            raise
        raise ValueError(short_message(str(error), list(option_help(parser)))) from error


def parse(parser: LightningArgumentParser, arguments: Sequence[str]) -> Namespace:
    """Parse a command line whose ``--config`` options name files or presets."""
    words: list[str] = []
    given = iter(split_assignments(arguments, *CONFIG_OPTIONS))
    for word in given:
        if word in CONFIG_OPTIONS and (name := next(given, None)) is not None:
            words += [part for text in config_texts(name) for part in (word, text)]
        else:
            words.append(word)
    with short_errors(parser):
        return parser.parse_args(words)
