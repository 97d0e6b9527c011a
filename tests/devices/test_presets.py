"""Every preset trains on the device, and its checkpoint scores there as on the CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_tpauc import Run
from tests.support.presets import PRESETS, tiny
from tests.support.program import run


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_on_the_device(preset, hardware):
    options = tiny(preset, "vit")
    inputs = next((name for name in ("t.csv", "scans") if Path(name).exists()), torch.rand(9, 1, 8, 8))
    with hardware.active():
        run("fit", *options, f"--trainer.accelerator={hardware.accelerator}", "--run_name=run", "--then_test=true")
        scores = Run.load("runs/run", hardware.device).predict(inputs).score
    assert scores.nunique() > 5
    np.testing.assert_allclose(scores, Run.load("runs/run").predict(inputs).score, atol=2e-3)
