"""A pretrained network that is never trained, and turns an image or a text into columns."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from lightning_tpauc._types import Options, State
from lightning_tpauc.models._backbones import Backbone, build_backbone, input_format, library_and_name
from lightning_tpauc.models._hub import (
    HUB,
    SentenceEncoder,
    hub_body,
    image_model_config,
    packed,
    sentence_model,
    unpacked,
)


@dataclass(frozen=True, eq=False)
class FrozenEncoder:
    """An encoder as plain data, so that a checkpoint holds all of it.

    Attributes:
        name: Such as hf/facebook/dinov2-small.
        settings: What it is built with. One for images has their "format".
        tensors: Its weights, or for a model of the hub its files.
    """

    name: str
    settings: Options
    tensors: dict[str, Tensor]

    @classmethod
    def of_images(cls, name: str, size: int | None) -> "FrozenEncoder":
        """Fetch one that sees images at ``size``, or else at its own."""
        library, model = library_and_name(name)
        with torch.random.fork_rng(devices=[]):
            if library == HUB:
                settings = image_model_config(model)
                tensors = packed(hub_body(model, settings["architecture"], pretrained=True))
            else:
                settings = {"format": json.loads(json.dumps(input_format(library, model)._asdict()))}
                tensors = dict(build_backbone(library, model, True, size, outputs=0).state_dict())
        return cls(name, settings | {"size": size}, tensors)

    @classmethod
    def of_texts(cls, name: str) -> "FrozenEncoder":
        """Fetch a sentence encoder."""
        library, model = library_and_name(name)
        if library != HUB:
            raise ValueError(f"{name} cannot read text. Take a model such as {HUB}/intfloat/e5-small-v2.")
        with torch.random.fork_rng(devices=[]):
            return cls(name, {}, packed(sentence_model(model), create_model_card=False))

    def state(self) -> State:
        """Return the arguments that make it again."""
        return {"name": self.name, "settings": self.settings, "tensors": self.tensors}

    @cached_property
    def digest(self) -> str:
        """Tells encoders apart by all that decides their features, and not by their names."""
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode())
        for name, tensor in self.tensors.items():
            digest.update(name.encode())
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _image_network(self) -> Backbone:
        library, model = library_and_name(self.name)
        if library == HUB:
            with unpacked(self.tensors) as folder:
                backbone = build_backbone(library, folder, True, self.settings["size"], 0, self.settings)
        else:
            backbone = build_backbone(library, model, False, self.settings["size"], 0)
            backbone.load_state_dict(self.tensors)
        if self.settings["format"]["interpolation"] == "bicubic":
            backbone.interpolation = "bicubic"
        return backbone

    def _text_network(self) -> SentenceEncoder:
        with unpacked(self.tensors) as folder:
            return SentenceEncoder(sentence_model(folder))

    def build(self) -> nn.Module:
        """Return the network, without the hub. It takes a batch of images from 0 to 1, or a list of texts."""
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            network = self._image_network() if "format" in self.settings else self._text_network()
        return network.requires_grad_(False).eval()
