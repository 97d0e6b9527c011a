"""Choosing a command, and turning a user's mistakes into short messages. Each command loads only what it needs."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module

from lightning_tpauc._terminal import PROGRAM, HelpWanted, fitting_a_screen, hide_noise
from lightning_tpauc.run._presets import preset_names

COMMANDS = {
    "fit": ("_lightning", "Train a model, in a folder of its own."),
    "validate": ("_lightning", "Score a checkpoint on the validation split."),
    "test": ("_lightning", "Score a checkpoint on the test split, or on new data. It changes nothing."),
    "certify": (
        "_lightning",
        "Certify a checkpoint's threshold on samples that shaped nothing, and store the verdict.",
    ),
    "predict": ("_predict", "Write a checkpoint's scores to a CSV file."),
    "export": ("_export", "Write a model as ONNX or as a torch.export program, to serve it."),
    "compare": ("_compare", "Find out which objective wins on your data, and whether it beats BCE."),
    "describe": ("_describe", "Count the samples of each class and split."),
    "score": ("_score", "Evaluate any model's scores in a file, and certify a threshold."),
    "monitor": ("_monitor", "Check the outcomes of a model in service for a broken TPR or FPR limit."),
    "plan": ("_plan", "Work out how many samples a study needs, or how many audits a monitor."),
    "dashboard": ("_dashboard", "Create a saved workspace in a wandb project."),
}


FOR_YOUR_DATA = {
    "blend": "A table, with the strongest model.",
    "additive": "A table, with a model that can be read.",
    "text": "A table of texts.",
    "probe": "Images, on a frozen pretrained network.",
    "finetune": "Images, on a pretrained network that goes on learning.",
    "images": "Many images, from scratch.",
}


def _usage() -> str:
    commands = "\n".join(f"  {name:<10} {summary}" for name, (_, summary) in COMMANDS.items())
    presets = "\n".join(f"  {name:<10} {purpose}" for name, purpose in FOR_YOUR_DATA.items())
    return (
        f"usage: {PROGRAM} COMMAND [options] | --version\n\nTrain and test for the two-way partial AUC.\n\n"
        f"presets for your own data, as in `{PROGRAM} fit --config blend`:\n{presets}\n\n"
        f"commands:\n{commands}\n\n"
        f"other presets:\n  {', '.join(name for name in preset_names() if name not in FOR_YOUR_DATA)}\n\n"
        f"Try `{PROGRAM} fit --config digits`, or `{PROGRAM} COMMAND --help`."
    )


def _is_a_mistake(error: Exception) -> bool:
    # By name, so that `score` does not import Lightning to know its exceptions.
    return isinstance(error, ValueError | OSError | ImportError) or type(error).__name__ in (
        "ArgumentError",
        "MisconfigurationException",
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the program. A mistake ends in ``SystemExit``; set LIGHTNING_TPAUC_DEBUG=1 to see its traceback.

    Args:
        arguments: The words of a command line, without the program's name. By default those of this process.

    Examples:
        >>> main(["plan", "--min_tpr=0.9", "--max_fpr=1", "--expected_tpr=0.95", "--json"])
        {"positives": 203, "negatives": 1}
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows a redirected output has no Greek, nor users' scripts
        sys.stdout.reconfigure(errors="backslashreplace")
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(_usage())
        return
    if command in ("-V", "--version"):
        from importlib.metadata import version

        print(PROGRAM, version(PROGRAM))
        return
    if command not in COMMANDS:
        close = get_close_matches(command, COMMANDS, n=1)
        if close:
            advice = f"Did you mean {close[0]!r}?"
        else:
            advice = f"See `{PROGRAM} --help`."
        print(f"{PROGRAM}: error: there is no command {command!r:.60}. {advice}", file=sys.stderr)
        raise SystemExit(2)
    try:
        with warnings.catch_warnings():
            hide_noise()
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            import_module(f"{__package__}.{COMMANDS[command][0]}").run(command, rest)
    except HelpWanted as wish:
        print(import_module(f"{__package__}._help").help_text(command, *wish.args))
        raise SystemExit(0) from None
    except Exception as error:
        if os.environ.get("LIGHTNING_TPAUC_DEBUG") or not _is_a_mistake(error):
            raise
        message = str(error).strip()
        if "in DataLoader worker process" in message:  # torch puts the worker's whole traceback into the message
            message = message.splitlines()[-1].partition(": ")[2]
        print(f"{PROGRAM} {command}: error: {fitting_a_screen(message)}", file=sys.stderr)
        raise SystemExit(2) from None
