"""The evidence that errors have become more common than a limit allows, which may be looked at after every one.

A bet on a higher rate starts at every observation, with stakes that sum to 1. While the limit holds, the total is a
non-negative supermartingale, so it ever reaches 1/δ with a chance of at most δ (Ville's inequality). This is a
Shiryaev-Roberts statistic with a summable prior; see Shin, Ramdas and Rinaldo (2023).
"""

import math

import torch
from torch import Tensor

_BETS = 6  # on a rate that lies a half, a quarter and so on of the way from the limit to 1
_LOW_LIMIT = 1 / 32


def _higher_rates(limit: float) -> list[float]:
    """Below a low limit, the halving goes on until it is near that limit."""
    bets = _BETS + (min(10, math.ceil(math.log2(_LOW_LIMIT / limit))) if limit < _LOW_LIMIT else 0)
    return [limit + (1 - limit) / 2**step for step in range(1, bets + 1)]


def _log_gains(errors: Tensor, limit: float, rate: float) -> Tensor:
    """Return the log of what a stake of 1 has become after each observation, from before the first on."""
    ratios = errors * (rate / limit) + (1 - errors) * ((1 - rate) / (1 - limit))
    return torch.nn.functional.pad(ratios.log().cumsum(0), (1, 0))


def log_evidence(errors: Tensor, limit: float) -> Tensor:
    """Return its logarithm after each observation. An observation is 0, 1 or a group's share of errors, in float64."""
    steps = torch.arange(1, len(errors) + 1, dtype=torch.float64)
    rates, stakes = _higher_rates(limit), -steps.log() - steps.log1p()
    total = -steps.log1p()  # the stakes that are not spent yet
    for rate in rates:
        gains = _log_gains(errors, limit, rate)
        total = total.logaddexp(gains[1:] + (stakes - gains[:-1]).logcumsumexp(0) - math.log(len(rates)))
    return total


def likeliest_start(errors: Tensor, limit: float) -> int:
    """Return the place of the observation whose bet has gained most by the last one."""
    gains = torch.stack([_log_gains(errors, limit, rate) for rate in _higher_rates(limit)])
    return int((gains[:, -1:] - gains[:, :-1]).amax(0).argmax())
