"""The examples run and show what they claim."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from lightning_tpauc.cli._lightning import _RunCLI
from tests.support.program import ROOT


def example(name, capsys, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["metric_in_lightning.py", "mixin_in_lightning.py"])
def test_lightning_examples_learn(name, capsys, monkeypatch):
    assert float(example(name, capsys, monkeypatch).split()[-1]) > 0.3


def test_the_slides_figures(capsys, monkeypatch):
    printed = example("slides_figures.py", capsys, monkeypatch)
    assert len(list(Path("figures").glob("*.png"))) == 5
    assert "(concave): condition 50/50, bound 50/50" in printed and "(convex): condition 0/50, bound 0/50" in printed
    spread, gap = map(float, re.findall(r"slope of the \w+: (\S+)", printed))
    assert spread == pytest.approx(-0.5, abs=0.05) and gap < -0.45
    a, b = ([float(value) for value in pair] for pair in re.findall(r"OPAUC (\S+), TPAUC (\S+)", printed))
    assert a[0] < b[0] - 0.05 and a[1] > b[1] + 0.05


@pytest.mark.parametrize(
    ("script", "launcher"), [("torchrun.sh 2 0 first 4 data", "torchrun"), ("slurm.sh data", "srun")]
)
def test_the_cli_accepts_what_the_launch_scripts_pass(script, launcher, tmp_path, monkeypatch):
    Path(launcher).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    Path(launcher).chmod(0o755)
    slurm = {"SLURM_JOB_NUM_NODES": "2", "SLURM_NTASKS_PER_NODE": "4", "SLURM_JOB_ID": "7"}
    environment = os.environ | slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    words = subprocess.check_output(
        ["bash", *f"{script}".split()], env=environment, cwd=ROOT / "examples", text=True
    ).split()
    monkeypatch.setattr(_RunCLI, "instantiate_trainer", lambda self: None)  # there are no GPUs to give it
    trainer = _RunCLI("fit", words[words.index("fit") + 1 :]).config.trainer
    assert (trainer.num_nodes, int(trainer.devices), trainer.sync_batchnorm) == (2, 4, True)
