"""Folds and members as jobs: in this process, in workers, and on a Dask cluster."""

import os
from pathlib import Path

import distributed
import filelock
import numpy as np
import pytest
from lightning.pytorch import Callback

from lightning_tpauc import Run, train
from lightning_tpauc.run import _folder
from tests.support.files import patients
from tests.support.program import QUIET, VISITS, finish, start, words

OPTIONS = QUIET | VISITS | {"data.source.path": "visits.csv", "folds": 2, "model.hidden_sizes": [8]}


class DieInSecondFold(Callback):
    def on_train_start(self, trainer, pl_module):
        if os.environ.get("DIE") and trainer.datamodule.fold[0] == 1:
            os._exit(1)


@pytest.fixture(autouse=True)
def table():
    patients().to_csv("visits.csv", index=False)


def scores(run):
    return run.predict(patients(50, seed=1)).score.tolist(), run.threshold


@pytest.mark.slow
def test_results_do_not_depend_on_the_jobs_and_a_killed_one_loses_only_itself():
    options = OPTIONS | {"trainer.callbacks": "tests.run.test_jobs.DieInSecondFold"}
    command = ["fit", "--config=blend", *words(options), "--jobs=2", "--run_name=shared"]
    assert "1 of the run's jobs failed: its process died" in finish(start(*command, DIE="1"), 2)
    kept = {path: path.stat().st_mtime_ns for path in Path("runs/shared").glob("fold-0/checkpoints/best.ckpt")}
    finish(start(*command))
    assert kept and kept == {path: path.stat().st_mtime_ns for path in kept}
    assert scores(Run.load("runs/shared")) == scores(train("blend", options | {"jobs": 1}))


@pytest.mark.slow
def test_a_dask_cluster_takes_the_same_jobs():
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1, "threads_per_worker": 1}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        on_cluster = train("blend", OPTIONS | {"scheduler": cluster.scheduler_address})
        assert list(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= [4]
    here = train("blend", OPTIONS | {"jobs": 1})
    np.testing.assert_allclose(scores(on_cluster)[0], scores(here)[0], atol=1e-6)


def test_without_flock_a_killed_run_leaves_no_marker(monkeypatch):
    monkeypatch.setattr(_folder, "FileLock", filelock.SoftFileLock)
    with pytest.warns(UserWarning, match="cannot be locked"):
        lock = _folder.claim(Path())
    assert not lock.is_locked and not Path(".lock").exists()
