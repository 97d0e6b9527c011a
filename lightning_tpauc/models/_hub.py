"""Models of images and of text from the Hugging Face hub, or from a folder in its layout. No code of theirs is run."""

import inspect
import json
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from lightning_tpauc._terminal import can_redraw
from lightning_tpauc._types import Options

HUB = "hf"
INSTALL_ADVICE = 'Install the extra `text` or `images`, as with `pip install "lightning-tpauc[text]"`.'

_MOST_TOKENS = 512
_CHARACTERS_OF_A_TOKEN = 30  # at most, so that a very long text is cut before it is tokenised


def has_transformers() -> bool:
    """Say whether the extra is installed."""
    return find_spec("transformers") is not None


@contextmanager
def transformers_for(name: str) -> Iterator[Any]:
    """Yield the library, which says nothing meanwhile unless it downloads a model."""
    if not has_transformers():
        raise ImportError(f"A model of the Hugging Face hub needs a library that is missing. {INSTALL_ADVICE}")
    import transformers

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
            options |= {"config": config, "use_safetensors": True, "output_loading_info": True}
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


def hub_json(name: str, file: str) -> dict[str, Any]:
    """Return one of a model's optional files, or nothing if it has none."""
    with transformers_for(name) as transformers:
        try:
            path = transformers.utils.cached_file(name, file)
        except OSError:
            return {}
    if path:
        return json.loads(Path(path).read_bytes())
    return {}


def packed(*parts: Any) -> dict[str, Tensor]:
    """Return the files of a model and its tokenizer as tensors of bytes, which a checkpoint can hold.

    Later versions of the library read these files, while the names in a ``state_dict`` change between them.
    """
    with tempfile.TemporaryDirectory() as folder:
        with transformers_for(folder):
            for part in parts:
                part.save_pretrained(folder)
        files = sorted(filter(Path.is_file, Path(folder).iterdir()))
        return {file.name: torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.uint8) for file in files}


@contextmanager
def unpacked(files: Mapping[str, Tensor]) -> Iterator[str]:
    """Yield a folder that holds what ``packed`` gave."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in files.items():
            Path(folder, Path(name).name).write_bytes(content.cpu().numpy().data)
        yield folder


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
        if takes_any_size:
            self._options = {"interpolate_pos_encoding": True}
        else:
            self._options = {}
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


def hub_tokenizer(name: str) -> Any:
    """Return a model's tokenizer."""
    with transformers_for(name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
    return tokenizer


def text_model_config(name: str) -> Options:
    """Return a model's "architecture", and its "tokens" and "pooling" as sentence-transformers has recorded them."""
    architecture = architecture_of(name)
    if "vocab_size" not in architecture:
        raise ValueError(f"{HUB}/{name} is not a model of text. Take one such as {HUB}/intfloat/e5-small-v2.")
    longest = min(_MOST_TOKENS, architecture.get("max_position_embeddings", _MOST_TOKENS))
    tokens = hub_json(name, "sentence_bert_config.json").get("max_seq_length") or longest
    takes_first = hub_json(name, "1_Pooling/config.json").get("pooling_mode_cls_token", False)
    return {"architecture": architecture, "tokens": tokens, "pooling": "first" if takes_first else "mean"}


class SentenceEncoder(nn.Module):
    """Gives each text a vector of length 1. It reads a text's first ``tokens``."""

    def __init__(self, body: Any, tokenizer: Any, tokens: int, pooling: str) -> None:
        super().__init__()
        if getattr(body.config, "is_encoder_decoder", False):
            self.body = body.get_encoder()
        else:
            self.body = body
        self._tokenizer, self._tokens, self._pooling = tokenizer, tokens, pooling

    def forward(self, texts: Sequence[str]) -> Tensor:
        starts = [text[: self._tokens * _CHARACTERS_OF_A_TOKEN] or " " for text in texts]
        tokens = self._tokenizer(starts, padding=True, truncation=True, max_length=self._tokens, return_tensors="pt")
        ids, mask = (tokens[name].to(self.body.device) for name in ("input_ids", "attention_mask"))
        hidden = self.body(input_ids=ids, attention_mask=mask).last_hidden_state
        if self._pooling == "first":
            pooled = hidden[:, 0]
        else:
            pooled = torch.einsum("ntw,nt->nw", hidden, mask.to(hidden.dtype))
        return nn.functional.normalize(pooled)
