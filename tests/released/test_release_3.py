"""What release 3 stored keeps opening. `python -m tests.support.pin` wrote release-3/ with the source of edabcc4.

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
from lightning_tpauc.run._parts import defaults_of
from tests.support.pin import COMPARISON, INPUTS, MODELS
from tests.support.program import ROOT, assert_compares_as_stored, checkpoint, run


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(Path(__file__).with_name("release-3"), tmp_path, dirs_exist_ok=True)


def scores_of(name):
    return pd.read_csv(f"{Path(name).stem}-scores.csv")


def thresholds_of(name):
    stored = json.loads(Path(f"{Path(name).stem}-thresholds.json").read_text())
    return {label: each["threshold"] for label, each in stored.items()}


def assert_as_stored(found, name, tolerance=1e-5):
    expected = scores_of(name)
    for label, threshold in thresholds_of(name).items():
        score, flagged, probability = (f"{stem}_{label}".rstrip("_") for stem in ("score", "flagged", "probability"))
        np.testing.assert_allclose(found[score], expected[score], atol=tolerance)
        if probability in found:
            np.testing.assert_allclose(found[probability], expected[probability], atol=tolerance)
        is_clear = (expected[score] - threshold).abs() > tolerance
        assert found[flagged][is_clear].tolist() == expected[flagged][is_clear].tolist()


@pytest.mark.parametrize("name", INPUTS)
def test_a_checkpoint_alone_gives_its_scores_probabilities_and_thresholds(name):
    shutil.copy(Run.load(name, model=MODELS.get(name)).checkpoint, "alone.ckpt")
    loaded = Run.load("alone.ckpt", model=MODELS.get(name))
    assert (loaded.threshold if loaded.labels else {"": loaded.threshold}) == thresholds_of(name)
    found = loaded.predict(INPUTS[name], probability=True)
    assert list(found) == list(scores_of(name)) and found.id.tolist() == scores_of(name).id.tolist()
    assert_as_stored(found, name)


@pytest.mark.parametrize("name", ["blend", "additive", "labels", "text", "probe"])
def test_the_command_gives_the_same_scores(name):
    new = "root=new-images"
    if name != "probe":
        table = pd.read_csv(INPUTS[name], dtype=str, keep_default_na=False)
        labels = {"labels": ["rash", "fever", "cough"], "text": ["y"]}.get(name, ["outcome"])
        table.drop(columns=labels).to_csv("new.csv", index=False)
        new = "path=new.csv"
    run("predict", f"--ckpt_path={name}", f"--data.source.{new}", "--out=out.csv", "--probability")
    assert_as_stored(pd.read_csv("out.csv"), name)


@pytest.mark.parametrize("name", ["blend", "additive", "labels", "text", "linear"])
def test_a_run_is_tested_on_its_own_split(name, capsys):
    run("test", f"--ckpt_path={name}")
    printed, errors = capsys.readouterr()
    assert "test_tpauc: " in printed and "This is not the" not in errors


@pytest.mark.parametrize("name", ["blend", "additive", "labels", "linear"])
def test_a_checkpoint_opens_in_lightnings_way(name):
    model = TPAUCClassifier.load_from_checkpoint(f"{name}/checkpoints/best.ckpt").eval()
    features = torch.cat(list(Run.load(name).predictor.read(INPUTS[name]).batches))
    expected = scores_of(name).filter(like="score").to_numpy()
    np.testing.assert_allclose(model(features).detach().reshape(expected.shape), expected, atol=1e-5)


def test_the_points_and_the_members_are_as_they_were():
    pd.testing.assert_series_equal(
        Run.load("additive").points().points, pd.read_csv("additive/points.csv").points, atol=1e-5
    )
    assert Run.load("blend").members.index.tolist() == ["network", "trees", "forest", "additive"]


@pytest.mark.parametrize("name", ["blend", "additive", "text"])
def test_fitting_a_finished_run_again_leaves_its_scores(name):
    run("fit", f"--run_name=./{name}")
    assert_as_stored(Run.load(name).predict(INPUTS[name], probability=True), name, 1e-4)


def test_a_half_finished_blend_ends_as_it_would_have():
    first = checkpoint("half/fold-0", "best")["state_dict"]
    run("fit", "--config=half/config.yaml", "--run_name=half")
    torch.testing.assert_close(checkpoint("half/fold-0", "best")["state_dict"], first, rtol=0, atol=0)
    finished = Run.load("half")
    if torch.__version__ < "2.14":
        pytest.skip("It ran, but this torch may draw other numbers than the one that wrote the expected scores.")
    assert finished.threshold == pytest.approx(thresholds_of("half")[""], abs=1e-4)
    assert_as_stored(finished.predict("visits.csv", probability=True), "half", 1e-4)


@pytest.mark.parametrize("name", ["additive", "labels"])
def test_an_export_is_served(name):
    serve = runpy.run_path(ROOT / "examples/serve_onnx.py")["serve"]
    assert_as_stored(serve(f"{name}.onnx", pd.read_csv(INPUTS[name], dtype=str, keep_default_na=False)), name, 1e-4)


def test_a_comparison_opens_without_training():
    assert_compares_as_stored(*COMPARISON)


def test_a_stored_trial_is_not_taken_for_one_with_another_default(monkeypatch):
    """The stored trials left out `weight_averaging`, as it was at its default."""
    monkeypatch.setitem(defaults_of(TPAUCClassifier), "weight_averaging", 0.5)
    stored = set(Path("comparison/runs").glob("*.json"))
    run("compare", *COMPARISON, "--model.weight_averaging=0.5", "--out=comparison")
    assert len(set(Path("comparison/runs").glob("*.json")) - stored) == len(stored)
    assert all(path.exists() for path in stored)
