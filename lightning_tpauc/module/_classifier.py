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
from lightning_tpauc.data import Inputs, check_image_size, is_empty, map_inputs, split_batch
from lightning_tpauc.functional import check_choice, check_open_share, check_positive
from lightning_tpauc.losses import Objective, ObjectiveName, describe_objective
from lightning_tpauc.models import Averaged, Backbone, Ensemble, build_model, image_size_of
from lightning_tpauc.module._finetuning import Finetuning, FrozenEpochs, frozen_body
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._optimization import OptimizerName, Schedule, apply_new_options, make_optimization
from lightning_tpauc.module._warmup import Warmup

CHECKPOINT_KEY = "lightning_tpauc"
CHECKPOINT_FORMAT = 1
_OBJECTIVE_STATE = ("tpauc_objective.", "_tpauc_warmup_objective.")
_FROM_THE_DATA = ("input_kinds", "image_size")
_LARGEST_RATE = 1e30  # beyond which an optimiser's step leaves float32
_NEEDS_OWN_NETWORK = "The inputs are a dict, which no named backbone takes. Pass a module that does as `backbone`."


class TPAUCClassifier(TPAUCMixin, LightningModule):
    """A binary classifier that trains for the two-way partial AUC. Calling it gives one logit for each sample.

    Args:
        backbone: linear, mlp, tabular, resnet20, timm/NAME or torchvision/NAME; or a module that gives one logit a
            sample. Such a module may take a dict of tensors.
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
        hidden_sizes: The layers of the MLP or the tabular network.
        dropout: Their dropout.
        input_shape: The shape of one input. By default it is asked of the DataModule.
        input_kinds: What each input of the tabular network is. By default it is asked of the DataModule.
        image_size: The side at which a backbone of timm or torchvision sees images. By default the source's
            `image_size`, or else the backbone's own.
        frozen_epochs: Train only such a backbone's head for this many epochs, or for all.
        body_rate_factor: The learning rate of its body, as a multiple of that of its head.
        weight_averaging: Score with a moving average of the weights, which keeps this share at each step, such as 0.99.

    Examples:
        >>> model = TPAUCClassifier("mlp", min_tpr=0.7, max_fpr=0.3, objective="band", input_shape=[6])
        >>> model(torch.zeros(5, 6)).shape
        torch.Size([5])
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
        input_kinds: Sequence[int] | None = None,
        image_size: int | None = None,
        frozen_epochs: FrozenEpochs = 0,
        body_rate_factor: float = 1.0,
        weight_averaging: float | None = None,
    ) -> None:
        super().__init__()
        # Modules and NumPy scalars among the hyperparameters would stop a checkpoint from loading with weights_only.
        given = {"backbone": backbone, "objective": objective, "warmup_objective": warmup_objective}
        self.save_hyperparameters(ignore=[name for name, value in given.items() if isinstance(value, nn.Module)])
        self.hparams.update({name: _plain(value) for name, value in self.hparams.items()})
        check_choice("optimizer", optimizer, OptimizerName)
        check_choice("schedule", schedule, Schedule)
        check_positive("learning_rate", self.hparams["learning_rate"])
        if max(self.hparams["learning_rate"], weight_decay) > _LARGEST_RATE:
            raise ValueError(
                f"`learning_rate` and `weight_decay` are small numbers such as 0.01, and at most {_LARGEST_RATE:g}."
            )
        if weight_averaging is not None:
            check_open_share("weight_averaging", weight_averaging, 0.99)
        if image_size is not None:
            check_image_size(image_size)
        self._finetuning = Finetuning(self.hparams["frozen_epochs"], self.hparams["body_rate_factor"])
        if self._finetuning.is_on and not (isinstance(backbone, str) and "/" in backbone):
            raise ValueError(
                "`frozen_epochs` and `body_rate_factor` are for a backbone of timm or torchvision. For this one, set "
                "them to 0 and 1."
            )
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
        self.network = self._averaged(backbone) if isinstance(backbone, nn.Module) else None
        self.embeds_inputs, self._asked_size = backbone == "tabular", self.hparams["image_size"]
        self.image_size = self._asked_size or (image_size_of(backbone) if isinstance(backbone, str) else None)
        if input_shape is not None and len(input_shape) == 3:  # a loaded model wants the size that it was trained at
            self.image_size = int(input_shape[-1])
        self._trained_with: str | None = None
        self.register_state_dict_post_hook(_note_input_shape)
        if input_shape is not None and not pretrained:
            self._build(input_shape, pretrained=False)

    def _averaged(self, network: nn.Module) -> nn.Module:
        decay = self.hparams["weight_averaging"]
        return network if decay is None else Averaged(network, decay)

    @property
    def _backbone(self) -> Any:
        """The network that is trained."""
        return self.network.live if isinstance(self.network, Averaged) else self.network

    @property
    def frozen_body(self) -> Any:
        """For the DataModule: the name and the function of a body that never trains, or None."""
        return frozen_body(self._backbone, self._prepared) if self._finetuning.frozen_epochs == "all" else None

    def _build(self, input_shape: Sequence[int], pretrained: bool) -> None:
        if "backbone" in self.hparams:
            self.hparams["input_shape"] = [int(size) for size in input_shape]
            options = {name: self.hparams[name] for name in ("hidden_sizes", "dropout", *_FROM_THE_DATA)}
            network = build_model(self.hparams["backbone"], input_shape, pretrained=pretrained, **options)
            if isinstance(network, Backbone) and self._finetuning.frozen_epochs == "all":
                self._finetuning.prepare(network, 0, several_processes=False)
            network = self._averaged(network)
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
        lacks_kinds = self.embeds_inputs and self.hparams["input_kinds"] is None and self._trained_with is None
        if attached_trainer(self) is None or self.trainer.state.fn != "fit":
            return
        if self.network is None or (
            lacks_kinds and getattr(getattr(self.trainer, "datamodule", None), "input_kinds", None)
        ):
            # Lightning has made its device the default. Data is read on the CPU, and a seed gives the same weights.
            with torch.device("cpu"):
                datamodule = getattr(self.trainer, "datamodule", None)
                shape = self.hparams["input_shape"] or getattr(datamodule, "input_shape", None)
                if shape is None:
                    raise ValueError("Without a `LongTailDataModule`, pass `input_shape`, or a module as `backbone`.")
                if self.embeds_inputs and self.hparams["input_kinds"] is None:
                    self.hparams["input_kinds"] = getattr(datamodule, "input_kinds", None)
                if "/" in self.hparams["backbone"] and self._asked_size is None:
                    self.hparams["image_size"] = getattr(getattr(datamodule, "source", None), "image_size", None)
                self._build(shape, self.hparams["pretrained"])

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        # Spawned processes hand bare weights back to one that has seen no data, and so has no network yet.
        if self.network is None and (shape := state_dict_notes(state_dict).get("input_shape")):
            self.hparams.update({name: state_dict_notes(state_dict).get(name) for name in _FROM_THE_DATA})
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
        if self.hparams.get("backbone") in ("linear", "mlp", "tabular"):
            fits = math.prod(given) == math.prod(wanted)
        else:  # a convolutional network takes images of any size, and in `fit` also a frozen body's features
            fitting = self._finetuning.frozen_epochs == "all" and attached_trainer(self) is not None
            fits = "backbone" not in self.hparams or len(given) == 3 or (fitting and len(given) == 1)
        if not fits:
            raise ValueError(
                f"The model was built for inputs of shape {wanted}, and these have {given}. With a checkpoint, use "
                "the config.yaml of the run that wrote it."
            )

    def training_step(self, batch: Any) -> Tensor:
        inputs, target, index = split_batch(batch)
        preds = self(inputs)
        if (
            self.embeds_inputs and preds.ndim == 2
        ):  # each head learns alone, unless the objective keeps a state by sample
            alone = not self.tpauc_objective.needs_index
            preds, target = (
                (preds.flatten(), target.repeat_interleave(preds.shape[1])) if alone else (preds.mean(1), target)
            )
            index = None if alone else index
        return self.tpauc_step(preds, target, index=index)

    def on_train_epoch_start(self) -> None:
        if self._finetuning.is_on:
            self._finetuning.prepare(self._backbone, self.current_epoch, self.trainer.world_size > 1)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        if self._finetuning.is_frozen_in(self.current_epoch):
            for parameter in optimizer.param_groups[1]["params"]:
                parameter.grad = None

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        inputs, target, _ = split_batch(batch)
        return self.tpauc_step(self(inputs), target)

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(split_batch(batch, labelled=False)[0])

    def configure_optimizers(self) -> Any:
        options = {name: self.hparams[name] for name in ("optimizer", "learning_rate", "weight_decay", "schedule")}
        parameters: Any = self.parameters()
        if self._finetuning.is_on:
            parameters = self._finetuning.groups(self, self._backbone, options["learning_rate"])
        made = make_optimization(self, parameters, **options)
        if isinstance(network := self.network, Averaged):
            made["optimizer"].register_step_post_hook(lambda *_: network.update())
        return made

    def on_train_start(self) -> None:
        self.on_train_epoch_start()  # which a run that resumes within an epoch leaves out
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
        learnt = {"input_kinds": stored.get("input_kinds"), "image_size": self._asked_size or stored.get("image_size")}
        differs = any(self.hparams[name] != value for name, value in learnt.items())
        # A table's width follows its rules, and the checkpoint's take the place of those that were just learnt.
        is_a_table = "rules" in checkpoint.get("LongTailDataModule", {}).get("source", {})
        if self.network is None or differs or (is_a_table and stored["input_shape"] != self.hparams["input_shape"]):
            self.hparams.update(learnt)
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
                + ", averaged" * bool(side.get("weight_averaging"))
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
    metadata.update({name: module.hparams[name] for name in ("input_shape", *_FROM_THE_DATA)})


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
