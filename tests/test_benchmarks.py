"""Every benchmark runs at a tiny size, and fills its tables."""

import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import growth, startup
from tests.support.files import write_class_folders
from tests.support.program import ON_CPU, finish, start


@pytest.fixture
def rows_of(monkeypatch, capsys):
    """Run a module, and return the cells of the tables that it prints, without their headers."""

    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        runpy.run_module(module, run_name="__main__")
        lines = [*capsys.readouterr().out.splitlines(), ""]
        rows = [line for line, after in zip(lines, lines[1:], strict=False) if "|--" not in line + after]
        return [row.strip("| ").split(" | ") for row in rows if row.startswith("|")]

    def forked(option, name, *arguments):  # a new interpreter for each would take a minute
        return "" if option == "-c" else finish(start(*arguments, module=name))

    os.environ["BENCHMARKS_TINY"] = "1"
    for module in (growth, startup):
        monkeypatch.setattr(module, "python", forked)
    return run


@pytest.fixture
def cifar():
    for part in ("train", "test"):
        write_class_folders(Path("cifar", part), {name: 20 if name == "c" else 3 for name in "abcdefghij"})
    return "cifar"


@pytest.fixture
def tables():
    random = np.random.default_rng(0)
    for name, label in {"mammography": 1, "winequality-white": 8, "abalone": 15, "german": 2}.items():
        target = random.random(300) < 0.4
        frame = pd.DataFrame(random.normal(size=(300, 2)) + target[:, None]).assign(label=label * target)
        frame.to_csv(f"{name}.csv", header=False, index=False)
    return "."


@pytest.mark.parametrize(
    ("part", "count"),
    [("losses", 5), ("metrics", 4), ("training", 2), ("accuracy", 2), ("startup", 2), ("growth", 9), ("traffic", 5)],
)
def test_each_part_of_the_performance_page(part, count, rows_of, cifar):
    rows = rows_of("benchmarks", "--tiny", f"--only={part}", f"--cifar={cifar}")
    assert len(rows) == count * (part != "growth" or sys.platform == "linux")
    assert all(row[1][0].isdigit() for row in rows)


def test_the_simulation_of_the_intervals(rows_of):
    rows = rows_of("benchmarks.interval_coverage", "--trials=1", "--resamples=40")
    assert len(rows) == 25 and all(row[-1] in ("0.0%", "100.0%") for row in rows)


def test_small_batches(rows_of, tables):
    assert ["±" in row[-1] for row in rows_of("benchmarks.small_batches", tables, "--seeds=2")] == [True] * 4


def test_the_objectives_against_bce(rows_of, tables):
    brief = ["--seeds=1", "--search={}", "--folds=1", "--jobs=1", "--trainer.max_epochs=1", "--objectives=[tpauc]"]
    rows = rows_of("benchmarks.objectives", "linear", tables, "--out=out", *ON_CPU, *brief)
    assert [row[0] for row in rows[-5:]] == ["mammography", "winequality-white", "abalone", "german", "mean"]


def test_a_head_on_frozen_features(rows_of, cifar, monkeypatch):
    import timm

    untrained = timm.create_model("test_resnet", num_classes=0)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: untrained)
    brief = ["--seeds=1", "--trials=1", "--folds=1", "--jobs=1", "--trainer.max_epochs=1", "--objectives=[tpauc]"]
    rows = rows_of("benchmarks.objectives", "features", cifar, "--out=out", "--data.imbalance=none", *ON_CPU, *brief)
    assert rows[-1][0] == "cifar10-lt-1"
