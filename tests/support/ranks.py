"""Running a function on several gloo processes."""

import multiprocessing
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

multiprocessing.set_forkserver_preload(["lightning_tpauc.losses", "lightning_tpauc.metrics", "torch._dynamo"])


def _run(rank, world, folder, function):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=120), world, rank)
    torch.save(function(rank, world), Path(folder, f"{rank}.pt"))
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(function, world):
    """Return ``function(rank, world)`` of each rank."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(_run, (world, folder, function), world, start_method="forkserver")
        return [torch.load(Path(folder, f"{rank}.pt")) for rank in range(world)]
