import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_tpauc import evaluate
from lightning_tpauc.functional import compare_two_way_partial_auc, operating_points, two_way_partial_auc_interval
from lightning_tpauc.reporting._text import write_csv
from tests.support.program import exits, run
from tests.support.reference import polygon_value, scored

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}
FLAGS = ["--min_tpr=0.7", "--max_fpr=0.3", "--label=truth"]


@pytest.fixture
def frame():
    preds, target = scored(900, shift=2)
    columns = {"truth": target, "new": preds, "$_old^$": preds + torch.randn(900) / 2}
    frame = pd.DataFrame(columns | {"patient": torch.arange(900) // 2, "weight": torch.rand(900).double() + 1})
    frame.to_csv("scores.csv", index=False)
    return frame


def score(capsys, *arguments, file="scores.csv"):
    run("score", file, *FLAGS, "--json", *arguments)
    return json.loads(capsys.readouterr().out)


def test_value_interval_counts_and_operating_point(frame, capsys):
    result = score(capsys, "--score=new")["new"]
    assert result["tpauc"] == pytest.approx(polygon_value(frame.new, frame.truth, 0.7, 0.3))
    assert (result["low"], result["high"]) == two_way_partial_auc_interval(frame.new, frame.truth, **REGION)[1:]
    assert result["positives_in_region"] == frame.truth.sum() * 3 // 10
    assert result["negatives_in_region"] == (1 - frame.truth).sum() * 3 // 10
    assert result["operating_point"] == operating_points(frame.new, frame.truth, **REGION).safest._asdict()


def test_groups_weights_and_pairs(frame, capsys):
    results = score(
        capsys, "--score", "new", "--score", "$_old^$", "--group=patient", "--weight=weight", "--resamples=200"
    )
    options = REGION | {
        "groups": frame.patient.astype(str),
        "sample_weight": frame.weight,
        "edges": "exact",
        "resamples": 200,
    }
    assert results["new"]["low"] == two_way_partial_auc_interval(frame.new, frame.truth, **options).low
    assert (
        results["new"]["versus"]["$_old^$"]
        == compare_two_way_partial_auc(frame.new, frame["$_old^$"], frame.truth, **options)._asdict()
    )


def test_a_spreadsheet_export_and_parquet_give_the_same(frame, capsys):
    expected = score(capsys, "--score=new")
    frame.to_parquet("scores.parquet")
    export = frame.assign(truth=frame.truth.map({1: "krank", 0: "gesund"})).rename(columns=str.upper)
    Path("export.csv").write_bytes(
        ("Studie Zürich\r\n\r\n" + export.to_csv(sep=";", decimal=",", index=False)).encode("utf-16")
    )
    assert score(capsys, "--score=new", "--positive=Krank", "--encoding=utf-16", file="export.csv") == expected
    assert score(capsys, "--score=new", file="scores.parquet") == expected


def test_text_and_plot(frame, capsys):
    run("score", "scores.csv", *FLAGS, "--score", "new", "$_old^$", "--plot=roc.svg", "--resamples=100")
    printed = capsys.readouterr().out
    assert f"new: TPAUC {polygon_value(frame.new, frame.truth, 0.7, 0.3):.4f} (95% interval" in printed
    values = [polygon_value(frame[name], frame.truth, 0.7, 0.3) for name in ("new", "$_old^$")]
    assert f"new minus $_old^$: {values[0] - values[1]:+.4f}" in printed
    assert "$_old^$: 0." in Path("roc.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--score=nwe"], "no column 'nwe'"),
        (["--score=truth"], "both --label and --score"),
        (["--score=new", "--positive=7"], "There is no class '7'"),
        (["--score=new", "--weight=new"], "column 'new': a weight must be"),
        (["--score=new", "--min_tpr=0.999"], "needs at least 1000 positives"),
    ],
)
def test_mistakes_are_named(frame, capsys, arguments, message):
    with exits(2):
        score(capsys, *arguments)
    assert message in capsys.readouterr().err


def test_a_threshold_subgroups_and_patients_are_those_of_evaluate(frame, capsys):
    frame.assign(site=np.where(frame.patient % 2, "North", "<b>")).to_csv("scores.csv")
    flags = [
        "--threshold=-1e-1",
        "--by=site",
        "--group=patient",
        "--aggregate=mean",
        "--min_fpr=0.1",
        "--prevalence=0.02",
    ]
    found = score(capsys, "--score=new", *flags, "--report=page.html")["new"]
    options = {"threshold": -0.1, "groups": frame.patient, "aggregate": "mean", "min_fpr": 0.1, "prevalence": 0.02}
    expected = evaluate(frame.new, frame.truth, by=np.where(frame.patient % 2, "North", "<b>"), **REGION, **options)
    assert found["tpauc"] == pytest.approx(expected.tpauc) and found["guarantee"]["text"] == str(expected.guarantee)
    assert found["at_prevalence"]["precision"] == expected.at_prevalence.precision._asdict()
    assert [each["rates"]["fpr"] for each in found["subgroups"]] == [
        each.rates.fpr._asdict() for each in expected.subgroups
    ]
    assert "<td>&lt;b&gt;</td>" in Path("page.html").read_text()


def test_labels_of_a_second_file_are_joined_by_id(frame, capsys):
    expected, ids = score(capsys, "--score=new", "--group=patient"), [f"{row:04d}" for row in range(900)]
    frame[["new"]].assign(id=ids).to_csv("mine.csv", index=False)
    truth = frame[["truth", "patient"]].assign(case=ids).sample(frac=1, random_state=0)
    truth.to_csv("truth.csv", index=False)
    flags = ["--score=new", "--group=patient", "--labels=truth.csv", "--id", "id", "case"]
    assert score(capsys, *flags, file="mine.csv") == expected
    for faulty, message in (
        (truth.replace({"case": {"0007": "7"}}), "such as '0007'"),
        (pd.concat([truth] * 2), "also on"),
    ):
        faulty.to_csv("truth.csv", index=False)
        with exits(2):
            score(capsys, *flags, file="mine.csv")
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["large.csv", "large.parquet"])
def test_large_whole_scores_are_not_rounded(frame, capsys, name):
    frame["new"] = frame.new.rank().astype(int) + 2**60
    (frame.to_csv if name.endswith("csv") else frame.to_parquet)(name)
    found = score(capsys, "--score=new", f"--threshold={2**60 + 601}", file=name)["new"]
    assert found["tpauc"] == pytest.approx(polygon_value(frame.new - 2**60, frame.truth, 0.7, 0.3))
    assert found["rates"]["true_positives"] + found["rates"]["false_positives"] == 300


def test_plan(capsys):
    run("plan", "--min_tpr=0.9", "--max_fpr=1", "--expected_tpr=0.95")
    assert "203 positives and any number of negatives" in capsys.readouterr().out


def test_ids_that_we_guarded_are_joined(frame, capsys):
    ids = [f"{'=+-@'[row % 4]}a{row}" for row in range(900)]
    write_csv("ours.csv", ["id", "new"], zip(ids, frame.new, strict=True), "predict")
    frame[["truth"]].assign(id=ids)[::-1].to_csv("labels.csv", index=False)
    found = score(capsys, "--score=new", "--labels=labels.csv", "--id=id", file="ours.csv")["new"]
    assert "'=a0" in Path("ours.csv").read_text()
    assert found["tpauc"] == pytest.approx(polygon_value(frame.new, frame.truth, 0.7, 0.3))


def test_the_version_and_an_error_that_fits_a_screen(frame, capsys):
    run("--version")
    assert capsys.readouterr().out == f"lightning-tpauc {version('lightning-tpauc')}\n"
    with exits(2):
        run("score", "scores.csv", *FLAGS, f"--score={'x' * 10_000}")
    assert "has no column" in (error := capsys.readouterr().err) and "'weight'" in error and len(error) < 1600
