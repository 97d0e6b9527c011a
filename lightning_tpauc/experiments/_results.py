"""From the runs' records to a table of results, the winner, and its gain over the baseline."""

import json
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev, variance
from typing import Any, NamedTuple

from scipy import stats

from lightning_tpauc._types import Options
from lightning_tpauc.evaluation._multilabel import each_label
from lightning_tpauc.experiments._references import reference_folder, reference_runs
from lightning_tpauc.experiments._runs import Limits, Trial, Truth
from lightning_tpauc.experiments._study import BASELINE, Candidate, Outcomes, Study, Validation
from lightning_tpauc.functional._labels import is_for_each
from lightning_tpauc.functional._statistics import UnreliableIntervalWarning

COLUMNS = (
    *("subset", "min_tpr", "max_fpr", "objective", "seed", "val_tpauc", "test_tpauc", "test_tpauc_last"),
    *("best_epoch", "chosen", "settings", "error"),
)
LABEL_COLUMNS = ("subset", "min_tpr", "max_fpr", "objective", "seed", "label", "test_tpauc")
_NO_TRAINING = ("", "", False, "{}", "")
_RESAMPLES = 500  # enough for a variance


class Gain(NamedTuple):
    """A mean paired difference from the baseline, with its interval."""

    mean: float
    low: float
    high: float


def paired_gain(differences: Sequence[float], test_variance: float, overlap: float, risk: float) -> Gain:
    """Average the seeds' differences. More seeds reuse the same samples, so they cannot shrink the interval to 0.

    Args:
        differences: One for each seed.
        test_variance: The variance of one difference that is due to drawing its test samples.
        overlap: The share of test samples that two seeds have in common, which is how much of that variance stays.
        risk: 1 minus the confidence.
    """
    count, mean = len(differences), fmean(differences)
    if count == 1:
        half = stats.norm.isf(risk / 2) * math.sqrt(test_variance)
    else:
        # A few seeds that happen to agree must not hide the noise that their different test samples are known to add.
        seen = variance(differences) / count
        total = max(seen, (1 - overlap) * test_variance / count) + overlap * test_variance
        freedom = (count - 1) * (total / seen) ** 2 if seen > 1e-12 else math.inf  # Welch-Satterthwaite
        half = stats.t.isf(risk / 2, freedom) * math.sqrt(total)
    return Gain(mean, max(mean - float(half), -1.0), min(mean + float(half), 1.0))


class _Result(NamedTuple):
    """One objective on one seed, with the setting that this seed's validation data chose."""

    run: Trial
    setting: Options
    validation: Validation
    test: float
    test_last: float
    best_epoch: int
    only_warmup: bool


@dataclass
class Summary:
    """An objective's results over the seeds that it finished. The spread is NaN for one seed."""

    name: str
    seeds: int
    val: float
    test: float
    spread: float
    test_last: float
    gain: Gain | None


class Standings:
    """One study in one region."""

    def __init__(self, study: Study, region: int, outcomes: Outcomes) -> None:
        self.study, self._region, self._outcomes = study, region, outcomes
        self.limits: Limits = study.regions[region]
        self._limit_cells = [json.dumps(limit) if is_for_each(limit) else limit for limit in self.limits]
        found = {c.name: {seed: self._result(c, seed) for seed in study.seeds} for c in study.candidates}
        self._results = {
            name: {seed: result for seed, result in by_seed.items() if result} for name, by_seed in found.items()
        }
        self._variances: dict[tuple[str, str], float] = {}
        self._references: dict[str, dict[int, _Result]] = {}
        self._reference_folder = reference_folder(outcomes.folder)
        for name, seed, run in reference_runs(study):
            if record := self._reference_folder.record(run):
                test, validation = max(record["test"][region], 0.0), Validation.of([record["val"][region]])
                self._references.setdefault(name, {})[seed] = _Result(run, {}, validation, test, math.nan, 0, False)

    def _result(self, candidate: Candidate, seed: int) -> _Result | None:
        study, region, folder = self.study, self._region, self._outcomes.folder
        setting = study.choice(seed, candidate.name, region, folder)
        if setting is None or not (record := folder.record(run := study.full_run(seed, candidate.name, setting))):
            return None
        validation = study.validation(seed, candidate.name, region, folder)[setting]
        test, last = (max(record[name][region], 0.0) for name in ("test", "test_last"))
        only_warmup = record["only_warmup"] and run.model["objective"] != run.model["warmup_objective"]
        return _Result(
            run, candidate.settings[setting], validation, test, last, record["best_epoch"][region], only_warmup
        )

    def _chosen_on(self, seed: int) -> str | None:
        values = {name: results[seed].validation for name, results in self._results.items() if seed in results}
        return max(values, key=values.__getitem__, default=None)  # a tie goes to the baseline, which is first

    def _error(self, name: str, seed: int) -> str:
        runs = [
            run
            for setting in range(self.study.trials)
            for run in (*self.study.tuning_runs(seed, name, setting), self.study.full_run(seed, name, setting))
        ]
        return next((self._outcomes.errors[run.key] for run in runs if run.key in self._outcomes.errors), "")

    def rows(self) -> list[list[Any]]:
        """Return a row of ``COLUMNS`` for each objective and seed."""
        rows = []
        for name, results in self._results.items():
            for seed in self.study.seeds:
                values: list[Any] = ["", "", "", "", False, ""]
                if result := results.get(seed):
                    values = [result.validation.tpauc, result.test, result.test_last, result.best_epoch]
                    values += [self._chosen_on(seed) == name, json.dumps(result.setting)]
                rows.append([self.study.name, *self._limit_cells, name, seed, *values, self._error(name, seed)])
        return rows

    def reference_rows(self) -> list[list[Any]]:
        """Return such rows for the usual tools, which have no epochs and are never chosen."""
        return [
            [self.study.name, *self._limit_cells, name, seed, result.validation.tpauc, result.test, *_NO_TRAINING]
            for name, results in self._references.items()
            for seed, result in results.items()
        ]

    def _test_samples(self, run: Trial) -> dict[str, Any]:
        return (self._reference_folder if run.reference else self._outcomes.folder).test_samples(run)

    def _label_values(self, run: Trial) -> dict[str, float]:
        kept = self._test_samples(run)
        found = run.evaluate(kept["scores"][self._region], Truth.kept_in(kept), self.limits)
        return {label: math.nan if each.shortage else each.tpauc for label, each in each_label(found).items()}

    @cached_property
    def label_rows(self) -> list[list[Any]]:
        """A row of ``LABEL_COLUMNS`` for each objective, seed and label, if there are many labels."""
        return [
            [self.study.name, *self._limit_cells, name, seed, label, value]
            for name, results in (self._results | self._references if self.study.labelling else {}).items()
            for seed, result in results.items()
            for label, value in self._label_values(result.run).items()
        ]

    def never_used(self) -> list[str]:
        """Return the objectives of which a run ended within its warm-up."""
        return [name for name, results in self._results.items() if any(r.only_warmup for r in results.values())]

    def test_values(self, name: str) -> list[float]:
        """Return an objective's test value on each seed that it finished."""
        return [result.test for result in (self._references | self._results)[name].values()]

    def _test_variance(self, *pair: Trial) -> float:
        if (key := (pair[0].key, pair[1].key)) not in self._variances:
            ours, theirs = map(self._test_samples, pair)
            options = {"resamples": _RESAMPLES, "confidence": 0.95}  # from whose interval the variance is read
            first, second = (
                pair[0].evaluate(each["scores"][self._region], Truth.kept_in(ours), self.limits, **options)
                for each in (ours, theirs)
            )
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UnreliableIntervalWarning)  # only its width is used
                paired = first.versus(second)  # type: ignore[arg-type]
            self._variances[key] = (float(paired.high - paired.low) / (2 * stats.norm.isf(0.025))) ** 2
        return self._variances[key]

    def _gain(self, results: dict[int, _Result], over: str, rivals: int) -> Gain | None:
        pairs = [(result, self._results[over][seed]) for seed, result in results.items() if seed in self._results[over]]
        if not pairs:
            return None
        return paired_gain(
            [ours.test - theirs.test for ours, theirs in pairs],
            fmean(self._test_variance(ours.run, theirs.run) for ours, theirs in pairs),
            self.study.test_overlap,
            (1 - self.study.spec.evaluation.confidence) / max(rivals, 1),  # Bonferroni: the winner is one of them all
        )

    def _summary(self, label: str, results: dict[int, _Result], rivals: int) -> Summary:
        if not results:
            return Summary(label, 0, math.nan, math.nan, math.nan, math.nan, None)
        tests = [result.test for result in results.values()]
        val, last = fmean(r.validation.tpauc for r in results.values()), fmean(r.test_last for r in results.values())
        if label == BASELINE:
            gain = None
        else:
            gain = self._gain(results, BASELINE, rivals)
        return Summary(label, len(tests), val, fmean(tests), stdev(tests) if tests[1:] else math.nan, last, gain)

    def summaries(self) -> list[Summary]:
        """Return the summary of each objective, the baseline first."""
        return [self._summary(name, results, len(self._results) - 1) for name, results in self._results.items()]

    def reference_summaries(self) -> list[Summary]:
        """Return those of the usual tools."""
        return [self._summary(name, results, len(self._references)) for name, results in self._references.items()]

    def gains_over(self, name: str | None) -> dict[str, Gain | None]:
        """Return each other objective's gain over one, if that is in the comparison."""
        others = {other: results for other, results in self._results.items() if other != name}
        if name is None or name not in self._results:
            return {}
        return {other: self._gain(results, name, len(others)) for other, results in others.items()}

    def reference_gains(self, over: str) -> dict[str, Gain]:
        """Return each usual tool's gain over an objective."""
        gains = {name: self._gain(results, over, len(self._references)) for name, results in self._references.items()}
        return {name: gain for name, gain in gains.items() if gain}

    def summary_of_choosing(self) -> Summary:
        """Summarise taking, on each seed, the objective that this seed's validation data prefers."""
        chosen = {seed: self._results[name][seed] for seed in self.study.seeds if (name := self._chosen_on(seed))}
        return self._summary("chosen on each seed", chosen, len(self._results) - 1)

    def winner(self) -> tuple[Candidate, int] | None:
        """Return the objective and the setting with the best mean validation value.

        Seeds differ in difficulty, so all are judged on those that the baseline finished, and must have finished them.
        """
        seeds = self._results[BASELINE].keys()
        if not seeds:
            return None
        best = max(
            (candidate for candidate in self.study.candidates if self._results[candidate.name].keys() >= seeds),
            key=lambda candidate: Validation.mean([self._results[candidate.name][seed].validation for seed in seeds]),
        )
        by_seed = [self.study.validation(seed, best.name, self._region, self._outcomes.folder) for seed in seeds]
        values = {s: [found[s] for found in by_seed if s in found] for s in range(self.study.trials)}
        finished = [setting for setting in values if values[setting]]
        return best, max(finished, key=lambda setting: (len(values[setting]), Validation.mean(values[setting])))
