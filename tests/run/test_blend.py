"""Runs with other members than the network: the blend, the additive model, and sample weights."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_tpauc import Run, TPAUCClassifier, compare, train
from lightning_tpauc.run import _members
from tests.support.files import LABELS, findings, patients
from tests.support.own import Screen
from tests.support.program import QUIET, VISITS, finish, only, run, start, words
from tests.support.reference import polygon_value

OPTIONS = QUIET | VISITS | {"data.source.path": "visits.csv", "folds": 2}
SMALL = {"model.hidden_sizes": [32], "data.batch_size": 32}
KINDS = ["network", "trees", "forest", "linear", "additive"]


@pytest.fixture(autouse=True)
def table():
    patients().to_csv("visits.csv", index=False)


@pytest.mark.slow
def test_a_blend_of_every_kind_is_one_model_for_every_command(capsys):
    run("fit", "--config=blend", *words(OPTIONS | SMALL | {"members": KINDS, "then_test": True, "run_name": "b"}))
    printed, trained, frame = capsys.readouterr().out, Run.load("runs/b"), patients(50, seed=1)
    members, oof = trained.members, pd.read_csv("runs/b/oof.csv")
    page = " ".join(re.sub("<[^>]*>", " ", Path("runs/b/report.html").read_text()).split())
    assert members.index.tolist() == KINDS and (members.weight > 0).sum() > 3
    for kind, value, weight in members.itertuples():
        assert f"{kind} {value:.4f} {f'{weight:.2f}' if weight else '0, dropped'}" in page
    assert f"{polygon_value(oof.score, oof.label, 0.7, 0.3):.4f}" in page
    assert np.isclose(oof.score, trained.threshold).any()

    blend, features = trained.model, torch.cat(list(trained.predictor.read(frame).batches))
    by_kind = {kind: [each.module(features).flatten() for each in blend.entries if each.kind == kind] for kind in KINDS}
    by_hand = blend.bias[0] + sum(members.weight[kind] * sum(own) / len(own) for kind, own in by_kind.items() if own)
    assert np.allclose(trained.predict(frame).score, by_hand.detach(), atol=1e-5)
    assert TPAUCClassifier.load_from_checkpoint(trained.checkpoint).eval()(features).allclose(by_hand, atol=1e-5)

    run("predict", "--ckpt_path=runs/b", "--out=scores.csv")
    run("test", "--ckpt_path=runs/b")
    scores = pd.read_csv("scores.csv")
    value = f"test_tpauc: {polygon_value(scores.score, scores.label, 0.7, 0.3):.4f}"
    assert value in printed and value in capsys.readouterr().out
    for name in ("model.onnx", "model.pt2"):  # each of which is checked against the run, on rows with gaps
        assert json.loads(trained.export(name).read_text())["threshold"] == trained.threshold


def test_a_member_without_weight_is_dropped_and_finished_members_are_not_fitted_again(monkeypatch):
    options = OPTIONS | {"members": ["trees", "linear"], "run_name": "b"}
    first, fitted, fit = train("blend", options).predict(patients()), [], _members.fit_member

    def misleading(kind, problem):
        fitted.append(kind)
        member = fit(kind, problem)
        return member._replace(held_out=-10 * member.held_out) if kind == "additive" else member

    monkeypatch.setattr(_members, "fit_member", misleading)
    fit_fold = _members.fit_fold
    monkeypatch.setattr(_members, "fit_fold", lambda kind, *rest: fitted.append(kind) or fit_fold(kind, *rest))
    again = train("blend", options | {"members": ["trees", "linear", "additive"]})
    assert fitted == ["additive"] and again.members.weight["additive"] == 0
    assert [member.kind for member in Run.load("runs/b").model.entries] == ["trees", "linear"]
    assert np.corrcoef(again.predict(patients()).score, first.score)[0, 1] > 0.99
    again.checkpoint.unlink()  # as in a run that was interrupted
    train("blend", options | {"seed_everything": 1})
    assert fitted == ["additive", "linear", "trees", "trees"]


@pytest.mark.slow
def test_a_blend_on_two_processes_and_without_folds():
    options = OPTIONS | SMALL | {"members": ["network", "trees"], "folds": 1, "trainer.devices": 2, "then_test": True}
    printed = finish(start("fit", "--config=blend", *words(options)))
    trained, held_out = Run.load(only("runs/blend-*")), pd.read_csv(only("runs/blend-*/oof.csv"))
    assert printed.count("test_tpauc") == 1
    assert np.allclose(trained.predict("visits.csv").set_index("id").score[held_out.id], held_out.score, atol=1e-4)


def test_many_labels_each_have_their_weights_and_their_points():
    options = {"data.source.path": findings().drop(columns="note"), "data.source.label": LABELS, "folds": 2}
    trained = train("additive", options | {"data.positive_classes": [1], "members": ["linear", "additive"]})
    assert list(trained.members) == ["tpauc", *(f"weight_{label}" for label in LABELS)]
    slopes = trained.points().query("kind == 'per unit above'").set_index("column")
    assert [slopes[f"points_{label}"].idxmax() for label in LABELS] == list("xyz")
    assert trained.evaluations["oof"].tpauc > 0.4


def score_by_hand(points, row):
    """Follow docs/how-to/tables.md."""
    score = points.points[points.kind == "start"].item()
    for column, own in points.groupby("column"):
        kinds = dict(iter(own.groupby("kind")))
        cell = row[column]
        if "category" in kinds:
            score += own.points[own.value == cell.lower()].sum()
        elif pd.isna(cell):
            score += own.points[own.kind == "missing"].sum()
        else:
            if "at" in kinds:
                score += np.interp(cell, kinds["at"].value.astype(float), kinds["at"].points)
            if "per unit above" in kinds:
                score += (cell - float(kinds["per unit above"].value.item())) * kinds["per unit above"].points.item()
    return score


@pytest.mark.parametrize(
    "options", [{}, {"members": ["linear"]}, {"members": ["linear", "additive"]}, {"model.backbone": "tabular"}]
)
def test_the_table_of_points_gives_the_scores_by_hand(options):
    trained = train("additive", OPTIONS | options)
    frame, points = patients(40, seed=1), pd.read_csv(trained.folder / "points.csv")
    frame.loc[:1, "marker"], frame.loc[2, "site"] = [-50, 50], "west"
    by_hand = [score_by_hand(points, row) for _, row in frame.iterrows()]
    assert np.allclose(by_hand, trained.predict(frame).score, atol=2e-3)
    assert ("at" in set(points.kind)) == (options != {"members": ["linear"]})


@pytest.mark.draws
def test_the_report_draws_the_curves_and_keeps_names_as_text():
    patients().rename(columns={"marker": "$x^$"}).to_csv("visits.csv", index=False)
    assert 'alt="The points that each column gives"' in (train("additive", OPTIONS).folder / "report.html").read_text()


def two_populations():
    """The marker points one way in the rows that count, and the other way in the many that hardly do."""
    frame = patients(900)
    counts = frame.patient % 3 == 0
    return frame.assign(marker=frame.marker.where(counts, -frame.marker), w=np.where(counts, 500, 0.5))


@pytest.mark.parametrize("kind", KINDS)
def test_a_column_of_weights_reaches_every_member_and_the_evaluation(kind):
    options = {"data.source.path": (frame := two_populations()), "data.source.weight": "w", "members": [kind]}
    trained = train("blend", OPTIONS | SMALL | options | {"then_test": True, "trainer.max_epochs": 6})
    oof, found = pd.read_csv(trained.folder / "oof.csv"), trained.evaluations
    exact = polygon_value(oof.score, oof.label, 0.7, 0.3, edges="exact", weights=oof.weight)
    assert found["oof"].tpauc == pytest.approx(exact) and exact > 0.05 and trained.guarantee.shortfall == "weights"
    test = frame[~frame.note.isin(oof.id)]
    again = trained.evaluate(test, test.outcome == "yes")
    assert again.tpauc == pytest.approx(found["test"].tpauc) and again.counts == found["test"].counts
    assert sum(again.counts) == test.w.sum()


def test_compare_counts_the_weights():
    options = {"data.source.path": two_populations(), "data.source.weight": "w", "objectives": [], "folds": 1}
    table = compare("table", OPTIONS | options | {"seeds": 1, "search": {}, "jobs": 1})
    assert len(table) == 4 and (table.val_tpauc > 0.01).all()  # unweighted, each would be 0


@pytest.mark.parametrize(
    ("options", "model", "message"),
    [
        ({"members": []}, None, "each kind once"),
        ({"members": ["bushes"]}, None, "members: .*trees"),
        ({"members": ["trees"], "model.objective": "band"}, None, "Trees are fitted with `bce`"),
        ({"members": ["trees"]}, Screen, "cannot be blended"),
        ({"data.source.weight": "marker"}, None, "column 'marker'.*not negative"),
    ],
)
def test_mistakes_are_named_before_a_folder_is_made(options, model, message):
    with pytest.raises(ValueError, match=message):
        train("blend", OPTIONS | options, model=model)
    assert not Path("runs").exists()


def test_only_a_sum_over_columns_has_points():
    with pytest.raises(ValueError, match="preset `additive`"):
        train("blend", OPTIONS | {"members": ["trees"]}).points()


def test_a_finished_run_without_a_network_is_not_replaced_by_other_settings():
    options = {"data.source.path": patients()[["marker", "outcome"]], "data.source.label": "outcome"}
    options |= QUIET | {"data.positive_classes": ["yes"], "folds": 2, "run_name": "kept"}
    stored = (checkpoint := train("additive", options).checkpoint).read_bytes()
    with pytest.raises(ValueError, match="another --run_name"):
        train("additive", options | {"model.objective": "bce"})
    assert checkpoint.read_bytes() == stored
