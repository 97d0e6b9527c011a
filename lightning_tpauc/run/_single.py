"""Training, validating and testing one model: a plain run, a fold, or a trial of ``compare``."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from lightning.pytorch import Callback, LightningDataModule
from lightning.pytorch.utilities import rank_zero_warn
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_tpauc._terminal import hide_noise
from lightning_tpauc.callbacks._report import TPAUCReport, UndrawnReport
from lightning_tpauc.callbacks._training_scores import CollapseGuard, RiskCurves
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.module._classifier import predictor_of
from lightning_tpauc.module._evaluator import Evaluator
from lightning_tpauc.module._loading import check_use, is_ensemble, stored_labels
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._scoring import EnsembleTester
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._building import build_data, build_model, check_data, seed, stored_options, suit, suit_trained
from lightning_tpauc.run._checkpoints import read_checkpoint
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._folder import Place, SavedConfig, claim, is_first_process, place_of
from lightning_tpauc.run._guards import check_folder, lone_fold_notice, safe_place
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._training import OneThreadIfSmall, Training, as_list, loggers_of
from lightning_tpauc.serving._decision import Decision, deploying
from lightning_tpauc.serving._predictor import stored_predictor


def open_run(spec: RunSpec, folder: Path, cleanup: ExitStack) -> SavedConfig:
    """Hold a run's folder until ``cleanup`` ends, and write the config there."""
    saved = SavedConfig(spec)
    if is_first_process():
        cleanup.callback(claim(folder).release)
        check_folder(folder)
        saved.keep_in(folder)
    return saved


def report_of(spec: RunSpec, folder: Path) -> TPAUCReport:
    """Return the callback that shows a run."""
    if not spec.draws:
        return UndrawnReport(hardest=spec.hardest, log_checkpoint=spec.wandb.log_checkpoint)
    return TPAUCReport(folder / "report.html", hardest=spec.hardest, log_checkpoint=spec.wandb.log_checkpoint)


def _guards(spec: RunSpec) -> list[Callback]:
    """Return the callbacks that watch the training scores. The user may have given one with options."""
    given = spec.trainer.arguments()["callbacks"]
    has_risks = any(isinstance(each, RiskCurves) for each in as_list(given))
    guards: list[Callback] = [] if has_risks else [RiskCurves()]
    if spec.on_collapse != "ignore":
        guards.append(CollapseGuard(stop=spec.on_collapse == "stop"))
    return guards


def _validation(spec: RunSpec, training: Training, evaluator: Evaluator) -> AnyEvaluation | None:
    """Return that of the checkpoint which the run stands for."""
    if training.best_path is None:
        return evaluator.evaluations.get("val")
    if evaluator.best.is_new or spec.output == "fold":
        return evaluator.best.kept
    # The best epoch came before the run was resumed.
    again, place = Evaluator(options=spec.evaluation), Place(training.folder, None)
    Training(spec, build_model(spec.model), training.data, place, [again], None).evaluate(
        "validate", training.best_path
    )
    found = again.evaluations.get("val")
    return found and found.of_samples("the validation samples", chose_model=True)


def _fit_trial(spec: RunSpec, model: TPAUCMixin, data: LightningDataModule, cleanup: ExitStack) -> Run:
    model.tpauc_logging = bool(spec.trainer.options["callbacks"])  # only those could read what is logged
    place = Place(spec.root / str(spec.run_name), spec.start)
    loggers = loggers_of(spec, place.folder, "fit", cleanup)
    training = Training(spec, model, data, place, list(spec.watchers), loggers, saves=True)
    training.fit()
    return Run(training.folder, training=training)


def fit_single(spec: RunSpec, model: TPAUCMixin, data: LightningDataModule, cleanup: ExitStack) -> Run:
    """Train a spec's model, and test it if the spec says so."""
    if spec.output == "trial":
        return _fit_trial(spec, model, data, cleanup)
    if spec.then_test and not is_overridden("test_step", model):
        raise ValueError(f"`then_test` needs a `test_step` in {type(model).__name__} that calls `tpauc_step`.")
    if spec.output == "run" and is_first_process():
        if spec.start:
            check_use(read_checkpoint(spec.start), "fit")
        check_data(spec, data, model, ["test", "fit"] if spec.then_test else ["fit"])
    place = place_of(spec, "fit")
    if spec.output == "run" and is_first_process():
        place = safe_place(spec, place, data)
    saved = open_run(spec, place.folder, cleanup)
    model_options = stored_options(spec.model, model)
    evaluator = Evaluator(options=spec.evaluation, model_options=model_options, shows_thresholds=spec.output == "run")
    watchers = [saved, evaluator, report_of(spec, place.folder), *_guards(spec), OneThreadIfSmall(), *spec.watchers]
    training = Training(spec, model, data, place, watchers, loggers_of(spec, place.folder, "fit", cleanup), saves=True)
    training.fit()
    if saved.unused:
        rank_zero_warn("The run had already ended, so the new settings were not used. Raise --trainer.max_epochs.")
    run = Run(training.folder, training=training, make=spec.model.build)
    if validation := _validation(spec, training, evaluator):
        run.evaluations["val"] = validation
    if spec.then_test and training.best_path:
        training.evaluate("test", training.best_path)
        if "test" in evaluator.evaluations:
            run.evaluations["test"] = evaluator.evaluations["test"]
    if spec.output == "run" and (notice := lone_fold_notice(training.folder)):
        rank_zero_warn(notice)
    return run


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
    model._tpauc_take_labels(stored_labels(checkpoint))
    if is_ensemble(checkpoint):
        ensemble = predictor_of(checkpoint, spec.model.build)
    else:
        ensemble = None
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
