"""Derivatives, inverses and Legendre transforms of rising functions on [0, 1], all differentiable in turn."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._devices import float64_device

Elementwise = Callable[[Tensor], Tensor]

_ONE_AS_BITS = 0x3FF0000000000000


def derivative(function: Elementwise) -> Elementwise:
    """Return the derivative of an elementwise function. It works in ``no_grad`` and ``inference_mode`` too."""

    def slope(x: Tensor) -> Tensor:
        tracked = x.requires_grad and torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            point = x if tracked else x.detach().clone().requires_grad_()
            value = function(point)
            if not value.requires_grad:
                return torch.zeros_like(x)
            return torch.autograd.grad(value.sum(), point, create_graph=tracked, materialize_grads=True)[0]

    return slope


class _Inverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, function: Elementwise) -> Tensor:
        # Bisecting the bits of a float64 gives full relative precision, however near 0 the root is.
        bits = torch.zeros_like(y, dtype=torch.int64)
        for bit in reversed(range(62)):
            trial = (bits + (1 << bit)).clamp_max(_ONE_AS_BITS)
            bits = torch.where(function(trial.view(torch.float64)) < y, trial, bits)
        root = bits.view(torch.float64).to(y.dtype, copy=True)
        ctx.function = function
        ctx.save_for_backward(root)
        return root

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (root,) = ctx.saved_tensors
        inside = (root > 0) & (root < 1)
        slope = derivative(ctx.function)(torch.where(inside, root, 0.5))
        inside = inside & (slope > torch.finfo(slope.dtype).tiny)
        return torch.where(inside, upstream / torch.where(inside, slope, 1.0), 0.0), None


def inverse(function: Elementwise, y: Tensor) -> Tensor:
    """Return the x in [0, 1] at which a rising ``function`` reaches ``y``, or the nearer end if it never does."""
    return _Inverse.apply(y.to(float64_device(y.device)), function).to(y.device)


class _IntegralOfInverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, function: Elementwise) -> Tensor:
        ctx.function = function
        ctx.save_for_backward(y)
        root = inverse(function, y.double())
        nodes, weights = (torch.from_numpy(part).to(y.device) for part in np.polynomial.legendre.leggauss(96))
        nodes = (nodes + 1) / 2
        # Young's identity needs one inverse, not one at each node. x = root * s⁴ tames an infinite slope at 0.
        integral = root * (function(root[..., None] * nodes**4) * 2 * nodes**3 * weights).sum(-1)
        return (y * root - integral).to(y.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream * inverse(ctx.function, ctx.saved_tensors[0]), None


def integral_of_inverse(function: Elementwise, y: Tensor) -> Tensor:
    """Return the integral from 0 to ``y`` of the inverse of a rising ``function``."""
    return _IntegralOfInverse.apply(y.to(float64_device(y.device)), function).to(y.device)


def is_continuous(function: Elementwise, grid: Tensor) -> bool:
    """Say whether ``function`` is finite on ``grid`` and shows no jump between its points."""
    left, right = grid[:-1], grid[1:]
    at_left, at_right = function(left), function(right)
    first_change = (at_right - at_left).abs()
    for _ in range(12):  # a smooth change shrinks with its interval, and a jump does not
        middle = (left + right) / 2
        at_middle = function(middle)
        go_left = (at_middle - at_left).abs() > (at_right - at_middle).abs()
        right, at_right = torch.where(go_left, middle, right), torch.where(go_left, at_middle, at_right)
        left, at_left = torch.where(go_left, left, middle), torch.where(go_left, at_left, at_middle)
    return bool(((at_right - at_left).abs() <= 0.05 * first_change + 1e-5 * (1 + at_left.abs())).all())
