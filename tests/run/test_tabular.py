import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from lightning_tpauc import Run, TPAUCClassifier, evaluate, train
from lightning_tpauc.data import LongTailDataModule, Table
from lightning_tpauc.data.tables import _encoder
from tests.support.files import patients
from tests.support.program import QUIET, ROOT, exits, run
from tests.support.training import trainer

LABEL = {"data.source.label": "outcome", "data.positive_classes": ["yes"]}


def purchases(size, seed):
    """The risk lies in a band of a skewed amount, in some of many shops, and at weekends."""
    random = np.random.default_rng(seed)
    amount, shop = random.lognormal(0, 3, size), random.integers(0, 120, size)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, size), "D")
    risk = (
        4 * (np.abs(np.log(amount)) < 1.5)
        + 3 * (shop % 4 == 0)
        + 3 * (when.dayofweek > 4)
        + random.logistic(size=size) / 2
    )
    columns = {"amount": np.where(random.random(size) < 0.02, np.nan, amount), "shop": [f"S{each}" for each in shop]}
    return pd.DataFrame(columns | {"when": when.strftime("%Y-%m-%d"), "outcome": np.where(risk > 5.5, "yes", "no")})


@pytest.mark.slow
def test_a_frame_trains_an_ensemble_that_learns_and_is_served():
    frame, new = purchases(3000, 0), purchases(1000, 1)
    made = train(
        "tabular", QUIET | LABEL | {"data.source.path": frame, "trainer.max_epochs": 8, "folds": 2, "then_test": True}
    )
    plain = pd.get_dummies(pd.concat([frame, new])[["amount", "shop"]]).fillna(0).rank(pct=True)
    linear = LogisticRegression().fit(plain[:3000], frame.outcome).decision_function(plain[3000:])
    sick, scores = new.outcome == "yes", Run.load(made.folder).predict(new).score
    assert (
        evaluate(scores, sick, min_tpr=0.7, max_fpr=0.3).tpauc
        > 0.6
        > 0.1
        > evaluate(linear, sick, min_tpr=0.7, max_fpr=0.3).tpauc
    )
    assert len(list(Path("runs/data").iterdir())) == 1 and len(made.model.members) == 2
    run("predict", f"--ckpt_path={made.checkpoint}", "--out=test.csv")
    test = pd.read_csv("test.csv")
    assert made.evaluations["test"].tpauc == pytest.approx(
        evaluate(test.score, test.label, min_tpr=0.7, max_fpr=0.3).tpauc
    )
    made.export("model.onnx")
    served = runpy.run_path(str(ROOT / "examples/serve_onnx.py"))["serve"]("model.onnx", new)
    np.testing.assert_allclose(served.score, scores, atol=1e-4)


def test_files_of_their_own_are_the_splits_and_names_come_back_as_typed():
    frame = patients(600).assign(note=[f"{row - 450:+04d}" for row in range(600)])
    frame["patient"] = [f"IP_{row // 2:03d}" if row % 4 > 1 else f"{row // 2:05d}" for row in range(600)]
    frame[:300].to_csv("train.csv.gz", index=False)
    frame[300:400].to_parquet("val.parquet")
    frame[400:].iloc[:, ::-1].assign(outcome=frame.outcome + ".").to_csv("test.csv", index=False)
    files = {
        "data.source.path": "train.csv.gz",
        "data.source.val_path": "val.parquet",
        "data.source.test_path": "test.csv",
    }
    made = train(
        "tabular", QUIET | LABEL | files | {"folds": 1, "data.source.id": "note", "data.source.group": "patient"}
    )
    assert [sorted(made.training.data.ids(split)) for split in ("train", "val")] == [
        sorted(frame.note[:300]),
        sorted(frame.note[300:400]),
    ]
    frame[:50].drop(columns="outcome").to_csv("new.csv", index=False)
    for options, rows in (([], frame[400:]), (["--data.source.path=new.csv"], frame[:50])):
        run("predict", f"--ckpt_path={made.checkpoint}", "--out=out.csv", *options)
        out = pd.read_csv("out.csv", dtype=str)
        assert sorted(zip(out.id, out.group, strict=True)) == sorted(zip(rows.note, rows.patient, strict=True))
    Path(made.checkpoint).rename("alone.ckpt")
    assert Run.load("alone.ckpt").predict("new.csv").id.tolist() == frame.note[:50].tolist()


@pytest.mark.parametrize(
    ("option", "message"), [("--config=deep.yaml", "nested too deeply"), ("--model.learning_rate=1e38", "at most")]
)
def test_absurd_configs_get_a_short_error(option, message, capsys):
    Path("deep.yaml").write_text("model: " + "[" * 3000 + "]" * 3000)
    with exits(2):
        run("fit", "--config=digits", option)
    assert message in capsys.readouterr().err


def test_a_run_that_took_dates_for_categories_resumes_with_them(monkeypatch):
    frame = patients()[["marker", "outcome"]].assign(day=np.resize([f"2024-01-{day}" for day in range(10, 19)], 400))
    options = QUIET | LABEL | {"data.source.path": frame, "run_name": "old", "trainer.max_epochs": 1}
    with monkeypatch.context() as patch:
        patch.setattr(_encoder, "holds_dates", lambda *_: False)  # as in format 1
        train("table", options)
    assert train("table", options | {"trainer.max_epochs": 2}).model.hparams["input_shape"] == [10]


def test_the_kinds_of_inputs_come_from_the_data_also_with_a_given_shape():
    model = TPAUCClassifier("tabular", min_tpr=0.7, max_fpr=0.3, input_shape=[2])
    trainer(max_epochs=1).fit(
        model, LongTailDataModule(Table(patients()[["marker", "site", "outcome"]], "outcome"), ["yes"])
    )
    assert model.network.categories.num_embeddings == 4


def test_only_a_small_network_trains_on_one_thread_and_the_threads_come_back(monkeypatch):
    threads = []
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(TPAUCClassifier, "on_train_epoch_end", lambda self: threads.append(torch.get_num_threads()))
    options = QUIET | LABEL | {"data.source.path": purchases(600, 0), "trainer.max_epochs": 1, "folds": 1}
    torch.set_num_threads(2)
    try:
        for width in (8, 512):
            train("tabular", options | {"model.hidden_sizes": [width] * 2})
        assert threads == [1, 2]
    finally:
        torch.set_num_threads(1)


def test_a_column_of_folds_outranks_the_presets_number():
    frame = patients()[["marker", "outcome"]].assign(part=np.arange(400) % 2)
    made = train(
        "tabular", QUIET | LABEL | {"data.source.path": frame, "data.source.fold": "part", "trainer.max_epochs": 1}
    )
    assert len(made.model.members) == 2


def test_the_ids_of_a_prediction_are_not_the_callers_own_cells():
    frame = purchases(300, 0).assign(number=np.arange(300))
    options = {"data.source.path": frame, "data.source.id": "number", "trainer.max_epochs": 1}
    found = train("table", QUIET | LABEL | options).predict(frame)
    frame.loc[0, "number"] = -1
    assert found.id[0] == 0
