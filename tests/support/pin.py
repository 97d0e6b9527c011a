"""Writes the small stored runs that tests/released/ keeps of a release. It uses public names only.

python -m tests.support.pin tests/released/release-N   # with that release on the path
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import torch
from lightning.pytorch import Callback, Trainer

from lightning_tpauc import Run, train
from lightning_tpauc.cli import main
from tests.support import hub, own
from tests.support.files import LABELS, abstracts, findings, patients, write_class_folders

QUIET = {"trainer.accelerator": "cpu", "trainer.enable_progress_bar": False, "trainer.default_root_dir": "."}
FOLDS = QUIET | {"folds": 2}
TABLE = {"data.source.path": "visits.csv", "data.source.label": "outcome", "data.positive_classes": ["yes"]}
TABLE |= {"data.source.id": "note", "data.source.group": "patient", "data.source.categorical": ["code"]}
NETWORK = {"model.hidden_sizes": [8, 8], "trainer.max_epochs": 4, "data.batch_size": 32}
COMPARISON = ["--config=linear/config.yaml", "--objectives=[band]", "--seeds=1", "--search={}", "--folds=2", "--jobs=1"]

# What each run scores, and the class that opens it.
INPUTS = dict.fromkeys(["blend", "additive", "linear"], "visits.csv")
INPUTS |= {"labels": "findings.csv", "probe": "new-images", "text": "papers.csv"}
INPUTS |= dict.fromkeys(["own", "own-folds", "own-trainer.ckpt"], "samples.npy")
MODELS = {"own": own.Served, "own-folds": own.Served, "own-trainer.ckpt": own.Served}


class StopInSecondFold(Callback):
    """Signals the run once, if the environment variable STOP is set."""

    def on_after_backward(self, trainer, pl_module):
        if trainer.default_root_dir.endswith("fold-1") and trainer.global_step == 9 and os.environ.pop("STOP", None):
            signal.raise_signal(signal.SIGTERM)


def visits():
    """A table with a column of every type, and with categories that few rows have."""
    frame, random = patients(300), np.random.default_rng(1)
    sick = frame.outcome == "yes"
    hours = pd.to_timedelta(random.integers(0, 5000, 300), "h")
    return frame.assign(
        smoker=sick ^ (random.random(300) < 0.3),
        seen=(pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + hours).astype(str),
        wait=[f"{minutes // 60:02d}:{minutes % 60:02d}" for minutes in 20 * random.integers(1, 8, 300)],
        code=random.choice(["0613", "613", "NA", "1.50"], 300),
        site=frame.site.mask(frame.index % 50 == 7, "isle " + (frame.index // 100).astype(str)),
    )


def write_inputs():
    visits().to_csv("visits.csv", index=False)
    findings(400).to_csv("findings.csv", index=False)
    abstracts().to_csv("papers.csv", index=False)
    np.save("samples.npy", own.samples(40, seed=3)[0].numpy())
    write_class_folders(Path("scans"), {"a": 30, "b": 30})
    write_class_folders(Path("new-images"), {"": 4})


def write_half_blend():
    """Stop a blend in its second fold. Its scores are those that it gives once it has been resumed."""
    options = FOLDS | TABLE | NETWORK | {"run_name": "half", "members": ["network", "trees", "additive"]}
    options["trainer.callbacks+"] = "tests.support.pin.StopInSecondFold"
    os.environ["STOP"] = "1"
    try:
        train("blend", options)
    except SystemExit:
        shutil.copytree("half", "half-finished")
    keep_results("half", train("blend", options), "visits.csv")
    shutil.rmtree("half")
    Path("half-finished").rename("half")


def write_runs():
    train("blend", FOLDS | TABLE | NETWORK | {"run_name": "blend", "by": "smoker", "prevalence": 0.1})
    train("additive", FOLDS | TABLE | {"run_name": "additive", "deploy": "certified", "model.min_tpr": 0.6})
    train("table", QUIET | TABLE | {"run_name": "linear", "trainer.max_epochs": 5, "model.objective": "band"})

    labels = {"data.source.path": "findings.csv", "data.source.label": LABELS, "data.positive_classes": [1]}
    labels |= {"data.source.id": "note", "data.source.group": "patient", "members": ["network", "additive"]}
    limits = {"model.min_tpr": {"rash": 0.8, "others": 0.6}, "model.max_fpr": 0.4}
    train("blend", FOLDS | NETWORK | labels | limits | {"run_name": "labels"})

    scans = {"data.source.root": "scans", "data.positive_classes": ["b"], "data.encoder": hub.image_model()}
    train("probe", FOLDS | scans | {"run_name": "probe"})
    papers = {"data.source.path": "papers.csv", "data.source.label": "y", "data.positive_classes": [1]}
    papers |= {"data.source.text": ["title", "abstract"], "data.encoder": hub.text_model()}
    train("text", FOLDS | papers | {"run_name": "text"})

    brief = QUIET | {"trainer.max_epochs": 3, "model.scale": 2.0}
    train((), brief | {"run_name": "own"}, model=own.Served, data=own.Splits)
    dataset = torch.utils.data.TensorDataset(*own.samples())
    train((), brief | {"run_name": "own-folds", "folds": 2}, model=own.Served, data=dataset)
    trainer = Trainer(accelerator="cpu", max_epochs=3, logger=False, enable_checkpointing=False)
    trainer.fit(own.Served(scale=3.0), own.Splits())
    trainer.save_checkpoint("own-trainer.ckpt")


def keep_results(name, run, inputs):
    """Keep a run's scores, flags and probabilities, and its thresholds with what it says of them."""
    stem = Path(name).stem
    run.predict(inputs, probability=True).to_csv(f"{stem}-scores.csv", index=False)
    guarantees = run.guarantee if run.labels else {"": run.guarantee}
    thresholds = {
        label: {"threshold": each.threshold, "certified": each.certified} for label, each in guarantees.items()
    }
    Path(f"{stem}-thresholds.json").write_text(json.dumps(thresholds, indent=2))


def relative(value):
    if isinstance(value, dict):
        return {relative(key): relative(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(relative, value))
    return value.replace(f"{Path.cwd()}/", "").replace(str(Path.cwd()), ".") if isinstance(value, str) else value


def tidy():
    """Keep what a user would, with relative paths."""
    for pattern in ("scans", "vision", "language", "**/logs", "comparison/runs/locks", "labels/fold-*", "own-*/fold-*"):
        for folder in list(Path().glob(pattern)):
            shutil.rmtree(folder)
    for pattern in ("**/.lock", "**/report.html", "**/results.png"):
        for path in Path().glob(pattern):
            path.unlink()
    for path in (*Path().rglob("*.yaml"), *Path().rglob("*.json")):
        path.write_text(relative(path.read_text()))
    for path in Path().rglob("*.ckpt"):
        stored = torch.load(path)
        torch.save(stored | {"callbacks": relative(stored["callbacks"])}, path)
    for path in Path().glob("*.onnx"):
        graph = onnx.load(path)
        for node in graph.graph.node:
            del node.metadata_props[:]  # the exporter's stack traces
        onnx.save(graph, path)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LIGHTNING_TPAUC_CACHE"] = cache
        write_inputs()
        write_runs()
        write_half_blend()
        for name, inputs in INPUTS.items():
            keep_results(name, Run.load(name, model=MODELS.get(name)), inputs)
        Run.load("additive").export("additive.onnx", probability=True)
        Run.load("labels").export("labels.onnx")
        main(["compare", *COMPARISON, "--out=comparison"])
        tidy()
