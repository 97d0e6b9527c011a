"""Building the model of a checkpoint. The caller names any class, so a checkpoint never decides what is imported."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from lightning.pytorch.utilities import AttributeDict
from torch import nn

from lightning_tpauc.module import MEMBERS_KEY, OwnModules, check_mixin, classifier_for, is_of_classifier, name_labels
from lightning_tpauc.serving._format_1 import record_of

ModelMaker = Callable[..., Any]  # a module's class, a function that builds one, or a module to copy

_USE_A_FUNCTION = "Give `model=` a function that builds it, such as `lambda: MyModule(...)`."


def _names_a_class(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "class_path" in value or any(map(_names_a_class, value.values()))
    return isinstance(value, list | tuple) and any(map(_names_a_class, value))


def stored_arguments(make: ModelMaker, checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the hyperparameters that ``make`` takes. Those with an underscore are LightningCLI's, and name classes."""
    stored = {name: value for name, value in checkpoint.get("hyper_parameters", {}).items() if name[:1] != "_"}
    if checkpoint.get("hparams_name") not in (None, "kwargs"):  # the module saved one argument that holds them all
        stored = {checkpoint["hparams_name"]: AttributeDict(stored)}
    stored = dict(record_of(checkpoint).model_options) | stored
    parameters = inspect.signature(make).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        stored = {name: value for name, value in stored.items() if name in parameters}
    return stored


def _all_arguments(make: ModelMaker, checkpoint: dict[str, Any]) -> dict[str, Any]:
    stored = stored_arguments(make, checkpoint)
    if objects := [name for name, value in stored.items() if _names_a_class(value)]:
        raise ValueError(f"The module was given an object as `{objects[0]}`, which is not stored. {_USE_A_FUNCTION}")
    try:
        inspect.signature(make).bind(**stored)
    except TypeError as error:
        raise ValueError(
            f"The checkpoint does not hold all of the module's arguments: {error}. {_USE_A_FUNCTION}"
        ) from None
    return stored


def _untrained(checkpoint: dict[str, Any], make: ModelMaker | None) -> Any:
    if make is None and is_of_classifier(checkpoint):
        return classifier_for(checkpoint)
    if make is None:
        raise ValueError(
            "The checkpoint is of a module of your own, and a checkpoint never decides what is imported. Name its "
            "class: `Run.load(path, model=MyModule)`, or --model mypackage.MyModule."
        )
    if not callable(make):
        raise TypeError(f"`model` must be a module's class or a function that builds one, not a {type(make).__name__}.")
    module = copy.deepcopy(make) if isinstance(make, nn.Module) else make(**_all_arguments(make, checkpoint))
    check_mixin(module)
    for name, trained in record_of(checkpoint).model_attributes.items():
        if (built := vars(module).get(name, trained)) != trained:
            warnings.warn(
                f"{type(module).__name__} was trained with {name}={trained!r} and is built with {built!r}. If the "
                f"scores depend on that, they are wrong. {_USE_A_FUNCTION}",
                stacklevel=2,
            )
    return module


def _trained(checkpoint: dict[str, Any], make: ModelMaker | None) -> Any:
    module, checkpoint = _untrained(checkpoint, make), dict(checkpoint)
    name_labels(module, record_of(checkpoint).labels)
    module.configure_model()
    module.on_load_checkpoint(checkpoint)
    try:
        module.load_state_dict(checkpoint["state_dict"], strict=module.strict_loading)
    except RuntimeError as error:
        cause = " ".join(str(error).split("\n")[1].split())[:300]
        raise ValueError(
            f"The checkpoint's weights do not fit this {type(module).__name__}: {cause} {_USE_A_FUNCTION}"
        ) from None
    return module


def restored_model(checkpoint: dict[str, Any], make: ModelMaker | None = None) -> Any:
    """Return a checkpoint's model with its weights, in eval mode. ``make`` is needed for a user's own module."""
    with torch.random.fork_rng(devices=[]):  # opening a model must not change the caller's random numbers
        if MEMBERS_KEY in checkpoint:
            return OwnModules([_trained(member, make) for member in checkpoint[MEMBERS_KEY]]).eval()
        return _trained(checkpoint, make).eval()
