from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_tpauc.data._targets import Labelling, listed_labels, read_labels
from lightning_tpauc.data.tables import _read
from lightning_tpauc.data.tables._read import read_table

CLEAN = "name,label,score\nZoë,1,0.91\nBo,0,0.125\nCy,0,-1250.5\nDi,1,0.003\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def labelled(yes, no):
    return CLEAN.replace(",1,", f",{yes},").replace(",0,", f",{no},")


def read(tmp_path, content, label="label", score="score", positive=(), **options):
    path = tmp_path / "scores.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(path, [label, score], **options)
    column = table.find(label)
    catalog = listed_labels(table, [column], are_many=False)
    return read_labels(table, [column], catalog, Labelling(positive)).tolist(), table.numbers(
        table.find(score)
    ).tolist()


EXPECTED = ([True, False, False, True], [0.91, 0.125, -1250.5, 0.003])
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1250", "1.250"),
    "quoted thousands": CLEAN.replace("-1250.5", '"-1,250.5"'),
    "declared delimiter": "sep=;\n" + EUROPEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\nBo", "\n\n,,\n \nBo") + ",,\n",
    "title": "Results, May 2026\nExported by the lab;;\n\n" + EUROPEAN,
    "header case and spaces": CLEAN.replace("label,score", " Label , SCORE "),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "line break in a cell": CLEAN.replace("Bo", '"B,\no"'),
    "yes and no": labelled("Yes", "no"),
    "full-width and a full stop": labelled("ｙｅｓ", "No."),
    "true and false": labelled("TRUE", "FALSE"),
    "quoted signs": labelled("'1'", "'-1'"),
    "signs": labelled("+", "-"),
    "savetxt": labelled("1.000000000000000000e+00", "0.000000000000000000e+00"),
    "floats": labelled("1.0", "0.0"),
    "spelt otherwise": CLEAN.replace("0.003", "3E-3").replace("0.125", "12.5%").replace("-", "−"),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == EXPECTED


@pytest.mark.parametrize("content", [CLEAN, CLEAN.partition("\n")[2], EUROPEAN.partition("\n")[2], "Title\n" + CLEAN])
def test_columns_by_number_with_or_without_a_header(tmp_path, content):
    assert read(tmp_path, content, label=1, score="-1") == EXPECTED


def test_parquet(tmp_path):
    frame = pd.DataFrame({"Label": EXPECTED[0], "score": EXPECTED[1]}, index=[5, 1, 3, 2])
    assert read(tmp_path, frame.to_parquet()) == EXPECTED
    with pytest.raises(ValueError, match="row 2, column 'score': the value is missing"):
        read(tmp_path, frame.assign(score=[1, np.nan, 2, 3]).to_parquet())


def test_numbers_are_read_to_the_last_bit(tmp_path):
    scores = np.random.default_rng(0).normal(size=200).tolist()
    for mark in ".,":
        content = "label;score\n" + "".join(f"1;{score!r}\n" for score in scores).replace(".", mark)
        assert read(tmp_path, content)[1] == scores


def test_options_settle_what_is_ambiguous(tmp_path):
    assert read(tmp_path, labelled("sick", "well"), positive=["Sick"]) == EXPECTED
    assert read(tmp_path, "label;score\n1;1,234\n", decimal=",")[1] == [1.234]
    assert read(tmp_path, "label;score\n1;1,234\n", decimal=".")[1] == [1234]
    assert read(tmp_path, "label;score;dose\n1;1.234;0,5\n")[1] == [1234]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.125", ""), "line 3, column 'score': the value is missing"),
        (CLEAN.replace(",0.125", ""), "line 3: the row has 2 cells"),
        (CLEAN.replace("0.125", "NaN").replace("\nBo", "\n\nBo"), "line 4, column 'score': the value is missing"),
        (CLEAN.replace("0.125", "high"), "line 3, column 'score': 'high' is not a number"),
        (CLEAN.replace("Bo,0", "Bo,"), "line 3, column 'label': the label is missing"),
        (CLEAN.replace("Bo,0", "Bo,2"), "line 3, column 'label'.*'2'.*--positive"),
        (CLEAN.replace("Bo,0", "Bo,-1"), "line 3, column 'label'.*'-1'"),
        (CLEAN.replace("score", "scores"), "no column 'score'. Did you mean 'scores'"),
        (CLEAN.replace("name", "score"), "several columns named 'score'"),
        (CLEAN.replace("0.125", "0,125"), "line 3: the row has 4 cells where 3 are expected"),
        (CLEAN.replace("Bo", '"Bo'), "line 3: a quotation mark is never closed"),
        (EUROPEAN.replace("0,125", "0.125"), "line 3, column 'score': '0.125' does not use the decimal mark ','"),
        ("label;score\n1;1,234\n0;2,500\n", "line 2.*decimal mark or a thousands separator"),
        ("label;score\n1;1.234\n0;25\n", "line 2.*decimal mark or a thousands separator"),
        ("Al,1,0.5\n" + CLEAN, "line 1: data stands above the header"),
        ("yes,0.5\nlabel,score\nno,0.1\n", "line 1: data stands above the header"),
        (CLEAN.replace("Zoë", '"Zoë').replace("Cy", 'Cy"'), "line 2: .* takes in the rows up to line 4"),
        ("label;score\n1;0,5\n0;1.250\n", "line 3.*decimal mark or a thousands separator"),
        ("label,score\n", "no rows of data"),
        ("", "is empty"),
        (b"PK\x03\x04rest", "workbook"),
        (b"PAR1 cut short", "not a readable Parquet"),
        (b"\x89PNG\x00\x00\x00\x81", "is not text"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content", ["a,yes\nb,no\n", "#DIV/0!,0\n0.5,1\n0.2,0\n", "None,no\n0.5,yes\n0.2,no\n", "0,1\n0.5,1\n0.2,0\n"]
)
def test_a_doubtful_first_row_is_not_guessed(tmp_path, content):
    with pytest.raises(ValueError, match="may be a header or data"):
        read(tmp_path, content, label=1, score=0)


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(_read, "_MOST_TEXT_BYTES", 10)
    with pytest.raises(ValueError, match="Convert it to Parquet"):
        read(tmp_path, CLEAN)


def test_one_column_of_text_may_hold_any_delimiter():
    texts = ["Nudging doctors; a trial", "Plain title", "One, two | three"]
    Path("titles.csv").write_text('title\nNudging doctors; a trial\nPlain title\n"One, two | three"\n')
    assert read_table("titles.csv", ["title"]).text(0).tolist() == texts


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1252", "Zürich"),
        ("cp1250", "Łódź"),
        ("cp1251", "Киев"),
        ("cp932", "東京"),
        ("utf-16", "Bo"),
        ("utf-16-be", "Bo"),
    ],
)
def test_text_that_is_not_utf_8_needs_its_encoding_and_is_then_read_right(tmp_path, encoding, name):
    path = tmp_path / "sites.csv"
    path.write_bytes(f"site,score\n{name},1\nother,2\n".encode(encoding))
    with pytest.raises(ValueError, match="sites.csv is not text in UTF-8.*`encoding`"):
        read_table(path, ["site"])
    assert read_table(path, ["site"], encoding=encoding).text(0).tolist() == [name, "other"]
