import json
import re
from pathlib import Path

import pandas as pd
import pytest

from lightning_tpauc import Run, TPAUCClassifier, evaluate, train
from lightning_tpauc.data import Digits, LongTailDataModule
from lightning_tpauc.functional import certified_threshold
from lightning_tpauc.module._evaluator import Evaluator
from tests.support.files import patients
from tests.support.program import QUIET, VISITS, checkpoint, exits, logged, run
from tests.support.training import trainer

BEST = "--ckpt_path=runs/a/checkpoints/best.ckpt"
REGION = {"min_tpr": 0.7, "max_fpr": 1}


def trained(size=1500, **options):
    frame = patients(size)
    frame["site"] = frame.groupby("patient").site.transform("first")
    frame.to_csv("visits.csv", index=False)
    own = {"data.source.path": "visits.csv", "run_name": "a", "model.max_fpr": 1, "data.val_share": 0.3}
    made = train("table", QUIET | VISITS | own | options)
    return made, lambda split: frame.set_index("note", drop=False).loc[made.training.data.ids(split)]


def test_a_run_deploys_the_threshold_with_a_margin_and_says_on_what(capsys):
    made, rows = trained(deploy="certified")
    val = rows("val")
    scores = made.predict(val).score
    expected = certified_threshold(scores, val.outcome == "yes", groups=val.patient.astype(str), **REGION)
    guarantee = Run.load("runs/a").guarantee
    assert guarantee.threshold == pytest.approx(expected.threshold, abs=1e-5) and guarantee.tpr_low is None
    assert (
        guarantee.shortfall == "chosen"
        and guarantee.has_margin
        and guarantee.chose_model
        and guarantee.samples == "the validation samples"
    )
    assert Run.load("runs/a").threshold == guarantee.threshold
    safest = Run.load("runs/a", deploy="safest")
    assert safest.threshold > guarantee.threshold and not safest.guarantee.has_margin
    run("validate", BEST)
    assert re.search("Chosen on the validation samples.*no certificate", capsys.readouterr().out)
    run("test", BEST, "--deploy=-2.5")
    assert re.search("Threshold: score >= -2.5 .*\n.*no samples have judged", capsys.readouterr().out)
    run("test", BEST, "--deploy=-2.5", "--data.seed=1")
    assert f"without {len(val) + len(rows('train')):,} samples that shaped the model" in capsys.readouterr().out
    run("predict", "--ckpt_path=runs/a", "--deploy=safest", "--out=out.csv")
    assert (out := pd.read_csv("out.csv")).flagged.tolist() == (out.score >= safest.threshold).tolist()
    run("export", "--ckpt_path=runs/a", "--out=model.pt2")
    assert json.loads(Path("model.json").read_text())["guarantee"] == str(guarantee)


def test_too_few_samples_leave_no_certified_threshold_to_deploy():
    made, rows = trained(400, deploy="certified", **{"model.min_tpr": 0.9})
    assert made.threshold is None and made.guarantee.needed[0] == 29
    test = rows("test")
    assert made.predict(test).flagged.isna().all() and made.evaluate(test, test.outcome == "yes").rates is None


def test_the_test_command_gives_the_subgroups_and_patients_of_evaluate(capsys):
    made, rows = trained(then_test=True, by="site", aggregate="max", prevalence=0.01, hardest=8)
    test, found = rows("test"), made.evaluations["test"]
    options = {"groups": test.patient.astype(str), "by": test.site, "aggregate": "max", "threshold": made.threshold}
    expected = evaluate(made.predict(test).score, test.outcome == "yes", **REGION, **options)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    row = logged("runs/a").dropna(subset="test_deployed_tpr").iloc[0]
    assert row.test_deployed_tpr_low == pytest.approx(expected.rates.tpr.low)
    assert (
        row.test_tpauc_low == pytest.approx(expected.low)
        and "test groups (each by its max score)" in made.guarantee.samples
    )
    page = Path("runs/a/report.html").read_text()
    order = [
        'class="answer',
        "About",
        "alarms in 1,000 cases",
        "Confusion matrix",
        "AUC of the whole curve",
        "Zürich",
        "Diagnostics",
    ]
    assert sorted(order, key=page.index) == order and "not one to deploy" not in page
    assert "<td>scaled-sigmoid+bce</td>" in page
    hardest = test[test.outcome == "yes"].assign(score=made.predict(test).score).nsmallest(1, "score").iloc[0]
    assert f"<td>{int(hardest.note.split()[1]) + 2}</td><td>{hardest.marker}</td>" in page
    with exits(2):
        run("test", BEST, "--by=marker")
    assert "over the limit of 100" in capsys.readouterr().err


@pytest.mark.parametrize("monitor", [{}, {"checkpoint.monitor": "val_loss", "checkpoint.mode": "max"}])
def test_the_report_shows_the_epoch_that_was_chosen(monitor):
    made, _ = trained(600, **{"trainer.callbacks": ["tests.support.program.SpoilLastEpoch"]} | monitor)
    epoch = checkpoint("runs/a", "best")["epoch"]
    assert re.findall("<h2>Validation, (.*)</h2>", Path("runs/a/report.html").read_text()) == [
        f"epoch {epoch}, the chosen one"
    ]
    assert (epoch == 3) == bool(monitor)


def test_only_the_runs_own_test_split_is_said_to_be_untouched():
    data, model = LongTailDataModule(Digits(), [3, 8, 9]), TPAUCClassifier(min_tpr=0.5, max_fpr=0.5)
    fitting = trainer(callbacks=[evaluator := Evaluator()])
    fitting.fit(model, data)
    others = {"dataloaders": data.val_dataloader()}, {"datamodule": LongTailDataModule(Digits(), [3, 8, 9], seed=5)}
    for options, chose_model in (({"datamodule": data}, False), *((each, None) for each in others)):
        fitting.test(model, **options, verbose=False)
        assert evaluator.evaluations["test"].guarantee.chose_model is chose_model
