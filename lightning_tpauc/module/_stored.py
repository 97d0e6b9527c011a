"""The weights in a checkpoint: those that fit a classifier, and those of several folds as one."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_tpauc.module._record import CHECKPOINT_KEY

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
