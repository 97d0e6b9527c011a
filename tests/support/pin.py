"""Writes the small stored runs that tests/released/ keeps of a release. It uses public names only.

python -m tests.support.pin tests/released/release-N   # with that release on the path
"""

import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import torch
from lightning.pytorch import Callback
from PIL import Image

from lightning_tpauc import Run, train
from lightning_tpauc.cli import main
from tests.support.files import patients, write_class_folders

QUIET = {"trainer.accelerator": "cpu", "trainer.enable_progress_bar": False, "trainer.default_root_dir": "."}
TABLE = QUIET | {"data.source.path": "visits.csv", "data.source.label": "outcome", "data.positive_classes": ["yes"]}
TABLE |= {"data.source.id": "note", "data.source.group": "patient", "data.source.categorical": ["code"]}
TABULAR = TABLE | {"model.hidden_sizes": [8, 8], "trainer.max_epochs": 4, "folds": 2, "data.batch_size": 32}
IMAGES = QUIET | {"data.positive_classes": ["b"], "data.source.image_size": 16, "data.batch_size": 16}
IMAGES |= {"trainer.max_epochs": 3, "model.min_tpr": 0.5, "model.max_fpr": 0.5}
COMPARISON = ["--config=linear/config.yaml", "--objectives=[band]", "--seeds=1", "--search={}", "--folds=2", "--jobs=1"]


class StopInSecondFold(Callback):
    """Signals the run once, if the environment variable STOP is set."""

    def on_after_backward(self, trainer, pl_module):
        if trainer.default_root_dir.endswith("fold-1") and trainer.global_step == 9 and os.environ.pop("STOP", None):
            signal.raise_signal(signal.SIGTERM)


def visits():
    """A table with a column of every type."""
    frame, random = patients(300), np.random.default_rng(1)
    sick = frame.outcome == "yes"
    hours = pd.to_timedelta(random.integers(0, 5000, 300), "h")
    return frame.assign(
        smoker=sick ^ (random.random(300) < 0.3),
        seen=(pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + hours).astype(str),
        wait=[f"{minutes // 60:02d}:{minutes % 60:02d}" for minutes in 20 * random.integers(1, 8, 300)],
        code=random.choice(["0613", "613", "NA", "1.50"], 300),
    )


def write_inputs():
    visits().to_csv("visits.csv", index=False)
    write_class_folders(Path("scans"), {"a": 30, "b": 30})
    names = sorted(path.relative_to("scans").as_posix() for path in Path("scans").rglob("*.png"))
    listed = {"file": names, "finding": [name[0] for name in names], "patient": np.arange(60) // 2}
    pd.DataFrame(listed).to_csv("scans/list.csv", index=False)
    write_class_folders(Path("new-images"), {"": 4})
    Image.open("new-images/000.png").resize((160, 120), Image.Resampling.NEAREST).save("new-images/large.jpg")
    pd.DataFrame({"file": ["003.png", "001.png"]}).to_csv("new-images/list.csv", index=False)


def keep_scores(name, inputs):
    run = Run.load(name)
    run.predict(inputs).assign(threshold=run.threshold).to_csv(f"{name}-scores.csv", index=False)


def write_runs():
    train("tabular", TABULAR | {"run_name": "ensemble", "aggregate": "max", "confidence": 0.9})
    keep_scores("ensemble", "visits.csv")
    Run.load("ensemble").export("export.onnx")

    stopping = {"run_name": "half", "trainer.callbacks+": "tests.support.pin.StopInSecondFold"}
    os.environ["STOP"] = "1"
    try:
        train("tabular", TABULAR | stopping)
    except SystemExit:
        shutil.copytree("half", "half-finished")
    train("tabular", TABULAR | stopping)
    keep_scores("half", "visits.csv")
    shutil.rmtree("half")
    Path("half-finished").rename("half")

    train("table", TABLE | {"run_name": "linear", "trainer.max_epochs": 5, "model.objective": "band"})
    keep_scores("linear", "visits.csv")
    main(["compare", *COMPARISON, "--out=comparison"])

    pretrained = {"model.backbone": "timm/test_resnet", "model.pretrained": False, "data.source.image_size": 32}
    train("finetune", IMAGES | pretrained | {"data.source.root": "scans", "run_name": "finetune"})
    keep_scores("finetune", "new-images")

    listed = {"path": "scans/list.csv", "image": "file", "label": "finding", "group": "patient"}
    source = {"data.source": {"class_path": "ImageTable", "init_args": listed}, "model.backbone": "linear"}
    train(["images", source], IMAGES | {"run_name": "listed"})
    keep_scores("listed", "new-images/list.csv")


def write_refits():
    """Runs without the two columns that later releases read otherwise, so that a new fit must give their weights."""
    plain = {"data.source.exclude": ["wait", "code"], "data.source.categorical": []}
    for name, config, options in (("plain-ensemble", "tabular", TABULAR), ("plain-linear", "table", TABLE)):
        train(config, options | plain | {"run_name": name, "trainer.max_epochs": 4})
    for path in (*Path().glob("plain-*/fold-*"), *Path().glob("plain-*/checkpoints/last.ckpt")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def relative(value):
    if isinstance(value, dict):
        return {relative(key): relative(item) for key, item in value.items()}
    return value.replace(f"{Path.cwd()}/", "").replace(str(Path.cwd()), ".") if isinstance(value, str) else value


def tidy():
    """Keep what a user would, with relative paths."""
    for pattern in ("scans", "**/logs", "comparison/runs/locks"):
        for folder in list(Path().glob(pattern)):
            shutil.rmtree(folder)
    unneeded = ("**/.lock", "**/report.html", "**/results.png", "finetune/*/last.ckpt", "listed/*/last.ckpt")
    for pattern in (*unneeded, "ensemble/fold-*/*/last.ckpt"):
        for path in Path().glob(pattern):
            path.unlink()
    for path in (*Path().rglob("*.yaml"), *Path().rglob("*.json")):
        path.write_text(relative(path.read_text()))
    for path in Path().rglob("*.ckpt"):
        stored = torch.load(path)
        torch.save(stored | {"callbacks": relative(stored["callbacks"])}, path)
    graph = onnx.load("export.onnx")
    for node in graph.graph.node:
        del node.metadata_props[:]  # the exporter's stack traces
    onnx.save(graph, "export.onnx")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_inputs()
    write_runs()
    write_refits()
    tidy()
