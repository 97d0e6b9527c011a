"""A column has one type. Any usual spelling of it gives the same score, in the run and in its export."""

import json
import runpy
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_tpauc import train
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.data.tables._cells import clean, code_of, label_key, lookups_of
from lightning_tpauc.data.tables._read import read_table
from tests.support.program import QUIET, ROOT

START = pd.Timestamp("2024-01-01")


def fitted(frame, categorical=False):
    """Return the reader of a table whose first column is the label."""
    frame = pd.concat([frame] * 5)  # or its values would be too rare to be kept
    inputs, table = TableInputs(), read_table(frame.assign(y=0)[["y", *frame]])
    features = list(range(1, len(table.columns)))
    typed = {place for place in features if categorical is True or table.name(place) in (categorical or ())}
    inputs.fit(table, features, typed, [], [0], np.arange(len(frame)))
    return inputs


def read(trained, new, categorical=False):
    """Return what the first rule finds in a new column."""
    inputs = fitted(pd.DataFrame({"a": trained}), categorical)
    columns = inputs.columns(inputs.open([pd.DataFrame({"a": new})]))
    return inputs.rules[0], (columns.categories if "categories" in inputs.rules[0] else columns.numbers)[:, 0].tolist()


@pytest.mark.parametrize("trained", [[False, True], ["no", "Yes"], ["N", "Y"], [0, 1], ["false", "TRUE", "yes", "0"]])
@pytest.mark.parametrize("new", [[False, True], [0, 1], [0.0, 1.0], ["No", " yes"], ["f", "t"], ["FALSCH", "WAHR"]])
def test_a_flag_in_any_spelling(trained, new):
    assert read(trained, new)[1] == [0, 1]


DAY = 19_874  # of 2024-05-31


@pytest.mark.parametrize(
    ("trained", "kind", "spellings", "value"),
    [
        (["01:00", "13:20"], "time of day", ["14:30", "2:30 PM", "14:30:00", "0 days 14:30:00", "2:30pm"], 52_200),
        (["01:00", "33:20"], "duration", ["25:30", "1 day, 1:30:00", "P1DT1H30M", "1d 1h 30m", "1530 min"], 91_800),
        (pd.to_timedelta([1, 2], "h"), "duration", ["-1 days +23:00:00", "-1:00", "-PT1H", "P-1DT23H0M0S"], -3600),
        (["2024-01-01", "2024-01-13"], "date", ["31 May 2024", "20240531", "2024-05-31 00:00:00"], DAY),
        (
            ["2024-01-01 08:00Z"],
            "time with a zone",
            ["2024-05-31 13:00 CDT-0500", "2024-05-31 20:00 GMT+02"],
            DAY + 0.75,
        ),
        (["2024-01-01 08:00"], "time without a zone", ["2024-05-31T18:00", "5/31/2024 6:00 PM"], DAY + 0.75),
        (["2024-01-01 08:00 EST"], "time with a zone", ["2024-05-31 14:00 EDT", "2024-06-01T03:00+09:00"], DAY + 0.75),
    ],
)
def test_a_time_in_any_spelling(trained, kind, spellings, value):
    rule, found = read(trained, [*spellings, "NaT", ""])
    assert rule["type"] == kind and found[:-2] == [value] * len(spellings) and np.isnan(found[-2:]).all()


@pytest.mark.parametrize("codes", [["1:20", "1:40", "1:160"], ["5m", "10m"], ["f", "n", "y"]])
def test_codes_that_look_like_times_or_flags_stay_categories(codes):
    assert read(codes, codes)[0]["type"] == "category"


@pytest.mark.parametrize(
    ("trained", "new", "message"),
    [
        ([True, False], "maybe", "neither true nor false"),
        (["2024-01-01 08:00+09:00"], "2024-01-01 08:00", "Add its zone"),
        (["2024-01-01 08:00+09:00"], "2024-01-01", "Add its zone"),
        (["2024-01-01 08:00"], "2024-01-01 08:00Z", "without its zone"),
        (["2024-01-01 08:00Z"], "2024-01-01 08:00 IST", "Write its offset"),
        (["01:00"], "60", "is not a duration"),
        ([1.5, 2.5], "yes", "is not a number"),
        ([1.5, 2.5], "inf", "Empty the cell"),
        ([1.5, 2.5], "x" * 5000, "is not a number"),
    ],
)
def test_another_type_is_refused_by_its_cell(trained, new, message):
    with pytest.raises(ValueError, match=f"row 0, column 'a'.*{message}") as error:
        read(trained, [new])
    assert len(str(error.value)) < 300


def test_times_where_training_had_dates_and_the_reverse_are_named():
    with pytest.warns(UserWarning, match="has times, where training had dates"):
        assert read(["2024-01-01"], ["2024-05-31 23:00-05:00"])[1] == [DAY]


def test_a_categorical_column_is_taken_as_typed():
    codes = ["", "0613", "1.50", "613", "A", "NA", "a"]
    assert read(codes, codes, True)[1] == list(range(7))
    assert read(codes, ["613.0", " A ", "1.5", None, "00613"], True)[1] == [3, 4, 2, 0, -1]
    with pytest.raises(ValueError, match="'0613', whose zeros a number loses"):
        read(codes, [613], True)


@settings(max_examples=300)
@given(st.text("aB 01.,-+e'\"\ufeff\n−１ß", min_size=1, max_size=6))
def test_the_steps_spell_a_cell_as_training_does(cell):
    cells = read_table(pd.DataFrame({"a": [cell]})).values(0, as_labels=True)[0]
    assert cells[0] in ("", label_key(clean(cell)))
    assert code_of(cell, lookups_of({"type": "category", "categories": cells})) == 0


def random_frame(random, rows):
    def moments():
        return pd.Series(START + pd.to_timedelta(random.integers(0, 10**7, rows), "s"))

    columns = {
        "number": (random.normal(size=rows) * 10.0 ** random.integers(-3, 6)).round(random.integers(1, 6)),
        "count": random.integers(0, 2000, rows),
        "flag": random.random(rows) < 0.5,
        "date": moments().dt.normalize(),
        "local": moments(),
        "zoned": moments().dt.tz_localize("Asia/Tokyo").astype(str),
        "duration": moments() - START,
        "clock": moments().dt.time,
        "word": random.choice(["North", "south ", "é", "1.50", "a, b"], rows),
        "code": random.choice(["0613", "613", "NA", "1.50", "a", "A"], rows),
        "level": random.choice([1.0, 2.5, 1.234, 10.0], rows),
    }
    return pd.DataFrame({name: pd.Series(cells).mask(random.random(rows) < 0.1) for name, cells in columns.items()})


@pytest.mark.parametrize("seed", range(8))
def test_a_frame_and_its_files_give_the_same_features(seed):
    random = np.random.default_rng(seed)
    inputs = fitted(random_frame(random, 60), ["code", "level"])
    frame = random_frame(random, random.integers(1, 40))
    frame.to_csv("new.csv", index=False), frame.to_parquet("new.parquet"), frame.to_excel("new.xlsx", index=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the numbers' other scale
        found = [inputs.read(raw, 100).batches[0] for raw in (frame, "new.csv", "new.parquet", "new.xlsx")]
    for features in found[1:]:
        torch.testing.assert_close(features, found[0])


@pytest.mark.slow
def test_the_run_and_its_served_export_agree_on_awkward_values_in_every_format():
    random, serve = np.random.default_rng(0), runpy.run_path(ROOT / "examples/serve_onnx.py")["serve"]
    frame = random_frame(random, 300).assign(y=np.arange(300) % 3 == 0, known=np.arange(300) % 2)
    data = {"data.source.path": frame, "data.source.label": "y", "data.positive_classes": [True]}
    made = train("table", QUIET | data | {"data.source.categorical": ["code", "level"]})
    assert json.loads(made.export("model.onnx").read_text())["format"] == 2
    frame.to_csv("new.csv", index=False), frame.to_excel("new.xlsx", index=False)
    for path in ("new.csv", "new.xlsx"):
        np.testing.assert_allclose(made.predict(path).score, made.predict(frame).score, atol=1e-5)
    texts = pd.read_csv("new.csv", dtype=str, keep_default_na=False)
    awkward = {
        "word": ["ＮＯＲＴＨ.", "'1,5'", "A,  B", "n/a"],
        "code": ["613.0", " NA", "1.5", "new"],
        "flag": ["1", "NO", "y", "?"],
        "known": ["True", "no", "1.0", "-"],
        "number": ["12%", "−3", "'5", "NaN"],
        "duration": ["1 days", "-01:30", "NaT", "-1 days +23:00:00"],
        "clock": ["7:05", "23:59:59.5", "00:00", ""],
    }
    texts = pd.concat([texts, texts[:4].assign(**awkward)], ignore_index=True)
    np.testing.assert_allclose(serve("model.onnx", texts).score, made.predict(texts).score, atol=1e-4)
    for name, cell in (("flag", "maybe"), ("zoned", "2024-01-01 08:00"), ("number", "1,234")):
        with pytest.raises(ValueError, match=f"Column '{name}'"):
            serve("model.onnx", texts.assign(**{name: cell}))


def test_a_workbooks_merged_cells_count_for_each_row_and_a_formula_needs_its_value():
    book = openpyxl.Workbook()
    for row in (["Visits"], ["site", "a", "b"], ["north", 1, "=1+2"], [None, 2, 4], ["south", 3, 5]):
        book.active.append(row)
    book.active.merge_cells("A1:C1"), book.active.merge_cells("A3:A4"), book.save("new.xlsx")
    table = read_table("new.xlsx", ["site", "a"])
    assert table.text(0).tolist() == ["north", "north", "south"] and table.numbers(1).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="the formula in C3 has no saved value"):
        table.numbers(2, allow_missing=True)
    book.active.unmerge_cells("A1:C1"), book.active.unmerge_cells("A3:A4"), book.save("new.xlsx")
    with pytest.raises(ValueError, match="the formula in C3 has no saved value"):
        read_table("new.xlsx", ["site", "a"]).text(2)
