"""Running the command line, here or in processes of its own, and reading what it leaves."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import torch
from lightning.pytorch import Callback

from lightning_tpauc.cli import main

ROOT = Path(__file__).parents[2]
ON_CPU = ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"]
DIGITS = ["--config", "digits", *ON_CPU]


def run(*arguments):
    main(list(map(str, arguments)))


def start(*arguments, launcher=("-m", "lightning_tpauc")):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *launcher, *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, start_new_session=True, **options)


def finish(process, status=0):
    """Wait until every process of the run has closed its output, and return that."""
    try:
        output = process.communicate(timeout=300)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert process.returncode == status, output
    return output


def only(pattern):
    (path,) = Path().glob(pattern)
    return path


def logged(folder):
    return pd.concat(map(pd.read_csv, sorted(Path(folder).glob("logs/*/metrics.csv"))))


def checkpoint(folder, name="last"):
    return torch.load(Path(folder, "checkpoints", f"{name}.ckpt"), weights_only=True)


class Interrupt(Callback):
    """Signals the run in the middle of a step, as the environment variable INTERRUPT says: "SIGNAL STEP WHOM"."""

    def on_after_backward(self, trainer, pl_module):
        name, step, whom = os.environ.get("INTERRUPT", "none -1 nobody").split()
        if trainer.global_step == int(step) and trainer.global_rank == trainer.world_size - 1:
            (os.killpg if whom == "all" else os.kill)(
                os.getpgid(0) if whom == "all" else os.getpid(), getattr(signal, name)
            )


class SpoilLastEpoch(Callback):
    """Turns a linear model's scores round, so that its last validation is its worst."""

    def on_validation_start(self, trainer, pl_module):
        if trainer.current_epoch == trainer.max_epochs - 1:
            for parameter in pl_module.parameters():
                parameter.data.neg_()
