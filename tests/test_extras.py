"""The base install is enough for the metric, the mixin and the digits, and a missing extra is named."""

import re
import sys

import pytest
from torch.utils.data import TensorDataset

from lightning_tpauc import train
from tests.support.files import patients, write_class_folders
from tests.support.own import Screen, samples
from tests.support.program import DIGITS, QUIET, ROOT, VISITS, run

OPTIONAL = ["openpyxl", "tabm", "rtdl_num_embeddings", "captum", "torchvision", "timm", "transformers", "platformdirs"]


@pytest.fixture
def base_install(monkeypatch):
    for name in {*OPTIONAL, *(name for name in sys.modules if name.partition(".")[0] in OPTIONAL)}:
        monkeypatch.setitem(sys.modules, name, None)


def test_no_optional_library_is_imported_by_a_file_itself():
    pattern = rf"^(import|from) ({'|'.join(OPTIONAL)})\b"
    files = (ROOT / "lightning_tpauc").rglob("*.py")
    assert [path for path in files if re.search(pattern, path.read_text(encoding="utf-8"), re.MULTILINE)] == []


def test_the_first_steps_need_no_extra(base_install, capsys):
    run("fit", *DIGITS, "--trainer.max_epochs=2", "--then_test=true")
    patients().to_csv("visits.csv", index=False)
    run("score", "visits.csv", "--label=outcome", "--score=marker", "--min_tpr=0.6", "--max_fpr=0.4")
    assert "test_tpauc: " in (printed := capsys.readouterr().out) and "marker: TPAUC" in printed
    assert train((), QUIET, model=Screen, data=TensorDataset(*samples())).threshold is not None


def test_a_missing_extra_is_named(tmp_path, request):
    patients().to_excel("visits.xlsx", index=False)
    write_class_folders(tmp_path / "scans", {"a": 30, "b": 30})
    request.getfixturevalue("base_install")
    scans = {"data.source.root": "scans", "data.positive_classes": ["b"]}
    for preset, options, extra in [
        ("additive", VISITS | {"data.source.path": "visits.xlsx"}, "tables"),
        ("tabular", VISITS | {"data.source.path": patients()}, "tables"),
        ("finetune", scans, "images"),
    ]:
        with pytest.raises(ImportError, match=f"the extra `{extra}`"):
            train(preset, QUIET | options)
