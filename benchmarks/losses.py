"""The losses, forward and backward, with 25% positives."""

from collections.abc import Callable, Iterator

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.measure import COMPARISON, NOT_RUN, Work, faster, in_turn, print_table, scores, sized, within
from benchmarks.peers import libauc
from lightning_tpauc import TPAUCLoss
from lightning_tpauc.losses import SOTAsLoss

PEER = "LibAUC `tpAUC_KL_Loss`"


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
    cpu = device == "cpu"
    ours, peer = in_turn(step(TPAUCLoss(), 128, device), _peer(128, device), rounds=21)
    yield faster("`TPAUCLoss`, n = 128", ours, PEER, peer, 4 if cpu else 5)
    losses = TPAUCLoss(), TPAUCLoss(surrogate="squared_hinge", margin=0.5), SOTAsLoss().to(device)
    square, hinge, sota, peer = in_turn(*(step(loss, 4096, device) for loss in losses), _peer(4096, device), rounds=11)
    yield faster("`TPAUCLoss`, n = 4,096", square, PEER, peer, 500 if cpu else 50)
    yield faster("squared hinge, n = 4,096", hinge, PEER, peer, 100 if cpu else None)
    yield faster("SOTA-s, n = 4,096", sota, PEER, peer, 3 if cpu else None)
    bce = step(
        lambda logits, target, index: binary_cross_entropy_with_logits(logits, target), 10**6, device, torch.float32
    )
    ours, peer = in_turn(step(TPAUCLoss(), 10**6, device), bce, rounds=11)
    yield within("`TPAUCLoss`, n = 10⁶", ours, "torch's BCE", peer, 6 if cpu else 3)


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
