"""Reading models of the Hugging Face hub, or of a folder in its layout. No code of theirs is run."""

import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lightning_tpauc._shell import can_redraw

HUB = "hf"
INSTALL_ADVICE = 'Install the extra `text` or `images`, as with `pip install "lightning-tpauc[text]"`.'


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
    return pooler if pooler is None or not list(pooler.parameters()) else None


def hub_json(name: str, file: str) -> dict[str, Any]:
    """Return one of a model's optional files, or nothing if it has none."""
    with transformers_for(name) as transformers:
        try:
            path = transformers.utils.cached_file(name, file)
        except OSError:
            return {}
    return json.loads(Path(path).read_bytes()) if path else {}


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
