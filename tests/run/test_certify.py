"""A threshold is chosen, and only then certified, on samples that the model has not seen."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.stats import binom
from torch import nn

from lightning_tpauc import Run, evaluate, train
from lightning_tpauc.data import LongTailDataModule, Table
from tests.support.files import write_class_folders
from tests.support.program import exits, run


def cases(size, seed=0, gap=3.0):
    random = np.random.default_rng(seed)
    sick = random.random(size) < 0.25
    frame = pd.DataFrame({"x": random.normal(size=size) + gap * sick, "z": random.normal(size=size)}).round(5)
    return frame.assign(ward=random.choice(["North", "South"], size), y=sick.astype(int))


def fit(frame=None, **options):
    (cases(1500) if frame is None else frame).to_csv("cases.csv", index=False)
    given = {"data.source.path": "cases.csv", "data.source.label": "y", "data.positive_classes": [1], "folds": 2}
    return train("additive", given | {"members": ["linear"], "run_name": "a"} | options)


def verdicts(capsys):
    """Return what `Run.load`, the export, `predict` and the page say."""
    run("export", "--ckpt_path=runs/a", "--out=model.pt2")
    run("predict", "--ckpt_path=runs/a", "--out=scores.csv")
    (on_page,) = re.findall(r'class="answer"[^>]*>(.*?)<', Path("runs/a/report.html").read_text())
    exported = json.loads(Path("model.json").read_text())
    assert exported["certified"] == Run.load("runs/a").guarantee.certified and "seen" not in exported
    return {str(Run.load("runs/a").guarantee), exported["guarantee"], capsys.readouterr().out.splitlines()[-1], on_page}


def test_every_output_shows_the_one_verdict_and_only_certify_changes_it(capsys):
    made = fit()
    (chosen,) = verdicts(capsys)
    assert chosen.startswith("Chosen on the out-of-fold") and not made.evaluations["oof"].certified
    before = made.checkpoint.read_bytes()
    run("test", "--ckpt_path=runs/a")
    made.evaluate(new := cases(500, 1), new.y)
    assert made.checkpoint.read_bytes() == before and "Certified" not in capsys.readouterr().out
    threshold = made.threshold
    assert made.certify().certified and made.threshold == threshold
    (certified,) = verdicts(capsys)
    assert certified.startswith("Certified on the test samples") and "your word" not in certified
    assert fit().guarantee.certified  # a finished run is not changed by fitting it again
    cases(800, 2, gap=0.3).to_csv("later.csv", index=False)
    run("certify", "--ckpt_path=runs/a", "--data.source.path=later.csv")
    (revoked,) = verdicts(capsys)
    attempts = Run.load("runs/a").attempts
    assert revoked.startswith("Not certified") and attempts.certified.tolist() == [True, False]
    assert attempts.positives[1] + attempts.negatives[1] == 800


def test_a_threshold_outside_the_bounds_is_moved_to_the_order_statistic():
    made, new = fit(deploy="safest", **{"model.min_tpr": 0.9, "model.max_fpr": 1}), cases(600, 1, gap=2.5)
    positives = np.sort(made.predict(new).score[new.y == 1])
    k = max(k for k in range(1, 99) if binom.cdf(k - 1, len(positives), 0.1) <= 0.05)
    assert made.threshold > positives[k - 1] == made.certify(new, new.y).threshold == Run.load("runs/a").threshold
    run("predict", "--ckpt_path=runs/a", "--out=scores.csv")  # whose config still says `safest`
    scores = pd.read_csv("scores.csv")
    assert scores.flagged.eq(scores.score >= made.threshold).all()
    assert not Run.load("runs/a", deploy=made.threshold + 1).guarantee.certified


@pytest.mark.parametrize("weights", [None, "w"])
def test_with_one_limit_the_default_keeps_a_margin(weights):
    frame = cases(1500).assign(w=1 + np.arange(1500) % 3)
    made = fit(frame, **{"model.min_tpr": 0.9, "model.max_fpr": 1, "data.source.weight": weights})
    assert made.guarantee.has_margin and made.evaluations["oof"].rates.tpr.value > 0.92


def test_what_shaped_the_model_is_left_out_in_any_order_format_and_spelling(capsys):
    made, frame = fit(then_test=True), pd.concat([cases(1500), cases(200, 1)])
    shaped = len(pd.read_csv("runs/a/oof.csv"))
    frame = frame.sample(frac=1, random_state=0).assign(ward=lambda rows: rows.ward.str.upper())
    frame = frame[["y", "ward", "z", "x"]].reset_index(drop=True)
    frame.to_parquet("grown.parquet")
    with pytest.warns(UserWarning, match=f"{shaped:,} of the 1,700 samples are left out"):
        found = made.evaluate(frame, frame.y)
    assert found.seen == shaped and sum(found.counts) == 1700 - shaped
    run("test", "--ckpt_path=runs/a", "--data.source.path=grown.parquet", "--json")
    printed = json.loads(capsys.readouterr().out.splitlines()[-1])["test"]
    assert printed["seen"] == shaped and printed["tpauc"] == pytest.approx(found.tpauc)
    with pytest.warns(UserWarning, match="are left out"):
        assert made.importance(frame, frame.y).importance.x > 0.5
    known = cases(1500).iloc[pd.read_csv("runs/a/oof.csv").id]
    with pytest.raises(ValueError, match="say nothing of new data"):
        made.certify(known, known.y)
    assert len(Run.load("runs/a").attempts) == 1


def test_rows_that_agree_by_chance_stay_unless_the_training_rows_came_along():
    def blanked(seed):
        frame = cases(2000, seed)
        frame.loc[(frame.y == 0) & (frame.index % 2 == 0), ["x", "z", "ward"]] = [0, 0, "North"]
        return frame

    made, new = fit(blanked(0)), blanked(1)
    assert made.evaluate(new, new.y).seen == 0
    assert made.evaluate(blanked(0), blanked(0).y).seen == len(pd.read_csv("runs/a/oof.csv"))


def test_where_nothing_can_be_checked_the_certificate_says_so():
    made, new = fit(cases(1500).round()), cases(600, 1).round()
    assert made.certify(new, new.y).certified and "rests on your word" in str(made.guarantee)


def test_known_groups_are_left_out_and_roles_are_never_dropped():
    frame = cases(1500).assign(patient=[f"P{row // 3}" for row in range(1500)], w=1.0)
    made = fit(frame, by="ward", **{"data.source.group": "patient", "data.source.weight": "w"})
    new = cases(1500, 1).assign(patient=frame.patient.str.lower(), w=1.0)
    assert made.evaluate(new, new.y).seen == len(pd.read_csv("runs/a/oof.csv"))
    for column, option in (("patient", "groups"), ("w", "sample_weight")):
        with pytest.raises(ValueError, match=f"give `{option}=`"):
            made.certify(new.drop(columns=column), new.y)
    assert made.certify(new, new.y).subgroups == 2


def test_images_are_known_in_another_format(runs):
    write_class_folders(Path("scans"), {"benign": 30, "melanoma": 30})
    for path in list(Path("scans").rglob("*.png")):
        Image.open(path).save(path.with_suffix(".bmp"))
        path.unlink()
    data = runs["images"].training.data
    assert runs["images"].evaluate("scans", np.arange(60) >= 30).seen == len(data.ids("train") + data.ids("val"))


def test_two_runs_are_compared_on_what_neither_has_seen():
    strong = fit()
    weak = fit(cases(1500, 1), run_name="b", **{"data.source.exclude": ["x"]})
    frame = pd.concat([cases(1500), cases(1500, 1)], ignore_index=True)
    shaped = [*pd.read_csv("runs/a/oof.csv").id, *(1500 + pd.read_csv("runs/b/oof.csv").id)]
    unseen = frame.drop(shaped)
    own, other = (evaluate(each.predict(unseen).score, unseen.y, min_tpr=0.7, max_fpr=0.3) for each in (strong, weak))
    assert strong.versus(weak, frame, frame.y).difference == pytest.approx(own.tpauc - other.tpauc, abs=0.01)


@pytest.mark.parametrize("outputs", [1, 2])
def test_any_module_is_certified_saved_exported_and_watched(outputs):
    def make():
        return nn.Sequential(nn.Dropout(0.5), nn.Linear(2, outputs))

    module, new = make(), cases(800)
    nn.init.zeros_(module[1].weight).data[-1, 0] = 1
    inputs, made = torch.tensor(new[["x", "z"]].to_numpy(np.float32)), Run.of(module, min_tpr=0.8, max_fpr=0.2)
    assert made.threshold is None and made.certify(inputs, new.y).certified and module.training
    expected = evaluate(new.x, new.y, min_tpr=0.8, max_fpr=0.2).certified.threshold
    assert made.predict(inputs).flagged.tolist() == (new.x >= expected).tolist()
    loaded = Run.load(made.save("model.ckpt"), model=make)
    assert loaded.guarantee == made.guarantee and loaded.monitor(inputs, new.y).alarm is None
    assert json.loads(loaded.export("model.pt2").read_text())["certified"]
    assert (
        not loaded.certify(inputs, 1 - new.y).certified and not Run.load("model.ckpt", model=make).guarantee.certified
    )


def test_a_model_that_was_changed_cannot_put_its_verdict_into_the_checkpoint():
    made, new = fit(), cases(500, 1)
    made.model.members[0].bias.add_(1)
    with pytest.raises(ValueError, match="no longer the one in"):
        made.certify(new, new.y)
    with exits(2):
        run("certify", "--ckpt_path=runs/a", "--model.min_tpr=0.1")
    assert Run.load("runs/a").attempts.empty


def test_with_times_and_groups_the_splits_share_neither():
    random = np.random.default_rng(0)
    frame = cases(6000).assign(card=random.integers(300, size=6000), day=random.integers(365, size=6000))
    data = LongTailDataModule(Table(frame, "y", group="card", time="day"), [1])
    train_rows, val, test = (frame.iloc[data.ids(split)] for split in ("train", "val", "test"))
    assert train_rows.day.max() < val.day.min() and val.day.max() < test.day.min() and len(test) > 200
    assert (
        sum(part.card.nunique() for part in (train_rows, val, test))
        == pd.concat([train_rows, val, test]).card.nunique()
    )


def visits(names):
    frame = cases(300).loc[np.arange(3000) // 10].reset_index(drop=True)
    return frame.assign(x=cases(3000).x, z=cases(3000).z, who=names(np.arange(3000) // 10))


def waves():
    random = np.random.default_rng(0)
    days = random.integers(300, size=3000)
    sick = random.random(3000) < np.where(days // 15 % 5 == 2, 0.8, 0.02)
    return cases(3000).assign(who=pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D"), y=1 * sick)


@pytest.mark.parametrize(
    ("frame", "role"),
    [
        (visits(lambda numbers: [f"P{each}" for each in numbers]), "group"),
        (visits(np.asarray), "group"),
        (waves(), "time"),
    ],
)
def test_a_column_that_acts_as_a_group_or_the_time_needs_a_role(frame, role):
    with pytest.raises(ValueError, match=f"'who' acts as .* name it as `{role}`"):
        LongTailDataModule(Table(frame, "y"), [1]).train_dataloader()
    for options in ({role: "who"}, {"exclude": ["who"]}, {"as_features": ["who"]}):
        assert len(LongTailDataModule(Table(frame, "y", **options), [1]).train_dataloader())


def test_the_page_says_what_was_certified_on_what_and_names_each_doubt():
    frame = cases(1500).assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(1500) // 15, "D"), spare=0)
    frame["note"] = [f"r{row // 3}" for row in range(1500)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit(
            frame,
            then_test=True,
            **{"data.source.time": "day", "data.source.exclude": ["spare"], "data.source.categorical": ["note"]},
        )
    page = Path("runs/a/report.html").read_text()
    order = ["Certified on the test", "cases.csv", "from 2025-03-27 to 2025-04-10", "x, z, ward", "spare", "torch 2"]
    order += ["nothing is learnt from it", "<img"]
    assert sorted(order, key=page.index) == order


def test_a_runs_out_of_fold_scores_certify_nothing(capsys):
    fit()
    run("score", "runs/a/oof.csv", "--label=label", "--score=score", "--min_tpr=0.7", "--max_fpr=0.3")
    assert "Chosen on the out-of-fold samples" in capsys.readouterr().out


def test_fit_prints_one_short_block(capsys):
    cases(1500).to_csv("cases.csv", index=False)
    data = ["--data.source.path=cases.csv", "--data.source.label=y", "--data.positive_classes=[1]", "--by=ward"]
    run("fit", "--config=additive", *data, "--then_test=true", "--prevalence=0.01")
    printed = capsys.readouterr().out
    assert len(printed.split()) <= 150 and printed.lower().count("certified") == 1
