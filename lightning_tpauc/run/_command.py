"""From a command's options to its Training, on LightningCLI."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import CSVLogger

from lightning_tpauc._slurm import slurm_job, was_requeued
from lightning_tpauc.callbacks import AtomicCheckpointIO, CollapseGuard, RiskCurves, TPAUCReport
from lightning_tpauc.data import LongTailDataModule
from lightning_tpauc.evaluation import evaluate
from lightning_tpauc.module import Evaluator, guarantee_of
from lightning_tpauc.run._config_cli import HELP, ConfigOnlyCLI
from lightning_tpauc.run._folder import checkpoint_in, claim, is_first_process, make_folder, run_of, timestamped
from lightning_tpauc.run._frames import TABLE_KEYS, Frames, save_frames
from lightning_tpauc.run._parser import CONFIG_OPTIONS, evaluation_options, option_values, precision_of
from lightning_tpauc.run._predictions import check_output
from lightning_tpauc.run._saved_config import SavedConfig
from lightning_tpauc.run._training import Training, as_list, unless_present
from lightning_tpauc.run._wandb import start_wandb

_STEPS_IN_A_LOG = 100  # between two states of the progress bar, where it cannot be redrawn
_NO_WEIGHTS = "There are no trained weights. Add --ckpt_path RUN/checkpoints/best.ckpt, as `fit` printed it."


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load a run's checkpoint onto the CPU, without running any code."""
    if "state_dict" not in (checkpoint := AtomicCheckpointIO().load_checkpoint(path)):
        raise ValueError(f"{path} holds bare weights. Give a file from a run's checkpoints folder.")
    return checkpoint


class _ProgressBar(TQDMProgressBar):
    def get_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(*args, **kwargs).items() if name != "v_num"}


class RunCLI(ConfigOnlyCLI):
    """The options of ``fit``, ``validate``, ``test`` and ``predict``, with the run's folder, loggers and callbacks."""

    def __init__(
        self,
        command: str,
        arguments: Sequence[str],
        frames: Frames | None = None,
        data: LongTailDataModule | None = None,
    ) -> None:
        """``data`` is the config's DataModule, if the caller has read it already."""
        self._frames = frames or {}
        super().__init__(command, arguments)
        self.datamodule = data or self.datamodule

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
        if checkpoint and self.command != "fit" and Path(checkpoint).is_dir():
            self.arguments = [*self.arguments, f"--ckpt_path={(checkpoint := str(checkpoint_in(Path(checkpoint))))}"]
        if checkpoint and not Path(checkpoint).is_file():
            raise FileNotFoundError(
                f"There is no checkpoint at {checkpoint}. Give a path such as RUN/checkpoints/best.ckpt."
            )
        if checkpoint and (run := run_of(checkpoint)):
            self.arguments = ["--config", str(run / "config.yaml"), *self.arguments]
        elif not option_values(self.arguments, *CONFIG_OPTIONS) and not {*HELP, "--data.source"} & set(self.arguments):
            if checkpoint:
                read_checkpoint(checkpoint)
                raise ValueError(f"{checkpoint} is not in its run's folder. Add --config with that run's config.yaml.")
            if self.command != "fit" and not any(word.endswith(".help") for word in self.arguments):
                raise ValueError(_NO_WEIGHTS)
        super().parse_arguments(parser, args)
        if any(kind in str(self.config.trainer.strategy) for kind in ("spawn", "fork", "notebook")):
            raise ValueError("Spawned processes cannot hand their results back. Use --trainer.strategy ddp.")
        if self.command != "fit" and not Path(self.config.ckpt_path or "").is_file():
            raise ValueError(_NO_WEIGHTS)
        self.arguments = save_frames(self._frames, self.config, self.arguments)
        if self.command != "fit":
            self._forget_files_of_training()
        self.saved_config = SavedConfig(parser, self.config)

    def _forget_files_of_training(self) -> None:
        """A new table stands alone, without the files that held the run's own validation and test splits."""
        path, *others = TABLE_KEYS
        if any(map(self.config.get, others)) and (run := run_of(self.config.ckpt_path)):
            trained = yaml.safe_load((run / "config.yaml").read_bytes())["data"]["source"]["init_args"]
            if str(Path(self.config[path]).expanduser().absolute()) != trained["path"]:
                for key in others:
                    self.config[key] = (
                        None if self.config[key] == trained.get(key.rpartition(".")[2]) else self.config[key]
                    )

    @cached_property
    def folds(self) -> int:
        """The folds that ``fit`` is to train, once they are known to be possible, or else 0."""
        config, data = self.config, self.datamodule
        if config.data.fold is not None or (config.folds in (None, 1) and getattr(data.source, "fold", None) is None):
            return 0
        if config.ckpt_path or config.trainer.enable_checkpointing is False:
            raise ValueError(
                "Folds keep a checkpoint each, so they take neither --ckpt_path nor `enable_checkpointing: false`. "
                "To resume them, give the same --run_name again."
            )
        data.prepare_data()
        # A column of folds outranks a preset's number of them.
        has_column = getattr(data.source, "fold", None) is not None and not option_values(self.arguments, "--folds")
        return data.checked_folds(None if has_column else config.folds, self.model.tpauc_state.region)

    def open_folder(self, cleanup: ExitStack) -> Path:
        """Find or create the run's folder. Only the first process writes there, and it tells the others."""
        folder = self._folder()
        if self.command == "fit" and is_first_process():
            cleanup.callback(claim(folder).release)
            self.saved_config.keep_in(folder)
        return folder

    def _folder(self) -> Path:
        config, fits = self.config, self.command == "fit"
        root = Path(config.trainer.default_root_dir or "runs").expanduser().absolute()
        earlier = run_of(config.ckpt_path or "")
        stem = Path(next(iter(option_values(self.arguments, *CONFIG_OPTIONS)), "run")).stem
        stem = "run" if stem == "config" else stem
        # A requeued job has its old id, and one job may hold several runs.
        job_name = f"{stem}-job-{slurm_job()}-{self.saved_config.digest}" if fits and slurm_job() else None
        if fits and config.run_name:
            return self._continued(root, config.run_name)
        resumes = fits and Path(config.ckpt_path or "").name == "last.ckpt"
        if resumes and earlier and not self.saved_config.changed_measures(earlier):
            return earlier
        if job_name and was_requeued():
            if (root / f"{job_name}-2").exists():
                raise ValueError(f"This job has started {job_name} twice. Tell the two apart with --run_name.")
            return self._continued(root, job_name)
        if not is_first_process():
            return root / ".unused"
        self._find_mistakes_early()
        name = job_name or timestamped(stem)
        return make_folder(root, name if fits else f"{earlier.name if earlier else name}-{self.command}", reuse=False)

    def _continued(self, root: Path, name: str) -> Path:
        """Resume from a folder's last checkpoint, if it has one."""
        folder = root / name
        if any(folder.glob("**/checkpoints/last.ckpt")) and (changed := self.saved_config.changed_measures(folder)):
            raise ValueError(f"The run {folder} exists with another {changed[0]}. Choose another --run_name.")
        if (last := folder / "checkpoints" / "last.ckpt").is_file() and (was_requeued() or not self.config.ckpt_path):
            self.config.ckpt_path = str(last)
        return make_folder(root, name, reuse=True) if is_first_process() else folder

    def _find_mistakes_early(self) -> None:
        """Before a folder is made for the run, and before other processes start."""
        deploy = evaluation_options(self.config).deploy
        if self.config.ckpt_path:
            guarantee_of(read_checkpoint(self.config.ckpt_path), None if self.command == "fit" else deploy)
        if self.config.get("out"):
            check_output(Path(self.config.out))
        self.datamodule.prepare_data()
        if self.command != "predict":
            self._check_evaluation()
        if self.config.get("then_test"):
            self.datamodule.check_splits(self.model.tpauc_state.region, "test")
        if self.command == "fit" and not self.folds:
            self.datamodule.check_splits(self.model.tpauc_state.region, "fit")

    def _check_evaluation(self) -> None:
        options, data = evaluation_options(self.config), self.datamodule
        if options.by is None and options.aggregate is None:
            return
        plan, region = data.plan(), self.model.tpauc_state.region
        rows, groups = np.concatenate(list(plan.splits.values())), plan.catalog.groups
        if options.aggregate and groups is None:
            raise ValueError(
                "--aggregate joins each group's rows. Name them with --data.source.group or group_pattern."
            )
        by = None if options.by is None else data.source.subgroups(options.by)[rows]
        names: dict[str, Any] = {"by": by, "groups": None if groups is None else groups[rows]}
        evaluate(np.zeros(len(rows)), plan.target(rows), **names | vars(region) | options.for_evaluate())

    def _watchers(self, folder: Path) -> list[Callback]:
        config, self.evaluator = self.config, Evaluator(options=evaluation_options(self.config))
        shown = [self.evaluator, TPAUCReport(folder / "report.html", log_checkpoint=config.wandb.log_checkpoint)]
        if self.command != "fit":
            return [] if self.command == "predict" else shown
        guard = [] if config.on_collapse == "ignore" else [CollapseGuard(stop=config.on_collapse == "stop")]
        has_risks = any(isinstance(each, RiskCurves) for each in as_list(self.config_init.trainer.callbacks))
        return [self.saved_config, *shown, *([] if has_risks else [RiskCurves()]), *guard]

    def training(self, cleanup: ExitStack) -> Training:
        """Build the Trainer. ``cleanup`` releases the folder and ends the wandb run."""
        folder, config = self.open_folder(cleanup), self.config_init
        options = config.trainer.as_dict() | {"precision": precision_of(self.config)}
        loggers = ([] if options["logger"] is False else [CSVLogger(folder, name="logs")]) + as_list(options["logger"])
        if (
            config.wandb.project
            and self.command != "predict"
            and (wandb := start_wandb(config.wandb, folder, self.command))
        ):
            loggers.append(wandb)
            cleanup.push(lambda error, *_: wandb.close(int(error is not None)))
        options["logger"] = loggers or False
        if options["enable_progress_bar"] is not False:
            bar = _ProgressBar(1 if sys.stdout.isatty() else _STEPS_IN_A_LOG)
            options["callbacks"] = unless_present(as_list(options["callbacks"]), ProgressBar, bar)
        saves = self.command == "fit" and options["enable_checkpointing"] is not False
        saving = config.checkpoint if saves else None
        return Training(
            self.model, self.datamodule, options, folder, self.config.ckpt_path, self._watchers(folder), saving
        )
