"""The weights in a checkpoint: those that fit a classifier, and those of several folds as one."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import __version__ as lightning_version
from torch import nn

from lightning_tpauc.losses import describe_objective
from lightning_tpauc.models import NETWORK, Blend
from lightning_tpauc.module._record import CHECKPOINT_KEY, own_entries

MEMBERS_KEY = "member_checkpoints"  # in an ensemble of a user's own modules
_OBJECTIVE_STATE = ("tpauc_objective.", "_tpauc_warmup_objective.")


def is_of_classifier(checkpoint: dict[str, Any]) -> bool:
    """Say whether ``TPAUCClassifier`` wrote a checkpoint."""
    return "objective" in checkpoint.get(CHECKPOINT_KEY, {})


def _of_network(state: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if not key.startswith(_OBJECTIVE_STATE)}


def _shapes(state: dict[str, Any]) -> dict[str, Any]:
    return {key: getattr(value, "shape", None) for key, value in _of_network(state).items()}


def _in_words(options: Mapping[str, Any]) -> str:
    words = f"{options.get('backbone', 'a module')} on inputs of {options['input_shape']}"
    return f"{words}, averaged" if options.get("weight_averaging") else words


def fitting_state(checkpoint: dict[str, Any], classifier: Any) -> dict[str, Any]:
    """Refuse the weights of another network, and start afresh the state of another objective."""
    stored, own = checkpoint["state_dict"], classifier.state_dict()
    if _shapes(stored) != _shapes(own):
        raise ValueError(
            f"The checkpoint holds another network ({_in_words(checkpoint['hyper_parameters'])}) than this model "
            f"({_in_words(classifier.hparams)}). Use the config.yaml of the run that wrote it."
        )
    return stored if stored.keys() == own.keys() else own | _of_network(stored)


def check_use(checkpoint: dict[str, Any], stage: str | None) -> None:
    """Refuse to train an ensemble of folds further, or to validate it."""
    if "members" in checkpoint.get(CHECKPOINT_KEY, {}) and stage in ("fit", "validate"):
        raise ValueError(
            "The checkpoint is an ensemble of folds, which have trained on the validation split too. Their "
            "held-out scores are in the run's oof.csv, and each fold's own checkpoint is in its folder."
        )


def _without_training(checkpoint: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in checkpoint.items() if key not in ("optimizer_states", "lr_schedulers")}
    return kept | {"callbacks": {}}


def ensemble_checkpoint(members: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Join checkpoints of one architecture into one, whose model gives the mean of their logits."""
    joined = _without_training(members[0])
    joined[CHECKPOINT_KEY] = joined[CHECKPOINT_KEY] | {"members": len(members)}
    if not is_of_classifier(joined):  # a user's module may keep more than its weights, so each is kept whole
        return joined | {"state_dict": {}, MEMBERS_KEY: list(map(_without_training, members))}
    weights = {
        f"network.{place}.{key.removeprefix('network.')}": value
        for place, member in enumerate(members)
        for key, value in member["state_dict"].items()
        if key.startswith("network.")
    }
    return joined | {"state_dict": weights}


def checkpoint_without_weights(classifier: Any, data: Any, folds: int) -> dict[str, Any]:
    """Return what the checkpoint of an ensemble holds, for a classifier that no Trainer has seen."""
    options = dict(classifier.hparams) | {"input_shape": list(data.input_shape)}
    checkpoint: dict[str, Any] = {"pytorch-lightning_version": lightning_version, "epoch": 0, "global_step": 0}
    checkpoint |= {"state_dict": {}, "callbacks": {}, "hparams_name": "kwargs", "hyper_parameters": options}
    objective = describe_objective(classifier.tpauc_objective)
    own_entries(checkpoint).update(objective=objective, finished_warmup_epochs=None, members=folds)
    return checkpoint


def blend_checkpoint(
    ensemble: dict[str, Any], fitted: Mapping[str, nn.Module], summary: dict[str, Any], bias: Any
) -> dict[str, Any]:
    """Add fitted members to the checkpoint of an ensemble of networks. Those without any weight are dropped.

    Args:
        ensemble: The checkpoint, which need not hold a network.
        fitted: The other members, by their kinds.
        summary: For every kind, its "weights" for the labels and its "tpauc".
        bias: What each label starts from.
    """
    kept = {kind: facts["weights"] for kind, facts in summary.items() if any(facts["weights"])}
    members = {kind: fitted.get(kind, nn.Identity()) for kind in kept}
    state = Blend(members, torch.tensor(list(kept.values())), torch.tensor(bias)).state_dict(prefix="network.")
    for key, value in ensemble["state_dict"].items() if NETWORK in kept else ():
        state[f"network.members.{NETWORK}.{key.removeprefix('network.')}"] = value
    return ensemble | {"state_dict": dict(state), CHECKPOINT_KEY: ensemble[CHECKPOINT_KEY] | {"blend": summary}}


def blend_summary(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the ``summary`` of a blend, or nothing for any other checkpoint."""
    return checkpoint.get(CHECKPOINT_KEY, {}).get("blend", {})
