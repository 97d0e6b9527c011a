"""Weighing the band of scores between the region's two thresholds."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_tpauc._internals import is_in_torch_func
from lightning_tpauc.functional._checks import check_positive, check_share
from lightning_tpauc.losses._base import RunFacts
from lightning_tpauc.losses._batch import Batch
from lightning_tpauc.losses._pointwise import CrossEntropyLoss
from lightning_tpauc.losses._weighting import RegionOption, Weighting

# Bins are even in z / (4 + |z|): 0.004 wide at a logit of 0, and 0.05 at 10.
_BINS, _KNEE = 2048, 4.0
_SMALLEST_GAP = 0.1  # between the classes' medians, in logits


def _bin_of(logits: Tensor) -> Tensor:
    places = torch.addcdiv(logits.new_full((), _BINS / 2), logits, logits.abs().add_(_KNEE), value=_BINS / 2)
    return places.nan_to_num_(_BINS / 2, _BINS - 1, 0).clamp_(0, _BINS - 1).long()


def _centres(dtype: torch.dtype, device: torch.device) -> Tensor:
    squashed = torch.linspace(1 / _BINS - 1, 1 - 1 / _BINS, _BINS, dtype=dtype, device=device)
    return _KNEE * squashed / (1 - squashed.abs())


_USUAL_CENTRES = _centres(torch.float32, torch.device("cpu"))


def _bin_centres(like: Tensor) -> Tensor:
    if like.is_cpu and like.dtype == torch.float32:
        return _USUAL_CENTRES
    return _centres(like.dtype, like.device)


class _Options(NamedTuple):
    alpha: Any  # a number, or one for each label
    beta: Any
    floor: float
    widening: float
    cautious: bool


class _Plan(NamedTuple):
    """All that depends only on the classes' sizes."""

    levels: Tensor  # how much of each class lies before its threshold, and before its median
    floor: Tensor
    band_mass: Tensor  # the weight that the band adds to the floor, over all samples
    lacks_a_class: Tensor


def _plan_of(totals: Tensor, sizes: Tensor, options: _Options) -> _Plan:
    scarcity = options.cautious / sizes.amin(0)
    floor = (8 * scarcity).sqrt().clamp_max(0.75).clamp_min(options.floor)
    reached = torch.stack([totals[0] * options.alpha, totals[1] * options.beta])
    if options.cautious:
        reached = reached * (1 + 16 * scarcity).clamp_max(1.6).clamp_min(options.widening)
    else:
        reached = reached * options.widening
    levels = torch.cat([reached.minimum(totals), totals / 2], -1)
    return _Plan(levels, floor, (1 - floor) * totals.sum(0), ~(totals.amin(0) > 0))


@lru_cache(maxsize=1024)  # a run's batches have few different sizes, and this is a third of the loss's time
def _remembered_plan(positives: float, negatives: float, dtype: torch.dtype, options: _Options) -> _Plan:
    totals = torch.tensor([[positives], [negatives]], dtype=dtype, device="cpu")
    return _plan_of(totals, totals, options)


class BandWeighting(Weighting):
    """Gives extra weight to the samples whose logits lie in the band between the region's two thresholds.

    Only inside this band does swapping the order of two samples change the metric. A sample with the logit z gets the
    weight w, where σ is the sigmoid and τ sets how soft the band's edges are:

        b = σ((z − lo) / τ) · σ((hi − z) / τ)        w = (1 − floor) · b / mean(b) + floor

    One threshold is the logit at which the TPR is ``min_tpr``, and the other is the logit at which the FPR is
    ``max_fpr``. lo is the lower of the two and hi the higher. Both classes use the same weight function, and the
    weights carry no gradient, so giving every sample the same score does not minimise the loss.

    This applies the tailored losses of Hand and Vinciotti (2003) and of Buja, Stuetzle and Shen (2005) to the region.
    The thresholds are read from a histogram, which takes O(n) time and one sum across processes, and never makes the
    CPU wait for the accelerator.

    Args:
        min_tpr: The lowest true positive rate that counts. 0 limits only the FPR. By default it comes from
            ``TPAUCMixin``.
        max_fpr: The highest false positive rate that counts. By default it comes from ``TPAUCMixin``.
        floor: The weight of samples far from the band. With 1, all samples have the same weight.
        softness: The width τ of the band's edges, as a share of the distance between the classes' median logits.
        widening: Multiplies ``1 - min_tpr`` and ``max_fpr``. Above 1, the model also learns from samples near the
            region's edges, and overfits less.
        cautious: Whether to soften the weighting for small batches. A narrow band holds few samples of a small batch,
            and their noisy gradient harms a network that is still learning its features. So with n samples in the
            batch's rarer class, the floor is at least √(8 / n) and the widening at least 1 + 16 / n, up to 0.75 and
            1.6. That changes nothing from n = 128 on.

    Examples:
        >>> from lightning_tpauc.losses import TPAUCLoss
        >>> pairs = TPAUCLoss(BandWeighting(min_tpr=0.7, max_fpr=0.3), normalize_weights=True)
        >>> pairs(torch.zeros(4), torch.tensor([1, 0, 0, 0]))
        tensor(1.)
    """

    def __init__(
        self,
        min_tpr: float | None = None,
        max_fpr: float | None = None,
        *,
        floor: float = 0.25,
        softness: float = 0.07,
        widening: float = 1.15,
        cautious: bool = True,
    ) -> None:
        super().__init__()
        check_share("floor", floor)
        self.floor, self.softness = floor, check_positive("softness", softness)
        self.widening, self.cautious = check_positive("widening", widening), cautious
        self._region = RegionOption(min_tpr, max_fpr)

    def _adopt(self, facts: RunFacts) -> None:
        self._region.adopt(facts)

    def weigh(self, batch: Batch) -> Tensor:
        bins, masses, centres = _bin_of(batch.logits().detach()), batch.masses(), _bin_centres(batch.preds)
        # Each class from its hardest end, so that a share of 1 ends at its last sample.
        places = torch.stack([bins, _BINS - 1 - bins])
        counts = batch.total(masses.new_zeros(*masses.shape[:-1], _BINS).scatter_add(-1, places, masses))
        passed = counts.cumsum(-1)
        plan = self._plan(batch, passed[..., -1:])
        low, high, softness = self._edges(passed, plan.levels, centres)
        # The band is worked out at the bins or at the samples, whichever are fewer. Only the bins span all processes.
        at_bins = batch.distributed or bins.shape[-1] > _BINS
        if at_bins:
            logits, mass = (centres, counts[0] + counts[1].flip(-1))
        else:
            logits, mass = (centres.take(bins), masses.sum(0))
        band = (logits - low).div_(softness).sigmoid_().mul_((high - logits).div_(softness).sigmoid_())
        weights = band * (plan.band_mass / (band * mass).sum(-1, keepdim=True)) + plan.floor
        weights = weights.masked_fill_(plan.lacks_a_class, 1.0)
        if not at_bins:
            return weights
        return weights.gather(-1, bins)

    def _plan(self, batch: Batch, totals: Tensor) -> _Plan:
        if batch.shares is None:
            alpha, beta = self._region.shares()
        else:
            alpha, beta = batch.shares
        options = _Options(alpha, beta, self.floor, self.widening, self.cautious)
        if batch.sample_weight is not None:  # as many samples as would give a mean that is as precise (Kish)
            sizes = totals.square() / batch.total(batch.masses().square().sum(-1, keepdim=True))
            return _plan_of(totals, sizes, options)
        is_traced = torch.compiler.is_compiling() or is_in_torch_func()
        if totals.is_cpu and totals.ndim == 2 and not is_traced:  # where looking costs no wait
            (positives,), (negatives,) = totals.tolist()
            return _remembered_plan(positives, negatives, totals.dtype, options)
        return _plan_of(totals, totals, options)

    def _edges(self, passed: Tensor, levels: Tensor, centres: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return lo, hi and τ."""
        logits = centres.take(torch.searchsorted(passed, levels).clamp_max_(_BINS - 1))
        logits[1].neg_()  # the grid is symmetric, so a place that is counted from its top has the opposite logit
        thresholds, medians = logits.chunk(2, -1)
        low, high = thresholds.aminmax(dim=0)
        return low, high, torch.sub(*medians).abs_().clamp_min_(_SMALLEST_GAP).mul_(self.softness)


class BandLoss(CrossEntropyLoss):
    """Cross-entropy that gives extra weight to samples near the region's thresholds. Its name is ``"band"``.

    The weights come from ``BandWeighting``. The expected gradient is zero where the score is the true probability, so
    you lose nothing if the model can fit the data. If the model cannot, the loss concentrates the model's capacity on
    the region of the ROC curve that you chose. A batch that lacks one of the classes gives plain binary cross-entropy.

    Args:
        weighting: The sample weights. The default, ``BandWeighting()``, takes ``min_tpr`` and ``max_fpr`` from
            ``TPAUCMixin`` or ``make_objective``.

    Examples:
        >>> BandLoss(BandWeighting(min_tpr=0.7, max_fpr=0.3))(torch.zeros(4), torch.tensor([1, 0, 0, 0]))
        tensor(0.6931)
    """

    def __init__(self, weighting: BandWeighting | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if weighting is not None and not isinstance(weighting, BandWeighting):
            raise TypeError(f"`weighting` must be a `BandWeighting(min_tpr, max_fpr)`, got {weighting!r}.")
        self.weighting = BandWeighting() if weighting is None else weighting

    def _takes_label_axis(self) -> bool:
        return type(self) is BandLoss and type(self.weighting) is BandWeighting

    def _shares(self) -> list[float]:
        return self.weighting._region.shares()

    def _sample_weights(self, batch: Batch, masses: Tensor) -> Tensor:
        return super()._sample_weights(batch, masses).mul_(self.weighting.weigh(batch))
