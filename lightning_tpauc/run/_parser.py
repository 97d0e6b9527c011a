"""Parsing a config, once, into a ``RunSpec``. All commands share its options, so that one config serves them all."""

import re
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import yaml
from jsonargparse import Namespace, set_dumper
from jsonargparse.typing import NonNegativeInt
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._terminal import PROGRAM, HelpWanted
from lightning_tpauc._types import Options
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.evaluation._evaluate import Aggregate, Deploy, EvaluationOptions
from lightning_tpauc.functional._units import By
from lightning_tpauc.models._fitted import NETWORK, MemberName
from lightning_tpauc.models._hub import HUB, INSTALL_ADVICE, has_library
from lightning_tpauc.run._arguments import CONFIG_FORMAT, Arguments, config_text, save_frame
from lightning_tpauc.run._own_classes import chosen_part
from lightning_tpauc.run._parts import Part, add_options_of, defaults_of, short_errors
from lightning_tpauc.run._spec import (
    OURS,
    TABLE_FILES,
    CheckpointOptions,
    CudaPrecision,
    OnCollapse,
    RunSpec,
    WandbOptions,
)

_WITHOUT_A_BODY = {"backbone": "linear", "pretrained": False, "frozen_epochs": 0, "body_rate_factor": 1.0}

HELP = {"-h", "--help", "--help_all"}
FOLDS_HELP = "Train this many folds, and make the run their ensemble. It writes the out-of-fold scores."

_TRAINER_DEFAULTS = {"default_root_dir": "runs", "log_every_n_steps": 10, "enable_model_summary": False}
_COUNTS = ("max_epochs", "devices", "check_val_every_n_epoch", "accumulate_grad_batches")
_EVALUATION = {
    "deploy": (
        Deploy | None,
        "The threshold to deploy: chosen, safest, certified or a number, or a dict of those by label. By default the "
        "run's own.",
    ),
    "by": (
        By | None,
        "Subgroups to evaluate, such as the site: a table's column or a pattern for images' paths, or a list of them.",
    ),
    "aggregate": (Aggregate | None, "Evaluate each group once, by the max or the mean of its scores."),
    "prevalence": (
        float | dict[str, float] | None,
        "The share of positives where the model will be used, for its precision there.",
    ),
    "confidence": (float, "That of the intervals and of the guarantee."),
    "joint_guarantee": (bool, "Whether the guarantees of many labels hold together."),
    "every_subgroup": (bool, "Whether the guarantee holds in every subgroup of --by."),
}


def _encoder_of(spec: RunSpec) -> str | None:
    built = spec.data.built
    if isinstance(built, LongTailDataModule):
        return built.encoder
    return spec.data.options.get("encoder")


def _with_encoder(spec: RunSpec, name: str | None) -> RunSpec:
    if isinstance(spec.data.built, LongTailDataModule):
        spec.data.built.encoder = name
        return spec
    return replace(spec, data=spec.data.with_options(encoder=name))


def with_settled_encoder(spec: RunSpec) -> RunSpec:
    """Move a backbone that no network would train to the data, and let n-grams do without a missing extra."""
    backbone = spec.model.options.get("backbone")
    if NETWORK not in spec.members and isinstance(backbone, str) and "/" in backbone:
        spec = _with_encoder(replace(spec, model=spec.model.with_options(**_WITHOUT_A_BODY)), backbone)
    is_of_hub = (_encoder_of(spec) or "").startswith(f"{HUB}/")
    if is_of_hub and "ngrams" in spec.members and spec.start is None and not has_library("sentence_transformers"):
        rank_zero_warn(
            f"The text is read by its n-grams alone, and a sentence encoder would add to them. {INSTALL_ADVICE}"
        )
        return _with_encoder(spec, None)
    return spec


class Parsed(NamedTuple):
    """A spec, and the values of the options that only its command has."""

    spec: RunSpec
    extras: Options


def _add_shared_options(parser: LightningArgumentParser, folds_help: str) -> None:
    """Add what a saved config may hold beside the trainer, the model and the data."""
    parser.add_argument("--checkpoint", type=CheckpointOptions, default=CheckpointOptions())
    parser.add_argument("--wandb", type=WandbOptions, default=WandbOptions())
    parser.add_argument(
        "--on_collapse",
        type=OnCollapse,
        default="warn",
        help="What to do if training collapses.",
    )
    parser.add_argument(
        "--cuda_precision",
        type=CudaPrecision | None,
        help="The precision on a CUDA device that supports it, unless --trainer.precision is set.",
    )
    parser.add_argument(
        "--hardest",
        type=NonNegativeInt,
        default=0,
        help="Put this many hard samples of each class, with their ids, cells and images, into the report and wandb.",
    )
    for name, (kind, words) in _EVALUATION.items():
        parser.add_argument(f"--{name}", type=kind, default=getattr(EvaluationOptions, name), help=words)
    parser.add_argument("--folds", type=int | None, help=folds_help)
    parser.add_argument(
        "--members",
        type=list[MemberName],
        default=[NETWORK],
        help="The kinds of model that each fold fits, to be blended: network, trees, forest, linear, additive, ngrams.",
    )
    parser.add_argument(
        "--jobs",
        type=int | None,
        help="How many folds, members or trials run at a time. By default one for each GPU, or else for each core "
        "that memory allows.",
    )
    parser.add_argument("--scheduler", type=str | None, help="The address of a Dask scheduler that takes those jobs.")
    parser.add_argument("--config_format", type=int, default=CONFIG_FORMAT, help="The format of a saved config.")


def _check_counts(config: Namespace) -> None:
    """Refuse what Lightning would divide by, or would quietly train nothing with."""
    for name in _COUNTS:
        if str(config.trainer[name]) == "0":
            raise ValueError(f"`trainer.{name}` must be at least 1, got 0.")
    if not 0 <= config.seed_everything < 2**32:
        raise ValueError(f"`seed_everything` must be from 0 to 2^32 - 1, got {config.seed_everything}.")


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


set_dumper(PROGRAM, config_text)

# The parser finds a class by its short name, such as CIFAR10, only once that has been imported.
for _package in map(import_module, ("lightning_tpauc.callbacks", "lightning_tpauc.data", "lightning_tpauc.losses")):
    for _name in _package.__all__:
        getattr(_package, _name)


class _ParsingCLI(LightningCLI):
    """Parses, and builds nothing: a spec is built once for each of its folds."""

    def __init__(
        self,
        command: str,
        arguments: Arguments,
        parts: dict[str, Part],
        add_options: Callable[[LightningArgumentParser], None],
        folds_help: str,
    ) -> None:
        self._arguments, self._parts, self._add_options, self._folds_help = arguments, parts, add_options, folds_help
        super().__init__(
            save_config_callback=None,
            seed_everything_default=0,
            parser_kwargs={"prog": f"{PROGRAM} {command}", "exit_on_error": False, "parser_mode": PROGRAM},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,  # with which a checkpoint would name classes to import
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in _TRAINER_DEFAULTS.items()})
        for key, part in self._parts.items():
            if part.built is None:
                add_options_of(part.kind, parser, key, frozenset(part.objects))

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        _add_shared_options(parser, self._folds_help)
        self._add_options(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if self._arguments.flags & HELP:
            raise HelpWanted(parser, "--help_all" in self._arguments.flags)
        with short_errors(parser):
            self.config = parser.parse_args(self._arguments.for_parser())
        _check_counts(self.config)

    def instantiate_classes(self) -> None:
        pass

    def settings(self) -> Options:
        """Return the config in plain types. A default of a user's class that YAML cannot hold stays with the class."""
        config = self.config.clone()
        for key, part in self._parts.items():
            for name, default in defaults_of(part.kind).items():
                value = config.get(f"{key}.{name}")
                if not _is_plain(value) and value is default:
                    del config[f"{key}.{name}"]
        with short_errors(self.parser):
            settings = yaml.safe_load(self.parser.dump(config, format="yaml", skip_unset=False, skip_validation=True))
        # The parser dumps a column's name such as 1e3 as a number.
        for name, value in config.get("data.source.init_args", {}).items():
            if type(value) in (str, list) and _is_plain(value) and "." not in name:
                settings["data"]["source"]["init_args"][name] = value
        return settings


def _spec_of(settings: Options, parts: dict[str, Part], arguments: Arguments) -> RunSpec:
    """Take the shared options out of ``settings``."""
    model, data = (replace(parts[key], options=settings.pop(key, None) or {}) for key in ("model", "data"))
    if data.objects and not data.options["positive_classes"] and data.options["positive_threshold"] is None:
        data = data.with_options(positive_classes=["1"])
    seed = settings.pop("seed_everything")
    del settings["config_format"]
    return RunSpec(
        trainer=Part(Trainer, settings.pop("trainer")),
        model=model,
        data=data,
        seed_everything=None if seed is False else seed,
        checkpoint=CheckpointOptions(**settings.pop("checkpoint")),
        wandb=WandbOptions(**settings.pop("wandb")),
        on_collapse=settings.pop("on_collapse"),
        cuda_precision=settings.pop("cuda_precision"),
        hardest=settings.pop("hardest"),
        evaluation=EvaluationOptions(**{name: settings.pop(name) for name in _EVALUATION}),
        folds=settings.pop("folds"),
        members=tuple(settings.pop("members")),
        asks_for_folds=arguments.last("folds", outright=True) is not None,
        jobs=settings.pop("jobs"),
        scheduler=settings.pop("scheduler"),
        start=settings.pop("ckpt_path", None),
        run_name=settings.pop("run_name", None),
        then_test=settings.pop("then_test", False),
        name="run" if arguments.name in (None, "config") else str(arguments.name),
    )


def parse_spec(
    command: str,
    arguments: Arguments,
    add_options: Callable[[LightningArgumentParser], None],
    *,
    model: Any = None,
    data: Any = None,
    folds_help: str = FOLDS_HELP,
) -> Parsed:
    """Parse a config, with the command's own options and any ``model`` and ``data`` that were given in Python."""
    # `--model.help CLASS` is how LightningCLI's users ask for a class's options.
    words = [
        re.sub(r"^(--model|--data)\.help\b", r"\1", word) if isinstance(word, str) else word for word in arguments.words
    ]
    if words != arguments.words:
        words.append("--help_all")
    parts = {}
    for key, given in (("model", model), ("data", data)):
        parts[key], words = chosen_part(words, key, given)
    # The parser's own printing would leave out the class paths.
    prints = "--print_config" in words and any(part.kind is not OURS[key] for key, part in parts.items())
    if prints:
        words.remove("--print_config")
    arguments = replace(arguments, words=words)
    settings = _ParsingCLI(command, arguments, parts, add_options, folds_help).settings()
    spec = with_settled_encoder(_spec_of(settings, parts, arguments))
    if prints:
        print(config_text(spec.settings()), end="")
        raise SystemExit(0)
    for name in TABLE_FILES:
        if spec.source_options.get(name) in arguments.frames:
            spec.source_options[name] = save_frame(spec.source_options[name], arguments.frames, spec.root)
    return Parsed(spec, settings)
