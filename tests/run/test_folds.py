import functools
import os
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import wandb
from lightning.pytorch.cli import LightningCLI

from lightning_tpauc import Run, train
from lightning_tpauc.data import LongTailDataModule, Table
from lightning_tpauc.functional import operating_points
from tests.support.files import patients
from tests.support.program import DIGITS, QUIET, VISITS, checkpoint, exits, finish, logged, only, run, start
from tests.support.reference import polygon_value
from tests.support.wandb_file import read_run

FOLDS = [*DIGITS, "--trainer.max_epochs=2", "--folds=2", "--trainer.callbacks=tests.support.program.Interrupt"]


def test_folds_cover_all_but_the_test_split_and_the_run_is_their_ensemble(runs):
    ensemble, frame = runs["folds"], patients().assign(constant=1)
    frame.to_parquet("visits.parquet")
    data = LongTailDataModule(Table("visits.parquet", "outcome", id="note", group="patient"), ["yes"])
    oof = pd.read_csv(ensemble.folder / "oof.csv", float_precision="round_trip")
    assert list(oof) == ["id", "label", "score", "fold", "group"]
    assert oof.id.tolist() == frame.note[~frame.note.isin(data.ids("test"))].tolist()
    assert oof.groupby("group").fold.nunique().max() == 1 and np.ptp(oof.groupby("fold").label.sum()) <= 2

    members = [Run.load(ensemble.folder / f"fold-{fold}").predict(frame).set_index("id").score for fold in range(3)]
    assert oof.score.tolist() == pytest.approx([members[row.fold][row.id] for row in oof.itertuples()], abs=1e-5)
    scores = Run.load(ensemble.folder).predict(frame).set_index("id").score
    assert scores.tolist() == pytest.approx((sum(members) / 3).tolist(), abs=1e-5)
    chosen = operating_points(oof.score, oof.label, min_tpr=0.7, max_fpr=0.3).safest.threshold
    assert Run.load(ensemble.folder, deploy="safest").threshold == chosen

    test, sick = ensemble.evaluations["test"], frame.set_index("note").outcome[data.ids("test")] == "yes"
    assert test.tpauc == pytest.approx(polygon_value(scores[sick.index], sick, 0.7, 0.3))
    assert test.at_threshold.tpr == pytest.approx((scores[sick.index][sick] >= ensemble.threshold).mean())


def test_folds_parse_one_config_read_one_table_and_draw_one_report(monkeypatch):
    calls = Counter()
    for kind, name in ((LightningCLI, "__init__"), (LongTailDataModule, "__init__"), (Table, "catalog")):
        monkeypatch.setattr(kind, name, counted(getattr(kind, name), calls, kind))
    made = train("table", VISITS | QUIET | {"data.source.path": patients(), "folds": 3, "then_test": True})
    assert list(calls.values()) == [1, 1, 1]
    assert list(Path().rglob("*.html")) == [made.folder.relative_to(Path.cwd()) / "report.html"]
    assert re.findall("<h2>(Test|Out of fold)</h2>", (made.folder / "report.html").read_text()) == [
        "Test",
        "Out of fold",
    ]
    assert not list(Path().rglob("*.png")) and logged(made.folder / "fold-1").val_tpauc.count() == 4
    run("test", f"--ckpt_path={made.folder / 'fold-1'}")
    run("fit", f"--ckpt_path={made.folder / 'fold-1/checkpoints/last.ckpt'}", "--trainer.max_epochs=5")
    assert checkpoint(made.folder / "fold-1")["epoch"] == 4


def counted(function, calls, key):
    @functools.wraps(function)
    def call(*arguments, **options):
        calls[key] += 1
        return function(*arguments, **options)

    return call


def test_an_ensemble_is_neither_validated_nor_trained_on(runs, capsys):
    patients().assign(constant=1).to_parquet("visits.parquet")
    options = [
        f"--ckpt_path={runs['folds'].checkpoint}",
        "--data.source.path=visits.parquet",
        "--trainer.default_root_dir=.",
    ]
    for command, message in (("validate", "oof.csv"), ("fit", "the same --run_name")):
        with exits(2):
            run(command, *options)
        assert message in capsys.readouterr().err


def test_a_column_names_the_folds_and_there_need_be_no_test_split():
    frame = patients().assign(part=lambda rows: np.where(rows.patient % 2, "left", "right"))
    frame.to_csv("visits.csv", index=False)
    options = VISITS | QUIET | {"data.source.path": "visits.csv", "data.source.fold": "part", "data.test_share": 0}
    trained = train("table", options | {"trainer.max_epochs": 1})
    assert pd.read_csv(trained.folder / "oof.csv").fold.tolist() == frame.part.tolist()
    assert len(trained.predict(frame[["marker", "age", "site"]])) == 400
    for change, message in (
        ({"folds": 5}, "has 2 values"),
        ({"data.source.group": "site"}, "is in both"),
        ({"data.source.fold": None, "folds": 60}, "Lower --folds"),
        ({"then_test": True}, "test split is too small"),
    ):
        with pytest.raises(ValueError, match=message):
            train("table", options | change)
    assert len(list(Path("runs").iterdir())) == 1


def test_finished_folds_refuse_changed_data_and_keep_their_results():
    patients().to_csv("visits.csv", index=False)
    options = VISITS | QUIET | {"data.source.path": "visits.csv", "trainer.max_epochs": 1, "folds": 2, "run_name": "a"}
    threshold = train("table", options).threshold
    patients().assign(marker=lambda rows: 3 * rows.marker).to_csv("visits.csv", index=False)
    with pytest.raises(ValueError, match="The data has changed"):
        train("table", options)
    assert Run.load("runs/a").threshold == threshold is not None


@pytest.mark.slow
def test_interrupted_folds_resume_and_form_one_wandb_group():
    run("fit", *FOLDS, "--run_name=whole", "--config=wandb")
    wandb.teardown()
    logs = [read_run(f"runs/whole/fold-{fold}") for fold in range(2)]
    assert [(log.group, log.name) for log in logs] == [("whole", "fold-0"), ("whole", "fold-1")]
    output = finish(start("fit", *FOLDS, INTERRUPT="SIGTERM 8 all"), 143)
    with pytest.raises(FileNotFoundError, match="not finished"):
        Run.load(folder := only("runs/digits-*"))
    words = shlex.split(output.splitlines()[-1])[1:]
    finish(start(*words, INTERRUPT="SIGTERM 8 all"), 143)  # now in the second fold
    run(*words)
    assert (folder / "oof.csv").read_text() == Path("runs/whole/oof.csv").read_text()
    torch.testing.assert_close(*(Run.load(path).model.state_dict() for path in (folder, "runs/whole")))


@pytest.mark.slow
def test_folds_on_two_processes_are_those_of_one(capsys):
    os.environ["REAL_LAUNCH"] = "1"  # the one test in which Lightning starts its own interpreters
    run("fit", *FOLDS, "--run_name=one", "--then_test=true")
    alone = capsys.readouterr().out
    output = finish(start("fit", *FOLDS, "--trainer.devices=2", "--data.batch_size=32", "--then_test=true"))
    found, expected = (pd.read_csv(path) for path in (only("runs/digits-*/oof.csv"), "runs/one/oof.csv"))
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)
    (line,) = (line for line in alone.splitlines() if line.startswith("test_tpauc"))
    assert output.count(line) == 1 and "warning" not in output
    assert len(list(Path("runs").iterdir())) == 2
