"""A command replaces only what it wrote itself, unchanged since."""

import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from lightning_tpauc import Run, train
from tests.support.files import patients
from tests.support.pin import COMPARISON
from tests.support.program import QUIET, ROOT, VISITS, exits, run

VISITS_FILE = QUIET | VISITS | {"data.source.path": "visits.csv", "run_name": "run"}
KINDS = {"members": ("additive", {"folds": 2}), "single": ("table", {}), "folds": ("table", {"folds": 2})}


@pytest.fixture(autouse=True)
def visits():
    patients().to_csv("visits.csv", index=False)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def fit(kind, **changes):
    preset, options = KINDS[kind]
    return train(preset, VISITS_FILE | options | changes)


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_run_is_not_trained_on_changed_data(kind):
    fit(kind)
    before = contents("runs/run")
    one_cell = patients()
    one_cell["marker"] += 1 * (one_cell.index < 40)
    for changed in (patients(seed=1), one_cell):
        changed.to_csv("visits.csv", index=False)
        with pytest.raises(ValueError, match="data has changed.*another --run_name"):
            fit(kind)
    assert contents("runs/run") == before


def test_a_run_is_not_replaced_by_another_kind_of_model():
    fit("members")
    before = contents("runs/run")
    for kind, changes in (("members", {"members": ["linear"]}), ("single", {}), ("folds", {})):
        with pytest.raises(ValueError, match="another --run_name"):
            fit(kind, **changes)
    assert contents("runs/run") == before


def test_a_model_that_cannot_be_resumed_is_not_trained_over():
    other = fit("single", run_name="other")
    fit("single")
    with pytest.raises(ValueError, match="would replace"):
        fit("single", ckpt_path=other.checkpoint)
    Path("runs/run/checkpoints/last.ckpt").unlink()
    before = contents("runs/run")
    with pytest.raises(ValueError, match="no last.ckpt"):
        fit("single")
    assert contents("runs/run") == before


@pytest.mark.parametrize("name", ["config.yaml", "report.html", "oof.csv"])
def test_a_folder_of_the_users_is_not_taken_for_a_run(name):
    Path("runs/run").mkdir(parents=True)
    Path("runs/run", name).write_text("mine: true\n")
    with pytest.raises(ValueError, match=name):
        fit("members")
    assert Path("runs/run", name).read_text() == "mine: true\n"


def test_notes_in_a_runs_own_table_stop_the_next_fit():
    path = fit("members").folder / "oof.csv"
    pd.read_csv(path).assign(checked="yes").to_csv(path, index=False)
    with pytest.raises(ValueError, match="oof.csv.*changed since"):
        fit("members")
    assert "checked" in pd.read_csv(path)


def test_outcomes_that_were_typed_into_predictions_stay(runs, capsys):
    patients().drop(columns="outcome").assign(constant=1).to_csv("new.csv", index=False)
    predict = ["predict", f"--ckpt_path={runs['table'].folder}", "--data.source.path=new.csv", "--out=scores.csv"]
    run(*predict)
    run(*predict)
    pd.read_csv("scores.csv").assign(label=1).to_csv("scores.csv", index=False)
    with exits(2):
        run(*predict)
    assert "scores.csv is not overwritten, since it has been changed" in capsys.readouterr().err
    assert pd.read_csv("scores.csv").label.eq(1).all()


SCORE = ["score", "visits.csv", "--label=outcome", "--positive=yes", "--score=marker", "--min_tpr=0.6", "--max_fpr=0.4"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ([*SCORE, "--plot"], "out.png"),
        ([*SCORE, "--report"], "out.html"),
        (["monitor", *SCORE[1:], "--threshold=1", "--plot"], "out.png"),
        (["describe", "--config=digits", "--plot"], "out.png"),
    ],
    ids=["plot", "report", "monitor", "describe"],
)
def test_a_command_replaces_its_own_file_and_no_other(command, name, capsys):
    run(*command, name)
    run(*command, name)
    shutil.copy(name, f"copy-of-{name}")
    Path(name).write_text("mine")
    for path in map(Path, (name, f"copy-of-{name}")):
        before = path.read_bytes()
        with exits(2):
            run(*command, path)
        assert f"{path} is not overwritten" in capsys.readouterr().err and path.read_bytes() == before


def test_an_export_keeps_the_description_that_another_model_needs(runs):
    serve = runpy.run_path(ROOT / "examples/serve_onnx.py")["serve"]
    runs["table"].export("m.onnx")
    before = Path("m.json").read_bytes()
    for other in (runs["folds"], Run.load(runs["table"].folder, deploy=2.0)):
        with pytest.raises(ValueError, match=r"m.json is not overwritten.*m.onnx"):
            other.export("m.pt2")
    assert Path("m.json").read_bytes() == before and not Path("m.pt2").exists()

    runs["table"].export("m.pt2")
    assert set(json.loads(Path("m.json").read_text())["files"]) == {"m.onnx", "m.pt2"}
    frame = patients(seed=1).assign(constant=1)
    assert serve("m.onnx", frame).flagged.tolist() == runs["table"].predict(frame).flagged.tolist()

    Path("m.onnx").write_bytes(Path("m.onnx").read_bytes()[:-8] + bytes(8))
    with pytest.raises(ValueError, match="m.onnx is damaged, or m.json belongs to another model"):
        serve("m.onnx", frame)


def test_an_edited_result_of_a_comparison_stays(capsys):
    shutil.copytree(ROOT / "tests/released/release-3", ".", dirs_exist_ok=True)
    Path("comparison/results.md").write_text("from before there were receipts")
    run("compare", *COMPARISON, "--out=comparison")
    (kept,) = Path("comparison").glob("results-until-*.md")
    assert kept.read_text() == "from before there were receipts"
    Path("comparison/winner.yaml").write_text("# mine")
    with exits(2):
        run("compare", *COMPARISON, "--out=comparison")
    assert "winner.yaml is not overwritten" in capsys.readouterr().err
