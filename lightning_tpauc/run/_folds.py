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
from lightning_tpauc.module import THRESHOLD_KEY, ensemble_checkpoint, stored_threshold
from lightning_tpauc.reporting import region_text, take_snapshot, write_csv, write_report
from lightning_tpauc.run._build import data_digest
from lightning_tpauc.run._command import RunCLI, read_checkpoint
from lightning_tpauc.run._folder import is_first_process
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._training import Interrupted

OPTIMISM = "Each fold's best epoch and the threshold were chosen on these samples, so the test may show a little less."


def _out_of_fold(run: Run, fold: int | str) -> pd.DataFrame:
    assert run.training is not None
    loader: Any = run.training.data.val_dataloader()
    best = run.training.best.best_model_path if run.training.best else None
    scores = run.training.scores(loader, best or None).astype(np.float64)
    columns = {"id": loader.dataset.ids, "label": loader.dataset.target, "score": scores, "fold": fold}
    groups = {} if loader.dataset.groups is None else {"group": loader.dataset.groups}
    return pd.DataFrame(columns | groups, index=loader.dataset.rows)


def _keep(folder: Path, cli: RunCLI, members: Sequence[Path], scores: pd.DataFrame, result: Evaluation) -> None:
    write_csv(folder / "oof.csv", list(scores), scores.astype(object).itertuples(index=False))
    checkpoint = ensemble_checkpoint([read_checkpoint(path) for path in members])
    data = checkpoint["LongTailDataModule"]
    checkpoint["LongTailDataModule"] = cli.datamodule.state_dict() | {"source": data["source"]}
    checkpoint[THRESHOLD_KEY] = stored_threshold(result)
    AtomicCheckpointIO().save_checkpoint(checkpoint, folder / "checkpoints" / "best.ckpt")
    facts = {"Region": region_text(result.region), "Scores": f"out of fold, from {len(members)} folds. {OPTIMISM}"}
    write_report(folder / "report.html", folder.name, facts, [take_snapshot(result, "val", None, None, True)])


def _hold_to_one_data(folder: Path, digest: str) -> None:
    """Finished folds would score rows that they trained on, were the data split anew."""
    path = folder / "data-digest.txt"
    if any(folder.glob("fold-*/checkpoints/*.ckpt")) and path.is_file() and path.read_bytes() != digest.encode():
        raise ValueError(f"The data has changed since the folds in {folder} were trained. Choose another --run_name.")
    write_text(path, digest)


def train_folds(cli: RunCLI, cleanup: ExitStack, train: Callable[..., Run]) -> Run:
    """Train each fold through ``train``, in a folder of its own within the run's."""
    folds, folder = cli.folds, cli.open_folder(cleanup)
    if is_first_process():
        _hold_to_one_data(folder, data_digest(cli.datamodule))
    members, parts = [], []
    for fold, name in enumerate(cli.datamodule.fold_names(folds)):
        own = [f"--data.fold=[{fold}, {folds}]", f"--run_name=fold-{fold}", f"--trainer.default_root_dir={folder}"]
        shared = ["--folds=null", "--then_test=false", f"--wandb.group={cli.config.wandb.group or folder.name}"]
        try:
            run = train(overrides=[*cli.arguments, *own, *shared])
        except Interrupted as stop:
            raise Interrupted(stop.code, folder) from None
        assert run.training is not None and run.folder is not None
        strategy, folder = run.training.trainer.strategy, run.folder.parent  # which only rank 0 knew until now
        members.append(run.checkpoint)
        parts.append(_out_of_fold(run, name))
    scores, region = pd.concat(parts).sort_index(), cli.model.tpauc_state.region
    result = evaluate(scores.score, scores.label, groups=scores.get("group"), **vars(region))
    if strategy.is_global_zero:
        cli.saved_config.replace_pending()
        _keep(folder, cli, members, scores, result)
    strategy.barrier()
    ensemble = Run(folder)
    ensemble.evaluations["oof"] = result
    return ensemble
