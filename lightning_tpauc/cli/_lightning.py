"""``fit``, ``validate``, ``test`` and ``certify``: what they print."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from lightning_tpauc._terminal import PROGRAM, brief_errors, recorded_warnings, shell_command, shown
from lightning_tpauc.cli._results import print_json, print_summary
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.evaluation._summary import Summary
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._checkpoints import checkpoints_in
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._parser import Parsed
from lightning_tpauc.run._single import evaluate_checkpoint
from lightning_tpauc.run._train import train
from lightning_tpauc.run._training import Interrupted


def _command(*words: object) -> str:
    return shell_command([PROGRAM, *words])


def _next_step(summary: Summary, checkpoint: str, has_certified: bool) -> str:
    """``checkpoint`` is a run's folder or a file, and ``has_certified`` says whether this command tried to."""
    shortfalls = {guarantee.shortfall for guarantee in summary.guarantees.values()}
    if not has_certified and None in shortfalls and not summary.meets_limits:
        return "these samples contradict the certificate. Give `certify` the same options, which stores their verdict."
    if None in shortfalls:
        return _command("predict", "--ckpt_path", checkpoint, "--data.source.path", "NEW")
    if "model" in shortfalls:
        return "train a stronger model, or loosen a limit."
    if has_certified:
        return _command("certify", "--ckpt_path", checkpoint, "--data.source.path", "MORE_SAMPLES")
    if summary.result.chose_model:
        return _command("certify", "--ckpt_path", checkpoint)
    return "a test changes nothing. Give `certify` the same options to store the verdict of these samples."


@rank_zero_only
def _print_block(evaluations: Mapping[str, AnyEvaluation], folder: Path, command: str, parsed: Parsed) -> None:
    """Print the last of a command's evaluations. The others are in the report, and in the JSON."""
    spec, options = parsed
    if options["json"]:
        print_json({"folder": str(folder)} | {stage: each.summary().numbers for stage, each in evaluations.items()})
        return
    if not evaluations:
        print(f"\nNothing was measured, since too few samples were scored. See {shown(folder)}.")
        return
    stage, evaluation = list(evaluations.items())[-1]
    summary = evaluation.summary()
    print_summary(f"\n{stage}_tpauc:", summary, with_tables=command != "fit")
    for oddity in summary.oddities:
        print(f"  {oddity}")
    checkpoint = shown(folder if command == "fit" else Path(str(spec.start)))
    step = _next_step(summary, checkpoint, command == "certify" or (command, stage) == ("fit", "test"))
    if "root" in spec.source_options and "path" not in spec.source_options:
        step = step.replace("source.path", "source.root")
    print(f"  Next: {step}\n  Report: {shown(folder / 'report.html')}")


@rank_zero_only
def _print_resumption(folder: Path, then_test: bool) -> None:
    if checkpoints_in(folder) or (folder / "fold-0").is_dir():
        words = ["--run_name", shown(folder)]
        if then_test:
            words += ["--then_test", "true"]
        print(f"Resume with:\n  {_command('fit', *words)}")


def run(command: str, arguments: Sequence[str]) -> None:
    """Carry out one of these commands, and print its results."""
    with brief_errors(), recorded_warnings() as doubts:
        parsed = parse_command(command, Arguments.of((), arguments))
        spec = replace(parsed.spec, doubts=doubts)
        if parsed.extras["json"]:
            spec = replace(spec, trainer=spec.trainer.with_options(enable_progress_bar=False))
        if command == "fit":
            try:
                trained = train(spec)
            except Interrupted as stop:
                _print_resumption(stop.folder, spec.then_test)
                raise SystemExit(stop.code) from None
            folder, evaluations = Path(str(trained.folder)), trained.evaluations
        else:
            folder, evaluation = evaluate_checkpoint(command, spec)
            evaluations = {"val" if command == "validate" else "test": evaluation} if evaluation else {}
    _print_block(evaluations, folder, command, parsed)
