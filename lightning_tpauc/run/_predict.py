"""What ``predict`` does with a checkpoint, and the CSV file that it writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_tpauc._noise import hide_noise
from lightning_tpauc._outputs import check_output
from lightning_tpauc.data import LongTailDataModule
from lightning_tpauc.evaluation import Deploy, Guarantee
from lightning_tpauc.functional import UNNAMED, column_name
from lightning_tpauc.reporting import write_report
from lightning_tpauc.run._building import build_data, seed, suit
from lightning_tpauc.run._checkpoints import read_checkpoint, run_of, saved_settings
from lightning_tpauc.run._commands import describes_a_run, given_checkpoint, parse_command
from lightning_tpauc.run._folder import is_first_process, place_of
from lightning_tpauc.run._run import Run, configured_model
from lightning_tpauc.run._score_tables import columns_of, label_cells, write_columns
from lightning_tpauc.run._spec import GIVEN_IN_PYTHON
from lightning_tpauc.run._stack import Stack
from lightning_tpauc.run._training import Training
from lightning_tpauc.serving import Extras, Predictor, with_extras


class Predicted(NamedTuple):
    """The file that was written, the predictor's table, and each label's threshold."""

    path: Path
    table: pd.DataFrame
    guarantees: dict[str, Guarantee]


def _check_place(path: Path) -> None:
    """Refuse, before any work, a place where predictions cannot go or would replace something else."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".json"):
        raise ValueError(f"The scores are written as CSV, so end --out {path} with .csv.")
    check_output(path, "predict")


def write_predictions(predicted: Predicted, target: Any = None, groups: Any = None) -> None:
    """Write each sample's id, then for each label its value if that is known, the score and any flag, and so on."""
    path, table, guarantees = predicted
    target = np.full((len(table), len(guarantees)), -1) if target is None else target
    columns = {"id": table.id}
    for (label, guarantee), own in zip(guarantees.items(), columns_of(target, len(guarantees)), strict=True):
        score, flag = column_name("score", label), column_name("flagged", label)
        columns[column_name("label", label)], columns[score] = label_cells(own), table[score]
        if guarantee.threshold is not None:
            columns[flag] = table[flag].astype(int)
        elif label != UNNAMED:
            columns[flag] = [""] * len(table)
    if groups is not None:
        columns["group"] = groups
    columns |= {name: table[name] for name in table if name.startswith(("probability", "reason_"))}
    write_columns(path, columns, "predict")


def _restore(data: Any, checkpoint: dict[str, Any]) -> None:
    if type(data).__qualname__ in checkpoint:
        data.load_state_dict(checkpoint[type(data).__qualname__])


def _scores_of_own(predictor: Predictor, data: Any, checkpoint: dict[str, Any], trainer: Trainer) -> np.ndarray:
    """Score a user's DataModule in this process. Over several, Lightning would lose the samples' order."""
    device, data.trainer = trainer.strategy.root_device, trainer
    stage = "predict" if is_overridden("predict_dataloader", data) else "test"
    data.prepare_data()
    data.setup(stage)
    _restore(data, checkpoint)  # after the setup, as Lightning does
    loader = getattr(data, f"{stage}_dataloader")()
    predictor.model.to(device)

    def transferred(batch: Any) -> Any:
        batch = data.transfer_batch_to_device(data.on_before_batch_transfer(batch, 0), device, 0)
        return data.on_after_batch_transfer(batch, 0)

    return predictor.scores(map(transferred, predictor.read(loader).batches))


def predict_command(arguments: Sequence[str]) -> Predicted:
    """Score the samples that a config's data lists. The Trainer only shares them out over the devices."""
    hide_noise()
    spec, options = parse_command("predict", Stack.of((), arguments))
    checkpoint = read_checkpoint(str(spec.start))
    predictor = Predictor.from_checkpoint(checkpoint, spec.model.build, spec.evaluation.deploy)
    extras = Extras(options["probability"], spec.evaluation.prevalence, options["reasons"])
    extras.check(predictor)
    seed(spec)
    data = build_data(spec.data)
    suit(data, predictor.model, spec)
    if isinstance(data, LongTailDataModule):
        data.source.prepare()
        _restore(data, checkpoint)
    if options["out"] and is_first_process():
        _check_place(Path(options["out"]))
    place = place_of(spec, "predict")
    training = Training(spec, predictor.scorer, data, place, [], None)
    names, target = {}, None
    if isinstance(data, LongTailDataModule):
        scores = training.scores(predictor.scorer)
        samples = training.trainer.predict_dataloaders.dataset  # type: ignore[union-attr]
        names = {role: values[: len(scores)] for role, values in samples.names().items()}
        target = samples.target[: len(scores)]
    else:
        scores = _scores_of_own(predictor, data, checkpoint, training.trainer)
    path = Path(options["out"] or place.folder / "predictions.csv").absolute()
    predicted = Predicted(path, predictor.decide(scores, names.get("id")), predictor.guarantees)
    if training.trainer.is_global_zero:
        predictor.warn_of_many_flags(predicted.table, extras.prevalence, lambda: names.get("group"))
        table = with_extras(predictor, predicted.table, extras, lambda rows: data.source.load(samples.rows[rows]))
        predicted = predicted._replace(table=table)
        write_predictions(predicted, target, names.get("group"))
        facts = {"Checkpoint": spec.start, "Samples scored": f"{len(scores):,}", "Scores (logits)": path}
        write_report(place.folder / "report.html", place.folder.name, facts, writer="predict")
    return predicted


def has_no_data_config(arguments: Sequence[str]) -> bool:
    """Say whether ``predict`` is given new inputs, and no config that could describe their source."""
    stack = Stack.of((), arguments)
    checkpoint = given_checkpoint("predict", stack)
    if checkpoint is None or describes_a_run(stack) or not stack.has_flag("--data.source.path", "--data.source.root"):
        return False
    run = run_of(checkpoint)
    return run is None or saved_settings(run)["data"].get("class_path") == GIVEN_IN_PYTHON


def predict_alone(
    checkpoint: str, inputs: str, out: Path, deploy: Deploy | None, class_path: str | None, extras: Extras
) -> Predicted:
    """Score a table or a folder of images with nothing but a checkpoint."""
    _check_place(out)
    run = Run.load(checkpoint, deploy=deploy, model=configured_model(checkpoint, class_path))
    predicted = Predicted(out.absolute(), run.predict(inputs, **extras._asdict()), run.predictor.guarantees)
    write_predictions(predicted)
    return predicted
