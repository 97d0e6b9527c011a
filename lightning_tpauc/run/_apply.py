"""What ``validate`` and ``test`` do with a checkpoint."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from lightning_tpauc._noise import hide_noise
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.module._classifier import predictor_of
from lightning_tpauc.module._evaluator import Evaluator
from lightning_tpauc.module._loading import check_use, is_ensemble, stored_labels
from lightning_tpauc.module._mixin import name_labels
from lightning_tpauc.module._scoring import EnsembleTester
from lightning_tpauc.run._building import build_data, build_model, check_data, seed, suit, suit_trained
from lightning_tpauc.run._checkpoints import read_checkpoint
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._folder import is_first_process, place_of
from lightning_tpauc.run._single import report_of
from lightning_tpauc.run._stack import Arguments
from lightning_tpauc.run._training import Training, loggers_of
from lightning_tpauc.serving._decision import Decision, deploying
from lightning_tpauc.serving._predictor import stored_predictor


class Evaluated(NamedTuple):
    """The command's new folder, and its evaluation unless the samples were too few."""

    folder: Path
    evaluation: AnyEvaluation | None


def evaluate_command(command: str, words: Sequence[str]) -> Evaluated:
    """Carry out "validate" or "test"."""
    hide_noise()
    spec = parse_command(command, Arguments.of((), words)).spec
    checkpoint = read_checkpoint(str(spec.start))
    check_use(checkpoint, command)
    if state := stored_predictor(checkpoint):  # to refuse a threshold that it does not hold
        deploying(
            {name: Decision.from_state(each) for name, each in state["decisions"].items()}, spec.evaluation.deploy
        )
    seed(spec)
    model, data = build_model(spec.model), build_data(spec.data)
    name_labels(model, stored_labels(checkpoint))
    ensemble = predictor_of(checkpoint, spec.model.build) if is_ensemble(checkpoint) else None
    if ensemble is None:
        suit(data, model, spec)
    else:
        suit_trained(data, ensemble, spec)
    if is_first_process():
        check_data(spec, data, model, [command])
    with ExitStack() as cleanup:
        place, evaluator, start = place_of(spec, command), Evaluator(options=spec.evaluation), spec.start
        if ensemble is not None:
            evaluator.adopt(ensemble)
            model, start = EnsembleTester(ensemble, model), None
        watchers, loggers = [evaluator, report_of(spec, place.folder)], loggers_of(spec, place.folder, command, cleanup)
        Training(spec, model, data, place, watchers, loggers).evaluate(command, start)
    return Evaluated(place.folder, evaluator.evaluations.get("test" if command == "test" else "val"))
