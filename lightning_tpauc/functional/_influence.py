r"""The influence function of the two-way partial AUC, which gives the variance that Theorem 1 leaves unnamed.

Let F be the distribution of the positives' scores and S the survival function of the negatives'. The raw area is
A = ∫ (β - S(x))₊ dF(x) over F(x) <= α: a trimmed mean. Estimating the trimming point t₊ = F⁻¹(α) turns trimming
into winsorising, so up to a constant a positive at x has the influence clamp(β - S(x), 0, β - S(t₊)). By symmetry
a negative at y has clamp(α - F(y), 0, α - F(t₋)), with t₋ = S⁻¹(β). A tie takes the mean along its segment.
"""

import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._polygon import mean_positive_part, segments_of, value_range
from lightning_tpauc.functional._ranking import rank, tally
from lightning_tpauc.functional._region import Region


def _winsorised_heights(own: Tensor, other: Tensor, own_limit: float, other_limit: float) -> Tensor:
    """Return the influence at each distinct score of the class ``own``, hardest first; both weights sum to 1."""
    curve = segments_of(own, other)
    start, end = other_limit - curve.alarms_before, other_limit - curve.alarms_after
    passed = ((own_limit - curve.misses_before) / own.clamp_min(1e-300)).clamp(0, 1)
    cap = (other_limit - 1 + (passed * other).sum()).clamp_min(0)
    return mean_positive_part(start, end) - mean_positive_part(start - cap, end - cap)


def sample_influence(problem: Samples, region: Region) -> Tensor:
    """Return each sample's first-order share of the estimate's error. The shares sum to zero in each class."""
    _, positives, negatives = tally(problem)
    totals = positives.sum(), negatives.sum()
    misses, first, last = region.counts(totals[0].item(), totals[1].item())
    alpha, low, high = misses / totals[0].item(), first / totals[1].item(), last / totals[1].item()
    positives, negatives = positives / totals[0], negatives / totals[1]

    def corner(beta: float) -> Tensor:
        of_negatives = _winsorised_heights(negatives.flip(0), positives.flip(0), beta, alpha).flip(0)
        return torch.stack([of_negatives, _winsorised_heights(positives, negatives, alpha, beta)])

    influence = corner(high) - corner(low) if low > 0 else corner(high)
    influence -= (influence * torch.stack([negatives, positives])).sum(1, keepdim=True)
    worst, best = value_range(*totals, region)
    influence *= (best - worst) / (alpha * (high - low)) / torch.stack(totals[::-1])[:, None]
    shares = influence[(problem.labels == 1).long(), rank(problem.scores)[1]]
    return shares if problem.weights is None else shares * problem.weights


def unit_influence(problem: Samples, units: Tensor, region: Region) -> Tensor:
    """Return the same for each independent unit, such as a patient."""
    return torch.bincount(units, sample_influence(problem, region))
