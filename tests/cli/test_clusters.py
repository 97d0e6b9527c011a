"""SLURM's variables and signals, runs that share a folder, and other people's machines."""

import io
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from lightning.pytorch import Callback

from lightning_tpauc.experiments._compare import requests_of
from tests.support.program import DIGITS, checkpoint, exits, finish, logged, only, run, start

pytestmark = pytest.mark.slow

RUN = [
    *DIGITS,
    "--trainer.max_epochs=2",
    "--trainer.logger=false",
    "--trainer.callbacks=tests.support.program.Interrupt",
]
JOB = {"SLURM_JOB_ID": "41", "SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_NODELIST": "localhost"}
JOB |= dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"), "0")


@pytest.fixture
def scontrol(tmp_path):
    """A stand-in for SLURM's program, which notes what it is asked."""
    Path("scontrol").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n')
    Path("scontrol").chmod(0o755)
    os.environ["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    return Path("asked")


def test_a_job_at_its_time_limit_is_requeued_and_goes_on_where_it_stopped(scontrol):
    arguments = [*RUN, "--data.num_workers=1"]
    run("fit", *arguments, "--run_name=whole")
    finish(start("fit", *arguments, INTERRUPT="SIGUSR1 12 all", **JOB), 143)
    folder = only("runs/digits-job-41-*")
    assert scontrol.read_text() == "requeue 41\n" and checkpoint(folder)["global_step"] == 13
    # A run that started afresh would meet this signal.
    os.environ.update(JOB, SLURM_RESTART_COUNT="1", INTERRUPT="SIGUSR1 3 one")
    run("fit", *arguments)
    torch.testing.assert_close(checkpoint(folder)["state_dict"], checkpoint("runs/whole")["state_dict"], rtol=0, atol=0)
    assert not list(Path().rglob("hpc_ckpt*"))


def test_a_cancelled_job_is_saved_and_not_requeued(scontrol):
    finish(start("fit", *RUN, INTERRUPT="SIGTERM 3 all", **JOB), 143)
    assert checkpoint(only("runs/*"))["global_step"] == 4 and not scontrol.exists()


def test_no_run_resumes_the_checkpoint_of_another():
    os.environ.update(JOB)
    short = [*DIGITS, "--trainer.max_epochs=1"]
    run("fit", *short)
    first = only("runs/*")
    shutil.copy(first / "checkpoints/last.ckpt", "runs/hpc_ckpt_1.ckpt")  # where Lightning's own handler leaves one
    os.environ["SLURM_RESTART_COUNT"] = "1"
    run("fit", *short, "--data.seed=1")  # the same job's next run
    (second,) = set(Path("runs").glob("digits-job-41-*")) - {first}
    assert logged(second).val_tpauc.count() == 1 and checkpoint(second)["global_step"] == 9
    for earlier in (first, second):  # the same settings, from two starting points
        run("fit", *short, "--data.seed=0", "--trainer.max_epochs=2", f"--ckpt_path={earlier}/checkpoints/best.ckpt")
    assert len(list(Path("runs").glob("*-job-41-*"))) == 4


def test_a_second_live_run_of_one_name_is_refused(capsys):
    arguments = [*RUN, "--trainer.max_epochs=1", "--run_name=run"]
    run("fit", *arguments, "--trainer.callbacks=tests.cli.test_clusters.StartsARival")
    assert "Another process is training in runs/run" in Path("rival.txt").read_text()
    with FileLock("runs/run/.lock", timeout=0), exits(2):
        run("fit", "--ckpt_path=runs/run/checkpoints/last.ckpt")
    assert "Another process" in capsys.readouterr().err


class StartsARival(Callback):
    def on_train_start(self, trainer, pl_module):
        Path("rival.txt").write_text(finish(start("fit", *RUN, "--run_name=run"), 2))


def test_workers_of_a_fork_server_obey_their_parent():
    """Python 3.14 starts them so."""
    finish(start(module="tests.cli.test_clusters", START_METHOD="forkserver"))


@pytest.mark.parametrize(
    ("options", "gpus"),
    [([], [0, 1, 2]), (["[2]"], [2]), (["0,2"], [0, 2]), (["2"], [0, 1]), (["1"], [0]), (["-1"], [0, 1, 2])],
)
def test_compare_keeps_to_its_gpus(options, gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    (cli,) = requests_of((), ["--config=digits", "--out=out", *(f"--trainer.devices={text}" for text in options)])
    assert cli.gpus() == gpus


def test_help_can_be_written_in_a_windows_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with exits(0):
        run("fit", "--model.objective.help=TPAUCLoss")
    assert rb"\u03c8" in sys.stdout.buffer.getvalue()


def test_help_and_printed_commands_suit_windows(monkeypatch, capsys):
    run("fit", *DIGITS, "--trainer.max_epochs=8", "--run_name=my run")
    assert shlex.split(capsys.readouterr().out.splitlines()[-2])[-1] == "runs/my run"
    monkeypatch.setattr("lightning_tpauc._terminal.sys", type("Windows", (), {"platform": "win32"}))
    run("fit", *DIGITS, "--trainer.max_epochs=8", "--run_name=my run")
    assert '--ckpt_path "runs/my run"' in capsys.readouterr().out
    with exits(0):
        run("compare", "--help")
    printed = capsys.readouterr().out
    assert '--data.positive_classes "[yes]"' in printed and '"patient(\\d+)"' in printed and "'[" not in printed
    assert "A table's column of labels" in printed


if __name__ == "__main__":
    from lightning_tpauc.data import Digits, LongTailDataModule

    batches = iter(LongTailDataModule(Digits(), [0], num_workers=1).train_dataloader())
    next(batches)
    (worker,) = batches._workers
    worker.terminate()
    worker.join(20)
    obeyed = not worker.is_alive()
    worker.kill()
    sys.exit(not obeyed)
