"""The logger of ``--config wandb``: it never prompts, and its failures never end a run."""

import os
import shlex
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_info, rank_zero_only

from lightning_tpauc.callbacks._outputs import never_fatal
from lightning_tpauc.cli._parser import WandbOptions
from lightning_tpauc.reporting._login import has_wandb_login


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
            run.finish(exit_code)
            if offline and advise:
                print(f"wandb was offline. To upload the run: wandb login && wandb sync {shlex.quote(str(folder))}")


def start_wandb(options: WandbOptions, folder: Path, job: str, name: str | None = None) -> ForgivingWandbLogger | None:
    """Start a run: online if there is a login and the service answers, else offline, else not at all."""
    settings = {"project": options.project, "entity": options.entity, "group": options.group, "job_type": job}
    settings |= {"name": name or folder.name, "save_dir": str(folder), "resume": None}
    if rank_zero_only.rank != 0:  # type: ignore[attr-defined]
        return ForgivingWandbLogger(**settings)  # type: ignore[arg-type]
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # nothing is sent that was not asked for
    mode = "offline" if options.offline else os.environ.get("WANDB_MODE", "online")
    with never_fatal("look for a wandb login"):
        if mode == "online":
            mode = "offline"
            if has_wandb_login():
                mode = "online"
            else:
                rank_zero_info("There is no wandb login, so the run is logged offline.")
    for attempt in dict.fromkeys([mode, "offline"]):
        with never_fatal(f"start wandb {attempt}"):
            logger = ForgivingWandbLogger(mode=attempt, **settings)  # type: ignore[arg-type]
            if logger.experiment is not None:
                return logger
    return None
