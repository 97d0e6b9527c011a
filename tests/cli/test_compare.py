import json
import os
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.ensemble import HistGradientBoostingClassifier

from lightning_tpauc.experiments import _train
from lightning_tpauc.experiments._compare import requests_of
from lightning_tpauc.experiments._options import Request, read_subsets
from lightning_tpauc.losses import CrossEntropyLoss
from lightning_tpauc.reporting._wandb import SECTIONS
from lightning_tpauc.run._arguments import Arguments
from tests.support.program import DIGITS, ON_CPU, checkpoint, exits, finish, logged, only, run, start
from tests.support.reference import polygon_value
from tests.support.wandb_file import read_run

pytestmark = pytest.mark.slow

SMALL = [*DIGITS, "--trainer.max_epochs=4", "--model.warmup_epochs=2", "--seeds=2", "--jobs=1"]
UNTUNED = [*SMALL, "--search={}", "--folds=1"]


class Fails(CrossEntropyLoss):
    """Raises, or kills its process, as the environment variable FAIL says."""

    def risk(self, batch):
        if os.environ.get("FAIL") == "crash":
            os._exit(1)
        if os.environ.get("FAIL"):
            raise RuntimeError("=broken")
        return super().risk(batch)


FAILING = "--objectives={'a|<b>': {objective: tests.cli.test_compare.Fails}, tpauc: {}}"


def compare(*arguments, out="out"):
    run("compare", *arguments, f"--out={out}")
    return pd.read_csv(f"{out}/results.csv")


def records(out="out"):
    return [json.loads(path.read_text()) for path in Path(out, "runs").glob("*.json")]


@pytest.fixture
def trained(monkeypatch):
    """The objective and the epoch of every epoch that is trained in this process."""
    epochs = []

    def note(self, trainer, pl_module):
        epochs.append((self._trial.model["objective"], trainer.current_epoch))

    monkeypatch.setattr(_train.RegionValues, "on_train_epoch_end", note)
    return epochs


def test_a_row_is_what_fit_gives(trained):
    model = ["--model.backbone=mlp", "--model.dropout=0.3", "--data.shift=1"]
    results = compare(*UNTUNED, *model, "--seeds=[5]", "--objectives=[tpauc, sota-s]").set_index("objective")
    assert list(results.index) == ["bce", "tpauc", "sota-s"]
    assert trained == [(name, epoch) for name in results.index for epoch in range(4)]
    for name, row in results.iterrows():
        options = [f"--model.objective={name}", f"--run_name={name}", "--seed_everything=5", "--data.seed=5"]
        run("fit", *SMALL[:-2], *model, *options, "--then_test=true")
        history = logged(f"runs/{name}")
        assert row.best_epoch == checkpoint(f"runs/{name}", "best")["epoch"]
        assert row.val_tpauc == pytest.approx(history[history.epoch == row.best_epoch].val_tpauc.dropna().item())
        assert 0 < row.test_tpauc == pytest.approx(history.test_tpauc.dropna().item())
    assert not list(Path("out").rglob("*.ckpt"))


def test_cross_validation_chooses_and_the_winner_goes_to_fit(capsys):
    results = compare(*SMALL, "--objectives=[tpauc]", "--search={learning_rate: [0.00001, 0.05]}")
    folds = pd.DataFrame(
        (r["model"]["objective"], r["data"]["seed"], r["model"]["learning_rate"], max(r["val"][0], 0), "test" in r)
        for r in records()
        if r["fold"]
    )
    assert len(folds) == 2 * 2 * 2 * 3 and not folds[4].any()
    best = folds.groupby([0, 1, 2])[3].mean().unstack()
    assert results.val_tpauc.tolist() == pytest.approx(best.max(axis=1).tolist())
    assert [json.loads(text)["learning_rate"] for text in results.settings] == best.idxmax(axis=1).tolist()
    assert (
        results[results.chosen].sort_values("seed").index.tolist()
        == results.groupby("seed").val_tpauc.idxmax().tolist()
    )
    winner = yaml.safe_load(Path("out/winner.yaml").read_text())["model"]
    assert (winner["objective"], winner["learning_rate"]) == best.groupby(level=0).mean().stack().idxmax()
    printed, errors = capsys.readouterr()
    assert Path("out/results.md").read_text() in printed and "warning" not in errors
    assert Path("out/results.png").read_bytes()[1:4] == b"PNG"
    run(*shlex.split(printed.splitlines()[-1])[1:], "--then_test=true")
    first = results[(results.objective == winner["objective"]) & (results.seed == 0)]
    assert logged(only("runs/*")).test_tpauc.dropna().item() == pytest.approx(first.test_tpauc.item())


def write_table(name, features, target, **columns):
    pd.DataFrame(features).add_prefix("x").assign(y=target.astype(int), **columns).to_csv(name, index=False)
    source = [f"--data.source.path={name}", "--data.source.label=y", "--data.positive_classes=[1]"]
    return ["--config=table", *source, *ON_CPU, "--trainer.max_epochs=3", "--jobs=1", "--seeds=3"]


def test_test_labels_change_no_choice_and_an_edited_file_is_run_anew():
    random, found = np.random.default_rng(0), []
    target, split = random.random(600) < 0.3, np.repeat(["train", "test"], 300)
    features = random.normal(size=(600, 3)) + target[:, None]
    for flipped in (False, True):
        table = write_table("t.csv", features, target ^ (flipped & (split == "test")), split=split)
        options = ["--data.source.split=split", "--seeds=1", "--folds=2", "--trials=2", "--objectives=[tpauc]"]
        found.append((compare(*table, *options), Path("out/winner.yaml").read_text()))
    (first, winner), (second, again) = found
    choices = ["val_tpauc", "best_epoch", "chosen", "settings"]
    assert first[choices].equals(second[choices]) and winner == again
    assert first.test_tpauc.min() > 0.05 and second.test_tpauc.max() == 0


def test_the_usual_tools_stand_beside_a_tables_objectives_and_never_win():
    random = np.random.default_rng(0)
    target, split = random.random(1000) < 0.3, np.repeat(["train", "val", "test"], [600, 200, 200])
    ring = random.normal(size=(1000, 2)) * np.where(target, 0.4, 2)[:, None]
    options = ["--data.source.split=split", "--search={}", "--folds=1", "--objectives=[tpauc]", "--seeds=1"]
    results = compare(*write_table("ring.csv", ring, target, split=split), *options).set_index("objective")
    trees = HistGradientBoostingClassifier().fit(ring[:600], target[:600]).decision_function(ring[800:])
    assert results.test_tpauc["boosted trees"] == pytest.approx(polygon_value(trees, target[800:], 0.7, 0.3), abs=0.01)
    assert results.chosen.tolist()[2:] == [False] * 3 and results.index[3] == "logistic regression"
    assert "'boosted trees' wins clearly" in Path("out/results.md").read_text()
    assert yaml.safe_load(Path("out/winner.yaml").read_text())["model"]["backbone"] == "linear"


def test_the_verdict_tells_a_real_gain_from_none():
    random = np.random.default_rng(0)
    target = random.random(1500) < 0.3
    ring = random.normal(size=(1500, 2)) * np.where(target, 0.3, 2)[:, None]
    options = ["--search={}", "--folds=1", "--objectives={wide: {objective: bce, backbone: mlp}, tpauc: {}}"]
    results = (
        compare(*write_table("ring.csv", ring, target), *options, "--against=wide")
        .groupby("objective")
        .test_tpauc.mean()
    )
    row = re.search(r"^\| tpauc .*\| (\S+) \(.*\) +\|$", Path("out/results.md").read_text(), re.MULTILINE)
    assert float(row[1]) == pytest.approx(100 * (results["tpauc"] - results["wide"]), abs=0.051)
    assert "chose wide. On the test data there is a clear gain" in Path("out/results.md").read_text()
    compare(*write_table("noise.csv", random.normal(size=(1500, 2)), target), *options, "--regions=[[0.2, 0.8]]")
    assert "no clear gain" in Path("out/results.md").read_text()


def test_subsets_and_regions_share_runs_and_show_published_figures():
    for name, digit in (("three", 3), ("one", 1)):
        Path(f"{name}.yaml").write_text(f"extends: [digits]\ndata: {{positive_classes: [{digit}, 8, 9]}}\n")
    options = ["--subsets=[three.yaml, one.yaml]", "--regions=[[0.9, 0.1], [0, 1]]", "--objectives=[sqauc]"]
    longer = ["--trainer.max_epochs=12", "--model.learning_rate=0.3", "--seeds=1"]
    results = compare(
        *UNTUNED[2:],
        *longer,
        *options,
        "--published={regions: [[0, 1], [0.9, 0.1]], figures: {one: {sqauc: [56.78, 12.34]}}}",
    )
    assert len(records()) == 4 and len(results) == 8
    for record in records():
        subset = "three" if 3 in record["data"]["positive_classes"] else "one"
        rows = results[(results.subset == subset) & (results.objective == record["model"]["objective"])]
        curves = np.array([row["values"] for row in record["history"]])
        assert rows.max_fpr.tolist() == [0.1, 1] and rows.best_epoch.tolist() == list(2 + curves[2:].argmax(0))
    assert (results.groupby(["subset", "objective"]).best_epoch.nunique() > 1).any()
    sections = Path("out/results.md").read_text().split("## ")[1:]
    assert [("12.34" in text, "56.78" in text) for text in sections] == [(0, 0), (0, 0), (1, 0), (0, 1)]
    assert sorted(path.name for path in Path("out").glob("*.yaml")) == ["winner-one.yaml", "winner-three.yaml"]
    assert yaml.safe_load(Path("out/winner-one.yaml").read_text())["model"]["min_tpr"] == 0.9


def test_a_failed_run_costs_only_itself_and_is_tried_again(trained, capsys):
    os.environ["FAIL"] = "raise"
    results = compare(*UNTUNED, FAILING)
    assert (
        results.test_tpauc.isna().tolist() == results.error.eq("RuntimeError: =broken").tolist() == [0, 0, 1, 1, 0, 0]
    )
    assert r"a\|\<b> (0 of 2 seeds)" in Path("out/results.md").read_text()
    assert "Runs that failed: 2" in capsys.readouterr().out
    del os.environ["FAIL"], trained[:]
    again = compare(*UNTUNED, FAILING)
    assert [epoch for _, epoch in trained] == [0, 1, 2, 3] * 2 and again.error.isna().all()
    assert again.test_tpauc[2:4].tolist() == results.test_tpauc[:2].tolist()


def test_an_interrupted_run_resumes_from_its_last_epoch(trained, monkeypatch, capsys):
    options = [*UNTUNED, "--model.backbone=mlp", "--model.dropout=0.3", "--objectives=[tpauc]", "--seeds=1"]
    whole = compare(*options, out="whole")
    monkeypatch.setattr(_train, "_MINUTES_BETWEEN_SAVES", 1e-9)

    def interrupt(self, trainer, pl_module, *_):
        if (self._trial.model["objective"], trainer.current_epoch) == ("tpauc", 3):
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, exits(143):
        patch.setattr(_train.RegionValues, "on_train_batch_start", interrupt)
        compare(*options)
    assert "The same command resumes" in capsys.readouterr().err
    trained.clear()
    assert compare(*options).equals(whole) and trained == [("tpauc", 3)]


def test_workers_give_the_results_of_one_process_and_a_crash_costs_only_itself():
    options = [*UNTUNED, "--seeds=1", FAILING]
    os.environ["FAIL"] = "raise"
    alone = compare(*options, out="alone")
    assert "its process died" in finish(start("compare", *options, "--jobs=2", "--out=out", FAIL="crash"))
    shared = pd.read_csv("out/results.csv")
    assert shared.assign(error=shared.error.notna()).equals(alone.assign(error=alone.error.notna()))


def test_a_users_early_stopping_applies_to_every_run(trained):
    stopping = "{class_path: EarlyStopping, init_args: {monitor: val_tpauc_signed, min_delta: 9, patience: 1}}"
    callbacks = f"--trainer.callbacks=[{stopping}, LearningRateMonitor]"
    results = compare(*SMALL, "--seeds=1", "--search={}", "--objectives=[tpauc]", callbacks)
    assert "Runs of tpauc ended within the warm-up" in Path("out/results.md").read_text()
    assert [epoch for _, epoch in trained] == [0, 1] * 8 and results.best_epoch.tolist() == [1, 1]


def test_a_run_is_named_by_what_decides_its_result():
    def key(*options):
        return requests_of((), [*DIGITS, "--out=out", *options])[0].study().full_run(0, "tpauc", 0).key

    changes = ["--data.batch_size=null", "--data.batch_size=128", "--model.dropout=0.1", "--trainer.max_epochs=7"]
    assert len({key(), *map(key, changes)}) == 5
    assert key("--data.num_workers=2", "--trainer.accelerator=auto", "--trainer.default_root_dir=elsewhere") == key()


def test_a_table_that_changes_under_way_is_refused_and_a_failed_baseline_decides_nothing(monkeypatch):
    random = np.random.default_rng(0)
    target = random.random(400) < 0.3
    table, original = write_table("t.csv", random.normal(size=(400, 2)) + target[:, None], target), _train.data_of

    def edited_for_one_run(trial):
        calls.append(trial.data["seed"])
        text = Path("t.csv").read_text()
        Path("t.csv").write_text(text + "\n" * (calls == [0, 0, 1]))
        try:
            return original(trial)
        finally:
            Path("t.csv").write_text(text)

    calls = []
    monkeypatch.setattr(_train, "data_of", edited_for_one_run)
    idle = "--objectives={idle: {objective: bce, learning_rate: 0.000001}}"
    results = compare(*table, "--seeds=2", "--search={}", "--folds=1", idle)
    assert results.error.str.contains("The data changed", na=False).tolist() == [False, True] + [False] * 8
    assert "Validation chose bce" in Path("out/results.md").read_text()


def test_the_runs_form_one_wandb_group():
    results = compare(*UNTUNED, "--seeds=1", "--objectives=[tpauc]", "--config=wandb", out="study")
    runs = [read_run(folder) for folder in Path("study/wandb").glob("offline-run-*")]
    assert sorted((found.group, found.name) for found in runs) == [
        ("study", "bce-seed-0"),
        ("study", "tpauc-seed-0"),
    ]
    assert sorted(found.summary["test_tpauc"] for found in runs) == pytest.approx(sorted(results.test_tpauc))
    assert [found.series("trainer/global_step") for found in runs] == [[8, 17, 26, 35]] * 2
    named = {key for panels in SECTIONS.values() for panel in panels for key in panel.config}
    assert all(named <= set(found.config) and found.config["tpauc_warmup_epochs"] == 2 for found in runs)


def test_the_papers_configs_plan_what_they_say(monkeypatch):
    assert len(subsets := read_subsets(Arguments.of("paper/table1"))) == 9
    digits = ["--data.source=Digits", "--data.positive_classes=[3, 8, 9]", "--out=out"]
    request = Request.of(Arguments.of("paper/table1", digits), subsets[0])
    study = request.study()
    names = {candidate.name for candidate in study.candidates}
    assert list(request.published.figures) == subsets and len(names) == 8 and len(study.regions) == 3
    assert all(names - set(figures) == {"bce"} for figures in request.published.figures.values())
    for name in ("poly", "exp"):
        model = study.full_run(0, name, 0).spec.model.build()
        assert model.hparams["warmup_objective"] == "sqauc" and model.hparams["warmup_epochs"] == 20
    sweep = Request.of(Arguments.of("paper/gamma-sweep", digits)).study()
    for candidate in sweep.candidates[1:]:
        gamma = sweep.spec_of(candidate.models[0], 0).model.build().tpauc_objective.weighting.gamma
        assert 1 / (gamma - 1) == pytest.approx(float(candidate.name.split()[1]))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--objectives=[focus]", "'focal'"),
        ("--objectives={mine: {learnin_rate: 1}}", "Did you mean learning_rate"),
        ("--objectives={bce: {objective: focal}}", "is the baseline"),
        ("--objectives={focal: {learning_rate: 0.1}}", "also searched"),
        ("--objectives={focal: {search: 3}}", "`search`"),
        ("--search={min_tpr: [0.5]}", "use --regions"),
        ("--search={weight_decay: 0.1}", "needs a list"),
        ("--search={learning_rate: [-1]}", "above 0"),
        ("--trials=4", "has 3 settings"),
        ("--seeds=0", "--seeds takes"),
        ("--seeds=[1, 1]", "--seeds takes"),
        ("--seeds=100000", "the limit is"),
        ("--folds=60", "Lower --folds"),
        ("--jobs=0", "at least 1"),
        ("--regions=[[70, 30]]", "write 0.7"),
        ("--subsets=[digit]", "Did you mean 'digits'"),
        ("--out=taken.txt/out", "a part of the path is a file"),
        ("--out=.", "is not overwritten"),
        ("--model.backbone=timm/none", "none"),
    ],
)
def test_a_mistake_is_found_before_any_training(option, message, capsys, trained):
    Path("taken.txt").touch()
    Path("results.csv").write_text("mine")
    with exits(2):
        run("compare", *SMALL, "--out=out", option)
    assert message in capsys.readouterr().err.splitlines()[-1] and not trained
