import pytest
import torch

from lightning_tpauc import ExponentialWeighting, PolynomialWeighting
from lightning_tpauc.functional import excess_risk_rate, tpauc_risks, upper_bound_condition
from tests.support.reference import pair_matrix_risk, scored

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}
PSI = PolynomialWeighting(5)


def pair_tables(logits, target):
    positives = logits[target == 1].sigmoid().sort().values[:, None]
    negatives = logits[target == 0].sigmoid().sort(descending=True).values
    hard = torch.zeros(len(positives), len(negatives), dtype=torch.bool)
    hard[: len(positives) * 3 // 10, : len(negatives) * 3 // 10] = True
    return positives - negatives, ((1 - positives) * negatives) ** 0.25, hard


@pytest.mark.parametrize("surrogate", [None, lambda t: (-t).exp()])
def test_risks_match_the_pair_matrix(surrogate):
    logits, target = scored(200, shift=2)
    differences, _, hard = pair_tables(logits, target)
    ell = surrogate or (lambda t: (1 - t) ** 2)
    expected = (
        pair_matrix_risk(logits, target, PSI, ell),
        (ell(differences) * hard).mean(),
        ((differences < 0) & hard).double().mean(),
    )
    torch.testing.assert_close(
        tuple(tpauc_risks(logits, target, **REGION, weighting=PSI, surrogate=surrogate)), expected
    )


def test_rho_and_xi_match_the_pair_matrix():
    logits, target = scored(600)
    differences, weight, hard = pair_tables(logits, target)
    loss = (1 - differences) ** 2

    def norm(values, power):
        return (values**power).mean() ** (1 / power)

    condition = upper_bound_condition(logits, target, **REGION, weighting=PSI)
    for p, rho, xi in zip(*condition[:3], strict=True):
        assert rho == pytest.approx(norm(weight[~hard], p) / norm(1 - weight[hard], 2))
        assert xi == pytest.approx(hard.sum() / (~hard).sum() * norm(loss[hard], 2) / norm(loss[~hard], -p / (1 - p)))


def test_the_condition_is_sufficient():
    outcomes = set()
    for seed in range(150):
        logits, target = scored(80, shift=seed % 5, seed=seed)
        weighting = (PolynomialWeighting(1.3), PolynomialWeighting(2), PSI, ExponentialWeighting(10))[seed % 4]
        inputs, options = (logits * (1 + seed % 3), target), REGION | {"weighting": weighting}
        risks = tpauc_risks(*inputs, **options)
        assert risks.hard >= risks.zero_one
        outcomes.add((upper_bound_condition(*inputs, **options).holds, bool(risks.weighted >= risks.hard)))
    assert outcomes == {(True, True), (False, True), (False, False)}


def test_rate_halves_with_four_times_the_samples():
    assert excess_risk_rate(9, 400, 3600) == pytest.approx(excess_risk_rate(9, 100, 900) / 2) == pytest.approx(0.2)


def test_logits_are_not_taken_for_probabilities():
    with pytest.raises(ValueError, match="must be probabilities"):
        tpauc_risks(*scored(100), **REGION, weighting=PSI, from_logits=False)
