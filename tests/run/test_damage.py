"""A damaged checkpoint is refused by name, and whatever can be computed again is."""

import os
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from lightning_tpauc import Run, TPAUCClassifier, train
from tests.support import hub
from tests.support.files import abstracts, patients
from tests.support.pin import COMPARISON
from tests.support.program import QUIET, ROOT, VISITS, exits, run

BLOCK = 512


def zeroed(content, start):
    return content[:start] + bytes(BLOCK) + content[start + BLOCK :]


def damage(path, how):
    content = path.read_bytes()
    path.write_bytes(zeroed(content, len(content) // 2) if how == "zeroed" else content[: len(content) // 2])
    assert path.read_bytes() != content


def test_no_zeroed_block_of_a_checkpoint_changes_a_score(runs):
    content, frame = runs["folds"].checkpoint.read_bytes(), patients(20).assign(constant=1)
    expected, starts, refused = runs["folds"].predict(frame), range(0, len(content) - BLOCK, BLOCK), 0
    for start in starts:
        Path("hurt.ckpt").write_bytes(zeroed(content, start))
        try:
            found = Run.load("hurt.ckpt").predict(frame)
        except ValueError as error:
            assert "hurt.ckpt is damaged" in str(error)
            refused += 1
        else:
            assert found.equals(expected)
    assert refused > 0.8 * len(starts)


@pytest.mark.parametrize("how", ["zeroed", "cut"])
def test_every_way_of_opening_a_checkpoint_names_a_damaged_one(runs, how, capsys):
    shutil.copytree(runs["table"].folder, "run")
    path = Path("run/checkpoints/last.ckpt")
    damage(path, how)
    with pytest.raises(ValueError, match="last.ckpt is damaged"):
        TPAUCClassifier.load_from_checkpoint(path)
    for command in (["fit"], ["test"], ["predict"], ["export", "--out=m.pt2"]):
        with exits(2):
            run(*command, f"--ckpt_path={path}")
        assert "last.ckpt is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("how", ["zeroed", "cut"])
def test_damaged_members_and_features_are_computed_again(how):
    options = {"data.source.path": abstracts(), "data.source.label": "y", "data.positive_classes": [1], "folds": 2}
    options |= QUIET | {"data.source.text": ["title", "abstract"], "data.encoder": hub.text_model(), "run_name": "run"}
    expected = pd.read_csv(train("text", options).folder / "oof.csv")
    cached = list(Path(os.environ["LIGHTNING_TPAUC_CACHE"]).rglob("*.npz"))
    members = list(Path("runs/run/members").glob("*.pt"))
    assert cached and len(members) == 2
    for path in (*cached, *members):
        damage(path, how)
    pd.testing.assert_frame_equal(pd.read_csv(train("text", options).folder / "oof.csv"), expected)


def test_a_damaged_copy_of_a_frame_is_written_again():
    options = QUIET | VISITS | {"data.source.path": patients(), "folds": 2}
    threshold = train("additive", options).threshold
    (saved,) = Path("runs/data").glob("*.parquet")
    damage(saved, "zeroed")
    assert train("additive", options).threshold == threshold and pd.read_parquet(saved).shape == patients().shape


def test_damaged_results_of_a_comparison_are_computed_again():
    shutil.copytree(ROOT / "tests/released/release-3", ".", dirs_exist_ok=True)
    run("compare", *COMPARISON, "--out=comparison")
    first, second, *_ = sorted(Path("comparison/runs").rglob("*.npz"))
    damage(first, "zeroed")
    damage(second.with_suffix(".json"), "cut")
    hurt = {path: path.read_bytes() for path in (first, second.with_suffix(".json"))}
    run("compare", *COMPARISON, "--out=comparison")
    assert all(path.read_bytes() != content for path, content in hurt.items())


def test_the_serving_example_does_not_decide_on_a_score_of_nan():
    serve = runpy.run_path(ROOT / "examples/serve_onnx.py")["serve"]
    stored = ROOT / "tests/released/release-3"
    frame = pd.read_csv(stored / "visits.csv", dtype=str, keep_default_na=False)[:3]
    frame.loc[1, "marker"] = "1e39"
    with pytest.raises(ValueError, match="Row 1 got NaN"):
        serve(stored / "additive.onnx", frame)
