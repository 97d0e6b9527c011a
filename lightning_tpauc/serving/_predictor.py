"""The one way from raw inputs to scores, decisions and an evaluation."""

import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities import move_data_to_device
from lightning_utilities import apply_to_collection
from torch import Tensor

from lightning_tpauc.data import Form, ImageInputs, Inputs, Reading, TableInputs, restored_inputs, warn_of_copies
from lightning_tpauc.evaluation import (
    AnyEvaluation,
    Calibration,
    Deploy,
    Guarantee,
    MultilabelEvaluation,
    check_deploy,
    deployed_on,
)
from lightning_tpauc.functional import (
    Regions,
    check_open_share,
    column_name,
    flagged,
    for_each_label,
    index_of,
    subgroups_from,
)
from lightning_tpauc.module import (
    OwnModules,
    PredictorRecord,
    TPAUCClassifier,
    blend_summary,
    calibrations_of,
    guarantees_of,
)
from lightning_tpauc.serving._flag_rate import too_many_flags
from lightning_tpauc.serving._format_1 import record_of
from lightning_tpauc.serving._models import ModelMaker, restored_model

_ROWS_OF_A_GROUP = 20  # that are assumed where new rows do not name theirs
_FEWEST_SAMPLES = 50  # independent ones, whose flags are worth counting
_TABLE_BATCH, _OTHER_BATCH = 1024, 128  # where the run had no batch size


def _inputs_of(record: PredictorRecord, model: Any) -> Inputs:
    inputs = restored_inputs(record.inputs)
    shape = model.hparams["input_shape"] if isinstance(model, TPAUCClassifier) else None
    if not shape:
        return inputs
    if isinstance(inputs, TableInputs) and inputs.forms[""].shape != list(shape):  # a subclass added features
        return Inputs({"": Form(shape)})
    if type(inputs) is not Inputs or not inputs.forms.get("", Form(shape)).is_float:  # whole numbers stay as they are
        return inputs
    # The classifier takes colour images from 0 to 1, so it can be given files whatever its source was.
    if len(shape) == 3 and shape[0] == 3:
        return ImageInputs.of_shape(shape, as_release_2=not inputs.forms)  # which recorded no forms
    return Inputs({"": Form(shape)})


def _refuse_nan(scores: np.ndarray) -> None:
    if len(rows := np.isnan(scores).nonzero()[0]):
        raise ValueError(f"Sample {rows[0]} got NaN for its score. Look for NaN in its input.")


def _flags(scores: np.ndarray, threshold: float | None) -> Any:
    if threshold is None:
        return pd.array([None] * len(scores), "boolean")
    return flagged(torch.from_numpy(scores), threshold).numpy()


def _has_copies(reading: Reading, found: AnyEvaluation) -> bool:
    if (originals := reading.originals()) is None:
        return False
    ids = np.arange(len(originals))
    if isinstance(found, MultilabelEvaluation):
        return warn_of_copies(originals, found.any_positive.numpy(), found.row_units.numpy(), ids)
    return warn_of_copies(originals, found.rows.samples.labels.numpy(), found.rows.scores.groups, ids)


def _warn_if_shuffled(target: Any) -> None:
    index = index_of(target)
    if index is not None and not index.is_monotonic_increasing and set(index) == set(range(len(index))):
        warnings.warn(
            "The index of `target` numbers the samples in another order, but the inputs have no index, so they are "
            "matched by position. Give `target.to_numpy()` if that is right, and else `target.sort_index()`.",
            stacklevel=4,
        )


@dataclass(frozen=True)
class Predictor:
    """All that a checkpoint needs for scoring.

    Attributes:
        inputs: How raw things become tensors.
        model: The classifier, a user's module, or the modules of several folds.
        guarantees: Each label's threshold, and what is known of it.
        record: How the run is evaluated.
        calibrations: Those of the labels that have one.
        blend: If the model is a blend, each member's "tpauc" and "weights".
        data_state: What the run's ``LongTailDataModule`` stored, which says how its labels were read.
    """

    inputs: Inputs
    model: Any
    guarantees: dict[str, Guarantee]
    record: PredictorRecord
    calibrations: dict[str, Calibration] = field(default_factory=dict)
    blend: dict[str, Any] = field(default_factory=dict)
    data_state: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: dict[str, Any], make: ModelMaker | None = None, deploy: Deploy | None = None
    ) -> "Predictor":
        """Build the predictor of a loaded checkpoint, on the CPU. ``make`` builds a user's own module."""
        check_deploy(deploy)
        record, model = record_of(checkpoint), restored_model(checkpoint, make)
        labels = (record.regions or model.tpauc_state.regions).names
        guarantees, calibrations = guarantees_of(checkpoint, labels, deploy), calibrations_of(checkpoint, labels)
        stored = blend_summary(checkpoint), checkpoint.get("LongTailDataModule", {})
        return cls(_inputs_of(record, model), model, guarantees, record, calibrations, *stored)

    @property
    def regions(self) -> Regions:
        """The run's labels, and where each is evaluated."""
        return self.record.regions or self.model.tpauc_state.regions

    @cached_property
    def scorer(self) -> TPAUCClassifier | OwnModules:
        """The model as a module whose ``predict_step`` gives the logits of a batch."""
        is_own = not isinstance(self.model, TPAUCClassifier | OwnModules)
        return OwnModules([self.model]).eval() if is_own else self.model

    def read(self, raw: Any) -> Reading:
        """Turn raw inputs into batches."""
        self.inputs.move_to(self.model.device)
        is_flat = all(len(form.shape) == 1 for form in self.inputs.forms.values())
        return self.inputs.read(raw, self.record.batch_size or (_TABLE_BATCH if is_flat else _OTHER_BATCH))

    def _prepared(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.model.dtype) if tensor.is_floating_point() else tensor

    @torch.no_grad()
    def scores(self, batches: Iterable[Any]) -> np.ndarray:
        """Return the logits of batches, in this process."""
        parts = [torch.zeros(0, *self.model.tpauc_state.label_shape, dtype=torch.float64)]
        for number, batch in enumerate(batches):
            batch = move_data_to_device(apply_to_collection(batch, Tensor, self._prepared), self.model.device)
            parts.append(self.scorer.predict_step(batch, number).cpu().double())
        return torch.cat(parts).numpy()

    def decide(self, scores: np.ndarray, ids: Any = None, index: Any = None) -> pd.DataFrame:
        """Return each sample's id and, for each label, its score and whether it is flagged."""
        _refuse_nan(scores)
        columns = {"id": np.arange(len(scores)) if ids is None else ids}
        by_label = np.ascontiguousarray(scores.reshape(len(scores), len(self.guarantees)).T, np.float64)
        for (label, guarantee), own in zip(self.guarantees.items(), by_label, strict=True):
            columns[column_name("score", label)] = own
            columns[column_name("flagged", label)] = _flags(own, guarantee.threshold)
        return pd.DataFrame(columns, index=index)

    def prevalences(self, given: Any) -> dict[str, float | None]:
        """Return each label's prevalence as it is ``given``, or else as the run was told, if it was."""
        labels = list(self.guarantees)
        chosen = for_each_label("prevalence", self.record.evaluation.prevalence if given is None else given, labels)
        for prevalence in (each for each in chosen if each is not None):
            check_open_share("prevalence", prevalence, 0.01)
        return dict(zip(labels, chosen, strict=True))

    def calibrations_at(self, prevalence: Any) -> dict[str, Calibration]:
        """Return each label's calibration. One that had too few samples for any gives NaN."""
        if not self.calibrations:
            raise ValueError(
                "The checkpoint holds no calibration, which is fitted by the validation of the weights that are saved. "
                "Use the run's best.ckpt, or train it anew if an earlier release did."
            )
        unknown = Calibration(math.nan, math.nan, math.nan)
        return {
            label: self.calibrations.get(label, unknown).at_prevalence(own)
            for label, own in self.prevalences(prevalence).items()
        }

    def warn_of_many_flags(self, table: pd.DataFrame, prevalence: Any, groups: Callable[[], Any]) -> None:
        """Say so if a label is flagged more often than its limits and its prevalence allow."""
        if self.record.evaluation.aggregate == "mean":  # whose threshold is not for single rows
            return
        independent = len(table)
        if self.record.grouped:
            independent //= _ROWS_OF_A_GROUP
            with suppress(ValueError):  # new rows need not name their groups
                independent = independent if (names := groups()) is None else len(set(names))
        if independent < _FEWEST_SAMPLES:
            return
        for label, named in self.prevalences(prevalence).items():
            guarantee, calibration = self.guarantees[label], self.calibrations.get(label)
            if guarantee.threshold is None or not sum(guarantee.counts):
                continue
            trained = guarantee.counts[0] / sum(guarantee.counts) if calibration is None else calibration.prevalence
            flags, region = int(table[column_name("flagged", label)].sum()), self.regions.by_name[label]
            if doubt := too_many_flags(flags, len(table), independent, guarantee, region, max(trained, named or 0)):
                warnings.warn(f"{label}: {doubt}" if label else doubt, stacklevel=4)

    def warn_of_data_hooks(self) -> None:
        """Say so if training changed its batches in a way that the checkpoint cannot repeat."""
        if self.record.has_data_hooks:
            warnings.warn(
                "The run's DataModule changed each batch in a transfer hook, which is no part of the model. Give "
                "inputs as they were after that hook in validation, or move the hook into the module.",
                stacklevel=2,
            )

    def scores_of(self, reading: Reading) -> np.ndarray:
        """Return the logits of what has been read, of which none is NaN."""
        self.warn_of_data_hooks()
        scores = self.scores(reading.batches)
        _refuse_nan(scores)
        return scores

    def indexed_scores(self, reading: Reading, index: Any, target: Any) -> Any:
        """Return the scores with the inputs' pandas index, by which they are checked against the ``target``."""
        scores = self.scores_of(reading)
        if index is None:
            _warn_if_shuffled(target)
            return scores
        return pd.Series(scores, index) if scores.ndim == 1 else pd.DataFrame(scores, index, self.regions.names)

    def evaluate(self, raw: Any, target: Any, **options: Any) -> AnyEvaluation:
        """Do what ``Run.evaluate`` describes."""
        reading = self.read(raw)
        scores = self.indexed_scores(reading, index_of(raw), target)
        options = self.names_in(reading, options) | options
        found = self.record.evaluation.evaluate(scores, target, self.regions, **options)
        if _has_copies(reading, found):
            found = found.with_flaw("copies")
        return found if "threshold" in options else deployed_on(found, self.guarantees, self.calibrations)

    def names_in(self, reading: Reading, given: dict[str, Any]) -> dict[str, Any]:
        """Return the groups, weights and subgroups that the run is evaluated with, unless they are ``given``."""
        names: dict[str, Any] = {"groups": given["groups"] if "groups" in given else reading.groups()}
        if names["groups"] is None:
            names["aggregate"] = None
            if self.record.grouped and "groups" not in given:
                warnings.warn(
                    "The run's samples came in groups, which these inputs do not name, so each row is evaluated as an "
                    "independent sample. Give `groups=`, or `groups=None` if the rows are independent.",
                    stacklevel=4,
                )
        if "sample_weight" not in given:
            names["sample_weight"] = reading.weights()
        by = self.record.evaluation.by
        if by is not None and "by" not in given:
            names["by"] = subgroups_from(by, reading.subgroups)
            if names["by"] is None:
                warnings.warn(f"The inputs do not name the run's subgroups ({by!r}). Give them as `by=`.", stacklevel=4)
        return names
