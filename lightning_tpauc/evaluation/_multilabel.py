"""What ``evaluate`` returns for many labels."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._guarantee import Guarantee
from lightning_tpauc.evaluation._label_findings import LabelFindings
from lightning_tpauc.evaluation._label_plot import draw_labels, labels_plot_size
from lightning_tpauc.evaluation._label_tables import labels_cautions, labels_frame, labels_html
from lightning_tpauc.functional._labels import UNNAMED, by_label

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class MultilabelEvaluation(LabelFindings):
    """The result of ``evaluate(..., task="multilabel")``: an evaluation of each label, and their mean.

    Attributes:
        labels: A dict from each label's name to its ``Evaluation``, which covers the rows where that label was
            measured.

    Examples:
        >>> from lightning_tpauc import evaluate
        >>> preds = [[row, -row] for row in range(100)]
        >>> target = [[row >= 60, row < 30 if row % 10 else float("nan")] for row in range(100)]
        >>> result = evaluate(preds, target, task="multilabel", labels=["a", "b"], min_tpr=0.6, max_fpr=0.4)
        >>> result.tpauc, result.labels["b"].counts
        (1.0, (27, 63))
    """

    @property
    def cautions(self) -> list[str]:
        """Messages about labels whose scores look wrong, or whose intervals may be unreliable."""
        return labels_cautions(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each label's two-way partial AUC with its interval, worst first, and return the axes.

        Args:
            ax: Where to draw, by default in a new pyplot figure.
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=labels_plot_size(self), layout="constrained")[1]
        draw_labels(self, ax)
        return ax

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with a row for each label, and one for each of its subgroups."""
        return labels_frame(self)

    def _repr_html_(self) -> str:
        return labels_html(self)

    def __repr__(self) -> str:
        values = f"tpauc={self.tpauc:.4f}, low={self.low:.4f}, high={self.high:.4f}, labels={len(self.labels)}"
        return f"MultilabelEvaluation({values}{f', left_out={self.left_out}' if self.left_out else ''})"


AnyEvaluation = Evaluation | MultilabelEvaluation


def each_label(result: AnyEvaluation) -> Mapping[str, Evaluation]:
    """Return the evaluation of each label. A binary problem has one, without a name."""
    return result.labels if isinstance(result, MultilabelEvaluation) else by_label(result)


def deployed_on(
    result: AnyEvaluation, guarantees: Mapping[str, Guarantee], calibrations: Mapping[str, Calibration]
) -> AnyEvaluation:
    """Return the same evaluation at a run's thresholds, and with its calibrations."""
    if isinstance(result, MultilabelEvaluation):
        return result.deploying(guarantees, calibrations)
    return result.deploying(guarantees[UNNAMED], calibrations.get(UNNAMED))
