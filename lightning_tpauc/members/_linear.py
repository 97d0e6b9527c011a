"""The linear, additive and n-gram members, and the penalised regression that fits them."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from lightning_tpauc._privacy import blurred
from lightning_tpauc._types import Options
from lightning_tpauc.losses._band import BandWeighting
from lightning_tpauc.losses._batch import Batch
from lightning_tpauc.members._problem import FittedMember, FoldedProblem
from lightning_tpauc.models._fitted import ENCODED, TERM, Additive, Pieces, Terms

_ROWS_FOR_CURVATURE, _WIDEST_CURVATURE = 6000, 3000
_MOST_STEPS = 100

PENALTIES = [10 ** (power / 2) for power in range(8, -7, -1)]
_PIECES, _EXTREME_SHARE = 6, 0.002
_BAND_ROUNDS = 5
_MOST_NUMBERS, _ROWS_AT_A_TIME = 1_000_000_000, 4096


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
        if not self.sparse.shape[1]:
            return logits
        return logits + torch.from_numpy(self.sparse @ sparse.T.numpy()).T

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

    options: Options = {"tolerance_grad": 1e-3, "tolerance_change": 1e-3, "line_search_fn": "strong_wolfe"}
    torch.optim.LBFGS([moved], max_iter=_MOST_STEPS, history_size=10, **options).step(loss)
    return start + whitening.step(moved)


def _knots(values: np.ndarray) -> np.ndarray:
    """Return where a curve may bend: at even shares of the rows. A common value counts as one piece at most."""
    distinct, counts = np.unique(blurred(values).astype(values.dtype), return_counts=True)
    if len(distinct) <= _PIECES + 1:
        return distinct
    if counts.max() > len(values) / _PIECES:
        counts = counts.clip(max=(len(values) - counts.max()) / (_PIECES - 1))
    levels = np.linspace(_EXTREME_SHARE, 1 - _EXTREME_SHARE, _PIECES + 1) * counts.sum()
    return np.unique(distinct[counts.cumsum().searchsorted(levels)])


def pieces_of(problem: FoldedProblem, curved: bool) -> Pieces:
    """Return a ramp from 0 to 1 between each two knots of each number, or else the number in standard deviations."""
    pieces: list[tuple[float, ...]] = []
    encoded = problem.kinds.count(ENCODED)
    for column, kind in enumerate(problem.kinds):
        if kind == ENCODED:  # which together vary as much as one number, so that one penalty suits both
            pieces.append((column, 0, encoded**-0.5, -math.inf, math.inf))
            continue
        values = problem.features[:, column]
        if kind > 1 or kind == TERM or values.min() == values.max():
            continue
        if kind == 1:
            pieces.append((column, values.min(), 1 / np.ptp(values), -math.inf, math.inf))
        elif curved:
            knots = _knots(values)
            pieces += [(column, low, 1 / (high - low), 0, 1) for low, high in zip(knots, knots[1:], strict=False)]
        else:
            pieces.append((column, values.mean(dtype=float), 1 / values.std(dtype=float), -math.inf, math.inf))
    columns, *others = torch.tensor(pieces, dtype=torch.float64).reshape(-1, len(Pieces._fields)).T
    return Pieces(columns.long(), *(field.float() for field in others))


def design_of(problem: FoldedProblem, pieces: Pieces) -> tuple[Design, np.ndarray]:
    """Return the regressors, and where the codes of each column of categories start among the sparse ones."""
    from scipy.sparse import csr_array

    rows, width = len(problem.features), len(pieces.columns)
    if rows * width > _MOST_NUMBERS:
        raise ValueError(
            f"A linear or additive model of {rows:,} rows and {width:,} terms is over the limit of {_MOST_NUMBERS:,} "
            "numbers. Exclude some columns, or use other `members`."
        )
    dense = torch.ones(rows, width + 1)
    for part, features in zip(
        dense.split(_ROWS_AT_A_TIME), torch.from_numpy(problem.features).split(_ROWS_AT_A_TIME), strict=True
    ):
        part[:, :-1] = pieces.of(features)
    first_codes = np.cumsum([0, *(problem.kinds[column] for column in problem.coded)])
    codes = (problem.features[:, problem.coded].astype(np.int64) + first_codes[:-1]).ravel()
    entries = np.ones(len(codes), np.float32), codes, np.arange(rows + 1) * len(problem.coded)
    return Design(dense, csr_array(entries, (rows, first_codes[-1]))), first_codes[:-1]


class LabelFit:
    """The coefficients of one label in every fold, each in a row.

    Attributes:
        penalty: The one with the lowest cross-entropy on the held-out rows of all folds.
    """

    def __init__(self, problem: FoldedProblem, design: Design, label: int) -> None:
        self._design, self._region = design, problem.regions[label]
        self._target = torch.from_numpy(np.nan_to_num(problem.target[:, label])).float()
        masses = torch.from_numpy(problem.masses(label)).float()
        is_left_out = torch.from_numpy(problem.held_out_in) == torch.arange(problem.folds)[:, None]
        self._training, self._held_out = masses * ~is_left_out, masses * is_left_out
        self.coefficients = torch.zeros(problem.folds, design.width, dtype=torch.float64)
        positives = self._training @ self._target
        share = (positives + 0.5) / (self._training.sum(1) + 1)
        self.coefficients[:, design.dense.shape[1] - 1] = share.logit()
        self.penalty = PENALTIES[0]
        if positives.sum() > 0 and (self._training @ (1 - self._target)).sum() > 0:
            self._choose_penalty()
            if problem.with_band:
                self._fit_for_the_region()

    def logits(self) -> Tensor:
        """Return each fold's logits of all rows."""
        return self._design.times(self.coefficients.float())

    def _choose_penalty(self) -> None:
        """Loosen it until the held-out rows clearly lose. Each fit starts from the one before."""
        coefficients, lowest = self.coefficients, math.inf
        for penalty in PENALTIES:
            coefficients = fit_logistic(self._design, self._target, self._training, penalty, coefficients)
            loss = cross_entropy(self._design.times(coefficients.float()), self._target, self._held_out).item()
            if loss > lowest + 0.5:
                return
            if loss < lowest:
                self.coefficients, self.penalty, lowest = coefficients, penalty, loss

    def _fit_for_the_region(self) -> None:
        band = BandWeighting(self._region.min_tpr, self._region.max_fpr)
        classes = torch.stack([self._target, 1 - self._target])[:, None].expand(-1, len(self._training), -1)
        weights = torch.ones_like(self._training)
        for _ in range(_BAND_ROUNDS):
            batch = Batch(
                self.logits(), classes, None, from_logits=True, distributed=False, sample_weight=self._training
            )
            weights = (weights + band.weigh(batch)) / 2  # a whole step would swing to and fro
            masses = self._training * weights
            self.coefficients = fit_logistic(self._design, self._target, masses, self.penalty, self.coefficients)


@torch.no_grad()
def _fit_labels(problem: FoldedProblem, design: Design) -> tuple[Tensor, np.ndarray]:
    """Return the folds' mean coefficients with a column for each label, and the held-out logits."""
    held_out, means = np.full(problem.target.shape, np.nan), []
    rows = np.flatnonzero(problem.held_out_in >= 0)
    for label in range(len(problem.regions)):
        fit = LabelFit(problem, design, label)
        held_out[rows, label] = fit.logits()[problem.held_out_in[rows], rows].numpy()
        means.append(fit.coefficients.mean(0).float())
    return torch.stack(means, 1), held_out


def fit_additive(problem: FoldedProblem, curved: bool) -> FittedMember:
    """Fit curves, or else straight lines. The folds share their pieces, so their mean is one such model too."""
    pieces = pieces_of(problem, curved)
    design, first_codes = design_of(problem, pieces)
    coefficients, held_out = _fit_labels(problem, design)
    width = len(pieces.columns)
    weights, bias, code_values = coefficients.tensor_split([width, width + 1])
    tensors: dict[str, Any] = {"weights": weights, "bias": bias[0], "code_values": code_values}
    tensors |= {"coded": torch.tensor(problem.coded), "first_codes": torch.from_numpy(first_codes)}
    return FittedMember(Additive(**pieces._asdict(), **tensors), held_out)


def fit_ngrams(problem: FoldedProblem) -> FittedMember:
    """Fit a coefficient for each term of the vocabulary."""
    from scipy.sparse import csr_array

    first = problem.kinds.index(TERM)
    terms, weights = np.hsplit(problem.features[:, first:], 2)
    rows, slots = weights.nonzero()
    entries = weights[rows, slots], (rows, terms[rows, slots].astype(np.int64))
    design = Design(torch.ones(len(terms), 1), csr_array(entries, (len(terms), problem.terms)))
    coefficients, held_out = _fit_labels(problem, design)
    columns = torch.arange(first, len(problem.kinds))
    return FittedMember(Terms(columns=columns, coefficients=coefficients[1:], bias=coefficients[0]), held_out)
