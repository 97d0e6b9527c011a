"""The data of a trial. What is slow to read is kept for the next one."""

import copy
import json
from functools import lru_cache
from typing import Any

from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.experiments._runs import Trial
from lightning_tpauc.run._building import data_digest
from lightning_tpauc.run._parts import Part


@lru_cache(maxsize=1)
def _planned_data(
    options: str, digest: str, fold: tuple[int, int] | None, labels: tuple[str, ...], inputs: Any
) -> LongTailDataModule:
    """Models that take other ``inputs`` cannot share a source."""
    data = Part(LongTailDataModule, json.loads(options)).build()
    if data_digest(data) != digest:
        raise ValueError("The data changed during the comparison. Start the command again.")
    data.expect_labels(list(labels) or None)
    if fold:
        data.hold_out_fold(*fold)
    return data


def data_of(trial: Trial) -> LongTailDataModule:
    """Return a DataModule of the trial's own, whose source may already be in memory."""
    model = trial.spec.model.build()
    inputs, labels = (
        (model.embeds_inputs, model.image_size, model.asked_image_size, model.resizing),
        tuple(trial.labelling.get("labels", ())),
    )
    data = copy.copy(_planned_data(json.dumps(trial.data), trial.data_digest, trial.fold, labels, inputs))
    data.suit(model)
    return data
