"""What ``evaluate`` returns: the findings, and the ways of showing them."""

from typing import TYPE_CHECKING

from lightning_tpauc.evaluation._findings import Findings
from lightning_tpauc.evaluation._plot import plot
from lightning_tpauc.evaluation._summary import Summary, rendered, results_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Evaluation(Findings):
    """The result of ``evaluate``: the two-way partial AUC, its confidence interval, thresholds and their rates.

    Each result is computed when you first ask for it.

    Several members refer to the threshold *in use*. This is the threshold that you gave. If you gave none, it is the
    threshold that these samples certify (``certified``) or, failing that, their ``operating_point``.

    Attributes:
        threshold: The threshold that was given, or None.
        deployed: If the threshold came from a trained run, the ``Guarantee`` that the run holds for it.

    Examples:
        >>> from lightning_tpauc import evaluate
        >>> result = evaluate(range(200), [0] * 100 + [1] * 100, min_tpr=0.9, max_fpr=0.2)
        >>> result.tpauc, result.guarantee.certified, result.rates.threshold, round(result.rates.tpr.low, 3)
        (1.0, True, 100.0, 0.964)
    """

    def plot(
        self, ax: "Axes | None" = None, *, label: str | None = None, zoom: bool = False, band: bool = True
    ) -> "Axes":
        """Draw the ROC curve with its confidence band, the region and the threshold in use, and return the axes.

        Args:
            ax: The matplotlib axes to draw on, by default those of a new pyplot figure. Several evaluations can share
                the same axes.
            label: The model's name in the legend.
            zoom: Show only the region where TPR >= ``min_tpr`` and FPR <= ``max_fpr``.
            band: Whether to draw the confidence band. The band holds at each FPR separately, not for the whole curve at
                once.
        """
        self._curve()
        return plot(self, ax, label, zoom, band)

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with one row for all samples and one for each subgroup."""
        return results_frame(self)

    def summary(self) -> Summary:
        """Return the results in words, as the commands and the report show them, and as ``numbers``."""
        return Summary(self)

    def _repr_html_(self) -> str:
        return rendered("notebook.html", summary=self.summary())

    def __repr__(self) -> str:
        caution = f", cautions={self.cautions}" * bool(self.cautions)
        return f"Evaluation(tpauc={self.tpauc:.4f}, low={self.low:.4f}, high={self.high:.4f}{caution})"
