"""Every benchmark runs at a tiny size, and its tables hold what can be worked out without it."""

import io
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks import commands, growth, large_tables, measure, paper_heads, problems, startup, suite, trials
from lightning_tpauc import losses
from lightning_tpauc.losses import make_objective
from tests.support import hub
from tests.support.files import LABELS, abstracts, findings, patients, write_class_folders
from tests.support.program import finish, start
from tests.support.reference import polygon_value, scored

pytestmark = pytest.mark.slow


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
    for module in (commands, growth, startup):
        monkeypatch.setattr(module, "python", forked)
    monkeypatch.setattr(large_tables, "measure", lambda *words: (float(bool(finish(start(*words)))), 1.0))
    return run


@pytest.fixture
def cifar():
    for part in ("train", "test"):
        write_class_folders(Path("cifar", part), {name: 12 if name in "bcd" else 2 for name in "abcdefghij"})
    return "cifar"


@pytest.fixture
def tiny_encoder(monkeypatch):
    monkeypatch.setattr(problems, "ENCODER", hub.image_model())
    monkeypatch.setattr(problems, "SIDE", 16)
    monkeypatch.setattr(problems, "SUBSETS", {"cifar10-lt-1": 2})


@pytest.fixture
def tables():
    random = np.random.default_rng(0)
    for name, label in {"mammography": 1, "winequality-white": 8}.items():
        target = random.random(300) < 0.4
        frame = pd.DataFrame(random.normal(size=(300, 2)) + target[:, None]).assign(label=label * target)
        frame.to_csv(f"{name}.csv", header=False, index=False)
    return "."


@pytest.mark.parametrize(
    ("part", "count"),
    [("losses", 6), ("metrics", 6), ("training", 2), ("accuracy", 2), ("startup", 2), ("growth", 9), ("traffic", 9)]
    + [pytest.param("commands", 6, marks=pytest.mark.draws), ("tables", 1), ("labels", 8), ("models", 7)],
)
def test_each_part_of_the_performance_page(part, count, rows_of, cifar):
    rows = rows_of("benchmarks", "--tiny", f"--only={part}", f"--cifar={cifar}")
    assert len(rows) == count * (part != "growth" or sys.platform == "linux")
    assert all(row[1][0].isdigit() for row in rows)
    for _, ours, peer, ratio in (row for row in rows if len(row) == 4 and "×" in row[3]):
        times = in_seconds(ours), in_seconds(peer.rpartition(": ")[2])
        expected = times[1] / times[0] if ratio.endswith("faster") else times[0] / times[1]
        assert float(ratio.partition("×")[0].replace(",", "")) == pytest.approx(expected, rel=0.05, abs=0.01)
    if part == "commands":
        of_train, of_command = (int(row[2].rstrip("%")) for row in rows[4:6])  # the shares of drawing
        assert 0 < of_train < 100 and of_command > 0
    if part == "traffic":  # 1,000 scores of 4 bytes and their labels of 1 from each rank, and 48 bytes of headers
        sizes = {row[0]: row[1:6] for row in rows}
        assert sizes["square surrogate, a step"] == ["32"] * 5
        assert sizes["the same, gathering every score"] == [f"{5048 * ranks:,}" for ranks in (2, 3, 4, 64, 1024)]


def in_seconds(text):
    number, unit = text.split()
    return float(number) / (1000 if unit == "ms" else 1)


def test_works_are_timed_in_turn_and_by_their_median(monkeypatch):
    clock, order = [0.0], []

    def work(name, costs):
        return lambda: (order.append(name), clock.append(clock[-1] + costs.pop()))

    monkeypatch.setattr(measure.time, "perf_counter", lambda: clock[-1])
    times = measure.in_turn(work("a", [1, 50, 2]), None, work("b", [7, 5, 6]), rounds=3, warm_up=False)
    assert times == [2, None, 6] and order == list("ababab")


def test_another_process_works_when_it_is_asked_to_and_its_failure_is_no_time():
    program = "import os; print('noise'); names = ['b', 'a']; work = lambda: os.mkdir(names.pop())"
    with measure.work_of(program, folder=Path()) as work:
        work()
        assert Path("a").exists() and not Path("b").exists()
        work()
        with pytest.raises(RuntimeError, match="ended before"):
            work()


def test_the_simulation_of_the_intervals(rows_of):
    rows = rows_of("benchmarks.interval_coverage", "--trials=4", "--resamples=40")
    covered = [float(row[-2].rstrip("%")) for row in rows[:18]]
    told_apart = [float(row[-1].rstrip("%")) for row in rows[18:26]]  # of equally good models
    assert len(rows) == 31 and np.mean(covered) > 75 and np.mean(told_apart) < 25


def test_small_batches(rows_of, tables):
    rows = rows_of("benchmarks.small_batches", tables, "--seeds=2")
    without, with_memory, change = np.array([[*row[2:4], row[4].split()[0]] for row in rows], float).T
    assert len(rows) == 4 and without.max() > 10 and change == pytest.approx(with_memory - without, abs=0.11)


def test_the_threshold_of_folds(rows_of):
    patients()[["marker", "site"]].assign(y=(patients().outcome == "yes") * 1).to_parquet("visits.parquet")
    rows = rows_of("benchmarks.folds", "visits.parquet", "--seeds=1", "--folds=2", "--epochs=2")
    rates = np.array([[cell.split(" / ") for cell in row[2:5]] for row in rows], dtype=float)
    assert rates.shape == (2, 3, 2) and (rates[..., 0] > rates[..., 1]).all()


def test_what_more_cores_give(rows_of, monkeypatch):
    monkeypatch.setattr(measure, "python", lambda _, module, *words: finish(start(*words, module=module)))
    findings()[["x", "z", "rash"]].rename(columns={"rash": "y"}).to_parquet("t.parquet")
    rows = rows_of("benchmarks.jobs", "t.parquet", "--cores=2")
    assert [row[0] for row in rows[:3]] == ["0", "1", "2"] and all(int(row[1]) > 0 for row in rows[:3])
    assert all(in_seconds(row[1]) > 0 and "×" in row[3] for row in rows[3:5])


def test_the_objectives_against_bce(rows_of, cifar, tiny_encoder):
    patients()[["marker", "site"]].assign(y=patients().outcome == "yes").to_parquet("visits.parquet")
    Path("regions.csv").write_text("table,linear,mlp\nvisits,0.5,0.4\n")
    arguments = ["--tables=.", f"--cifar={cifar}", "--out=out", "--seeds=1", "--jobs=1"]
    rows = rows_of("benchmarks.objectives", *arguments)
    assert len(rows) == 6 + 2 + 5 and float(rows[0][1]) > 50
    assert float(rows[0][1]) - float(rows[6][1]) == pytest.approx(float(rows[6][2].split()[0]), abs=0.11)
    assert rows_of("benchmarks.objectives", *arguments) == rows


def test_a_stack_of_models_trains_as_each_would_alone(monkeypatch):
    monkeypatch.setenv("BENCHMARKS_TINY", "1")
    signal, target = scored(600, dtype=torch.float32)
    inputs = torch.stack([signal, torch.randn(600), torch.randn(600)], 1)
    problem = trials.Problem(inputs, target == 1, torch.arange(600).chunk(3), 0.5)
    torch.manual_seed(7)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 1))
    optimizer, loss = (
        torch.optim.AdamW(model.parameters(), weight_decay=0.5),
        make_objective("band", **problem.region, warmup_steps=1),
    )
    for step in range(5):
        rows, optimizer.param_groups[0]["lr"] = problem.batch(step, 7, 512), 0.2 * trials._rate_factor(step, 5)
        optimizer.zero_grad()
        loss(model(inputs[rows]), target[rows]).backward()
        optimizer.step()
    stacked = trials.train_dense(problem, 4, [trials.Arm("tpauc", 0.5, 0), trials.Arm("band", 0.2, 0.5)], 7)
    assert stacked[1] == pytest.approx(problem.values(lambda x: model(x).T)[0]) and stacked[0] != stacked[1]


def test_the_stack_of_the_papers_heads_has_the_packages_losses_and_values():
    logits, target = 2 * torch.randn(len(paper_heads.SETTINGS), 40), torch.arange(40) < 12
    stacked, counts = paper_heads.Losses((90, 700), 12, 40)(logits, epoch=10), (90, 700)
    for setting, own, loss in zip(paper_heads.SETTINGS, logits, stacked, strict=True):
        if setting.method in ("poly", "exp") and setting.warmup <= 10:
            poly = setting.method == "poly"
            kind = losses.PolynomialWeighting if poly else losses.ExponentialWeighting
            objective = losses.TPAUCLoss(kind(1 + 1 / setting.strength if poly else setting.strength))
        elif setting.overlap:
            objective = losses.ClassBalancedLoss(counts, overlap=setting.overlap, focusing=setting.focusing)
        elif setting.method == "focal":
            objective = losses.FocalLoss(setting.focusing)
        else:
            objective = make_objective("sqauc" if setting.warmup else setting.method, class_counts=counts)
        assert loss.item() == pytest.approx(objective(own, target).item(), rel=1e-4), setting
    scores = logits[:3] + 3 * target
    expected = [[polygon_value(own, target, round(1 - share, 9), share) for own in scores] for share in (0.3, 0.4, 0.5)]
    assert np.allclose(paper_heads.values_of(scores, target), expected, atol=1e-6)


def test_table_1_and_the_presets_of_encoders(rows_of, cifar, tiny_encoder):
    for part in ("train", "test"):
        write_class_folders(Path("cifar", part), {"c": 20})
    rows = rows_of("benchmarks.table1", cifar, "out", "--seeds", "0", "--subsets", "cifar10-lt-1")
    sqauc, poly = (float(cell.split()[0]) for cell in rows[2][5:7])
    assert len(rows) == 3 + 7 and float(rows[3][3].split()[0]) == pytest.approx(poly - sqauc, abs=0.11)
    for review in ("nudging", "depression"):
        abstracts(260).to_parquet(f"{review}.parquet")
    rows = rows_of("benchmarks.encoders", f"--cifar={cifar}", "--reviews=.", "--seeds", "0")
    ours, peer = (float(row[1]) for row in rows[3:5])
    assert len(rows) == 7 and ours > 30 and ours == pytest.approx(peer, abs=10)


def test_the_simulations_of_thresholds(rows_of):
    rows = rows_of("benchmarks.thresholds", "--trials=2")
    assert len(rows) == 43 and rows[2][4:6] == ["100.0%", "0.0%"]
    assert rows[15][4:] == ["0.0%", "0.0%", "100.0%", "100.0%"]  # one weak subgroup among strong ones


def test_the_simulation_of_the_monitor(rows_of):
    rows = rows_of("benchmarks.monitoring", "--trials=12")
    assert float(rows[3][2].rstrip("%")) < 20 < 60 < float(rows[4][2].rstrip("%"))
    assert 20 < float(rows[-1][1]) < 150 < float(rows[-1][2])


@pytest.mark.parametrize(("module", "models"), [("tables", 4), ("additive", 5)])
def test_the_presets_beside_their_peers(module, models, rows_of):
    table = patients(600)
    table[["marker", "site"]].assign(y=1 * (table.outcome == "yes")).to_parquet("visits.parquet")
    pd.DataFrame({"table": ["visits"], "strong": 0.5, "linear": 0.5}).to_csv("regions.csv", index=False)
    visits, mean, lead, *_ = rows_of(f"benchmarks.{module}", ".", "out", "--seeds", "0")
    values = np.array(visits[2:], float)
    assert visits[2:] == mean[-models:] and (values > 30).all()
    assert float(lead[1].split()[0]) == pytest.approx(values[0] - values[1 if module == "tables" else -1], abs=0.11)


def test_the_suite_is_fetched_checked_and_sampled_down(serve, monkeypatch):
    table = pd.DataFrame({"x0": ["a", "b", "c"], "x1": [1.5, 2.0, 3.0], "y": [0, 1, 1]})
    recipe = suite.Recipe(
        serve("t.csv", b"a, 1.5,'7'\nb, 2,'8'\nc, 3,'9'"), "y >= 8", (0.1, 0.2, 0.3), suite.checksum(table)
    )
    suite.write_suite(Path("suite"), {"t": recipe})
    assert pd.read_parquet("suite/t.parquet").sort_values("x0", ignore_index=True).equals(table)
    assert Path("suite/regions.csv").read_text().split() == ["table,linear,mlp,strong", "t,0.1,0.2,0.3"]
    with pytest.raises(ValueError, match="no longer holds"):
        suite.write_suite(Path("suite"), {"u": recipe._replace(url=serve("t.csv", b"a,1.5,7\nb,2,8\nc,4,9"))})
    assert not Path("suite/u.parquet").exists()

    np.savez(file := io.BytesIO(), X=np.arange(100_000)[:, None], y=np.arange(100_000) % 25 == 0)
    sampled = suite.fetch("large", suite.Recipe(serve("t.npz", file.getvalue()), None, recipe.regions, None))
    assert (len(sampled), sampled.y.sum()) == (40_000, 2000) and (sampled.y == (sampled.x0 % 25 == 0)).all()


def test_one_network_beside_lightgbm_for_each_label(rows_of):
    findings()[["note", *"xyz", *LABELS]].set_axis(["mol_id", "x0", "x1", "x2", *LABELS], axis=1).to_parquet(
        "tox.parquet"
    )
    ours, _, default, _ = rows_of("benchmarks.tox21", "tox.parquet", "out", "--seeds", "0")
    assert float(default[1]) > 40 and float(ours[2].split()[0]) == pytest.approx(
        float(ours[1]) - float(default[1]), abs=0.11
    )


def test_the_simulation_of_whole_runs(rows_of):
    rows = rows_of("benchmarks.certificates", "--runs=1", "--jobs=1")
    assert len(rows) == 14 and rows[-2][-2] == "100.0%"  # one limit can always be certified
