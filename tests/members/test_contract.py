"""What every kind of member must do. Its scores are checked against those of the library itself."""

import io

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.sparse import csr_array
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from lightning_tpauc import evaluate
from lightning_tpauc.functional._region import Region
from lightning_tpauc.members import _linear, _trees
from lightning_tpauc.members._kinds import blend_weights, fit_member
from lightning_tpauc.members._linear import Design
from lightning_tpauc.members._problem import FoldedProblem
from lightning_tpauc.models._fitted import FITTED_KINDS, TERM
from tests.support.reference import polygon_value

KINDS = list(FITTED_KINDS)


def problem(size=500, labels=2, folds=1, with_band=False, weighted=True, kind=None):
    """It has a number, one with few values, a flag, and a small and a large column of categories."""
    random = np.random.default_rng(0)
    features = np.stack([random.normal(size=size), *(random.integers(count, size=size) for count in (9, 2, 4, 40))], 1)
    features[:, 1] /= 7
    risks = [2 * features[:, 0] + 2 * (features[:, 3] == 2) - 2, 3 * features[:, 1] + 2 * features[:, 2] - 4]
    target = 1.0 * (np.stack(risks[:labels], 1) + random.logistic(size=(size, labels)) / 2 > 0)
    target[::9, 1:] = np.nan
    weights = random.uniform(0.5, 1.5, size) if weighted else None
    held_out_in = np.arange(size) % folds if folds > 1 else np.where(np.arange(size) % 4, -1, 0)
    kinds, terms = [0, 0, 1, 4, 40], 0
    if kind == "ngrams":  # each row has two terms, and then their weights
        slots = [(1.5 * features[:, 0]).clip(-3, 3).round() + 3, 7 + features[:, 3]]
        features, kinds, terms = np.stack([features[:, 0], *slots, *np.full((2, size), 0.7)], 1), [0, *[TERM] * 4], 11
    parts = features.astype(np.float32), kinds, target.astype(np.float32), weights, held_out_in
    return FoldedProblem(*parts, [Region(0.6, 0.4)] * labels, with_band, seed=0, terms=terms)


def library_scores(kind, given, label, features):
    """Fit scikit-learn's own estimator, and let it score."""
    if kind == "ngrams":
        counts = (np.eye(given.terms)[features[:, 1:3].astype(int)] * features[:, 3:, None]).sum(1)
        dense = torch.from_numpy(np.c_[counts, np.ones(len(counts))]).float()
        penalty = _linear.LabelFit(given, Design(dense, csr_array((len(dense), 0), dtype=np.float32)), label).penalty
        rows, model = given.rows_of(0, label)[0], LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-10)
        return model.fit(counts[rows], given.target[rows, label], given.weights[rows]).decision_function(counts)
    if kind in ("linear", "additive"):
        pieces = _linear.pieces_of(given, kind == "additive")
        penalty = _linear.LabelFit(given, _linear.design_of(given, pieces)[0], label).penalty

        def regressors(x):
            codes = [np.eye(given.kinds[column])[x[:, column].astype(int)] for column in given.coded]
            return np.hstack([pieces.of(torch.from_numpy(x)).numpy(), *codes])

        rows = given.rows_of(0, label)[0]
        model = LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-10)
        model.fit(regressors(given.features[rows]), given.target[rows, label], given.weights[rows])
        return model.decision_function(regressors(features))
    train, held_out, tables = _trees.seen_by_trees(given, 0, label)
    features = features.copy()
    for column, table in zip(given.coded, tables, strict=True):
        features[:, column] = table[features[:, column].astype(int)]
    if kind == "forest":
        return logit(0.995 * _trees.forest(train, len(given.regions), 0).predict_proba(features)[:, 1] + 0.0025)
    booster, rounds = _trees.boosting(train, held_out, 0)
    return list(booster.staged_decision_function(features))[rounds - 1]


def on_and_beside_cuts(module, features):
    """Return rows whose numbers lie on the trees' cuts, or one step of float32 from them."""
    rows = []
    for column in (0, 1) if hasattr(module, "cuts") else ():
        cuts = module.cuts[(module.columns == column) & module.cuts.isfinite()].numpy()
        for direction in (-np.inf, cuts, np.inf):
            rows.append(features[:100].copy())
            rows[-1][:, column] = np.resize(np.nextafter(cuts, np.asarray(direction, np.float32)), 100)
    return np.concatenate([features, *rows])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_member_gives_the_librarys_scores_wherever_it_is_stored_or_served(kind):
    given = problem(kind=kind)
    module, held_out = fit_member(kind, given)
    features = on_and_beside_cuts(module, given.features)
    scores = module(torch.from_numpy(features)).numpy()
    expected = np.stack([library_scores(kind, given, label, features) for label in (0, 1)], 1)
    np.testing.assert_allclose(scores, expected, atol=1e-3 if kind in ("trees", "forest") else 0.05)
    np.testing.assert_allclose(held_out[::4], scores[:500:4], atol=1e-4)
    assert np.isnan(held_out[1::4]).all() and polygon_value(held_out[::4, 0], given.target[::4, 0], 0.6, 0.4) > 0.35

    torch.save(dict(module.state_dict()), file := io.BytesIO())
    restored = FITTED_KINDS[kind](**torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert restored(torch.from_numpy(features)).numpy().tolist() == scores.tolist()
    np.testing.assert_allclose(module(torch.from_numpy(features[:1])), scores[:1], atol=1e-4)
    assert (
        module(torch.tensor([[0, 0, 0, np.nan, 0] if kind == "ngrams" else [np.nan, 0, 0, 0, 0]], dtype=torch.float32))
        .isnan()
        .all()
    )
    assert module(torch.zeros(0, 5)).shape == (0, 2)
    if kind == "trees":  # tests/run/test_blend.py exports every kind
        shapes = ({0: torch.export.Dim("rows", max=2**20)},)
        program = torch.onnx.export(
            module.eval(), (torch.zeros(3, 5),), dynamic_shapes=shapes, dynamo=True, verbose=False
        )
        session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
        np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: features})[0], expected, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_that_do_not_count_change_nothing_and_a_label_without_positives_is_constant(kind):
    given = problem(200, folds=2, kind=kind)
    given.weights[:50], given.target[:, 1] = 0, 0
    first = fit_member(kind, given)
    given.target[:50, 0] = 1 - given.target[:50, 0]
    np.testing.assert_allclose(fit_member(kind, given).held_out, first.held_out, atol=1e-4)
    assert first.module(torch.from_numpy(given.features))[:, 1].unique().item() < -3


@pytest.mark.parametrize("kind", KINDS)
def test_held_out_scores_of_labels_that_are_noise_tell_nothing(kind):
    given = problem(600, labels=1, folds=2, weighted=False, kind=kind)
    np.random.default_rng(0).shuffle(given.target)
    assert polygon_value(fit_member(kind, given).held_out[:, 0], given.target[:, 0], 0, 1) < 0.58


def test_the_band_spends_a_linear_model_on_the_region():
    """Far negatives, which no threshold could spare, tilt the plain fit away from the one feature that matters."""
    random = np.random.default_rng(0)
    target = np.arange(6000) % 5 == 0
    features = random.normal(size=(6000, 2)) + np.outer(target, [2.5, 0])
    features[1::10] += [6, 4]
    values = []
    for with_band in (False, True):
        given = features.astype(np.float32), [0, 0], 1.0 * target[:, None], None, np.arange(6000) % 3
        member = fit_member("linear", FoldedProblem(*given, [Region(0.7, 0.3)], with_band, 0))
        values.append(evaluate(member.held_out[:, 0], target, min_tpr=0.7, max_fpr=0.3).tpauc)
    assert values[1] > values[0] + 0.015


def test_a_blend_weighs_the_truth_and_drops_what_misleads():
    random = np.random.default_rng(0)
    first, second, noise = random.normal(size=(3, 40_000))
    target = 1.0 * (first + 2 * second - 1 + random.logistic(size=40_000) > 0)
    weights, bias = blend_weights(np.stack([first, second, noise - first], 1), target, np.ones(40_000))
    assert [*weights, bias] == pytest.approx([1, 2, 0, -1], abs=0.07)
    assert blend_weights(np.stack([first + second, -second], 1), target, np.ones(40_000))[0][1] == 0


def test_a_row_of_mass_two_counts_in_the_blend_as_two_rows():
    random = np.random.default_rng(0)
    target, masses = 1.0 * (random.random(600) < 0.3), np.arange(600) % 3
    # The first member knows the rows that count double, and the second those that count nothing.
    scores = random.normal(size=(600, 2)) + 3 * target[:, None] * np.stack([masses == 2, masses == 0], 1)
    rows = np.arange(600).repeat(masses)
    weighted, repeated = blend_weights(scores, target, masses), blend_weights(scores[rows], target[rows], np.ones(600))
    assert np.append(*weighted) == pytest.approx(np.append(*repeated), abs=1e-4)
