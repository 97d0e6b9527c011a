"""Labels, columns and arrays as people have them give the result of clean ones, or a message."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
import torch
from PIL import Image

from lightning_tpauc import Run, evaluate, train
from lightning_tpauc.data import Arrays, ImageFolder, ImageTable, LongTailDataModule, Table
from lightning_tpauc.data.inputs import _images
from lightning_tpauc.data.tables._cells import parse_number
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.functional._area import two_way_partial_auc
from lightning_tpauc.models._hub import Sizing
from tests.support import hub
from tests.support.files import abstracts, patients, write_class_folders
from tests.support.program import QUIET, exits, run
from tests.support.reference import polygon_value

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def visits(size=400, seed=0):
    return patients(size, seed)[["marker", "age", "site", "outcome"]]


def fit(frame, preset="additive", **options):
    given = {"data.source.path": frame, "data.source.label": "outcome", "data.positive_classes": ["yes"], "folds": 2}
    return train(preset, QUIET | given | options)


def target_of(source, *positives, **options):
    plan = LongTailDataModule(source, positives, **options).plan()
    return plan.target(np.arange(len(plan.catalog.ids)))


def test_an_array_and_a_polars_frame_are_the_tables_columns():
    new = visits(50, seed=1).drop(columns="outcome")
    trained = fit(visits())
    expected = trained.predict(new).score
    for same in (new.to_numpy(), polars.from_pandas(new), pd.DataFrame(new.to_numpy())):
        assert trained.predict(same).score.equals(expected)
    assert fit(polars.from_pandas(visits())).predict(new).score.equals(expected)
    (features,) = trained.predictor.read(new).batches
    assert trained.predict(features).score.equals(expected)
    with pytest.raises(ValueError, match="goes in a tensor"):
        trained.predict(np.zeros((5, 9)))


def test_another_spelling_of_yes_is_positive_and_a_typo_is_refused():
    frame = visits()
    sick = (frame.outcome == "yes").to_numpy()
    for spelling in ("Y", "TRUE", "1"):
        typed = frame.assign(outcome=frame.outcome.mask(sick & (frame.index % 3 == 0), spelling))
        assert (target_of(Table(typed, "outcome"), "yes") == sick).all()
    named = frame.assign(outcome=np.where(sick, np.where(frame.index % 9, "fraud", "fruad"), "ok"))
    with pytest.raises(ValueError, match="'fruad' looks like a spelling of the positive 'fraud'"):
        target_of(Table(named, "outcome"), "fraud")
    for codes in (["class_a", "class_b", "class_c"], ["stage ii", "stage iii", "stage i"], ["normal", "abnormal", "x"]):
        assert target_of(Table(frame.assign(outcome=np.resize(codes, 400)), "outcome"), codes[0]).sum() == 134


def test_a_blank_label_is_refused_until_it_is_said_to_be_not_screened_yet():
    frame = visits(600)
    frame.assign(outcome=frame.outcome.where(frame.index < 400)).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="line 402, column 'outcome'.* 200 rows.*`unmeasured_classes`"):
        fit("t.csv")
    trained = fit("t.csv", **{"data.unmeasured_classes": [""]})
    held_out = pd.read_csv(trained.folder / "oof.csv")
    assert len(held_out) > 300 and (held_out.label == (frame.outcome[:400] == "yes")[held_out.id].to_numpy()).all()
    run("predict", f"--ckpt_path={trained.folder}", "--out=p.csv")
    assert pd.read_csv("p.csv").query("label != label").id.tolist() == list(range(400, 600))


@pytest.mark.parametrize("form", ["#", " ", ";", "parquet", "repr", "json", "numpy", "frame"])
def test_tags_are_as_typed_in_any_form(form):
    random, tags = np.random.default_rng(0), ["0042", "042", "cs.LG"]
    has = random.random((300, 3)) < 0.4
    has[~has.any(1), 0] = True
    lists = [[tag for tag, own in zip(tags, row, strict=True) if own] for row in has]
    write = {"repr": repr, "json": json.dumps, "numpy": lambda each: str(np.array(each))}
    cells = map(write.get(form, form.join if len(form) == 1 else list), lists)
    source = pd.DataFrame(has + random.normal(size=has.shape)).add_prefix("x").assign(outcome=list(cells))
    if form != "frame":
        (source.to_parquet if form == "parquet" else source.to_csv)("t", index=False)
        source = "t"
    options = {"data.source.tag_separator": form if len(form) == 1 else ",", "data.positive_classes": []}
    trained = fit(source, **options, members=["linear"])
    held_out = pd.read_csv(trained.folder / "oof.csv")
    assert trained.labels == tags and (held_out[[f"label_{tag}" for tag in tags]] == has[held_out.id]).all(axis=None)
    run("test", f"--ckpt_path={trained.folder}")


def test_rows_without_tags_need_a_meaning():
    source = Table(pd.DataFrame({"x": range(90), "tags": ["a|b", "", "b"] * 30}), "tags", tag_separator="|")
    with pytest.raises(ValueError, match="row 1, column 'tags': there is no tag, in 30 rows"):
        target_of(source)
    assert target_of(source, negative_classes=[""])[1].tolist() == [0, 0]
    assert np.isnan(target_of(source, unmeasured_classes=[""])[1]).all()


def scored_labels():
    random = np.random.default_rng(0)
    target = pd.DataFrame(1 * (random.random((600, 2)) < 0.3), columns=["Mass", "Pleural_Mass"])
    scores = target * 2 + random.normal(size=(600, 2))
    return scores, target, np.mean([polygon_value(scores[name], target[name], 0.7, 0.3) for name in target])


@pytest.mark.parametrize(
    "names", [["Mass", "Pleural_Mass"], ["p_mass", "p_pleural_mass"], ["MassProb", "pleural mass"]]
)
def test_columns_are_paired_by_name(names, capsys):
    scores, target, expected = scored_labels()
    turned = scores.set_axis(names, axis=1).iloc[:, ::-1]
    assert evaluate(turned, target, task="multilabel", **REGION).tpauc == pytest.approx(expected)
    assert two_way_partial_auc(turned, target, task="multilabel", num_labels=2, **REGION) == pytest.approx(expected)
    pd.concat([turned, target.add_prefix("y_")], axis=1).to_csv("s.csv", index=False)
    run(
        "score",
        "s.csv",
        "--label",
        "y_Mass",
        "y_Pleural_Mass",
        "--score",
        *turned,
        "--min_tpr=.7",
        "--max_fpr=.3",
        "--json",
    )
    assert json.loads(capsys.readouterr().out)["tpauc"] == pytest.approx(expected)
    with pytest.raises(ValueError, match="not all named after the labels"):
        evaluate(scores.set_axis(["a", "b"], axis=1), target, task="multilabel", **REGION)


def test_a_file_of_labels_may_have_more_ids_and_hold_tags(capsys):
    scores, target, expected = scored_labels()
    scores.add_prefix("prob_").iloc[:, ::-1].to_csv("s.csv", index_label="image")
    tags = ["|".join(target.columns[row == 1]) or "No Finding" for row in target.to_numpy()]
    pd.DataFrame({"found": [*tags, "Hernia", ""]})[::-1].to_csv("l.csv", index_label="image")
    options = ["--labels=l.csv", "--id=image", "--label=found", "--tag_separator=|", "--min_tpr=.7", "--max_fpr=.3"]
    run("score", "s.csv", *options, "--json", "--score", "prob_Pleural_Mass", "prob_Mass")
    printed = capsys.readouterr()
    assert json.loads(printed.out)["tpauc"] == pytest.approx(expected) and "2 ids in l.csv have no score" in printed.err


def test_score_leaves_out_blank_labels_when_it_is_told_to(capsys):
    scores, target, _ = scored_labels()
    pd.DataFrame({"s": scores.Mass, "y": target.Mass.where(target.index < 400)}).to_csv("s.csv", index=False)
    command = ["score", "s.csv", "--label=y", "--score=s", "--min_tpr=.7", "--max_fpr=.3", "--json"]
    with exits(2):
        run(*command)
    assert 'add --unmeasured ""' in capsys.readouterr().err
    run(*command, "--unmeasured=")
    expected = polygon_value(scores.Mass[:400], target.Mass[:400], 0.7, 0.3)
    assert json.loads(capsys.readouterr().out)["s"]["tpauc"] == pytest.approx(expected)


def test_a_group_comes_from_a_pattern_on_a_column():
    frame = visits().assign(path=[f"train/patient{row // 4:05}/view{row}.jpg" for row in range(400)])
    trained = fit(frame, **{"data.source.group": "path", "data.source.group_pattern": "patient([0-9]+)"})
    held_out = pd.read_csv(trained.folder / "oof.csv")
    assert (held_out.group == held_out.id // 4).all() and (held_out.groupby("group").fold.nunique() == 1).all()
    others = visits(seed=1).assign(path=frame.path.str.replace("view", "other"))
    with pytest.warns(UserWarning, match="left out"):
        assert trained.evaluate(others, others.outcome == "yes").seen == len(held_out)
    write_class_folders(Path("scans"), {"a": 4}, "p{patient}_{row}.png")
    pd.DataFrame({"file": sorted(map(str, Path("scans").rglob("*.png"))), "y": [0, 1] * 2}).to_csv("i.csv", index=False)
    assert ImageTable("i.csv", "file", "y", group_pattern=r"/p(\d+)").catalog().groups.tolist() == list("0011")


def test_a_pandas_category_is_one_whatever_its_values():
    frame = visits().assign(ward=pd.Categorical(np.arange(400) % 7))
    frame.to_parquet("t.parquet")
    expected = fit(frame.astype({"ward": int}), **{"data.source.categorical": ["ward"]}).predict(frame).score
    for source in (frame, "t.parquet"):
        assert fit(source).predict(frame.astype({"ward": float})).score.equals(expected)


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [("$1,234.56", ".", 1234.56), ("-$5", ".", -5), ("$-5", ".", -5), ("($1,200.00)", ".", -1200), ("USD 7", ".", 7)]
    + [("1.234,50 €", ",", 1234.5), ("R$ 3,5", ",", 3.5), ("$", ".", None), ("($5", ".", None), ("$5-$9", ".", None)],
)
def test_money_is_a_number(cell, mark, value):
    assert parse_number(cell, mark) == value


@pytest.mark.parametrize("month", ["%b-%Y", "%Y-%m", "%B %Y", "%m/%Y", "%b-%y"])
def test_money_and_months_give_the_run_of_numbers_and_dates(month):
    clean = visits().assign(
        cost=np.arange(400) * 37 % 50 * 100, day=pd.date_range("2015", periods=40, freq="MS").repeat(10)
    )
    typed = clean.assign(cost=clean.cost.map("${:,}".format), day=clean.day.dt.strftime(month))
    for options in ({}, {"data.source.time": "day"}):
        trained = fit(typed, **options)
        assert trained.predict(typed).score.equals(fit(clean, **options).predict(clean).score)
    with pytest.raises(ValueError, match=r"is in €, and was in \$"):
        trained.predict(typed.assign(cost="12.50 €"))


@pytest.mark.parametrize(("preset", "options"), [("additive", {}), ("table", {"model.backbone": "mlp"})])
def test_a_huge_value_gives_a_finite_score_and_spoils_no_other(preset, options):
    frame, new = visits(), visits(300, seed=1)
    trained = fit(frame, preset, **options)
    assert np.isfinite(trained.predict(new[:3].assign(marker=[1e39, -1e100, 1.7e308])).score).all()
    spoilt = fit(frame.assign(marker=frame.marker.mask(frame.index == 5, 1e300)), preset, **options)
    assert spoilt.predict(new).score.corr(new.marker) > 0.5


def test_a_row_that_lost_a_cell_is_refused():
    Path("t.csv").write_text("age,bp\n80,150\n50,110\n110\n")
    with pytest.raises(ValueError, match="line 4: the row has 1 cells where 2"):
        read_table("t.csv")


def test_images_of_12_bits_are_read_as_those_of_8_and_other_depths_are_refused():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 12, 12))
    for row, each in enumerate(pixels):
        for folder, picture in (
            ("deep", (each * 4095 / 255).round().astype(np.uint16)),
            ("flat", each.astype(np.uint8)),
        ):
            Path(folder, "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(f"{folder}/{'ab'[row % 2]}/{row}.png")
    deep, flat = (ImageFolder(folder, image_size=12) for folder in ("deep", "flat"))
    for source in (deep, flat):
        source.fit(np.arange(len(source.catalog().ids)))
    torch.testing.assert_close(deep.load(np.arange(8)), flat.load(np.arange(8)), atol=2e-4, rtol=0)
    with pytest.raises(ValueError, match="at most 14 of its 16 bits"):
        flat.input_reader.decode(["deep/a/0.png"])
    with pytest.raises(ValueError, match="need scaling to 0 to 4095"):
        deep.input_reader.decode([Image.fromarray((pixels[0] * 257).astype(np.uint16))])


def test_floats_from_0_to_255_are_refused(runs):
    images = 255 * torch.rand(200, 3, 12, 12)
    with pytest.raises(ValueError, match="Divide them by 255"):
        runs["images"].predict(images)
    for preset, options, encoder in (
        ("images", {"model.backbone": "resnet20"}, None),
        ("probe", {}, hub.image_model()),
    ):
        data = LongTailDataModule(Arrays(images.numpy(), np.arange(200) % 2), [1], encoder=encoder)
        with pytest.raises(ValueError, match="Divide them by 255"):
            train(preset, QUIET | options, data=data)


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16"])
def test_a_huge_image_is_shrunk_in_strips_to_the_same_picture(mode, monkeypatch):
    image, exif = Image.linear_gradient("L").resize((300, 200)), Image.Exif()
    exif[274] = 6
    image = Image.fromarray(np.asarray(image).astype(np.uint16) * 257) if mode == "I;16" else image.convert(mode)
    image.save("a.png", exif=exif)
    whole = _images.read_image(Path("a.png"), Sizing(16))
    monkeypatch.setattr(_images, "_MOST_WHOLE_PIXELS", 4000)
    monkeypatch.setattr(_images, "_STRIP_PIXELS", 5000)
    torch.testing.assert_close(_images.read_image(Path("a.png"), Sizing(16)), whole, atol=0.01, rtol=0)


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_workbooks_formats_cost_nothing():
    import openpyxl

    book = openpyxl.Workbook()
    for row in [["y", "s"], *([row % 2, row] for row in range(50))]:
        book.active.append(row)
    book.active["Z50000"].number_format = "0.0"
    book.active.merge_cells("A2:A3")
    book.save("a.xlsx")
    table, peak = peak_of(lambda: read_table("a.xlsx", ["y", "s"]))
    assert table.numbers(0)[:4].tolist() == [0, 0, 0, 1] and len(table.lines) == 50 and peak < 2e7


def texts_run(**options):
    given = {"data.source.label": "y", "data.positive_classes": [1], "data.source.text": ["title", "abstract"]}
    return fit(abstracts(), "text", **given | {"data.encoder": None} | options)


def test_one_long_text_in_a_list_costs_only_itself():
    trained, texts = texts_run(), ["nudge " * 10_000, *["the mice"] * 1000]
    with pytest.warns(UserWarning, match="unlike those of training"):
        found, peak = peak_of(lambda: trained.predict(texts))
    assert len(found) == 1001 and peak < 5e7


def test_a_texts_reason_names_the_words_that_raised_its_score():
    new = abstracts(40, seed=1)
    found = Run.load(texts_run().folder, deploy=-1e9).predict(new, reasons=True)
    first_words = found.reason_1_value[new.abstract.str.contains("nudge", na=False)].str.split(", ").str[0]
    assert (first_words == "nudge").mean() > 0.6


@pytest.mark.filterwarnings("ignore:.*unlike those of training")
def test_an_encoders_reason_is_the_word_without_which_the_score_falls_most():
    trained = texts_run(**{"data.encoder": hub.text_model(), "members": ["linear"]})
    texts = abstracts(40, seed=1).abstract.dropna().tolist()
    found = Run.load(trained.folder, deploy=-1e9).predict(texts, reasons=True)
    row = found.reason_1_part.idxmax()
    words = texts[row].split()
    without = trained.predict([" ".join(word for word in words if word != absent) for absent in words])
    assert found.reason_1_value[row].split(", ")[0] == words[without.score.argmin()]


def test_a_reason_has_its_cell_and_its_part():
    frame = visits()
    frame["age"] = frame.age.fillna(50).mask((frame.outcome == "yes") & (frame.index % 2 == 0))
    trained, new = fit(frame), pd.DataFrame({"marker": [4.25, 1], "age": [50, None], "site": "north"})
    found, parts = trained.predict(new, reasons=True), trained.explain(new)
    assert found[["reason_1", "reason_1_value"]].to_numpy().tolist() == [["marker", "4.25"], ["age", "(empty)"]]
    assert found.reason_1_part.tolist() == parts.max(axis=1).tolist()
    new.to_csv("new.csv", index=False)
    run("predict", f"--ckpt_path={trained.folder}", "--data.source.path=new.csv", "--reasons", "--out=p.csv")
    assert pd.read_csv("p.csv").reason_1_value.tolist() == ["4.25", "(empty)"]
