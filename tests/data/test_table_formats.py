import gzip
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_tpauc._files import decode
from lightning_tpauc.data.tables._dates import holds_dates, read_dates
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._text import read_if_clean, read_rows, table_of_rows

FRAME = pd.DataFrame(
    {"city": ["New York", 'The "Hague"', "Köln", "Oslo"], "y": [1, 0, 0, 1], "dose": [2.066, 1e-7, None, 3]}
)


def as_r_writes(delimiter):
    lines = [['"city"', '"y"', '"dose"']]
    for row, city, y, dose in FRAME.itertuples():
        escaped = city.replace('"', '""' if delimiter == "," else '\\"')
        lines.append([f'"{row + 1}"', f'"{escaped}"', str(y), "NA" if np.isnan(dose) else str(dose)])
    return "".join(delimiter.join(line) + "\n" for line in lines)


def workbook(path, **sheets):
    with pd.ExcelWriter(open(path, "wb"), engine="openpyxl") as book:  # noqa: PTH123
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2)
            book.sheets[name]["A1"] = "Visits, May"


def parts(path):
    path.mkdir()
    FRAME[:2].to_parquet(path / "part-0.parquet")
    FRAME[2:][["dose", "y", "city"]].astype({"y": "int8"}).to_parquet(path / "part-1.parquet")
    (path / "_SUCCESS").touch()


WRITERS = {
    "gzip": lambda path: path.write_bytes(gzip.compress(FRAME.to_csv(index=False).encode())),
    "workbook": lambda path: workbook(path, notes=pd.DataFrame({"a": [1]}), visits=FRAME),
    "parts": parts,
    **{f"R with {mark!r}": lambda path, mark=mark: path.write_text(as_r_writes(mark), "utf-8") for mark in " \t,"},
}


@pytest.mark.parametrize("form", WRITERS)
def test_each_format_gives_the_frame(form):
    WRITERS[form](Path("table"))
    table = read_table("table", ["y", "dose"])
    assert table.text(table.find("city")).tolist() == FRAME.city.tolist()
    for name in ("y", "dose"):
        np.testing.assert_array_equal(table.numbers(table.find(name), allow_missing=True), FRAME[name])


def test_what_is_ambiguous_or_damaged_is_named():
    workbook("two.xlsx", may=FRAME, june=FRAME[:1])
    assert len(read_table("two.xlsx", ["y"], sheet="june").lines) == 1
    parts(Path("parts"))
    FRAME[["y"]].to_parquet("parts/other.parquet")
    Path("cut.gz").write_bytes(gzip.compress(b"y\n1\n")[:-6])
    Path("nul.csv").write_bytes(b"y,dose\n1,2\n0,\x003\n" + b"1,2.5\n" * 9)
    Path("commas.csv").write_text("y,dose\n1,0,5\n0,0,25\n")
    faults = {
        "two.xlsx": "several sheets",
        "parts": "other columns",
        "cut.gz": "damaged gzip",
        "nul.csv": "line 3.*NUL",
    }
    for name, message in (faults | {"commas.csv": "3 cells where 2"}).items():
        with pytest.raises(ValueError, match=message):
            read_table(name, ["y"])


def test_rows_that_lack_cells_are_refused():
    Path("lost.csv").write_text("y,a,b\n1,2,3\n0,2\n1,2,3\n0,1\n")
    with pytest.raises(ValueError, match="line 3: the row has 2 cells where 3 are expected"):
        read_table("lost.csv", ["y"])


@given(st.lists(st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\ufeff")), max_size=5))
def test_valid_utf_8_is_read_as_such(words):
    text = "name,y\n" + "".join(f"{word},1\n" for word in [*words, "Ã© °"])
    assert decode(text.encode(), "file") == text


def test_the_encoding_can_be_named():
    Path("table.csv").write_bytes("город,y\nМосква,1\n".encode("cp1251"))
    assert read_table("table.csv", ["город"], encoding="cp1251").text(0).tolist() == ["Москва"]
    with pytest.raises(ValueError, match="no `encoding` 'utf-9'"):
        read_table("table.csv", encoding="utf-9")


CELLS = st.sampled_from(
    ["1", "2.5", "", " 7", "a b", '"x,y"', '"q""q"', ' "s"', '"open', 'in"side', '"two\nlines"', "é"]
)


@given(
    st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=3),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
@pytest.mark.parametrize("before", [0, 250])
def test_the_fast_reader_agrees_with_the_careful_one_or_declines(before, rows, ending, titled):
    lines = ["Title"] * titled + ["a,y,b"] + ["1,2,3"] * before + [",".join(row) for row in rows]
    text, names = ending.join(lines) + ending, {"y", "a"}
    if fast := read_if_clean(text.encode(), Path("file"), names, None):
        careful = table_of_rows(Path("file"), read_rows(text, Path("file"), names), names, None)
        assert (fast.names, list(fast.lines)) == (careful.names, careful.lines)
        assert [column.to_pylist() for column in fast.columns] == [column.to_pylist() for column in careful.columns]
    assert fast or any(cell not in ("1", "2.5", " 7", "a b", '"x,y"', "é") for row in rows for cell in row)


def dates(*cells, day_first=None):
    table = read_table(pd.DataFrame({"when": cells}))
    assert holds_dates(table, 0)
    return read_dates(table, 0, day_first).moments


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%d %B %Y", "%b %d, %Y", "%d-%b-%y", "%d%b%Y"]
    + ["%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M:%S.%f"],
)
def test_dates_in_their_usual_spellings(spelling):
    moments = [datetime(2024, 1, 2) + timedelta(days=5 * step, hours=step) for step in range(20)]
    cells = [moment.strftime(spelling) for moment in moments]
    expected = [(datetime.strptime(cell, spelling) - datetime(1970, 1, 1)) / timedelta(days=1) for cell in cells]
    np.testing.assert_allclose(dates(*cells, "", "NA"), [*expected, np.nan, np.nan], rtol=1e-12)


def test_a_date_is_never_guessed():
    assert dates("1970-01-02 00:30-05:30") == 1.25 and dates("01/02/1970", day_first=True) == 31
    with pytest.raises(ValueError, match="row 1, column 'when': '01/02/2024' may have its day or its month first"):
        dates("01/01/2024", "01/02/2024")
    with pytest.raises(ValueError, match="'01/13/2024' does not have its day first"):
        dates("13/01/2024", "01/13/2024")
    with pytest.raises(ValueError, match="'2024-02-30' is not a date"):
        dates("2024-02-28", "2024-02-29", "2024-02-30")
    assert not holds_dates(read_table(pd.DataFrame({"version": ["1.2.10", "1.3.11"]})), 0)
