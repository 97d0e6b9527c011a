"""Each objective against BCE with an equal search. Prints the first tables of docs/explanation/results.md.

    python -m benchmarks.objectives --tables SUITE --cifar DIR --out OUT

SUITE holds NAME.parquet for each table, with the label 0 or 1 in the column y, and regions.csv, which gives each
table's α = β in the columns table, linear and mlp. OUT keeps each result, so the same command resumes.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from benchmarks import problems
from benchmarks.measure import print_table, with_interval
from benchmarks.trials import OBJECTIVES, Arm, Problem, fit_whole, train_convolutional, train_dense
from lightning_tpauc._files import write_text


class Model(NamedTuple):
    """A model's title, its hidden units, what is searched, and for tables its column of regions.csv."""

    title: str
    units: int
    rates: tuple[float, ...]
    regions: str | None = None
    decays: tuple[float, ...] = (0.0,)
    most_seeds: int = 10


MODELS = {
    "linear": Model("linear", 0, (0.03, 0.1, 0.3, 1.0), "linear", (0.0, 0.1), 5),
    "features": Model("linear head on frozen features", 0, (0.0003, 0.001, 0.003), None, (0.0, 3.0, 30.0), 5),
    "mlp4": Model("MLP of 4 units", 4, (0.01, 0.03, 0.1), "linear"),
    "mlp32": Model("MLP of 32 units", 32, (0.003, 0.01, 0.03), "mlp"),
    "convolutional": Model("small convolutional network", 0, (0.01,), most_seeds=3),
}
WHOLE = {"fitted whole": False, "fitted whole, band": True}


class Task(NamedTuple):
    model: str
    data: str
    seed: int

    def path(self, out: Path) -> Path:
        return out / f"{self.model}-{self.data}-{self.seed}.csv"


def _problem(task: Task, options: argparse.Namespace) -> Problem:
    if kind := MODELS[task.model].regions:
        return problems.table(options.tables, task.data, kind, task.seed)
    if task.model == "features":
        return problems.features(options.cifar, task.data, task.seed)
    return problems.images(options.cifar, task.data, task.seed)


def carry_out(task: Task, options: argparse.Namespace) -> None:
    """Write each objective's test value at the settings that validation chose, and on tables at ten times the rate."""
    torch.set_num_threads(1)
    problem, model = _problem(task, options), MODELS[task.model]
    arms = [Arm(name, rate, decay) for name in OBJECTIVES for rate in model.rates for decay in model.decays]
    if task.model == "convolutional":
        values = train_convolutional(problem, model.rates[0], task.seed)
    else:
        values = train_dense(problem, model.units, arms, task.seed)
    runs = pd.DataFrame([[*arm, *pair] for arm, pair in zip(arms, values, strict=True)])
    runs.columns = ["objective", "rate", "decay", "val", "test"]
    chosen = runs.loc[runs.groupby("objective", sort=False).val.idxmax()]
    if task.model == "linear":
        faster = list(map(Arm, chosen.objective, 10 * chosen.rate, chosen.decay))
        chosen["test_at_ten_times"] = [test for _, test in train_dense(problem, 0, faster, task.seed)]
    if task.model in ("linear", "features"):
        members = [fit_whole(problem, with_band) for with_band in WHOLE.values()]
        values = problem.values(lambda inputs: torch.cat([member(inputs) for member in members], 1).T)
        chosen = pd.concat([chosen, pd.DataFrame(values, columns=["val", "test"]).assign(objective=list(WHOLE))])
    write_text(task.path(options.out), chosen.assign(**task._asdict()).to_csv(index=False))


def _row(title: str, values: pd.DataFrame, unit: list[str]) -> list[str]:
    """BCE's value, and each other objective's change from it. The interval is over the means of each ``unit``."""
    means = values.groupby(unit).mean()
    return [title, f"{means.bce.mean():.1f}", *(with_interval(means[name] - means.bce) for name in OBJECTIVES[1:])]


def report(results: pd.DataFrame) -> None:
    def by_objective(model: str, column: str = "test") -> pd.DataFrame:
        return results[results.model == model].pivot(index=["data", "seed"], columns="objective", values=column)

    models = list(results.model.unique())
    units = {model: ["data", "seed"] if model == "convolutional" else ["seed"] for model in models}
    rows = [_row(MODELS[model].title, by_objective(model), units[model]) for model in models]
    if "linear" in models:
        lost = (by_objective("linear", "test_at_ten_times") - by_objective("linear")).groupby("seed").mean()
        rows.append(
            ["linear: change at ten times the chosen rate", *(with_interval(lost[name]) for name in OBJECTIVES)]
        )
    print_table("Against BCE", ["model", *OBJECTIVES], rows)
    others, rows = [*OBJECTIVES, list(WHOLE)[1]], []
    for model in (name for name in models if name in ("linear", "features")):
        means = by_objective(model).groupby("seed").mean()
        changes = means[others].sub(means["fitted whole"], axis=0)
        rows.append([MODELS[model].title, f"{means['fitted whole'].mean():.1f}", *changes.apply(with_interval)])
    print_table("Against the linear model that is fitted whole", ["model", "fitted whole", *others], rows)
    for model in models:
        rows = [_row(str(name), values, ["seed"]) for name, values in by_objective(model).groupby("data")]
        print_table(MODELS[model].title, ["data", *OBJECTIVES], rows)


def _tasks(options: argparse.Namespace) -> list[Task]:
    seeds, tasks = range(options.first_seed, options.first_seed + options.seeds), []
    for name in options.models:
        if options.tables if MODELS[name].regions else options.cifar:
            sets = problems.regions(options.tables).index if MODELS[name].regions else problems.SUBSETS
            tasks += [Task(name, data, seed) for seed in seeds[: MODELS[name].most_seeds] for data in sets]
    return tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", type=Path, metavar="SUITE")
    parser.add_argument("--cifar", type=Path, metavar="DIR", help="the features need a download of DINOv2-small")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--first_seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    options = parser.parse_args()
    if not (tasks := _tasks(options)):
        parser.error("give --tables, --cifar or both")
    missing = [task for task in tasks if not task.path(options.out).is_file()]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        list((pool.map if options.jobs > 1 else map)(partial(carry_out, options=options), missing))
    report(pd.concat([pd.read_csv(task.path(options.out)) for task in tasks], ignore_index=True))


if __name__ == "__main__":
    main()
