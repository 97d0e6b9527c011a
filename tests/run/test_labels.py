"""A run with many labels, from a table with gaps to a threshold for each."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

from lightning_tpauc import Run, compare, evaluate, train
from tests.module.test_labels import Own
from tests.support.files import LABELS, findings
from tests.support.program import QUIET, checkpoint, exits, finish, logged, only, run, start, words
from tests.support.reference import polygon_value, scored_labels

DATA = {"data.source.label": LABELS, "data.source.id": "note", "data.source.group": "patient"}
DATA |= {"data.source.path": "findings.csv", "data.positive_classes": [1], "model.objective": "band"}
LIMITS = {"rash": 0.8, "fever": 0.6, "cough": 0.6}
OPTIONS = QUIET | DATA | {"model.min_tpr": {"rash": 0.8, "others": 0.6}, "model.max_fpr": 0.4}
SCORES = [f"score_{label}" for label in LABELS]


@pytest.fixture(autouse=True)
def table():
    findings().to_csv("findings.csv", index=False)


def values_in(scores, prefix="label_"):
    """Return each label's value in a table of scores, by brute force."""
    measured = {label: scores.dropna(subset=prefix + label) for label in LABELS}
    return [
        polygon_value(own[f"score_{name}"], own[prefix + name], LIMITS[name], 0.4) for name, own in measured.items()
    ]


def test_one_run_gives_each_label_its_score_its_threshold_and_its_columns(capsys):
    trained, frame = train("table", OPTIONS | {"then_test": True, "by": "site"}), findings()
    logs, found = logged(trained.folder), trained.evaluations["test"]
    best = logs.loc[logs.val_tpauc_signed.idxmax()]
    assert checkpoint(trained.folder, "best")["epoch"] == best.epoch
    assert trained.evaluations["val"].tpauc == pytest.approx(best[[f"val_tpauc/{name}" for name in LABELS]].mean())

    run("predict", "--ckpt_path", trained.folder, "--out=scores.csv")
    scores = pd.read_csv("scores.csv")
    assert list(scores) == [
        "id",
        *(f"{stem}_{name}" for name in LABELS for stem in ("label", "score", "flagged")),
        "group",
        "subgroup",
    ]
    assert [each.tpauc for each in found.labels.values()] == pytest.approx(values_in(scores))
    assert {name: each.threshold for name, each in found.labels.items()} == trained.threshold
    assert scores.flagged_fever.eq(scores.score_fever >= trained.threshold["fever"]).all()

    held_out = frame[frame.note.isin(scores.id)]
    predicted = Run.load(trained.checkpoint).predict(held_out.drop(columns=LABELS))
    assert list(predicted) == ["id", *(f"{stem}_{name}" for name in LABELS for stem in ("score", "flagged"))]
    assert np.allclose(predicted.set_index("id").loc[scores.id, SCORES], scores[SCORES], atol=1e-5)
    again = trained.evaluate(held_out, held_out[LABELS[::-1]])
    assert again.tpauc == pytest.approx(found.tpauc) and len(again.labels["rash"].subgroups) == 2

    page = (trained.folder / "report.html").read_text()
    places = {name: page.index(f"<td>{name}</td>") for name in LABELS}
    assert sorted(LABELS, key=places.get) == sorted(LABELS, key=lambda name: found.labels[name].signed)
    run("predict", "--ckpt_path", trained.folder, "--out=scores.csv", "--deploy={rash: 9, others: safest}")
    assert not pd.read_csv("scores.csv").flagged_rash.any()
    run("test", "--ckpt_path", trained.folder, "--joint_guarantee=true")
    assert f"test_tpauc: {found.tpauc:.4f}" in (output := capsys.readouterr().out) and found.summary().verdict in output


@pytest.mark.slow
def test_folds_write_every_label_and_export_as_one_model(capsys):
    trained = train(
        "tabular", OPTIONS | {"folds": 2, "model.hidden_sizes": [32], "data.batch_size": 32, "then_test": True}
    )
    scores, found = pd.read_csv(trained.folder / "oof.csv"), trained.evaluations["oof"]
    assert [each.tpauc for each in found.labels.values()] == pytest.approx(values_in(scores))
    assert trained.attempts.threshold.tolist() == list(trained.threshold.values())

    columns = ["--label", *(f"label_{name}" for name in LABELS), "--score", *SCORES, "--group=group"]
    capsys.readouterr()
    run("score", trained.folder / "oof.csv", *columns, "--min_tpr=[0.8, 0.6, 0.6]", "--max_fpr=0.4", "--json")
    printed = json.loads(capsys.readouterr().out)
    assert [printed[name] for name in ("tpauc", "low", "high")] == pytest.approx([found.tpauc, found.low, found.high])
    assert not found.labels["rash"].certified and printed["labels"]["rash"]["tpauc"] == pytest.approx(
        found.labels["rash"].tpauc
    )

    about, frame = json.loads(trained.export("model.onnx").read_text()), findings(20, seed=1)
    inputs = {"numbers": frame[list("xyz")].to_numpy(), "categories": 1 * (frame[["site"]] == "south").to_numpy()}
    assert about["columns"]["site"]["lookups"][0]["codes"] == {"north": 0, "south": 1}
    assert np.allclose(
        onnxruntime.InferenceSession("model.onnx").run(None, inputs)[0], trained.predict(frame)[SCORES], atol=1e-4
    )
    assert {each["name"]: (each["threshold"], each["min_tpr"]) for each in about["labels"]} == {
        name: (trained.threshold[name], LIMITS[name]) for name in LABELS
    }


def test_a_label_that_is_too_rare_is_named_before_training_and_can_be_left_out():
    findings().assign(cough=1 * (np.arange(600) == 7)).to_csv("findings.csv", index=False)
    with pytest.raises(ValueError, match=r"too rare for their region: \['cough'\].*left_out"):
        train("table", OPTIONS)
    assert not Path("runs").exists()
    with pytest.warns(UserWarning, match="left out of the mean"):
        trained = train("table", OPTIONS | {"model.left_out": "rare", "then_test": True})
    found = trained.evaluations["test"]
    assert found.tpauc == (found.labels["rash"].tpauc + found.labels["fever"].tpauc) / 2
    assert trained.threshold["cough"] is None and trained.predict("findings.csv").flagged_cough.isna().all()
    assert "too few samples" in (trained.folder / "report.html").read_text()


def test_a_resumed_run_ends_with_the_same_weights_and_refuses_other_labels():
    options = OPTIONS | {"model.objective": "sota-s", "model.schedule": "constant", "model.warmup_epochs": 1}
    whole = train("table", options)
    first = train("table", options | {"trainer.max_epochs": 2})
    with pytest.raises(ValueError, match="was trained for the labels"):
        train((), {"ckpt_path": first.checkpoint, "data.source.label": LABELS[::-1]})
    train((), {"ckpt_path": first.folder / "checkpoints/last.ckpt", "trainer.max_epochs": 4})
    torch.testing.assert_close(checkpoint(first.folder)["state_dict"], checkpoint(whole.folder)["state_dict"])


@pytest.mark.slow
def test_two_processes_measure_what_one_does():
    finish(
        start(
            "fit", "--config=table", *words(OPTIONS), "--trainer.devices=2", "--data.batch_size=32", "--then_test=true"
        )
    )
    logs = logged(folder := only("runs/table-*")).dropna(subset="test_tpauc")
    run("predict", "--ckpt_path", folder, "--trainer.devices=1", "--out=scores.csv")
    values = logs[[f"test_tpauc/{name}" for name in LABELS]].iloc[0]
    assert values.tolist() == pytest.approx(values_in(pd.read_csv("scores.csv")))


def test_a_module_of_ones_own_trains_on_vectors_in_folds():
    preds, target = scored_labels(400)
    trained = train((), QUIET | {"folds": 2}, model=lambda: Own(num_labels=3), data=TensorDataset(preds, target))
    scores = trained.predict(preds)[["score_0", "score_1", "score_2"]].to_numpy()
    assert np.allclose(scores, preds * sum(member.scale.detach() for member in trained.model.members) / 2)
    preds, target = scored_labels(400, seed=1)
    assert trained.evaluate(preds, target).tpauc == pytest.approx(
        evaluate(preds, target, task="multilabel", min_tpr=0.6, max_fpr=0.4).tpauc
    )


@pytest.mark.slow
def test_compare_carries_every_label():
    options = {"objectives": ["band"], "seeds": 1, "search": {}, "folds": 1, "jobs": 1, "out": "out"}
    table = compare("table", OPTIONS | options).set_index("objective")
    by_label = pd.read_csv("out/results-labels.csv").groupby("objective").test_tpauc
    assert by_label.mean().to_dict() == pytest.approx(table.test_tpauc.to_dict()) and (by_label.size() == 3).all()
    assert table.test_tpauc["logistic regression"] > 0.4 and "| cough " in Path("out/results.md").read_text()
    found = train("out/winner.yaml", {"then_test": True, "model.objective": "band"}).evaluations
    assert [found["val"].tpauc, found["test"].tpauc] == pytest.approx(
        table.loc["band", ["val_tpauc", "test_tpauc"]].tolist()
    )


def test_describe_counts_each_label(capsys):
    run("describe", "--config=table", *words(DATA))
    fever = next(line for line in capsys.readouterr().out.splitlines() if "fever" in line).split()
    assert list(map(int, fever[1:4])) == findings().fever.fillna(2).value_counts()[[1, 0, 2]].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--score", "x", "y"], "3 columns of --label and 2 of --score"),
        (["--score", "x", "y", "z"], "not clear what the label '-1' means"),
    ],
)
def test_score_guesses_nothing(options, message, capsys):
    findings().fillna({"cough": -1}).to_csv("findings.csv", index=False)
    command = ["score", "findings.csv", "--label", *LABELS, "--min_tpr=0.6", "--max_fpr=0.4"]
    with exits(2):
        run(*command, *options)
    assert message in capsys.readouterr().err
    run(*command, "--score", "x", "y", "z", "--unmeasured=-1", "--resamples=100")
    assert f"{(findings().cough == 0).sum()} " in capsys.readouterr().out
