"""``lightning-tpauc compare``."""

import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from lightning_tpauc._files import check_writable, write_text
from lightning_tpauc._noise import hide_noise
from lightning_tpauc._shell import PROGRAM, shell_command, shown
from lightning_tpauc.callbacks import never_fatal
from lightning_tpauc.cli._compare_options import CompareCLI, read_subsets
from lightning_tpauc.cli._compare_wandb import WandbGroup
from lightning_tpauc.experiments import (
    COLUMNS,
    Outcomes,
    RunFolder,
    Scheduler,
    Standings,
    comparison_figure,
    fit_references,
    make_workers,
    markdown,
    reference_folder,
)
from lightning_tpauc.reporting import save_figure, write_csv


def _open_folder(out: str) -> Path:
    folder = Path(out).expanduser().absolute()
    is_a_comparison = any((folder / "runs").glob("*.json"))
    if not is_a_comparison and any(any(folder.glob(name)) for name in ("results.*", "winner*.yaml")):
        raise ValueError(f"{out} holds results that `compare` would overwrite. Choose another --out.")
    check_writable(folder / "results.csv")
    check_writable(folder / "runs" / "locks" / "lock")
    return folder


@contextmanager
def _resumable() -> Iterator[None]:
    """End an interruption with advice and a status that says so, where Lightning would exit with 0."""
    received = [signal.SIGINT]

    def terminate(*_: object) -> None:
        received.append(signal.SIGTERM)
        raise SystemExit

    in_main_thread = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, terminate) if in_main_thread else None
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        received += [signal.SIGTERM] * (getattr(stop, "code", None) == 128 + signal.SIGTERM)  # which a run has handled
        print("\nInterrupted. The same command resumes the comparison.", file=sys.stderr)
        raise SystemExit(128 + received[-1]) from None
    finally:
        if in_main_thread:
            signal.signal(signal.SIGTERM, before)


def _write_winner(cli: CompareCLI, standings: Standings, folder: Path) -> None:
    if winner := standings.winner():
        path = folder / ("-".join(filter(None, ["winner", standings.study.name])) + ".yaml")
        config = cli.fit_config | {"model": winner[0].models[winner[1]]}
        config |= (
            {"folds": cli.config.folds} if cli.config.folds and cli.model.embeds_inputs else {}
        )  # as `tabular` has
        write_text(path, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        print(f"Train the winner with:\n  {shell_command([PROGRAM, 'fit', '--config', shown(path)])}")


def run(command: str, arguments: Sequence[str]) -> None:
    """Make the runs that are missing, and then write the results."""
    hide_noise()
    subsets = read_subsets(arguments)
    clis = [CompareCLI(command, ["--config", subset, *arguments] if subset else arguments) for subset in subsets]
    studies = [cli.study(Path(subset).name.removesuffix(".yaml")) for cli, subset in zip(clis, subsets, strict=True)]
    config = clis[0].config
    folder = _open_folder(config.out)
    outcomes = Outcomes(RunFolder(folder / "runs"))
    group = WandbGroup(clis[0].config_init.wandb, folder, studies, outcomes.folder)
    workers = make_workers(config.jobs, clis[0].gpus())
    references = reference_folder(outcomes.folder)
    # Programs may count on the rows of a results.csv that was written without references.
    if not any(outcomes.folder.path.glob("*.json")):
        write_text(references.path / "listed", "results.csv has rows for the references.\n")
    with _resumable():
        Scheduler(studies, outcomes, workers, group.log).run(config.trainer.enable_progress_bar is not False)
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
    if (references.path / "listed").is_file():
        rows += [row for standings in everything for row in standings.reference_rows()]
    write_csv(folder / "results.csv", COLUMNS, rows)
    write_text(folder / "results.md", text := markdown(everything, clis[0].config_init.published, config.against))
    save_figure(comparison_figure(everything), folder / "results.png")
    print(f"\n{text}\nresults.csv, results.md and results.png are in {shown(folder)}.")
    if outcomes.errors:
        print(
            f"Runs that failed: {len(outcomes.errors)}. See `error` in results.csv; the same command tries them again."
        )
    group.advise()
    for cli, regions in zip(clis, by_study, strict=True):
        _write_winner(cli, regions[0], folder)
