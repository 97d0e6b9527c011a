"""Models of images and of text from the Hugging Face hub, or from a folder in its layout. No code of theirs is run."""

import inspect
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from lightning_tpauc._importing import needs_extra
from lightning_tpauc._terminal import can_redraw
from lightning_tpauc._types import Options

HUB = "hf"
INSTALL_ADVICE = 'Install the extra `text` or `images`, as with `pip install "lightning-tpauc[text]"`.'

_NO_KERNELS = {"use_kernels": False}  # which on CUDA would be fetched from the hub, and imported
_MOST_OBLONG = 100
_MOST_PIXEL_GAP = 0.06  # on average, in the processor's units
_OF_THE_LIBRARY = re.compile(r"sentence_transformers\.[\w.]+")
_CHARACTERS_OF_A_TOKEN = 30  # at most, so that a very long text is cut before it is tokenised


def has_library(name: str) -> bool:
    """Say whether an extra's library is installed."""
    return find_spec(name) is not None


@contextmanager
def transformers_for(name: str) -> Iterator[Any]:
    """Yield the library, which says nothing meanwhile unless it downloads a model."""
    if not has_library("transformers"):
        raise ImportError(f"A model of the Hugging Face hub needs a library that is missing. {INSTALL_ADVICE}")
    import transformers

    # Of a model without safetensors, the library would ask a service to convert it in its owner's repository.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    output = transformers.logging
    verbosity, had_bars = output.get_verbosity(), output.is_progress_bar_enabled()
    output.set_verbosity_error()
    if Path(name).is_dir() or not can_redraw(sys.stderr):
        output.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ValueError(
            f"{HUB}/{name} cannot be loaded: {cause} Give a model on the hub or a folder, with weights in safetensors "
            "and no code of its own."
        ) from error
    finally:
        output.set_verbosity(verbosity)
        if had_bars:
            output.enable_progress_bar()


def _architecture(config: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the names of the classes, and whatever could name code to fetch."""
    unwanted = ("id2label", "label2id", "auto_map", "_name_or_path", "_implementation")
    return {
        key: _architecture(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not any(word in str(key) for word in unwanted)
    }


def architecture_of(name: str) -> dict[str, Any]:
    """Return a model's config in plain types."""
    with transformers_for(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    return _architecture(json.loads(config.to_json_string(use_diff=False)))


def hub_body(name: str, architecture: Mapping[str, Any], pretrained: bool) -> Any:
    """Build a model without its head. Only ``pretrained`` reads anything."""
    with transformers_for(name) as transformers:
        config = transformers.AutoConfig.for_model(**_architecture(architecture))
        options = {"trust_remote_code": False, "dtype": torch.float32}
        if pretrained:
            options |= {"config": config, "use_safetensors": True, "output_loading_info": True} | _NO_KERNELS
            body, loading = transformers.AutoModel.from_pretrained(name, **options)
            if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
                raise ValueError(f"it lacks the weights {missing[0]!r}.")
        else:
            body = transformers.AutoModel.from_config(config, **options)
    body.pooler = _without_weights(getattr(body, "pooler", None))
    return body


def _without_weights(pooler: nn.Module | None) -> nn.Module | None:
    """A trained pooler belongs to a head that is not used, and many files lack it."""
    if pooler is None or not list(pooler.parameters()):
        return pooler
    return None


def packed(model: Any, **options: Any) -> dict[str, Tensor]:
    """Return the files of a model as tensors of bytes, which a checkpoint can hold.

    Later versions of the libraries read these files, while the names in a ``state_dict`` change between them.
    """
    for part in model.modules():
        if hasattr(part, "should_save_on_this_rank"):  # every rank needs its own copy
            part.should_save_on_this_rank = bool
    with tempfile.TemporaryDirectory() as folder:
        with transformers_for(folder):
            model.save_pretrained(folder, **options)
        files = [file for file in sorted(Path(folder).rglob("*")) if file.is_file()]
        contents = {file.relative_to(folder).as_posix(): bytearray(file.read_bytes()) for file in files}
    return {name: torch.from_numpy(np.frombuffer(content, np.uint8)) for name, content in contents.items()}


@contextmanager
def unpacked(files: Mapping[str, Tensor]) -> Iterator[str]:
    """Yield a folder that holds what ``packed`` gave."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in files.items():
            path = Path(folder, *(part for part in re.findall(r"[\w.-]+", name) if part.strip(".")))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.cpu().numpy().data)
        yield folder


class Sizing(NamedTuple):
    """How an image becomes a square.

    Attributes:
        side: That of the square.
        interpolation: The name of one of Pillow's filters.
        crop: The share of the shorter side that is kept around the centre. None squeezes the whole image in.
        draft: Whether a large JPEG is decoded at a fraction of its size, and a first page stands for all.
        white: The value of white in a 16-bit image. None says that training had no such image.
    """

    side: int
    interpolation: str = "bilinear"
    crop: float | None = None
    draft: bool = False
    white: int | None = None


def squared(image: Image.Image, sizing: Sizing) -> Image.Image:
    """Return the square."""
    resampling = Image.Resampling[sizing.interpolation.upper()]
    if sizing.crop is None:
        return image.resize((sizing.side, sizing.side), resampling)
    if max(image.size) > _MOST_OBLONG * min(image.size):  # which would be enlarged whole, only to be cut
        width, height = (min(length, _MOST_OBLONG * min(image.size)) for length in image.size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    shorter = int(sizing.side / sizing.crop)
    width, height = (int(shorter * length / min(image.size)) for length in image.size)
    left, top = round((width - sizing.side) / 2), round((height - sizing.side) / 2)
    return image.resize((width, height), resampling).crop((left, top, left + sizing.side, top + sizing.side))


def _image_format(processor: dict[str, Any]) -> Options:
    """Return the fields of ``InputFormat`` that do what an image processor does."""
    size, side, crop = processor["size"], None, None
    resized = size.get("shortest_edge") or size["height"]
    if processor.get("do_center_crop") and processor.get("crop_size"):
        side = processor["crop_size"]["height"]
        if "shortest_edge" in size or side < resized:
            crop = min(1.0, side / resized)
        else:
            crop = None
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


def image_model_config(name: str) -> Options:
    """Return all that builds a model again without the hub: its "architecture", and the "format" of its images."""
    architecture = architecture_of(name)
    if not {"num_channels", "vision_config"} & architecture.keys():
        raise ValueError(f"{HUB}/{name} is not a model of images. One for text reads a table's `text` columns.")
    with transformers_for(name) as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    if "mask_ratio" in architecture:  # a masked autoencoder would hide patches at random
        architecture["mask_ratio"] = 0.0
    return {"architecture": architecture, "format": _checked_format(name, processor)}


def _checked_format(name: str, processor: Any) -> Options:
    """Return the format, once it has made of a picture what the model's own processor does."""
    down, across = np.mgrid[:150, :200]
    picture = Image.fromarray(np.stack([200 + 0 * down, across * 1.25, 20 + down], 2).astype(np.uint8))
    with suppress(LookupError, TypeError, AttributeError, RuntimeError):
        found = _image_format(processor.to_dict())
        pixels = np.asarray(squared(picture, Sizing(found["size"], found["interpolation"], found["crop"]))) / 255
        ours = torch.from_numpy((pixels - found["mean"]) / found["std"]).permute(2, 0, 1)[None]
        theirs = processor(picture, return_tensors="pt").pixel_values
        if ours.shape == theirs.shape and (ours - theirs).abs().mean() <= _MOST_PIXEL_GAP:
            return found
    raise ValueError(
        f"{HUB}/{name} prepares its images in a way that this package cannot repeat, so its features would be wrong. "
        "Take that network from timm, or a model such as hf/facebook/dinov2-small."
    )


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
        if takes_any_size:
            self._options = {"interpolate_pos_encoding": True}
        else:
            self._options = {}
        with torch.set_grad_enabled(outputs > 0):
            features = self.eval()._features(torch.zeros(1, 3, size, size))
        width, weights = features.shape[1], [each for each in self.body.parameters() if each.requires_grad]
        # What only pretraining or the library's own head uses gets no gradient, which DDP would wait for.
        self.unused: list[nn.Parameter] = []
        if features.requires_grad:
            gradients = torch.autograd.grad(features.sum(), weights, allow_unused=True)
            self.unused = [
                each.requires_grad_(False) for each, found in zip(weights, gradients, strict=True) if found is None
            ]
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


def _modules_file(name: str) -> Path | None:
    """Return the list of a sentence encoder's modules, if it has one. Offline, not knowing that is an error."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

    if Path(name).is_dir():
        return next(Path(name).glob("modules.json"), None)
    try:
        return Path(hf_hub_download(name, "modules.json"))
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError:
        if try_to_load_from_cache(name, "modules.json") is None:
            raise OSError("how it pools its tokens is not in the cache, and the hub cannot be reached.") from None
        return None


def sentence_model(name: str) -> Any:
    """Return a model as sentence-transformers builds it, from that library's own modules alone."""
    with needs_extra("text", "An encoder of text"), transformers_for(name):
        from sentence_transformers import SentenceTransformer

        if "vocab_size" not in architecture_of(name):
            raise ValueError(f"it is not a model of text, as {HUB}/intfloat/e5-small-v2 is.")
        listed = _modules_file(name)
        for module in json.loads(listed.read_bytes()) if listed else ():
            if not _OF_THE_LIBRARY.fullmatch(module["type"]):
                raise ValueError(f"it has the module {module['type']!r}.")
        options = _NO_KERNELS | {"use_safetensors": True, "dtype": torch.float32}
        model = SentenceTransformer(name, device="cpu", trust_remote_code=False, model_kwargs=options)
    model.tokenizer.pad_token = model.tokenizer.pad_token or model.tokenizer.eos_token
    return model


class SentenceEncoder(nn.Module):
    """Gives each text a vector of length 1."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, texts: Sequence[str]) -> Tensor:
        starts = [text[: self.model.max_seq_length * _CHARACTERS_OF_A_TOKEN] or " " for text in texts]
        options = {"convert_to_tensor": True, "normalize_embeddings": True, "show_progress_bar": False}
        return self.model.encode(starts, batch_size=len(starts), **options).clone()
