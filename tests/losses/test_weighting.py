import pytest
import torch

from lightning_tpauc.losses import CustomWeighting, ExponentialWeighting, PolynomialWeighting
from tests.support.reference import value_and_gradient

GRID = torch.linspace(0.02, 0.9, 45, dtype=torch.float64)
CLOSED_FORMS = [PolynomialWeighting(11), PolynomialWeighting(3), PolynomialWeighting(1.5), ExponentialWeighting(4)]


@pytest.mark.parametrize("known", CLOSED_FORMS, ids=repr)
def test_each_weighting_is_the_argmax_of_its_penalty(known):
    weights = torch.linspace(0, 1, 100_001, dtype=torch.float64)
    best = weights[(GRID[:, None] * weights - known.penalty(weights)).argmax(1)]
    torch.testing.assert_close(known(GRID), best, atol=2e-5, rtol=0)


@pytest.mark.parametrize("known", CLOSED_FORMS, ids=repr)
def test_either_dual_gives_the_other_with_gradients(known):
    derived = (CustomWeighting(penalty=known.penalty), CustomWeighting(known).penalty)
    for numeric, closed in zip(derived, (known, known.penalty), strict=True):
        torch.testing.assert_close(numeric(GRID), closed(GRID))
        gradients = (value_and_gradient(lambda x, f=f: f(x).sum(), GRID)[1] for f in (numeric, closed))
        torch.testing.assert_close(*gradients)


def test_a_dual_without_a_closed_form():
    weighting = CustomWeighting(penalty=lambda v: v**2 / 4 + v**6 / 6)
    weights = weighting(GRID)
    torch.testing.assert_close(weights / 2 + weights**5, GRID)
    assert torch.autograd.gradcheck(weighting, GRID[::10].clone().requires_grad_())


PENALTY_CONDITIONS = {"penalty_third_derivative_positive", "weighting_concave"}


@pytest.mark.parametrize(
    ("weighting", "failing"),
    [
        (PolynomialWeighting(11), set()),
        (ExponentialWeighting(10), set()),
        (ExponentialWeighting(60), set()),
        (CustomWeighting(torch.tanh), set()),
        (CustomWeighting(penalty=lambda v: v**3 / 3), set()),
        (PolynomialWeighting(2), PENALTY_CONDITIONS),
        (PolynomialWeighting(1.5), PENALTY_CONDITIONS),
        (
            CustomWeighting(lambda t: torch.minimum(t.sqrt(), 0.3 + t.sqrt() / 2)),
            {"weighting_smooth", "penalty_smooth"},
        ),
    ],
)
def test_calibration_names_what_fails(weighting, failing):
    assert {name for name, holds in weighting.calibration()._asdict().items() if not holds} == failing


def test_calibration_sees_a_falling_or_unbounded_weighting():
    calibration = CustomWeighting(lambda t: 2 - t**2).calibration()
    assert not calibration.weighting_increasing
    assert not calibration.weighting_in_unit_range


def test_exactly_one_dual_is_given():
    with pytest.raises(ValueError, match="exactly one"):
        CustomWeighting()
