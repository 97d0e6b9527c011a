"""The classifier's network: building it once the data is known, freezing its body, and giving it its inputs."""

import hashlib
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_tpauc._internals import attached_trainer, state_dict_notes
from lightning_tpauc._types import State
from lightning_tpauc.data._batches import Tensors, is_empty, map_inputs
from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.models._averaged import Averaged
from lightning_tpauc.models._backbones import Backbone, head_of
from lightning_tpauc.models._build import build_model, hub_config_of, image_size_of, resizing_of
from lightning_tpauc.models._fitted import TERM

FrozenEpochs = int | Literal["all"]

_AUXILIARY = "auxiliary_head."
_OBJECTIVE_STATE = ("tpauc_objective.", "_tpauc_warmup_objective.", _AUXILIARY)
_FROM_THE_DATA = ("input_kinds", "image_size")
_NEEDS_OWN_NETWORK = "The inputs are a dict, which no named backbone takes. Pass a module that does as `backbone`."


@dataclass(frozen=True)
class Finetuning:
    """How a backbone's body is trained."""

    frozen_epochs: FrozenEpochs
    body_rate_factor: float

    def __post_init__(self) -> None:
        check_positive("body_rate_factor", self.body_rate_factor)
        if self.frozen_epochs != "all" and not (isinstance(self.frozen_epochs, int) and self.frozen_epochs >= 0):
            raise ValueError(f"`frozen_epochs` must be a count from 0 on, or all; got {self.frozen_epochs!r}.")

    @property
    def is_on(self) -> bool:
        """Whether the body is treated unlike the head."""
        return self.frozen_epochs != 0 or self.body_rate_factor != 1

    def is_frozen_in(self, epoch: int) -> bool:
        """Say whether the body rests in an epoch."""
        return self.frozen_epochs == "all" or epoch < self.frozen_epochs

    def prepare(self, backbone: Backbone, epoch: int, several_processes: bool) -> None:
        """Set a backbone up for an epoch."""
        backbone.frozen = self.is_frozen_in(epoch)
        backbone.train(backbone.training)
        # DDP keeps in step only what had a gradient at the start, so there a body that will thaw keeps having one.
        has_gradient = not backbone.frozen or (several_processes and self.frozen_epochs != "all")
        unused = set(map(id, getattr(backbone.network, "unused", ())))
        for parameter in backbone.body_parameters():
            parameter.requires_grad_(has_gradient and id(parameter) not in unused)

    def groups(self, module: nn.Module, backbone: Backbone, learning_rate: float) -> list[dict[str, Any]]:
        """Return the optimiser's groups: the head and any parameters of the objective, and then the body."""
        body = backbone.body_parameters()
        of_body = set(map(id, body))
        rest = [parameter for parameter in module.parameters() if id(parameter) not in of_body]
        return [{"params": rest}, {"params": body, "lr": learning_rate * self.body_rate_factor}]


class FrozenBody(nn.Module):
    """A backbone without its head, as an encoder whose features are computed once."""

    name = "the frozen body"

    def __init__(self, backbone: Backbone, prepare: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.backbone, self._prepare = backbone, prepare

    @property
    def digest(self) -> str:
        """Of all that decides the features."""
        backbone = self.backbone
        digest = hashlib.sha256(f"{backbone.size} {backbone.interpolation} {backbone.mean.dtype}".encode())
        for tensor in (*backbone.body_parameters(), *backbone.buffers()):
            digest.update(tensor.detach().float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def build(self) -> nn.Module:
        return self

    def forward(self, images: Tensor) -> Tensor | None:
        """Return None for a network whose logit is not one linear layer of some features."""
        features = self.backbone.features(self._prepare(images.to(self.backbone.mean.device)))
        if features is None:
            return None
        return features.float()


def _of_network(state: State) -> State:
    return {key: value for key, value in state.items() if not key.startswith(_OBJECTIVE_STATE)}


def _shapes(state: State) -> dict[str, object]:
    return {key: getattr(value, "shape", None) for key, value in _of_network(state).items()}


def _in_words(options: Mapping[str, object]) -> str:
    words = f"{options.get('backbone', 'a module')} on inputs of {options['input_shape']}"
    if options.get("weight_averaging"):
        words += ", averaged"
    return words


def _note_input_shape(module: "NetworkModule", state_dict: Any, prefix: str, metadata: dict[str, Any]) -> None:
    metadata.update({name: module.hparams[name] for name in ("input_shape", "labels", *_FROM_THE_DATA)})


class NetworkModule(LightningModule):
    """The base of ``TPAUCClassifier``, which reads its options from that one's ``hparams``."""

    _finetuning: Finetuning

    def _start_network(self, backbone: str | nn.Module) -> None:
        """Take a module, or build a named network now if its inputs are known."""
        shape = self.hparams["input_shape"]
        self.network = self._averaged(backbone) if isinstance(backbone, nn.Module) else None
        self.embeds_inputs, self.asked_image_size = backbone == "tabular", self.hparams["image_size"]
        self.image_size, self.resizing = self.asked_image_size, None
        self.keeps_small_images = isinstance(backbone, str) and "/" in backbone
        self.keeps_small_images &= not (self.hparams["pretrained"] or self._finetuning.is_on or self.asked_image_size)
        if isinstance(backbone, str):
            hub_config = self.hparams["hub_config"] = hub_config_of(backbone, self.hparams["hub_config"])
            self.image_size = self.asked_image_size or image_size_of(backbone, hub_config)
            self.resizing = resizing_of(backbone, hub_config)
        if shape is not None and len(shape) == 3:  # a loaded model wants the size that it was trained at
            self.image_size = int(shape[-1])
        if self.resizing and self.asked_image_size:  # which keeps the whole image
            self.resizing = self.resizing[0], None
        self._is_restored = False
        self.auxiliary_head: nn.Linear | None = None
        self.register_state_dict_post_hook(_note_input_shape)
        if shape is not None and not self.hparams["pretrained"]:
            self._build(shape, pretrained=False)

    def _averaged(self, network: nn.Module) -> nn.Module:
        decay = self.hparams["weight_averaging"]
        if decay is None:
            return network
        return Averaged(network, decay)

    @property
    def _backbone(self) -> Any:
        """The network that is trained."""
        if isinstance(self.network, Averaged):
            return self.network.live
        return self.network

    @property
    def frozen_body(self) -> FrozenBody | None:
        """For the DataModule: a body that never trains."""
        if self._finetuning.frozen_epochs != "all":
            return None
        return FrozenBody(self._backbone, self._prepared)

    def _build(self, input_shape: Sequence[int], pretrained: bool) -> None:
        if "backbone" in self.hparams:
            self.hparams["input_shape"] = [int(size) for size in input_shape]
            options = {name: self.hparams[name] for name in ("hidden_sizes", "dropout", "hub_config", *_FROM_THE_DATA)}
            options["num_labels"] = len(self.hparams["labels"] or [None])
            network = build_model(self.hparams["backbone"], input_shape, pretrained=pretrained, **options)
            if isinstance(network, Backbone) and self._finetuning.frozen_epochs == "all":
                self._finetuning.prepare(network, 0, several_processes=False)
                warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")  # as a frozen body should be
            network = self._averaged(network)
            self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def configure_model(self) -> None:
        # Outside `fit`, the checkpoint says what to build.
        if attached_trainer(self) is None or self.trainer.state.fn != "fit":
            return
        data = getattr(self.trainer, "datamodule", None)
        lacks_kinds = self.embeds_inputs and self.hparams["input_kinds"] is None
        if self.network is None or (lacks_kinds and not self._is_restored and getattr(data, "input_kinds", None)):
            # Lightning has made its device the default. Data is read on the CPU, and a seed gives the same weights.
            with torch.device("cpu"):
                self._build_for(data)
        classes = data.num_classes if self.hparams["auxiliary_classes"] and data else 0
        if classes > 2 and self.auxiliary_head is None:
            head = head_of(self._backbone)
            self.auxiliary_head = nn.Linear(head.weight.shape[1], classes, device="cpu").to(head.weight)

    def _with_classes(self, inputs: Tensors) -> tuple[Tensor, Tensor]:
        """Return the logits, and those that the second head makes of what the first head is given."""
        features: list[Tensor] = []
        with head_of(self._backbone).register_forward_pre_hook(lambda _, given: features.append(given[0])):
            logits = self(inputs)
        if not features or self.auxiliary_head is None:
            raise ValueError("`auxiliary_classes` needs a network that ends in its last `nn.Linear`. Set it to false.")
        pooled = features[-1].flatten(2).mean(2) if features[-1].ndim == 4 else features[-1]
        return logits, self.auxiliary_head(pooled)

    def _build_for(self, data: Any) -> None:
        shape = self.hparams["input_shape"] or getattr(data, "input_shape", None)
        if shape is None:
            raise ValueError("Without a `LongTailDataModule`, pass `input_shape`, or a module as `backbone`.")
        if not self.embeds_inputs and TERM in (getattr(data, "input_kinds", None) or ()):
            raise ValueError("Beside the member `ngrams`, a network needs the backbone `tabular`.")
        if self.embeds_inputs and self.hparams["input_kinds"] is None:
            self.hparams["input_kinds"] = getattr(data, "input_kinds", None)
        if "/" in self.hparams["backbone"] and self.asked_image_size is None:
            self.hparams["image_size"] = getattr(getattr(data, "source", None), "image_size", None)
            if self.keeps_small_images and len(shape) == 3 and shape[-1] < (self.image_size or 0):
                self.hparams["image_size"] = shape[-1]
        self._build(shape, self.hparams["pretrained"])

    def _build_as_stored(self, checkpoint: State, is_a_table: bool) -> None:
        """Build the network that a checkpoint describes."""
        stored = checkpoint["hyper_parameters"]
        if "backbone" not in stored and "backbone" in self.hparams:
            raise ValueError("The checkpoint's network was passed as a module. Pass the same module as `backbone`.")
        learnt = {
            "input_kinds": stored["input_kinds"],
            "image_size": self.asked_image_size or stored["image_size"],
        }
        differs = any(self.hparams[name] != value for name, value in learnt.items())
        # A table's width follows its rules, and the checkpoint's take the place of those that were just learnt.
        if self.network is None or differs or (is_a_table and stored["input_shape"] != self.hparams["input_shape"]):
            self.hparams.update(learnt)
            self._build(stored["input_shape"], pretrained=False)
        self._is_restored = True

    def _fitting_state(self, checkpoint: State) -> State:
        """Refuse the weights of another network, and start afresh the state of another objective."""
        stored, own = checkpoint["state_dict"], self.state_dict()
        if _shapes(stored) != _shapes(own):
            raise ValueError(
                f"The checkpoint holds another network ({_in_words(checkpoint['hyper_parameters'])}) than this model "
                f"({_in_words(self.hparams)}). Use the config.yaml of the run that wrote it."
            )
        if stored.keys() == own.keys():
            return stored
        return own | _of_network(stored)

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        # Spawned processes hand bare weights back to one that has seen no data, and so has no network yet.
        if self.network is None and (shape := state_dict_notes(state_dict).get("input_shape")):
            self.hparams.update({name: state_dict_notes(state_dict).get(name) for name in _FROM_THE_DATA})
            self._build(shape, pretrained=False)
        if self.auxiliary_head is None and f"{_AUXILIARY}weight" in state_dict:
            state_dict = {name: value for name, value in state_dict.items() if not name.startswith(_AUXILIARY)}
        return super().load_state_dict(state_dict, *args, **kwargs)

    def forward(self, inputs: Tensors) -> Tensor:
        if self.network is None:
            raise ValueError(
                "The classifier has no trained weights. Fit it first, or pass a checkpoint as `ckpt_path`."
            )
        if isinstance(inputs, Mapping) and "backbone" in self.hparams:
            raise ValueError(_NEEDS_OWN_NETWORK)
        if not self.training and isinstance(inputs, Tensor):
            self._check_shape(inputs)
        inputs = map_inputs(self._prepared, inputs)
        labels = self.hparams["labels"]
        if is_empty(inputs):
            shape = (0,) if labels is None else (0, len(labels))
            return torch.zeros(shape, dtype=self.dtype, device=self.device)  # type: ignore[arg-type]
        # Half-precision logits would tie, so scores that are measured or reported are computed without autocast.
        with nullcontext() if self.training else torch.autocast(self.device.type, enabled=False):
            logits = self.network(inputs)
        if labels is not None:
            return logits
        return logits.squeeze(1)

    def _prepared(self, inputs: Tensor) -> Tensor:
        if inputs.is_floating_point():
            inputs = inputs.to(self.dtype)
        if inputs.ndim != 4:
            return inputs
        return inputs.contiguous(memory_format=torch.channels_last)

    def _check_shape(self, inputs: Tensor) -> None:
        wanted, given = self.hparams["input_shape"], list(inputs.shape[1:])
        if self.hparams.get("backbone") in ("linear", "mlp", "tabular"):
            fits = math.prod(given) == math.prod(wanted)
        else:  # a convolutional network takes images of any size, and with a frozen body also that one's features
            is_frozen = self._finetuning.frozen_epochs == "all"
            fits = "backbone" not in self.hparams or len(given) == 3 or (is_frozen and len(given) == 1)
        if not fits:
            raise ValueError(
                f"The model was built for inputs of shape {wanted}, and these have {given}. With a checkpoint, use "
                "the config.yaml of the run that wrote it."
            )
