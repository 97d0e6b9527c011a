"""``fit``, ``validate`` and ``test``: what they print."""

from collections.abc import Sequence
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from lightning_tpauc._terminal import PROGRAM, shell_command, shown
from lightning_tpauc.cli._results import print_summary, print_table
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.run._folds import OPTIMISM
from lightning_tpauc.run._members import members_table
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._single import evaluate_command
from lightning_tpauc.run._train import train
from lightning_tpauc.run._training import Interrupted


def _command_line(command: str, run: Path, checkpoint: str) -> str:
    paths = shown(run / "config.yaml"), shown(run / "checkpoints" / checkpoint)
    return shell_command([PROGRAM, command, "--config", paths[0], "--ckpt_path", paths[1]])


@rank_zero_only
def _print_evaluation(evaluation: AnyEvaluation | None, stage: str, folder: Path) -> None:
    if evaluation is None:
        print(f"\n{stage}_tpauc: not measured, since too few samples were scored.")
        return
    summary = evaluation.summary()
    if evaluation.aggregate:
        stage += "_groups"
    print(f"\n{stage}_tpauc: {summary.value}")
    if summary.basis:
        print("  Region: {Region}, on {Samples}".format_map(summary.basis))
    print_summary(summary)
    for caution in summary.cautions:
        print(f"  {caution}")
    print(f"  Report: {shown(folder / 'report.html')}")


@rank_zero_only
def _print_fit(run: Run) -> None:
    assert run.folder is not None
    print(f"\nRun folder: {shown(run.folder)}")
    best = run.training.best if run.training else None
    if "oof" in run.evaluations:
        _print_evaluation(run.evaluations["oof"], "oof", run.folder)
        if members := members_table(run.predictor.model.blend):
            print_table("Members", members)
        if (run.folder / "points.csv").is_file():
            print(f"  Points: {shown(run.folder / 'points.csv')}")
        print(f"  Out-of-fold (oof) scores: {shown(run.folder / 'oof.csv')}. {OPTIMISM}")
        print(f"Test the model and its threshold with:\n  {_command_line('test', run.folder, 'best.ckpt')}")
    elif best and best.best_model_path and not isinstance(run.evaluations.get("val"), Evaluation | None):
        print(f"Best checkpoint: epoch {best.best_epoch} (counted from 0)")
        _print_evaluation(run.evaluations["val"], "val", run.folder)
        print(f"Test the model and its thresholds with:\n  {_command_line('test', run.folder, 'best.ckpt')}")
    elif best and best.best_model_path and best.best_model_score is not None:
        name, value = best.monitor, float(best.best_model_score)
        if name == "val_tpauc_signed":
            name, value = ("val_tpauc", max(value, 0.0))
        print(f"Best checkpoint: epoch {best.best_epoch} (counted from 0), {name} {value:.4f}")
        if Path(best.best_model_path).is_file() and run.labels is None:
            print(
                f"The guarantee of its threshold: {run.guarantee}"
                if run.threshold is not None
                else f"It has no threshold. {run.guarantee}"
            )
        print(f"Test the model and its threshold with:\n  {_command_line('test', run.folder, 'best.ckpt')}")
    elif (run.folder / "checkpoints" / "last.ckpt").is_file():
        print("There is no best checkpoint, since no validation followed the warm-up.")
        print(f"Test the last one with:\n  {_command_line('test', run.folder, 'last.ckpt')}")
    if "test" in run.evaluations:
        _print_evaluation(run.evaluations["test"], "test", run.folder)


@rank_zero_only
def _print_resumption(folder: Path) -> None:
    if (folder / "checkpoints" / "last.ckpt").is_file():
        print(f"Resume with:\n  {_command_line('fit', folder, 'last.ckpt')}")
    elif (folder / "fold-0").is_dir():
        words = [PROGRAM, "fit", "--config", shown(folder / "config.yaml"), f"--run_name={folder.name}"]
        print(f"Resume with:\n  {shell_command(words)}")


def run(command: str, arguments: Sequence[str]) -> None:
    """Carry out one of the three commands, and print its results."""
    if command != "fit":
        folder, evaluation = evaluate_command(command, arguments)
        _print_evaluation(evaluation, "test" if command == "test" else "val", folder)
        return
    try:
        _print_fit(train(overrides=arguments))
    except Interrupted as stop:
        _print_resumption(stop.folder)
        raise SystemExit(stop.code) from None
