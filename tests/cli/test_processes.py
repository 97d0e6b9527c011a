"""Several processes, several nodes, and runs that are killed."""

import os
import shlex
import signal
import socket
from pathlib import Path

import pytest
import torch

from tests.support.program import DIGITS, ROOT, checkpoint, finish, logged, only, run, start

pytestmark = pytest.mark.slow

BEST = ["--ckpt_path", "runs/run/checkpoints/best.ckpt"]
# Everything that has a state: an objective, dropout, augmentation, an optimiser and a schedule.
STATEFUL = [
    *DIGITS,
    *("--model.backbone=mlp", "--model.dropout=0.2", "--model.objective=sota-s", "--model.learning_rate=0.01"),
    *("--data.flip=true", "--data.shift=1", "--data.rotation=10", "--trainer.max_epochs=3"),
    "--trainer.callbacks=tests.support.program.Interrupt",
    "--checkpoint.every_steps=4",
]


def assert_same_end(folder, other):
    ends = [{key: checkpoint(path)[key] for key in ("state_dict", "global_step", "epoch")} for path in (folder, other)]
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    assert checkpoint(folder, "best")["epoch"] == checkpoint(other, "best")["epoch"]


def interrupted(how, arguments, status):
    return finish(start("fit", *arguments, INTERRUPT=how), status)


@pytest.mark.parametrize(
    ("step", "options"),
    [(13, ["--data.num_workers=1"]), (17, []), (6, ["--trainer.accumulate_grad_batches=2"])],
    ids=["in mid-epoch with a worker", "at the last batch", "while accumulating"],
)
def test_sigterm_then_the_printed_command_gives_the_same_weights(step, options):
    run("fit", *STATEFUL, *options, "--run_name=whole")
    output = interrupted(f"SIGTERM {step} all", [*STATEFUL, *options, "--run_name=run"], 143)
    assert checkpoint("runs/run")["global_step"] == step + 1
    run(*shlex.split(output.splitlines()[-1])[1:])
    assert_same_end("runs/run", "runs/whole")
    assert logged("runs/run").dropna(subset="val_tpauc").epoch.tolist() == [0, 1, 2]


def test_sigkill_loses_only_the_steps_since_the_last_checkpoint():
    run("fit", *STATEFUL, "--run_name=whole")
    interrupted("SIGKILL 14 all", [*STATEFUL, "--run_name=run"], -signal.SIGKILL)
    assert checkpoint("runs/run")["global_step"] == 12
    run("fit", *STATEFUL, "--run_name=run")
    assert_same_end("runs/run", "runs/whole")


def test_two_processes_survive_sigterm_to_one_rank_and_then_sigkill():
    arguments = [*STATEFUL, "--trainer.devices=2", "--data.batch_size=32"]
    finish(start("fit", *arguments, "--run_name=whole"))
    interrupted("SIGTERM 10 one", [*arguments, "--run_name=run"], 143)
    assert checkpoint("runs/run")["global_step"] == 11
    interrupted("SIGKILL 22 all", [*arguments, "--run_name=run"], -signal.SIGKILL)
    assert checkpoint("runs/run")["global_step"] == 20
    finish(start("fit", *arguments, "--run_name=run"))
    assert_same_end("runs/run", "runs/whole")


def train_alone():
    """One process with the global batch of the runs below, which must end with the same weights."""
    run("fit", *DIGITS, "--trainer.max_epochs=3", "--data.batch_size=96", "--run_name=run")
    return checkpoint("runs/run")["state_dict"]


def test_three_processes_train_and_test_as_one_does():
    expected = train_alone()
    output = finish(
        start(
            "fit", *DIGITS, "--trainer.max_epochs=3", "--trainer.devices=3", "--data.batch_size=32", "--then_test=true"
        )
    )
    folder = only("runs/digits-*")
    assert "warning" not in output and output.count("test_tpauc:") == 1
    torch.testing.assert_close(checkpoint(folder)["state_dict"], expected, atol=1e-4, rtol=0)
    run("test", "--ckpt_path", folder / "checkpoints/best.ckpt", "--trainer.devices=1")
    assert logged(only("runs/*-test")).test_tpauc.dropna().item() == logged(folder).test_tpauc.dropna().item()


def test_a_checkpoint_scores_the_same_on_one_process_and_on_two():
    train_alone()
    run("test", *BEST)
    run("predict", *BEST, "--out=one.csv")
    finish(start("test", *BEST, "--trainer.devices=2"))
    finish(start("predict", *BEST, "--trainer.devices=2", "--out=two.csv"))
    for name in ("test_tpauc", "test_tpauc_low"):
        assert logged("runs/run-test")[name].dropna().item() == logged("runs/run-test-2")[name].dropna().item()
    assert Path("one.csv").read_text() == Path("two.csv").read_text()


def test_two_torchrun_nodes_on_loopback():
    expected = train_alone()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    torchrun = ["--nnodes=2", "--master_addr=127.0.0.1", f"--master_port={port}", "--start_method=fork", "--run_path"]
    arguments = [
        *DIGITS,
        "--trainer.max_epochs=3",
        "--trainer.num_nodes=2",
        "--trainer.strategy=ddp",
        "--data.batch_size=48",
    ]
    program = [ROOT / "tests/support/forked_rank.py", "fit", *arguments]
    nodes = [start(*torchrun, f"--node_rank={rank}", *program, module="torch.distributed.run") for rank in (0, 1)]
    for node in nodes:
        finish(node)
    torch.testing.assert_close(checkpoint(only("runs/digits-*"))["state_dict"], expected, atol=1e-4, rtol=0)


def test_sigterm_does_not_skip_a_validation_that_is_due():
    arguments = [*STATEFUL, "--trainer.val_check_interval=3", "--run_name=run"]
    interrupted("SIGTERM 11 all", arguments, 143)
    run("fit", *arguments)
    assert logged("runs/run").dropna(subset="val_tpauc").step.tolist() == list(range(2, 27, 3))
