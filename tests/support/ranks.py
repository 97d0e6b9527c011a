"""Running a function on several processes: with gloo, or with NCCL and a GPU for each."""

import gc
import multiprocessing
import os
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(
    [
        "torch._dynamo",
        "wandb",
        "sklearn.datasets",
        "timm",
        "torchvision.transforms.v2",
        "pyarrow.csv",
        "pytest",
        "lightning_tpauc.cli._lightning",
        "lightning_tpauc.cli._predict",
        "lightning_tpauc.cli._compare",
    ]
)


def _run(rank, world, folder, function, accelerator):
    gc.freeze()  # or the collector would copy every page that the fork shares
    # With these, a Trainer takes the processes as they are.
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    os.chdir(folder)
    if accelerator == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if accelerator == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{folder}/store", timedelta(seconds=120), world, rank)
    torch.save(function(rank, world), Path(folder, f"{rank}.pt"))
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(function, world, accelerator="cpu"):
    """Return ``function(rank, world)`` of each rank."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (world, folder, function, accelerator)
        torch.multiprocessing.start_processes(_run, arguments, world, start_method="forkserver")
        return [torch.load(Path(folder, f"{rank}.pt"), map_location="cpu") for rank in range(world)]


def uneven_cuts(size, world):
    """Return three ways to cut ``size`` rows for the ranks: unevenly, with five for the first, and with empty ranks."""
    uneven = [size * place * place // world**2 + 3 for place in range(1, world)]
    return [uneven, [max(cut, 5) for cut in [5, *uneven[1:]]][: world - 1], [0, *[size] * world][: world - 1]]
