"""Running the command line, here or in processes of its own, and reading what it leaves."""

import gc
import json
import multiprocessing
import os
import re
import runpy
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.strategies.launchers import subprocess_script
from lightning.pytorch.utilities import rank_zero_only

from lightning_tpauc.cli import main
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._commands import parse_command
from tests.support.pictures import leave_pictures_blank
from tests.support.ranks import FORK_SERVER

ROOT = Path(__file__).parents[2]
ON_CPU = ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"]
DIGITS = ["--config", "digits", *ON_CPU]
QUIET = {"trainer.accelerator": "cpu", "trainer.enable_progress_bar": False, "trainer.max_epochs": 4}
VISITS = {
    "data.source.label": "outcome",
    "data.source.id": "note",
    "data.source.group": "patient",
    "data.positive_classes": ["yes"],
}


def words(options):
    """Return the options of `train` as those of a command."""
    return [f"--{name}={json.dumps(value).strip(chr(34))}" for name, value in options.items()]


def spec_of(*arguments):
    return parse_command("fit", Arguments.of((), arguments)).spec


def run(*arguments):
    main(list(map(str, arguments)))


def _act_as_program(module, arguments, folder, environment, output):
    os.setsid()
    gc.freeze()  # or the collector would copy every page that the fork shares
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)
    if "BLANK_PICTURES" in environment:
        leave_pictures_blank(setattr)
    multiprocessing.set_start_method(environment.get("START_METHOD", "fork"), force=True)
    sys.argv, sys.path = [module, *arguments], [folder, *sys.path]
    devices = max(map(int, re.findall(r"--trainer\.devices[= ](\d+)", " ".join(arguments))), default=1)
    spares = [_SpareRank(module) for _ in range(0 if "REAL_LAUNCH" in environment else devices - 1)]
    if spares:
        waiting = iter(spares)
        subprocess_script.subprocess = SimpleNamespace(Popen=lambda command, env, cwd: next(waiting).launch(env))
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        for spare in spares:
            spare.dismiss()


class _SpareRank:
    """Stands in for a further rank's interpreter, which Lightning would start. It is forked before any work."""

    def __init__(self, module):
        orders, self._orders = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(target=self._serve, args=(module, orders))
        self._process.start()
        self.pid = self._process.pid

    def _serve(self, module, orders):
        self._orders.close()
        if environment := orders.recv():
            os.environ.update(environment)
            rank_zero_only.rank = int(environment["LOCAL_RANK"])  # as its import would have found
            runpy.run_module(module, run_name="__main__", alter_sys=True)

    def launch(self, environment):
        self._orders.send(environment)
        return self

    def dismiss(self):
        with suppress(OSError):
            self._orders.send(None)

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)


class _Forked:
    """Stands in for ``Popen``. It is forked from a process that has done the imports, which take seconds."""

    def __init__(self, module, arguments, environment):
        self._output, theirs = FORK_SERVER.Pipe(duplex=False)
        work = (module, arguments, str(Path.cwd()), environment, theirs)
        self._process = FORK_SERVER.Process(target=_act_as_program, args=work)
        self._process.start()
        self.pid = self._process.pid
        theirs.close()

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def communicate(self, timeout):
        chunks = []
        while not chunks or chunks[-1]:
            if not self._output.poll(timeout):
                raise subprocess.TimeoutExpired(b"".join(chunks).decode(), timeout)
            chunks.append(os.read(self._output.fileno(), 1 << 16))
        self._process.join()
        return b"".join(chunks).decode(), None


def start(*arguments, module="lightning_tpauc", fresh=False, **variables):
    """Start `python -m module`. Only a ``fresh`` interpreter reads its variables at import, and runs exit handlers."""
    environment, arguments = os.environ | {"PYTHONPATH": str(ROOT)} | variables, list(map(str, arguments))
    if not fresh:
        return _Forked(module, arguments, environment)
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.Popen(command, env=environment, start_new_session=True, **options)


def finish(process, status=0):
    """Wait until every process of the run has closed its output, and return that."""
    try:
        output = process.communicate(timeout=150)[0]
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


class Diverge(Callback):
    """Makes the gradient of the fourth step NaN."""

    def on_after_backward(self, trainer, pl_module):
        if trainer.global_step == 3:
            next(pl_module.parameters()).grad.fill_(torch.nan)


class AssertRanksAgree(Callback):
    """Fails the run if the ranks end with different weights."""

    def on_train_end(self, trainer, pl_module):
        weights = pl_module.all_gather(torch.cat([weight.flatten() for weight in pl_module.parameters()]))
        assert len(weights) > 1 and weights[0].equal(weights[1])


@contextmanager
def exits(status):
    """Expect exactly this exit status."""
    with pytest.raises(SystemExit) as stop:
        yield
    assert stop.value.code == status


def assert_compares_as_stored(*options):
    """A stored comparison keeps every result, trains nothing, and may gain a reference that it lacked."""

    def records():
        return {path.read_text() for path in Path("comparison/runs").glob("*.json")}

    before, stored = pd.read_csv("comparison/results.csv"), records()
    run("compare", *options, "--out=comparison")
    assert records() == stored
    after = pd.read_csv("comparison/results.csv")
    after = after[after.objective.isin(before.objective)].reset_index(drop=True)
    pd.testing.assert_frame_equal(after[list(before)], before, check_dtype=False)
