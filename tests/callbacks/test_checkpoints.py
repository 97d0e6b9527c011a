import os
import resource
import signal
from pathlib import Path

import pytest
import torch

from lightning_tpauc.callbacks import AtomicCheckpointIO
from tests.support.program import DIGITS, checkpoint, run

IO = AtomicCheckpointIO()


class Runs:
    """Calls a function when it is pickled, and another when it is unpickled."""

    def __init__(self, when_saved):
        self.when_saved = when_saved

    def __reduce__(self):
        self.when_saved()
        return os.mkdir, ("ran",)


def test_a_full_disk_keeps_the_previous_checkpoint():
    IO.save_checkpoint({"state_dict": 1}, "saves/last.ckpt")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="is intact"):
            IO.save_checkpoint({"state_dict": torch.zeros(1 << 20)}, "saves/last.ckpt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert IO.load_checkpoint("saves/last.ckpt") == {"state_dict": 1}
    assert [path.name for path in Path("saves").iterdir()] == ["last.ckpt"]


def test_a_kill_while_saving_keeps_the_previous_checkpoint():
    IO.save_checkpoint({"state_dict": 1}, "last.ckpt")
    if (child := os.fork()) == 0:
        try:
            IO.save_checkpoint({"state_dict": Runs(lambda: os.kill(os.getpid(), signal.SIGKILL))}, "last.ckpt")
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert IO.load_checkpoint("last.ckpt") == {"state_dict": 1}


def test_loading_runs_no_code():
    torch.save({"state_dict": Runs(lambda: None)}, "foreign.ckpt")
    with pytest.raises(ValueError, match="plain tensors"):
        IO.load_checkpoint("foreign.ckpt", weights_only=False)
    assert not Path("ran").exists()


def test_a_moved_run_resumes_and_keeps_its_best_checkpoint():
    options = [*DIGITS, "--checkpoint.mode=min", "--model.warmup_epochs=0", "--model.schedule=constant"]
    run("fit", *options, "--trainer.max_epochs=2", "--run_name=run")
    best = checkpoint("runs/run", "best")["epoch"]
    Path("runs/run").rename("moved")
    run("fit", "--ckpt_path=moved/checkpoints/last.ckpt", "--trainer.max_epochs=4")
    assert (checkpoint("moved")["epoch"], checkpoint("moved", "best")["epoch"]) == (3, best)
