"""Training small models on each objective, with the same data, initial weights, batches and search."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from benchmarks.measure import sized
from lightning_tpauc.functional import two_way_partial_auc
from lightning_tpauc.functional._region import Region
from lightning_tpauc.losses import make_objective
from lightning_tpauc.members._kinds import fit_member
from lightning_tpauc.members._problem import FoldedProblem

OBJECTIVES = ("bce", "band", "tpauc", "scaled-sigmoid+bce", "sota-s", "pauci")


class Arm(NamedTuple):
    objective: str
    rate: float
    decay: float


@dataclass
class Problem:
    """Inputs and labels, the rows of the training, validation and test splits, and α = β."""

    inputs: Tensor
    target: Tensor
    splits: Sequence[Tensor]
    share: float

    @property
    def region(self) -> dict[str, float]:
        return {"min_tpr": round(1 - self.share, 9), "max_fpr": self.share}

    @cached_property
    def _training_classes(self) -> list[Tensor]:
        return [self.splits[0][self.target[self.splits[0]] == label] for label in (True, False)]

    def batch(self, step: int, seed: int, size: int, positives: int | None = None) -> Tensor:
        """Return the rows of a step, drawn with replacement. The positives come first, and by default are a quarter."""
        positives = positives or size // 4
        random = torch.Generator().manual_seed(seed * 100_000 + step)
        classes = zip(self._training_classes, (positives, size - positives), strict=True)
        return torch.cat([rows[torch.randint(len(rows), (count,), generator=random)] for rows, count in classes])

    def values(self, score: Callable[[Tensor], Tensor]) -> list[list[float]]:
        """Return each model's signed validation value and its test value, in points."""
        with torch.no_grad():
            val, test = ((score(self.inputs[rows]), self.target[rows]) for rows in self.splits[1:])
        measure = partial(two_way_partial_auc, **self.region)
        return [
            [100 * measure(of_val, val[1], signed=True).item(), 100 * measure(of_test, test[1]).item()]
            for of_val, of_test in zip(val[0], test[0], strict=True)
        ]

    def objective(self, name: str) -> nn.Module:
        objective = make_objective(name, **self.region)
        for part in objective.modules():
            part.validate_args = False  # the checks are a fifth of the time here
        return objective


def _rate_factor(step: int, steps: int) -> float:
    """The presets' schedule: up for a tenth of the run, and then down to 0."""
    return min((step + 1) / (steps / 10), (steps - step) / (steps * 0.9), 1)


class _Stack(nn.Module):
    """Many linear models or MLPs in one product. Each is its start plus its rate times what Adam learns at rate 1."""

    def __init__(self, sizes: Sequence[int], rates: Sequence[float], decays: Sequence[float]) -> None:
        super().__init__()
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in zip(sizes, sizes[1:], strict=False)]
        self.starts = [part.detach() for layer in layers for part in (layer.weight, layer.bias[:, None])]
        self.changes = nn.ParameterList(torch.zeros(len(rates), *start.shape) for start in self.starts)
        self.rates, self.decays = torch.tensor([rates, decays])[..., None, None]

    @torch.no_grad()
    def decay(self, factor: float) -> None:
        """Shrink the weights as AdamW does, at a ``factor`` of each rate."""
        for start, change in zip(self.starts, self.changes, strict=True):
            change.sub_(self.decays * start.addcmul(self.rates, change), alpha=factor)

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias, *head = (
            start.addcmul(self.rates, change) for start, change in zip(self.starts, self.changes, strict=True)
        )
        outputs = (weight.flatten(0, 1) @ inputs.T).unflatten(0, weight.shape[:2]) + bias
        return (head[1].baddbmm(head[0], outputs.relu()) if head else outputs)[:, 0]


def train_dense(problem: Problem, units: int, arms: Sequence[Arm], seed: int) -> list[list[float]]:
    """Train a model with that many hidden units, or a linear one, for each arm."""
    torch.manual_seed(seed)
    steps, width = sized(500, 5), problem.inputs.shape[1]
    models = _Stack([width, units, 1] if units else [width, 1], [arm.rate for arm in arms], [arm.decay for arm in arms])
    objectives, warmup = [problem.objective(arm.objective) for arm in arms], nn.BCEWithLogitsLoss(reduction="none")
    optimizer = torch.optim.Adam(models.parameters(), eps=1e-12, fused=True)
    for step in range(steps):
        rows, optimizer.param_groups[0]["lr"] = problem.batch(step, seed, 512), _rate_factor(step, steps)
        logits, target = models(problem.inputs[rows]), problem.target[rows]
        if step < steps // 5:
            losses = warmup(logits, target.float().expand_as(logits)).mean(1)
        else:
            pairs = zip(objectives, logits, strict=True)
            losses = torch.stack([objective(preds, target, index=rows) for objective, preds in pairs])
        optimizer.zero_grad()
        losses.sum().backward()
        models.decay(_rate_factor(step, steps))
        optimizer.step()
    return problem.values(models)


def fit_whole(problem: Problem, with_band: bool) -> nn.Module:
    """Return the member `linear`, fitted on the training split with the penalty that the validation split chooses."""
    train, val, _ = problem.splits
    rows, held_out_in = torch.cat([train, val]), np.repeat([-1, 0], [len(train), len(val)])
    inputs, target = problem.inputs[rows].numpy(), problem.target[rows, None].float().numpy()
    regions = [Region(**problem.region)]
    whole = FoldedProblem(inputs, [0] * inputs.shape[1], target, None, held_out_in, regions, with_band, seed=0)
    return fit_member("linear", whole).module


def convolutional() -> nn.Module:
    layers = [
        layer
        for inputs, outputs, stride in ((3, 16, 2), (16, 32, 2), (32, 32, 1), (32, 64, 2))
        for layer in (nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))
    ]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 1))
    return network.to(memory_format=torch.channels_last)


def train_convolutional(problem: Problem, rate: float, seed: int) -> list[list[float]]:
    """Train a network of four layers on each objective, from one warm-up. Each batch is shifted and flipped whole."""
    torch.manual_seed(seed)
    steps, network = sized(1200, 5), convolutional()

    def train(network: nn.Module, optimizer: torch.optim.Optimizer, name: str, part: range) -> nn.Module:
        objective = problem.objective(name)
        for step in part:
            rows, optimizer.param_groups[0]["lr"] = (
                problem.batch(step, seed, sized(128, 8)),
                rate * _rate_factor(step, steps),
            )
            down, right, flip = (int(rows.sum()) // divisor % count for divisor, count in ((1, 9), (9, 9), (81, 2)))
            images = pad(problem.inputs[rows], (4, 4, 4, 4), "replicate")[..., down : down + 32, right : right + 32]
            images = (images.flip(3) if flip else images).contiguous(memory_format=torch.channels_last)
            optimizer.zero_grad()
            objective(network(images), problem.target[rows], index=rows).backward()
            optimizer.step()
        return network

    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    train(network, optimizer, "bce", range(steps // 5))
    trained = [
        train(*copy.deepcopy((network, optimizer)), name, range(steps // 5, steps)).eval() for name in OBJECTIVES
    ]
    return problem.values(lambda images: torch.stack([each(images)[:, 0] for each in trained]))
