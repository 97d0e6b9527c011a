"""What a run prints when it ends."""

from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from lightning_tpauc.callbacks import BestCheckpoint, TPAUCReport
from lightning_tpauc.callbacks._predictions import PredictionWriter
from lightning_tpauc.cli._run_folder import command_line, shown
from lightning_tpauc.reporting._html import write_report
from lightning_tpauc.reporting._text import region_text


@rank_zero_only
def print_evaluation(report: TPAUCReport, stage: str) -> None:
    """Print the value, its interval and the operating point."""
    snapshot = report._snapshots.get(stage)
    if snapshot is None or snapshot.interval is None:
        print(f"\n{stage}_tpauc: not measured, since too few samples were scored.")
        return
    low, high = snapshot.interval
    print(f"\n{stage}_tpauc: {snapshot.value:.4f} (95% interval {low:.4f} to {high:.4f})")
    positives, negatives = snapshot.counts
    print(f"  Region: {region_text(snapshot.region)}, on {positives:,.0f} positives and {negatives:,.0f} negatives")
    for name, fact in snapshot.threshold_facts().items():
        print(f"  {name}: {fact}")
    if snapshot.interval_caveat:
        print(f"  {snapshot.interval_caveat}")
    print(f"  Report: {shown(Path(report.html_path or ''))}")


@rank_zero_only
def print_fit(folder: Path, best: BestCheckpoint, report: TPAUCReport) -> None:
    """Print the best checkpoint, and the command that tests it."""
    print(f"\nRun folder: {shown(folder)}")
    if best.best_model_path and best.best_model_score is not None:
        rows = [row for row in report._history if row["epoch"] == best.best_epoch]
        value = (
            f"val_tpauc {max(row['value'] for row in rows):.4f}"
            if rows
            else f"{best.monitor} {best.best_model_score:.4f}"
        )
        print(f"Best checkpoint: epoch {best.best_epoch} (counted from 0), {value}")
        print(f"Test it, and its threshold, with:\n  {command_line('test', folder, 'best.ckpt')}")
    elif (folder / "checkpoints" / "last.ckpt").is_file():
        print("There is no best checkpoint, since no validation followed the warm-up.")
        print(f"Test the last one with:\n  {command_line('test', folder, 'last.ckpt')}")
    if "test" in report._snapshots:
        print_evaluation(report, "test")


@rank_zero_only
def print_predictions(folder: Path, writer: PredictionWriter, checkpoint: str) -> None:
    """Say where the scores are, on the terminal and on the run's page."""
    facts = {"Checkpoint": checkpoint, "Samples scored": f"{writer.count:,}", "Scores (logits)": writer.path}
    write_report(folder / "report.html", folder.name, facts)
    print(f"\nWrote the scores of {writer.count:,} samples to {shown(writer.path)}")
    if writer.threshold is None:
        print("None are flagged, since the checkpoint has no validation threshold that meets both limits.")
    else:
        print(f"{writer.flagged:,} are flagged, at the validation's threshold: score >= {writer.threshold!r}")
