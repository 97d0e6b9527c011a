"""The bytes that one rank receives from collectives: counted on up to 4 processes, and worked out for more."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.growth import peak_megabytes
from benchmarks.measure import REGION, is_tiny, print_table, scores
from lightning_tpauc import BinnedTwoWayPartialAUC, TPAUCLoss, TwoWayPartialAUC
from lightning_tpauc.functional._distributed import gather_uneven
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.losses import SOTAsLoss
from lightning_tpauc.module._stage_metrics import StageScores

MEASURED, WORKED_OUT = (2, 3, 4), (64, 1024)


def _evaluation(rank: int, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Exactly 1% are positives, and no two of those tie, so that each rank adds as much as any other."""
    preds, target = scores(size, 0, seed=rank)
    target[::100] = 1
    preds[::100] = 1 + (torch.arange(len(preds[::100])) * max(MEASURED) + rank) / 2**18
    return preds, target


def _works(rank: int) -> dict[str, Callable[[], object]]:
    batch, stage = scores(128, 0.25, seed=rank), StageScores(Regions.of(**REGION), False)
    exact, binned = TwoWayPartialAUC(**REGION), BinnedTwoWayPartialAUC(**REGION)
    gathering = TwoWayPartialAUC(**REGION, dist_sync_fn=partial(gather_uneven))
    for metric in (exact, binned, gathering, stage):
        metric.update(*_evaluation(rank, 10**6))
    stage.objective = TPAUCLoss().eval()
    return {
        "square surrogate, a step": lambda: TPAUCLoss()(*batch),
        "squared hinge, a step": lambda: TPAUCLoss(surrogate="squared_hinge")(*batch),
        "SOTA-s, a step": lambda: SOTAsLoss()(*batch, index=torch.arange(128) + 128 * rank),
        "exact metric, `compute`": exact.compute,
        "the same, gathering every score": gathering.compute,
        "the mixin's `val_loss`": partial(stage.result, "loss"),
        "binned metric, `compute`": binned.compute,
    }


def _memory_of_compute(rank: int, **options: object) -> float:
    """Return the megabytes by which `compute` raises the peak."""
    metric = TwoWayPartialAUC(**REGION, **options)
    metric.update(*_evaluation(rank, 10**7))
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_megabytes()
    metric.compute()
    return peak_megabytes() - before


def _count(rank: int, world: int, folder: str, environment: dict[str, str]) -> None:
    os.environ.update(environment)  # a fork server has that of its own start
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=world, rank=rank)
    received, gather, reduce = [], dist.all_gather, dist.all_reduce
    dist.all_gather = lambda parts, *args, **kwargs: received.extend(parts) or gather(parts, *args, **kwargs)
    dist.all_reduce = lambda tensor, *args, **kwargs: received.append(tensor) or reduce(tensor, *args, **kwargs)
    totals = {}
    for name, work in _works(rank).items():
        work()
        totals[name] = sum(tensor.nbytes for tensor in received)
        received.clear()
    ways = ({}, {"dist_sync_fn": partial(gather_uneven)}) if sys.platform == "linux" else ()
    dist.all_gather, dist.all_reduce = gather, reduce
    torch.save((totals, [_memory_of_compute(rank, **options) for options in ways]), Path(folder, f"{rank}.pt"))
    dist.barrier()
    dist.destroy_process_group()


def rows() -> Iterator[list[str]]:
    if not is_tiny():  # the tests have a fork server of their own
        multiprocessing.set_forkserver_preload([__name__])
    measured = []
    for world in MEASURED:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.start_processes(
                _count, (world, folder, dict(os.environ)), world, start_method="forkserver"
            )
            measured.append(torch.load(Path(folder, "0.pt")))
    counted, memories = zip(*measured, strict=True)
    for name in counted[0]:
        two, three, four = (totals[name] for totals in counted)
        if four - three != three - two:
            raise RuntimeError(f"The traffic of {name} is not linear in the ranks, so it cannot be worked out.")
        yield [
            name,
            *(f"{size:,}" for size in (two, three, four, *(four + (four - three) * (n - 4) for n in WORKED_OUT))),
        ]
    for name, sizes in zip(("`compute`", "the same, gathering every score"), zip(*memories, strict=True), strict=False):
        yield [f"memory of {name}, 10⁷ scores a rank", *(f"{size:,.0f} MB" for size in sizes), *[""] * len(WORKED_OUT)]


def report() -> None:
    header = [
        "bytes received by a rank",
        *map("{} ranks".format, MEASURED),
        *map("{:,} (worked out)".format, WORKED_OUT),
    ]
    print_table("Traffic", header, rows())
