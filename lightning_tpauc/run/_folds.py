"""Cross-validation: each member on each fold, their out-of-fold scores, and all of them as one checkpoint."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import rank_zero_info

from lightning_tpauc._files import is_damaged
from lightning_tpauc._types import Options, State
from lightning_tpauc.callbacks._checkpoints import AtomicCheckpointIO
from lightning_tpauc.callbacks._report import UndrawnReport, basis_of, without_cells
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data._provenance import check_periods
from lightning_tpauc.data.inputs._base import Inputs
from lightning_tpauc.members._problem import FittedMember
from lightning_tpauc.migrations._checkpoints import KEY
from lightning_tpauc.models._fitted import NETWORK
from lightning_tpauc.module._classifier import predictor_of
from lightning_tpauc.module._evaluator import Evaluator
from lightning_tpauc.module._keeper import trained_on
from lightning_tpauc.module._mixin import TPAUCMixin, name_labels
from lightning_tpauc.module._scoring import EnsembleTester
from lightning_tpauc.reporting._html import write_report
from lightning_tpauc.reporting._snapshot import Snapshot, take_snapshot
from lightning_tpauc.run._building import check_data, regions_on
from lightning_tpauc.run._certifying import store_attempt, stored_decisions
from lightning_tpauc.run._checkpoints import read_checkpoint
from lightning_tpauc.run._fold_jobs import fit_all
from lightning_tpauc.run._folder import Place, is_first_process, place_of
from lightning_tpauc.run._guards import hold_to_one_config, hold_to_one_data
from lightning_tpauc.run._members import Blended, WholeMembers, blended, check_members, members_table
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._score_tables import HeldOut, write_columns
from lightning_tpauc.run._single import Trained, open_run, trainer_serves
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._training import Training, loggers_of
from lightning_tpauc.serving._decision import attempts_of, decide, judged_at
from lightning_tpauc.serving._ensemble import Ensemble, Member
from lightning_tpauc.serving._points import has_points
from lightning_tpauc.serving._predictor import Predictor

OPTIMISM = "These samples also tuned the model and chose the threshold, so a test may show a little less."


def count_folds(spec: RunSpec, data: LightningDataModule, model: TPAUCMixin) -> int:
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
    if has_column and not spec.asks_for_folds:
        folds = None
    else:
        folds = spec.folds
    return data.checked_folds(folds, regions_on(data, model), each_alone=NETWORK in spec.members)


def _ensemble(
    spec: RunSpec, data: LongTailDataModule, folds: Sequence[Path], fitted: Mapping[str, FittedMember], blend: Blended
) -> Predictor:
    """Return the predictor of all members that have a weight, before anything is decided."""
    members: list[Member] = []
    predictor = None
    for path in folds:
        checkpoint = read_checkpoint(path)
        predictor = predictor_of(checkpoint, spec.model.build)
        kind, module, _, _ = predictor.model.entries[0]
        weights = [weight / len(folds) for weight in blend.shares[NETWORK].weights]
        members.append(Member(kind, module, weights, _for_scoring(checkpoint, data)))
    members += [Member(kind, member.module, blend.shares[kind].weights) for kind, member in fitted.items()]
    model = Ensemble(
        [member for member in members if any(member.weights)],
        () if data.labels is None else (len(data.labels),),
        bias=blend.bias,
        blend=blend.shares if spec.is_blend else None,
        input_shape=data.input_shape if predictor is None else predictor.model.input_shape,
        recipe=None if predictor is None else predictor.model.recipe,
    )
    if predictor is None:
        predictor = trained_on(Predictor(Inputs(), model, {}, data=data.state_dict()), data)
    state = data.state_dict() | {"source": predictor.data["source"]}
    return replace(predictor, model=model, data=state, seen=data.seen())


def _for_scoring(checkpoint: State, data: LongTailDataModule) -> State:
    """Return a fold's checkpoint without what only training needs, or what the ensemble holds once for all."""
    left_out = ("optimizer_states", "lr_schedulers", "loops", "callbacks", type(data).__qualname__)
    entries = {name: value for name, value in checkpoint[KEY].items() if name != "predictor"}
    return {key: value for key, value in checkpoint.items() if key not in left_out} | {KEY: entries}


def _save(predictor: Predictor, path: Path, spec: RunSpec) -> None:
    """A finished run that is started again keeps its thresholds and its verdict, as long as its model is the same."""
    if path.is_file() and not is_damaged(path):
        earlier = predictor_of(read_checkpoint(path), spec.model.build)
        if predictor.model.is_like(earlier.model) and earlier.evaluation == predictor.evaluation:
            predictor = replace(predictor, decisions=earlier.decisions)
    AtomicCheckpointIO().save_checkpoint(predictor.write_into({}), path)


def _test(
    spec: RunSpec, tester: EnsembleTester, data: LongTailDataModule, folder: Path, cleanup: ExitStack
) -> Snapshot | None:
    evaluator, report = Evaluator(options=spec.evaluation), UndrawnReport(hardest=spec.hardest, prints=False)
    evaluator.adopt(tester.predictor)
    if trainer_serves(folder / "checkpoints" / "best.ckpt", spec):
        evaluator.certify = partial(store_attempt, folder / "checkpoints" / "best.ckpt")
    loggers = loggers_of(spec, folder, "test", cleanup)
    if NETWORK not in spec.members:  # so no other process has been started
        spec = spec.on_one_device()
    Training(spec, tester, data, Place(folder, None), [evaluator, report], loggers).evaluate("test", None)
    return report.snapshot("test")


def _report(run: Run, spec: RunSpec, data: LongTailDataModule, folder: Path, folds: int, test: Snapshot | None) -> None:
    out_of_fold = run.evaluations["oof"]
    answers, snapshots = {"Out of fold": out_of_fold}, [take_snapshot(out_of_fold, "val", None, None, True)]
    if test is not None:
        answers, snapshots = {"Test": test.whole} | answers, [test, *snapshots]
    if folds > 1:
        origin = f"out of fold, from {folds} folds"
    else:
        origin = "of the validation split"
    points = run.points() if has_points(run.predictor) else None
    if points is not None:
        write_columns(folder / "points.csv", dict(points.items()), "fit")
    parts: Options = {
        "snapshots": snapshots,
        "members": members_table(run.predictor.model.blend),
        "points": points,
        "guarantees": run.predictor.guarantees,
        "attempts": attempts_of(run.predictor.decisions),
        "doubts": without_cells(spec.doubts, data),
    }
    facts = basis_of(data) | {"Scores": f"{origin}. {OPTIMISM}"}
    write_report(folder / "report.html", folder.name, facts, answers, writer="fit", **parts)


def _open(spec: RunSpec, data: LongTailDataModule, model: TPAUCMixin, cleanup: ExitStack) -> Path:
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
    return folder


def fit_folds(
    spec: RunSpec,
    data: LongTailDataModule,
    model: TPAUCMixin,
    folds: int,
    train: Callable[[RunSpec], Run],
    cleanup: ExitStack,
) -> Trained:
    """Fit every member on every fold, and make this run their blend. Each network is a run in a folder of its own."""
    folder, regions = _open(spec, data, model, cleanup), regions_on(data, model)
    if data.plan().catalog.times is not None and data.is_split_strictly:
        check_periods(data.plan())
        if folds > 1:
            rank_zero_info("Folds would mix earlier and later rows, so the validation split takes their place.")
            data.check_splits(regions, "validate")
        folds = 1
    if folds > 1:
        of_folds = [data.for_fold(fold, folds) for fold in range(folds)]
    else:
        of_folds = [copy.copy(data)]
    held_out = HeldOut.of(data, of_folds, spec.evaluation.by)
    members_in = partial(WholeMembers.of, spec, model, of_folds[0], held_out, regions)
    networks, fitted, strategy, folder = fit_all(spec, of_folds, folder, train, members_in)
    scores = {kind: member.held_out for kind, member in fitted.items()}
    if networks:
        order = np.concatenate([each.plan().splits["val"] for each in of_folds]).argsort()
        scores[NETWORK] = np.concatenate([network.scores for network in networks])[order].astype(np.float64)
    blend: Any = strategy.broadcast(blended(spec, scores, held_out, regions) if strategy.is_global_zero else None)
    found = held_out.evaluate(blend.scores, spec.evaluation, regions)
    found = found.of_samples("the out-of-fold samples" if folds > 1 else "the validation samples", chose_model=True)
    decisions = decide(found, spec.evaluation.deploy)
    if strategy.is_global_zero:
        held_out.write(folder / "oof.csv", blend.scores, list(regions.by_name))
        decisions = {label: decisions[label].in_region(region) for label, region in regions.by_name.items()}
        predictor = _ensemble(spec, data, [network.checkpoint for network in networks], fitted, blend)
        predictor = replace(predictor, decisions=decisions, left_out=regions.left_out, evaluation=spec.evaluation)
        _save(predictor, folder / "checkpoints" / "best.ckpt", spec)
    strategy.barrier()

    run, test = Run(folder, make=spec.model.build), None
    run.evaluations["oof"] = judged_at(found, run.predictor.decisions)
    if spec.then_test:
        name_labels(model, data.labels)
        test = _test(spec, EnsembleTester(run.predictor, model), data, folder, cleanup)
    if test is not None:
        run.evaluations["test"] = test.whole
        run.predictor = replace(run.predictor, decisions=stored_decisions(read_checkpoint(run.checkpoint)))
    if strategy.is_global_zero and spec.draws:
        _report(run, spec, data, folder, folds, test)
    return Trained(folder, None, run.evaluations)
