"""The options of ``compare``, and the study that they describe."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._shell import shell_command
from lightning_tpauc.experiments import DEFAULT_OBJECTIVES, Published, Study, checked_folds, make_candidates
from lightning_tpauc.run import (
    CONFIG_OPTIONS,
    ConfigOnlyCLI,
    Options,
    config_text,
    config_texts,
    data_digest,
    option_values,
    precision_of,
    short_errors,
    uses_cuda,
)

_MOST_RUNS = 200_000
_OPTIONS: dict[str, dict[str, Any]] = {
    "out": {"type": str, "required": True, "help": "The folder of the results. Give it again to resume."},
    "objectives": {
        "type": list[str] | dict[str, dict | None] | None,
        "help": f"Names, or for each name the model's options. By default [{', '.join(DEFAULT_OBJECTIVES)}] and the "
        "config's own. BCE is always added.",
    },
    "seeds": {
        "type": int | list[int] | None,
        "help": "A count, from --data.seed on, or a list. By default 10 for a linear model or an MLP, else 3.",
    },
    "search": {
        "type": dict | None,
        "help": "Values of the model's options to try, such as '{weight_decay: [0, 0.1]}', or '{}' for no tuning. By "
        "default the learning rate times 0.1, 1 and 3.",
    },
    "trials": {"type": int | None, "help": "Try only this many settings of the search, drawn at random."},
    "regions": {
        "type": list[tuple[float, float]] | None,
        "help": "Pairs of min_tpr and max_fpr to score in, such as '[[0.7, 0.3]]'. The first replaces the model's.",
    },
    "subsets": {"type": list[str] | None, "help": "Configs of several data sets. All other options apply to each."},
    "against": {"type": str | None, "help": "An objective whose differences from the others are printed too."},
    "published": {"type": Published, "default": Published()},
    "jobs": {"type": int | None, "help": "Runs at a time. By default one for each GPU, or for each core up to 8."},
}
# A run has one device and writes nothing of its own. Without these, a result is also found from another machine.
_UNUSED_TRAINER_OPTIONS = (
    *("devices", "strategy", "num_nodes", "sync_batchnorm", "default_root_dir", "logger", "log_every_n_steps"),
    *("enable_progress_bar", "enable_model_summary", "enable_checkpointing", "num_sanity_val_steps", "profiler"),
)


def read_subsets(arguments: Sequence[str]) -> list[str]:
    """Return the configs of ``subsets``, or one empty name. They go first, so they are needed before parsing."""
    files = [text for name in option_values(arguments, *CONFIG_OPTIONS) for text in config_texts(name)]
    try:
        given = [found["subsets"] for found in map(yaml.safe_load, files) if "subsets" in found]
        subsets = [None, *given, *map(yaml.safe_load, option_values(arguments, "--subsets"))][-1] or [""]
    except yaml.YAMLError as error:
        raise ValueError(f"--subsets is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(subsets, list) or len({Path(str(name)).name for name in subsets}) < len(subsets):
        example = shell_command(["[cifar10-lt-1]"])
        raise ValueError(f"--subsets takes a list of configs with different names, such as {example}.")
    return list(map(str, subsets))


class CompareCLI(ConfigOnlyCLI):
    """Parses a config of ``fit`` with the options of ``compare``."""

    folds_help = "Folds of cross-validation, or 1 for none. By default 3 below 100 validation positives, else 1."

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        group = parser.add_argument_group("What to compare")
        for name, settings in _OPTIONS.items():
            group.add_argument(f"--{name}", **settings)

    @cached_property
    def fit_config(self) -> Options:
        """The config without the options of ``compare``, in plain types."""
        return yaml.safe_load(config_text(self.parser, self.config, leave_out=[*_OPTIONS, "folds"]))

    def _seeds(self) -> list[int]:
        seeds, first = self.config.seeds, self.config.data.seed
        if seeds is None:
            seeds = 10 if self.config.model.backbone in ("linear", "mlp") else 3
        seeds = list(range(first, first + min(seeds, _MOST_RUNS))) if isinstance(seeds, int) else seeds
        if not seeds or len(set(seeds)) < len(seeds) or not 0 <= min(seeds) <= max(seeds) < 2**32:
            raise ValueError("--seeds takes a count above 0, or a list of different seeds from 0 to 2^32 - 1.")
        return seeds

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        super().parse_arguments(parser, args)
        if self.config.regions:  # objectives that use a region train for the first, and the winner's config names it
            self.config.model.min_tpr, self.config.model.max_fpr = self.config.regions[0]

    def gpus(self) -> list[int]:
        """Return the CUDA devices to run on."""
        if not uses_cuda(self.config):
            return []
        devices = self.config.trainer.devices
        # A config's `devices: 1` is meant for `fit`, as in every preset, and says nothing of how many there are.
        if devices == "auto" or (str(devices) == "1" and not option_values(self.arguments, "--trainer.devices")):
            return list(range(torch.cuda.device_count()))
        return CUDAAccelerator.parse_devices(devices) or []

    def study(self, name: str) -> Study:
        """Check everything that can be checked before training, and return what to run."""
        config, data, plain = self.config, self.datamodule, self.fit_config
        if config.jobs is not None and config.jobs < 1:
            raise ValueError(f"--jobs must be at least 1, got {config.jobs}.")
        counts_cores = str(config.trainer.devices) not in ("1", "auto") and not uses_cuda(config)
        if counts_cores or config.trainer.strategy != "auto":
            rank_zero_warn("Each run uses one device, and --jobs says how many run at a time.")
        with short_errors(self.parser):
            given = yaml.safe_load(self.parser.dump(config))
            candidates = make_candidates(plain["model"], given.get("objectives"), given.get("search"), config.trials)
        if config.against not in (None, *(names := [candidate.name for candidate in candidates])):
            rank_zero_warn(f"`against` names {config.against!r}, which is not among {names}, so it is left out.")
        seeds = self._seeds()
        regions = tuple(dict.fromkeys(map(tuple, config.regions or [(config.model.min_tpr, config.model.max_fpr)])))
        data.prepare_data()
        folds = checked_folds(data, config.folds, regions)
        if (runs := len(seeds) * len(candidates) * len(candidates[0].settings) * folds) > _MOST_RUNS:
            raise ValueError(f"That is {runs:,} runs, and the limit is {_MOST_RUNS:,}. Use fewer --seeds or --trials.")
        trainer = {key: value for key, value in plain["trainer"].items() if key not in _UNUSED_TRAINER_OPTIONS}
        trainer["precision"] = precision_of(config)
        overlap = data.plan().test_overlap()
        return Study(name, trainer, plain["data"], data_digest(data), candidates, seeds, regions, folds, overlap)
