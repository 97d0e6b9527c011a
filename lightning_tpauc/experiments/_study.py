"""The objectives and settings of a comparison, the runs that they need, and which of them validation chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

from sklearn.model_selection import ParameterGrid, ParameterSampler

from lightning_tpauc._types import Options
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.experiments._runs import STRICT, Limits, RunFolder, Trial
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.losses._named import describe_objective, make_objective
from lightning_tpauc.migrations._runs import with_earlier_warmup
from lightning_tpauc.module._classifier import TPAUCClassifier
from lightning_tpauc.run._parts import Part
from lightning_tpauc.run._spec import RunSpec

BASELINE = "bce"
DEFAULT_OBJECTIVES = (BASELINE, "band", "tpauc", "scaled-sigmoid+bce")
_RATE_FACTORS = (0.1, 1, 3)
_MOST_TRIALS = 1000
_WARMUP_LENGTHS = ("warmup_epochs", "warmup_share")

Search = Mapping[str, Sequence[Any]]

_ENOUGH_POSITIVES, _DEFAULT_FOLDS = 100, 3


@dataclass(frozen=True)
class Candidate:
    """An objective, the settings that are tried for it, and the classifier's whole options under each of them."""

    name: str
    settings: list[Options]
    models: list[Options]


def _changed(model: Options, changes: Options) -> Options:
    for name in changes:
        if name in ("min_tpr", "max_fpr"):
            raise ValueError(f"`{name}` must be the same for all objectives. To score several regions, use --regions.")
        if name not in model:
            close = get_close_matches(name.rpartition(".")[2], model, 1)
            if close:
                advice = f"Did you mean {close[0]}?"
            else:
                advice = "See the --model options in --help_all."
            raise ValueError(f"--objectives and --search take the model's options, and {name!r} is not one. {advice}")
    if any(changes.get(name) is not None for name in _WARMUP_LENGTHS):  # one length replaces the other
        model = model | dict.fromkeys(_WARMUP_LENGTHS)
    return model | changes


def _default_entries(model: Options) -> dict[str, Options]:
    entries: dict[str, Options] = {name: {} for name in DEFAULT_OBJECTIVES}
    own, built = model["objective"], Part(TPAUCClassifier, model).build()
    usual = [make_objective(name) for name in DEFAULT_OBJECTIVES]  # type: ignore[arg-type]
    if describe_objective(built.tpauc_objective) not in map(describe_objective, usual):
        entries[own if isinstance(own, str) else "config"] = {"objective": own}
    return entries


def _with_baseline(entries: Mapping[str, Options | None]) -> dict[str, Options]:
    if any(not isinstance((entry or {}).get("search", {}), dict) for entry in entries.values()):
        raise ValueError("An objective's `search` takes lists of values by option, such as {weight_decay: [0, 0.1]}.")
    baseline = entries.get(BASELINE) or {}
    if {"objective", "warmup_objective"} & {*baseline, *baseline.get("search", ())}:
        raise ValueError(
            f"{BASELINE!r} is the baseline, so its loss cannot be changed. Give your variant another name."
        )
    others = {name: {"objective": name} | (entry or {}) for name, entry in entries.items() if name != BASELINE}
    return {BASELINE: baseline | {"objective": BASELINE, "warmup_objective": BASELINE}, **others}


def _budget(grids: Mapping[str, Search], trials: int | None) -> int:
    for grid in grids.values():
        for name, values in grid.items():
            if not isinstance(values, list) or not values:
                raise ValueError(f"The search needs a list of values for `{name}`, such as [0.01, 0.1]; got {values}.")
    sizes = {name: len(ParameterGrid(grid)) for name, grid in grids.items()}
    smallest = min(sizes, key=sizes.__getitem__)
    budget = sizes[smallest] if trials is None else trials
    if not 1 <= budget <= min(sizes[smallest], _MOST_TRIALS):
        raise ValueError(
            f"Every objective gets equally many trials, from 1 to {_MOST_TRIALS}, and {smallest!r} has "
            f"{sizes[smallest]} settings to try. Change --trials ({budget}) or --search."
        )
    return budget


def default_search(model: Options) -> dict[str, list[float]]:
    """Return three learning rates around the config's."""
    return {"learning_rate": [float(f"{model['learning_rate'] * factor:.6g}") for factor in _RATE_FACTORS]}


def make_candidates(
    model: Options,
    objectives: Sequence[str] | Mapping[str, Options | None] | None,
    search: Search | None,
    trials: int | None,
) -> list[Candidate]:
    """Return the baseline and then the other objectives. Any mistake in their options is raised now.

    Args:
        model: The config's classifier.
        objectives: Names, or for each name the options that differ, with its own additions under ``search``.
        search: The values to try for each option. By default three learning rates around the config's.
        trials: How many settings each objective tries. By default the size of the smallest grid.
    """
    if objectives is None:
        objectives = _default_entries(model)
    entries = _with_baseline(objectives if isinstance(objectives, Mapping) else dict.fromkeys(objectives))
    if search is None:
        search = default_search(model)
    if {"objective", "warmup_objective"} & set(search):
        raise ValueError("--search applies to the baseline too, so it cannot change the loss. Use --objectives.")
    grids = {name: {**search, **entry.pop("search", {})} for name, entry in entries.items()}
    budget, candidates = _budget(grids, trials), []
    for name, entry in entries.items():
        if fixed := sorted(set(entry) & set(grids[name]) - {"objective"}):
            raise ValueError(
                f"{name!r} fixes `{fixed[0]}`, which is also searched. List its values under its `search`."
            )
        whole = ParameterGrid(grids[name])
        settings = list(whole if len(whole) == budget else ParameterSampler(grids[name], budget, random_state=0))
        candidates.append(Candidate(name, settings, [_changed(model, entry | setting) for setting in settings]))
        for options in candidates[-1].models:
            Part(TPAUCClassifier, options).build()
    return candidates


class Validation(NamedTuple):
    """A mean validation TPAUC. Values that miss the region are all 0, and are then ordered by their distance."""

    tpauc: float
    signed: float

    @classmethod
    def of(cls, signed_values: Sequence[float]) -> "Validation":
        """Average the signed values of folds."""
        return cls(fmean(max(value, 0.0) for value in signed_values), fmean(signed_values))

    @classmethod
    def mean(cls, values: Sequence["Validation"]) -> "Validation":
        """Average over seeds."""
        return cls(*map(fmean, zip(*values, strict=True)))


@dataclass
class Outcomes:
    """The runs that have finished, and the errors of those that failed since this command started."""

    folder: RunFolder
    errors: dict[str, str] = field(default_factory=dict)

    def is_settled(self, run: Trial) -> bool:
        """Say whether there is nothing left to do for a run."""
        return run.key in self.errors or self.folder.record(run) is not None


def checked_folds(data: LongTailDataModule, folds: int | None, regions: Sequence[Regions]) -> int:
    """Return the number of folds, or 1 for none, once every split that will be scored is known to be large enough."""
    if folds is None:
        positives = sum(counts.positives for counts in data.plan().counts("val").values())
        folds = 1 if positives >= _ENOUGH_POSITIVES else _DEFAULT_FOLDS
        if data.plan().catalog.folds is not None:
            folds = len(data.fold_names(0))
    for region in regions:
        data.check_splits(region, None)
        if folds != 1:
            data.checked_folds(folds, region)
    return folds


@dataclass
class Study:
    """All objectives on one data set. Each seed has its own split, and its own choice of settings.

    Attributes:
        name: The data set's name, where there are several.
        spec: What all its runs have in common.
        digest: See ``data_digest``.
        candidates: The baseline first.
        seeds: Each sets the split, the batches and the initial weights.
        regions: The first is the one that the winner's config is for.
        folds: 1 for no cross-validation.
        test_overlap: The chance that a test sample of one seed is also one of another.
        labelling: See ``Trial``.
    """

    name: str
    spec: RunSpec
    digest: str
    candidates: list[Candidate]
    seeds: list[int]
    regions: tuple[Limits, ...]
    folds: int
    test_overlap: float
    labelling: Options

    def spec_of(self, model: Options, seed: int) -> RunSpec:
        """Return the spec of one classifier on one seed's split."""
        parts: Options = {
            "model": replace(self.spec.model, options=model),
            "data": self.spec.data.with_options(seed=seed),
        }
        return replace(self.spec, seed_everything=seed, **parts)

    @cached_property
    def _runs(self) -> dict[tuple[int, str, int, int | None], Trial]:
        """Every run that may be needed. Those of one split come together, so that it is read once."""
        folds: list[int | None] = [*range(self.folds), None] if self.folds > 1 else [None]
        return {
            (seed, candidate.name, setting, fold): Trial(
                self.spec_of(candidate.models[setting], seed),
                self.digest,
                self.regions,
                None if fold is None else (fold, self.folds),
                labelling=self.labelling,
            )
            for seed in self.seeds
            for fold in folds
            for setting in range(self.trials)
            for candidate in self.candidates
        }

    @property
    def trials(self) -> int:
        """The settings that each objective tries."""
        return len(self.candidates[0].settings)

    def full_run(self, seed: int, name: str, setting: int) -> Trial:
        """Return the run that ``fit`` would make: on the training split, with the best validation epoch."""
        return self._runs[seed, name, setting, None]

    def tuning_runs(self, seed: int, name: str, setting: int) -> list[Trial]:
        """Return the runs whose validation values judge a setting."""
        return [self._runs[seed, name, setting, fold] for fold in (range(self.folds) if self.folds > 1 else [None])]

    def validation(self, seed: int, name: str, region: int, folder: RunFolder) -> dict[int, Validation]:
        """Return the value of each setting whose tuning runs have all finished."""
        records = {s: list(map(folder.record, self.tuning_runs(seed, name, s))) for s in range(self.trials)}
        return {
            setting: Validation.of([record["val"][region] for record in found if record])
            for setting, found in records.items()
            if None not in found
        }

    def choice(self, seed: int, name: str, region: int, folder: RunFolder) -> int | None:
        """Return the best setting on this seed's validation data, if any has finished."""
        values = self.validation(seed, name, region, folder)
        return max(values, key=values.__getitem__, default=None)

    def _chosen_runs(self, seed: int, folder: RunFolder) -> dict[str, Trial]:
        choices = [
            (c.name, self.choice(seed, c.name, r, folder)) for c in self.candidates for r in range(len(self.regions))
        ]
        runs = [self.full_run(seed, name, setting) for name, setting in choices if setting is not None]
        return {run.key: run for run in runs}

    @cached_property
    def _tuning(self) -> Mapping[int, list[Trial]]:
        by_seed: dict[int, dict[str, Trial]] = {seed: {} for seed in self.seeds}
        for (seed, _, _, fold), run in self._runs.items():
            if fold is not None or self.folds == 1:
                by_seed[seed][run.key] = run
        return {seed: list(runs.values()) for seed, runs in by_seed.items()}

    def as_begun(self, folder: RunFolder) -> "Study":
        """A stored comparison keeps its split and its warm-up, since all its runs must be made alike."""
        warming = [replace(each, models=list(map(with_earlier_warmup, each.models))) for each in self.candidates]
        for digest, candidates in product((self.digest, self.digest.removesuffix(STRICT)), (self.candidates, warming)):
            study = replace(self, digest=digest, candidates=candidates)
            changed = [each.name for each, own in zip(warming, self.candidates, strict=True) if each != own]
            runs = [run for (_, name, _, _), run in study._runs.items() if name in changed or not changed]
            if any(map(folder.record, runs)):
                return study
        return self

    def remaining(self, seed: int, outcomes: Outcomes) -> tuple[list[Trial], int]:
        """Return a seed's runs that can be made now, and the number of full runs that wait for their choice."""
        runs = [run for run in self._tuning[seed] if not outcomes.is_settled(run)]
        if runs:
            return runs, len(self.candidates) * (self.folds > 1)
        return [run for run in self._chosen_runs(seed, outcomes.folder).values() if not outcomes.is_settled(run)], 0
