"""A complete LightningModule: a network, the mixin's objective and an optimiser."""

import copy
import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from lightning_tpauc._internals import attached_trainer, state_dict_notes
from lightning_tpauc.data import Inputs, is_empty, map_inputs, split_batch
from lightning_tpauc.functional import check_choice, check_positive
from lightning_tpauc.losses import Objective, ObjectiveName, describe_objective
from lightning_tpauc.models import Ensemble, build_model, image_size_of
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._optimization import OptimizerName, Schedule, apply_new_options, make_optimization
from lightning_tpauc.module._warmup import Warmup

CHECKPOINT_KEY = "lightning_tpauc"
CHECKPOINT_FORMAT = 1
_OBJECTIVE_STATE = ("tpauc_objective.", "_tpauc_warmup_objective.")
_NEEDS_OWN_NETWORK = "The inputs are a dict, which no named backbone takes. Pass a module that does as `backbone`."


class TPAUCClassifier(TPAUCMixin, LightningModule):
    """A binary classifier that trains for the two-way partial AUC. Calling it gives one logit for each sample.

    Args:
        backbone: linear, mlp, resnet20, timm/NAME or torchvision/NAME; or a module that gives one logit a sample.
            Such a module may take a dict of tensors.
        min_tpr: The lowest true positive rate that counts, from 0 to 1.
        max_fpr: The highest false positive rate that counts, from 0 to 1.
        objective: A name, such as band, tpauc, scaled-sigmoid or bce; or an objective.
        warmup_epochs: The warm-up, in epochs.
        warmup_share: The warm-up, as a share of the run. It is 0.2 if neither is given.
        warmup_objective: The loss of the warm-up.
        optimizer: AdamW, or SGD with Nesterov momentum 0.9.
        learning_rate: The highest learning rate.
        weight_decay: The optimiser's weight decay.
        schedule: "linear" rises for a tenth of the run and falls to 0; "exponential" is times 0.99 each epoch.
        pretrained: Download and start from the backbone's weights.
        hidden_sizes: The MLP's layers.
        dropout: The MLP's dropout.
        input_shape: The shape of one input. By default it is asked of the DataModule.
    """

    def __init__(
        self,
        backbone: str | nn.Module = "linear",
        *,
        min_tpr: float,
        max_fpr: float,
        objective: ObjectiveName | Objective = "tpauc",
        warmup_epochs: float | None = None,
        warmup_share: float | None = None,
        warmup_objective: ObjectiveName | Objective = "bce",
        optimizer: OptimizerName = "adamw",
        learning_rate: float = 3e-3,
        weight_decay: float = 0.05,
        schedule: Schedule = "linear",
        pretrained: bool = False,
        hidden_sizes: Sequence[int] = (128, 128),
        dropout: float = 0.0,
        input_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        # Modules and NumPy scalars among the hyperparameters would stop a checkpoint from loading with weights_only.
        given = {"backbone": backbone, "objective": objective, "warmup_objective": warmup_objective}
        self.save_hyperparameters(ignore=[name for name, value in given.items() if isinstance(value, nn.Module)])
        self.hparams.update({name: _plain(value) for name, value in self.hparams.items()})
        check_choice("optimizer", optimizer, OptimizerName)
        check_choice("schedule", schedule, Schedule)
        check_positive("learning_rate", self.hparams["learning_rate"])
        if weight_decay < 0 or not 0 <= dropout < 1 or min(hidden_sizes, default=1) < 1:
            raise ValueError(
                "`weight_decay` must be 0 or more, `dropout` from 0 to below 1, and each of `hidden_sizes` at least 1; "
                f"got {weight_decay}, {dropout} and {list(hidden_sizes)}."
            )
        self.setup_tpauc(
            min_tpr=min_tpr,
            max_fpr=max_fpr,
            objective=objective,
            warmup_epochs=warmup_epochs,
            warmup_share=warmup_share,
            warmup_objective=warmup_objective,
        )
        self.network = backbone if isinstance(backbone, nn.Module) else None
        self.image_size = image_size_of(backbone) if isinstance(backbone, str) else None
        if input_shape is not None and len(input_shape) == 3:  # a loaded model wants the size that it was trained at
            self.image_size = int(input_shape[-1])
        self._trained_with: str | None = None
        self.register_state_dict_post_hook(_note_input_shape)
        if input_shape is not None and not pretrained:
            self._build(input_shape, pretrained=False)

    def _build(self, input_shape: Sequence[int], pretrained: bool) -> None:
        if "backbone" in self.hparams:
            self.hparams["input_shape"] = [int(size) for size in input_shape]
            options = {name: self.hparams[name] for name in ("hidden_sizes", "dropout")}
            network = build_model(self.hparams["backbone"], input_shape, pretrained=pretrained, **options)
            self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def setup(self, stage: str) -> None:
        strategy = self.trainer.strategy
        if isinstance(strategy, DeepSpeedStrategy) or not isinstance(strategy, SingleDeviceStrategy | DDPStrategy):
            raise ValueError(
                f"`TPAUCClassifier` does not shard its network, so it cannot use {type(strategy).__name__}. "
                'Use `strategy="ddp"`, or put `TPAUCMixin` into a module of your own that shards itself.'
            )
        datamodule: Any = getattr(self.trainer, "datamodule", None)
        if self.tpauc_objective.needs_index and hasattr(datamodule, "return_indices"):
            datamodule.return_indices = True

    def configure_model(self) -> None:
        # Outside `fit`, the checkpoint says what to build.
        if self.network is None and attached_trainer(self) is not None and self.trainer.state.fn == "fit":
            # Lightning has made its device the default. Data is read on the CPU, and a seed gives the same weights.
            with torch.device("cpu"):
                datamodule = getattr(self.trainer, "datamodule", None)
                shape = self.hparams["input_shape"] or getattr(datamodule, "input_shape", None)
                if shape is None:
                    raise ValueError("Without a `LongTailDataModule`, pass `input_shape`, or a module as `backbone`.")
                self._build(shape, self.hparams["pretrained"])

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        # Spawned processes hand bare weights back to one that has seen no data, and so has no network yet.
        if self.network is None and (shape := state_dict_notes(state_dict).get("input_shape")):
            self._build(shape, pretrained=False)
        return super().load_state_dict(state_dict, *args, **kwargs)

    def forward(self, inputs: Inputs) -> Tensor:
        if self.network is None:
            raise ValueError(
                "The classifier has no trained weights. Fit it first, or pass a checkpoint as `ckpt_path`."
            )
        if isinstance(inputs, Mapping) and "backbone" in self.hparams:
            raise ValueError(_NEEDS_OWN_NETWORK)
        if not self.training and isinstance(inputs, Tensor):
            self._check_shape(inputs)
        inputs = map_inputs(self._prepared, inputs)
        if is_empty(inputs):
            return torch.zeros(0, dtype=self.dtype, device=self.device)  # type: ignore[arg-type]
        # Half-precision logits would tie, so scores that are measured or reported are computed without autocast.
        with nullcontext() if self.training else torch.autocast(self.device.type, enabled=False):
            return self.network(inputs).squeeze(1)

    def _prepared(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.dtype) if inputs.is_floating_point() else inputs
        return inputs.contiguous(memory_format=torch.channels_last) if inputs.ndim == 4 else inputs

    def _check_shape(self, inputs: Tensor) -> None:
        wanted, given = self.hparams["input_shape"], list(inputs.shape[1:])
        if self.hparams.get("backbone") in ("linear", "mlp"):
            fits = math.prod(given) == math.prod(wanted)
        else:  # a convolutional network takes images of any size
            fits = "backbone" not in self.hparams or len(given) == 3
        if not fits:
            raise ValueError(
                f"The model was built for inputs of shape {wanted}, and these have {given}. With a checkpoint, use "
                "the config.yaml of the run that wrote it."
            )

    def training_step(self, batch: Any) -> Tensor:
        inputs, target, index = split_batch(batch)
        return self.tpauc_step(self(inputs), target, index=index)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        inputs, target, _ = split_batch(batch)
        return self.tpauc_step(self(inputs), target)

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(split_batch(batch, labelled=False)[0])

    def configure_optimizers(self) -> Any:
        options = {name: self.hparams[name] for name in ("optimizer", "learning_rate", "weight_decay", "schedule")}
        return make_optimization(self, **options)

    def on_train_start(self) -> None:
        if self._trained_with not in (None, objective := describe_objective(self.tpauc_objective)):
            rank_zero_warn(f"The checkpoint was trained with {self._trained_with}; training goes on with {objective}.")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = {
            "format": CHECKPOINT_FORMAT,
            "objective": describe_objective(self.tpauc_objective),
            "finished_warmup_epochs": None if self.tpauc_warming_up else self.tpauc_state.warmup_epochs,
        } | ({"members": len(self.network)} if isinstance(self.network, Ensemble) else {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if CHECKPOINT_KEY not in checkpoint:
            raise ValueError(
                "The checkpoint was not written by `TPAUCClassifier`. Give one from a run's checkpoints folder."
            )
        if (version := checkpoint[CHECKPOINT_KEY]["format"]) > CHECKPOINT_FORMAT:
            raise ValueError(
                f"The checkpoint has format {version}, and this version reads up to {CHECKPOINT_FORMAT}. "
                "Upgrade lightning-tpauc."
            )
        self._trained_with = checkpoint[CHECKPOINT_KEY]["objective"]
        stored = checkpoint["hyper_parameters"]
        same_warmup = all(stored[name] == self.hparams[name] for name in ("warmup_epochs", "warmup_share"))
        resuming = attached_trainer(self) is not None and self.trainer.state.fn == "fit"
        if resuming and same_warmup and (finished := checkpoint[CHECKPOINT_KEY]["finished_warmup_epochs"]) is not None:
            # A share of a run that has been made longer must not start the warm-up again.
            self._tpauc_warmup = Warmup(epochs=min(finished, checkpoint["epoch"] + 1))
        if "backbone" not in stored and "backbone" in self.hparams:
            raise ValueError("The checkpoint's network was passed as a module. Pass the same module as `backbone`.")
        if self.network is None:
            self._build(stored["input_shape"], pretrained=False)
        if members := checkpoint[CHECKPOINT_KEY].get("members"):
            self._become_ensemble(members)
        checkpoint["state_dict"] = self._fitting_state(checkpoint["state_dict"], stored)
        apply_new_options(checkpoint, self.hparams)

    def _become_ensemble(self, members: int) -> None:
        if (trainer := attached_trainer(self)) is not None and trainer.state.fn in ("fit", "validate"):
            raise ValueError(
                "The checkpoint is an ensemble of folds, which have trained on the validation split too. Their "
                "held-out scores are in the run's oof.csv, and each fold's own checkpoint is in its folder."
            )
        if self.network is not None and not isinstance(self.network, Ensemble):
            self.network = Ensemble(copy.deepcopy(self.network) for _ in range(members))

    @classmethod
    def from_stored(cls, checkpoint: dict[str, Any], backbone: str | nn.Module | None) -> "TPAUCClassifier":
        """Build the classifier of a loaded checkpoint, to score with. Unlike Lightning's loader, it imports nothing."""
        if CHECKPOINT_KEY not in checkpoint or backbone is None:
            raise ValueError(
                "The checkpoint does not say how to build its network. Give one from a run of `fit` or `train`, or "
                "load it with `TPAUCClassifier.load_from_checkpoint(path, backbone=...)`."
            )
        known = inspect.signature(cls).parameters.keys() - {"objective", "warmup_objective", "pretrained", "backbone"}
        with torch.random.fork_rng(devices=[]):  # opening a model must not change the caller's random numbers
            model = cls(
                backbone, **{key: value for key, value in checkpoint["hyper_parameters"].items() if key in known}
            )
            model.on_load_checkpoint(checkpoint := dict(checkpoint))
        model.load_state_dict(checkpoint["state_dict"])
        return model

    def _fitting_state(self, state: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """Refuse the weights of another network, and start afresh the state of another objective."""

        def of_network(entries: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in entries.items() if not key.startswith(_OBJECTIVE_STATE)}

        own = self.state_dict()
        shapes = [
            {key: getattr(value, "shape", None) for key, value in of_network(side).items()} for side in (state, own)
        ]
        if shapes[0] != shapes[1]:
            theirs, ours = (
                f"{side.get('backbone', 'a module')} on inputs of {side['input_shape']}"
                for side in (stored, self.hparams)
            )
            raise ValueError(
                f"The checkpoint holds another network ({theirs}) than this model ({ours}). "
                "Use the config.yaml of the run that wrote it."
            )
        return state if state.keys() == own.keys() else own | of_network(state)


def ensemble_checkpoint(members: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Join checkpoints of one architecture into one, whose classifier gives the mean of their logits."""
    weights = {
        f"network.{place}.{key.removeprefix('network.')}": value
        for place, member in enumerate(members)
        for key, value in member["state_dict"].items()
        if key.startswith("network.")
    }
    own = members[0][CHECKPOINT_KEY] | {"members": len(members)}
    first = {key: value for key, value in members[0].items() if key not in ("optimizer_states", "lr_schedulers")}
    return first | {"state_dict": weights, CHECKPOINT_KEY: own, "callbacks": {}}


def _note_input_shape(module: TPAUCClassifier, state_dict: Any, prefix: str, metadata: dict[str, Any]) -> None:
    metadata["input_shape"] = module.hparams["input_shape"]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
