"""A trained run, which scores new data on any machine."""

import copy
import io
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn

from lightning_tpauc._archives import dump
from lightning_tpauc._outputs import write_output
from lightning_tpauc._terminal import brief_errors, hide_noise, shown
from lightning_tpauc.data.inputs._base import Inputs, forms_of
from lightning_tpauc.evaluation._evaluate import Deploy, EvaluationOptions
from lightning_tpauc.evaluation._monitoring import Monitoring
from lightning_tpauc.functional._inputs import index_of
from lightning_tpauc.functional._labels import Limit, Regions, checked_names, column_name, one_or_each
from lightning_tpauc.functional._statistics import Comparison
from lightning_tpauc.module._classifier import TPAUCClassifier, predictor_of
from lightning_tpauc.module._loading import ModelMaker, first_network, is_of_classifier
from lightning_tpauc.reporting._figures import plot_importance
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._certifying import certify_stored, stored_decisions
from lightning_tpauc.run._checkpoints import checkpoint_in, read_checkpoint, run_of, saved_settings
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._own_classes import imported
from lightning_tpauc.run._parts import Part
from lightning_tpauc.run._single import evaluate_checkpoint
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._training import Training
from lightning_tpauc.serving._decision import Decision, Decisions, attempts_of, certified_by, judged_at
from lightning_tpauc.serving._ensemble import OWN_MODULE, Ensemble, Member, Recipe, scoring_method
from lightning_tpauc.serving._evaluating import evaluated, monitored
from lightning_tpauc.serving._explaining import ORDERS, explain, importance
from lightning_tpauc.serving._export import export
from lightning_tpauc.serving._points import points_table
from lightning_tpauc.serving._predicting import Extras, drift_of, predict
from lightning_tpauc.serving._predictor import Predictor

_OF_A_CERTIFICATE = {"ids", "groups", "by", "sample_weight", "ignore_index", "confidence", "prevalence"}
_OF_A_CERTIFICATE |= {"every_subgroup", "joint_guarantee"}


def configured_model(path: str | os.PathLike[str], class_path: str | None = None) -> ModelMaker | None:
    """Return what builds a user's module for a command: the class that it names, or else that of the run's config."""
    section = saved_settings(run_of(checkpoint_in(Path(path).expanduser()))).get("model", {})
    if "class_path" in section and class_path in (None, section["class_path"]):
        return Part(imported("model", section["class_path"]), section["init_args"]).build
    if class_path is None:
        return None
    return imported("model", class_path)


class Run:
    """A trained model with its preprocessing and its threshold. ``train`` returns one, and ``Run.load`` opens one.

    Attributes:
        folder: The run's folder, or None for a checkpoint that has been taken out of it.
        evaluations: A dict of the evaluations that ``train`` has just made. "val" is the validation of the best
            checkpoint. With ``folds``, "oof" holds the out-of-fold evaluation instead. "test" is added by
            ``then_test``.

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
        spec: RunSpec | None = None,
    ) -> None:
        self.folder, self.training = folder, training
        self.evaluations: dict[str, Any] = {}
        self._checkpoint, self._make, self._deploy, self._spec = checkpoint, make, deploy, spec

    @classmethod
    def of(
        cls, module: nn.Module, *, min_tpr: Limit, max_fpr: Limit, labels: Sequence[str] | None = None, **options: Any
    ) -> "Run":
        """Wrap a copy of any trained torch module, so that it can be certified, saved, exported and monitored.

        It has no threshold until ``certify`` finds one, and its certificate rests on your word that the samples are
        new.

        Args:
            module: Its ``predict_step``, or else its ``forward``, gives a score for each sample and label, or the two
                logits of a negative and a positive class.
            min_tpr: The lowest true positive rate allowed, or 0 for no limit.
            max_fpr: The highest false positive rate allowed, or 1 for no limit.
            labels: The names of the labels, if there are several.
            options: ``aggregate``, ``confidence``, ``prevalence``, ``every_subgroup`` and ``joint_guarantee``, as in
                ``evaluate``.

        Examples:
            >>> run = Run.of(torch.nn.Identity(), min_tpr=0.9, max_fpr=0.2)
            >>> run.certify(torch.arange(200.0)[:, None], [0] * 100 + [1] * 100).certified
            True
        """
        if not isinstance(module, nn.Module):
            raise TypeError(f"`module` must be a torch module, and not a {type(module).__name__}.")
        regions, module = Regions.of(min_tpr, max_fpr, labels and checked_names(labels)), copy.deepcopy(module)
        weights = {"state_dict": {name: each.cpu() for name, each in module.state_dict().items()}}
        recipe = Recipe(checked=scoring_method(module), is_plain=True)
        model = Ensemble([Member(OWN_MODULE, module, checkpoint=weights)], regions.label_shape, recipe=recipe).eval()
        decisions = {label: Decision(region) for label, region in regions.by_name.items()}
        run = cls(None, make=module)
        run.predictor = Predictor(Inputs(), model, decisions, evaluation=EvaluationOptions(**options))
        return run

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the model with its threshold and its verdict as one checkpoint, and return its path.

        A run that had no checkpoint stores any later verdict there too.
        """
        path, file = Path(path).expanduser().absolute(), io.BytesIO()
        if self._is_stored and path == self.checkpoint:
            return path
        dump(self.predictor.write_into(read_checkpoint(self.checkpoint) if self._is_stored else {}), file)
        write_output(path, file.getvalue(), "save")
        if not self._is_stored:
            self._checkpoint = path
        return path

    @property
    def _is_stored(self) -> bool:
        return self.folder is not None or self._checkpoint is not None

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        deploy: Deploy | None = None,
        *,
        model: ModelMaker | None = None,
    ) -> "Run":
        """Load a trained model from a run's folder or from a checkpoint file. The training data is not needed.

        Args:
            path: A checkpoint file, or a run's folder. For a folder, the best checkpoint is loaded.
            device: The device to run the model on.
            deploy: Another threshold than the run's own: "safest", "certified" or a number. With several labels, you
                can pass a dict by label.
            model: If you trained your own module, pass its class or a function that builds it. A
                class is called with the hyperparameters that the checkpoint holds. The checkpoint may come from any
                Trainer.
        """
        checkpoint = checkpoint_in(Path(path).expanduser().absolute())
        run = cls(run_of(checkpoint), checkpoint, make=model, deploy=deploy)
        run.predictor.check_scoring()
        run.model.to(device)
        return run

    @property
    def checkpoint(self) -> Path:
        """The path of the checkpoint that this run uses."""
        return self._checkpoint or checkpoint_in(self.folder or Path())

    @cached_property
    def predictor(self) -> Predictor:
        """The object that does the scoring for ``predict`` and the other methods."""
        checkpoint, make = read_checkpoint(self.checkpoint), self._make
        network = first_network(checkpoint)
        if make is None and is_of_classifier(network) and "backbone" not in network["hyper_parameters"]:
            options = saved_settings(self.folder).get("model", {})
            if "backbone" in options:  # which names the network by its class
                make = Part(TPAUCClassifier, options).build
        return predictor_of(checkpoint, make).deploying(self._deploy)

    @property
    def model(self) -> Any:
        """The trained classifier, or your own module, in eval mode.

        With folds or a blend it is their ensemble, whose ``members`` hold the module of each fold.
        """
        model = self.predictor.model
        if not model.is_one_network:
            return model
        return model.network

    @property
    def labels(self) -> list[str] | None:
        """The names of the labels, or None if there is only one."""
        return self.predictor.regions.names

    @property
    def threshold(self) -> Any:
        """The score at or above which a sample is flagged as positive, or None if the run has no threshold.

        With several labels, this is a dict by label.
        """
        return one_or_each({label: each.threshold for label, each in self.predictor.decisions.items()})

    @property
    def guarantee(self) -> Any:
        """A ``Guarantee`` that says whether the threshold is certified to meet the TPR and FPR limits.

        Only ``certify`` and ``fit --then_test`` make it so. With several labels, this is a dict by label.
        """
        return one_or_each(self.predictor.guarantees)

    @property
    def attempts(self) -> pd.DataFrame:
        """A row for each attempt to certify and each label: when it was made, on what, and with which verdict."""
        rows = []
        for label, attempts in attempts_of(self.predictor.decisions).items():
            for time, found, seen in attempts:
                rows.append([time, label, *found.counts, seen, found.threshold, found.certified, found.shortfall])
        columns = ["time", "label", "positives", "negatives", "seen", "threshold", "certified", "shortfall"]
        return pd.DataFrame(rows, columns=columns)

    def certify(self, inputs: Any = None, target: Any = None, **options: Any) -> Any:
        """Try to certify the threshold on samples that shaped nothing, store the verdict, and return the ``Guarantee``.

        The threshold is kept if it lies within the samples' bounds, and is moved if another does. If none does, any
        earlier certificate is revoked. With several labels, the result is a dict by label.

        Args:
            inputs: New samples, in any form that ``predict`` accepts. By default the run's own test split.
            target: Their labels, in the form that ``evaluate`` takes.
            options: For new samples: ``ids``, ``groups``, ``by``, ``sample_weight``, ``ignore_index``, ``confidence``,
                ``prevalence``, ``every_subgroup`` and ``joint_guarantee``, as in ``evaluate``.
        """
        if (inputs is None) != (target is None) or options.keys() - (set() if inputs is None else _OF_A_CERTIFICATE):
            raise TypeError(
                f"Give `certify` nothing, or `inputs` and `target` with any of {sorted(_OF_A_CERTIFICATE)}."
            )
        predictor = self.predictor
        if self._is_stored and not predictor.model.is_like(Run.load(self.checkpoint, model=self._make).predictor.model):
            raise ValueError(f"The model is no longer the one in {shown(self.checkpoint)}. Load the run again.")
        with brief_errors():
            if inputs is None:
                decisions = self._certified_on_test_split()
            else:
                (evaluation,) = evaluated([predictor], inputs, target, options)
                judge = partial(certify_stored, self.checkpoint) if self._is_stored else certified_by
                decisions = judge(evaluation, predictor.decisions)
        self.predictor = replace(predictor, decisions=decisions)
        if not predictor.inputs.forms and not self._is_stored:  # which an export needs
            forms = forms_of(next(iter(predictor.read(inputs).batches)))
            self.predictor = replace(self.predictor, inputs=Inputs(forms))
        return self.guarantee

    def _certified_on_test_split(self) -> Decisions:
        if self.folder is None:
            raise ValueError("Without its folder, a run has no test split. Give `certify` new `inputs` and `target`.")
        with warnings.catch_warnings(), isolate_rng(include_cuda=False):
            hide_noise()
            spec = self._spec or parse_command("test", Arguments.of({"ckpt_path": self.checkpoint})).spec
            evaluation = replace(spec.evaluation, deploy=self._deploy)
            quiet = spec.trainer.with_options(enable_progress_bar=False)
            spec = replace(spec, trainer=quiet, evaluation=evaluation, start=str(self.checkpoint)).on_one_device()
            if evaluate_checkpoint("certify", spec, writes=False)[1] is None:
                raise ValueError(
                    "The test split is too small for the region. Give `certify` new `inputs` and `target`."
                )
        return stored_decisions(read_checkpoint(self.checkpoint))

    def predict(
        self, inputs: Any, *, probability: bool = False, prevalence: Limit | None = None, reasons: bool = False
    ) -> pd.DataFrame:
        """Score new samples, and return a DataFrame with the columns ``id``, ``score`` and ``flagged``.

        The rows are in the order of the inputs, and a pandas index is kept. ``score`` is a logit, and ``flagged`` says
        whether it reaches the threshold. If the run has no threshold, every flag is a missing value. With several
        labels, each label has its own columns ``score_NAME`` and ``flagged_NAME``.

        You get a warning if ``drift`` finds a change.

        Args:
            inputs: For a table model, a DataFrame, a file, or an array of its columns. For an image model, a folder, or
                one or a list of files or PIL images. For any model, the network's own input: a tensor, a dict of
                tensors, a Dataset or a DataLoader.
            probability: Add the column ``probability``, the calibrated chance that the sample is positive.
            prevalence: The share of positives that you expect among samples like these. The default is the run's
                ``prevalence`` option if it was set, and otherwise the share in the training data.
            reasons: For a table model, add ``reason_1`` to ``reason_3``: the columns that raise a flagged row's score
                most. ``reason_1_value`` is the cell, or the words of a text, and ``reason_1_part`` is what it adds.
        """
        with brief_errors():
            extras = Extras(probability, prevalence, reasons)
            extras.check(self.predictor)
            return predict(self.predictor, self.predictor.read(inputs), extras, index=index_of(inputs))

    def evaluate(self, inputs: Any, target: Any, **options: Any) -> Any:
        """Score labelled samples, and evaluate them at the run's threshold, as the ``test`` command does.

        Samples that shaped the model are left out, and the result counts them in ``seen``. The run is not changed.
        The region, the groups, ``by``, ``aggregate``, ``prevalence`` and ``confidence`` default to the run's settings.

        Args:
            inputs: The samples, in any form that ``predict`` accepts.
            target: 1 or True for each positive, and 0 or False for each negative. With several labels, give a column
                for each, with NaN where a label was not measured. A DataFrame's columns are found by the labels' names.
            options: Options of the function ``evaluate``, which override the run's settings, and ``ids``, the names
                that ``tpauc_step`` knows samples by.
        """
        with brief_errors():
            (evaluation,) = evaluated([self.predictor], inputs, target, options)
        if "threshold" in options:
            return evaluation
        return judged_at(evaluation, self.predictor.decisions)

    def versus(self, other: "Run", inputs: Any, target: Any, **options: Any) -> Comparison:
        """Compare this run's TPAUC with another's by the paired bootstrap, on samples that neither has seen.

        The result has the ``difference``, this run's minus the other's, its ``low`` and ``high``, and a ``p_value``.
        The region and the other settings are this run's, and the arguments are those of ``evaluate``.
        """
        if other.labels != self.labels:
            raise ValueError(f"Two runs can be compared only on the same labels, got {self.labels} and {other.labels}.")
        with brief_errors():
            own, others = evaluated([self.predictor, other.predictor], inputs, target, options)
        return own.versus(others)  # type: ignore[arg-type]

    def monitor(self, inputs: Any, target: Any, **options: Any) -> Monitoring:
        """Score samples from production, and check whether the threshold has broken its TPR or FPR limit.

        Args:
            inputs: All cases so far, in any form that ``predict`` accepts.
            target: The true labels, in the form that ``evaluate`` takes, with NaN where a label is not known.
            options: Options of the function ``monitor``. The threshold, the limits, ``time``, ``groups`` and ``by``
                default to the run's.
        """
        with brief_errors():
            return monitored(self.predictor, inputs, target, options)

    def drift(self, inputs: Any, *, prevalence: Limit | None = None) -> pd.DataFrame:
        """Compare new inputs with those of training, before any outcome is known.

        The result has a row for the flags and one for each column. ``changed`` is True if a difference is both
        significant and large enough to matter. ``what`` names the share of the rows that shows it, or that differs
        most, which is ``usual`` in training and ``now`` here. Images and other inputs are judged by their scores.

        Args:
            inputs: The samples, in any form that ``predict`` accepts.
            prevalence: The share of positives that you expect among them, as in ``predict``.
        """
        with brief_errors():
            reading = self.predictor.read(inputs)
            return drift_of(self.predictor, reading, self.predictor.scores_of(reading), prevalence)

    def explain(self, inputs: Any, *, orders: int = ORDERS) -> pd.DataFrame:
        """Return how much each column contributes to each row's score. The model must be trained on a table.

        The contributions are Shapley values. For each row, they add up to the row's score minus the score of a typical
        row, which is in the result's ``attrs["typical_score"]``. With several labels, ``result[LABEL]`` holds the
        contributions for one label.

        Args:
            inputs: A DataFrame or a file.
            orders: How many random orders of the columns are averaged. A linear or additive model is explained exactly,
                and does not need them.
        """
        with brief_errors():
            return explain(self.predictor, inputs, orders)

    def importance(self, inputs: Any, target: Any, *, plot: Any = None, seed: int = 0, **options: Any) -> pd.DataFrame:
        """Return how much the two-way partial AUC (TPAUC) drops when each column of a table is shuffled.

        The result has the drop in ``importance``, and the ends of its interval in ``low`` and ``high``.

        Args:
            inputs: A DataFrame or a file, with rows that were not used to train the model.
            target: The true labels, in the form that ``evaluate`` takes. With several labels, the mean TPAUC is used.
            plot: A PNG, SVG or PDF file, or matplotlib's axes, to draw the result into.
            seed: Seeds the shuffles and the intervals.
            options: Options of the function ``evaluate``, such as ``groups``.
        """
        with brief_errors():
            table = importance(self.predictor, inputs, target, seed, options)
        if plot is not None:
            plot_importance(table, plot)
        return table

    @property
    def members(self) -> pd.DataFrame:
        """A table of the kinds of model in a blend, each with its held-out ``tpauc`` and its ``weight``.

        A kind with a weight of 0 is dropped from the blend.
        """
        names = [column_name("weight", label) for label in self.predictor.decisions]
        rows = {kind: [share.tpauc, *share.weights] for kind, share in self.predictor.model.blend.items()}
        return pd.DataFrame(list(rows.values()), pd.Index(rows, name="member"), ["tpauc", *names])

    def points(self) -> pd.DataFrame:
        """Return a linear or additive table model as a scorecard. A sample's points add up to its score.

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
        """Export the model to an .onnx file or a ``torch.export`` program (.pt2).

        The method also writes a JSON file beside the exported file, and returns the path of that JSON file. The export
        is checked against this run before it is written. docs/reference/outputs.md describes the inputs of the exported
        model.

        Args:
            path: The file to write, ending in .onnx or .pt2.
            example: An example batch. Give one if the inputs will have a different shape than in training.
            probability: Give the file a second output, the calibrated probability.
            prevalence: The share of positives that the probability assumes, as in ``predict``.
        """
        return export(self.predictor, Path(path).expanduser(), example, probability, prevalence)

    def __repr__(self) -> str:
        return f"Run({str(self.folder or self._checkpoint)!r})"
