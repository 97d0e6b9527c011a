"""The bytes that one rank receives from collectives: counted on up to 4 processes, and worked out for more."""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.measure import REGION, is_tiny, print_table, scores
from lightning_tpauc import BinnedTwoWayPartialAUC, TPAUCLoss, TwoWayPartialAUC
from lightning_tpauc.losses import SOTAsLoss

MEASURED, WORKED_OUT = (2, 3, 4), (64, 1024)


def _works(rank: int) -> dict[str, Callable[[], object]]:
    batch, evaluation = scores(128, 0.25, seed=rank), scores(10**4, 0.1, seed=rank)
    exact, binned = TwoWayPartialAUC(**REGION), BinnedTwoWayPartialAUC(**REGION)
    exact.update(*evaluation)
    binned.update(*evaluation)
    return {
        "square surrogate, a step": lambda: TPAUCLoss()(*batch),
        "squared hinge, a step": lambda: TPAUCLoss(surrogate="squared_hinge")(*batch),
        "SOTA-s, a step": lambda: SOTAsLoss()(*batch, index=torch.arange(128) + 128 * rank),
        "exact metric, `compute`": exact.compute,
        "binned metric, `compute`": binned.compute,
    }


def _count(rank: int, world: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=world, rank=rank)
    received, gather, reduce = [], dist.all_gather, dist.all_reduce
    dist.all_gather = lambda parts, *args, **kwargs: received.extend(parts) or gather(parts, *args, **kwargs)
    dist.all_reduce = lambda tensor, *args, **kwargs: received.append(tensor) or reduce(tensor, *args, **kwargs)
    totals = {}
    for name, work in _works(rank).items():
        work()
        totals[name] = sum(tensor.nbytes for tensor in received)
        received.clear()
    torch.save(totals, Path(folder, f"{rank}.pt"))
    dist.barrier()
    dist.destroy_process_group()


def rows() -> Iterator[list[str]]:
    if not is_tiny():  # the tests have a fork server of their own
        multiprocessing.set_forkserver_preload([__name__])
    counted = []
    for world in MEASURED:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.start_processes(_count, (world, folder), world, start_method="forkserver")
            counted.append(torch.load(Path(folder, "0.pt")))
    for name in counted[0]:
        two, three, four = (totals[name] for totals in counted)
        if four - three != three - two:
            raise RuntimeError(f"The traffic of {name} is not linear in the ranks, so it cannot be worked out.")
        yield [
            name,
            *(f"{size:,}" for size in (two, three, four, *(four + (four - three) * (n - 4) for n in WORKED_OUT))),
        ]


def report() -> None:
    header = [
        "bytes received by a rank",
        *map("{} ranks".format, MEASURED),
        *map("{:,} (worked out)".format, WORKED_OUT),
    ]
    print_table("Traffic", header, rows())
