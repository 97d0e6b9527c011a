"""What one validation or test shows, reduced to a few small arrays that every kind of output draws from."""

import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tpauc.functional import tpauc_risks, two_way_partial_auc_interval
from lightning_tpauc.functional._area import binary_value
from lightning_tpauc.functional._inputs import IGNORED, Samples
from lightning_tpauc.functional._operating_point import OperatingPoint, find_operating_points
from lightning_tpauc.functional._ranking import Tally, tally
from lightning_tpauc.functional._region import Region
from lightning_tpauc.losses import BandLoss, Batch, PolynomialWeighting, SmoothWeighting, TPAUCLoss
from lightning_tpauc.reporting._roc import Curve, roc_curve
from lightning_tpauc.reporting._text import operating_point_text

CLASS_NAMES = ("positives", "negatives")
_BINS, _WEIGHT_POINTS = 50, 200
_MOST_FOR_BOOTSTRAP = 1_000_000


class HardSample(NamedTuple):
    """A low-scoring positive or a high-scoring negative, with its picture as (H, W, 3) bytes if it has one."""

    name: str
    positive: bool
    score: float
    image: np.ndarray | None


@dataclass
class Snapshot:
    """One evaluation. Pairs of things are for the positives and then the negatives."""

    stage: str
    epoch: int | None  # None outside training
    region: Region
    value: float
    signed_value: float
    counts: tuple[float, float]
    curve: Curve
    bin_edges: np.ndarray
    shares: tuple[np.ndarray, np.ndarray]
    thresholds: tuple[float, float]
    weights: list[tuple[np.ndarray, np.ndarray]]  # scores, and the weight at each
    risks: dict[str, float]
    interval: tuple[float, float] | None = None
    interval_caveat: str = ""
    operating_point: OperatingPoint | None = None
    deployed: OperatingPoint | None = None  # what the validation's threshold does on the test samples
    hardest: list[HardSample] = field(default_factory=list)
    column: int | None = None  # the class or label that it is of, if there are several

    @property
    def prefix(self) -> str:
        """The start of its logged names, which must not pass one column off as the metric's average."""
        return self.stage if self.column is None else f"{self.stage}_column_{self.column}"

    @property
    def title(self) -> str:
        """The stage and the value, in a few words."""
        stage = "Test" if self.stage == "test" else "Validation"
        stage += "" if self.column is None else f" of class or label {self.column}"
        stage += "" if self.epoch is None else f", epoch {self.epoch}"
        interval = "" if self.interval is None else f" (95% interval {self.interval[0]:.3f} to {self.interval[1]:.3f})"
        return f"{stage}: TPAUC {self.value:.3f}{interval}"

    def threshold_facts(self) -> dict[str, str]:
        """Describe the thresholds, so that one which was chosen on the test samples is not the one deployed."""
        facts, point = {}, operating_point_text(self.operating_point)
        if self.operating_point is None and self.signed_value < 0:
            point += f"; the curve misses the region by {-self.signed_value:.3f} in both rates"
        if self.stage == "test":
            facts["The validation's threshold, on the test samples"] = (
                operating_point_text(self.deployed) if self.deployed else "these weights have none for this region"
            )
            point += " (chosen on these samples, so not one to deploy)" * (self.operating_point is not None)
        return facts | {"Operating point": point}


def weighted_part(objective: nn.Module | None) -> TPAUCLoss | BandLoss | None:
    """Return the first of an objective's parts that has a weighting."""
    parts = (objective or nn.Identity()).modules()
    return next((part for part in parts if isinstance(part, TPAUCLoss | BandLoss)), None)


def three_risks(samples: Samples, region: Region, objective: nn.Module | None, from_logits: bool) -> dict[str, float]:
    """Return the slides' risks for the square surrogate, with the objective's ψ or else Poly with γ = 11."""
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
    samples: Samples,
    region: Region,
    stage: str,
    epoch: int | None,
    objective: nn.Module | None,
    from_logits: bool | None,
) -> Snapshot | None:
    """Summarise one binary problem on the CPU, or return None if it is too small for the region."""
    counts = tally(samples)
    totals = counts.positives.sum().item(), counts.negatives.sum().item()
    if region.shortage(*totals):
        return None
    finite = counts.scores.isfinite()
    edges = np.histogram_bin_edges(counts.scores[finite].double().numpy(), _BINS)
    clipped = counts.scores.double().numpy().clip(edges[0], edges[-1])
    positives, negatives = (np.histogram(clipped, edges, weights=(side / side.sum()).numpy())[0] for side in counts[1:])
    has_risks = from_logits is not None and samples.weights is None
    has_risks = has_risks and not Region(region.min_tpr, region.max_fpr).shortage(*totals)
    return Snapshot(
        stage,
        epoch,
        region,
        value=binary_value(samples, region).item(),
        signed_value=binary_value(samples, region, signed=True).item(),
        counts=totals,
        curve=roc_curve(counts, region),
        bin_edges=edges,
        shares=(positives, negatives),
        thresholds=_region_thresholds(counts, region),
        weights=[] if from_logits is None else _weights(samples, objective, from_logits),
        risks=three_risks(samples, region, objective, bool(from_logits)) if has_risks else {},
    )


def add_statistics(snapshot: Snapshot, samples: Samples, groups: np.ndarray | None) -> None:
    """Add the interval and the operating point."""
    region = snapshot.region
    quick = len(samples.scores) > _MOST_FOR_BOOTSTRAP / (1 if groups is None else 10) and region.ties == "polygon"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _, low, high = two_way_partial_auc_interval(
            samples.scores,
            samples.labels,
            sample_weight=samples.weights,
            groups=groups,
            ignore_index=IGNORED,
            method="analytic" if quick else "bootstrap",
            **vars(region),
        )
    snapshot.interval = low.item(), high.item()
    snapshot.interval_caveat = " ".join(str(warning.message) for warning in caught)
    snapshot.operating_point = find_operating_points(samples, region).safest
