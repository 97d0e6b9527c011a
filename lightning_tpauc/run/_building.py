"""Building a spec's model and data, and finding its mistakes before a folder is made or other processes start."""

import hashlib
import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule, LightningModule, seed_everything

from lightning_tpauc._types import Options
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data._loader import subgroups_in
from lightning_tpauc.data.sources._encoded import EncodedSource
from lightning_tpauc.data.sources._feature_store import Machine
from lightning_tpauc.functional._labels import Regions, for_each_label
from lightning_tpauc.models._fitted import NETWORK
from lightning_tpauc.module._classifier import TPAUCClassifier
from lightning_tpauc.module._mixin import TPAUCMixin, check_mixin
from lightning_tpauc.run._parts import Part, defaults_of
from lightning_tpauc.run._spec import TABLE_FILES, RunSpec
from lightning_tpauc.serving._predictor import Predictor

_FROM_THE_DATA = ("input_shape", "labels")


def seed(spec: RunSpec) -> None:
    """Seed all generators as the spec says, for what is built next."""
    if spec.seed_everything is not None:
        seed_everything(spec.seed_everything, workers=True, verbose=False)


def build_model(part: Part) -> TPAUCMixin:
    """Return a new module."""
    model = part.build()
    check_mixin(model)
    if LightningModule not in type(model).__mro__:
        raise ValueError(
            f"{type(model).__name__} is built on `pytorch_lightning`, and runs train with `lightning`. Import "
            "LightningModule from that, or train with a Trainer of your own and open its checkpoint with `Run.load`."
        )
    return model


def build_data(part: Part) -> Any:
    """Return the DataModule."""
    data = part.build()
    if not isinstance(data, LightningDataModule):
        raise ValueError(f"`data` must give a LightningDataModule of `lightning`, and gave a {type(data).__name__}.")
    return data


def suit(data: LightningDataModule, model: Any, spec: RunSpec) -> None:
    """Tell this package's DataModule what the model and the other members take."""
    if not isinstance(data, LongTailDataModule):
        return
    data.suit(model)
    if NETWORK not in spec.members:  # the others take a category as one code, which is far smaller than one-hot
        data.source.input_reader.suit(coded=True)
    if isinstance(data.source, EncodedSource):
        data.source.input_reader.with_terms |= "ngrams" in spec.members
        data.source.machine = Machine(spec.devices, data.num_workers)


def suit_trained(data: LightningDataModule, predictor: Predictor, spec: RunSpec) -> None:
    """Tell this package's DataModule what a trained model takes."""
    suit(data, predictor.model.network, spec)
    shape = predictor.model.input_shape or ()
    if isinstance(data, LongTailDataModule) and len(shape) == 3:
        data.source.input_reader.suit(image_size=shape[-1])


def with_what_data_says(spec: RunSpec) -> RunSpec:
    """Fill in the open arguments ``input_shape`` and ``labels`` of a user's module, as the classifier's are."""
    kind = spec.model.kind
    wanted = [name for name in _FROM_THE_DATA if name in defaults_of(kind) and spec.model.options.get(name) is None]
    if not wanted or (inspect.isclass(kind) and issubclass(kind, TPAUCClassifier)):
        return spec
    data = build_data(spec.data)
    spec = replace(spec, data=replace(spec.data, built=data))
    if not isinstance(data, LongTailDataModule):
        return spec
    data.prepare_data()
    return replace(spec, model=spec.model.with_options(**{name: _as_lists(getattr(data, name)) for name in wanted}))


def stored_options(part: Part, model: TPAUCMixin) -> Options:
    """Return what a checkpoint keeps for building a user's module again. An object is only marked as one."""
    if isinstance(model, TPAUCClassifier):
        return {}
    arguments = part.arguments()
    are_plain = {name: _as_lists(value) == part.options.get(name) for name, value in arguments.items()}
    return {name: arguments[name] if is_plain else {"class_path": ""} for name, is_plain in are_plain.items()}


def _as_lists(value: object) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return list(map(_as_lists, value))


def data_digest(data: LongTailDataModule) -> str:
    """Return a digest of the samples' ids and labels, and of the bytes of a table."""
    digest = hashlib.sha256(data.plan().data_fingerprint.encode())
    paths = [getattr(data.source, name, None) for name in TABLE_FILES]
    for path in (Path(path).expanduser() for path in paths if isinstance(path, str | Path)):
        for part in filter(Path.is_file, [path, *sorted(path.rglob("[!._]*"))] if path.is_dir() else [path]):
            with part.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
    return digest.hexdigest()


def regions_on(data: LightningDataModule, model: TPAUCMixin) -> Regions:
    """Return the labels that a model has on some data, with their regions."""
    if isinstance(data, LongTailDataModule):
        return model.tpauc_state.regions_for(data.labels)
    if model.tpauc_state.label_shape == ():
        return model.tpauc_state.regions_for(None)
    return model.tpauc_state.regions


def check_evaluation(spec: RunSpec, data: LightningDataModule, regions: Regions) -> None:
    """Refuse options for labels that are not there, and subgroups and aggregates that the data cannot give."""
    options = spec.evaluation
    for name in ("deploy", "prevalence"):
        for_each_label(name, getattr(options, name), list(regions.by_name))
    if options.by is None and options.aggregate is None:
        return
    if not isinstance(data, LongTailDataModule):
        if options.by is not None:
            raise ValueError(
                "--by names a column of `LongTailDataModule`. With your own data, give `tpauc_step` `by=`."
            )
        return
    plan = data.plan()
    rows = plan.all_rows()
    groups, target = plan.groups(rows), plan.target(rows)
    if options.aggregate and groups is None:
        raise ValueError("--aggregate joins each group's rows. Name them with --data.source.group or group_pattern.")
    if options.by is None:
        by = None
    else:
        by = subgroups_in(data.source, options.by)[rows]
    options.evaluate(np.zeros(target.shape), target, regions, by=by, groups=groups)


def check_data(spec: RunSpec, data: Any, model: TPAUCMixin, stages: list[str]) -> None:
    """Refuse data that cannot be evaluated as the spec says, in some stages of the Trainer."""
    if isinstance(data, LongTailDataModule):
        data.prepare_data()
    regions = regions_on(data, model)
    for stage in stages if isinstance(data, LongTailDataModule) else ():
        data.check_splits(regions, stage)
    check_evaluation(spec, data, regions)
