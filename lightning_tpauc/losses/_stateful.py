"""The objectives that keep a state from step to step: SOPA-s, SOTA-s, PAUCI and STACO."""

import math
from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.functional._pairs import hinge_pair_sum, hinge_sums, tiles
from lightning_tpauc.losses._base import BinaryObjective, RunFacts, RunningState
from lightning_tpauc.losses._batch import Batch, divisor_floor
from lightning_tpauc.losses._weighting import RegionOption

_MOST_SAMPLES = 1 << 28


class PerSampleObjective(BinaryObjective):
    """An objective of the global batch's probabilities, whose tables grow with the largest index seen."""

    needs_index = True

    def __init__(self, tables: dict[str, float], scalars: dict[str, float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._initial = tables
        self.state = RunningState(
            **{name: torch.full((1,), value) for name, value in tables.items()},
            **{name: torch.tensor(value) for name, value in scalars.items()},
        )

    def risk(self, batch: Batch) -> Tensor:
        if not self.training:
            batch = batch._replace(sample_index=None)
        elif batch.sample_index is not None and len(batch.sample_index) != len(batch.preds):
            raise ValueError(
                f"{type(self).__name__} keeps a state for each score, and `index` has {len(batch.sample_index)} "
                f"entries for {len(batch.preds)} scores. One entry for each image cannot tell its pixels apart. For "
                "masks, use `band` or `tpauc`, which need no `index`."
            )
        elif batch.sample_index is None:
            raise ValueError(
                f"{type(self).__name__} keeps a state for each sample, so it needs `index=` with one entry for each "
                "score. `LongTailDataModule(return_indices=True)` supplies it."
            )
        batch = batch.gathered()
        scores, (positive, negative) = batch.probabilities(), batch.classes.bool()
        positives, negatives = scores[positive], scores[negative]
        if len(positives) == 0 or len(negatives) == 0:
            return scores.sum() * 0
        if scores.isnan().any():  # a step that overflowed is skipped, and must not spoil the state
            return scores.sum() * torch.nan
        if batch.sample_index is None:
            return self._evaluate(positives, negatives)
        low, high = (int(bound) for bound in torch.aminmax(batch.sample_index))
        if low < 0 or high >= _MOST_SAMPLES:
            raise ValueError(f"`index` must count samples from 0 to below {_MOST_SAMPLES:,}, got {low} to {high}.")
        for name, initial in self._initial.items():
            table = self.state[name]
            table = table.to(torch.promote_types(table.dtype, scores.dtype), copy=table.is_inference())
            if high >= len(table):  # in powers of two, so that growing stays cheap
                table = torch.nn.functional.pad(table, (0, (1 << high.bit_length()) - len(table)), value=initial)
            self.state[name] = table
        return self._step(positives, negatives, batch.sample_index[positive])

    def _store(self, name: str, index: Tensor, values: Tensor) -> None:
        # A batch may hold a positive twice, and every rank must keep the same one of its two values.
        table = self.state[name]
        table.scatter_reduce_(0, index, values.detach().to(table.dtype), "amax", include_self=False)

    @abstractmethod
    def _step(self, positives: Tensor, negatives: Tensor, index: Tensor) -> Tensor:
        """Update the state, and return the training loss."""

    @abstractmethod
    def _evaluate(self, positives: Tensor, negatives: Tensor) -> Tensor:
        """Return the objective of this batch alone, without the state."""


def _log_mean_exp(values: Tensor) -> Tensor:
    return values.logsumexp(-1) - math.log(values.shape[-1])


class SOTAsLoss(PerSampleObjective):
    """SOTA-s: a squared hinge loss that focuses on the hardest pairs through soft maxima.

    It takes a soft maximum over the negatives j and then over the positives i, where f is a sample's probability:

        τ log meanᵢ (meanⱼ exp(Lᵢⱼ / λ))^(λ / τ)        Lᵢⱼ = max(m − fᵢ + fⱼ, 0)²

    The returned loss is this formula on the batch. In training, the gradient takes both means from moving averages,
    kept in log space so that a small λ does not overflow. Any ordinary optimiser will do.

    Args:
        negative_temperature: The temperature λ of the soft maximum over the negatives. The lower it is, the more the
            hardest negatives count.
        positive_temperature: The temperature τ, which does the same for the positives.
        margin: m in the formula: the gap that a positive's probability should have over a negative's.
        update_rate: The weight of the new value in each moving average.

    Examples:
        >>> SOTAsLoss()(torch.zeros(3), torch.tensor([1, 0, 0]), index=torch.arange(3))
        tensor(1.)
    """

    def __init__(
        self,
        negative_temperature: float = 0.5,
        positive_temperature: float = 1.0,
        *,
        margin: float = 1.0,
        update_rate: float = 0.9,
        **kwargs: Any,
    ) -> None:
        super().__init__(tables={"log_inner": -math.inf}, scalars={"log_outer": -math.inf}, **kwargs)
        self.negative_temperature = check_positive("negative_temperature", negative_temperature)
        self.positive_temperature = positive_temperature
        if positive_temperature != math.inf:
            check_positive("positive_temperature", positive_temperature)
        self.margin = check_positive("margin", margin)
        self.update_rate = check_positive("update_rate", update_rate)
        if update_rate > 1:
            raise ValueError(f"`update_rate` must be at most 1, got {update_rate}.")

    def _hinges(self, positives: Tensor, negatives: Tensor) -> Tensor:
        return (negatives + (self.margin - positives)[:, None]).relu_()

    @torch.no_grad()
    def _log_inner_means(self, positives: Tensor, negatives: Tensor) -> Tensor:
        return torch.cat(
            [
                _log_mean_exp(self._hinges(positives[rows], negatives).square_().div_(self.negative_temperature))
                for rows in tiles(len(positives), len(negatives))
            ]
        )

    def _log_moving_average(self, old: Tensor, new: Tensor) -> Tensor:
        if self.update_rate == 1:
            return new
        return torch.logaddexp(old + math.log1p(-self.update_rate), new + math.log(self.update_rate))

    def _loss(self, positives: Tensor, negatives: Tensor, of_batch: Tensor, inner: Tensor, outer: Tensor) -> Tensor:
        """Return the batch's objective, with the gradient that the log means ``inner`` and ``outer`` give it."""
        ratio = self.negative_temperature / self.positive_temperature
        if ratio == 0:
            value = self.negative_temperature * of_batch.mean()
        else:
            value = self.positive_temperature * _log_mean_exp(ratio * of_batch)
        with torch.no_grad():
            log_row_weights = ((ratio - 1) * inner - outer).to(positives.dtype)
            for_positives, for_negatives = torch.empty_like(positives), torch.zeros_like(negatives)
            for rows in tiles(len(positives), len(negatives)):
                hinges = self._hinges(positives[rows], negatives)
                slopes = log_row_weights[rows, None].addcmul(hinges, hinges, value=1 / self.negative_temperature)
                slopes.exp_().mul_(hinges)
                for_positives[rows] = slopes.sum(1)
                for_negatives += slopes.sum(0)
        linear = ((negatives * for_negatives).sum() - (positives * for_positives).sum()) * 2
        return value + (linear - linear.detach()) / (len(positives) * len(negatives))

    def _log_outer_mean(self, log_inner: Tensor) -> Tensor:
        return _log_mean_exp(log_inner * (self.negative_temperature / self.positive_temperature))

    def _step(self, positives: Tensor, negatives: Tensor, index: Tensor) -> Tensor:
        of_batch = self._log_inner_means(positives, negatives)
        inner = self._log_moving_average(self.state["log_inner"][index], of_batch)
        self._store("log_inner", index, inner)
        outer = self._log_outer_mean(inner)
        if self.positive_temperature != math.inf:  # else the outer mean is exactly 1
            outer = self.state["log_outer"] = self._log_moving_average(self.state["log_outer"], outer)
        return self._loss(positives, negatives, of_batch, inner, outer)

    def _evaluate(self, positives: Tensor, negatives: Tensor) -> Tensor:
        inner = self._log_inner_means(positives, negatives)
        return self._loss(positives, negatives, inner, inner, self._log_outer_mean(inner))


class SOPAsLoss(SOTAsLoss):
    """SOPA-s: the one-way case of ``SOTAsLoss``, in which every positive counts equally.

    This corresponds to an infinite ``positive_temperature``.

    Args:
        negative_temperature: The temperature λ of the soft maximum over the negatives. The lower it is, the more the
            hardest negatives count.

    Examples:
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> loss = SOPAsLoss()(preds, target, index=torch.arange(4))  # the samples' places in the training set
    """

    def __init__(self, negative_temperature: float = 0.5, **kwargs: Any) -> None:
        super().__init__(negative_temperature=negative_temperature, positive_temperature=math.inf, **kwargs)


class PAUCILoss(BinaryObjective):
    """PAUCI: the square loss of the hardest pairs as a minimax problem over single samples, which takes O(n) time.

        min over a, b, s, s′, max over γ of  s + mean₊ r(P − s) / α + s′ + mean₋ r(N − s′) / β − γ²

    Here α = 1 - ``min_tpr`` and β = ``max_fpr``, and mean₊ and mean₋ run over the positives and the negatives. For
    probabilities f, P = (f - a)² - 2(1 + γ)f, N = (f - b)² + 2(1 + γ)f and r(x) = softplus(κx)/κ. Each training call
    takes one projected step in the five variables, so the model needs only an ordinary optimiser. The returned loss
    uses the variables from before the step, and can be negative.

    Args:
        min_tpr: The lowest true positive rate that counts. By default it comes from ``TPAUCMixin``.
        max_fpr: The highest false positive rate that counts. By default it comes from ``TPAUCMixin``.
        sharpness: κ in the formula. The larger it is, the closer r(x) is to max(x, 0).
        step_size: The step size for updating the five variables.

    Examples:
        >>> PAUCILoss(min_tpr=0.5, max_fpr=0.5)(torch.zeros(2), torch.tensor([1, 0]))
        tensor(1.3863)
    """

    takes_weights = True

    def __init__(
        self,
        min_tpr: float | None = None,
        max_fpr: float | None = None,
        *,
        sharpness: float = 2.0,
        step_size: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._region = RegionOption(min_tpr, max_fpr)
        self.sharpness, self.step_size = check_positive("sharpness", sharpness), check_positive("step_size", step_size)
        self.state = RunningState(variables=torch.tensor([0.5, 0.5, -1.0, 1.0, 0.0]))  # a, b, s, s' and γ

    def _adopt(self, facts: RunFacts) -> None:
        super()._adopt(facts)
        self._region.adopt(facts)

    def risk(self, batch: Batch) -> Tensor:
        alpha, beta = self._region.shares()
        variables = self.state["variables"].to(batch.preds)
        scores, masses, gamma = batch.probabilities(), batch.masses(), variables[4]
        offsets, signed = scores - variables[:2, None], torch.stack([-scores, scores])
        excess = offsets.square() + 2 * (1 + gamma) * signed - variables[2:4, None]
        selected = (self.sharpness * excess.detach()).sigmoid()
        terms = [
            torch.ones_like(excess),
            softplus(excess, self.sharpness),
            selected,
            selected * offsets,
            selected * signed,
        ]
        sizes, *sums = batch.total((torch.stack(terms) * masses).sum(2))
        divisors = torch.stack([sizes[0] * alpha, sizes[1] * beta]).clamp_min(divisor_floor(scores.dtype))
        values, *slopes = (total / divisors for total in sums)
        has_pairs = sizes.min() > 0
        if self.training:
            stepped = self._stepped(variables, *(slope.detach() for slope in slopes))
            self.state["variables"] = torch.where(has_pairs & stepped.isfinite().all(), stepped, variables)
        return (variables[2:4].sum() + values.sum() - gamma.square()) * has_pairs

    def _stepped(self, variables: Tensor, selected: Tensor, offsets: Tensor, signed: Tensor) -> Tensor:
        a, b = (variables[:2] + self.step_size * 2 * offsets).clamp(0, 1)
        s, s_prime = variables[2:4] - self.step_size * (1 - selected)
        gamma = variables[4] + self.step_size * 2 * (signed.sum() - variables[4])
        gamma = gamma.clamp_max(1).maximum(-a).maximum(b - 1)
        return torch.stack([a, b, s.clamp(-4, 1), s_prime.clamp(0, 5), gamma])


def _top_share_weights(scores: Tensor, share: float) -> Tensor:
    """Return the weights whose sum against any rising function of ``scores`` is its mean over the top ``share``."""
    places = scores.argsort(descending=True).argsort().to(scores.dtype)
    size = share * len(scores)
    return (size - places).clamp(0, 1) / size


class STACOLoss(PerSampleObjective):
    """STACO: the squared hinge loss over the hardest pairs of the whole training set.

    The loss is a nested conditional value at risk (CVaR), which is a mean over the worst share of losses. Below, fᵢ is
    a positive's probability, fⱼ is a negative's, α = 1 - ``min_tpr`` and β = ``max_fpr``:

        min over s, s′, max over y in [0, 1] of  s′ + meanᵢ yᵢ (gᵢ − s′) / α
        gᵢ = sᵢ + meanⱼ max(Lᵢⱼ − sᵢ, 0) / β        Lᵢⱼ = max(m − fᵢ + fⱼ, 0)²

    Each training call takes one step in s, s' and y, so the model needs only an ordinary optimiser. The value is then
    that of the saddle function, which can be negative. In eval mode it is the exact nested CVaR of the batch.

    Args:
        min_tpr: The lowest true positive rate that counts. By default it comes from ``TPAUCMixin``.
        max_fpr: The highest false positive rate that counts. By default it comes from ``TPAUCMixin``.
        margin: m in the formula: the gap that a positive's probability should have over a negative's.
        step_size: The step size for updating s, s' and y.

    Examples:
        >>> STACOLoss(min_tpr=0.5, max_fpr=0.5).eval()(torch.zeros(4), torch.tensor([1, 1, 0, 0]))
        tensor(0.2500)
    """

    def __init__(
        self,
        min_tpr: float | None = None,
        max_fpr: float | None = None,
        *,
        margin: float = 0.5,
        step_size: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(tables={"threshold": 0.0, "selection": 1.0}, scalars={"outer_threshold": 0.0}, **kwargs)
        self._region = RegionOption(min_tpr, max_fpr)
        self.margin = check_positive("margin", margin)
        self.step_size = check_positive("step_size", step_size)

    def _adopt(self, facts: RunFacts) -> None:
        super()._adopt(facts)
        self._region.adopt(facts)

    def _step(self, positives: Tensor, negatives: Tensor, index: Tensor) -> Tensor:
        alpha, beta = self._region.shares()
        threshold, outer = self.state["threshold"][index].to(positives.dtype), self.state["outer_threshold"]
        # L > s exactly where a negative passes f - m + √s, so one sort replaces the matrix of pairs.
        root = threshold.sqrt()
        uniform = torch.full_like(negatives, 1 / len(negatives))
        passed, first, second = hinge_sums(positives - self.margin + root, negatives, uniform)
        inner = threshold + (second + 2 * root * first) / beta
        with torch.no_grad():
            selection = (self.state["selection"][index] + self.step_size * (inner - outer) / alpha).clamp(0, 1)
            slope = selection / alpha * (1 - passed / beta)
            self._store("selection", index, selection)
            self._store("threshold", index, (threshold - self.step_size * slope).clamp_min(0))
            self.state["outer_threshold"] = outer - self.step_size * (1 - selection.mean() / alpha)
        return outer + (selection * (inner - outer)).mean() / alpha

    def _evaluate(self, positives: Tensor, negatives: Tensor) -> Tensor:
        alpha, beta = self._region.shares()
        weights = torch.block_diag(_top_share_weights(-positives, alpha), _top_share_weights(negatives, beta))
        return hinge_pair_sum(torch.cat([positives, negatives]), weights, self.margin, power=2)
