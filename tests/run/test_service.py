"""A run in service: its monitor, its probabilities and its reasons."""

import itertools
import json
import math
import os
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy.special import expit, logit

from lightning_tpauc import Run, evaluate, monitor, train
from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.reporting._figures import reliability_points
from lightning_tpauc.serving._predicting import Extras, predict
from tests.support.files import LABELS, abstracts, findings
from tests.support.pictures import leave_pictures_blank
from tests.support.program import QUIET, exits, run
from tests.support.wandb_file import read_run


def cases(size=2000, seed=0, shift=0.0):
    """The true logit is 2a + b + [kind is x] - 3, and `noise` plays no part."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(size, 3)).round(3), columns=["a", "b", "noise"])
    frame = frame.assign(kind=random.choice(["x", "y", "y"], size), site=random.choice(["n", "s"], size))
    sick = random.random(size) < expit(2 * frame.a + frame.b + (frame.kind == "x") - 3)
    return frame.assign(a=frame.a + shift, outcome=np.where(sick, "sick", "well"))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root, environment = tmp_path_factory.mktemp("served"), dict(os.environ)
    options = QUIET | {"trainer.default_root_dir": root, "folds": 2, "model.objective": "bce"}
    one = options | {"data.source.path": cases(), "data.source.label": "outcome", "data.positive_classes": ["sick"]}
    one |= {"data.source.exclude": ["site"], "deploy": "certified"}
    many = {
        "data.source.path": findings()[[*"xyz", *LABELS]],
        "data.source.label": LABELS,
        "data.positive_classes": [1],
    }
    with pytest.MonkeyPatch.context() as patch:
        leave_pictures_blank(patch.setattr)
        made = {
            "linear": train(
                "additive",
                one
                | {
                    "members": ["linear"],
                    "by": ["site", "kind"],
                    "every_subgroup": True,
                    "model.min_tpr": 0.6,
                    "model.max_fpr": 0.4,
                },
            ),
            "trees": train("blend", one | {"members": ["trees"]}),
            "labels": train("blend", options | many | {"members": ["trees"]}),
        }
    os.environ.clear()
    os.environ.update(environment)
    return made


def test_a_run_certifies_its_threshold_for_every_subgroup(served):
    trained, new = Run.load(served["linear"].checkpoint), cases(seed=1)
    held_out = pd.read_csv(trained.folder / "oof.csv")
    options = {"min_tpr": 0.6, "max_fpr": 0.4, "by": held_out.subgroup, "every_subgroup": True}
    assert trained.threshold == pytest.approx(evaluate(held_out.score, held_out.label, **options).certified.threshold)
    assert trained.evaluate(new, new.outcome == "sick").guarantee.subgroups == 4


def test_probabilities_are_near_the_true_ones_and_follow_the_prevalence(served):
    trained, new = served["linear"], cases(seed=1)
    plain, found = trained.predict(new), trained.predict(new, probability=True)
    assert list(found) == [*plain, "probability"] and found[list(plain)].equals(plain)
    assert (found.probability - expit(2 * new.a + new.b + (new.kind == "x") - 3)).abs().mean() < 0.02
    held_out, rare = pd.read_csv(trained.folder / "oof.csv"), trained.predict(new, probability=True, prevalence=0.01)
    assert np.allclose(logit(rare.probability) - logit(found.probability), logit(0.01) - logit(held_out.label.mean()))
    mean, share, low, high = reliability_points(trained.evaluate(new, new.outcome == "sick")).T
    assert len(mean) == 10 and ((low <= mean) & (mean <= high)).mean() >= 0.8 and np.abs(mean - share).max() < 0.15
    assert "The share of positives at each probability" in (trained.folder / "report.html").read_text(encoding="utf-8")


def test_the_export_and_the_command_give_the_same_probabilities(served):
    trained, new = served["labels"], findings(50, seed=1)
    prevalence = {"rash": 0.1, "others": 0.02}
    expected = trained.predict(new, probability=True, prevalence=prevalence).filter(like="probability_")
    run(
        "export",
        "--ckpt_path",
        trained.folder,
        "--out=m.onnx",
        "--probability",
        "--prevalence",
        "{rash: 0.1, others: 0.02}",
    )
    scores, chances = onnxruntime.InferenceSession("m.onnx").run(None, {"numbers": new[list("xyz")].to_numpy()})
    line = json.loads(Path("m.json").read_text())["labels"][1]["calibration"]
    assert np.allclose(chances, expected, atol=1e-4)
    assert np.allclose(expit(line["slope"] * scores[:, 1] + line["intercept"]), expected.probability_fever, atol=1e-4)
    new.to_csv("new.csv", index=False)
    options = ["--data.source.path=new.csv", "--out=out.csv", "--probability", "--reasons=true"]
    run("predict", "--ckpt_path", trained.folder, *options, f"--prevalence={prevalence}")
    written = pd.read_csv("out.csv")
    assert np.allclose(written[list(expected)], expected, atol=1e-5)
    assert (
        set(written.reason_1_fever[written.flagged_fever == 1]) >= {"y"}
        and written.reason_1_fever[written.flagged_fever == 0].isna().all()
    )


def test_predict_warns_of_too_many_flags_and_only_then(served, capsys):
    trained = served["trees"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for seed in range(1, 6):
            trained.predict(cases(seed=seed))
        trained.predict(cases(200, shift=1.5).nlargest(4, "b"))
    new = cases(6000, seed=1)
    enriched = new[(new.outcome == "sick") | (new.index < 1200)]
    assert trained.drift(enriched).changed["flagged"] and not trained.drift(enriched, prevalence=0.5).changed["flagged"]
    with pytest.warns(UserWarning, match="are flagged, where"):
        trained.predict(cases(shift=1.2))
    cases(seed=1, shift=1.2).to_csv("moved.csv", index=False)
    for _ in range(2):  # the second replaces the first one's file
        run(
            "predict",
            "--ckpt_path",
            trained.folder,
            "--data.source.path=moved.csv",
            "--out=out.csv",
            "--probability",
            "--reasons",
        )
    assert "unlike those of training" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        (lambda frame: {"a": frame.a - 1.5}, ["flagged", "a"]),
        (lambda frame: {"noise": frame.noise.mask(frame.index % 3 == 0)}, ["noise"]),
        (lambda frame: {"noise": frame.noise * 12}, ["noise"]),
        (lambda frame: {"noise": frame.noise + 0.15}, []),  # which is significant, and does not matter
        (lambda frame: {"kind": frame.kind.mask(frame.index % 8 == 0, "z")}, ["kind"]),
    ],
)
def test_drift_names_what_has_changed(served, change, changed):
    new = cases(5000, seed=1)
    found = served["trees"].drift(new.assign(**change(new)))
    assert list(found.index) == ["flagged", "a", "b", "noise", "kind"] and list(found.index[found.changed]) == changed


def test_without_outcomes_the_command_shows_the_drift_and_never_takes_a_users_score(served, capsys):
    folder, frame = served["trees"].folder, cases(seed=1).assign(score=9.0)
    frame.to_csv("own.csv", index=False)
    run("monitor", "own.csv", "--ckpt_path", folder)
    assert "Scores: the run's own" in capsys.readouterr().out
    frame[["score", "outcome"]].to_csv("bare.csv", index=False)
    with exits(2):
        run("monitor", "bare.csv", "--ckpt_path", folder)
    frame.drop(columns="outcome").assign(b=None).to_csv("new.csv", index=False)
    with exits(4):
        run("monitor", "new.csv", "--ckpt_path", folder)
    assert "b: 100.0% are empty" in capsys.readouterr().out


def test_the_monitor_of_a_run_and_its_command(served, capsys):
    trained = served["trees"]
    frame = pd.concat([cases(seed=1), cases(600, seed=2, shift=2)], ignore_index=True)
    frame.loc[::70, "outcome"] = None
    target = frame.outcome.map({"sick": 1, "well": 0})
    alarm = trained.monitor(frame, target).alarm
    scores = trained.predict(frame).score
    assert alarm == monitor(scores, target, threshold=trained.threshold, min_tpr=0.7, max_fpr=0.3).alarm
    assert alarm.limit == "fpr" and abs(alarm.since - 2000) < 50

    frame[:2000].to_csv("early.csv", index=False)
    run("monitor", "early.csv", "--ckpt_path", trained.folder)
    assert capsys.readouterr().out.count("no alarm") == 2
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(frame.index, "h")
    frame.assign(day=days)[::-1].to_csv("all.csv", index=False)
    with exits(3):
        run("monitor", "all.csv", "--ckpt_path", trained.folder, "--time=day", "--plot=e.png", "--wandb.project=p")
    assert f"BROKEN from about {days[alarm.since]}, as" in capsys.readouterr().out
    assert read_run(Path()).summary["monitor/fpr_broken_since"] == alarm.since and Path("e.png").is_file()

    logged = pd.DataFrame({"id": frame.index, "label": target, "score": scores})
    logged.to_csv("logged.csv", index=False)
    alone = ["--label=label", "--score=score", f"--threshold={trained.threshold}", "--min_tpr=0.7", "--max_fpr=0.3"]
    for options in (["--ckpt_path", trained.checkpoint], alone):
        with exits(3):
            run("monitor", "logged.csv", *options, "--json")
        assert json.loads(capsys.readouterr().out)["alarm"] == alarm._asdict()
    logged[scores >= trained.threshold].to_csv("flagged.csv", index=False)
    with exits(4):
        run("monitor", "flagged.csv", *alone)
    assert "Only flagged cases" in capsys.readouterr().out
    frame.assign(outcome=frame.outcome.replace("sick", "sik")).to_csv("typo.csv", index=False)
    with exits(2):
        run("monitor", "typo.csv", "--ckpt_path", trained.folder)
    assert "'sik'" in capsys.readouterr().err


def test_many_labels_are_watched_together(served, capsys):
    trained, frame = served["labels"], findings(1500, seed=1)
    frame.loc[1000:, "y"] += 2
    alarms = trained.monitor(frame, frame[LABELS[::-1]]).alarms
    assert [(alarm.label, alarm.limit) for alarm in alarms] == [("fever", "fpr")]
    frame.to_csv("all.csv", index=False)
    for options in ([], ["--label", *LABELS[::-1]]):
        with exits(3):
            run("monitor", "all.csv", "--ckpt_path", trained.folder, "--json", *options)
        assert json.loads(capsys.readouterr().out)["alarm"] == alarms[0]._asdict()


@pytest.mark.parametrize(
    ("labelling", "cells", "expected"),
    [
        ({"positive_threshold": 5}, ["7", "", "2"], [[1], [np.nan], [0]]),
        ({"one_vs_rest": True}, ["B", "", "new"], [[0, 1], [np.nan, np.nan], [0, 0]]),
        ({"tag_separator": "|", "negative_classes": [""]}, ["b|a", "", "a"], [[1, 1], [0, 0], [1, 0]]),
    ],
)
def test_outcomes_are_read_as_the_labels_were(labelling, cells, expected):
    from lightning_tpauc.data import LongTailDataModule, Table
    from lightning_tpauc.data._provenance import read_outcomes
    from lightning_tpauc.data.tables._read import read_table

    labels = ["1", "9"] if "positive_threshold" in labelling else ["a", "b"]
    source = Table(
        pd.DataFrame({"x": range(40), "y": labels * 20}), "y", tag_separator=labelling.pop("tag_separator", None)
    )
    state = LongTailDataModule(source, **labelling).state_dict()
    np.testing.assert_array_equal(read_outcomes(read_table(pd.DataFrame({"y": cells})), [0], state), expected)


def exact_shapley(trained, row, typical):
    names, parts = list(typical), dict.fromkeys(typical, 0.0)
    subsets = [frozenset(each) for size in range(len(names) + 1) for each in itertools.combinations(names, size)]
    mixed = pd.DataFrame([typical | {name: row[name] for name in subset} for subset in subsets])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        worth = dict(zip(subsets, trained.predict(mixed).score, strict=True))
    for subset, name in itertools.product(subsets, names):
        if name not in subset:
            parts[name] += (
                (worth[subset | {name}] - worth[subset]) / len(names) / math.comb(len(names) - 1, len(subset))
            )
    return parts, worth[frozenset()]


@pytest.mark.parametrize(("kind", "orders", "tolerance"), [("linear", 1, 1e-4), ("trees", 150, 0.08)])
def test_explanations_are_shapley_values_in_the_users_columns(served, kind, orders, tolerance):
    trained, new = served[kind], cases(5, seed=3).set_axis(list("vwxyz"))
    training = cases().loc[pd.read_csv(trained.folder / "oof.csv").id]
    typical = {rule["name"]: rule.get("filler", "y") for rule in trained.predictor.inputs.rules}
    assert typical == pytest.approx(training[["a", "b", "noise"]].median().to_dict() | {"kind": "y"}, abs=0.01)
    state = torch.get_rng_state()
    parts = trained.explain(new, orders=orders)
    assert list(parts) == list(typical) and parts.index.equals(new.index) and state.equal(torch.get_rng_state())
    for name, row in new.iterrows():
        expected, start = exact_shapley(trained, row, typical)
        assert parts.loc[name].to_dict() == pytest.approx(expected, abs=tolerance)
    assert np.allclose(parts.sum(axis=1) + start, trained.predict(new).score, atol=1e-4)
    assert parts.attrs["typical_score"] == pytest.approx(start, abs=1e-5) and trained.explain(new[:0]).empty


def test_reasons_are_the_largest_parts_of_flagged_rows(served):
    trained, new = served["trees"], cases(60, seed=3)
    found, parts = trained.predict(new, reasons=True), trained.explain(new)
    for (_, row), (_, own) in zip(found.iterrows(), parts.iterrows(), strict=True):
        expected = list(own[own > 1e-4].nlargest(3).index) if row.flagged else []
        assert [row[f"reason_{rank}"] for rank in (1, 2, 3)] == [*expected, "", "", ""][:3]
    by_label = served["labels"].explain(findings(40, seed=1))
    assert [by_label[label].abs().mean().idxmax() for label in LABELS] == list("xyz")


def test_a_text_counts_as_one_column():
    frame = abstracts().assign(year=np.arange(200) % 9)
    options = {"data.source.path": frame, "data.source.label": "y", "data.positive_classes": [1], "folds": 2}
    trained = train("text", QUIET | options | {"data.source.text": ["title", "abstract"], "data.encoder": None})
    parts = trained.explain(frame[:20], orders=2)
    assert list(parts) == ["year", "title + abstract"]
    assert np.allclose(parts.sum(axis=1) + parts.attrs["typical_score"], trained.predict(frame[:20]).score, atol=1e-4)


def test_importance_is_the_tpauc_that_shuffling_costs(served, runs):
    trained, new, axes = served["linear"], cases(1500, seed=1), Figure().subplots()
    target = new.outcome == "sick"
    found = trained.importance(new, target, plot=axes, resamples=100)
    assert list(found.index[:2]) == ["a", "b"] == [label.get_text() for label in axes.get_yticklabels()[:2]]
    assert found.low["b"] > 0 and abs(found.importance["noise"]) < 0.01
    shuffled = [new.assign(b=np.random.default_rng(seed).permutation(new.b)) for seed in range(8)]
    lost = trained.evaluate(new, target).tpauc - np.mean([trained.evaluate(each, target).tpauc for each in shuffled])
    assert found.importance["b"] == pytest.approx(lost, abs=0.03) and found.low["b"] < lost < found.high["b"]
    many = findings(300, seed=1)
    assert (served["labels"].importance(many, many[LABELS], resamples=100).low > 0).all()
    with pytest.raises(ValueError, match="Only a model of a table"):
        runs["images"].explain(torch.rand(2, 3, 12, 12))


def test_the_monitor_reads_whatever_predict_writes(served, capsys):
    trained, frame = served["linear"], cases(600, seed=2, shift=2)
    frame.to_csv("new.csv", index=False)
    frame.assign(outcome=frame.outcome.mask(frame.index == 5)).to_csv("gap.csv", index=False)
    run("predict", "--ckpt_path", trained.folder, "--data.source.path=new.csv", "--out=p.csv", "--reasons")
    with exits(3):
        run("monitor", "p.csv", "--ckpt_path", trained.folder)
    run("predict", "--ckpt_path", trained.folder, "--data.source.path=gap.csv", "--out=p.csv")
    assert pd.read_csv("p.csv").label.isna().tolist() == [row == 5 for row in range(600)]
    with exits(3):
        run("monitor", "p.csv", "--ckpt_path", trained.folder)
    pd.read_csv("p.csv").assign(outcome=frame.outcome).to_csv("joined.csv", index=False)
    with exits(3):
        run("monitor", "joined.csv", "--ckpt_path", trained.folder)
    with pytest.raises(ValueError, match="groups"):
        trained.importance(frame, frame.outcome == "sick", groups="site")


def test_classes_that_do_not_overlap_get_no_certain_probability():
    scores, labels = torch.tensor([-1.0] * 18 + [1.0] * 8), torch.tensor([0] * 18 + [1] * 8)
    chances = Calibration.of(Samples(scores, labels)).probabilities(np.array([-1.0, 1.0]))
    assert chances == pytest.approx([1 / 20, 9 / 10], abs=1e-4)  # Laplace's rule of succession


def test_new_rows_count_as_fewer_where_they_are_not_independent(served):
    trained, moved = served["trees"], cases(300, shift=3)
    grouped = replace(trained.predictor, grouped=True)
    with pytest.warns(UserWarning, match="unlike those of training"):
        trained.predict(moved)
    reading = grouped.read(moved)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        predict(grouped, reading._replace(groups=lambda: np.arange(300) % 4), Extras())
    with pytest.warns(UserWarning, match="unlike those of training"):
        predict(grouped, reading._replace(groups=lambda: np.arange(300)), Extras())

    rows = cases(1000, seed=1)
    once = trained.evaluate(rows, rows.outcome == "sick").guarantee
    twice = pd.concat([rows, rows], ignore_index=True)
    assert trained.evaluate(twice, twice.outcome == "sick").guarantee.counts == once.counts
