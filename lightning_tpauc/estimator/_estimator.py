"""The classifier that scikit-learn sees. It trains without a trace: no file, no output, no new random state."""

import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch.utilities.seed import isolate_rng
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data
from typing_extensions import Self

from lightning_tpauc._types import Options, as_pandas
from lightning_tpauc.data.sources._tabular import Table
from lightning_tpauc.evaluation._scorer import screened_class
from lightning_tpauc.functional._inputs import check_aligned
from lightning_tpauc.functional._labels import UNNAMED
from lightning_tpauc.run._arguments import Arguments, Word
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._train import train
from lightning_tpauc.serving._predicting import calibrations_at

_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")  # which Lightning sets


@contextmanager
def _without_a_trace(verbose: bool) -> Iterator[None]:
    variables, level = {name: os.environ.get(name) for name in _SEED_VARIABLES}, logging.root.manager.disable
    logging.disable(level if verbose else max(level, logging.INFO))
    try:
        with isolate_rng(include_cuda=False):
            yield
    finally:
        logging.disable(level)
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@lru_cache(maxsize=8)
def _parsed(words: tuple[Word, ...]) -> RunSpec:
    """A search fits one config many times, and parsing it takes longer than a small fit."""
    return parse_command("fit", Arguments(list(words), "estimator")).spec


def train_in_memory(config: Any, options: Mapping[str, Any], frame: Any, roles: dict[str, Any], verbose: bool) -> Run:
    """Return a run that has no folder. ``roles`` names the frame's "label", and any "group" and "weight"."""
    fixed = {"data.source.path": "X", "data.source.label": "y", "data.positive_classes": [1], "data.test_share": 0}
    fixed |= {"trainer.enable_progress_bar": verbose, "trainer.logger": False}
    with _without_a_trace(verbose), tempfile.TemporaryDirectory() as folder:
        spec = _parsed(tuple(Arguments.of(config, fixed | dict(options)).words))
        features = [name for name in frame if name not in roles.values()]  # which is what X means
        given: Options = {"path": frame, "as_features": features}
        source = Table(**spec.source_options | roles | given)
        others = {name: value for name, value in spec.data.options.items() if name != "source"}
        data = replace(spec.data, options=others, objects={"source": source}, is_from_python=True)
        rarer = int(frame[roles["label"]].value_counts().min())
        folds = spec.folds and max(min(spec.folds, rarer), min(spec.folds, 2))  # so that each has both classes
        trainer = spec.trainer.with_options(default_root_dir=folder)
        trained = train(replace(spec, trainer=trainer, data=data, folds=folds, draws=False))
        run = Run(None)
        run.predictor, run.evaluations = trained.predictor, trained.evaluations
    return run


class TPAUCEstimator(ClassifierMixin, BaseEstimator):
    """A binary scikit-learn classifier for tables that is trained for the two-way partial AUC.

    It trains one of the presets for tables, and writes no files.

    Args:
        config: A preset such as "blend", "additive" or "tabular", or anything else that ``train`` takes as its config.
        min_tpr: The lowest true positive rate that counts. By default the config's.
        max_fpr: The highest false positive rate that counts. By default the config's.
        options: Other options of ``train`` by their dotted names, such as ``{"members": ["trees"]}``.
        pos_label: The class that you screen for. By default the larger of two numbers. Of two words it is the one that
            means a finding, such as "yes", or the one beside "ok" or "normal", or else the rarer.
        random_state: Seeds the cross-validation folds and the models that are trained. By default the config's seeds
            are used.
        verbose: Whether to show the progress.

    Attributes:
        run_: The trained ``Run``. Use it for the threshold's guarantee, the held-out evaluation and export.
        pos_label_: The class that is screened for.
        classes_: The two classes.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
        >>> model = TPAUCEstimator("additive", min_tpr=0.9, max_fpr=0.1, pos_label=0).fit(X, y)
        >>> model.predict(X[:2]).tolist(), model.run_.guarantee.shortfall
        ([0, 0], 'chosen')
    """

    def __init__(
        self,
        config: Any = "blend",
        *,
        min_tpr: float | None = None,
        max_fpr: float | None = None,
        options: Mapping[str, Any] | None = None,
        pos_label: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.config = config
        self.min_tpr = min_tpr
        self.max_fpr = max_fpr
        self.options = options
        self.pos_label = pos_label
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """A DataFrame keeps its columns' types. Columns without names are called x0, x1 and so on."""
        X = as_pandas(X)
        if isinstance(X, pd.DataFrame):
            frame = validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            frame = pd.DataFrame(validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False))
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(self.n_features_in_)])
        return frame.infer_objects().set_axis(list(names), axis=1).reset_index(drop=True)

    def _target(self, y: Any) -> np.ndarray:
        if y is None:
            raise ValueError("TPAUCEstimator requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) != 2:
            if len(self.classes_) == 1:
                found = "1 class"
            else:
                found = f"{len(self.classes_)} classes"
            raise ValueError(
                f"Only binary classification is supported, and `y` has {found}. For many labels, use `train`."
            )
        if self.pos_label is not None and self.pos_label not in self.classes_.tolist():
            raise ValueError(f"`pos_label` is {self.pos_label!r}, and the classes are {self.classes_.tolist()}.")
        self.pos_label_ = screened_class(y) if self.pos_label is None else self.pos_label
        self._positive = self.classes_.tolist().index(self.pos_label_)
        return (y == self.pos_label_).astype(np.int64)

    def _options(self) -> Options:
        given = {"model.min_tpr": self.min_tpr, "model.max_fpr": self.max_fpr}
        seed = self.random_state
        if seed is not None and not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        given |= {"seed_everything": seed, "data.seed": seed}
        return {name: value for name, value in given.items() if value is not None} | dict(self.options or {})

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Train the model, and choose its threshold on the config's cross-validation folds or validation split.

        Args:
            X: A DataFrame or an array. It may have missing values, categories and dates.
            y: The class of each row.
            groups: The group of each row, such as its patient. The rows of a group stay in one fold.
            sample_weight: A weight for each row.
        """
        frame, columns = self._frame(X, reset=True), {"label": self._target(y)}
        rows = X.iloc[:, 0] if isinstance(X, pd.DataFrame) else None
        check_aligned(X=rows, y=y, groups=groups, sample_weight=sample_weight)
        for role, values in (("group", groups), ("weight", sample_weight)):
            if values is not None:
                columns[role] = column_or_1d(values)
        check_consistent_length(frame, *columns.values())
        roles = {role: f"the estimator's {role}" for role in columns}
        frame = frame.assign(**{roles[role]: values for role, values in columns.items()})
        self.run_ = train_in_memory(self.config, self._options(), frame, roles, self.verbose)
        if self.run_.threshold is None:
            nearest = self.run_.predictor.decisions[UNNAMED].nearest
            if nearest is None:
                raise ValueError("The held-out rows have only one class that counts. Check `y` and `sample_weight`.")
            warnings.warn(
                f"No threshold meets the limits, so the one nearest to the limits is used. {self.run_.guarantee}",
                stacklevel=2,
            )
            self.run_.predictor = self.run_.predictor.deploying(nearest)
        return self

    @property
    def threshold_(self) -> float:
        """The run's threshold, on the scale of the run's scores. It follows ``run_.certify``."""
        return self.run_.threshold

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "run_")
        predictor = self.run_.predictor
        return predictor.scores_of(predictor.read(self._frame(X, reset=False)))[:, 0]

    def decision_function(self, X: Any) -> np.ndarray:
        """Return how far each row's score is from the threshold.

        As in scikit-learn, it is above 0 where ``predict`` gives ``classes_[1]``, whichever class is screened for.
        """
        scores = self._scores(X)
        margins = scores - np.nextafter(self.threshold_, -np.inf)  # a score at the threshold is flagged
        return margins if self._positive else -margins

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class, which is the one screened for wherever the run flags the row."""
        is_later_class = self.decision_function(X) > 0
        return self.classes_[is_later_class.astype(np.int64)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, calibrated on held-out samples for the training data's class balance."""
        scores = self._scores(X)
        positive = calibrations_at(self.run_.predictor, None)[UNNAMED].probabilities(scores)
        return np.stack([1 - positive, positive] if self._positive else [positive, 1 - positive], 1)
