"""Draw the figures of the slides from simulations: python examples/slides_figures.py [--out DIR] [NAME ...].

Each function draws one figure, and prints the numbers that its claim rests on.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import roc_curve

from lightning_tpauc import ExponentialWeighting, PolynomialWeighting, TPAUCLoss
from lightning_tpauc.functional import excess_risk_rate, tpauc_risks, two_way_partial_auc, upper_bound_condition

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def labels(size: int) -> torch.Tensor:
    """As many positives as negatives, ``size`` of each."""
    return (torch.arange(2 * size) < size).long()


def weightings() -> Figure:
    """The weighting ψ and its dual penalty φ, for both families."""
    figure, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
    grid = torch.linspace(0, 1, 500)
    families = ((PolynomialWeighting, (1.5, 3, 5, 11)), (ExponentialWeighting, (2, 5, 10, 30)))
    for (left, right), (family, gammas) in zip(axes, families, strict=True):
        for gamma in gammas:
            left.plot(grid, family(gamma)(grid), label=f"γ = {gamma}")
            right.plot(grid, family(gamma).penalty(grid))
        left.set(title=f"{family.__name__}: ψ", xlabel="hardness", ylabel="weight")
        right.set(title=f"{family.__name__}: φ", xlabel="weight", ylabel="penalty")
        left.legend()
    return figure


def upper_bound() -> Figure:
    """Proposition 2 in the slides' 50 trials: 100 scores from N(0.5, 0.08) and 100 from N(0.3, 0.08)."""
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
    for panel, gamma, shape in zip(axes, (11, 1.5), ("concave", "convex"), strict=True):
        options = {**REGION, "weighting": PolynomialWeighting(gamma), "from_logits": False}
        conditions = bounds = 0
        for trial in range(50):
            preds = (0.3 + 0.2 * labels(100) + 0.08 * torch.randn(200)).clamp(0, 1)
            condition, risks = (
                upper_bound_condition(preds, labels(100), **options),
                tpauc_risks(preds, labels(100), **options),
            )
            conditions, bounds = conditions + condition.holds, bounds + bool(risks.weighted >= risks.hard)
            panel.plot(condition.p, condition.rho, color="C0", alpha=0.3, label=None if trial else "$ρ_p$")
            panel.plot(condition.p, condition.xi, color="C1", alpha=0.3, label=None if trial else "$ξ_q$")
        title = f"γ = {gamma} ({shape}): condition {conditions}/50, bound {bounds}/50"
        panel.set(title=title, xlabel="p", yscale="log")
        panel.legend()
        print(title)
    return figure


def normality() -> Figure:
    """Theorem 1: the estimate is normal, with a spread that falls as 1/√n."""
    figure, (shape, spread) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    sizes = np.array([50, 100, 200, 400, 800, 1600])
    values = np.array(
        [
            [two_way_partial_auc(torch.randn(2 * n) + 2 * labels(n), labels(n), **REGION) for _ in range(500)]
            for n in sizes
        ]
    )
    grid = np.linspace(-4, 4, 200)
    shape.hist(stats.zscore(values[-1]), bins=25, density=True, alpha=0.6, label=f"n = {sizes[-1]}")
    shape.plot(grid, stats.norm.pdf(grid), label="N(0, 1)")
    shape.set(title="500 estimates, standardised", xlabel="standard deviations from the mean")
    deviations = values.std(1)
    spread.loglog(sizes, deviations, "o", label="simulated")
    spread.loglog(sizes, deviations[-1] * np.sqrt(sizes[-1] / sizes), label="1/√n")
    slope = np.polyfit(np.log(sizes), np.log(deviations), 1)[0]
    spread.set(title=f"Spread, with slope {slope:.2f}", xlabel="samples of each class", ylabel="standard deviation")
    shape.legend()
    spread.legend()
    print(f"slope of the spread: {slope:.2f}")
    return figure


def excess_risk() -> Figure:
    """Theorem 2 for a linear model in 10 dimensions, trained on Poly's risk with detached, normalised weights."""
    dimensions, sizes = 10, [25, 50, 100, 200, 400, 800, 1600]
    loss = TPAUCLoss(PolynomialWeighting(3), detach_weights=True, normalize_weights=True)

    def draw(size: int) -> torch.Tensor:
        return torch.randn(2 * size, dimensions) + 2 / dimensions**0.5 * labels(size)[:, None]

    def gaps(size: int) -> tuple[float, float]:
        inputs, model = draw(size), torch.nn.Linear(dimensions, 1)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
        for _ in range(60):
            optimizer.zero_grad()
            loss(model(inputs), labels(size)).backward()
            optimizer.step()
        seen, unseen = (
            tpauc_risks(model(x), labels(len(x) // 2), **REGION, weighting=loss.weighting)
            for x in (inputs, draw(20_000))
        )
        return abs(unseen.zero_one - seen.zero_one).item(), (unseen.zero_one - seen.weighted).item()

    between_samples, over_objective = np.array([[gaps(size) for _ in range(15)] for size in sizes]).mean(1).T
    rates = np.array([excess_risk_rate(dimensions + 1, size, size) for size in sizes])
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    left.loglog(sizes, between_samples, "o", label="simulated")
    left.loglog(sizes, rates * np.exp(np.log(between_samples / rates).mean()), label="Theorem 2's rate, rescaled")
    left.set(title="|true 0-1 risk − training 0-1 risk|", xlabel="training samples of each class")
    left.legend()
    right.semilogx(sizes, over_objective, "o-")
    right.axhline(0, color="grey")
    right.set(title="true 0-1 risk − weighted training risk", xlabel="training samples of each class")
    print(f"slope of the gap: {np.polyfit(np.log(sizes), np.log(between_samples), 1)[0]:.2f}")
    return figure


def opposite_orders() -> Figure:
    """Two models that the one-way and the two-way area rank in opposite orders."""
    figure, axes = plt.subplots(figsize=(6, 5), layout="constrained")
    target, quantiles = labels(5000), torch.special.ndtri((torch.arange(5000) + 0.5) / 5000)
    for name, (mean, deviation) in {"A": (1.25, 0.4), "B": (2.6, 2.6)}.items():
        preds = torch.cat([mean + deviation * quantiles, quantiles])
        one_way, two_way = (two_way_partial_auc(preds, target, min_tpr=low, max_fpr=0.3) for low in (0, 0.7))
        label = f"{name}: OPAUC {one_way:.3f}, TPAUC {two_way:.3f}"
        axes.plot(*roc_curve(target, preds)[:2], label=label)
        print(label)
    axes.fill_between([0, 0.3], 0, 1, color="grey", alpha=0.12, label="one-way region")
    axes.fill_between([0, 0.3], 0.7, 1, color="C2", alpha=0.2, label="two-way region")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(loc="lower right")
    return figure


FIGURES = {draw.__name__: draw for draw in (weightings, upper_bound, normality, excess_risk, opposite_orders)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(FIGURES)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("figures"))
    args = parser.parse_args()
    if unknown := set(args.names) - set(FIGURES):
        parser.error(f"there is no figure {unknown.pop()!r}; choose from {', '.join(FIGURES)}")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names or FIGURES:
        torch.manual_seed(0)
        FIGURES[name]().savefig(args.out / f"{name}.png")


if __name__ == "__main__":
    main()
