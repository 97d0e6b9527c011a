"""A complete LightningModule: a network, the mixin's objective and an optimiser."""

import copy
import inspect
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lightning_tpauc._files import check_intact
from lightning_tpauc._internals import attached_trainer, state_dict_notes
from lightning_tpauc._types import State, plain
from lightning_tpauc.data._batches import AnyBatch, split_batch, weight_of
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data.inputs._images import check_image_size
from lightning_tpauc.functional._checks import check_choice, check_open_share, check_positive
from lightning_tpauc.functional._labels import LeftOut, Limit
from lightning_tpauc.losses._base import Objective
from lightning_tpauc.losses._named import ObjectiveName, describe_objective
from lightning_tpauc.migrations._checkpoints import KEY, migrate
from lightning_tpauc.models._averaged import Averaged
from lightning_tpauc.module._loading import ModelMaker, built_by, is_ensemble, is_of_classifier, restored_predictor
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._network import Finetuning, FrozenEpochs, NetworkModule
from lightning_tpauc.module._optimization import OptimizerName, Schedule, apply_new_options, make_optimization
from lightning_tpauc.module._warmup import Warmup
from lightning_tpauc.serving._ensemble import Recipe
from lightning_tpauc.serving._predictor import Predictor, own_entries

_LARGEST_RATE = 1e30  # beyond which an optimiser's step leaves float32


class TPAUCClassifier(TPAUCMixin, NetworkModule):
    """A ready-made LightningModule that trains a classifier for the two-way partial AUC.

    Calling the module returns one logit for each sample and label.

    Args:
        backbone: The network: linear, mlp, tabular, resnet20, timm/NAME, torchvision/NAME or hf/NAME. You can also pass
            your own module that returns the logits. Its input may be a dict of tensors.
        min_tpr: The lowest true positive rate that counts, from 0 to 1. With several labels, it may be a dict by label.
        max_fpr: The highest false positive rate that counts, from 0 to 1. With several labels, it may be a dict by
            label.
        objective: The loss to train with: a name such as band, tpauc, scaled-sigmoid or bce, or an `Objective`.
        warmup_epochs: The length of the warm-up, in epochs. The warm-up trains with `warmup_objective` first.
        warmup_share: The length of the warm-up, as a share of the run. If no length is given, band and bce have
            none, and the other objectives 0.2.
        warmup_objective: The loss that is used during the warm-up.
        optimizer: AdamW, or SGD with Nesterov momentum 0.9.
        learning_rate: The peak learning rate of the schedule.
        weight_decay: The optimiser's weight decay.
        schedule: How the learning rate changes. With "linear" it rises for a tenth of the run and then falls to 0. With
            "exponential" it is multiplied by 0.99 after each epoch.
        pretrained: Download the backbone's pretrained weights and start from them.
        hidden_sizes: The sizes of the hidden layers of the MLP or the tabular network.
        dropout: The dropout rate of those hidden layers.
        input_shape: The shape of one input. By default it comes from the DataModule.
        input_kinds: The kind of each input of the tabular network, such as a number or a category. By default it comes
            from the DataModule.
        image_size: The side length, in pixels, of the images that a pretrained backbone or an encoder sees. By default
            it is the source's `image_size`, or else the network's own size.
        frozen_epochs: Train only the head of a timm, torchvision or hf backbone for this many epochs. Pass "all" to
            keep the body frozen throughout.
        body_rate_factor: The learning rate of that backbone's body, as a multiple of the head's learning rate.
        weight_averaging: Predict with a moving average of the weights. The value is the share of the old average that
            is kept at each step, such as 0.99.
        labels: The names of the labels, if there are several. By default they come from the DataModule.
        left_out: Labels that are trained but do not count in the mean over labels. Pass "rare" to leave out any label
            that has too few samples.
        auxiliary_classes: If the data has more than two classes, also train a second head to tell all of them apart.
            It improves a deep network's features, and plays no part in scoring.
        hub_config: The configuration that builds an hf/NAME backbone without the Hugging Face Hub. By default it is
            read from the Hub, and checkpoints store it.

    Examples:
        >>> import torch
        >>> model = TPAUCClassifier("mlp", min_tpr=0.7, max_fpr=0.3, input_shape=[6])
        >>> model(torch.zeros(5, 6)).shape
        torch.Size([5])
    """

    _tpauc_is_classifier = True

    def __init__(
        self,
        backbone: str | nn.Module = "linear",
        *,
        min_tpr: Limit,
        max_fpr: Limit,
        objective: ObjectiveName | Objective = "band",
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
        labels: Sequence[str | int] | None = None,
        left_out: LeftOut = None,
        auxiliary_classes: bool = False,
        hub_config: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        # Modules and NumPy scalars among the hyperparameters would stop a checkpoint from loading with weights_only.
        given = {"backbone": backbone, "objective": objective, "warmup_objective": warmup_objective}
        self.save_hyperparameters(ignore=[name for name, value in given.items() if isinstance(value, nn.Module)])
        self.hparams.update({name: plain(value) for name, value in self.hparams.items()})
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
                "`frozen_epochs` and `body_rate_factor` are for a backbone of timm, torchvision or hf. For this one, "
                "set them to 0 and 1."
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
            labels=labels,  # type: ignore[arg-type]
            left_out=left_out,
        )
        self.hparams["labels"] = self.tpauc_state.labels
        self._trained_with: str | None = None
        self._start_network(backbone)

    def _tpauc_take_labels(self, labels: Sequence[str] | None) -> None:
        super()._tpauc_take_labels(labels)
        if self.hparams["labels"] != self.tpauc_state.labels:
            self.hparams["labels"] = self.tpauc_state.labels
            if self.network is not None:  # which was built for one label, and has not been trained
                self._build(self.hparams["input_shape"], pretrained=False)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load a classifier as Lightning does. The checkpoint of folds or of a blend gives their ensemble instead."""
        if isinstance(checkpoint_path, str | Path) and Path(checkpoint_path).is_file():
            check_intact(checkpoint_path)
            with suppress(UnpicklingError):  # which Lightning's own option `weights_only` decides about
                checkpoint = torch.load(checkpoint_path, "cpu", weights_only=True)
                migrate(checkpoint)
                if KEY in checkpoint and is_ensemble(checkpoint):
                    backbone = kwargs.get("backbone")
                    make = backbone and (lambda **stored: cls(copy.deepcopy(backbone), **stored))
                    return predictor_of(checkpoint, make).model
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if "labels" in state_dict_notes(state_dict):
            self._tpauc_take_labels(state_dict_notes(state_dict)["labels"])
        return super().load_state_dict(state_dict, *args, **kwargs)

    def setup(self, stage: str) -> None:
        strategy = self.trainer.strategy
        if isinstance(strategy, DeepSpeedStrategy) or not isinstance(strategy, SingleDeviceStrategy | DDPStrategy):
            raise ValueError(
                f"`TPAUCClassifier` does not shard its network, so it cannot use {type(strategy).__name__}. "
                'Use `strategy="ddp"`, or put `TPAUCMixin` into a module of your own that shards itself.'
            )
        datamodule: Any = getattr(self.trainer, "datamodule", None)
        if stage == "fit":
            self._tpauc_take_labels(datamodule.labels if isinstance(datamodule, LongTailDataModule) else None)
        if self.tpauc_objective.needs_index and hasattr(datamodule, "return_indices"):
            datamodule.return_indices = True
        if stage == "fit" and self.hparams["auxiliary_classes"]:
            if not isinstance(datamodule, LongTailDataModule) or self.embeds_inputs:
                raise ValueError(
                    "`auxiliary_classes` needs the classes of a `LongTailDataModule`, and another network than "
                    "`tabular`."
                )
            datamodule.return_classes |= datamodule.num_classes > 2

    def training_step(self, batch: AnyBatch) -> Tensor:
        inputs, target, index = split_batch(batch)
        weight = weight_of(batch)
        if self.auxiliary_head is not None:
            preds, of_classes = self._with_classes(inputs)
            loss = self.tpauc_step(preds, target, index=index, sample_weight=weight)
            return loss + cross_entropy(of_classes, batch.classes)  # type: ignore[union-attr]
        preds = self(inputs)
        if not self.embeds_inputs:
            return self.tpauc_step(preds, target, index=index, sample_weight=weight)
        by_head = preds.reshape(len(preds), -1, *self.tpauc_state.label_shape)
        if self.tpauc_objective.needs_index:  # whose state has one place for each sample
            return self.tpauc_step(by_head.mean(1), target, index=index, sample_weight=weight)
        heads = by_head.shape[1]  # each of which learns alone
        weight = None if weight is None else weight.repeat_interleave(heads)
        return self.tpauc_step(by_head.flatten(0, 1), target.repeat_interleave(heads, 0), sample_weight=weight)

    def on_train_epoch_start(self) -> None:
        if self._finetuning.is_on:
            self._finetuning.prepare(self._backbone, self.current_epoch, self.trainer.world_size > 1)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        if self._finetuning.is_frozen_in(self.current_epoch):
            for parameter in optimizer.param_groups[1]["params"]:
                parameter.grad = None

    def validation_step(self, batch: AnyBatch, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        inputs, target, _ = split_batch(batch)
        return self.tpauc_step(self(inputs), target, sample_weight=weight_of(batch))

    test_step = validation_step

    def predict_step(self, batch: AnyBatch, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(split_batch(batch, labelled=False)[0])

    def configure_optimizers(self) -> Any:
        options = {name: self.hparams[name] for name in ("optimizer", "learning_rate", "weight_decay", "schedule")}
        parameters: Any = self.parameters()
        if self._finetuning.is_on:
            parameters = self._finetuning.groups(self, self._backbone, options["learning_rate"])
        # These networks are small enough for the optimiser's many calls to count.
        is_small = self.hparams.get("backbone") in ("linear", "mlp", "tabular")
        fused = is_small and self.device.type == "cpu" and self.trainer.precision == "32-true"
        made = make_optimization(self, parameters, **options, fused=fused)
        if isinstance(network := self.network, Averaged):
            made["optimizer"].register_step_post_hook(lambda *_: network.update())
        return made

    def on_train_start(self) -> None:
        self.on_train_epoch_start()  # which a run that resumes within an epoch leaves out
        if self._trained_with not in (None, objective := describe_objective(self.tpauc_objective)):
            rank_zero_warn(f"The checkpoint was trained with {self._trained_with}; training goes on with {objective}.")

    def on_save_checkpoint(self, checkpoint: State) -> None:
        super().on_save_checkpoint(checkpoint)
        entries = own_entries(checkpoint)
        entries["objective"] = describe_objective(self.tpauc_objective)
        entries["finished_warmup_epochs"] = None if self.tpauc_warming_up else self.tpauc_state.warmup_epochs

    def on_load_checkpoint(self, checkpoint: State) -> None:
        super().on_load_checkpoint(checkpoint)
        if not is_of_classifier(checkpoint):
            raise ValueError(
                "The checkpoint was not written by `TPAUCClassifier`. Give one from a run's checkpoints folder, or "
                "name your own module with --model."
            )
        self._hold_to_labels(checkpoint["hyper_parameters"].get("labels"))
        self._trained_with = checkpoint[KEY]["objective"]
        self._keep_finished_warmup(checkpoint)
        is_a_table = "rules" in checkpoint.get("LongTailDataModule", {}).get("source", {})
        self._build_as_stored(checkpoint, is_a_table)
        checkpoint["state_dict"] = self._fitting_state(checkpoint)
        apply_new_options(checkpoint, self.hparams)

    def _hold_to_labels(self, stored: list[str] | None) -> None:
        self._tpauc_take_labels(stored)
        if stored != self.hparams["labels"]:
            was, now = (f"the labels {names}" if names else "one label" for names in (stored, self.hparams["labels"]))
            raise ValueError(
                f"The checkpoint was trained for {was}, and this run has {now}. Use the config.yaml of the run that "
                "wrote it."
            )

    def _keep_finished_warmup(self, checkpoint: State) -> None:
        """A share of a run that has been made longer must not start the warm-up again."""
        stored, finished = checkpoint["hyper_parameters"], checkpoint[KEY]["finished_warmup_epochs"]
        same_warmup = all(stored[name] == self.hparams[name] for name in ("warmup_epochs", "warmup_share"))
        resuming = attached_trainer(self) is not None and self.trainer.state.fn == "fit"
        if resuming and same_warmup and finished is not None:
            self._tpauc_warmup = Warmup(epochs=min(finished, checkpoint["epoch"] + 1))


def _untrained(make: ModelMaker | None, checkpoint: State, recipe: Recipe) -> nn.Module:
    if make is not None or not is_of_classifier(checkpoint):
        return built_by(make, checkpoint, recipe)
    stored = checkpoint["hyper_parameters"]
    if "backbone" not in stored:
        raise ValueError(
            "The checkpoint does not say how to build its network, which was given as a module. Give `model=` a "
            "function that builds the classifier, such as `lambda: TPAUCClassifier(MyNetwork(), ...)`."
        )
    known = inspect.signature(TPAUCClassifier).parameters.keys() - {"objective", "warmup_objective", "pretrained"}
    return TPAUCClassifier(**{name: value for name, value in stored.items() if name in known})


def predictor_of(checkpoint: State, make: ModelMaker | None = None) -> Predictor:
    """Open a checkpoint's predictor. ``make`` is needed for any module but this classifier."""
    return restored_predictor(checkpoint, partial(_untrained, make))
