"""From a score to a probability."""

from typing import NamedTuple

import numpy as np

from lightning_tpauc.functional._checks import check_open_share
from lightning_tpauc.functional._inputs import Samples

_LEAST_SLOPE = 1e-3  # in standard deviations of the scores, so that probabilities keep the scores' order


class Calibration(NamedTuple):
    """A straight line from the score to the probability's logit (Platt, 1999), and the prevalence that it is for."""

    slope: float
    intercept: float
    prevalence: float

    @classmethod
    def of(cls, samples: Samples) -> "Calibration | None":
        """Fit it to counted, held-out samples. They must have both classes."""
        from scipy.optimize import minimize
        from scipy.special import expit, logit

        finite = samples.scores.isfinite()
        scores, positive = samples.scores[finite].double().numpy(), (samples.labels[finite] == 1).numpy()
        positives, negatives = positive.sum(), (~positive).sum()
        if not positives or not negatives:
            return None
        if samples.weights is None:
            weights = np.ones(len(scores))
        else:
            weights = samples.weights[finite].double().numpy()
        weights = weights / weights.sum()
        # Platt's targets stop short of 0 and 1, so that classes which do not overlap still give a finite slope.
        target = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        centre, spread, prevalence = scores.mean(), scores.std() or 1.0, float(weights @ positive)
        standard = (scores - centre) / spread

        def loss(line: np.ndarray) -> tuple[float, list[float]]:
            logits = line[0] * standard + line[1]
            slopes = weights * (expit(logits) - target)
            return weights @ (np.logaddexp(0, logits) - target * logits), [slopes @ standard, slopes.sum()]

        start, bounds = [1, logit(np.clip(prevalence, 1e-9, 1 - 1e-9))], [(_LEAST_SLOPE, None), (None, None)]
        slope, intercept = minimize(loss, start, jac=True, bounds=bounds, tol=1e-10).x.tolist()
        return cls(float(slope / spread), float(intercept - slope * centre / spread), prevalence)

    def at_prevalence(self, prevalence: float | None) -> "Calibration":
        """Return the one for another share of positives, where each class still scores as it did."""
        from scipy.special import logit

        if prevalence is None:
            return self
        check_open_share("prevalence", prevalence, 0.01)
        return Calibration(self.slope, float(self.intercept + logit(prevalence) - logit(self.prevalence)), prevalence)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the chance that each sample is positive."""
        from scipy.special import expit

        return expit(self.slope * scores + self.intercept)
