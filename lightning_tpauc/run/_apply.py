"""What ``validate`` and ``test`` do with a checkpoint."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from lightning_tpauc._noise import hide_noise
from lightning_tpauc.evaluation import AnyEvaluation
from lightning_tpauc.module import MEMBERS_KEY, Evaluator, check_use, guarantees_of, name_labels
from lightning_tpauc.run._building import build_data, build_model, check_data, seed, suit
from lightning_tpauc.run._checkpoints import read_checkpoint
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._folder import is_first_process, place_of
from lightning_tpauc.run._single import report_of
from lightning_tpauc.run._stack import Stack
from lightning_tpauc.run._training import Training, loggers_of
from lightning_tpauc.serving import record_of, restored_model


class Evaluated(NamedTuple):
    """The command's new folder, and its evaluation unless the samples were too few."""

    folder: Path
    evaluation: AnyEvaluation | None


def evaluate_command(command: str, arguments: Sequence[str]) -> Evaluated:
    """Carry out "validate" or "test"."""
    hide_noise()
    spec = parse_command(command, Stack.of((), arguments)).spec
    checkpoint = read_checkpoint(str(spec.start))
    check_use(checkpoint, command)
    labels = record_of(checkpoint).labels
    guarantees_of(checkpoint, labels, spec.evaluation.deploy)  # which refuses a threshold that it does not hold
    seed(spec)
    model = restored_model(checkpoint, spec.model.build) if MEMBERS_KEY in checkpoint else build_model(spec.model)
    name_labels(model, labels)
    data = build_data(spec.data)
    suit(data, model, spec)
    if is_first_process():
        check_data(spec, data, model, [command])
    with ExitStack() as cleanup:
        place, evaluator = place_of(spec, command), Evaluator(options=spec.evaluation)
        watchers, loggers = [evaluator, report_of(spec, place.folder)], loggers_of(spec, place.folder, command, cleanup)
        Training(spec, model, data, place, watchers, loggers).evaluate(command, spec.start)
    return Evaluated(place.folder, evaluator.evaluations.get("test" if command == "test" else "val"))
