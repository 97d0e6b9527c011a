"""``compare``: making the runs that are missing, and writing and logging the results."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lightning_tpauc._files import check_writable
from lightning_tpauc._outputs import check_output, take_over, timestamped, write_output
from lightning_tpauc._terminal import hide_noise
from lightning_tpauc.callbacks._outputs import never_fatal
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.experiments._options import Request, read_subsets
from lightning_tpauc.experiments._references import fit_references, reference_folder
from lightning_tpauc.experiments._report import comparison_figure, markdown
from lightning_tpauc.experiments._results import COLUMNS, LABEL_COLUMNS, Standings
from lightning_tpauc.experiments._runs import RunFolder, Trial
from lightning_tpauc.experiments._study import Outcomes, Study
from lightning_tpauc.experiments._train import carry_out
from lightning_tpauc.models._fitted import NETWORK
from lightning_tpauc.reporting._figures import save_figure
from lightning_tpauc.reporting._text import write_csv
from lightning_tpauc.run._arguments import Arguments, Config, Overrides, config_text
from lightning_tpauc.run._folder import claim, make_folder
from lightning_tpauc.run._jobs import Executor, jobs_that_fit
from lightning_tpauc.run._spec import WandbOptions
from lightning_tpauc.run._wandb import start_wandb

_RESULTS = ("results.csv", "results-labels.csv", "results.md", "results.png")


def _signed(run: Trial, value: float) -> dict[str, float]:
    """A record of many labels does not keep the mean of their signed values."""
    if run.labelling:
        return {}
    return {"val_tpauc_signed": value}


class WandbGroup:
    """Logs each full run when it ends, for the first region. Folds would only be clutter."""

    def __init__(self, options: WandbOptions, folder: Path, studies: Sequence[Study], runs: RunFolder) -> None:
        self._options = replace(options, group=options.group or folder.name)
        self._folder, self._runs = folder, runs
        self._labels = {
            study.full_run(seed, candidate.name, setting).key: (study.name, candidate.name, f"seed-{seed}")
            for study in (studies if options.project else ())
            for seed in study.seeds
            for candidate in study.candidates
            for setting in range(study.trials)
        }

    def log(self, run: Trial) -> None:
        """Send a finished run's validation curve and its test value."""
        if run.key not in self._labels or not (record := self._runs.record(run)):
            return
        subset, objective, _ = labels = self._labels[run.key]
        if logger := start_wandb(self._options, self._folder, "compare", "-".join(filter(None, labels))):
            config = {"objective": objective, "seed": run.data["seed"], "subset": subset}
            logger.log_hyperparams(run.model | config | record["described"])
            for row in record["history"]:
                value = row["values"][0]
                values = {"epoch": row["epoch"], "val_tpauc": max(value, 0)} | _signed(run, value)
                logger.log_metrics(values, step=row.get("step"))
            with never_fatal("log to wandb"):
                summary = {f"{stage}_tpauc": max(record[stage][0], 0) for stage in ("val", "test")}
                logger.experiment.summary.update(summary | _signed(run, record["val"][0]))
                self._options.offline |= logger.experiment.offline  # so that the reason is given only once
            logger.close(0, advise=False)

    def has_offline_runs(self) -> bool:
        """Say whether runs stayed on this machine."""
        return bool(self._options.project) and any((self._folder / "wandb").glob("offline-run-*"))


class Compared(NamedTuple):
    """What a comparison has written.

    Attributes:
        table: What results.csv holds.
        text: What results.md holds.
        winners: The config of each data set's winner.
        failures: How many runs failed.
    """

    folder: Path
    table: pd.DataFrame
    text: str
    winners: list[Path]
    failures: int
    has_offline_runs: bool


def requests_of(config: Config | Sequence[Config], overrides: Overrides) -> list[Request]:
    """Parse the config of each data set."""
    arguments = Arguments.of(config, overrides)
    return [Request.of(arguments, subset) for subset in read_subsets(arguments)]


def _winner_file(request: Request) -> str:
    if not request.name:
        return "winner.yaml"
    return f"winner-{request.name}.yaml"


def _open_folder(requests: Sequence[Request]) -> Path:
    out = requests[0].options["out"]
    if out is None:
        return make_folder(requests[0].spec.root, timestamped("compare"), reuse=False)
    folder = Path(out).expanduser().absolute()
    is_a_comparison = any((folder / "runs").glob("*.json"))
    for name in (*_RESULTS, *map(_winner_file, requests)):
        if is_a_comparison:
            take_over(folder / name, "compare")
        check_output(folder / name, "compare")
    check_writable(folder / "runs" / "any")
    return folder


def _write_winner(request: Request, standings: Standings, folder: Path) -> Path | None:
    if (winner := standings.winner()) is None:
        return None
    candidate, setting = winner
    settings = request.spec.settings() | {"model": candidate.models[setting], "members": [NETWORK]}
    if request.spec.model.options["backbone"] != "tabular" or not settings["folds"]:  # whose preset is an ensemble
        del settings["folds"]
    path = folder / _winner_file(request)
    write_output(path, config_text(settings), "compare")
    return path


def _make_runs(studies: Sequence[Study], outcomes: Outcomes, executor: Executor, group: WandbGroup) -> None:
    """First tune, and then train what each seed has chosen."""
    while True:
        left = [study.remaining(seed, outcomes) for study in studies for seed in study.seeds]
        runs = list({run.key: run for runs, _ in left for run in runs}.values())
        if not runs:
            return
        jobs = [partial(carry_out, run, RunFolder(outcomes.folder.path)) for run in runs]
        for place, error in executor.results(jobs, sum(later for _, later in left)):
            run = runs[place]
            if error is None and outcomes.folder.record(run) is None:
                error = OSError(f"its result is not in {outcomes.folder.path}, which every worker must share")
            if error is None:
                group.log(run)
            else:
                outcomes.errors[run.key] = " ".join(f"{type(error).__name__}: {error}".split())
                executor.warn_once(f"A run failed, and the others go on: {printable(outcomes.errors[run.key])}")


def run_comparison(requests: Sequence[Request]) -> Compared:
    """Make the runs that are missing, and then write the results."""
    first, studies = requests[0], [request.study() for request in requests]
    published, folder = first.published, _open_folder(requests)
    outcomes = Outcomes(RunFolder(folder / "runs"))
    studies = [study.as_begun(outcomes.folder) for study in studies]
    group = WandbGroup(first.spec.wandb, folder, studies, outcomes.folder)
    references = reference_folder(outcomes.folder)
    spec, gpus = first.spec, first.gpus()
    with Executor(spec.jobs or jobs_that_fit(gpus), gpus, spec.scheduler, spec.shows_progress) as executor:
        executor.callback(claim(folder).release)
        _make_runs(studies, outcomes, executor, group)
    for study in studies:
        with never_fatal("fit the references"):
            fit_references(study, references)

    by_study = [[Standings(study, region, outcomes) for region in range(len(study.regions))] for study in studies]
    everything = [standings for regions in by_study for standings in regions]
    if outcomes.errors and not any(
        standings.test_values(c.name) for standings in everything for c in standings.study.candidates
    ):
        raise ValueError(f"Every objective failed. The first error was {next(iter(outcomes.errors.values()))}")
    rows = [row for standings in everything for row in standings.rows()]
    rows += [row for standings in everything for row in standings.reference_rows()]
    write_csv(folder / "results.csv", COLUMNS, rows, "compare")
    if label_rows := [row for standings in everything for row in standings.label_rows]:
        write_csv(folder / "results-labels.csv", LABEL_COLUMNS, label_rows, "compare")
    text = markdown(everything, published, first.options["against"])
    write_output(folder / "results.md", text, "compare")
    save_figure(comparison_figure(everything), folder / "results.png", "compare")
    winners = [_write_winner(request, regions[0], folder) for request, regions in zip(requests, by_study, strict=True)]
    table = pd.DataFrame([[None if cell == "" else cell for cell in row] for row in rows], columns=list(COLUMNS))
    return Compared(folder, table, text, list(filter(None, winners)), len(outcomes.errors), group.has_offline_runs())


def compare(config: Config | Sequence[Config] = (), overrides: Overrides = ()) -> pd.DataFrame:
    """Train with several objectives and seeds as ``lightning-tpauc compare`` does, and return the table of results.

    The table has the content of results.csv. Its ``attrs`` hold the ``folder`` of the results, and their ``summary`` in
    Markdown.

    Args:
        config: A preset, a YAML file, a dict or a list of these, as in ``train``.
        overrides: Options that override the config, as in ``train``. They may include the options of the ``compare``
            command. Without ``out``, the results go into a new folder in runs/.

    Examples:
        >>> options = {"objectives": ["band"], "seeds": 1, "search": {}, "folds": 1, "jobs": 1, "trainer.max_epochs": 2}
        >>> compare("digits", options).objective.tolist()
        ['bce', 'band']
    """
    with warnings.catch_warnings():
        hide_noise()
        found = run_comparison(requests_of(config, overrides))
    if found.failures:
        warnings.warn(f"Runs that failed: {found.failures}. See the column `error`.", stacklevel=2)
    found.table.attrs.update(folder=str(found.folder), summary=found.text)
    return found.table
