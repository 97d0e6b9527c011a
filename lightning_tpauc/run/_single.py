"""Training, validating and testing one model: a plain run, a fold, or a trial of ``compare``."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lightning.pytorch import Callback, LightningDataModule
from lightning.pytorch.utilities import rank_zero_warn
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_tpauc._types import Options
from lightning_tpauc.callbacks._report import TPAUCReport, UndrawnReport
from lightning_tpauc.callbacks._training_scores import CollapseGuard
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.module._classifier import predictor_of
from lightning_tpauc.module._evaluator import Evaluator
from lightning_tpauc.module._loading import check_use, is_ensemble, stored_labels
from lightning_tpauc.module._mixin import TPAUCMixin, name_labels
from lightning_tpauc.module._scoring import EnsembleTester
from lightning_tpauc.run._building import build_data, build_model, check_data, seed, stored_options, suit, suit_trained
from lightning_tpauc.run._certifying import certify_stored, store_attempt, stored_decisions
from lightning_tpauc.run._checkpoints import data_state, read_checkpoint
from lightning_tpauc.run._folder import Place, SavedConfig, claim, is_first_process, place_of
from lightning_tpauc.run._guards import check_folder, lone_fold_notice, safe_place
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._training import OneThreadIfSmall, Training, loggers_of
from lightning_tpauc.serving._decision import deploying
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
    options: Options = {"hardest": spec.hardest, "log_checkpoint": spec.wandb.log_checkpoint, "prints": False}
    report = TPAUCReport(folder / "report.html", **options) if spec.draws else UndrawnReport(**options)
    report.doubts = spec.doubts
    return report


def _guards(spec: RunSpec) -> list[Callback]:
    """Return the callbacks that watch the training scores."""
    if spec.on_collapse == "ignore":
        return []
    return [CollapseGuard(stop=spec.on_collapse == "stop")]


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


class Trained(NamedTuple):
    """What a fit leaves: its folder, its Trainer if it has just one, and its evaluations by their stage."""

    folder: Path
    training: Training | None
    evaluations: dict[str, AnyEvaluation]


def trainer_serves(path: Path, spec: RunSpec) -> bool:
    """Say whether a test gets the logits that a checkpoint serves. If it does not, warn that it certifies nothing."""
    state = stored_predictor(read_checkpoint(path))
    fault = "its module is not scored by a `Run`" if state is None else state["model"]["recipe"]["fault"]
    if str(spec.precision) in ("16-true", "bf16-true"):
        fault = "it runs in half precision, and a `Run` serves in float32. `certify` does that"
    if fault:
        rank_zero_warn(f"The test certifies nothing: {fault}.")
    return not fault


def _fit_trial(spec: RunSpec, model: TPAUCMixin, data: LightningDataModule, cleanup: ExitStack) -> Trained:
    model.tpauc_logging = bool(spec.trainer.options["callbacks"])  # only those could read what is logged
    place = Place(spec.root / str(spec.run_name), spec.start)
    loggers = loggers_of(spec, place.folder, "fit", cleanup)
    training = Training(spec, model, data, place, list(spec.watchers), loggers, saves=True)
    training.fit()
    return Trained(training.folder, training, {})


def fit_single(spec: RunSpec, model: TPAUCMixin, data: LightningDataModule, cleanup: ExitStack) -> Trained:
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
    run = Trained(training.folder, training, {})
    if validation := _validation(spec, training, evaluator):
        run.evaluations["val"] = validation
    if spec.then_test and training.best_path:
        if trainer_serves(Path(training.best_path), spec):
            evaluator.certify = partial(store_attempt, Path(training.best_path))
        training.evaluate("test", training.best_path)
        if "test" in evaluator.evaluations:
            run.evaluations["test"] = evaluator.evaluations["test"]
    if spec.output == "run" and (notice := lone_fold_notice(training.folder)):
        rank_zero_warn(notice)
    return run


def evaluate_checkpoint(command: str, spec: RunSpec, *, writes: bool = True) -> tuple[Path, AnyEvaluation | None]:
    """Carry out "validate", "test" or "certify". Return its folder, and its evaluation if samples suffice."""
    path, stage = Path(str(spec.start)), "validate" if command == "validate" else "test"
    checkpoint = read_checkpoint(path)
    check_use(checkpoint, stage)
    deploying(stored_decisions(checkpoint), spec.evaluation.deploy if stored_predictor(checkpoint) else None)
    evaluator, start = Evaluator(options=spec.evaluation), spec.start
    if command == "certify":
        spec = replace(spec, trainer=spec.trainer.with_options(precision="32-true"))
        evaluator.certify = partial(certify_stored, path)
    seed(spec)
    model, data = build_model(spec.model), build_data(spec.data)
    name_labels(model, stored_labels(checkpoint))
    if command == "certify" or is_ensemble(checkpoint):
        predictor = predictor_of(checkpoint, spec.model.build)
        predictor.check_scoring()
    if is_ensemble(checkpoint):
        suit_trained(data, predictor, spec)
    else:
        suit(data, model, spec)
    if is_first_process():
        state = data_state(checkpoint, data)
        if state and isinstance(data, LongTailDataModule):  # which decides the samples that can be tested
            data.prepare_data()
            data.plan()
            data.load_state_dict(state)
        check_data(spec, data, model, [stage])
    if is_ensemble(checkpoint):
        evaluator.adopt(predictor)
        model, start = EnsembleTester(predictor, model), None
    with ExitStack() as cleanup:
        watchers: list[Callback] = [evaluator]
        place, loggers = Place(path.parent, None), None
        if writes:
            place = place_of(spec, command)
            watchers.append(report_of(spec, place.folder))
            loggers = loggers_of(spec, place.folder, command, cleanup)
        Training(spec, model, data, place, watchers, loggers).evaluate(stage, start)
    return place.folder, evaluator.evaluations.get("test" if stage == "test" else "val")
