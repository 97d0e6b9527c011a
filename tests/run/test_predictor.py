"""One predictor serves Python, the command and the export, from a checkpoint alone."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional as transforms

from lightning_tpauc import Run, compare, evaluate, train
from lightning_tpauc.data import Digits
from tests.support.files import patients, write_class_folders
from tests.support.own import Screen, Splits, samples
from tests.support.program import QUIET, ROOT, VISITS, checkpoint, run
from tests.support.reference import polygon_value

IMAGES = {
    "data.positive_classes": ["b"],
    "model.backbone": "linear",
    "data.source.image_size": 8,
    "data.batch_size": 16,
}
REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def served(name, array):
    return onnxruntime.InferenceSession("model.onnx").run(None, {name: np.asarray(array)})[0]


def served_images(paths):
    resized = [transforms.to_tensor(transforms.resize(Image.open(path), [8, 8])) for path in paths]
    return served("images", np.stack(resized))


def a_table(**options):
    made = train("table", QUIET | VISITS | {"data.source.path": patients()} | options)
    patients(60, seed=1).to_csv("new.csv", index=False)
    serve = runpy.run_path(ROOT / "examples/serve_onnx.py")["serve"]
    return made, "new.csv", ["--data.source.path=new.csv"], lambda: serve("model.onnx", pd.read_csv("new.csv")).score


def an_ensemble():
    return a_table(**{"folds": 2, "model.backbone": "tabular", "model.hidden_sizes": [8], "trainer.max_epochs": 2})


def a_folder():
    write_class_folders(Path("scans"), {"a": 30, "b": 30})
    write_class_folders(Path("new"), {"": 5})
    made = train("images", QUIET | IMAGES | {"data.source.root": "scans"})
    return made, "new", ["--data.source.root=new"], lambda: served_images(sorted(Path("new").iterdir()))


def a_list_of_images(**more):
    paths = sorted(write_class_folders(Path("scans"), {"a": 30, "b": 30}).rglob("*.png"))
    listed = pd.DataFrame(
        {"file": paths, "finding": [path.parent.name for path in paths], "patient": np.arange(60) // 2}
    )
    listed.to_csv("list.csv", index=False)
    listed[["file"]][::-7].to_csv("new.csv", index=False)
    options = {"path": "list.csv", "image": "file", "label": "finding", "group": "patient"}
    made = train(["images", {"data.source": {"class_path": "ImageTable", "init_args": options}}], QUIET | IMAGES | more)
    return made, "new.csv", ["--data.source.path=new.csv"], lambda: served_images(paths[::-7])


def tensors():
    made = train("digits", QUIET)
    inputs = Digits().load(np.array(made.training.data.ids("test")))
    return made, inputs, [], lambda: served("images", inputs)


def an_own_module():
    inputs = samples(400, 2)[0]
    return train((), QUIET, model=Screen, data=Splits), inputs, [], lambda: served("inputs", inputs)


@pytest.mark.parametrize("case", [a_table, an_ensemble, a_folder, a_list_of_images, tensors, an_own_module])
@pytest.mark.slow
def test_python_the_command_and_the_export_agree(case):
    made, inputs, options, serve = case()
    shutil.copy(made.checkpoint, "alone.ckpt")
    alone = Run.load("alone.ckpt", model=Screen if case is an_own_module else None)
    expected = alone.predict(inputs)
    assert expected.score.nunique() > 3 and alone.threshold == made.threshold
    for path in [made.folder, "alone.ckpt"][: 2 if options else 1]:
        run("predict", f"--ckpt_path={path}", *options, "--out=out.csv")
        written = pd.read_csv("out.csv")
        np.testing.assert_allclose(written.score, expected.score, atol=1e-6)
        assert made.threshold is None or written.flagged.tolist() == expected.flagged.tolist()
        assert not options or written.id.tolist() == expected.id.tolist()
    alone.export("model.onnx")
    np.testing.assert_allclose(serve(), expected.score, atol=1e-4)


def test_a_source_of_release_2_keeps_its_own_preprocessing():
    source = {"data.source": "tests.support.own.Centred", "data.positive_classes": ["faulty"], "run_name": "a"}
    made = train("table", QUIET | source | {"then_test": True})
    assert checkpoint("runs/a")["LongTailDataModule"]["source"]["mean"] == pytest.approx(100.25, abs=0.1)
    run("predict", "--ckpt_path=runs/a", "--out=out.csv")
    run("predict", "--ckpt_path=runs/a", "--data.source.shift=101", "--out=shifted.csv")
    scores = pd.read_csv("out.csv")
    assert 0.3 < made.evaluations["test"].tpauc == pytest.approx(polygon_value(scores.score, scores.label, 0.7, 0.3))
    assert (pd.read_csv("shifted.csv").score > scores.score).all()


def test_an_array_of_a_tables_own_columns_scores_as_the_frame_does(runs):
    frame, table = patients(50).assign(constant=1), runs["table"]
    for columns in (frame, frame.drop(columns="outcome"), frame[["marker", "age", "site", "constant"]]):
        assert table.predict(columns.to_numpy()).score.tolist() == table.predict(frame).score.tolist()
    assert table.predict(frame.to_numpy()[3]).score.item() == pytest.approx(table.predict(frame).score[3], abs=1e-6)
    with pytest.raises(ValueError, match="had 4 feature columns"):
        table.predict(np.zeros((3, 2)))


def test_an_array_that_also_fits_the_network_is_still_the_tables_columns():
    frame = patients()[["marker", "patient", "outcome"]]
    made = train(
        "table", QUIET | {"data.source.path": frame, "data.source.label": -1, "data.positive_classes": ["yes"]}
    )
    array = frame.iloc[:, :2].to_numpy()
    assert made.predict(array).score.equals(made.predict(frame).score)
    scores = made.predict(torch.from_numpy(array).float()).score
    weights, bias = (parameter.detach().numpy() for parameter in made.model.parameters())
    np.testing.assert_allclose(scores, array @ weights[0] + bias, atol=1e-3)


def test_a_run_is_evaluated_as_it_was_told_in_fit():
    frame = patients(800).assign(site=lambda rows: np.where(rows.patient % 3, "north", "south"))
    told = {"aggregate": "max", "confidence": 0.99, "by": "site", "prevalence": 0.01, "then_test": True}
    made = train("table", QUIET | VISITS | told | {"data.source.path": frame})
    shutil.copy(made.checkpoint, "alone.ckpt")
    alone, test = Run.load("alone.ckpt"), frame.set_index("note", drop=False).loc[made.training.data.ids("test")]
    found = alone.evaluate(test, test.outcome == "yes")
    pd.testing.assert_frame_equal(found.to_frame(), made.evaluations["test"].to_frame())
    assert sum(found.counts) == test.patient.nunique() and (found.confidence, found.prevalence) == (0.99, 0.01)
    rows = alone.evaluate(test, test.outcome == "yes", aggregate=None, confidence=0.9)
    assert (sum(rows.counts), rows.confidence) == (len(test), 0.9)
    with pytest.raises(ValueError, match="has groups, which these inputs do not name"):
        alone.evaluate(test.drop(columns="patient"), test.outcome == "yes")
    assert sum(alone.evaluate(test.drop(columns="patient"), test.outcome == "yes", groups=None).counts) == len(test)


def test_the_groups_of_images_come_from_their_paths_or_their_table():
    made = a_list_of_images(aggregate="mean")[0]
    found = made.evaluate("list.csv", np.arange(60) >= 30)
    assert (found.counts, found.seen) == ((2, 2), 52)
    write_class_folders(Path("named"), {"a": 30, "b": 30}, name="{patient:02d}_{row}.png")
    options = {"data.source.root": "named", "data.source.group_pattern": r"\w/\d+", "aggregate": "mean"}
    assert train("images", QUIET | IMAGES | options).evaluate("named", np.arange(60) >= 30).counts == (2, 2)


def test_evaluations_hold_the_validation_of_the_best_epoch_also_after_resuming():
    options = QUIET | {"run_name": "a", "trainer.callbacks": ["tests.support.program.SpoilLastEpoch"]}
    for made in (train("digits", options), train("digits", options)):
        rows = np.array(made.training.data.ids("val"))
        expected = polygon_value(
            made.predict(Digits().load(rows)).score, np.isin(Digits().catalog().classes[rows], [3, 8, 9]), 0.7, 0.3
        )
        found = made.evaluations["val"]
        assert 0 < found.tpauc == pytest.approx(expected) and found.guarantee == made.guarantee


def test_compare_evaluates_as_fit_does_and_returns_its_table():
    options = QUIET | VISITS | {"data.source.path": patients(800), "aggregate": "max", "confidence": 0.8}
    table = compare("table", options | {"objectives": ["band"], "seeds": 1, "search": {}, "folds": 1, "jobs": 1})
    written = pd.read_csv(Path(table.attrs["folder"], "results.csv"))
    pd.testing.assert_frame_equal(table.dropna(axis=1), written.dropna(axis=1))
    made = train("table", options | {"model.objective": "band", "then_test": True})
    row = table.set_index("objective").loc["band"]
    assert [row.val_tpauc, row.test_tpauc] == pytest.approx(
        [made.evaluations[stage].tpauc for stage in ("val", "test")]
    )
    rows = made.evaluations["test"].rows.samples
    assert row.test_tpauc != pytest.approx(evaluate(rows.scores, rows.labels, **REGION).tpauc)
    assert "hold together at 80%" in table.attrs["summary"]
