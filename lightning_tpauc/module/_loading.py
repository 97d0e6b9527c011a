"""Building the modules of a checkpoint. The caller names any class, so a checkpoint never decides what is imported."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning.pytorch.utilities import AttributeDict
from torch import nn

from lightning_tpauc._archives import holds_foreign, with_paths
from lightning_tpauc._types import Options, State
from lightning_tpauc.migrations._checkpoints import KEY
from lightning_tpauc.module._keeper import untrained_predictor
from lightning_tpauc.module._mixin import TPAUCMixin, check_mixin
from lightning_tpauc.module._state import named_as_in
from lightning_tpauc.serving._ensemble import Recipe
from lightning_tpauc.serving._predictor import Predictor, stored_predictor

ModelMaker = Callable[..., Any]  # a module's class, a function that builds one, or a module to copy
Build = Callable[[State, Recipe], Any]  # gives the untrained module of a Lightning checkpoint
_USE_A_FUNCTION = "Give `model=` a function that builds it, such as `lambda: MyModule(...)`."


def is_ensemble(checkpoint: State) -> bool:
    """Say whether a checkpoint holds a predictor alone, and nothing that a Trainer could go on from."""
    return "state_dict" not in checkpoint


def check_use(checkpoint: State, stage: str | None) -> None:
    """Refuse to train an ensemble of folds further, or to validate it."""
    if is_ensemble(checkpoint) and stage in ("fit", "validate"):
        raise ValueError(
            "The checkpoint is an ensemble of folds, which have trained on the validation split too. Their "
            "held-out scores are in the run's oof.csv, and each fold's own checkpoint is in its folder."
        )


def first_network(checkpoint: State) -> State:
    """Return a Lightning checkpoint itself, or that of an ensemble's first fold. A blend may have no network."""
    if not is_ensemble(checkpoint):
        return checkpoint
    states = (member["state"] for member in checkpoint[KEY]["predictor"]["model"]["members"])
    return next((state for state in states if "state_dict" in state), {})


def is_of_classifier(checkpoint: State) -> bool:
    """Say whether ``TPAUCClassifier`` wrote a Lightning checkpoint."""
    return "objective" in checkpoint.get(KEY, {})


def _names_a_class(value: object) -> bool:
    if isinstance(value, Mapping):
        return "class_path" in value or any(map(_names_a_class, value.values()))
    return isinstance(value, list | tuple) and any(map(_names_a_class, value))


def _arguments(make: ModelMaker, checkpoint: State, recipe: Recipe) -> Options:
    """Hyperparameters with an underscore are LightningCLI's, and name classes."""
    stored = with_paths(checkpoint.get("hyper_parameters", {}))
    if isinstance(stored, dict):
        stored = AttributeDict({name: value for name, value in stored.items() if name[:1] != "_"})
    if checkpoint.get("hparams_name") not in (None, "kwargs"):  # the module saved one argument that holds them all
        stored = {checkpoint["hparams_name"]: stored}
    elif not isinstance(stored, dict):
        stored = {}
    stored = recipe.options | stored
    parameters = inspect.signature(make).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return stored
    return {name: value for name, value in stored.items() if name in parameters}


def stored_arguments(make: ModelMaker, checkpoint: State) -> Options:
    """Return the arguments of ``make`` that a checkpoint holds."""
    state, recipe = stored_predictor(checkpoint), Recipe()
    if state is not None:
        recipe = Recipe(**state["model"]["recipe"])
    return _arguments(make, first_network(checkpoint), recipe)


def _made(make: ModelMaker, checkpoint: State, recipe: Recipe) -> nn.Module:
    if isinstance(make, nn.Module):
        return copy.deepcopy(make)
    if not callable(make):
        raise TypeError(f"`model` must be a module's class or a function that builds one, not a {type(make).__name__}.")
    arguments = _arguments(make, checkpoint, recipe)
    for name, value in arguments.items():
        if _names_a_class(value) or holds_foreign(value):
            raise ValueError(f"The module was given an object as `{name}`, which is not loaded. {_USE_A_FUNCTION}")
    try:
        inspect.signature(make).bind(**arguments)
    except TypeError as error:
        raise ValueError(
            f"The checkpoint does not hold all of the module's arguments: {error}. {_USE_A_FUNCTION}"
        ) from None
    return make(**arguments)


def built_by(make: ModelMaker | None, checkpoint: State, recipe: Recipe) -> nn.Module:
    """Return the untrained module that a user's class or function makes of a checkpoint's arguments."""
    if make is None:
        raise ValueError(
            "The checkpoint is of a module of your own, and a checkpoint never decides what is imported. Name its "
            "class: `Run.load(path, model=MyModule)`, or --model mypackage.MyModule."
        )
    module = _made(make, checkpoint, recipe)
    if not recipe.is_plain:
        check_mixin(module)
    if is_of_classifier(checkpoint):
        return module
    name = type(module).__name__
    for argument, trained in recipe.attributes.items():
        built = vars(module).get(argument, trained)
        if built != trained:
            raise ValueError(
                f"{name} was trained with {argument}={trained!r} and is built with {built!r}, so its scores could be "
                f"wrong. Give `model=lambda: {name}({argument}={trained!r})`, or call `save_hyperparameters` in it."
            )
    return module


def _trained(whole: State, build: Build, own: State | None, recipe: Recipe) -> Any:
    checkpoint = dict(own or whole)
    module = build(checkpoint, recipe)
    if not recipe.is_plain:
        module._tpauc_take_labels(stored_labels(whole))
        module.configure_model()
        module.on_load_checkpoint(checkpoint)
    try:
        module.load_state_dict(
            named_as_in(module, checkpoint["state_dict"]), strict=getattr(module, "strict_loading", True)
        )
    except RuntimeError as error:
        cause = " ".join(str(error).split("\n")[1].split())[:300]
        raise ValueError(
            f"The checkpoint's weights do not fit this {type(module).__name__}: {cause} {_USE_A_FUNCTION}"
        ) from None
    return module


def stored_labels(checkpoint: State) -> list[str] | None:
    """Return the names of the labels that a checkpoint was trained for, if there are several."""
    state = stored_predictor(checkpoint)
    if state is None or "" in state["decisions"]:
        return None
    return list(state["decisions"])


def restored_predictor(checkpoint: State, build: Build) -> Predictor:
    """Return a checkpoint's predictor, on the CPU and in eval mode."""
    state = stored_predictor(checkpoint)
    restore = partial(_trained, checkpoint, build)
    with torch.random.fork_rng(devices=[]):  # opening a model must not change the caller's random numbers
        if state is None:
            module = restore(None, Recipe())
            state = untrained_predictor(module).state()
            predictor = Predictor.from_state(state, lambda *_: module)
        else:
            predictor = Predictor.from_state(state, restore)
    predictor.model.eval()
    if isinstance(predictor.model.network, TPAUCMixin):
        predictor = replace(predictor, ignore_index=predictor.model.network.tpauc_state.ignore_index)
    return predictor
