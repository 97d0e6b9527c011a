"""The paper's methods, recipe and grids, for linear heads. All settings of all methods train at once.

The losses and the validation's TPAUC are written out here for a whole stack of heads, since a call for each of the 220
would take a hundred times as long. The tests hold them equal to the package's own.
"""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from benchmarks.measure import sized
from benchmarks.trials import Problem
from lightning_tpauc.functional._region import Region

SHARES = (0.3, 0.4, 0.5)  # α = β of the three regions
RATES, WARMUPS = (1e-3, 5e-4), (3, 5, 8, 10, 12, 15, 18, 20)
EXPONENTS, GAMMAS = (0.01, 0.03, 0.05, 0.08, 0.1), (8, 10, 15, 20, 25, 30)  # of Poly, as 1/(γ - 1), and of Exp
FOCUSINGS, OVERLAPS = (0.5, 1.0, 2.0), (0.9, 0.99, 0.999, 0.9999)  # as Lin et al. and Cui et al. search them
_BATCH, _POSITIVES, _EPOCHS = 128, 12, 50


class Setting(NamedTuple):
    """One head. ``strength`` is Poly's exponent or Exp's γ, and ``warmup`` its epochs of SqAUC."""

    method: str
    rate: float
    focusing: float = 0.0
    overlap: float = 0.0
    strength: float = 0.0
    warmup: int = 0


POINTWISE = [
    *(Setting(method, rate) for method, rate in product(("bce", "ce-rw"), RATES)),
    *(Setting("focal", *each) for each in product(RATES, FOCUSINGS)),
    *(Setting("cbce", *each) for each in product(RATES, [0.0], OVERLAPS)),
    *(Setting("cbfocal", *each) for each in product(RATES, FOCUSINGS, OVERLAPS)),
]
PAIRWISE = [
    *(Setting("sqauc", rate) for rate in RATES),
    *(Setting("poly", rate, 0, 0, *each) for rate, *each in product(RATES, EXPONENTS, WARMUPS)),
    *(Setting("exp", rate, 0, 0, *each) for rate, *each in product(RATES, GAMMAS, WARMUPS)),
]
SETTINGS = POINTWISE + PAIRWISE


def _column(settings: list[Setting], name: str) -> Tensor:
    return torch.tensor([getattr(setting, name) for setting in settings])[:, None]


def _class_weights(setting: Setting, counts: tuple[int, int]) -> list[float]:
    if setting.method in ("bce", "focal"):
        return [1.0, 1.0]
    positives, negatives = (1 - setting.overlap**count if setting.overlap else count for count in counts)
    return [2 * negatives / (positives + negatives), 2 * positives / (positives + negatives)]


class Losses:
    """Gives the loss of each of the ``SETTINGS``, from its logits of a batch whose positives come first."""

    def __init__(self, counts: tuple[int, int], positives: int, size: int) -> None:
        self._sizes = [positives, size - positives]
        self._signs = torch.tensor([1.0, -1.0]).repeat_interleave(torch.tensor(self._sizes))
        weights = torch.tensor([_class_weights(setting, counts) for setting in POINTWISE])
        self._weights, self._focusing = weights[:, (self._signs < 0).long()], _column(POINTWISE, "focusing")
        self._strength, self._warmup = _column(PAIRWISE, "strength"), _column(PAIRWISE, "warmup")
        self._is_exp = torch.tensor([setting.method == "exp" for setting in PAIRWISE])[:, None]

    def __call__(self, logits: Tensor, epoch: int) -> Tensor:
        ease, pairwise = (logits * self._signs).split([len(POINTWISE), len(PAIRWISE)])
        pointwise = -(self._weights * (self._focusing * logsigmoid(-ease)).exp() * logsigmoid(ease)).mean(1)
        log_hardness = logsigmoid(-pairwise)
        hardness = log_hardness.exp()
        powers = (self._strength * torch.where(self._is_exp, -hardness, log_hardness)).exp()
        weights = torch.where(epoch < self._warmup, 1, torch.where(self._is_exp, 1 - powers, powers))
        terms = torch.stack([weights, weights * hardness, weights * hardness.square()])
        positive, negative = (part.mean(2) for part in terms.split(self._sizes, 2))
        squares = positive[2] * negative[0] + 2 * positive[1] * negative[1] + positive[0] * negative[2]
        return torch.cat([pointwise, squares])


def values_of(scores: Tensor, target: Tensor) -> Tensor:
    """Return the TPAUC of each row of untied scores, with a row for each of the ``SHARES``."""
    positives, negatives = scores[:, target].sort().values, scores[:, ~target].sort().values
    above = negatives.shape[1] - torch.searchsorted(negatives, positives)
    counts = [Region(round(1 - share, 9), share).counts(positives.shape[1], negatives.shape[1]) for share in SHARES]
    return torch.stack([(1 - above[:, : int(a)] / int(b)).clamp_min(0).mean(1) for a, _, b in counts])


def train_heads(problem: Problem, seed: int) -> tuple[Tensor, Tensor]:
    """Return, for each region and setting, the best validation value after the warm-up and the test scores there."""
    torch.manual_seed(seed)
    (train, val, test), inputs = problem.splits, nn.functional.pad(problem.inputs, (0, 1), value=1.0)
    heads = nn.Linear(inputs.shape[1], 1, bias=False).weight.detach().repeat(len(SETTINGS), 1)
    momentum, rates, warmups = torch.zeros_like(heads), _column(SETTINGS, "rate"), _column(SETTINGS, "warmup")[:, 0]
    positives = int(problem.target[train].sum())
    losses, steps = Losses((positives, len(train) - positives), _POSITIVES, _BATCH), max(1, len(train) // _BATCH)
    best, best_heads = torch.full((len(SHARES), len(heads)), -1.0), heads.repeat(len(SHARES), 1, 1)
    for epoch in range(sized(_EPOCHS, 5)):
        for step in range(epoch * steps, (epoch + 1) * steps):
            batch = inputs[problem.batch(step, seed, _BATCH, _POSITIVES)]
            logits = (heads @ batch.T).requires_grad_()
            losses(logits, epoch).sum().backward()
            # SGD with Nesterov momentum 0.9 and a weight decay of 1e-5, with a rate for each head.
            gradient = torch.addmm(heads, logits.grad, batch, beta=1e-5)
            torch.add(gradient, momentum, alpha=0.9, out=momentum)
            heads.addcmul_(rates, gradient.add_(momentum, alpha=0.9), value=-(0.99**epoch))
        values = values_of(heads @ inputs[val].T, problem.target[val])
        is_better = (values > best) & (epoch >= warmups)
        best, best_heads = torch.where(is_better, values, best), torch.where(is_better[..., None], heads, best_heads)
    return best, best_heads @ inputs[test].T
