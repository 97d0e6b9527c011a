"""The losses, forward and backward, with 25% positives. The peer is LibAUC's tpAUC_KL_Loss."""

from collections.abc import Callable, Iterator

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.measure import COMPARISON, NOT_RUN, REGION, Work, compared, in_turn, print_table, scores, sized
from benchmarks.peers import libauc
from lightning_tpauc import TPAUCLoss
from lightning_tpauc.losses import SOTAsLoss, make_objective

PEER = "LibAUC"


def step(loss: Callable[..., torch.Tensor], size: int, device: str, labels: torch.dtype = torch.int64) -> Work:
    logits, target = scores(size, 0.25, device)
    logits, target, index = logits.requires_grad_(), target.to(labels), torch.arange(len(target), device=device)

    def work() -> None:
        logits.grad = None
        loss(logits, target, index=index).backward()

    return work


def _peer(size: int, device: str) -> Work | None:
    if (module := libauc("losses.auc")) is None:
        return None
    loss = module.tpAUC_KL_Loss(size, device=device)
    return step(lambda logits, target, index: loss(logits.sigmoid(), target, index), size, device)


def rows(device: str) -> Iterator[list[str]]:
    for size in (128, 4096):
        losses = SOTAsLoss().to(device), make_objective("tpauc")
        sota, square, peer = in_turn(*(step(loss, size, device) for loss in losses), _peer(size, device), rounds=11)
        yield compared(f"`sota-s`, n = {size:,}", sota, f"{PEER}, the same loss", peer)
        yield compared(f"`tpauc`, n = {size:,}", square, f"{PEER}, another loss", peer)
    bce = step(
        lambda logits, target, index: binary_cross_entropy_with_logits(logits, target), 10**6, device, torch.float32
    )
    names = ("band", "tpauc")
    *times, peer = in_turn(*(step(make_objective(name, **REGION), 10**6, device) for name in names), bce, rounds=21)
    yield from (
        compared(f"`{name}`, n = 10⁶", ours, "torch's BCE", peer) for name, ours in zip(names, times, strict=True)
    )


def graph_capture() -> str:
    """Capture the loss's forward and backward passes in a CUDA graph, and say whether a replay gives its gradient."""
    loss, (logits, target) = TPAUCLoss(validate_args=False), scores(4096, 0.25, "cuda")
    graphed = torch.cuda.make_graphed_callables(lambda z: loss(z, target), (logits.clone().requires_grad_(),))
    logits = logits.flip(0).requires_grad_()
    gradients = [torch.autograd.grad(value, logits)[0] for value in (graphed(logits), loss(logits, target))]
    return "works" if torch.allclose(*gradients) else "**gives another gradient**"


def sota_agreement() -> str:
    """Return the largest relative difference from LibAUC's gradient, over 50 steps of overlapping batches."""
    if (module := libauc("losses.auc")) is None:
        return NOT_RUN
    ours, theirs = SOTAsLoss(0.5, 0.7, margin=0.6), module.tpAUC_KL_Loss(256, 0.7, 0.5, margin=0.6, device="cpu")
    theirs.u_pos = theirs.u_pos.double()
    worst, generator = 0.0, torch.Generator().manual_seed(0)
    for seed in range(sized(50, 2)):
        logits, target = scores(128, 0.25, seed=seed)
        logits, index = logits.double().requires_grad_(), torch.randperm(256, generator=generator)[:128]
        values = ours(logits, target, index=index), theirs(logits.sigmoid(), target, index)
        mine, reference = (torch.autograd.grad(value, logits)[0] for value in values)
        worst = max(worst, ((mine - reference).abs().max() / reference.abs().max()).item())
    return f"{worst:.0e}"


def report(device: str) -> None:
    print_table("Losses", COMPARISON, rows(device))
    print(f"\nLargest relative difference of SOTA-s's gradient from LibAUC's, in float64: {sota_agreement()}")
    if device == "cuda":
        print(f"\nCapture of the loss in a CUDA graph: {graph_capture()}")
