"""What gets passed on holds nothing that only a few people in the data have."""

import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import wandb
from hypothesis import given
from hypothesis import strategies as st

from lightning_tpauc import train
from lightning_tpauc._privacy import blurred
from tests.support.files import abstracts, patients
from tests.support.program import QUIET, VISITS

TOP_INCOME, DEBT = 987654.25, -43219.75
SECRETS = ["quixley", "078051120", "leprosy", "kuru", "case-", "person-", str(TOP_INCOME)[:5], str(DEBT)[1:6]]
KINDS = {
    "blend": ("blend", {"folds": 2, "model.hidden_sizes": [8, 8], "trainer.max_epochs": 1}),
    "additive": ("additive", {"folds": 2}),
    "table": ("table", {}),
    "text": ("text", {"folds": 2, "data.source.text": ["story"], "data.encoder": None}),
}


def planted():
    """Each secret stands in three rows, so that training meets it wherever the split falls."""
    frame = patients()
    frame["note"], frame["patient"] = "case-" + frame.index.astype(str), "person-" + frame.patient.astype(str)
    frame["income"] = np.random.default_rng(7).uniform(1000, 9000, len(frame)).round(2)
    frame["story"] = abstracts(len(frame)).abstract.fillna("")
    rows = [11, 101, 301]
    frame.loc[rows, "story"] += " Johanna Quixley 078051120"
    frame.loc[rows, ["site", "income"]] = "leprosy", TOP_INCOME
    frame.loc[np.add(rows, 20), ["outcome", "income"]] = "kuru", DEBT
    return frame


def unpacked(content):
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return [content]
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return [part for name in archive.namelist() for part in unpacked(archive.read(name))]


def secrets_in(path):
    """Search a file for the secrets as text, and for the two numbers in binary."""
    numbers = [struct.pack(form, number) for form in ("<d", ">d", "<f") for number in (TOP_INCOME, DEBT)]
    parts = unpacked(path.read_bytes())
    found = [word for word in SECRETS if any(word.encode() in part.lower() for part in parts)]
    return found + [number for number in numbers if any(number in part for part in parts)]


def trained(kind, **changes):
    preset, options = KINDS[kind]
    planted().drop(columns=[] if kind == "text" else "story").to_csv("visits.csv", index=False)
    shared = {"data.source.path": "visits.csv", "then_test": True, "wandb.log_checkpoint": True}
    finished = train([preset, "wandb"], QUIET | VISITS | shared | options | changes)
    wandb.teardown()
    return finished


@pytest.mark.parametrize("kind", KINDS)
def test_no_file_but_those_of_scores_holds_a_rare_word_category_number_or_id(kind):
    finished = trained(kind)
    if kind != "text":
        finished.export("model.onnx" if kind == "additive" else "model.pt2")
    files = [path for path in Path().rglob("*") if path.is_file() and path.name not in ("visits.csv", "oof.csv")]
    assert {".ckpt", ".html", ".wandb"} <= {path.suffix for path in files}
    assert {path: found for path in files if (found := secrets_in(path))} == {}


def test_the_search_finds_what_is_there():
    torch.save({"rule": {"range": [DEBT]}, "knots": torch.tensor([TOP_INCOME]), "terms": "Quixley"}, "leaky.ckpt")
    assert len(secrets_in(Path("leaky.ckpt"))) == 3


def test_the_hardest_samples_are_shown_on_request():
    folder = trained("table", hardest=3).folder
    assert "case-" in secrets_in(folder / "report.html")
    assert any("case-" in secrets_in(path) for path in folder.rglob("*.table.json"))


def test_rare_categories_score_as_unknown_ones_even_if_a_column_has_no_other():
    frame = patients().assign(ward=np.arange(400) // 4).astype({"ward": str})
    frame["ward"] = "w" + frame.ward
    new = pd.concat([frame[:1]] * 3).assign(ward=["w0", "w7", "never seen"], note=list("abc"))
    for preset, options in (KINDS["table"], KINDS["blend"]):
        finished = train(preset, QUIET | VISITS | options | {"data.source.path": frame})
        assert np.ptp(finished.predict(new).score) < 1e-6
        assert finished.explain(new).ward.abs().max() < 1e-6


@given(st.lists(st.integers(-20, 20), min_size=13, max_size=80), st.integers(1, 4))
def test_blurring_keeps_common_values_and_ignores_the_size_of_rare_extremes(values, holders):
    one, other = (blurred(np.array([*values, *[top] * holders], float)) for top in (1e3, 1e9))
    assert one.tolist() == other.tolist() and one.max() <= 20 and len(one) == len(values) + holders
    for value in set(values):
        assert values.count(value) < 5 or (one == value).sum() >= values.count(value)
