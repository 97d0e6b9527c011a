"""What release 2 stored keeps opening. `python -m tests.support.pin` wrote release-2/ with the source of b9c7a6e.

half/ was stopped by SIGTERM in its second fold, and half-scores.csv has what it gave once it was resumed.
"""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_tpauc import Run, TPAUCClassifier
from tests.support import pin
from tests.support.program import ROOT, assert_compares_as_stored, checkpoint, run

INPUTS = {"ensemble": "visits.csv", "linear": "visits.csv", "finetune": "new-images", "listed": "new-images/list.csv"}


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(Path(__file__).with_name("release-2"), tmp_path, dirs_exist_ok=True)


def assert_as_stored(found, name, tolerance=1e-5):
    expected = pd.read_csv(f"{name}-scores.csv")
    assert list(found.id) == list(expected.id)
    np.testing.assert_allclose(found.score, expected.score, atol=tolerance)
    clear = (expected.score - expected.threshold).abs() > tolerance
    assert found.flagged[clear].tolist() == expected.flagged[clear].tolist()


def threshold_of(name):
    return pd.read_csv(f"{name}-scores.csv", float_precision="round_trip").threshold[0]


@pytest.mark.parametrize("name", INPUTS)
def test_a_run_gives_its_scores_and_its_threshold(name):
    loaded = Run.load(name)
    assert loaded.threshold == threshold_of(name)
    assert_as_stored(loaded.predict(INPUTS[name]), name)


@pytest.mark.parametrize("name", ["ensemble", "linear", "finetune"])
def test_a_checkpoint_scores_alone_and_opens_in_lightnings_way(name):
    shutil.copy(f"{name}/checkpoints/best.ckpt", "alone.ckpt")
    assert_as_stored(Run.load("alone.ckpt").predict(INPUTS[name]), name)
    model = TPAUCClassifier.load_from_checkpoint("alone.ckpt").eval()
    inputs = torch.cat(list(Run.load(name).predictor.read(INPUTS[name]).batches))
    np.testing.assert_allclose(model(inputs).detach(), pd.read_csv(f"{name}-scores.csv").score, atol=1e-5)


@pytest.mark.parametrize("name", INPUTS)
def test_the_command_gives_the_same_scores(name):
    pd.read_csv("visits.csv", dtype=str, keep_default_na=False).drop(columns="outcome").to_csv("new.csv", index=False)
    new = {"finetune": "root=new-images", "listed": "path=new-images/list.csv"}.get(name, "path=new.csv")
    run("predict", f"--ckpt_path={name}", f"--data.source.{new}", "--out=out.csv")
    assert_as_stored(pd.read_csv("out.csv"), name)


def test_an_ensemble_is_tested_and_each_fold_gives_its_out_of_fold_scores(capsys):
    run("test", "--ckpt_path=ensemble")
    printed = capsys.readouterr().out
    assert "each a group with" in printed and "90% interval" in printed and "another split" not in printed
    for fold, rows in pd.read_csv("ensemble/oof.csv").groupby("fold"):
        scores = Run.load(f"ensemble/fold-{fold}").predict("visits.csv").set_index("id").score
        np.testing.assert_allclose(scores[rows.id], rows.score, atol=1e-5)


def skip_if_torch_draws_otherwise():
    if torch.__version__ < "2.14":
        pytest.skip("It ran, but this torch may draw other numbers than the one that wrote the expected scores.")


def test_half_finished_folds_end_as_they_would_have():
    first = checkpoint("half/fold-0", "best")["state_dict"]
    run("fit", "--config=half/config.yaml", "--run_name=half")
    torch.testing.assert_close(checkpoint("half/fold-0", "best")["state_dict"], first, rtol=0, atol=0)
    finished = Run.load("half", deploy="safest")
    skip_if_torch_draws_otherwise()
    assert finished.threshold == pytest.approx(threshold_of("half"), abs=1e-4)
    assert_as_stored(finished.predict("visits.csv"), "half", 1e-4)


@pytest.mark.slow
def test_the_export_is_served_and_a_new_one_agrees():
    serve = runpy.run_path(ROOT / "examples/serve_onnx.py")["serve"]
    frame, expected = pd.read_csv("visits.csv", dtype=str, keep_default_na=False), pd.read_csv("ensemble-scores.csv")
    frame = frame[frame.code != "1.50"]  # which the example of release 2 spelt otherwise than the run
    old = json.loads(Path("export.json").read_text())
    new = json.loads(Run.load("ensemble").export("again.onnx").read_text())
    kept = old.keys() - {"format", "categories", "missing", "dates", "certified", "guarantee"}
    assert old["certified"] and not new["certified"] and new["guarantee"].startswith("Chosen on")
    assert {key: new[key] for key in kept} == {key: old[key] for key in kept}
    for path in ("export.onnx", "again.onnx"):
        np.testing.assert_allclose(serve(path, frame).score, expected.score[frame.index], atol=1e-4)


def test_a_comparison_opens_without_training():
    assert_compares_as_stored(*pin.COMPARISON)


def test_an_old_run_warns_where_it_reads_otherwise_than_a_new_one():
    with pytest.warns(UserWarning, match="decodes a large JPEG file at a fraction"):
        Run.load("finetune").predict("new-images/large.jpg")
