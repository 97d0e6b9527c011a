"""A trained run, which scores new data on any machine."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from lightning_tpauc._messages import brief_errors
from lightning_tpauc.evaluation import Deploy, Monitoring
from lightning_tpauc.functional import Limit, by_label, column_name, one_or_each
from lightning_tpauc.module import TPAUCClassifier, is_of_classifier
from lightning_tpauc.reporting import plot_importance
from lightning_tpauc.run._checkpoints import checkpoint_in, read_checkpoint, run_of, saved_settings
from lightning_tpauc.run._own_classes import imported
from lightning_tpauc.run._parts import Part
from lightning_tpauc.run._training import Training
from lightning_tpauc.serving import (
    ORDERS,
    Extras,
    ModelMaker,
    Predictor,
    explain,
    export,
    importance,
    monitored,
    points_table,
    predict,
)


def configured_model(path: str | os.PathLike[str], class_path: str | None = None) -> ModelMaker | None:
    """Return what builds a user's module for a command: the class that it names, or else that of the run's config."""
    section = saved_settings(run_of(checkpoint_in(Path(path).expanduser()))).get("model", {})
    if "class_path" in section and class_path in (None, section["class_path"]):
        return Part(imported("model", section["class_path"]), section["init_args"]).build
    return None if class_path is None else imported("model", class_path)


class Run:
    """A trained model with its preprocessing and its threshold. ``train`` returns one, and ``Run.load`` opens one.

    Attributes:
        folder: The run's folder, or None for a checkpoint that has been taken out of it.
        evaluations: What ``train`` has just measured: "val" for the best checkpoint, or "oof" after ``folds``, and
            "test" after ``then_test``.

    Examples:
        >>> from lightning_tpauc import train
        >>> folder = train("digits", {"trainer.max_epochs": 1, "trainer.enable_progress_bar": False}).folder
        >>> list(Run.load(folder).predict(torch.rand(2, 1, 8, 8)))
        ['id', 'score', 'flagged']
    """

    def __init__(
        self,
        folder: Path | None,
        checkpoint: Path | None = None,
        *,
        training: Training | None = None,
        make: ModelMaker | None = None,
        deploy: Deploy | None = None,
    ) -> None:
        self.folder, self.training = folder, training
        self.evaluations: dict[str, Any] = {}
        self._checkpoint, self._make, self._deploy = checkpoint, make, deploy

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        deploy: Deploy | None = None,
        *,
        model: ModelMaker | None = None,
    ) -> "Run":
        """Open a run's folder, which means its best checkpoint, or one checkpoint. The training data is not needed.

        Args:
            path: The folder or the checkpoint.
            device: Where the model is to run.
            deploy: The threshold to use: "safest", "certified" or a number. By default the one that `fit` was told.
                Many labels may have a dict by label.
            model: For your own module with the mixin, its class or a function that builds it. A class gets the
                hyperparameters that the checkpoint holds. Any Trainer may have written that.
        """
        checkpoint = checkpoint_in(Path(path).expanduser().absolute())
        run = cls(run_of(checkpoint), checkpoint, make=model, deploy=deploy)
        run.model.to(device)
        return run

    @property
    def checkpoint(self) -> Path:
        """The checkpoint that is used."""
        return self._checkpoint or checkpoint_in(self.folder or Path())

    @cached_property
    def predictor(self) -> Predictor:
        """What does all the scoring."""
        stored, make = read_checkpoint(self.checkpoint), self._make
        if make is None and is_of_classifier(stored) and "backbone" not in stored["hyper_parameters"]:
            options = saved_settings(self.folder).get("model", {})  # which may name the network by its class
            make = Part(TPAUCClassifier, options).build if "backbone" in options else None
        return Predictor.from_checkpoint(stored, make, self._deploy)

    @property
    def model(self) -> Any:
        """The classifier or your own module, in eval mode. For folds of your own, ``members`` holds each module."""
        return self.predictor.model

    @model.setter
    def model(self, model: Any) -> None:
        self.predictor = replace(self.predictor, model=model)

    @property
    def labels(self) -> list[str] | None:
        """The names of the labels, or None if there is only one."""
        return self.predictor.regions.names

    @property
    def threshold(self) -> Any:
        """The score from which a sample is flagged, or None if there is none. Many labels have a dict of those."""
        return one_or_each({label: each.threshold for label, each in self.predictor.guarantees.items()})

    @property
    def guarantee(self) -> Any:
        """The threshold's ``Guarantee``, which says whether it is certified. Many labels have a dict of those."""
        return one_or_each(self.predictor.guarantees)

    @guarantee.setter
    def guarantee(self, guarantee: Any) -> None:
        if by_label(guarantee).keys() != self.predictor.guarantees.keys():
            raise ValueError(f"Give a `Guarantee` for each of the run's labels: {self.labels or 'it has one'}.")
        guarantees = {label: by_label(guarantee)[label] for label in self.predictor.guarantees}
        self.predictor = replace(self.predictor, guarantees=guarantees)

    def predict(
        self, inputs: Any, *, probability: bool = False, prevalence: Limit | None = None, reasons: bool = False
    ) -> pd.DataFrame:
        """Score new samples, and return their ``id``, ``score`` (a logit) and ``flagged``, in their order.

        With many labels, each has its ``score_NAME`` and ``flagged_NAME``. Without a threshold, the flags are missing
        throughout. A pandas index is kept.

        It warns if clearly more is flagged than the limits and the prevalence allow.

        Args:
            inputs: For a table model, a DataFrame or a file. For an image model, a folder, or one or a list of files
                or PIL images. For any model, what its network takes: a tensor, a dict of tensors, a Dataset or a
                DataLoader.
            probability: Add the column ``probability``, the calibrated chance that the sample is positive.
            prevalence: The share of positives among such samples. By default the run's ``prevalence`` if it was given
                one, and else that of its training data.
            reasons: For a table model, add ``reason_1`` to ``reason_3``: the columns that raise a flagged row's score
                most.
        """
        with brief_errors():
            return predict(self.predictor, inputs, Extras(probability, prevalence, reasons))

    def evaluate(self, inputs: Any, target: Any, **options: Any) -> Any:
        """Score labelled samples, and evaluate them at the run's threshold, as its ``test`` would.

        The region, the groups, ``by``, ``aggregate``, ``prevalence`` and ``confidence`` are the run's.

        Args:
            inputs: As for ``predict``.
            target: 1 or True for each positive, and 0 or False for each negative. Many labels have a column each,
                with NaN where one was not measured. A DataFrame's columns are found by the labels' names.
            options: Those of ``evaluate``, which win over the run's.
        """
        with brief_errors():
            return self.predictor.evaluate(inputs, target, **options)

    def monitor(self, inputs: Any, target: Any, **options: Any) -> Monitoring:
        """Score the samples of a model in service, and say whether its threshold has broken a limit.

        Args:
            inputs: As for ``predict``: all samples so far, in their order of arrival.
            target: Their outcomes as for ``evaluate``, with NaN where one is not known.
            options: Those of ``monitor``. By default the threshold, the limits and the groups are the run's.
        """
        with brief_errors():
            return monitored(self.predictor, inputs, target, options)

    def explain(self, inputs: Any, *, orders: int = ORDERS) -> pd.DataFrame:
        """Return each column's part in each row's score, for a model of a table.

        The parts are Shapley values. They add up to the row's score minus that of a typical row, which is in the
        result's ``attrs["typical_score"]``. With many labels, ``result[LABEL]`` has the parts of one.

        Args:
            inputs: A DataFrame or a file.
            orders: How many random orders of the columns are averaged. A linear or additive model is exact without.
        """
        with brief_errors():
            return explain(self.predictor, inputs, orders)

    def importance(self, inputs: Any, target: Any, *, plot: Any = None, seed: int = 0, **options: Any) -> pd.DataFrame:
        """Return the TPAUC that is lost when each column is shuffled, as ``importance`` from ``low`` to ``high``.

        Args:
            inputs: A DataFrame or a file, of rows that did not train the model.
            target: As for ``evaluate``. Of many labels, the mean TPAUC counts.
            plot: A PNG, SVG or PDF file, or matplotlib's axes, to draw the result into.
            seed: Seeds the shuffles and the intervals.
            options: Those of ``evaluate``, such as ``groups``.
        """
        with brief_errors():
            table = importance(self.predictor, inputs, target, seed, options)
        if plot is not None:
            plot_importance(table, plot)
        return table

    @property
    def members(self) -> pd.DataFrame:
        """Each kind of member of a blend, with its held-out ``tpauc`` and its ``weight``. A weight of 0 drops it."""
        names = [column_name("weight", label) for label in self.predictor.guarantees]
        rows = {kind: [facts["tpauc"], *facts["weights"]] for kind, facts in self.predictor.blend.items()}
        return pd.DataFrame(list(rows.values()), pd.Index(rows, name="member"), ["tpauc", *names])

    def points(self) -> pd.DataFrame:
        """Return a linear or additive model of a table as points, whose sum for a sample is its score.

        Each row has a ``column``, a ``kind``, a ``value`` and its ``points``.
        docs/how-to/tables.md says how to add them up.
        """
        return points_table(self.predictor)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        example: Any = None,
        probability: bool = False,
        prevalence: Limit | None = None,
    ) -> Path:
        """Write the model as .onnx or as a ``torch.export`` program (.pt2), and return the JSON file beside it.

        The file is checked against this run before it is written. docs/reference/outputs.md says what its inputs are.

        Args:
            path: The file.
            example: A batch of inputs, if their shape is to be another than in training.
            probability: Give the file a second output, the calibrated probability.
            prevalence: The share of positives that it is for, as in ``predict``.
        """
        return export(self.predictor, Path(path).expanduser(), example, probability, prevalence)

    def __repr__(self) -> str:
        return f"Run({str(self.folder or self._checkpoint)!r})"
