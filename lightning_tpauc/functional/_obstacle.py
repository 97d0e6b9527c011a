"""Why no threshold can be certified: which subgroup prevents it, and how many samples it would need."""

import math
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_tpauc.functional._certificate import Certifier, Population
from lightning_tpauc.functional._planning import MOST_PLANNED, StudyTooLargeError, required_samples
from lightning_tpauc.functional._region import Region


class Obstacle(NamedTuple):
    """What falls short.

    Attributes:
        subgroup: The one that is furthest from a certificate, if there are subgroups.
        sizes: Its independent positives and negatives, or those of all samples.
        is_the_model: Whether no threshold clears the limits even on the samples at hand.
        needed: Otherwise the positives and negatives that would do, unless they are too many to plan.
    """

    subgroup: str | None
    sizes: tuple[int, int]
    is_the_model: bool
    needed: tuple[int, int] | None = None


def cause_text(is_the_model: bool, needed: tuple[int, int] | None, grouped: bool, has_subgroups: bool) -> str:
    """Put an obstacle into words."""
    if is_the_model:
        where = " in every subgroup" if has_subgroups else ""
        return f"The model falls short: no threshold clears both limits{where}, so more samples are unlikely to help."
    if needed is None:
        return f"The model is too near the limits: it would take over {MOST_PLANNED:,} samples of one class."
    where = (" in separate groups" if grouped else "") + (" of that subgroup" if has_subgroups else "")
    return (
        f"The sample size falls short: about {needed[0]:,} positives and {needed[1]:,} negatives{where} would do, if "
        "the rates seen here are the true ones."
    )


def _margins(part: Population, thresholds: Tensor, region: Region) -> Tensor:
    """Return by how many standard errors each threshold clears both limits. A class that is absent says nothing."""
    margins = torch.full((len(thresholds),), math.inf, dtype=torch.float64)
    for errors, size, limit in zip(part.errors_at(thresholds), part.sizes, (region.alpha, region.beta), strict=True):
        if size:
            scale = math.sqrt(size / (limit * (1 - limit) or 1))
            margins = margins.minimum((float(limit) - errors.double() / size) * scale)
    return margins


def _needed(part: Population, errors: list[float], region: Region, confidence: float) -> tuple[int, int] | None:
    if not any(region.binds):
        return 1, 1
    limits = {"min_tpr": region.min_tpr, "max_fpr": region.max_fpr, "confidence": confidence}
    with suppress(StudyTooLargeError):
        positives, negatives = required_samples(**limits, expected_tpr=1 - errors[0], expected_fpr=errors[1])  # type: ignore[arg-type]
        return max(positives, part.sizes[0]), max(negatives, part.sizes[1])
    return None


def obstacle_of(certifier: Certifier, confidence: float) -> Obstacle:
    """Say why a certifier has no threshold, at the one that comes nearest."""
    region, parts = certifier.region, certifier.parts
    if not all(region.binds) or 0 in certifier.sizes:  # one limit alone is always met by going far enough
        name = min(parts, key=lambda name: parts[name].sizes[0 if region.binds[0] else 1])
        return Obstacle(name, parts[name].sizes, False, _needed(parts[name], [0.0, 0.0], region, confidence))
    thresholds = certifier.whole.counts.scores.flip(0)
    lowest = torch.full((len(thresholds),), math.inf, dtype=torch.float64)
    for part in parts.values():
        lowest = lowest.minimum(_margins(part, thresholds, region))
    nearest = thresholds[lowest.argmax()][None]
    names = list(parts) if lowest.max() <= 0 else certifier.failing(nearest.item())
    name = min(names, key=lambda name: _margins(parts[name], nearest, region).item())
    if lowest.max() <= 0:
        return Obstacle(name, parts[name].sizes, True)
    pairs = zip(parts[name].errors(nearest.item()), parts[name].sizes, strict=True)
    shares = [errors / max(size, 1) for errors, size in pairs]
    return Obstacle(name, parts[name].sizes, False, _needed(parts[name], shares, region, confidence))
