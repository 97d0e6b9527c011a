"""The real wandb, offline, read back from its run file."""

import itertools
import json
import os
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import wandb
import yaml

from lightning_tpauc import train
from lightning_tpauc.reporting._wandb import SECTIONS, build_workspace
from tests.support.files import LABELS, findings, patients
from tests.support.program import DIGITS, QUIET, ROOT, VISITS, checkpoint, exits, finish, logged, run, spec_of, start
from tests.support.reference import polygon_value
from tests.support.wandb_file import read_run

pytestmark = pytest.mark.slow

FIT = ["fit", *DIGITS, "--config=wandb", "--run_name=run", "--trainer.max_epochs=8", "--model.learning_rate=0.02"]


@pytest.fixture(autouse=True)
def end_wandb():
    yield
    wandb.teardown()


def test_wandb_gets_the_guarantee_the_intervals_and_the_subgroups():
    patients().to_csv("visits.csv", index=False)
    options = {"data.source.path": "visits.csv", "by": "site", "then_test": True}
    found = train(["table", "wandb"], QUIET | VISITS | options).evaluations["test"]
    wandb.teardown()
    logs = read_run("runs")
    assert logs.summary["test_guarantee"] == str(found.guarantee)
    assert logs.summary["test_deployed_tpr_low"] == found.rates.tpr.low
    assert logs.table("test_subgroups").fpr_high.tolist() == found.to_frame().fpr_high.tolist()


def test_wandb_gets_a_series_for_each_label_and_the_mean():
    options = {"data.source.path": findings().drop(columns="note"), "data.source.label": LABELS, "then_test": True}
    found = train(["table", "wandb"], QUIET | options | {"data.positive_classes": [1]}).evaluations["test"]
    wandb.teardown()
    logs = read_run("runs")
    series = [logs.series(f"val_tpauc/{label}") for label in LABELS]
    assert np.shape(series) == (3, 4) and logs.series("val_tpauc") == pytest.approx(np.mean(series, 0))
    assert logs.summary["test_tpauc_low/fever"] == found.labels["fever"].low
    assert logs.table("test_labels").label.tolist() == LABELS and logs.summary["test_tpauc_low"] == found.low


@pytest.mark.parametrize("devices", [1, 2])
def test_the_run_file_agrees_with_the_metric_and_feeds_every_panel(devices, capsys):
    noisy = ["--model.objective=TPAUCLoss", "--trainer.callbacks+=tests.support.program.SpoilLastEpoch"]
    output = finish(
        start(
            *FIT,
            *noisy,
            f"--trainer.devices={devices}",
            "--then_test=true",
            "--hardest=8",
            "--wandb.log_checkpoint=true",
        )
    )
    assert "no wandb login" in output and "wandb sync" in output
    logs = read_run("runs")
    run("predict", "--ckpt_path=runs/run/checkpoints/best.ckpt", "--trainer.devices=1", "--out=scores.csv")
    scores = pd.read_csv("scores.csv")
    exact = polygon_value(scores.score, scores.label, 0.7, 0.3)

    assert logs.series("test_tpauc") == [pytest.approx(exact)]
    assert logs.summary["test_tpauc_low"] < exact < logs.summary["test_tpauc_high"]
    curve, outline = (logs.table("test_roc_region_table").query(f"series == '{name}'") for name in ("curve", "region"))
    areas = np.diff(curve.fpr) * ((curve.tpr.to_numpy()[1:] + curve.tpr.to_numpy()[:-1]) / 2 - outline.tpr.min())
    assert areas.sum() / (outline.fpr.max() * (1 - outline.tpr.min())) == pytest.approx(exact)
    hardest = logs.table("test_hardest")
    assert (
        hardest.query("label == 1").id.astype(int).tolist()
        == scores.query("label == 1").nsmallest(8, "score").id.tolist()
    )
    assert (
        hardest.query("label == 0").id.astype(int).tolist()
        == scores.query("label == 0").nlargest(8, "score").id.tolist()
    )

    values, best_epoch = logs.series("val_tpauc"), checkpoint("runs/run", "best")["epoch"]
    assert values == pytest.approx(logged("runs/run").val_tpauc.dropna().tolist())
    assert logs.summary["best_epoch"] == best_epoch
    assert logs.summary["val_tpauc"] == values[best_epoch] == max(values[1:]) > values[-1]
    assert (logs.config["min_tpr"], logs.config["max_fpr"]) == (0.7, 0.3)
    assert (logs.config["train_positives"], logs.config["test_positives"]) == (83, scores.label.sum())
    assert "PolynomialWeighting(gamma=3.0)" in logs.config["tpauc_objective"]
    (model,) = (artifact for artifact in logs.artifacts if artifact.type == "model")
    assert [entry.path for entry in model.manifest.contents] == ["best.ckpt"]

    for panel in itertools.chain(*SECTIONS.values()):
        assert set(panel.logged) - {"test_subgroups"} <= {
            key.partition(".")[0] for row in logs.history for key in row
        }, panel
        assert set(panel.config) <= set(logs.config), panel
    for panel in itertools.chain(*(section.panels for section in build_workspace("team", "project", "name").sections)):
        if hasattr(panel, "chart_fields"):
            assert set(panel.chart_fields.values()) == set(logs.table(panel.query["summaryTable"]["tableKey"]))


def test_training_outlives_a_wandb_run_that_has_ended(capsys):
    Path("ender.py").write_text(
        "import lightning, wandb\n"
        "class Ender(lightning.Callback):\n"
        "    def on_train_epoch_start(self, trainer, module):\n"
        "        wandb.finish()\n"
    )
    output = finish(start(*FIT, "--trainer.callbacks=ender.Ender"))
    assert "Could not log to wandb" in output
    assert checkpoint("runs/run")["epoch"] == 7


def test_the_dry_run_prints_what_would_be_saved(capsys):
    run("dashboard", "--dry-run", "--project=mine")
    printed = json.loads(capsys.readouterr().out)
    saved = build_workspace("team", "mine", printed["name"])._to_model().model_dump_json()
    assert list(printed["sections"]) == ["Overview", "Region", "Threshold", "Objective health", "Runs compared"]
    for panel in itertools.chain(*printed["sections"].values()):
        assert all(name in saved for name in panel["logged"] + panel["config"])


def test_the_dashboard_asks_for_a_login_without_prompting(capsys):
    with exits(2):
        run("dashboard")
    assert "wandb login" in capsys.readouterr().err


def test_the_cli_accepts_every_command_line_of_the_sweep():
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    sweep = yaml.safe_load((ROOT / "examples/sweep.yaml").read_text())
    names = sorted(sweep["parameters"])
    assert sweep["metric"]["name"] == "val_tpauc_signed"
    assert sweep["command"][:3] == ["${env}", "lightning-tpauc", "fit"] and sweep["command"][-1] == "${args}"
    for values in itertools.product(*(sweep["parameters"][name]["values"] for name in names)):
        chosen = dict(zip(names, values, strict=True))
        for order in (names, names[::-1]):
            generated = create_sweep_command_args({"args": {name: {"value": chosen[name]} for name in order}})["args"]
            model = spec_of(*sweep["command"][3:-1], *generated).model.build()
            assert model.tpauc_objective.weighting.gamma == chosen["model.objective.weighting.gamma"]
            assert model.hparams.warmup_share == chosen["model.warmup_share"]
            assert (
                type(model.tpauc_objective.surrogate).__name__.lower().startswith(chosen["model.objective.surrogate"])
            )


class Service(BaseHTTPRequestHandler):
    """Enough of wandb's service to start a run. After that its network is dead."""

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        alive = not self.server.has_run
        self.server.has_run |= b"upsertBucket" in request
        project = {"name": "p", "entity": {"name": "e"}}
        bucket = {"id": "x", "name": "x", "displayName": "x", "project": project}
        data = {"upsertBucket": {"bucket": bucket, "inserted": True}} if b"upsertBucket" in request else {}
        body = json.dumps({"data": data | {"viewer": {"id": "v", "entity": "e", "username": "u"}}}).encode()
        self.send_response(200 if alive else 503)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_a_login_in_a_settings_file_is_found_and_a_dead_network_does_not_hang_the_exit():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.has_run = False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = Path(os.environ["WANDB_CONFIG_DIR"], "settings")
        settings.parent.mkdir(parents=True)
        settings.write_text(f"[default]\napi_key = {'a' * 40}\n")
        variables = {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}", "WANDB_FINISH_TIMEOUT": "1"}
        output = finish(start(*FIT, "--trainer.max_epochs=1", fresh=True, WANDB_HTTP_TIMEOUT="1", **variables))
        server.shutdown()
    assert "no wandb login" not in output and "wandb could not be reached. To upload the run: wandb sync" in output, (
        output
    )


def test_a_resumed_run_continues_its_wandb_run(capsys):
    for epochs in (1, 2):
        run(*FIT, f"--trainer.max_epochs={epochs}")
    parts = [Path(word) for word in shlex.split(capsys.readouterr().out.rpartition("wandb sync")[2].splitlines()[0])]
    first, second = map(read_run, parts)
    assert (
        first.id == second.id != ""
        and second.series("trainer/global_step")[0] > first.series("trainer/global_step")[-1]
    )
    run(*FIT, "--trainer.max_epochs=1", "--run_name=other")
    assert read_run("runs/other").id != first.id


def test_a_run_that_the_user_has_open_is_left_alone():
    theirs = wandb.init(mode="offline", dir="mine")
    train(["table", "wandb"], QUIET | VISITS | {"data.source.path": patients()})
    assert wandb.run is theirs
    theirs.log({"after": 1})
    theirs.finish(), wandb.teardown()
    assert "val_tpauc" in read_run("runs").summary and "val_tpauc" not in read_run("mine").summary
