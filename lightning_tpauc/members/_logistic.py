"""Penalised logistic regression for several folds at once, by L-BFGS."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

_ROWS_FOR_CURVATURE, _WIDEST_CURVATURE = 6000, 3000
_MOST_STEPS = 100


class Design(NamedTuple):
    """The regressors: a dense matrix whose last column is all ones, and then a sparse one of SciPy's."""

    dense: Tensor
    sparse: Any

    @property
    def width(self) -> int:
        return self.dense.shape[1] + self.sparse.shape[1]

    def times(self, coefficients: Tensor) -> Tensor:
        """Return the logits, of the shape (folds, rows), for coefficients of the shape (folds, width)."""
        dense, sparse = coefficients.tensor_split([self.dense.shape[1]], 1)
        logits = dense @ self.dense.T
        return logits + torch.from_numpy(self.sparse @ sparse.T.numpy()).T if self.sparse.shape[1] else logits

    def pulled_back(self, slopes: Tensor) -> Tensor:
        """Return the gradient of the coefficients from that of the logits."""
        return torch.cat([slopes @ self.dense, torch.from_numpy(self.sparse.T @ slopes.T.numpy()).T], 1)


class _Whitening:
    """A change of variables under which the loss is about equally curved in every direction.

    Ramps and the features of an encoder are so alike that L-BFGS would otherwise take hundreds of steps, and not ten.
    """

    def __init__(self, design: Design, curvature: Tensor, penalties: Tensor) -> None:
        width = design.dense.shape[1]
        self._factor, self._first_single = None, 0 if width > _WIDEST_CURVATURE else width
        singles = torch.from_numpy(design.sparse.power(2).T @ curvature.numpy())
        if self._first_single:
            # The rows that bend the loss most stand for the others, each drawn in proportion to its curvature.
            levels = torch.linspace(0, 1, _ROWS_FOR_CURVATURE + 2)[1:-1] * curvature.sum()
            rows, copies = (
                torch.searchsorted(curvature.cumsum(0), levels).clamp_max(len(curvature) - 1).unique(return_counts=True)
            )
            scaled = design.dense[rows] * (copies * curvature.sum() / _ROWS_FOR_CURVATURE).sqrt()[:, None]
            hessian = (scaled.T @ scaled).double()
            self._factor = torch.linalg.cholesky(hessian + torch.diag(penalties[:width] + 1e-4 * hessian.diag() + 1e-6))
        else:
            singles = torch.cat([curvature @ design.dense.square(), singles])
        self._scales = (singles + penalties[self._first_single :] + 1e-6).rsqrt()

    def _apply(self, values: Tensor, transposed: bool) -> Tensor:
        joint, singles = values.tensor_split([self._first_single], 1)
        if self._factor is not None:
            factor = self._factor.T if transposed else self._factor
            joint = torch.linalg.solve_triangular(factor, joint.double(), upper=transposed, left=False)
        return torch.cat([joint, singles * self._scales], 1)

    def step(self, whitened: Tensor) -> Tensor:
        """Return the change of the coefficients."""
        return self._apply(whitened, transposed=False)

    def gradient(self, of_coefficients: Tensor) -> Tensor:
        """Return the gradient of the whitened variables."""
        return self._apply(of_coefficients, transposed=True)


def cross_entropy(logits: Tensor, target: Tensor, masses: Tensor) -> Tensor:
    """Return the weighted sum."""
    return (masses * (softplus(logits) - target * logits)).sum(dtype=torch.float64)


def fit_logistic(design: Design, target: Tensor, masses: Tensor, penalty: float, start: Tensor) -> Tensor:
    """Minimise the sum of the weighted cross-entropy, plus ``penalty`` / 2 times the squared coefficients.

    Args:
        design: The regressors. The column of ones has no penalty.
        target: 0 or 1 for each row.
        masses: Each row's weight in each fold, of the shape (folds, rows).
        penalty: scikit-learn's 1 / C.
        start: Where each fold's coefficients start from.
    """
    penalties = torch.full((design.width,), penalty, dtype=torch.float64)
    penalties[design.dense.shape[1] - 1] = 0
    chances = design.times(start.float()).sigmoid()
    whitening = _Whitening(design, (masses * chances * (1 - chances)).mean(0), penalties)
    moved = torch.zeros_like(start)

    def loss() -> Tensor:
        coefficients = start + whitening.step(moved)
        logits = design.times(coefficients.float())
        moved.grad = whitening.gradient(
            design.pulled_back(masses * (logits.sigmoid() - target)) + penalties * coefficients
        )
        return cross_entropy(logits, target, masses) + (penalties * coefficients.square()).sum() / 2

    options: dict[str, Any] = {"tolerance_grad": 1e-3, "tolerance_change": 1e-3, "line_search_fn": "strong_wolfe"}
    torch.optim.LBFGS([moved], max_iter=_MOST_STEPS, history_size=10, **options).step(loss)
    return start + whitening.step(moved)
