"""The metrics and the interval, with 10% positives unless a row says otherwise."""

from collections.abc import Iterator

import numpy as np
import scipy.stats
import torch
from torchmetrics import Metric
from torchmetrics.classification import BinaryAUROC

from benchmarks.measure import COMPARISON, NOT_RUN, REGION, Work, compared, in_turn, print_table, scores, sized
from benchmarks.peers import libauc
from lightning_tpauc import BinnedTwoWayPartialAUC, TwoWayPartialAUC
from lightning_tpauc.functional import two_way_partial_auc, two_way_partial_auc_interval


def evaluation(metric: Metric, preds: torch.Tensor, target: torch.Tensor) -> Work:
    metric.to(preds.device)

    def work() -> None:
        metric.update(preds, target)
        metric.compute()
        metric.reset()

    return work


def rows(device: str) -> Iterator[list[str]]:
    peer = libauc("metrics.metrics")
    for share in (0.01, 0.1):
        logits, target = scores(10**7, share, device)
        preds = logits.sigmoid()  # which spares torchmetrics a sigmoid of its own
        ours, theirs, torchmetrics = in_turn(
            evaluation(TwoWayPartialAUC(**REGION), preds, target),
            peer and (lambda y=target, f=preds: peer.pauc_roc_score(y.cpu().numpy(), f.cpu().numpy(), **REGION)),
            evaluation(BinaryAUROC(max_fpr=0.3), preds, target),
            rounds=5,
        )
        work = f"exact metric, 10⁷ scores, {share:.0%} positives"
        yield compared(work, ours, "LibAUC", theirs)
        yield compared(work, ours, "`BinaryAUROC(max_fpr)`", torchmetrics)
    metrics = BinnedTwoWayPartialAUC(**REGION), BinaryAUROC(thresholds=1000)
    ours, theirs = in_turn(*(evaluation(metric, preds[: 10**6], target[: 10**6]) for metric in metrics), rounds=3)
    yield compared("binned metric, 10⁶ scores", ours, "`BinaryAUROC(thresholds=1000)`", theirs)

    sample, resamples = (preds[: 10**5], target[: 10**5]), sized(2000, 40)
    classes = [sample[0][sample[1] == label].cpu().numpy() for label in (1, 0)]
    labels = np.repeat([1, 0], list(map(len, classes)))

    def statistic(positives: np.ndarray, negatives: np.ndarray) -> float:
        return peer.pauc_roc_score(labels, np.concatenate([positives, negatives]), **REGION)

    ours, theirs = in_turn(
        lambda: two_way_partial_auc_interval(*sample, **REGION, resamples=resamples),
        peer
        and (lambda: scipy.stats.bootstrap(classes, statistic, n_resamples=resamples, method="percentile", batch=20)),
        rounds=1,  # the peer takes most of a minute
        warm_up=False,
    )
    yield compared("2,000 resamples of 10⁵ scores", ours, "SciPy over LibAUC", theirs)


def agreement() -> str:
    """Return the largest difference from LibAUC's value over 200 small samples with ties."""
    if (peer := libauc("metrics.metrics")) is None:
        return NOT_RUN
    differences = []
    for seed in range(sized(200, 3)):
        preds, target = scores(100 + seed, 0.3, seed=seed)
        preds = preds.round(decimals=seed % 3)
        ours = two_way_partial_auc(preds, target, **REGION, edges="round", ties="half").item()
        differences.append(abs(ours - peer.pauc_roc_score(target.numpy(), preds.numpy(), **REGION)))
    return f"{max(differences):.0e}"


def report(device: str) -> None:
    print_table("Metrics", COMPARISON, rows(device))
    print(f'\nLargest difference from LibAUC\'s value, with `edges="round", ties="half"`: {agreement()}')
