"""Building a run's objects from its plain options. What is slow to parse or to read is kept for the next run."""

import copy
import json
from functools import cache, lru_cache
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import Trainer

from lightning_tpauc.data import LongTailDataModule
from lightning_tpauc.module import TPAUCClassifier

Options = dict[str, Any]  # plain types, as in a YAML file


@cache
def _parser(kind: type) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind, instantiate=False)
    return parser


@lru_cache(maxsize=256)
def _parsed(kind: type, options: str) -> Namespace:
    return _parser(kind).parse_object(json.loads(options))


def arguments_of(kind: type, options: Options) -> dict[str, Any]:
    """Return the arguments of ``kind``, with a new object for each ``class_path``."""
    parsed = _parsed(kind, json.dumps(options))
    return dict(vars(_parser(kind).instantiate(parsed)))


@lru_cache(maxsize=256)
def _without_defaults(kind: type, options: str) -> str:
    return _parser(kind).dump(_parsed(kind, options), format="json", skip_default=True)


def _without_none(value: Any) -> Any:
    return {k: _without_none(v) for k, v in value.items() if v is not None} if isinstance(value, dict) else value


def chosen_options(trainer: Options, model: Options, data: Options) -> list[Options]:
    """Leave out the options that are at their defaults, so that one which a later version adds changes nothing."""
    groups = ((Trainer, trainer), (TPAUCClassifier, model), (LongTailDataModule, data))
    return [_without_none(json.loads(_without_defaults(kind, json.dumps(options)))) for kind, options in groups]


def build_model(options: Options) -> TPAUCClassifier:
    """Return an untrained classifier."""
    return TPAUCClassifier(**arguments_of(TPAUCClassifier, options))


def trainer_arguments(options: Options) -> dict[str, Any]:
    """Return the Trainer's arguments, with its callbacks and plugins as lists."""
    arguments = arguments_of(Trainer, options)
    for name in ("callbacks", "plugins"):
        given = arguments[name] or []
        arguments[name] = list(given) if isinstance(given, list) else [given]
    return arguments


@lru_cache(maxsize=1)
def _planned_data(options: str, digest: str, fold: tuple[int, int] | None) -> LongTailDataModule:
    data = LongTailDataModule(**arguments_of(LongTailDataModule, json.loads(options)))
    data._plan()
    if fold:
        data._hold_out_fold(*fold)
    return data


def build_data(options: Options, digest: str, fold: tuple[int, int] | None) -> LongTailDataModule:
    """Return a DataModule of its own, whose source may already be in memory."""
    return copy.copy(_planned_data(json.dumps(options), digest, fold))
