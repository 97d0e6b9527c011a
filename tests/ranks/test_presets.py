"""Every preset trains on two processes, and its checkpoint then scores in one."""

from pathlib import Path

import pytest
import torch

from lightning_tpauc import Run
from tests.support.presets import PRESETS, tiny
from tests.support.program import finish, start

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("preset", "family"), [*((name, "convnext") for name in PRESETS), ("finetune", "clip"), ("finetune", "siglip")]
)
def test_a_preset_on_two_processes(preset, family, accelerator):
    accelerator = accelerator if torch.cuda.device_count() > 1 else "cpu"
    options = [*tiny(preset, family), f"--trainer.accelerator={accelerator}", "--trainer.devices=2", "--run_name=run"]
    printed = finish(start("fit", *options, "--then_test=true"))
    inputs = next((name for name in ("t.csv", "scans") if Path(name).exists()), torch.rand(9, 1, 8, 8))
    assert printed.count("test_tpauc:") == 1 and Run.load("runs/run").predict(inputs).score.nunique() > 5
