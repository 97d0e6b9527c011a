import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image

from lightning_tpauc import Run, train
from tests.support.files import patients, write_class_folders
from tests.support.program import DIGITS, QUIET, ROOT, checkpoint, run
from tests.support.reference import polygon_value


def by_command(trained, *options):
    run("predict", f"--ckpt_path={trained.checkpoint}", *options, "--trainer.default_root_dir=.", "--out=scores.csv")
    return pd.read_csv("scores.csv", float_precision="round_trip")


def test_train_is_fit_whatever_form_its_config_has():
    run("fit", *DIGITS, "--trainer.max_epochs=4", "--data.seed=3", "--run_name=command")
    whole = yaml.safe_load(Path("runs/command/config.yaml").read_text())
    for config, overrides in (("digits", QUIET | {"data.seed": np.int64(3)}), (whole, {})):
        folder = train(config, overrides).folder
        torch.testing.assert_close(checkpoint(folder)["state_dict"], checkpoint("runs/command")["state_dict"])
        assert yaml.safe_load((folder / "config.yaml").read_text()) == whole


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"model.learnin_rate": 1}, "Did you mean model.learning_rate"), ({"model.backbone": torch.nn.ReLU()}, "YAML")],
)
def test_a_mistake_is_named_before_a_folder_is_made(overrides, message):
    with pytest.raises(ValueError, match=message):
        train("digits", overrides)
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["table", "folds"])
def test_a_frame_and_a_file_get_exactly_the_commands_scores(runs, name):
    new = patients(300, seed=1).assign(constant=2).drop(columns=["outcome", "patient"]).sample(frac=1, random_state=0)
    new.iloc[0, new.columns.get_loc("site")] = "a new site"
    new.to_csv("new.csv", index=False)
    expected, loaded = by_command(runs[name], "--data.source.path=new.csv"), Run.load(runs[name].folder)
    typed = new.convert_dtypes().astype({"site": "category"}).iloc[:, ::-1]
    for given in (new, typed, "new.csv", Path("new.csv")):
        found = loaded.predict(given)
        assert list(found) == ["id", "score", "flagged"] and found.id.tolist() == new.note.tolist()
        assert found.score.tolist() == expected.score.tolist() and found.flagged.tolist() == expected.flagged.tolist()
    assert loaded.predict(new).index.equals(new.index) and 0 < expected.flagged.mean() < 1
    assert loaded.predict(new.iloc[[7]]).score.item() == pytest.approx(expected.score[7], abs=1e-5)
    assert len(loaded.predict(new[:0])) == 0


def test_a_column_in_another_spelling_and_labels_as_text_are_named(runs):
    frame = patients(50).assign(constant=1)
    with pytest.warns(UserWarning, match="site: 100.0% have values that training never saw"):
        runs["table"].predict(frame.assign(site=1))
    with pytest.raises(ValueError, match="Compare text labels"):
        runs["table"].evaluate(frame, frame.outcome)


def test_a_checkpoint_opens_alone_and_leaves_the_random_state(runs):
    shutil.copy(runs["table"].checkpoint, "model.ckpt")
    frame, before = patients(50).assign(constant=1), torch.get_rng_state()
    alone = Run.load("model.ckpt")
    assert torch.equal(torch.get_rng_state(), before) and alone.threshold == runs["table"].threshold is not None
    assert alone.predict(frame).score.equals(runs["table"].predict(frame).score)


def test_a_checkpoint_that_holds_a_gpus_tensors_opens(runs, monkeypatch):
    stored = torch.load(runs["table"].checkpoint)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
        torch.save(stored, "gpu.ckpt")
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load("gpu.ckpt")
    assert Run.load("gpu.ckpt").threshold == runs["table"].threshold


def test_images_in_every_form_get_the_commands_scores(runs):
    root = write_class_folders(Path("new"), {"b": 3, "a": 2})
    expected, loaded = by_command(runs["images"], "--data.source.root=new"), Run.load(runs["images"].folder)
    paths = [root / name for name in expected.id]
    pixels = torch.stack([torch.tensor(np.array(Image.open(path))).permute(2, 0, 1) for path in paths])
    assert loaded.predict("new").id.tolist() == expected.id.tolist() and expected.score.nunique() == 5
    for given in (
        "new",
        paths,
        np.array(list(map(str, paths))),
        map(Image.open, paths),
        [Image.open(path).copy() for path in paths],
        pixels,
        pixels / 255,
    ):
        assert loaded.predict(given).score.tolist() == expected.score.tolist()
    assert loaded.predict(pd.Series(paths)[::-1]).index.tolist() == [4, 3, 2, 1, 0]
    with pytest.raises(ValueError, match="channels first"):
        loaded.predict(pixels.permute(0, 2, 3, 1) / 255)
    assert loaded.predict(paths[::-1]).score.tolist() == pytest.approx(expected.score[::-1].tolist(), abs=1e-5)
    for one in (paths[1], Image.open(paths[1]), pixels[1]):
        assert loaded.predict(one).score.item() == pytest.approx(expected.score[1], abs=1e-5)


def test_a_run_evaluates_new_samples_at_its_threshold(runs):
    new = patients(seed=2).assign(constant=1, patient=lambda rows: rows.patient + 1000)
    found, scores, sick = (
        runs["table"].evaluate(new, new.outcome == "yes"),
        runs["table"].predict(new),
        new.outcome == "yes",
    )
    assert found.low < found.tpauc == pytest.approx(polygon_value(scores.score, sick, 0.7, 0.3))
    assert found.at_threshold.tpr == pytest.approx(scores.flagged[sick].mean())


def test_the_runs_of_release_1_give_their_scores():
    stored = ROOT / "tests/released/format-1"
    table, images = pd.read_csv(stored / "scores.csv"), pd.read_csv(stored / "image-scores.csv")
    found = Run.load(stored / "run").predict(stored / "visits.csv").set_index("id").score
    assert found[table.id].tolist() == pytest.approx(table.score.tolist(), abs=1e-5)
    found = Run.load(stored / "image-run").predict(stored / "new-images")
    assert found.score.tolist() == pytest.approx(images.score.tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("table", patients(3).drop(columns="age"), "has no column 'age'"),
        ("table", patients(3).assign(constant=1, marker="high"), "row 0, column 'marker'"),
        ("table", [1, 2], "Give a DataFrame or a file"),
        ("table", torch.zeros(2, 3), "built for inputs of shape"),
        ("images", patients(3), "This model scores images"),
        ("images", ".", "There are no images"),
        ("images", torch.full((1, 3, 12, 12), torch.nan), "NaN"),
    ],
)
def test_bad_input_is_named(runs, name, given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        runs[name].predict(given)
    with pytest.raises(FileNotFoundError, match="There is no checkpoint"):
        Run.load(".")
