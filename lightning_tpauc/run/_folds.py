"""Cross-validation: each member on each fold, their out-of-fold scores, and all of them as one checkpoint."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from lightning.pytorch.strategies import SingleDeviceStrategy, Strategy
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc.callbacks import AtomicCheckpointIO, UndrawnReport
from lightning_tpauc.data import Inputs, LongTailDataModule
from lightning_tpauc.evaluation import deployed_on
from lightning_tpauc.models import NETWORK
from lightning_tpauc.module import (
    Evaluator,
    PredictorRecord,
    blend_checkpoint,
    calibrations_of,
    checkpoint_without_weights,
    ensemble_checkpoint,
    guarantees_of,
    name_labels,
    threshold_entries,
)
from lightning_tpauc.reporting import Snapshot, take_snapshot, write_report
from lightning_tpauc.run._building import check_data, regions_on
from lightning_tpauc.run._checkpoints import read_checkpoint
from lightning_tpauc.run._folder import Place, is_first_process, place_of
from lightning_tpauc.run._guards import hold_to_one_config, hold_to_one_data
from lightning_tpauc.run._held_out import HeldOut
from lightning_tpauc.run._members import blended, check_members, fit_whole_members, members_table
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._score_tables import write_columns
from lightning_tpauc.run._single import open_run
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._training import Interrupted, Training, loggers_of
from lightning_tpauc.serving import has_points, record_of

OPTIMISM = "These samples also tuned the model and chose the threshold, so the test may show a little less."


def count_folds(spec: RunSpec, data: Any, model: Any) -> int:
    """Return the folds that ``fit`` is to train, once they are known to be possible, or 0 for a single network.

    A blend without folds has one, which leaves out the validation split.
    """
    has_column = getattr(getattr(data, "source", None), "fold", None) is not None
    has_folds = has_column or spec.folds not in (None, 1)
    if spec.output != "run" or not (has_folds or spec.is_blend):
        return 0
    if not isinstance(data, LongTailDataModule):
        raise ValueError(
            f"Folds need data that can be split anew, and {type(data).__name__} has fixed splits of its own. Give its "
            "Dataset as `data=`, or use `LongTailDataModule`; or set `folds` to 1, with the network as the only member."
        )
    if data.fold is not None:
        return 0
    if spec.start or spec.trainer.options["enable_checkpointing"] is False:
        raise ValueError(
            "Folds keep a checkpoint each, so they take neither --ckpt_path nor `enable_checkpointing: false`. "
            "To resume them, give the same --run_name again."
        )
    if spec.is_blend:
        check_members(spec, model, data)
    data.prepare_data()
    if not has_folds:
        data.check_splits(regions_on(data, model), "validate")
        return 1
    folds = None if has_column and not spec.asks_for_folds else spec.folds
    return data.checked_folds(folds, regions_on(data, model), each_alone=NETWORK in spec.members)


def _fold_spec(spec: RunSpec, data: LongTailDataModule, folder: Path, fold: int) -> RunSpec:
    return replace(
        spec,
        trainer=spec.trainer.with_options(default_root_dir=str(folder)),
        data=replace(spec.data.with_options(fold=data.fold and list(data.fold)), built=data),
        wandb=replace(spec.wandb, group=spec.wandb.group or folder.name),
        folds=None,
        members=(NETWORK,),
        run_name=f"fold-{fold}",
        then_test=False,
        output="fold",
        draws=False,
    )


class _Networks(NamedTuple):
    """The folds' networks, their held-out scores, their ``strategy``, and the ``folder`` that all ranks now know."""

    checkpoints: list[Path]
    scores: dict[str, np.ndarray]
    strategy: Strategy
    folder: Path


def _train_networks(
    spec: RunSpec, of_folds: Sequence[LongTailDataModule], folder: Path, train: Callable[[RunSpec], Run]
) -> _Networks:
    if NETWORK not in spec.members:
        return _Networks([], {}, SingleDeviceStrategy(), folder)
    checkpoints, rows, scores = [], [], []
    for fold, data in enumerate(of_folds):
        try:
            run = train(_fold_spec(spec, data, folder, fold))
        except Interrupted as stop:
            raise Interrupted(stop.code, folder) from None
        assert run.training is not None
        strategy, folder = run.training.trainer.strategy, run.training.folder.parent
        checkpoints.append(run.checkpoint)
        rows.append(data.plan().splits["val"])
        scores.append(run.training.scores(run.predictor.scorer, data.val_dataloader()).reshape(len(rows[-1]), -1))
    held_out = np.concatenate(scores)[np.concatenate(rows).argsort()].astype(np.float64)
    return _Networks(checkpoints, {NETWORK: held_out}, strategy, folder)


def _ensemble(
    spec: RunSpec, model: Any, data: LongTailDataModule, of_folds: Sequence[LongTailDataModule], networks: _Networks
) -> dict[str, Any]:
    """Return the checkpoint of the folds' networks, with all that it says of the run, also if there are none."""
    key = type(data).__qualname__
    if networks.checkpoints:
        checkpoint = ensemble_checkpoint([read_checkpoint(path) for path in networks.checkpoints])
        checkpoint[key] = data.state_dict() | {"source": checkpoint[key]["source"]}
        record = replace(record_of(checkpoint), evaluation=spec.evaluation)
    else:
        name_labels(model, data.labels)
        checkpoint = checkpoint_without_weights(model, of_folds[0], len(of_folds)) | {key: data.state_dict()}
        record = PredictorRecord.of_data(data, Inputs(), model.tpauc_state.regions, spec.evaluation)
    record.write_into(checkpoint)
    return checkpoint


def _test(spec: RunSpec, run: Run, data: LongTailDataModule, folder: Path, cleanup: ExitStack) -> Snapshot | None:
    watchers = [Evaluator(options=spec.evaluation), report := UndrawnReport(hardest=spec.hardest)]
    loggers = loggers_of(spec, folder, "test", cleanup)
    if NETWORK not in spec.members:  # so no other process has been started
        devices = spec.trainer.options["devices"]
        alone = {"devices": devices[:1] if isinstance(devices, list) else 1, "strategy": "auto", "num_nodes": 1}
        spec = replace(spec, trainer=spec.trainer.with_options(**alone))
    Training(spec, run.model, data, Place(folder, None), watchers, loggers).evaluate("test", str(run.checkpoint))
    return report.snapshot("test")


def _report(run: Run, folder: Path, folds: int, test: Snapshot | None) -> None:
    out_of_fold = run.evaluations["oof"]
    answers, snapshots = {"Out of fold": out_of_fold}, [take_snapshot(out_of_fold, "val", None, None, True)]
    if test is not None:
        answers, snapshots = {"Test": test.whole} | answers, [test, *snapshots]
    origin = f"out of fold, from {folds} folds" if folds > 1 else "of the validation split"
    points = run.points() if has_points(run.predictor) else None
    if points is not None:
        write_columns(folder / "points.csv", dict(points.items()), "fit")
    parts: dict[str, Any] = {"snapshots": snapshots, "members": members_table(run.predictor.blend), "points": points}
    write_report(
        folder / "report.html", folder.name, {"Scores": f"{origin}. {OPTIMISM}"}, answers, writer="fit", **parts
    )


def _open(spec: RunSpec, data: LongTailDataModule, model: Any, folds: int, cleanup: ExitStack) -> Path:
    """Check all that can be checked, and return the run's folder."""
    if is_first_process():
        check_data(spec, data, model, ["test"] if spec.then_test else [])
    elif NETWORK not in spec.members:
        raise ValueError("Without `network` among the `members`, a run is one process. Start it without a launcher.")
    folder = place_of(spec, "fit").folder
    saved = open_run(spec, folder, cleanup)
    if is_first_process():
        hold_to_one_config(folder, spec)
        hold_to_one_data(folder, data)
        saved.replace_pending()
    if data.plan().catalog.times is not None and folds > 1:
        rank_zero_warn(
            "Folds mix earlier and later rows of the `time` column, so the out-of-fold value may be too good and "
            "certifies nothing. Rely on the test split, which holds the latest rows, or set `folds` to 1."
        )
    return folder


def fit_folds(
    spec: RunSpec, data: LongTailDataModule, model: Any, folds: int, train: Callable[[RunSpec], Run], cleanup: ExitStack
) -> Run:
    """Fit every member on every fold, and make this run their blend. Each network is a run in a folder of its own."""
    folder, regions = _open(spec, data, model, folds, cleanup), regions_on(data, model)
    of_folds = [data.for_fold(fold, folds) for fold in range(folds)] if folds > 1 else [copy.copy(data)]
    held_out = HeldOut.of(data, of_folds, spec.evaluation.by)
    # These go first, since a network starts the other processes, which would have to wait.
    fitted = fit_whole_members(spec, model, of_folds[0], held_out, regions, folder) if is_first_process() else {}
    networks = _train_networks(spec, of_folds, folder, train)
    strategy, folder = networks.strategy, networks.folder
    scores = networks.scores | {kind: member.held_out for kind, member in fitted.items()}
    blend: Any = strategy.broadcast(blended(spec, scores, held_out, regions) if strategy.is_global_zero else None)
    found = held_out.evaluate(blend.scores, spec.evaluation, regions).with_flaw(data.flaw(of_folds=folds > 1))
    found = found.of_samples("the out-of-fold samples" if folds > 1 else "the validation samples", chose_model=True)
    entries = threshold_entries(found, spec.evaluation.deploy)
    if strategy.is_global_zero:
        held_out.write(folder / "oof.csv", blend.scores, list(regions.by_name))
        checkpoint = _ensemble(spec, model, data, of_folds, networks) | entries
        if spec.is_blend:
            modules = {kind: member.module for kind, member in fitted.items()}
            checkpoint = blend_checkpoint(checkpoint, modules, blend.summary, blend.bias)
        AtomicCheckpointIO().save_checkpoint(checkpoint, folder / "checkpoints" / "best.ckpt")
    strategy.barrier()
    run = Run(folder, make=spec.model.build)
    run.evaluations["oof"] = deployed_on(
        found, guarantees_of(entries, regions.names), calibrations_of(entries, regions.names)
    )
    test = _test(spec, run, data, folder, cleanup) if spec.then_test else None
    if test is not None:
        run.evaluations["test"] = test.whole
    if strategy.is_global_zero and spec.draws:
        _report(run, folder, folds, test)
    return run
