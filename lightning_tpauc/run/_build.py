"""Building a run's objects from its plain options. What is slow to parse or to read is kept for the next run."""

import copy
import hashlib
import inspect
import json
from functools import cache, lru_cache
from pathlib import Path
from pydoc import locate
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


@cache
def _defaults(kind: Any) -> Options:
    """Those of the bases count too, since ``**kwargs`` passes options on to them."""
    constructors = [vars(base)["__init__"] for base in reversed(kind.__mro__) if "__init__" in vars(base)]
    parameters = [
        p for made in constructors if inspect.isfunction(made) for p in inspect.signature(made).parameters.values()
    ]
    return {p.name: list(p.default) if isinstance(p.default, tuple) else p.default for p in parameters}


def _without_defaults(kind: Any, options: Options) -> Options:
    def nested(value: Any) -> Any:
        if isinstance(value, dict) and inspect.isclass(part := locate(value.get("class_path", ""))):
            return value | {"init_args": _without_defaults(part, value.get("init_args", {}))}
        return list(map(nested, value)) if isinstance(value, list) else value

    defaults = _defaults(kind)
    return {name: nested(value) for name, value in options.items() if name not in defaults or value != defaults[name]}


@lru_cache(maxsize=256)
def _in_full(kind: type, options: str) -> str:
    return _parser(kind).dump(_parsed(kind, options), format="json", skip_unset=False)


def chosen_options(trainer: Options, model: Options, data: Options) -> list[Options]:
    """Leave out the options that are at their defaults, so that one which a later version adds changes nothing."""
    groups = ((Trainer, trainer), (TPAUCClassifier, model), (LongTailDataModule, data))
    return [_without_defaults(kind, json.loads(_in_full(kind, json.dumps(options)))) for kind, options in groups]


def build_classifier(options: Options) -> TPAUCClassifier:
    """Return an untrained classifier."""
    return TPAUCClassifier(**arguments_of(TPAUCClassifier, options))


def data_digest(data: LongTailDataModule) -> str:
    """Return a digest of the samples' ids and labels, and of the bytes of a table."""
    digest = hashlib.sha256(data.plan().data_fingerprint.encode())
    paths = [getattr(data.source, name, None) for name in ("path", "val_path", "test_path")]
    for path in (Path(path).expanduser() for path in paths if path):
        for part in filter(Path.is_file, [path, *sorted(path.rglob("[!._]*"))] if path.is_dir() else [path]):
            with part.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
    return digest.hexdigest()


@lru_cache(maxsize=1)
def _planned_data(options: str, digest: str, fold: tuple[int, int] | None, inputs: Any) -> LongTailDataModule:
    """Models that take other ``inputs`` cannot share a source."""
    data = LongTailDataModule(**arguments_of(LongTailDataModule, json.loads(options)))
    if data_digest(data) != digest:
        raise ValueError("The data changed during the comparison. Start the command again.")
    if fold:
        data.hold_out_fold(*fold)
    return data


def build_data(
    options: Options, digest: str, fold: tuple[int, int] | None, model: TPAUCClassifier
) -> LongTailDataModule:
    """Return a DataModule of its own for a model, whose source may already be in memory."""
    data = copy.copy(_planned_data(json.dumps(options), digest, fold, (model.embeds_inputs, model.image_size)))
    data.suit(model)
    return data
