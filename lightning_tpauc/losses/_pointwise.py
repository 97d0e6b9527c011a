"""The competitors that score each sample by itself: cross-entropy, its re-weighted forms and the focal loss."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.losses._base import BinaryObjective, RunFacts
from lightning_tpauc.losses._batch import Batch, divisor_floor


def checked_counts(class_counts: tuple[int, int] | None) -> tuple[int, int] | None:
    """Return the positives and the negatives as plain integers, or refuse them."""
    if class_counts is not None and (len(class_counts) != 2 or min(class_counts) <= 0):
        raise ValueError(f"`class_counts` must be (positives, negatives), both above 0, got {class_counts}.")
    if class_counts is None:
        return None
    return (int(class_counts[0]), int(class_counts[1]))


class CrossEntropyLoss(BinaryObjective):
    """BCE: binary cross-entropy, as the mean over the samples of all processes.

    Examples:
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> CrossEntropyLoss()(preds, target)
        tensor(0.6931)
    """

    needs_pairs = False
    takes_weights = True
    focusing = 0.0

    def _class_weights(self) -> tuple[float, float]:
        return 1.0, 1.0

    def _takes_label_axis(self) -> bool:
        return type(self) in (CrossEntropyLoss, FocalLoss)

    def _sample_weights(self, batch: Batch, masses: Tensor) -> Tensor:
        of_positives, of_negatives = self._class_weights()
        if of_positives == of_negatives == 1:
            return masses.sum(0)
        positives, negatives = masses.unbind()
        return torch.add(positives if of_positives == 1 else of_positives * positives, negatives, alpha=of_negatives)

    def risk(self, batch: Batch) -> Tensor:
        masses, ease = batch.masses(), batch.logits() * torch.sub(*batch.classes.unbind())
        gains = logsigmoid(ease)  # whose sign is turned once, at the end
        if self.focusing:
            gains = gains * (self.focusing * logsigmoid(-ease)).exp()  # no infinite slope below a power of 1
        total = (gains * self._sample_weights(batch, masses)).sum(-1)
        return batch.total(total) / batch.total(masses.sum((0, -1))).clamp_min(divisor_floor(masses.dtype)).neg_()


class FocalLoss(CrossEntropyLoss):
    """The focal loss: cross-entropy that gives less weight to easy samples (Lin et al., ICCV 2017).

    Each sample's cross-entropy is multiplied by its hardness to the power ``focusing``. Hardness is the probability
    that the model gives to the wrong class.

    Args:
        focusing: The power, which that paper calls γ.

    Examples:
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> FocalLoss(focusing=2)(preds, target)
        tensor(0.1733)
    """

    def __init__(self, focusing: float = 2.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.focusing = check_positive("focusing", focusing)


class ReweightedLoss(CrossEntropyLoss):
    """CE-RW: cross-entropy with each class weighed by its inverse frequency. The two weights sum to 2.

    Args:
        class_counts: The numbers of positives and negatives in the training set. By default ``TPAUCMixin`` gets them
            from the DataModule.

    Examples:
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> ReweightedLoss((1, 3))(preds, target)
        tensor(0.5199)
    """

    def __init__(self, class_counts: tuple[int, int] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.class_counts = checked_counts(class_counts)

    def _adopt(self, facts: RunFacts) -> None:
        super()._adopt(facts)
        self.class_counts = self.class_counts or facts.class_counts

    def get_extra_state(self) -> list[int]:
        return list(self.class_counts or ())

    def set_extra_state(self, state: list[int]) -> None:
        self.class_counts = self.class_counts or ((state[0], state[1]) if state else None)

    def _effective_number(self, count: int) -> float:
        return count

    def _class_weights(self) -> tuple[float, float]:
        if self.class_counts is None:
            raise ValueError(
                f"{type(self).__name__} needs `class_counts=(positives, negatives)`. Pass them, or train through "
                "`TPAUCMixin` with a `LongTailDataModule`."
            )
        positives, negatives = map(self._effective_number, self.class_counts)
        return 2 * negatives / (positives + negatives), 2 * positives / (positives + negatives)


class ClassBalancedLoss(ReweightedLoss):
    """Cross-entropy with each class weighed by the inverse of its effective size (Cui et al., CVPR 2019).

    This is class-balanced cross-entropy (CBCE) or, with ``focusing``, the class-balanced focal loss (CBFocal).

    Args:
        class_counts: The numbers of positives and negatives in the training set. By default ``TPAUCMixin`` gets them
            from the DataModule.
        overlap: That paper's β. A class of n samples counts as (1 - βⁿ) / (1 - β).
        focusing: The focal loss's power; 0 gives CBCE.

    Examples:
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> ClassBalancedLoss((100, 100))(preds, target)
        tensor(0.6931)
    """

    def __init__(
        self,
        class_counts: tuple[int, int] | None = None,
        *,
        overlap: float = 0.999,
        focusing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(class_counts, **kwargs)
        if not 0 < overlap < 1:
            raise ValueError(f"`overlap` must lie strictly between 0 and 1, such as 0.999, got {overlap}.")
        self.overlap = overlap
        self.focusing = focusing and check_positive("focusing", focusing)

    def _effective_number(self, count: int) -> float:
        return -math.expm1(count * math.log(self.overlap)) / (1 - self.overlap)
