import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

from lightning_tpauc import TPAUCClassifier
from lightning_tpauc.data import Digits, LongTailDataModule
from lightning_tpauc.losses._named import describe_objective, make_objective
from lightning_tpauc.run._presets import preset_names
from lightning_tpauc.run._run import Run
from tests.support.files import patients, write_class_folders, write_image
from tests.support.program import DIGITS, ON_CPU, checkpoint, exits, finish, logged, only, run, spec_of, start
from tests.support.reference import polygon_value

SHORT = [*ON_CPU, "--trainer.max_epochs=2", "--run_name=run"]
BEST = ["--ckpt_path", "runs/run/checkpoints/best.ckpt"]


@pytest.mark.draws
@pytest.mark.slow
def test_fit_then_the_printed_command_then_predict(capsys):
    run("fit", "--config", "digits", "--trainer.accelerator=cpu", "--trainer.max_epochs=10", "--model.warmup_epochs=7")
    folder, (printed, errors) = only("runs/digits-*"), capsys.readouterr()
    assert "\nEpoch 9: " in printed and "\r" not in printed + errors and "it/s" not in printed
    assert "warning" not in errors
    history = logged(folder).dropna(subset="val_tpauc").set_index("epoch")
    best = int(history.val_tpauc_signed.loc[7:].idxmax())
    assert f"val_tpauc: {history.val_tpauc[best]:.4f}" in printed
    assert (checkpoint(folder, "best")["epoch"], checkpoint(folder)["epoch"]) == (best, 9)

    command = shlex.split(printed.splitlines()[-2])[2:]
    run(*command)
    tested = logged(only("runs/*-certify")).test_tpauc.dropna().item()
    assert f"test_tpauc: {tested:.4f}" in capsys.readouterr().out
    run("validate", *command[1:])
    assert logged(only("runs/*-validate")).val_tpauc.dropna().item() == history.val_tpauc[best]
    run("predict", *command[1:])
    assert "warning" not in capsys.readouterr().err
    scores, data = pd.read_csv(only("runs/*-predict/predictions.csv")), LongTailDataModule(Digits(), [3, 8, 9])
    assert list(scores) == ["id", "label", "score", "flagged"]
    assert scores.id.tolist() == data.ids("test")
    assert polygon_value(scores.score, scores.label, 0.7, 0.3) == pytest.approx(tested)
    model = TPAUCClassifier.load_from_checkpoint(folder / "checkpoints/best.ckpt")
    torch.testing.assert_close(model(next(iter(data.test_dataloader()))[0]), torch.tensor(scores.score).float())
    assert len(list(Path().glob("runs/*/report.html"))) == 4


def test_the_test_tries_the_threshold_that_validation_chose(capsys):
    run("fit", *DIGITS, *SHORT, "--trainer.max_epochs=10", "--then_test=true")
    run("validate", *BEST)
    run("predict", *BEST, "--out=scores.csv")
    threshold = Run.load("runs/run").threshold
    printed = re.findall(r"score >= (\S+)", capsys.readouterr().out)
    assert list(map(float, printed)) == pytest.approx([threshold] * 3, rel=1e-6) and len(set(printed)) == 1
    scores, test = pd.read_csv("scores.csv"), logged("runs/run").dropna(subset="test_deployed_tpr").iloc[0]
    assert scores.flagged.tolist() == (scores.score >= threshold).tolist()
    rates = scores.flagged.groupby(scores.label).mean()
    assert [test.test_deployed_fpr, test.test_deployed_tpr] == pytest.approx(rates.tolist())
    run("test", *BEST, "--model.min_tpr=0.5")  # it was chosen for another region
    assert "has none for these limits" in capsys.readouterr().out


def test_a_good_warm_up_epoch_is_never_the_best_checkpoint():
    run("fit", *DIGITS, *SHORT, "--trainer.max_epochs=5", "--model.warmup_epochs=3", "--checkpoint.mode=min")
    history = logged("runs/run").dropna(subset="val_tpauc")
    assert history.val_tpauc_signed.argmin() < 3 <= checkpoint("runs/run", "best")["epoch"]


def test_a_run_that_is_all_warm_up_warns_and_still_has_a_best_checkpoint(capsys):
    run("fit", *DIGITS, *SHORT, "--model.warmup_epochs=10")
    assert "will never be used" in capsys.readouterr().err
    assert checkpoint("runs/run", "best")["epoch"] in (0, 1)


def test_flags_win_over_the_checkpoint_and_a_saved_config_starts_a_new_run():
    run("fit", *DIGITS, *SHORT)
    run("test", *BEST, "--model.min_tpr=0", "--model.max_fpr=1")
    run("predict", *BEST, "--out=scores.csv")
    scores = pd.read_csv("scores.csv")
    assert logged("runs/run-test").test_tpauc.dropna().item() == pytest.approx(
        polygon_value(scores.score, scores.label, 0, 1)
    )
    run("fit", "--config=runs/run/config.yaml")
    torch.testing.assert_close(checkpoint(only("runs/run-2*"))["state_dict"], checkpoint("runs/run")["state_dict"])


@pytest.mark.parametrize(
    "objective",
    [
        "staco",
        "{class_path: FocalLoss, init_args: {focusing: 1}}",
        "{class_path: TPAUCLoss, init_args: {weighting: HardestWeighting, surrogate: hinge, margin: 0.5}}",
        "{class_path: TPAUCLoss, init_args: "
        "{weighting: {class_path: CustomWeighting, init_args: {weighting: torch.tanh}}}}",
        "{class_path: WithMemory, init_args: {objective: TPAUCLoss, size: 64}}",
        "{class_path: WeightedSum, init_args: {objectives: [SOTAsLoss, ReweightedLoss], weights: [1, 0.25]}}",
    ],
)
def test_any_objective_is_one_line_of_yaml(objective):
    Path("mine.yaml").write_text(f"model:\n  objective: {objective}\n")
    run("fit", *DIGITS, "--config=mine.yaml", *SHORT)
    name = "STACOLoss" if objective == "staco" else yaml.safe_load(objective)["class_path"]
    assert checkpoint("runs/run")["lightning_tpauc"]["objective"].startswith(name)
    run("validate", *BEST)
    assert logged("runs/run-validate").val_loss.dropna().item() > 0


def test_a_table_then_a_new_unlabelled_file(tmp_path):
    frame = patients()
    frame.to_csv("visits.csv", sep=";", decimal=",", index=False)
    source = ["--data.source.path=visits.csv", "--data.source.label=outcome", "--data.source.id=note"]
    run("fit", "--config=table", *source, "--data.source.group=patient", "--data.positive_classes=[yes]", *SHORT)
    run("predict", *BEST, "--out=held-out.csv")
    (tmp_path / "visits.csv").unlink()
    frame.loc[0, "note"] = "=1+1"
    frame[["site", "note", "age", "marker"]].to_parquet("new.parquet")
    run("predict", *BEST, "--data.source.path=new.parquet", "--out=new.csv")
    held_out, new = (pd.read_csv(name, index_col="id") for name in ("held-out.csv", "new.csv"))
    assert (len(new), new.index[0], new.label.count()) == (400, "'=1+1", 0)
    held_out = held_out.drop("visit 0", errors="ignore")
    assert new.score[held_out.index].tolist() == pytest.approx(held_out.score.tolist(), abs=1e-6)


def test_a_checkpoint_of_another_model_or_out_of_its_run_is_refused_and_no_table_is_overwritten(capsys):
    patients().assign(day=lambda frame: "day " + (frame.patient // 2).astype(str)).to_csv("visits.csv", index=False)
    source = ["--data.source.path=visits.csv", "--data.source.label=outcome", "--data.source.id=note"]
    table = ["--config=table", *source, "--data.positive_classes=[yes]", "--data.source.group=patient"]
    run("describe", *table)
    printed, errors = capsys.readouterr()
    assert "'day' has no value in 5" in errors and "marker (number)" in printed and "site (3 categories)" in printed
    assert sum(map(int, re.search("groups(.*)", printed)[1].split())) == 200
    run("fit", *table, *SHORT)
    run("fit", *DIGITS, *SHORT, "--run_name=digits")
    shutil.copy(BEST[1], "model.ckpt")
    for arguments, message in [
        (["test", *table, "--ckpt_path=runs/digits/checkpoints/best.ckpt"], "not trained on a table"),
        (["test", *DIGITS, *BEST], "built for inputs of shape"),
        (["test", "--ckpt_path=model.ckpt"], "Add --config"),
        (["predict", *BEST, "--data.source.path=model.ckpt", "--out=visits.csv"], "is not overwritten"),
        (["predict", *BEST, "--out=runs"], "it is a folder"),
        (["predict", *BEST, "--out=scores.xlsx"], "with .csv"),
    ]:
        with exits(2):
            run(*arguments)
        assert message in capsys.readouterr().err.splitlines()[-1]
    for _ in range(2):
        run("predict", "--config=runs/run/config.yaml", "--ckpt_path=model.ckpt", "--out=scores.csv")
    scores = pd.read_csv("scores.csv")
    assert scores.group.tolist() == [int(name.split()[1]) // 2 for name in scores.id]


@pytest.mark.draws
@pytest.mark.slow
def test_an_image_folder_then_new_images_and_a_page_that_keeps_names_as_text(tmp_path):
    write_class_folders(tmp_path / "pets", {"a&b": 40, "$x^$ <i>": 40}, name="<b>${row}$&.png")
    options = [
        "--config=images",
        "--data.source.root=pets",
        "--data.positive_classes=['$x^$ <i>']",
        "--model.backbone=mlp",
    ]
    run("fit", *options, *SHORT, "--then_test=true", "--hardest=8")
    page = Path("runs/run/report.html").read_text()
    assert "a&amp;b/&lt;b&gt;$" in page and "<b>" not in page and "<i>" not in page
    assert page.count('src="data:image/png') == page.count("src=") == 6 + 12
    assert only("runs/run/logs/*/pictures/test_hardest*.png").stat().st_size > 10_000
    write_image(tmp_path / "new/one.png")
    run("predict", *BEST, "--data.source.root=new", "--out=new.csv")
    assert pd.read_csv("new.csv").id.tolist() == ["one.png"]
    run("describe", *options, "--plot=tail.svg")
    assert "$x^$ &lt;i&gt;" in Path("tail.svg").read_text()


def test_describe_counts_classes_and_splits(capsys):
    run("describe", "--config=digits", "--json")
    counts = json.loads(capsys.readouterr().out)
    sizes = [int(178 * 0.1 ** (digit / 9)) for digit in range(10)]
    assert [row["train"] + row["val"] + row["test"] for row in counts["classes"]] == sizes
    positives = sum(sizes[digit] * 7 // 10 for digit in (3, 8, 9))
    assert counts["train"] == {"positives": positives, "negatives": sum(size * 7 // 10 for size in sizes) - positives}
    run("describe", "--config=digits", "--model.min_tpr=0.99")
    assert "too small to train with" in capsys.readouterr().out


@pytest.mark.parametrize("preset", sorted(set(preset_names()) - {"paper/table1", "paper/gamma-sweep"}))  # for `compare`
def test_every_preset_goes_through_the_real_parser(preset):
    extra = {
        "table": ["--data.source.path=a.csv", "--data.source.label=-1", "--data.positive_classes=[1]"],
        "images": ["--data.source.root=.", "--data.positive_classes=[cat]"],
    }
    extra |= dict.fromkeys(("tabular", "blend", "additive", "text"), extra["table"])
    extra |= dict.fromkeys(("finetune", "probe"), extra["images"])
    base = ["--config=digits"] if preset.startswith(("ddp", "wandb", "long", "paper/recipe")) else []
    spec = spec_of(*base, f"--config={preset}", *extra.get(preset, []))
    assert spec.data.build().source is not None
    name = {"table": "scaled-sigmoid+bce", "paper/recipe": "poly", "paper/curves": "poly"}.get(preset, "tpauc")
    name = "bce" if preset in ("tabular", "blend", "probe", "text") else name
    name, monitor = (
        "band" if preset in ("additive", "images", "finetune") else name,
        "wide" if preset in ("tabular", "blend") else "signed",
    )
    assert describe_objective(spec.model.build().tpauc_objective) == describe_objective(make_objective(name))
    assert (spec.checkpoint.monitor, spec.on_collapse) == (f"val_tpauc_{monitor}", "warn")
    assert spec.trainer.options["sync_batchnorm"] == preset.startswith("ddp")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit --config digit", "Did you mean 'digits'"),
        ("fit", "start from a preset"),
        ("fit --config digits --model.alpha 0.3", "Use `min_tpr`"),
        ("fit --config digits --model.learnin_rate 0.3", "Did you mean model.learning_rate"),
        ("fit --config digits --config typo.yaml", "Did you mean trainer.max_epochs"),
        ("fit --config digits --config twice.yaml", "line 3: 'model' is given twice"),
        ("fit --config digits --config later.yaml", "Upgrade"),
        ("fit --config loop.yaml", "cannot form a loop"),
        ("fit --config digits --config empty.yaml", "objective"),
        ("fit --config digits --model.min_tpr 70", "write 0.7"),
        ("fit --config digits --model.min_tpr 0.99", "too small for the region"),
        ("fit --config digits --model.objective focus", "'focal'"),
        ("fit --config digits --model.objective.weighting.gamma 0.1", "use gamma=11"),
        ("fit --config digits --trainer.default_root_dir typo.yaml/runs", "Cannot create the run's folder"),
        ("fit --config cifar10-lt-1 --data.source.root nowhere", "data folder nowhere does not exist"),
        ("fit --config table", "Add --data.source.path and --data.source.label"),
        ("fit --config digits --data.source Tabel", "no class 'Tabel'"),
        ("fit --config digits --data.positive_classes 3", "Expected a list"),
        ("fitt", "Did you mean 'fit'"),
        ("fit typo.yaml", "needs its option"),
        ("fit --data.source.path a.csv", "`--config table`"),
        ("fit --config digits --epochs 3", "Use `trainer.max_epochs`"),
        ("fit --config digits --model.min_tpr 90%", "0.9 for 90%"),
        ("fit --config digits --trainer.max_epochs 0", "at least 1"),
        ("fit --config digits --trainer.accumulate_grad_batches 0", "at least 1"),
        ("fit --config digits --model.hidden_sizes [0]", "at least 1"),
        ("fit --config digits --data.source.path a.csv", "A table takes `path`"),
        ("fit --config table --data.source.exclude date", "'[name, visit date]'"),
        ("fit --config tabs.yaml", "line 2 is not valid YAML"),
        ("compare --config digits", "Add --out DIR"),
        ("compare --config digits --out out --regions [0.7,0.3]", "'[[0.7, 0.3]"),
        ("describe --config digits --plot typo.yaml/a.png", "a part of the path is a file"),
        ("score a.csv --label a --score b --alpha 0.3 --beta 0.3", "1 - alpha"),
        ("score a.csv --label a --score b --min_tpr 90% --max_fpr 0.1", "0.9 for 90%"),
        ("test", "no trained weights"),
        ("test --ckpt_path typo.yaml", "not a Lightning checkpoint"),
        ("test --config digits", "no trained weights"),
        ("test --config digits --ckpt_path last", "no checkpoint at last"),
        ("test --config digits --ckpt_path typo.yaml", "not a Lightning checkpoint"),
    ],
)
def test_a_mistake_ends_in_a_short_message(arguments, message, capsys):
    Path("typo.yaml").write_text("trainer:\n  max_epoch: 3\n")
    Path("twice.yaml").write_text("model:\n  min_tpr: 0.8\nmodel:\n  max_fpr: 0.1\n")
    Path("empty.yaml").write_text("model:\n  objective:\n")
    Path("tabs.yaml").write_text("model:\n\tmin_tpr: 0.8\n")
    Path("loop.yaml").write_text("extends: [loop.yaml]\n")
    Path("later.yaml").write_text("config_format: 3\nnew_key: 1\n")
    with pytest.raises(SystemExit) as stop:
        run(*arguments.split())
    last = capsys.readouterr().err.splitlines()[-1]
    assert stop.value.code == 2
    assert message in last and len(last) < 450
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    "command", ["fit", "validate", "test", "predict", "compare", "describe", "score", "dashboard", "export"]
)
def test_help(command, capsys):
    with pytest.raises(SystemExit) as stop:
        run(command, "--help")
    assert stop.value.code == 0
    printed = capsys.readouterr().out
    assert printed.startswith(f"usage: lightning-tpauc {command}") and printed.count("\n") < 70


def test_the_whole_help_has_every_option(capsys):
    with exits(0):
        run("fit", "--help_all")
    assert "--trainer.gradient_clip_val" in capsys.readouterr().out


def test_resuming_with_other_settings_never_passes_the_old_model_off_as_new(capsys):
    run("fit", *DIGITS, *SHORT)
    config, last = Path("runs/run/config.yaml").read_text(), "--ckpt_path=runs/run/checkpoints/last.ckpt"
    run("fit", *DIGITS, *SHORT, "--model.objective=bce")
    assert "the new settings were not used" in capsys.readouterr().err
    for refused in ([*DIGITS, *SHORT, "--data.positive_classes=[1]"], [last, "--model.backbone=mlp"]):
        with exits(2):
            run("fit", *refused, "--trainer.max_epochs=3")
    assert Path("runs/run/config.yaml").read_text() == config
    run("fit", last, "--model.min_tpr=0.8", "--trainer.max_epochs=3")
    assert checkpoint(only("runs/run-2*"), "best")["epoch"] == 2
    run("fit", last, "--model.optimizer=sgd", "--model.schedule=constant", "--trainer.max_epochs=3")
    assert checkpoint("runs/run")["optimizer_states"][0]["param_groups"][0]["lr"] == 0.01
    assert only("runs/run/config-until-*.yaml").read_text() == config != Path("runs/run/config.yaml").read_text()


def test_new_labelled_data_can_be_tested_whole_and_is_never_overwritten(capsys):
    for name, seed in (("old", 0), ("new", 1)):
        patients(seed=seed)[["marker", "age"]].assign(level=lambda f: f.marker + 0.01).to_csv(
            f"{name}.csv", index=False
        )
    run(
        "fit",
        "--config=table",
        "--data.source.path=old.csv",
        "--data.source.label=level",
        "--data.positive_threshold=1.5",
        "--data.source.as_features=[marker]",
        *SHORT,
    )
    new = [*BEST, "--data.source.path=new.csv"]
    run("test", *new, "--data.test_share=1", "--data.val_share=0")
    run("predict", *new, "--out=scores.csv")
    scores = pd.read_csv("scores.csv")
    assert scores.label.tolist() == (pd.read_csv("new.csv").level >= 1.5).tolist()
    assert logged("runs/run-test").test_tpauc.dropna().item() == pytest.approx(
        polygon_value(scores.score, scores.label, 0.7, 0.3)
    )
    with exits(2):
        run("predict", *new, "--out=new.csv")
    assert "new.csv is not overwritten" in capsys.readouterr().err


@pytest.mark.slow
def test_a_new_process_knows_our_classes_by_their_short_names():
    names = ["--data.source=CIFAR10", "--model.objective=SOTAsLoss", "--trainer.callbacks=RiskCurves"]
    printed = finish(start("fit", "--config=images", *names, "--data.source.root=.", "--print_config", fresh=True))
    assert all(re.search(rf"class_path: lightning_tpauc\S*{name.split('=')[1]}", printed) for name in names)
