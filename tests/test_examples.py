"""The examples run and show what they claim."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support.program import ROOT, spec_of
from tests.support.wandb_file import read_run

pytestmark = pytest.mark.slow


def example(name, capsys, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["metric_in_lightning.py", "mixin_in_lightning.py"])
def test_lightning_examples_learn(name, capsys, monkeypatch):
    assert float(example(name, capsys, monkeypatch).split()[-1]) > 0.3


def test_the_fabric_loop_learns_and_resumes_where_it_was(capsys, monkeypatch):
    whole = example("fabric_loop.py", capsys, monkeypatch, "--epochs=3", "--checkpoint=whole.ckpt")
    for epochs in (2, 3):
        example("fabric_loop.py", capsys, monkeypatch, f"--epochs={epochs}", "--checkpoint=parts.ckpt")
    assert float(whole.split()[-1]) > 0.3
    for part in ("model", "objective"):
        torch.testing.assert_close(torch.load("parts.ckpt")[part], torch.load("whole.ckpt")[part], rtol=0, atol=0)


def test_the_text_classifier_learns_and_saves_its_warm_up(capsys, monkeypatch):
    from safetensors.torch import load_file
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "prize", "lunch", "today", "now"]
    BertTokenizer({word: place for place, word in enumerate(words)}).save_pretrained("tiny")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained("tiny")
    rows = [
        f"{'prize' if row % 4 == 0 else 'lunch'} {words[7 + row % 3 % 2]},{int(row % 4 == 0)}" for row in range(400)
    ]
    Path("messages.csv").write_text("\n".join(["text,label", *rows]))
    printed = example(
        "hugging_face_text.py", capsys, monkeypatch, "messages.csv", "--model=tiny", "--learning_rate=0.02"
    )
    assert float(printed.split()[-1]) == 1
    assert load_file("text-run/checkpoint-30/model.safetensors")["objective.counter._extra_state"] == 30


def test_the_picture_of_the_region(capsys, monkeypatch):
    example("region_picture.py", capsys, monkeypatch, "drawn.png")
    assert Path("drawn.png").stat().st_size > 5000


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
    trainer = spec_of(*words[words.index("fit") + 1 :]).trainer.options
    assert (trainer["num_nodes"], int(trainer["devices"]), trainer["sync_batchnorm"]) == (2, 4, True)


def test_the_project_of_patients_goes_from_two_processes_to_a_certified_export():
    shutil.copytree(ROOT / "examples" / "patients", ".", dirs_exist_ok=True)

    def printed(*words):
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    printed("project.py", "fit", "--config=config.yaml")
    summary, page = read_run("wandb").summary, Path("run/report.html").read_text()
    assert summary["val/tpauc"] == summary["val/tpauc/dataloader_idx_0"] > summary["val/tpauc/dataloader_idx_1"]
    assert summary["val/deployed_tpr"] > summary["val/deployed_tpr/dataloader_idx_1"]
    assert summary["certificate"].startswith("Chosen") and "loader external" in page and "50 positives" in page
    best = "run/checkpoints/best.ckpt"
    tested = printed("project.py", "test", "--config=config.yaml", f"--ckpt_path={best}")
    assert "100 positives and 300 negatives" in tested and "Chosen on the validation groups" in tested
    assert Path("run/report.html").read_text() == page and Path("run/report-test.html").is_file()
    verdict = printed("release.py", best)
    assert verdict.startswith("Certified") and "your word" not in verdict
    exported = json.loads(Path("screen.json").read_text())
    assert exported["certified"] and exported["aggregate"] == "mean"
