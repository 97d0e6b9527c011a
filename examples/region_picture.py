"""Draw the README's picture of the region: python examples/region_picture.py docs/region.png."""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

MIN_TPR, MAX_FPR, BLUE = 0.7, 0.3, "#0072B2"


def draw() -> Figure:
    """Shade the part of the region that lies under the ROC curve of two normal classes."""
    fpr = np.linspace(0, 1, 2001)
    tpr = norm.cdf(norm.ppf(fpr) + 2)
    figure = Figure(figsize=(6.4, 2.5), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(
        [0, MAX_FPR], MIN_TPR, 1, color="#E69F00", alpha=0.3, linewidth=0, label="the region: your limits"
    )
    is_inside = (fpr <= MAX_FPR) & (tpr >= MIN_TPR)
    axes.fill_between(
        fpr, MIN_TPR, tpr, where=is_inside, color=BLUE, alpha=0.6, label="TPAUC: its share under the curve"
    )
    axes.plot(fpr, tpr, color="black", label="the model's ROC curve")
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="false positive rate (FPR)", ylabel="true positive rate (TPR)")
    axes.set_xticks([0, MAX_FPR, 1], ["0", "max_fpr", "1"])
    axes.set_yticks([0, MIN_TPR, 1], ["0", "min_tpr", "1"])
    axes.legend(loc="lower right", frameon=False)
    return figure


if __name__ == "__main__":
    draw().savefig(sys.argv[1] if sys.argv[1:] else "region.png", dpi=130)
