"""An image model of the Hugging Face hub, as a network with a linear head."""

import inspect
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from lightning_tpauc.models._hub import HUB, architecture_of, transformers_for


def _image_format(processor: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of ``InputFormat`` that do what an image processor does."""
    size, side, crop = processor["size"], None, None
    resized = size.get("shortest_edge") or size["height"]
    if processor.get("do_center_crop") and processor.get("crop_size"):
        side = processor["crop_size"]["height"]
        crop = min(1.0, side / resized) if "shortest_edge" in size or side < resized else None
    elif "shortest_edge" in size and resized < 384:  # from which size on ConvNeXt's processor squeezes
        crop = processor.get("crop_pct", 1.0)
    normalises = processor.get("do_normalize", False)
    return {
        "size": side or resized,
        "mean": list(processor["image_mean"]) if normalises else [0.0] * 3,
        "std": list(processor["image_std"]) if normalises else [1.0] * 3,
        "interpolation": Image.Resampling(processor.get("resample", Image.Resampling.BILINEAR)).name.lower(),
        "crop": crop,
    }


def image_model_config(name: str) -> dict[str, Any]:
    """Return all that builds a model again without the hub: its "architecture", and the "format" of its images."""
    architecture = architecture_of(name)
    if not {"num_channels", "vision_config"} & architecture.keys():
        raise ValueError(f"{HUB}/{name} is not a model of images. One for text reads a table's `text` columns.")
    with transformers_for(name) as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    return {"architecture": architecture, "format": _image_format(processor.to_dict())}


class HubImageNetwork(nn.Module):
    """A transformer's features are its first token and the mean of the others, and a convolution's are its mean.

    Args:
        body: The library's model.
        size: The side of its images.
        outputs: The logits of each image. With 0 it gives the features.
    """

    def __init__(self, body: Any, size: int, outputs: int) -> None:
        super().__init__()
        self.body = getattr(body, "vision_model", body)
        takes_any_size = "interpolate_pos_encoding" in inspect.signature(self.body.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if takes_any_size else {}
        for name, parameter in self.body.named_parameters():
            if "mask_token" in name:  # which only pretraining uses, and whose gradient DDP would wait for
                parameter.requires_grad_(False)
        with torch.no_grad():
            width = self.eval()._features(torch.zeros(1, 3, size, size)).shape[1]
        self.head = nn.Linear(width, outputs) if outputs else nn.Identity()
        self.train()

    def get_classifier(self) -> nn.Module:
        """Return the head, as timm's networks do."""
        return self.head

    def _features(self, images: Tensor) -> Tensor:
        hidden = self.body(pixel_values=images, **self._options).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self._features(images))
