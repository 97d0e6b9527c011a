"""The preset `additive` beside a tuned logistic regression: python -m benchmarks.additive SUITE OUT.

It takes the same arguments as benchmarks.tables, and uses the regions for linear models.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

from benchmarks.tables import compare, split
from lightning_tpauc import TPAUCEstimator, evaluate

FORMS = {
    "`additive`": ("additive", "band"),
    "additive, `bce`": ("additive", "bce"),
    "linear, `band`": ("linear", "band"),
    "linear, `bce`": ("linear", "bce"),
}
PEER = "logistic regression, tuned"


def tuned_logistic(inputs: np.ndarray, target: np.ndarray, test: np.ndarray, solver: str) -> np.ndarray:
    """Return the scores of scikit-learn's model on standardised inputs, with the penalty that five folds choose."""
    scaler, grid = StandardScaler().fit(inputs), {"C": np.logspace(-4, 3, 8)}
    search = GridSearchCV(LogisticRegression(solver=solver, max_iter=300), grid, scoring="neg_log_loss")
    return search.fit(scaler.transform(inputs), target).decision_function(scaler.transform(test))


def trial(path: Path, side: float, seed: int) -> dict[str, float]:
    frame, is_test, region = split(path, side, seed)
    target, scores = frame.pop("y").to_numpy(), {}
    for name, (member, objective) in FORMS.items():
        options = {"members": [member], "model.objective": objective}
        model = TPAUCEstimator("additive", **region, options=options, random_state=seed)
        scores[name] = model.fit(frame[~is_test], target[~is_test]).decision_function(frame[is_test])
    inputs = pd.get_dummies(frame).to_numpy(float)
    scores[PEER] = tuned_logistic(inputs[~is_test], target[~is_test], inputs[is_test], "newton-cholesky")
    return {name: 100 * evaluate(own, target[is_test], **region).tpauc for name, own in scores.items()}


if __name__ == "__main__":
    curved, plain_curved, straight, plain_straight = FORMS
    compare(__doc__, trial, "linear", [(curved, PEER), (curved, plain_curved), (straight, plain_straight)])
