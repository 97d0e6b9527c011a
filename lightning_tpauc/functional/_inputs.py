"""Checking scores, labels and weights, and bringing every task and every form of logits to one layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._checks import check_choice
from lightning_tpauc.functional._devices import float64_device
from lightning_tpauc.functional._labels import Limit, Regions, checked_names
from lightning_tpauc.functional._pairing import columns_by_name

TaskName = Literal["binary", "multiclass", "multilabel"]
Average = Literal["macro", "weighted", "micro", "none", None]

IGNORED = 2  # the stored label of an ignored sample; the others are 1, and 0 or -1
MODERATE_EXPONENT = 100  # of 2, beyond which weights are rescaled


def index_of(*inputs: Any) -> Any:
    """Return the first pandas index among some inputs, or None."""
    return next((each.index for each in inputs if hasattr(each, "iloc")), None)


def check_aligned(**inputs: Any) -> None:
    """Refuse pandas inputs whose indexes differ."""
    labelled = [(name, each) for name, each in inputs.items() if hasattr(each, "iloc")]
    for name, other in labelled[1:]:
        first_name, first = labelled[0]
        if len(first) == len(other) and not first.index.equals(other.index):
            raise ValueError(
                f"`{first_name}` and `{name}` have different indexes, so their rows may not belong together. Match "
                f"them by label with `{name}.loc[{first_name}.index]`, or by position with `.to_numpy()`."
            )


class Samples(NamedTuple):
    """Scores and int8 labels of shape (samples, columns), and a weight for each row if there are any."""

    scores: Tensor
    labels: Tensor
    weights: Tensor | None = None

    def column(self, index: int) -> "Samples":
        """Return one binary problem, with tensors of shape (samples,)."""
        return Samples(self.scores[:, index], self.labels[:, index], self.weights)

    def counts_mask(self) -> Tensor:
        """Return a mask of the samples of one binary problem that are neither ignored nor weightless."""
        if self.weights is None:
            return self.labels != IGNORED
        return (self.labels != IGNORED) & (self.weights > 0)

    def counted(self) -> "Samples":
        """Keep those samples alone, with weights of a moderate size."""
        keep = self.counts_mask()
        if self.weights is None:
            if keep.all():
                return self
            return Samples(self.scores[keep], self.labels[keep])
        return Samples(self.scores[keep], self.labels[keep], moderated(self.weights)[keep])


def moderated(weights: Tensor) -> Tensor:
    """Bring weights near 1 if their sums or products would leave float64. A power of two changes no ratio."""
    if weights.numel():
        exponent = math.frexp(weights.max().item())[1]
    else:
        exponent = 0
    if abs(exponent) < MODERATE_EXPONENT:
        return weights
    return times_power_of_two(weights, -exponent)


def times_power_of_two(values: Tensor, exponent: int) -> Tensor:
    """Multiply in float64, in two steps, since the factor itself may not be a float."""
    return values.double() * 2.0 ** (exponent // 2) * 2.0 ** (exponent - exponent // 2)


def concatenated(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors, without copying a single one."""
    if len(tensors) == 1:
        return tensors[0]
    return torch.cat(list(tensors))


def joined(parts: Sequence[Samples]) -> Samples:
    """Join batches end to end."""
    scores, labels, weights = zip(*parts, strict=True)
    return Samples(concatenated(scores), concatenated(labels), None if weights[0] is None else concatenated(weights))


def plain_tensor(tensor: Tensor) -> Tensor:
    """Drop a subclass such as MONAI's ``MetaTensor``, whose own rules for indexing and NumPy would apply to results."""
    is_only_a_label = type(tensor) is not Tensor and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    if not is_only_a_label:
        return tensor
    return tensor.as_subclass(Tensor)


def spread_weights(weights: Tensor, shape: torch.Size) -> Tensor:
    """Return a flat weight for each label of that ``shape``. One weight may serve all the pixels of an image."""
    if weights.shape == shape[:1]:
        weights = weights.reshape(shape[:1] + (1,) * (len(shape) - 1)).expand(shape)
    if [size for size in weights.shape if size != 1] != [size for size in shape if size != 1]:
        raise ValueError(f"`sample_weight` must have the shape {tuple(shape)}, got {tuple(weights.shape)}.")
    return weights.reshape(-1)


def as_tensor(values: object, name: str) -> Tensor:
    """Accept tensors, arrays, series and lists. Python floats stay float64, and so a device without it is left."""
    if isinstance(values, Tensor):
        return plain_tensor(values).detach().to(float64_device(values.device))
    try:
        return torch.from_numpy(np.array(values, order="C"))
    except (TypeError, ValueError) as error:
        sample = next((item for item in np.asarray(values, object).flat if not isinstance(item, Number)), values)
        advice = ' Compare text labels with the positive one: `labels == "yes"`.' * (name == "target")
        raise ValueError(
            f"`{name}` must be a tensor or an array of numbers, but holds {sample!r:.40}.{advice}"
        ) from error


def match_shapes(preds: Tensor, other: Tensor, name: str = "target") -> None:
    """Refuse shapes that differ by more than dimensions of size one, which would broadcast silently."""
    if preds.shape != other.shape and preds.squeeze().shape != other.squeeze().shape:
        raise ValueError(
            f"`preds` and `{name}` must have the same shape, got {tuple(preds.shape)} and {tuple(other.shape)}. "
            "Pass one score for each label: `logits[:, 1] - logits[:, 0]` for two outputs (in the mixin, set "
            "`two_logits=True`), or one-hot labels for more."
        )


def check_binary_labels(target: Tensor) -> None:
    """Refuse labels that are neither all 0 or 1, nor all -1 or 1."""
    if target.dtype == torch.bool or target.numel() == 0:
        return
    low, high = (bound.item() for bound in torch.aminmax(target))
    if low >= -1 and high <= 1:
        if low < 0:
            valid = bool((target.abs() == 1).all())
        else:
            valid = not target.is_floating_point() or not target.frac().any()
        if valid:
            return
    found = target.unique()
    raise ValueError(
        f"`target` must hold the labels 0 and 1 (or -1 and 1, or booleans), but holds {found[:6].tolist()}"
        f"{' and more' if len(found) > 6 else ''}. Map the labels to two values, or name a label to leave out "
        "with `ignore_index`."
    )


def _as_scores(preds: Tensor, whole: bool) -> Tensor:
    """Integers that float64 would tie stay int64, if these are all the scores and no other type can join them."""
    if preds.is_floating_point():
        return preds
    if preds.is_complex():
        largest = math.inf
    elif preds.numel():
        largest = preds.double().abs().max().item()
    else:
        largest = 0
    if largest < 2**53:
        return preds.double()
    if whole and (preds.dtype == torch.int64 or largest < 2**63):
        return preds.long()
    raise ValueError(
        f"`preds` must be real numbers, and integers must be below 2**{63 if whole else 53} here. Rank them first."
    )


def _refuse_nan(scores: Tensor, ignored: Tensor | None) -> None:
    if scores.numel() and scores.max().isnan():  # max propagates NaN and allocates nothing
        if ignored is None:
            missing = scores.isnan()
        else:
            missing = scores.isnan() & ~ignored
        if missing.any():
            raise ValueError(
                f"`preds` holds NaN in {int(missing.sum())} of {scores.numel()} scores, and NaN has no rank. "
                "Look for a diverged model or missing inputs."
            )


@dataclass(frozen=True)
class Task:
    """How a task's inputs become binary columns, and how the columns' values become one."""

    name: TaskName = "binary"
    num_classes: int | None = None
    num_labels: int | None = None
    average: Average = "macro"
    softmax: bool = False
    ignore_index: int | None = None
    validate_args: bool = True

    def __post_init__(self) -> None:
        check_choice("task", self.name, TaskName)
        check_choice("average", self.average, Average)
        for task, option, size, least in (
            ("multiclass", "num_classes", self.num_classes, 2),
            ("multilabel", "num_labels", self.num_labels, 1),
        ):
            if self.name == task and (not isinstance(size, int | np.integer) or size < least):
                raise ValueError(f"The {task} task needs `{option}`, an integer of at least {least}, got {size!r}.")
        if self.softmax and self.name != "multiclass":
            raise ValueError("`softmax=True` applies to the multiclass task only. Other tasks take scores as they are.")
        if self.ignore_index is not None and not isinstance(self.ignore_index, int | np.integer):
            raise ValueError(f"`ignore_index` must be an integer or None, got {self.ignore_index!r}.")

    @property
    def columns(self) -> int:
        """The number of scores that each sample has."""
        return int({"multiclass": self.num_classes, "multilabel": self.num_labels}.get(self.name) or 1)

    def read(self, preds: object, target: object, sample_weight: object = None, whole: bool = False) -> Samples:
        """Check one batch, or the ``whole`` data, and lay it out. The scores may share memory with ``preds``."""
        check_aligned(preds=preds, target=target, sample_weight=sample_weight)
        names = list(map(str, getattr(target, "columns", ())))
        if len(names) > 1:
            preds = columns_by_name(preds, names, "preds", "score")
        preds = _as_scores(as_tensor(preds, "preds"), whole and not self.softmax)
        target = as_tensor(target, "target").to(preds.device)
        if self.name == "binary":
            match_shapes(preds, target)
            scores, sample_shape = preds.reshape(-1, 1), target.shape
            target = target.reshape(-1, 1)
        else:
            scores, target, sample_shape = self._classes_last(preds, target)
        if not target.dtype.is_signed and target.dtype != torch.bool:  # where -1 would wrap round
            target = target.int()
        if self.ignore_index is None:
            ignored = None
        else:
            ignored = target == self.ignore_index
        if self.name == "multilabel" and target.is_floating_point():  # where NaN means "not measured"
            if ignored is None:
                ignored = target.isnan()
            else:
                ignored = ignored | target.isnan()
        if self.validate_args:
            _refuse_nan(scores, ignored)
            self._check_labels(target if ignored is None else target[~ignored])
        if self.name == "multiclass":
            target = target == torch.arange(self.columns, device=target.device)
            if self.softmax:
                scores = _log_odds(scores)
        labels = target.to(torch.int8, copy=True)
        if ignored is not None:
            labels.masked_fill_(ignored, IGNORED)
            scores = scores.masked_fill(ignored, 0)
        if sample_weight is None:
            weights = None
        else:
            weights = self._read_weights(sample_weight, sample_shape, preds.device)
        return Samples(scores, labels, weights)

    def _classes_last(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor, torch.Size]:
        if preds.ndim < 2 or preds.shape[1] != self.columns:
            raise ValueError(f"`preds` must have shape (N, {self.columns}, ...), got {tuple(preds.shape)}.")
        sample_shape = preds[:, 0].shape
        scores = preds.movedim(1, -1).reshape(-1, self.columns)
        if self.name == "multilabel":
            match_shapes(preds, target)
            return scores, target.reshape(preds.shape).movedim(1, -1).reshape(-1, self.columns), sample_shape
        if target.squeeze().shape != preds[:, 0].squeeze().shape:
            raise ValueError(
                f"`target` must hold class numbers in the shape {tuple(sample_shape)}, got {tuple(target.shape)}."
            )
        return scores, target.reshape(-1, 1), sample_shape

    def _check_labels(self, target: Tensor) -> None:
        if self.name != "multiclass":
            check_binary_labels(target)
        elif (unknown := target[(target < 0) | (target >= self.columns) | (target != target.long())]).numel():
            raise ValueError(
                f"`target` must hold class numbers from 0 to {self.columns - 1}, but holds {unknown[0].item()}. "
                "Correct `num_classes`, or name a label to leave out with `ignore_index`."
            )

    def _read_weights(self, sample_weight: object, shape: torch.Size, device: torch.device) -> Tensor:
        weights = spread_weights(as_tensor(sample_weight, "sample_weight").to(device), shape)
        if self.validate_args and not (weights.isfinite() & (weights >= 0)).all():
            raise ValueError("`sample_weight` must be finite and not negative.")
        if weights.is_floating_point():
            return weights.clone()
        return weights.double()

    def regions(self, min_tpr: Limit, max_fpr: Limit, labels: Sequence[str] | None, *rules: Any) -> Regions:
        """Return the region of each column. ``rules`` are the other fields of a ``Region``, in their order."""
        names = None
        if self.name != "binary":
            names = checked_names(labels) if labels else list(map(str, range(self.columns)))
        if labels and len(labels) != len(names or ()):
            raise ValueError("`labels` names each class or label of a multiclass or multilabel task.")
        options = dict(zip(("min_fpr", "edges", "scale", "ties"), rules, strict=True))
        regions = Regions.of(min_tpr, max_fpr, names, **options)
        if self.average == "micro" and not regions.are_alike:
            raise ValueError('`average="micro"` pools all columns, so they need one region.')
        return regions

    def problems(self, samples: Samples) -> list[Samples]:
        """Return the binary problems whose values are averaged."""
        if self.average == "micro" and self.columns > 1:
            if samples.weights is None:
                weights = None
            else:
                weights = samples.weights.repeat_interleave(self.columns)
            return [Samples(samples.scores.flatten(), samples.labels.flatten(), weights)]
        return [samples.column(index) for index in range(self.columns)]

    def reduce(self, values: Tensor, positives: Tensor) -> Tensor:
        """Average the problems' values, leaving out the undefined ones as torchmetrics does."""
        if self.name == "binary" or self.average == "micro":
            return values[0]
        if self.average in ("none", None):
            return values
        weights = (positives if self.average == "weighted" else 1.0) * ~values.isnan()
        return (values.nan_to_num() * weights).sum() / weights.sum()


def _log_odds(logits: Tensor) -> Tensor:
    """Return logit(softmax): the order of the probabilities, without their ties at 0 and 1."""
    wide = logits.double()
    # Each class's rivals are summed without it, since subtracting it from the total would cancel.
    before, after = wide.logcumsumexp(1), wide.flip(1).logcumsumexp(1).flip(1)
    nothing = torch.full_like(wide[:, :1], -torch.inf)
    rivals = torch.logaddexp(torch.cat([nothing, before[:, :-1]], 1), torch.cat([after[:, 1:], nothing], 1))
    return (wide - rivals).to(torch.promote_types(logits.dtype, torch.float32))


def read_binary(preds: Any, target: Any, sample_weight: Any = None, ignore_index: int | None = None) -> Samples:
    """Check one binary problem and return it on the CPU, ignored samples included."""
    scores, labels, weights = Task(ignore_index=ignore_index).read(preds, target, sample_weight, True).column(0)
    return Samples(scores.cpu(), labels.cpu(), None if weights is None else weights.cpu())


def comes_from_sigmoid(preds: Tensor) -> bool:
    """Say whether the last thing that was done to some scores, but for reshaping them, was a sigmoid."""
    node: Any = preds.grad_fn
    while node is not None and node.name().startswith(("Squeeze", "View", "Select", "Alias")):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith("Sigmoid")


def one_logit(preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Turn two classes' logits into the logit of the second. Labels may have two columns too, as mixup's do."""
    preds, target = plain_tensor(preds), plain_tensor(target)
    if preds.ndim < 2 or preds.shape[1] != 2:
        raise ValueError(f"With `two_logits=True`, `preds` must have the shape (N, 2, ...), got {tuple(preds.shape)}.")
    if preds.dtype == torch.bfloat16:  # whose differences would tie. float16 must still be known as such.
        preds = preds.float()
    return preds[:, 1] - preds[:, 0], target[:, 1] if target.shape == preds.shape else target


def hardened(target: Tensor) -> Tensor:
    """Give each soft label its likelier class, for whatever counts the classes. Other labels stay as they are."""
    if not target.is_floating_point():
        return target
    return target.round()
