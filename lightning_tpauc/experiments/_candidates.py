"""The objectives to compare, each with equally many settings to try."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from lightning_tpauc._types import Options
from lightning_tpauc.losses._named import describe_objective, make_objective
from lightning_tpauc.module._classifier import TPAUCClassifier
from lightning_tpauc.run._parts import Part

BASELINE = "bce"
DEFAULT_OBJECTIVES = (BASELINE, "band", "tpauc", "scaled-sigmoid+bce")
_RATE_FACTORS = (0.1, 1, 3)
_MOST_TRIALS = 1000
_WARMUP_LENGTHS = ("warmup_epochs", "warmup_share")

Search = Mapping[str, Sequence[Any]]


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
            advice = f"Did you mean {close[0]}?" if close else "See the --model options in --help_all."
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
