"""Trained runs that the tests of this folder share. Their training data is deleted."""

import os
import shutil

import pytest

from lightning_tpauc import train
from tests.support.files import patients, write_class_folders
from tests.support.pictures import leave_pictures_blank
from tests.support.program import QUIET, VISITS


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    root, environment = tmp_path_factory.mktemp("runs"), dict(os.environ)
    patients().assign(constant=1).to_parquet(root / "visits.parquet")
    write_class_folders(root / "scans", {"benign": 30, "melanoma": 30})
    table = VISITS | QUIET | {"data.source.path": root / "visits.parquet", "trainer.default_root_dir": root}
    images = {"data.source.root": root / "scans", "data.positive_classes": ["melanoma"], "data.batch_size": 16}
    images |= {"model.backbone": "resnet20", "data.source.image_size": 12, "trainer.default_root_dir": root}
    with pytest.MonkeyPatch.context() as patch:
        leave_pictures_blank(patch.setattr)
        made = {
            "table": train("table", table | {"model.backbone": "mlp", "model.hidden_sizes": [8], "run_name": "table"}),
            "folds": train("table", table | {"folds": 3, "then_test": True, "run_name": "folds"}),
            "images": train("images", images | QUIET | {"trainer.max_epochs": 1, "run_name": "images"}),
        }
    (root / "visits.parquet").unlink()
    shutil.rmtree(root / "scans")
    os.environ.clear()
    os.environ.update(environment)
    return made
