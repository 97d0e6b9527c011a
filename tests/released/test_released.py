"""What was released keeps working. The files here are only ever added to.

format-1/run is the output of `lightning-tpauc fit` on the generated table beside it, and scores.csv that of `predict`.
format-1/comparison is the output of `compare` with the options below. The paths in them were made relative.
format-1/image-run was trained on generated images, and image-scores.csv has its scores of new-images.
format-1/interrupted-run and interrupted-comparison were stopped by SIGTERM, and the files interrupted-*.csv have what
they gave when they were left alone.
"""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from lightning_tpauc import TPAUCClassifier
from tests.support.program import DIGITS, assert_compares_as_stored, checkpoint, logged, run

HERE = Path(__file__).parent
COMPARISON = ["--config=run/config.yaml", "--objectives=[tpauc]", "--seeds=1", "--search={}", "--folds=1", "--jobs=1"]


def test_the_logged_names_are_the_snapshot():
    run("fit", *DIGITS, "--trainer.max_epochs=10", "--data.batch_size=16", "--run_name=run", "--then_test=true")
    run("validate", "--ckpt_path=runs/run/checkpoints/best.ckpt")
    # CHANGELOG.md says what takes the place of these.
    gone = "_operating_|_certified_|_risk_"
    kept = [name for name in (HERE / "logged.txt").read_text().split() if not re.search(gone, name)]
    assert sorted({*logged("runs/run"), *logged("runs/run-validate")}) == kept


@pytest.fixture
def format_1(tmp_path):
    shutil.copytree(HERE / "format-1", tmp_path, dirs_exist_ok=True)


def test_a_checkpoint_and_config_of_format_1_give_their_scores(format_1, capsys):
    run("predict", "--ckpt_path=run/checkpoints/last.ckpt", "--out=again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("scores.csv"), atol=1e-5)
    run("test", "--ckpt_path=run/checkpoints/last.ckpt")
    printed, errors = capsys.readouterr()
    assert "Chosen on the validation samples" in printed and "warning" not in errors
    model, stored = TPAUCClassifier.load_from_checkpoint("run/checkpoints/last.ckpt"), checkpoint("run")["state_dict"]
    torch.testing.assert_close(dict(model.state_dict()), dict(stored))


def test_a_run_of_format_1_resumes_with_its_state(format_1, capsys):
    before = checkpoint("run")
    run("fit", "--ckpt_path=run/checkpoints/last.ckpt", "--trainer.max_epochs=4")
    after = checkpoint("run")
    assert logged("run").epoch.unique().tolist() == [3] and "warning" not in capsys.readouterr().err
    assert after["optimizer_states"][0]["state"][0]["step"] == after["global_step"] == before["global_step"] * 4 / 3


def test_a_comparison_of_format_1_opens_without_training(format_1):
    assert_compares_as_stored(*COMPARISON)


def test_an_image_run_of_format_1_gives_its_scores(format_1):
    run("predict", "--ckpt_path=image-run/checkpoints/best.ckpt", "--data.source.root=new-images", "--out=again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("image-scores.csv"), atol=1e-5)


def skip_if_dropout_draws_otherwise():
    torch.manual_seed(0)
    if "".join(str(int(kept)) for kept in torch.nn.functional.dropout(torch.ones(12)) > 0) != "001000110111":
        pytest.skip("It resumed, but this torch draws other dropout masks than the one that wrote the expected scores.")


def test_an_interrupted_run_of_format_1_ends_as_it_would_have(format_1):
    run("fit", "--ckpt_path=interrupted-run/checkpoints/last.ckpt")
    run("predict", "--ckpt_path=interrupted-run/checkpoints/last.ckpt", "--out=again.csv")
    skip_if_dropout_draws_otherwise()
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("interrupted-scores.csv"), atol=1e-4)


def test_an_interrupted_comparison_of_format_1_trains_only_its_unfinished_runs(format_1, monkeypatch):
    epochs = []
    monkeypatch.setattr(TPAUCClassifier, "on_train_epoch_end", lambda self: epochs.append(self.current_epoch))
    options = ["--objectives=[sota-s, tpauc]", "--model.warmup_epochs=1", "--regions=[[0.5, 0.5], [0, 1]]"]
    run("compare", *COMPARISON, "--config=interrupted-run/config.yaml", *options, "--out=interrupted-comparison")
    assert epochs == [0, 1, 2, 3] * 2  # two of the three runs
    skip_if_dropout_draws_otherwise()
    found, expected = pd.read_csv("interrupted-comparison/results.csv"), pd.read_csv("interrupted-results.csv")
    pd.testing.assert_frame_equal(found[list(expected)][: len(expected)], expected, check_dtype=False)
