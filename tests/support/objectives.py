"""Every objective, by a name, for the tests that all of them must pass."""

from typing import get_args

from lightning_tpauc import losses
from lightning_tpauc.losses._named import ObjectiveName, make_objective

_COMPOSED = {
    "exponential": lambda: losses.TPAUCLoss(surrogate="exponential"),
    "hinge": lambda: losses.TPAUCLoss(surrogate="hinge", margin=0.5),
    "squared_hinge": lambda: losses.TPAUCLoss(surrogate="squared_hinge", margin=0.5),
    "normalised": lambda: losses.TPAUCLoss(normalize_weights=True),
    "convex": lambda: losses.TPAUCLoss(losses.PolynomialWeighting(1.2), normalize_weights=True),
    "own-psi": lambda: losses.TPAUCLoss(losses.CustomWeighting(lambda t: t.sqrt())),
    "own-phi": lambda: losses.TPAUCLoss(losses.CustomWeighting(penalty=lambda v: v**4 / 4)),
    "own-surrogate": lambda: losses.TPAUCLoss(surrogate=lambda t: (1 - t) ** 3),
    "one-way-hardest": lambda: losses.TPAUCLoss(losses.OneWayWeighting(losses.HardestWeighting())),
    "soft-focal": lambda: losses.FocalLoss(0.5),
    "sharp-sota": lambda: losses.SOTAsLoss(0.01),
    "mixed": lambda: losses.WeightedSum([make_objective("tpauc"), losses.ReweightedLoss()], [1, 0.25]),
    "normalised-exp": lambda: losses.TPAUCLoss(losses.ExponentialWeighting(), normalize_weights=True),
    "band-pairs": lambda: losses.TPAUCLoss(losses.BandWeighting(), normalize_weights=True),
    "warming-up": lambda: make_objective("band", warmup_steps=2),
    "memory": lambda: losses.WithMemory(make_objective("tpauc"), 50),
    "logistic-memory": lambda: losses.WithMemory(make_objective("logistic"), 50),
}
NAMES = [*get_args(ObjectiveName), *_COMPOSED]


def build(name, ignore_index=None):
    objective = _COMPOSED[name]() if name in _COMPOSED else name
    return make_objective(objective, min_tpr=0.7, max_fpr=0.3, ignore_index=ignore_index, class_counts=(100, 900))


def takes_weights(name):
    return "memory" not in name and not build(name).needs_index
