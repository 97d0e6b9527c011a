"""What ``predict`` does with a checkpoint, and the CSV file that it writes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_tpauc._outputs import check_output
from lightning_tpauc._terminal import hide_noise
from lightning_tpauc._types import Options, State
from lightning_tpauc.data._batches import AnyBatch
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data._loader import SplitDataset
from lightning_tpauc.data.inputs._base import Reading
from lightning_tpauc.evaluation._evaluate import Deploy
from lightning_tpauc.functional._labels import UNNAMED, column_name
from lightning_tpauc.functional._units import subgroups_from
from lightning_tpauc.module._classifier import predictor_of
from lightning_tpauc.module._scoring import Scorer
from lightning_tpauc.reporting._html import write_report
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._building import build_data, seed, suit_trained
from lightning_tpauc.run._checkpoints import data_state, read_checkpoint, run_of, saved_settings
from lightning_tpauc.run._commands import describes_a_run, given_checkpoint, parse_command
from lightning_tpauc.run._folder import is_first_process, place_of
from lightning_tpauc.run._run import Run, configured_model
from lightning_tpauc.run._score_tables import columns_of, label_cells, write_columns
from lightning_tpauc.run._spec import GIVEN_IN_PYTHON
from lightning_tpauc.run._training import Training
from lightning_tpauc.serving._decision import Decisions
from lightning_tpauc.serving._predicting import Extras, predict
from lightning_tpauc.serving._predictor import Predictor

_ROWS_AT_A_TIME = 1024


class Predicted(NamedTuple):
    """The file that was written, the predictor's table, and each label's threshold."""

    path: Path
    table: pd.DataFrame
    decisions: Decisions


def _check_place(path: Path) -> None:
    """Refuse, before any work, a place where predictions cannot go or would replace something else."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".json"):
        raise ValueError(f"The scores are written as CSV, so end --out {path} with .csv.")
    check_output(path, "predict")


def write_predictions(predicted: Predicted, target: Any = None, roles: Options | None = None) -> None:
    """Write each sample's id, then for each label its value if that is known, the score and any flag, and so on."""
    path, table, decisions = predicted
    if target is None:
        target = np.full((len(table), len(decisions)), -1)
    columns = {"id": table.id}
    for (label, decision), own in zip(decisions.items(), columns_of(target, len(decisions)), strict=True):
        score, flag = column_name("score", label), column_name("flagged", label)
        columns[column_name("label", label)], columns[score] = label_cells(own), table[score]
        if decision.threshold is not None:
            columns[flag] = table[flag].astype(int)
        elif label != UNNAMED:
            columns[flag] = [""] * len(table)
    columns |= {name: values for name, values in (roles or {}).items() if values is not None}
    columns |= {name: table[name] for name in table if name.startswith("probability")}
    columns |= {name: table[name].astype(object).fillna("") for name in table if name.startswith("reason_")}
    write_columns(path, columns, "predict")


def _roles_of(predictor: Predictor, reading: Reading) -> Options:
    """Return the columns by which ``monitor`` orders, joins and divides the cases, where the inputs have them."""
    by, roles = predictor.evaluation.by, {}
    readers = {"group": reading.groups, "time": reading.times}
    if by is not None:
        readers["subgroup"] = partial(subgroups_from, by, reading.subgroups)
    for name, read in readers.items():
        with suppress(ValueError):  # a score does not depend on them
            roles[name] = read()
    return roles


def _own_reading(predictor: Predictor, data: LightningDataModule, state: State | None, trainer: Trainer) -> Reading:
    """Read a user's DataModule in this process. Over several, Lightning would lose the samples' order."""
    device, data.trainer = trainer.strategy.root_device, trainer
    if is_overridden("predict_dataloader", data):
        stage = "predict"
    else:
        stage = "test"
    data.prepare_data()
    data.setup(stage)
    if state:
        data.load_state_dict(state)  # after the setup, as Lightning does
    predictor.model.to(device)

    def transferred(batch: AnyBatch) -> AnyBatch:
        batch = data.transfer_batch_to_device(data.on_before_batch_transfer(batch, 0), device, 0)
        return data.on_after_batch_transfer(batch, 0)

    return Reading(map(transferred, predictor.read(getattr(data, f"{stage}_dataloader")()).batches))


def _reading_of(samples: SplitDataset, size: int) -> Reading:
    """Return the first samples of a split, whose inputs are loaded again only if they are asked for."""
    names = {role: values[:size] for role, values in samples.names().items()}
    batches = map(samples.source.load, np.split(samples.rows[:size], range(_ROWS_AT_A_TIME, size, _ROWS_AT_A_TIME)))
    of_all, rows = samples.source.reading(), samples.rows[:size]
    return of_all._replace(
        batches=batches,
        ids=names["id"],
        groups=lambda: names.get("group"),
        subgroups=lambda by: samples.source.subgroups(by)[rows],
        texts=lambda: [texts[row] for row in rows] if (texts := of_all.texts()) else [],
        cell=lambda name, row: of_all.cell(name, rows[row]),
        times=lambda: None if (times := of_all.times()) is None else times[rows],
    )


def predict_command(words: Sequence[str]) -> Predicted | None:
    """Score the samples that a config's data lists. The Trainer only shares them out, and only rank 0 gets them."""
    hide_noise()
    spec, options = parse_command("predict", Arguments.of((), words))
    checkpoint = read_checkpoint(str(spec.start))
    predictor = predictor_of(checkpoint, spec.model.build).deploying(spec.evaluation.deploy)
    extras = Extras(options["probability"], spec.evaluation.prevalence, options["reasons"])
    extras.check(predictor)
    seed(spec)
    data = build_data(spec.data)
    suit_trained(data, predictor, spec)
    state = data_state(checkpoint, data)
    if isinstance(data, LongTailDataModule):
        data.source.prepare()
        if state:
            data.load_state_dict(state)
    if options["out"] and is_first_process():
        _check_place(Path(options["out"]))
    place = place_of(spec, "predict")
    training = Training(spec, Scorer(predictor), data, place, [], None)
    if isinstance(data, LongTailDataModule):
        scores = training.scores(training.model)
        samples = training.trainer.predict_dataloaders.dataset  # type: ignore[union-attr]
        reading, target = _reading_of(samples, len(scores)), samples.target[: len(scores)]
    else:
        reading, target = _own_reading(predictor, data, state, training.trainer), None
        scores = predictor.scores(reading.batches)
    if not training.trainer.is_global_zero:
        return None
    path = Path(options["out"] or place.folder / "predictions.csv").absolute()
    predicted = Predicted(path, predict(predictor, reading, extras, scores=scores), predictor.decisions)
    write_predictions(predicted, target, _roles_of(predictor, reading))
    facts = {"Checkpoint": spec.start, "Samples scored": f"{len(scores):,}", "Scores (logits)": path}
    write_report(
        place.folder / "report.html", place.folder.name, facts, writer="predict", guarantees=predictor.guarantees
    )
    return predicted


def has_no_data_config(words: Sequence[str]) -> bool:
    """Say whether ``predict`` is given new inputs, and no config that could describe their source."""
    arguments = Arguments.of((), words)
    checkpoint = given_checkpoint("predict", arguments)
    if (
        checkpoint is None
        or describes_a_run(arguments)
        or not arguments.flags & {"--data.source.path", "--data.source.root"}
    ):
        return False
    run = run_of(checkpoint)
    return run is None or saved_settings(run)["data"].get("class_path") == GIVEN_IN_PYTHON


def predict_alone(
    checkpoint: str, inputs: str, out: Path, deploy: Deploy | None, class_path: str | None, extras: Extras
) -> Predicted:
    """Score a table or a folder of images with nothing but a checkpoint."""
    _check_place(out)
    run = Run.load(checkpoint, deploy=deploy, model=configured_model(checkpoint, class_path))
    extras.check(run.predictor)
    reading = run.predictor.read(inputs)
    predicted = Predicted(out.absolute(), predict(run.predictor, reading, extras), run.predictor.decisions)
    write_predictions(predicted, None, _roles_of(run.predictor, reading))
    return predicted
