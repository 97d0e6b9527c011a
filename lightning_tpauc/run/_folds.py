"""Cross-validation: a run for each fold, their out-of-fold scores, and the ensemble as one checkpoint."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_tpauc._files import write_text
from lightning_tpauc.callbacks import AtomicCheckpointIO
from lightning_tpauc.evaluation import Evaluation, evaluate
from lightning_tpauc.module import ensemble_checkpoint, guarantee_of, threshold_entries
from lightning_tpauc.reporting import take_snapshot, write_csv, write_report
from lightning_tpauc.run._build import data_digest
from lightning_tpauc.run._command import RunCLI, read_checkpoint
from lightning_tpauc.run._folder import is_first_process
from lightning_tpauc.run._parser import evaluation_options
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._training import Interrupted

OPTIMISM = "Each fold's best epoch and the threshold were chosen on these samples, so the test may show a little less."


def _out_of_fold(run: Run, fold: int | str, by: str | int | None) -> pd.DataFrame:
    assert run.training is not None
    loader: Any = run.training.data.val_dataloader()
    best = run.training.best.best_model_path if run.training.best else None
    scores = run.training.scores(loader, best or None).astype(np.float64)
    groups = loader.dataset.names()
    columns = {"id": groups.pop("id"), "label": loader.dataset.target, "score": scores, "fold": fold}
    subgroups = {} if by is None else {"subgroup": loader.dataset.source.subgroups(by)[loader.dataset.rows]}
    return pd.DataFrame(columns | groups | subgroups, index=loader.dataset.rows)


def _keep(folder: Path, cli: RunCLI, members: Sequence[Path], scores: pd.DataFrame, entries: dict[str, Any]) -> None:
    write_csv(folder / "oof.csv", list(scores), scores.astype(object).itertuples(index=False))
    checkpoint = ensemble_checkpoint([read_checkpoint(path) for path in members])
    data = checkpoint["LongTailDataModule"]
    checkpoint["LongTailDataModule"] = cli.datamodule.state_dict() | {"source": data["source"]}
    AtomicCheckpointIO().save_checkpoint(checkpoint | entries, folder / "checkpoints" / "best.ckpt")


def _report(folder: Path, folds: int, result: Evaluation) -> None:
    facts, snapshot = (
        {"Scores": f"out of fold, from {folds} folds. {OPTIMISM}"},
        take_snapshot(result, "val", None, None, True),
    )
    write_report(folder / "report.html", folder.name, facts, {"Out of fold": result}, snapshots=[snapshot])


def _hold_to_one_data(folder: Path, digest: str) -> None:
    """Finished folds would score rows that they trained on, were the data split anew."""
    path = folder / "data-digest.txt"
    if any(folder.glob("fold-*/checkpoints/*.ckpt")) and path.is_file() and path.read_bytes() != digest.encode():
        raise ValueError(f"The data has changed since the folds in {folder} were trained. Choose another --run_name.")
    write_text(path, digest)


def train_folds(cli: RunCLI, cleanup: ExitStack, fit: Callable[[RunCLI], Run]) -> Run:
    """Train each fold as any run, in a folder of its own within the run's."""
    folds, folder = cli.folds, cli.open_folder(cleanup)
    if is_first_process():
        _hold_to_one_data(folder, data_digest(cli.datamodule))
    members, parts, options = [], [], evaluation_options(cli.config)
    for fold, name in enumerate(cli.datamodule.fold_names(folds)):
        own = [f"--data.fold=[{fold}, {folds}]", f"--run_name=fold-{fold}", f"--trainer.default_root_dir={folder}"]
        shared = ["--folds=null", "--then_test=false", f"--wandb.group={cli.config.wandb.group or folder.name}"]
        try:
            run = fit(RunCLI("fit", [*cli.arguments, *own, *shared], data=cli.datamodule.for_fold(fold, folds)))
        except Interrupted as stop:
            raise Interrupted(stop.code, folder) from None
        assert run.training is not None and run.folder is not None
        strategy, folder = run.training.trainer.strategy, run.folder.parent  # which only rank 0 knew until now
        members.append(run.checkpoint)
        parts.append(_out_of_fold(run, name, options.by))
    scores, region = pd.concat(parts).sort_index(), cli.model.tpauc_state.region
    groups = cli.datamodule.plan().catalog.groups
    names = {"groups": None if groups is None else groups[scores.index], "by": scores.get("subgroup")}
    result = evaluate(scores.score, scores.label, **names | vars(region) | options.for_evaluate())
    result = result.of_samples("the out-of-fold samples", chose_model=True)
    entries = threshold_entries(result, options.deploy)
    result = result.deploying(guarantee_of(entries))
    if strategy.is_global_zero:
        cli.saved_config.replace_pending()
        _keep(folder, cli, members, scores, entries)
        _report(folder, folds, result)
    strategy.barrier()
    ensemble = Run(folder)
    ensemble.evaluations["oof"] = result
    return ensemble
