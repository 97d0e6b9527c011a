"""The logger of ``--config wandb``: it never prompts, and its failures never end a run."""

import os
import uuid
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_info, rank_zero_only

from lightning_tpauc._files import write_text
from lightning_tpauc._terminal import shell_command, shown
from lightning_tpauc._types import Options
from lightning_tpauc.callbacks._outputs import never_fatal
from lightning_tpauc.reporting._wandb import has_wandb_login
from lightning_tpauc.run._folder import is_first_process
from lightning_tpauc.run._spec import WandbOptions

_SECONDS_TO_FINISH = 120


class ForgivingWandbLogger(WandbLogger):
    """Warns where ``WandbLogger`` would raise."""

    def log_metrics(self, *args: Any, **kwargs: Any) -> None:
        with never_fatal("log to wandb"):
            super().log_metrics(*args, **kwargs)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        with never_fatal("log to wandb"):
            super().log_hyperparams(*args, **kwargs)

    @rank_zero_only
    def close(self, exit_code: int, *, advise: bool = True) -> None:
        """End the run, and say how to upload it if it stayed here."""
        with never_fatal("finish the wandb run"):
            run = self.experiment
            folder, offline = Path(run.dir).parent, run.offline
            try:
                run.finish(exit_code)
            except TimeoutError:
                print(f"wandb could not be reached. To upload the run: {_sync_command([folder])}")
            if offline and advise:  # a resumed run has a folder for each of its parts
                parts = sorted(folder.parent.glob(f"offline-run-*-{run.id}*"))  # wandb numbers those of one second
                print(f"wandb was offline. To upload the run, use `wandb login` and then: {_sync_command(parts)}")


def _sync_command(folders: list[Path]) -> str:
    return shell_command(["wandb", "sync", *map(shown, folders)])


def _run_id(folder: Path) -> str:
    """Return the id of the wandb run that a run's folder continues."""
    path = folder / "wandb" / "run-id.txt"
    if not path.is_file():
        write_text(path, uuid.uuid4().hex[:12])
    return path.read_text(encoding="utf-8").strip()


def _run_beside_open_one(mode: Any, settings: Options) -> Any:
    """Start a run if the user has one open, which Lightning's logger would take over and this one would finish."""
    import wandb

    if wandb.run is None:
        return None
    options: Options = {"id": uuid.uuid4().hex[:12]} | settings
    return wandb.init(dir=options.pop("save_dir"), mode=mode, reinit="create_new", **options)


def start_wandb(options: WandbOptions, folder: Path, job: str, name: str | None = None) -> ForgivingWandbLogger | None:
    """Start a run: online if there is a login and the service answers, else offline, else not at all."""
    settings: Options = {
        "project": options.project,
        "entity": options.entity,
        "group": options.group,
        "job_type": job,
    }
    settings |= {"name": name or folder.name, "save_dir": str(folder), "resume": None}
    if not is_first_process():
        return ForgivingWandbLogger(**settings)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # nothing is sent that was not asked for
    if options.offline:
        mode = "offline"
    else:
        mode = os.environ.get("WANDB_MODE", "online")
    with never_fatal("look for a wandb login"):
        if mode == "online":
            mode = "offline"
            if has_wandb_login():
                mode = "online"
            else:
                rank_zero_info("There is no wandb login, so the run is logged offline.")
    patience = float(os.environ.get("WANDB_FINISH_TIMEOUT", _SECONDS_TO_FINISH))  # by default it waits for ever
    settings["settings"] = {"finish_timeout": patience, "finish_timeout_raises": True}
    settings["settings"]["console"] = "off"  # warnings quote the ids and the cells of the data
    for attempt in dict.fromkeys([mode, "offline"]):
        with never_fatal(f"start wandb {attempt}"):
            if job == "fit" and "WANDB_RUN_ID" not in os.environ:  # which a sweep's agent sets
                settings |= {"id": _run_id(folder), "resume": "allow" if attempt == "online" else None}
            logger = ForgivingWandbLogger(mode=attempt, experiment=_run_beside_open_one(attempt, settings), **settings)
            if logger.experiment is not None:
                return logger
    return None
