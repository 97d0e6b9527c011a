"""One training run of a comparison, its data, and the folder that keeps what runs leave."""

import copy
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc._files import atomic_write, is_damaged, write_text
from lightning_tpauc._types import Options
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.functional._labels import Limit, Regions
from lightning_tpauc.migrations._runs import rekey_trial
from lightning_tpauc.run._building import data_digest
from lightning_tpauc.run._parts import Part
from lightning_tpauc.run._spec import RunSpec

Limits = tuple[Limit, Limit]  # min_tpr and max_fpr
Record = dict[str, Any]

RECORD_FORMAT = 1
STRICT = "-strict"  # ends the digest of data whose copies, or whose times with groups, change its split
_KEYED = ("data_digest", "regions", "fold", "reference", "labelling")


class Truth(NamedTuple):
    """What is known of some samples, against which their scores are evaluated."""

    target: Any
    groups: Any = None
    weights: Any = None

    @classmethod
    def of(cls, plan: Any, split: str) -> "Truth":
        """Return that of a split."""
        rows = plan.splits[split]
        return cls(plan.target(rows), plan.groups(rows), plan.weights(rows))

    @classmethod
    def kept_in(cls, samples: dict[str, np.ndarray]) -> "Truth":
        """Return that of ``samples_to_keep``."""
        return cls(*map(samples.get, cls._fields))


def ordering_value(found: AnyEvaluation) -> float:
    """Return the TPAUC if it is above 0, and else the signed value. For one label that is the signed value itself."""
    if found.tpauc > 0:
        return found.tpauc
    return found.signed


@dataclass(frozen=True, eq=False)
class Trial:
    """Everything that decides a run's result, and nothing else, so that its key may name that result.

    Attributes:
        spec: What is trained, and how it is evaluated.
        data_digest: Tells a file that was edited from the one that was trained on.
        regions: Where the run is scored.
        fold: A fold's number and the number of folds. Such a run never sees the test split.
        reference: The name of the usual tool that is fitted in place of the classifier, if any.
        labelling: With many labels, their names and those that are ``left_out``, as ``Regions.of`` takes them.
    """

    spec: RunSpec
    data_digest: str
    regions: tuple[Limits, ...]
    fold: tuple[int, int] | None = None
    reference: str | None = None
    labelling: Options = field(default_factory=dict)

    @property
    def trainer(self) -> Options:
        return self.spec.trainer.options

    @property
    def model(self) -> Options:
        return self.spec.model.options

    @property
    def data(self) -> Options:
        return self.spec.data.options

    def evaluate(self, scores: object, truth: Truth, limits: Limits, **more: Any) -> AnyEvaluation:
        """Evaluate scores in one region, as ``test`` would."""
        regions, options = (
            Regions.of(*limits, **self.labelling),
            {"groups": truth.groups, "sample_weight": truth.weights},
        )
        return self.spec.evaluation.evaluate(scores, truth.target, regions, **options | more)

    def signed_values(self, scores: object, truth: Truth) -> list[float]:
        """Return the TPAUC in each region, or how far the scores are from it."""
        return [ordering_value(self.evaluate(scores, truth, limits)) for limits in self.regions]

    def facts(self, options_of: Callable[[Part], Options]) -> Options:
        """Return all that decides the result, with the model's and the data's options as a function gives them."""
        trainer, data = self.spec.trainer.chosen_options(), options_of(self.spec.data)
        source = data["source"].get("init_args", {})
        for options, name in ((trainer, "accelerator"), (data, "num_workers"), (source, "download")):
            options.pop(name, None)  # they change how a run is made, and not what it is
        if data["source"]["class_path"] == "lightning_tpauc.data.Table":  # its digest says which, wherever it lies
            del source["path"]
            source.update({name: True for name in ("val_path", "test_path") if source.get(name)})
        parts = {"trainer": trainer, "model": options_of(self.spec.model), "data": data}
        return parts | {name: getattr(self, name) for name in _KEYED} | {"aggregate": self.spec.evaluation.aggregate}

    @cached_property
    def key(self) -> str:
        """The name of this run's files. Defaults count too, since another version may have other ones."""
        facts = self.facts(Part.all_options)
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:20]


def samples_to_keep(scores: list[np.ndarray], truth: Truth) -> dict[str, np.ndarray]:
    """Return what is kept of a run's test: the scores for each region, and what is known of the samples."""
    if truth.groups is not None:  # numbered, since their names are people's ids
        truth = truth._replace(groups=np.unique(truth.groups.astype(str), return_inverse=True)[1])
    known = {name: values for name, values in truth._asdict().items() if values is not None}
    return {"scores": np.stack(scores).astype(np.float64)} | known


class RunFolder:
    """The files of all runs. A run is done once its record exists, whichever process or machine wrote it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._records: dict[str, Record] = {}
        self._rekeyed: set[str] = set()

    def file(self, run: Trial, suffix: str) -> Path:
        """Return the path of one of a run's files."""
        return self.path / f"{run.key}.{suffix}"

    def record(self, run: Trial) -> Record | None:
        """Return what a run measured, or None if it is to be made, which a damaged one is again."""
        path, samples = self.file(run, "json"), self.file(run, "npz")
        if run.key not in self._rekeyed and not path.is_file():
            self._rekeyed.add(run.key)
            rekey_trial(self.path, run.key, run.facts(Part.all_options), run.facts(Part.chosen_options))
        if run.key in self._records or not path.is_file():
            return self._records.get(run.key)
        try:
            record = json.loads(path.read_bytes())
            version = record["format"]
        except (ValueError, KeyError, TypeError):
            return None
        if version > RECORD_FORMAT:
            raise ValueError(f"{path} was written by a later version. Upgrade lightning-tpauc.")
        if "test" in record and (not samples.is_file() or is_damaged(samples)):
            return None
        self._records[run.key] = record
        return record

    def keep(self, run: Trial, record: Record, test: dict[str, np.ndarray] | None = None) -> None:
        """Write a run's results. The record goes last, since it says that the run is done."""
        if test:
            with atomic_write(self.file(run, "npz")) as file:
                np.savez(file, **test)  # type: ignore[arg-type]
        settings = {"model": run.model, "data": run.data, "fold": run.fold}
        write_text(self.file(run, "json"), json.dumps({"format": RECORD_FORMAT, **record, **settings}))

    def test_samples(self, run: Trial) -> dict[str, np.ndarray]:
        """Return a run's test ``scores``, with a row for each region, and their ``Truth``."""
        with np.load(self.file(run, "npz"), allow_pickle=False) as arrays:
            return dict(arrays)


@lru_cache(maxsize=1)
def _planned_data(
    options: str, digest: str, fold: tuple[int, int] | None, labels: tuple[str, ...], inputs: object
) -> LongTailDataModule:
    """Models that take other ``inputs`` cannot share a source."""
    data = Part(LongTailDataModule, json.loads(options)).build()
    data.split_strictly(digest.endswith(STRICT))
    if data_digest(data) != digest.removesuffix(STRICT):
        raise ValueError("The data changed during the comparison. Start the command again.")
    data.expect_labels(list(labels) or None)
    if fold:
        data.hold_out_fold(*fold)
    return data


def data_of(trial: Trial) -> LongTailDataModule:
    """Return a DataModule of the trial's own, whose source may already be in memory."""
    model = trial.spec.model.build()
    inputs, labels = (
        (model.embeds_inputs, model.image_size, model.asked_image_size, model.resizing, model.keeps_small_images),
        tuple(trial.labelling.get("labels", ())),
    )
    data = copy.copy(_planned_data(json.dumps(trial.data), trial.data_digest, trial.fold, labels, inputs))
    data.suit(model)
    return data
