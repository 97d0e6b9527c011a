"""The options of ``compare``, and the study that they describe."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._terminal import shell_command
from lightning_tpauc._types import Options
from lightning_tpauc.experiments._report import Published
from lightning_tpauc.experiments._runs import STRICT
from lightning_tpauc.experiments._study import (
    DEFAULT_OBJECTIVES,
    Search,
    Study,
    checked_folds,
    default_search,
    make_candidates,
)
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.models._fitted import NETWORK
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._building import check_evaluation, data_digest
from lightning_tpauc.run._parser import parse_spec
from lightning_tpauc.run._spec import OURS, RunSpec

_FOLDS_HELP = "Folds of cross-validation, or 1 for none. By default 3 below 100 validation positives, else 1."
_MOST_RUNS = 200_000
_DECAYS_OF_A_HEAD = (1.0, 10.0)
_OPTIONS: dict[str, dict[str, Any]] = {
    "out": {"type": str | None, "help": "The folder of the results. Give it again to resume."},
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
        "default the learning rate times 0.1, 1 and 3, and with an encoder also three weight decays.",
    },
    "trials": {"type": int | None, "help": "Try only this many settings of the search, drawn at random."},
    "regions": {
        "type": list[tuple[float, float]] | None,
        "help": "Pairs of min_tpr and max_fpr to score in, such as '[[0.7, 0.3]]'. The first replaces the model's.",
    },
    "subsets": {"type": list[str] | None, "help": "Configs of several data sets. All other options apply to each."},
    "against": {"type": str | None, "help": "An objective whose differences from the others are printed too."},
    "published": {"type": Published, "default": Published()},
}
# A run has one device and writes nothing of its own. Without these, a result is also found from another machine.
_UNUSED_TRAINER_OPTIONS = (
    *("devices", "strategy", "num_nodes", "sync_batchnorm", "default_root_dir", "logger", "log_every_n_steps"),
    *("enable_progress_bar", "enable_model_summary", "enable_checkpointing", "num_sanity_val_steps", "profiler"),
)


def read_subsets(arguments: Arguments) -> list[str]:
    """Return the configs of ``subsets``, or one empty name. They go first, so they are needed before parsing."""
    subsets = arguments.last("subsets")
    try:
        subsets = (yaml.safe_load(subsets) if isinstance(subsets, str) else subsets) or [""]
    except yaml.YAMLError as error:
        raise ValueError(f"--subsets is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(subsets, list) or len({Path(str(name)).name for name in subsets}) < len(subsets):
        example = shell_command(["[cifar10-lt-1]"])
        raise ValueError(f"--subsets takes a list of configs with different names, such as {example}.")
    return list(map(str, subsets))


def _add_options(parser: LightningArgumentParser) -> None:
    group = parser.add_argument_group("What to compare")
    for name, settings in _OPTIONS.items():
        group.add_argument(f"--{name}", **settings)


@dataclass(frozen=True)
class Request:
    """A config of ``fit`` with the options of ``compare``, for one data set.

    Attributes:
        options: Those of ``compare``.
        asks_for_devices: Whether ``trainer.devices`` was given outright, and not by a file.
    """

    name: str
    spec: RunSpec
    options: Options
    asks_for_devices: bool

    @classmethod
    def of(cls, arguments: Arguments, subset: str = "") -> "Request":
        """Parse a config, on top of that of a subset."""
        if subset:
            arguments = arguments.after(subset)
        spec, options = parse_spec("compare", arguments, _add_options, folds_help=_FOLDS_HELP)
        if spec.model.kind is not OURS["model"] or spec.data.kind is not OURS["data"]:
            raise ValueError(
                "`compare` varies the options of `TPAUCClassifier` and the seed of `LongTailDataModule`. Name your "
                "network's class with --model.backbone, and your source's with --data.source."
            )
        if options["regions"]:  # objectives that use a region train for the first, and the winner's config names it
            min_tpr, max_fpr = options["regions"][0]
            spec = replace(spec, model=spec.model.with_options(min_tpr=min_tpr, max_fpr=max_fpr))
        name = Path(subset).name.removesuffix(".yaml")
        return cls(name, spec, options, arguments.last("trainer.devices", outright=True) is not None)

    @property
    def published(self) -> Published:
        """The figures to print beside the results."""
        given = self.options["published"]
        return Published([tuple(region) for region in given["regions"]], given["figures"])

    def gpus(self) -> list[int]:
        """Return the CUDA devices to run on."""
        if not self.spec.uses_cuda:
            return []
        devices = self.spec.trainer.options["devices"]
        # A config's `devices: 1` is meant for `fit`, as in every preset, and says nothing of how many there are.
        if devices == "auto" or (str(devices) == "1" and not self.asks_for_devices):
            return list(range(torch.cuda.device_count()))
        return CUDAAccelerator.parse_devices(devices) or []

    def _seeds(self) -> list[int]:
        seeds, first = self.options["seeds"], self.spec.data.options["seed"]
        if seeds is None:
            if self.spec.model.options["backbone"] in ("linear", "mlp"):
                seeds = 10
            else:
                seeds = 3
        if isinstance(seeds, int):
            seeds = list(range(first, first + min(seeds, _MOST_RUNS)))
        if not seeds or len(set(seeds)) < len(seeds) or not 0 <= min(seeds) <= max(seeds) < 2**32:
            raise ValueError("--seeds takes a count above 0, or a list of different seeds from 0 to 2^32 - 1.")
        return seeds

    def _search(self) -> Search | None:
        """A head on an encoder's many features overfits unless its weight decay is searched too."""
        if self.options["search"] is not None or self.spec.data.options["encoder"] is None:
            return self.options["search"]
        model = self.spec.model.options
        decays = sorted({model["weight_decay"], *_DECAYS_OF_A_HEAD})
        return default_search(model) | {"weight_decay": decays}

    def _check_devices(self) -> None:
        trainer = self.spec.trainer.options
        counts_cores = str(trainer["devices"]) not in ("1", "auto") and not self.spec.uses_cuda
        if counts_cores or trainer["strategy"] != "auto":
            rank_zero_warn("Each run uses one device, and --jobs says how many run at a time.")

    def _shared_spec(self) -> RunSpec:
        settings = self.spec.settings()  # whose paths hold in a worker too
        trainer = {key: value for key, value in settings["trainer"].items() if key not in _UNUSED_TRAINER_OPTIONS}
        return replace(
            self.spec,
            trainer=replace(self.spec.trainer, options=trainer | {"precision": self.spec.precision}),
            data=replace(self.spec.data, options=settings["data"]),
            folds=None,
            members=(NETWORK,),
        )

    def study(self) -> Study:
        """Check everything that can be checked before training, and return what to run."""
        options, model = self.options, self.spec.model.options
        self._check_devices()
        if self.spec.is_blend:
            rank_zero_warn("`compare` trains only the network of `model` with each objective, and no other `members`.")
        self.spec.trainer.arguments()  # which builds the user's callbacks
        candidates = make_candidates(model, options["objectives"], self._search(), options["trials"])
        names = [candidate.name for candidate in candidates]
        if options["against"] not in (None, *names):
            rank_zero_warn(f"`against` names {options['against']!r}, which is not among {names}, so it is left out.")
        seeds, data = self._seeds(), self.spec.data.build()
        regions = tuple(dict.fromkeys(map(tuple, options["regions"] or ()))) or ((model["min_tpr"], model["max_fpr"]),)
        data.prepare_data()
        data.expect_labels(self.spec.model.build().tpauc_state.labels)
        if data.labels or model["left_out"]:
            labelling = {"labels": data.labels, "left_out": model["left_out"]}
        else:
            labelling = {}
        of_labels = [Regions.of(*limits, **labelling) for limits in regions]
        folds = checked_folds(data, self.spec.folds, of_labels)
        if self.spec.evaluation.aggregate:
            check_evaluation(self.spec, data, of_labels[0])
        if (runs := len(seeds) * len(candidates) * len(candidates[0].settings) * folds) > _MOST_RUNS:
            raise ValueError(f"That is {runs:,} runs, and the limit is {_MOST_RUNS:,}. Use fewer --seeds or --trials.")
        spec, overlap = self._shared_spec(), data.plan().test_overlap()
        plan, digest = data.plan(), data_digest(data)
        has_copies = plan.originals is not None and (plan.originals != np.arange(len(plan.originals))).any()
        if has_copies or (plan.catalog.times is not None and plan.units is not None):
            digest += STRICT
        return Study(self.name, spec, digest, candidates, seeds, regions, folds, overlap, labelling)
