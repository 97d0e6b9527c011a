import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import Run, TPAUCClassifier, train
from lightning_tpauc.serving import _export
from tests.support.files import patients
from tests.support.program import QUIET, ROOT, VISITS, run
from tests.support.training import trainer

SERVER = """
import json, runpy, sys
import numpy as np, onnxruntime, pandas as pd

table = runpy.run_path(sys.argv[1])["serve"]("table.onnx", pd.read_csv("new.csv"))
images = onnxruntime.InferenceSession("images.onnx").run(None, {"images": np.load("images.npy")})[0]
assert not {"lightning_tpauc", "torch"} & set(sys.modules)
print(json.dumps([table.score.tolist(), table.flagged.tolist(), images.tolist()]))
"""


@pytest.mark.skipif(torch.__version__ < "2.7", reason="Its ONNX exporter fails on batch norm.")
@pytest.mark.slow
def test_onnxruntime_serves_an_ensemble_of_tables_and_an_image_model_without_this_package(runs, capsys):
    runs["folds"].export("table.onnx")
    run("export", f"--ckpt_path={runs['images'].checkpoint}", "--out=images.onnx")
    assert capsys.readouterr() == (
        "Wrote images.onnx, which gives the run's scores. Its inputs and its threshold are in images.json.\n",
        "",
    )
    new, images = patients(100, seed=1).assign(constant=5), torch.rand(9, 3, 12, 12)
    new.loc[:3, "site"] = ["unheard of", None, " NORTH", "?"]
    new["age"] = new.age.astype(object).mask(new.index == 5, "?")
    new.to_csv("new.csv", index=False)
    np.save("images.npy", images.numpy())
    command = [sys.executable, "-c", SERVER, ROOT / "examples/serve_onnx.py"]
    scores, flagged, of_images = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    expected = runs["folds"].predict(new)
    assert scores == pytest.approx(expected.score.tolist(), abs=1e-5) and flagged == expected.flagged.tolist()
    assert of_images == pytest.approx(runs["images"].predict(images).score.tolist(), abs=1e-4)


def test_the_example_spells_gaps_and_numbers_as_the_run_does():
    frame = patients().assign(site=np.resize(["?", "None", "07", "Ward  A."], 400))
    frame.to_csv("visits.csv", index=False)
    trained = train("table", VISITS | QUIET | {"data.source.path": "visits.csv", "trainer.max_epochs": 1})
    (lookup,) = json.loads(trained.export("model.onnx").read_text())["columns"]["site"]["lookups"]
    assert list(lookup["codes"]) == ["", "7", "none", "ward a"]
    served = runpy.run_path(ROOT / "examples/serve_onnx.py")["serve"]("model.onnx", frame)
    assert served.score.tolist() == pytest.approx(trained.predict(frame).score.tolist(), abs=1e-5)


def test_a_program_holds_a_backbones_resizing_and_normalisation():
    model = TPAUCClassifier("torchvision/squeezenet1_1", min_tpr=0.7, max_fpr=0.3, input_shape=[3, 16, 16])
    saving = trainer()
    saving.test(model, DataLoader(TensorDataset(torch.rand(8, 3, 16, 16), torch.arange(8) % 2), 8), verbose=False)
    saving.save_checkpoint("untrained.ckpt")
    made = Run.load("untrained.ckpt")
    description, images = json.loads(made.export("model.pt2").read_text()), torch.rand(2, 3, 16, 16)
    assert description["inputs"] == [{"name": "images", "dtype": "float32", "shape": [None, 3, 16, 16]}]
    torch.testing.assert_close(torch.export.load("model.pt2").module()(images), made.model(images))


def test_a_file_that_gives_other_scores_is_not_written(runs, monkeypatch):
    forward = _export.Served.forward
    monkeypatch.setattr(_export.Served, "forward", lambda self, *inputs: forward(self, *inputs) + 0.1)
    with pytest.raises(ValueError, match="scores are off by"):
        runs["table"].export("model.pt2")
    assert not list(Path().glob("model.*"))


def test_bad_places_are_refused(runs):
    Path("mine.json").write_text("{}")
    for name, message in (("model.pt", "with .onnx"), ("mine.onnx", "mine.json is not overwritten")):
        with pytest.raises(ValueError, match=message):
            runs["table"].export(name)
