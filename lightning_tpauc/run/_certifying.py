"""Storing an attempt to certify in a run's checkpoint, and showing its verdict on the run's page."""

import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lightning_tpauc._terminal import shown
from lightning_tpauc._types import State
from lightning_tpauc.callbacks._checkpoints import AtomicCheckpointIO
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.migrations._checkpoints import KEY
from lightning_tpauc.reporting._html import update_verdict
from lightning_tpauc.run._checkpoints import checkpoint_in, read_checkpoint, run_of
from lightning_tpauc.run._folder import claim
from lightning_tpauc.serving._decision import Decision, Decisions, attempts_of, certified_by
from lightning_tpauc.serving._predictor import stored_predictor


def stored_decisions(checkpoint: State) -> Decisions:
    """Return those of a checkpoint, without building its model."""
    state = stored_predictor(checkpoint) or {"decisions": {}}
    return {label: Decision.from_state(each) for label, each in state["decisions"].items()}


def store_attempt(path: Path, evaluation: AnyEvaluation, in_use: Decisions) -> Decisions:
    """Judge the thresholds ``in_use``, add the verdict to a checkpoint in one atomic write, and return what stands."""
    checkpoint = read_checkpoint(path)
    decisions = stored_decisions(checkpoint)
    judged = certified_by(evaluation, in_use)
    if decisions.keys() != judged.keys() or not all(decisions[label].is_for(judged[label].region) for label in judged):
        raise ValueError(
            f"A certificate is for the labels and the limits that a run was trained for, and {shown(path)} has none "
            "or others. `test` and `evaluate` show how it does under other limits."
        )
    for label, stored in decisions.items():
        decisions[label] = replace(
            stored, attempts=(*stored.attempts, judged[label].attempts[-1]), usual=judged[label].usual
        )
    checkpoint[KEY]["predictor"]["decisions"] = {label: decision.state() for label, decision in decisions.items()}
    AtomicCheckpointIO().save_checkpoint(checkpoint, path)
    return decisions


def certify_stored(path: Path, evaluation: AnyEvaluation, in_use: Decisions) -> Decisions:
    """Do that for a run that has ended, and show the verdict on its page."""
    folder = run_of(path)
    with ExitStack() as cleanup:
        if folder is not None:
            cleanup.callback(claim(folder).release)
        decisions = store_attempt(path, evaluation, in_use)
    if folder is not None and checkpoint_in(folder).samefile(path) and (folder / "report.html").is_file():
        guarantees = {label: decision.guarantee for label, decision in decisions.items()}
        try:
            update_verdict(folder / "report.html", guarantees, attempts_of(decisions))
        except ValueError as error:
            warnings.warn(
                f"The verdict is stored, but the run's page still shows the earlier one. {error}", stacklevel=1
            )
    return decisions
