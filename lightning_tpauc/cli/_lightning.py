"""``fit``, ``validate``, ``test`` and ``predict``, on LightningCLI."""

import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import CheckpointIO, LayerSync
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._noise import hide_noise
from lightning_tpauc.callbacks import (
    AtomicCheckpointIO,
    BestCheckpoint,
    CollapseGuard,
    ResumableCheckpoint,
    RiskCurves,
    SafeSyncBatchNorm,
    TPAUCReport,
)
from lightning_tpauc.callbacks._predictions import PredictionWriter, check_output
from lightning_tpauc.callbacks._slurm import slurm_job, was_requeued
from lightning_tpauc.callbacks._trainer_lists import as_list, unless_present
from lightning_tpauc.cli import _results
from lightning_tpauc.cli._config_cli import HELP, ConfigOnlyCLI
from lightning_tpauc.cli._parser import CONFIG_OPTIONS, option_values, precision_of
from lightning_tpauc.cli._run_folder import claim, command_line, is_first_process, make_folder, run_of, timestamped
from lightning_tpauc.cli._saved_config import SavedConfig
from lightning_tpauc.cli._wandb import ForgivingWandbLogger, start_wandb

_STEPS_IN_A_LOG = 100  # between two states of the progress bar, where it cannot be redrawn
_NO_WEIGHTS = "There are no trained weights. Add --ckpt_path RUN/checkpoints/best.ckpt, as `fit` printed it."


def _check_checkpoint(path: str) -> None:
    if "state_dict" not in AtomicCheckpointIO().load_checkpoint(path):
        raise ValueError(f"{path} holds bare weights. Give a file from a run's checkpoints folder.")


def _requeue_signal(given: SLURMEnvironment | None) -> int | None:
    if given is None:
        return getattr(signal, "SIGUSR1", None)
    return given.requeue_signal if given.auto_requeue else None


class _RunCLI(ConfigOnlyCLI):
    """Adds the Trainer, with its run's folder, loggers and callbacks."""

    def __init__(self, command: str, arguments: Sequence[str], cleanup: ExitStack | None = None) -> None:
        self.cleanup = cleanup or ExitStack()
        super().__init__(command, arguments)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        purpose = "to resume from" if self.command == "fit" else "to load, such as RUN/checkpoints/best.ckpt"
        parser.add_argument("--ckpt_path", type=str | None, help=f"The checkpoint {purpose}.")
        if self.command == "fit":
            parser.add_argument(
                "--run_name",
                type=str | None,
                help="A fixed name for the run's folder. If that run was interrupted, the same command resumes it.",
            )
            parser.add_argument("--then_test", type=bool, default=False, help="Test the best checkpoint at the end.")
        if self.command == "predict":
            parser.add_argument("--out", type=str | None, help="The CSV file. By default it is in the run's folder.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        checkpoint = next(reversed(option_values(self.arguments, "--ckpt_path")), None)
        if checkpoint and not Path(checkpoint).is_file():
            raise FileNotFoundError(
                f"There is no checkpoint at {checkpoint}. Give a path such as RUN/checkpoints/best.ckpt."
            )
        if checkpoint and (run := run_of(checkpoint)):
            self.arguments = ["--config", str(run / "config.yaml"), *self.arguments]
        elif not option_values(self.arguments, *CONFIG_OPTIONS) and not {*HELP, "--data.source"} & set(self.arguments):
            if checkpoint:
                _check_checkpoint(checkpoint)
                raise ValueError(f"{checkpoint} is not in its run's folder. Add --config with that run's config.yaml.")
            if self.command != "fit" and not any(word.endswith(".help") for word in self.arguments):
                raise ValueError(_NO_WEIGHTS)
        super().parse_arguments(parser, args)
        if any(kind in str(self.config.trainer.strategy) for kind in ("spawn", "fork", "notebook")):
            raise ValueError("Spawned processes cannot hand their results back. Use --trainer.strategy ddp.")
        if self.command != "fit" and not Path(self.config.ckpt_path or "").is_file():
            raise ValueError(_NO_WEIGHTS)

    def _open_folder(self) -> Path:
        """Find or create the run's folder. Only the first process writes there, and it tells the others."""
        config, fits = self.config, self.command == "fit"
        root = Path(config.trainer.default_root_dir or "runs").expanduser().absolute()
        earlier = run_of(config.ckpt_path or "")
        stem = Path(next(iter(option_values(self.arguments, *CONFIG_OPTIONS)), "run")).stem
        stem = "run" if stem == "config" else stem
        # A requeued job has its old id, and one job may hold several runs.
        job_name = f"{stem}-job-{slurm_job()}-{self.saved_config.digest}" if fits and slurm_job() else None
        if fits and config.run_name:
            return self._continued(make_folder(root, config.run_name, reuse=True))
        resumes = fits and Path(config.ckpt_path or "").name == "last.ckpt"
        if resumes and earlier and not self.saved_config.changed_measures(earlier):
            return earlier
        if job_name and was_requeued():
            if (root / f"{job_name}-2").exists():
                raise ValueError(f"This job has started {job_name} twice. Tell the two apart with --run_name.")
            return self._continued(make_folder(root, job_name, reuse=True))
        if not is_first_process():
            return root / ".unused"
        self._find_mistakes_early()
        name = job_name or timestamped(stem)
        return make_folder(root, name if fits else f"{earlier.name if earlier else name}-{self.command}", reuse=False)

    def _continued(self, folder: Path) -> Path:
        """Resume from a folder's last checkpoint, if it has one."""
        if (last := folder / "checkpoints" / "last.ckpt").is_file():
            if changed := self.saved_config.changed_measures(folder):
                raise ValueError(f"The run {folder} exists with another {changed[0]}. Choose another --run_name.")
            if was_requeued() or not self.config.ckpt_path:
                self.config.ckpt_path = str(last)
        return folder

    def _find_mistakes_early(self) -> None:
        """Before a folder is made for the run, and before other processes start."""
        if self.config.ckpt_path:
            _check_checkpoint(self.config.ckpt_path)
        if self.config.get("out"):
            check_output(Path(self.config.out))
        self.datamodule.prepare_data()
        if self.command == "fit":
            self.datamodule._refuse_small_splits(self.model._tpauc_region, ["val", "test"])

    def _own_callbacks(self, plugins: list[Any]) -> list[Callback]:
        config, checkpoints = self.config_init, self.folder / "checkpoints"
        if self.command == "predict":
            self.predictions = PredictionWriter(Path(config.out or self.folder / "predictions.csv").absolute())
            return [self.predictions]
        self.report = TPAUCReport(self.folder / "report.html", log_checkpoint=config.wandb.log_checkpoint)
        if self.command != "fit":
            return [self.report]
        self.best = BestCheckpoint(checkpoints, config.checkpoint.monitor, config.checkpoint.mode)
        slurm = next((plugin for plugin in plugins if isinstance(plugin, SLURMEnvironment)), None)
        last = ResumableCheckpoint(
            checkpoints,
            every_minutes=config.checkpoint.every_minutes,
            every_steps=config.checkpoint.every_steps,
            requeue_signal=_requeue_signal(slurm),
        )
        guard = [] if config.on_collapse == "ignore" else [CollapseGuard(stop=config.on_collapse == "stop")]
        saving = [] if config.trainer.enable_checkpointing is False else [self.best, last]
        return [self.saved_config, self.report, RiskCurves(), *guard, *saving]

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self.saved_config = SavedConfig(self.parser, self.config)
        self.folder = self._open_folder()
        if self.command == "fit" and is_first_process():
            self.cleanup.callback(claim(self.folder).release)
        # Under SLURM, Lightning resumes from any checkpoint of its own that lies in this folder, whoever wrote it.
        options = self.config_init.trainer.as_dict() | {"default_root_dir": self.folder}
        loggers, callbacks, plugins = (as_list(options.pop(name)) for name in ("logger", "callbacks", "plugins"))
        if self.config.trainer.logger is not False:
            loggers.insert(0, CSVLogger(self.folder, name="logs"))
        if self.config.wandb.project and self.command != "predict":
            loggers += as_list(start_wandb(self.config_init.wandb, self.folder, self.command))
        if options["enable_progress_bar"] is not False:
            callbacks = unless_present(
                callbacks, ProgressBar, _ProgressBar(1 if sys.stdout.isatty() else _STEPS_IN_A_LOG)
            )
        plugins = unless_present(plugins, CheckpointIO, AtomicCheckpointIO())
        if options["sync_batchnorm"]:
            plugins = unless_present(plugins, LayerSync, SafeSyncBatchNorm())
        if self.command != "fit":
            options["enable_checkpointing"] = False
        options["precision"] = precision_of(self.config)
        callbacks = self._own_callbacks(plugins) + callbacks
        return Trainer(**options, logger=loggers or False, callbacks=callbacks, plugins=plugins)


class _ProgressBar(TQDMProgressBar):
    def get_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(*args, **kwargs).items() if name != "v_num"}


def _fit(cli: _RunCLI, common: dict[str, Any]) -> None:
    if cli.trainer.is_global_zero:
        cli.saved_config.keep_in(cli.folder)
    try:
        cli.trainer.fit(**common)
    except SystemExit:
        if cli.trainer.is_global_zero and (cli.folder / "checkpoints" / "last.ckpt").is_file():
            print(f"Resume with:\n  {command_line('fit', cli.folder, 'last.ckpt')}")
        raise
    if cli.saved_config.unused:
        rank_zero_warn("The run had already ended, so the new settings were not used. Raise --trainer.max_epochs.")
    if cli.config.then_test and cli.best.best_model_path:
        cli.trainer.test(cli.model, datamodule=cli.datamodule, ckpt_path=cli.best.best_model_path, verbose=False)
    _results.print_fit(cli.folder, cli.best, cli.report)


def run(command: str, arguments: Sequence[str]) -> None:
    """Run one of the Trainer's four methods."""
    hide_noise()
    with ExitStack() as cleanup:
        _carry_out(command, _RunCLI(command, arguments, cleanup))


def _carry_out(command: str, cli: _RunCLI) -> None:
    common = {"model": cli.model, "datamodule": cli.datamodule, "ckpt_path": cli.config.ckpt_path, "weights_only": True}
    status = 1
    try:
        if command == "fit":
            _fit(cli, common)
        elif command == "predict":
            cli.trainer.predict(**common, return_predictions=False)
            _results.print_predictions(cli.folder, cli.predictions, cli.config.ckpt_path)
        else:
            getattr(cli.trainer, command)(**common, verbose=False)
            _results.print_evaluation(cli.report, "test" if command == "test" else "val")
        status = 0
    finally:
        for logger in cli.trainer.loggers:
            if isinstance(logger, ForgivingWandbLogger):
                logger.close(status)
