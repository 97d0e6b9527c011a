"""Everything that decides a run. config.yaml is its written form."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import Callback
from lightning.pytorch.accelerators import CPUAccelerator, CUDAAccelerator, MPSAccelerator

from lightning_tpauc._types import Options
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.evaluation._evaluate import EvaluationOptions
from lightning_tpauc.models._fitted import NETWORK, MemberName
from lightning_tpauc.module._classifier import TPAUCClassifier
from lightning_tpauc.run._arguments import CONFIG_FORMAT
from lightning_tpauc.run._parts import Part

OnCollapse = Literal["warn", "stop", "ignore"]
CudaPrecision = Literal["bf16-mixed", "16-mixed"]

OURS = {"model": TPAUCClassifier, "data": LongTailDataModule}
GIVEN_IN_PYTHON = "<given in Python>"  # the class path of data that a config cannot describe
TABLE_FILES = ("path", "val_path", "test_path")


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


def class_path_of(kind: object) -> str:
    """Return the name by which a class or a function would be imported."""
    named = kind if hasattr(kind, "__qualname__") else type(kind)
    return f"{named.__module__}.{named.__qualname__}"


def files_among(source: Options) -> list[str]:
    """Return the options of a source that can name a file: first ``path``, and then those that go with it."""
    return [*TABLE_FILES, *(name for name in ("label", "group") if str(source.get(name)).endswith(".npy"))]


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


@dataclass(frozen=True)
class RunSpec:
    """A config, parsed. ``train`` takes one, and a fold or a run of ``compare`` is the same with a few changes.

    The attributes up to ``members`` are the config's keys. The others are for this one call, and are not saved.

    Attributes:
        asks_for_folds: Whether ``folds`` was given outright, and not by a file. A column of folds outranks a file.
        jobs: How many independent jobs run at a time, if the user has said so.
        scheduler: The address of a Dask scheduler for those.
        start: The checkpoint to start from.
        name: What a new folder is called, before its date.
        output: A "run" stands by itself, a "fold" is a part of one, and a "trial" writes only what it resumes from.
        draws: Whether it draws pictures and a page.
        watchers: Callbacks that no config names.
        doubts: Gains each warning that the run raises.
    """

    trainer: Part
    model: Part
    data: Part
    seed_everything: int | None = 0
    checkpoint: CheckpointOptions = field(default_factory=CheckpointOptions)
    wandb: WandbOptions = field(default_factory=WandbOptions)
    on_collapse: OnCollapse = "warn"
    cuda_precision: CudaPrecision | None = None
    hardest: int = 0
    evaluation: EvaluationOptions = EvaluationOptions()
    folds: int | None = None
    members: tuple[MemberName, ...] = (NETWORK,)

    asks_for_folds: bool = False
    jobs: int | None = None
    scheduler: str | None = None
    start: str | None = None
    run_name: str | None = None
    name: str = "run"
    then_test: bool = False
    output: Literal["run", "fold", "trial"] = "run"
    draws: bool = True
    watchers: tuple[Callback, ...] = ()
    doubts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.members or len(set(self.members)) < len(self.members):
            raise ValueError(f"`members` names each kind once, as in [trees, forest]; got {list(self.members)}.")
        if self.jobs is not None and self.jobs < 1:
            raise ValueError(f"--jobs must be at least 1, got {self.jobs}.")

    @property
    def shows_progress(self) -> bool:
        """Whether the user wants to see it."""
        return self.trainer.options["enable_progress_bar"] is not False

    @property
    def is_blend(self) -> bool:
        """Whether it has any other member than the network."""
        return self.members != (NETWORK,)

    @property
    def root(self) -> Path:
        """The folder in which runs get theirs."""
        return Path(_absolute(self.trainer.options.get("default_root_dir") or "runs"))

    @property
    def source_options(self) -> Options:
        """Those of the source, if the data is this package's DataModule."""
        source = self.data.options.get("source")
        if isinstance(source, dict):
            return source.get("init_args", {})
        return {}

    @property
    def uses_cuda(self) -> bool:
        """Whether it will train on this machine's CUDA devices."""
        return self.trainer.options["accelerator"] in ("auto", "gpu", "cuda") and torch.cuda.is_available()

    @property
    def devices(self) -> list[torch.device]:
        """Those of this machine that the Trainer would take."""
        options = self.trainer.options
        uses_mps = options["accelerator"] in ("auto", "gpu", "mps") and MPSAccelerator.is_available()
        kind: Any = CUDAAccelerator if self.uses_cuda else MPSAccelerator if uses_mps else CPUAccelerator
        if options["devices"] == "auto":
            wanted = kind.auto_device_count()
        else:
            wanted = options["devices"]
        return kind.get_parallel_devices(kind.parse_devices(wanted))

    @property
    def spans_processes(self) -> bool:
        """Whether its Trainer starts or joins other processes."""
        options = self.trainer.options
        return len(self.devices) > 1 or options["num_nodes"] > 1 or options["strategy"] != "auto"

    def on_one_device(self) -> "RunSpec":
        """Return the spec for work that must not start other processes."""
        devices = self.trainer.options["devices"]
        alone = {"devices": devices[:1] if isinstance(devices, list) else 1, "strategy": "auto", "num_nodes": 1}
        return replace(self, trainer=self.trainer.with_options(**alone))

    @property
    def precision(self) -> Any:
        """The Trainer's precision on this machine."""
        wanted = self.cuda_precision
        usable = self.uses_cuda and (wanted != "bf16-mixed" or torch.cuda.is_bf16_supported(False))
        return self.trainer.options["precision"] or (wanted if usable else None)

    def _section(self, key: str, part: Part) -> Options:
        options = copy.deepcopy(part.options)
        if part.is_from_python:
            return {"class_path": GIVEN_IN_PYTHON, "init_args": options}
        if part.kind is OURS[key]:
            return options
        return {"class_path": class_path_of(part.kind), "init_args": options}

    def settings(self) -> Options:
        """Return the config in plain types, with paths that hold in any folder."""
        trainer, data = dict(self.trainer.options), self._section("data", self.data)
        if trainer.get("default_root_dir"):
            trainer["default_root_dir"] = str(self.root)
        source = data.get("source", {}).get("init_args", {})
        for name in ("root", *files_among(source)):
            if isinstance(source.get(name), str):
                source[name] = _absolute(source[name])
        return {
            "seed_everything": False if self.seed_everything is None else self.seed_everything,
            "trainer": trainer,
            "model": self._section("model", self.model),
            "data": data,
            "checkpoint": asdict(self.checkpoint),
            "wandb": asdict(self.wandb),
            "on_collapse": self.on_collapse,
            "cuda_precision": self.cuda_precision,
            "hardest": self.hardest,
            **asdict(self.evaluation),
            "folds": self.folds,
            "members": list(self.members),
            "config_format": CONFIG_FORMAT,
        }
