"""Cross-validation: a run for each fold, their out-of-fold scores, and the ensemble as one checkpoint."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc.callbacks import AtomicCheckpointIO, UndrawnReport
from lightning_tpauc.data import LongTailDataModule
from lightning_tpauc.evaluation import AnyEvaluation
from lightning_tpauc.functional import Regions, one_or_each
from lightning_tpauc.module import Evaluator, ensemble_checkpoint, guarantees_of, threshold_entries
from lightning_tpauc.reporting import Snapshot, take_snapshot, write_report
from lightning_tpauc.run._building import check_data, data_digest, regions_on
from lightning_tpauc.run._checkpoints import read_checkpoint
from lightning_tpauc.run._fold_guards import hold_to_one_config, hold_to_one_data
from lightning_tpauc.run._folder import Place, is_first_process
from lightning_tpauc.run._held_out import HeldOut
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._single import open_run
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._training import Interrupted, Training, loggers_of
from lightning_tpauc.serving import record_of

OPTIMISM = "Each fold's best epoch and the threshold were chosen on these samples, so the test may show a little less."


def count_folds(spec: RunSpec, data: Any, model: Any) -> int:
    """Return the folds that ``fit`` is to train, once they are known to be possible, or else 0."""
    has_column = getattr(getattr(data, "source", None), "fold", None) is not None
    if spec.output != "run" or (spec.folds in (None, 1) and not has_column):
        return 0
    if not isinstance(data, LongTailDataModule):
        raise ValueError(
            f"Folds need data that can be split anew, and {type(data).__name__} has fixed splits of its own. Give its "
            "Dataset as `data=`, or use `LongTailDataModule`; or set `folds` to 1."
        )
    if data.fold is not None:
        return 0
    if spec.start or spec.trainer.options["enable_checkpointing"] is False:
        raise ValueError(
            "Folds keep a checkpoint each, so they take neither --ckpt_path nor `enable_checkpointing: false`. "
            "To resume them, give the same --run_name again."
        )
    data.prepare_data()
    return data.checked_folds(None if has_column and not spec.asks_for_folds else spec.folds, regions_on(data, model))


def _fold_spec(spec: RunSpec, data: LongTailDataModule, folder: Path, fold: int, folds: int) -> RunSpec:
    return replace(
        spec,
        trainer=spec.trainer.with_options(default_root_dir=str(folder)),
        data=replace(spec.data.with_options(fold=[fold, folds]), built=data.for_fold(fold, folds)),
        wandb=replace(spec.wandb, group=spec.wandb.group or folder.name),
        folds=None,
        run_name=f"fold-{fold}",
        then_test=False,
        output="fold",
    )


def _evaluate(spec: RunSpec, data: LongTailDataModule, held_out: HeldOut, by: Any, regions: Regions) -> AnyEvaluation:
    groups = data.plan().groups(held_out.rows)
    found = spec.evaluation.evaluate(held_out.scores, held_out.target, regions, groups=groups, by=by)
    return found.with_flaw(data.flaw(of_folds=True)).of_samples("the out-of-fold samples", chose_model=True)


def _ensemble(spec: RunSpec, data: LongTailDataModule, members: Sequence[Path]) -> dict[str, Any]:
    checkpoint, key = ensemble_checkpoint([read_checkpoint(path) for path in members]), type(data).__qualname__
    checkpoint[key] = data.state_dict() | {"source": checkpoint[key]["source"]}
    replace(record_of(checkpoint), evaluation=spec.evaluation).write_into(checkpoint)
    return checkpoint


def _test(spec: RunSpec, run: Run, data: LongTailDataModule, folder: Path, cleanup: ExitStack) -> Snapshot | None:
    watchers = [Evaluator(options=spec.evaluation), report := UndrawnReport()]
    loggers = loggers_of(spec, folder, "test", cleanup)
    Training(spec, run.model, data, Place(folder, None), watchers, loggers).evaluate("test", str(run.checkpoint))
    return report.snapshot("test")


def _report(folder: Path, folds: int, out_of_fold: AnyEvaluation, test: Snapshot | None) -> None:
    answers, snapshots = {"Out of fold": out_of_fold}, [take_snapshot(out_of_fold, "val", None, None, True)]
    if test is not None:
        answers, snapshots = {"Test": test.whole} | answers, [test, *snapshots]
    facts = {"Scores": f"out of fold, from {folds} folds. {OPTIMISM}"}
    write_report(folder / "report.html", folder.name, facts, answers, snapshots=snapshots)


def fit_folds(
    spec: RunSpec,
    data: LongTailDataModule,
    model: Any,
    folds: int,
    train: Callable[[RunSpec], Run],
    cleanup: ExitStack,
) -> Run:
    """Hand each fold to ``train`` as a run in a folder of its own, and make this run their ensemble."""
    if is_first_process():
        check_data(spec, data, model, ["test"] if spec.then_test else [])
    (folder, _), saved = open_run(spec, cleanup)
    if is_first_process():
        hold_to_one_config(folder, spec)
        hold_to_one_data(folder, data_digest(data))
        saved.replace_pending()
    if data.plan().catalog.times is not None:
        rank_zero_warn(
            "Folds mix earlier and later rows of the `time` column, so the out-of-fold value may be too good and "
            "certifies nothing. Rely on the test split, which holds the latest rows, or set `folds` to 1."
        )
    members, parts = [], []
    for fold, name in enumerate(data.fold_names(folds)):
        try:
            member = train(_fold_spec(spec, data, folder, fold, folds))
        except Interrupted as stop:
            raise Interrupted(stop.code, folder) from None
        assert member.training is not None
        strategy, folder = member.training.trainer.strategy, member.training.folder.parent  # known to all ranks now
        members.append(member.checkpoint)
        parts.append(HeldOut.of(member, name))
    held_out, regions = HeldOut.joined(parts), regions_on(data, model)
    subgroups = None if spec.evaluation.by is None else data.source.subgroups(spec.evaluation.by)[held_out.rows]
    out_of_fold = _evaluate(spec, data, held_out, subgroups, regions)
    entries = threshold_entries(out_of_fold, spec.evaluation.deploy)
    if strategy.is_global_zero:
        held_out.write(folder / "oof.csv", list(regions.by_name), subgroups)
        checkpoint = _ensemble(spec, data, members) | entries
        AtomicCheckpointIO().save_checkpoint(checkpoint, folder / "checkpoints" / "best.ckpt")
    strategy.barrier()
    run = Run(folder, make=spec.model.build)
    run.evaluations["oof"] = out_of_fold.deploying(one_or_each(guarantees_of(entries, regions.names)))
    test = _test(spec, run, data, folder, cleanup) if spec.then_test else None
    if test is not None:
        run.evaluations["test"] = test.whole
    if strategy.is_global_zero:
        _report(folder, folds, run.evaluations["oof"], test)
    return run
