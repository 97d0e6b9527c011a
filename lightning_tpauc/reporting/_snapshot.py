"""What one validation or test shows, reduced to a few small arrays that every kind of output draws from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, MultilabelEvaluation
from lightning_tpauc.evaluation._plot import Curve, roc_curve
from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._ranking import Tally
from lightning_tpauc.functional._region import Region
from lightning_tpauc.functional._theory import tpauc_risks
from lightning_tpauc.losses._band import BandLoss
from lightning_tpauc.losses._batch import Batch
from lightning_tpauc.losses._tpauc import TPAUCLoss
from lightning_tpauc.losses._weighting import PolynomialWeighting, SmoothWeighting
from lightning_tpauc.reporting._text import LOG_FORMAT

CLASS_NAMES = ("positives", "negatives")
_BINS, _WEIGHT_POINTS = 50, 200


class HardSample(NamedTuple):
    """A low-scoring positive or a high-scoring negative, with its picture as (H, W, 3) bytes if it has one."""

    name: str
    positive: bool
    score: float
    image: np.ndarray | None
    details: Mapping[str, str] = {}  # such as the cells of a table's row


@dataclass
class Snapshot:
    """One evaluation, of one label or of many."""

    stage: str
    epoch: int | None  # None outside training
    whole: AnyEvaluation  # of groups, if the rows were aggregated
    risks: dict[str, float] = field(default_factory=dict)
    hardest: list[HardSample] = field(default_factory=list)
    column: int | None = None  # the class or label that it is of, if the metric has others
    others: dict[int, AnyEvaluation] = field(default_factory=dict)  # of the further loaders, by their numbers
    log_format: str = LOG_FORMAT

    @property
    def evaluation(self) -> AnyEvaluation:
        """That of the single rows, which training sees."""
        return self.whole.rows

    def logged(self, name: str) -> str:
        """Return the name that a value is logged by, which must not pass one column off as the metric's average."""
        if self.column is not None:
            name = f"column_{self.column}_{name}"
        return self.log_format.format(stage=self.stage, name=name)

    @property
    def title(self) -> str:
        """The stage, in a few words."""
        stage = "Test" if self.stage == "test" else "Validation"
        stage += "" if self.column is None else f" of class or label {self.column}"
        return stage + ("" if self.epoch is None else f", epoch {self.epoch}")

    @property
    def is_final(self) -> bool:
        """Whether it is of a finished model, and so shows an interval and a threshold."""
        return self.epoch is None


@dataclass(kw_only=True)
class BinarySnapshot(Snapshot):
    """That of one label also has its curve and its scores. Pairs are for the positives and then the negatives."""

    whole: Evaluation
    curve: Curve
    bin_edges: np.ndarray
    shares: tuple[np.ndarray, np.ndarray]
    thresholds: tuple[float, float]
    weights: list[tuple[np.ndarray, np.ndarray]]  # scores, and the weight at each


def weighted_part(objective: nn.Module | None) -> TPAUCLoss | BandLoss | None:
    """Return the first of an objective's parts that has a weighting."""
    parts = (objective or nn.Identity()).modules()
    return next((part for part in parts if isinstance(part, TPAUCLoss | BandLoss)), None)


def three_risks(samples: Samples, region: Region, objective: nn.Module | None, from_logits: bool) -> dict[str, float]:
    """Return the paper's risks for the square surrogate, with the objective's ψ or else Poly with γ = 11."""
    weighting = getattr(weighted_part(objective), "weighting", None)
    risks = tpauc_risks(
        samples.scores,
        samples.labels,
        min_tpr=region.min_tpr,
        max_fpr=region.max_fpr,
        weighting=weighting if isinstance(weighting, SmoothWeighting) else PolynomialWeighting(),
        from_logits=from_logits,
    )
    return {name: risk.item() for name, risk in risks._asdict().items()}


def sample_weights(samples: Samples, objective: nn.Module | None, from_logits: bool) -> Tensor | None:
    """Return the weight that the objective gives each sample before any normalising, if it has a weighting."""
    loss = weighted_part(objective)
    if loss is None:
        return None
    classes = torch.stack([samples.labels == 1, samples.labels != 1]).double()
    with torch.no_grad():
        return loss.weighting.weigh(Batch(samples.scores.double(), classes, None, from_logits, False))


def _weights(samples: Samples, objective: nn.Module | None, from_logits: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    weights = sample_weights(samples, objective, from_logits)
    if weights is None:
        return []
    curves = []
    for members in (samples.labels == 1, samples.labels != 1):
        own_scores, order = samples.scores[members].double().sort()
        own = weights[members][order]
        if getattr(weighted_part(objective), "normalize_weights", False):
            own = own / own.mean().clamp_min(1e-300)
        shown = torch.linspace(0, len(own) - 1, _WEIGHT_POINTS, dtype=torch.float64).long().unique()
        curves.append((own_scores[shown].numpy(), own[shown].numpy()))
    return curves


def _region_thresholds(counts: Tally, region: Region) -> tuple[float, float]:
    """Return the score of the easiest positive and of the easiest negative that the region holds."""
    misses, _, alarms = region.counts(counts.positives.sum().item(), counts.negatives.sum().item())

    def reached(scores: Tensor, weights: Tensor, amount: float) -> float:
        return scores[torch.searchsorted(weights.cumsum(0), amount).clamp_max(len(scores) - 1)].item()

    return reached(counts.scores, counts.positives, misses), reached(
        counts.scores.flip(0), counts.negatives.flip(0), alarms
    )


@torch.no_grad()
def take_snapshot(
    evaluation: AnyEvaluation,
    stage: str,
    epoch: int | None,
    objective: nn.Module | None,
    from_logits: bool | None,
    with_risks: bool = False,
) -> Snapshot:
    """Reduce an evaluation to what is drawn of it."""
    if isinstance(evaluation, MultilabelEvaluation):
        return Snapshot(stage, epoch, evaluation)
    rows = evaluation.rows
    samples, region, counts, totals = rows.samples.counted(), rows.region, rows.tally, rows.counts
    finite = counts.scores.isfinite()
    edges = np.histogram_bin_edges(counts.scores[finite].double().numpy(), _BINS)
    clipped = counts.scores.double().numpy().clip(edges[0], edges[-1])
    positives, negatives = (np.histogram(clipped, edges, weights=(side / side.sum()).numpy())[0] for side in counts[1:])
    has_risks = with_risks and from_logits is not None and samples.weights is None
    has_risks = has_risks and not Region(region.min_tpr, region.max_fpr).shortage(*totals)
    return BinarySnapshot(
        stage=stage,
        epoch=epoch,
        whole=evaluation,
        curve=roc_curve(counts, region),
        bin_edges=edges,
        shares=(positives, negatives),
        thresholds=_region_thresholds(counts, region),
        weights=[] if from_logits is None else _weights(samples, objective, from_logits),
        risks=three_risks(samples, region, objective, bool(from_logits)) if has_risks else {},
    )
