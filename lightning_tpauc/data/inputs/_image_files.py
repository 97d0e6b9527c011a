"""Finding and decoding image files."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")  # none of which starts another program
_UNREADABLE = (".heic", ".heif", ".dcm", ".nii", ".nii.gz", ".svs", ".jp2")
_CHANNELS = (1, 3, 4)
_PHOTOMETRIC_TAG = 262


def check_image_size(size: int) -> None:
    """Refuse a side that no network is meant for."""
    if not 8 <= size <= 4096:
        raise ValueError(f"`image_size` must be from 8 to 4096 pixels, got {size}.")


def existing_folder(root: str | Path, advice: str) -> Path:
    """Return ``root`` as a path, or say that it is missing."""
    path = Path(root).expanduser()
    if not path.is_dir():
        raise FileNotFoundError(
            f"The data folder {path} {'is a file' if path.exists() else 'does not exist'}. {advice}"
        )
    return path


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def subfolders(folder: Path) -> list[str]:
    """Return the sorted names of the folders in ``folder``, without hidden ones."""
    return sorted(entry.name for entry in os.scandir(folder) if entry.is_dir() and not _is_stray(entry.name))


def image_files(root: Path, folder: str = "") -> Iterator[str]:
    """Yield the images at any depth under ``root / folder``, as paths from ``root``."""
    with os.scandir(root / folder) as entries:
        for entry in entries:
            relative = f"{folder}/{entry.name}" if folder else entry.name
            if _is_stray(entry.name):
                continue
            if entry.is_dir():
                yield from image_files(root, relative)
            elif entry.name.lower().endswith(_SUFFIXES):
                yield relative
            elif entry.name.lower().endswith(_UNREADABLE):
                raise ValueError(f"{root / relative} is in an image format that cannot be read. Convert it to PNG.")


class Sizing(NamedTuple):
    """How an image becomes a square.

    Attributes:
        side: That of the square.
        interpolation: The name of one of Pillow's filters.
        crop: The share of the shorter side that is kept around the centre. None squeezes the whole image in.
        draft: Whether a large JPEG is decoded at a fraction of its size, and a first page stands for all.
    """

    side: int
    interpolation: str = "bilinear"
    crop: float | None = None
    draft: bool = False


def _squared(image: Image.Image, sizing: Sizing) -> Image.Image:
    resampling = Image.Resampling[sizing.interpolation.upper()]
    if sizing.crop is None:
        return image.resize((sizing.side, sizing.side), resampling)
    shorter = int(sizing.side / sizing.crop)
    width, height = (int(shorter * length / min(image.size)) for length in image.size)
    left, top = round((width - sizing.side) / 2), round((height - sizing.side) / 2)
    return image.resize((width, height), resampling).crop((left, top, left + sizing.side, top + sizing.side))


def _deep_grey(image: Image.Image, white_is_zero: bool) -> np.ndarray:
    """Converting these to RGB would clip everything above 255."""
    pixels = np.asarray(image, dtype=np.float32) / (1 if image.mode == "F" else 65535)
    if not 0 <= pixels.min() <= pixels.max() <= 1:
        raise ValueError("its values fit neither 16 unsigned bits nor floats from 0 to 1")
    if image.mode != "F" and 0 < pixels.max() < 1 / 4:
        warnings.warn(
            "A 16-bit image uses at most 14 of its bits, so it is read as nearly black, unlike the same picture in 8 "
            "bits. Scale all images to the full range, or keep all of them, in training and later, in one format.",
            stacklevel=1,
        )
    return 1 - pixels if white_is_zero else pixels


def _as_tensor(image: Image.Image, sizing: Sizing) -> Tensor:
    """Return an image upright, in RGB and as a square, as (3, side, side) floats from 0 to 1."""
    # An MPO file is a photo with its preview, and a later page has been chosen by the caller.
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO" and image.tell() == 0:
        if not sizing.draft:
            raise ValueError("it has several pages or frames, and each needs a file of its own")
        warnings.warn("An image has several pages or frames, and only the first is scored.", stacklevel=1)
    white_is_zero = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == 0  # which Pillow heeds only up to 8 bits
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        grey = np.asarray(_squared(Image.fromarray(_deep_grey(image, white_is_zero)), sizing)).clip(0, 1)
        return torch.from_numpy(grey[..., None].repeat(3, 2)).permute(2, 0, 1)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return torch.from_numpy(np.asarray(_squared(image.convert("RGB"), sizing), dtype=np.float32) / 255).permute(2, 0, 1)


def _draft(image: Image.Image, side: int) -> None:
    size = image.size
    image.draft(None, (side, side))
    if image.size != size:
        warnings.warn(
            "This run decodes a large JPEG file at a fraction of its size, so the same picture gets a slightly "
            "different score in another form. Keep to files, or train it anew.",
            stacklevel=1,
        )


def read_image(path: Path, sizing: Sizing) -> Tensor:
    """Return an image file as a network takes it."""
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in _known_formats()]) as image:
            if sizing.draft:
                _draft(image, sizing.side)
            return _as_tensor(image, sizing)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"The image {path} cannot be read: {error}. Replace or remove it.") from None


def is_image_file(path: str | os.PathLike[str]) -> bool:
    """Say whether a file is named as an image is."""
    return os.fspath(path).lower().endswith(_SUFFIXES + _UNREADABLE)


def as_image(image: Any, sizing: Sizing) -> Tensor:
    """Return what ``read_image`` gives, also for an open image, or for its bytes with the channels first or last."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image).expanduser(), sizing)
    if is_bytes_of_image(image):
        pixels = np.asarray(image.cpu() if isinstance(image, Tensor) else image)
        pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 and len(pixels) in _CHANNELS else pixels
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if not isinstance(image, Image.Image):
        raise TypeError(
            f"An image must be a path or a PIL image, not a {type(image).__name__}. Stack tensors into one."
        )
    # One that is not decoded yet is still its file.
    if getattr(image, "tile", None) and image.tell() == 0 and (name := getattr(image, "filename", "")):
        return read_image(Path(name), sizing)
    return _as_tensor(image, sizing)


def is_bytes_of_image(value: Any) -> bool:
    """Say whether something is one image's pixels from 0 to 255."""
    if not isinstance(value, Tensor | np.ndarray) or value.dtype not in (torch.uint8, np.uint8):
        return False
    return value.ndim == 2 or (value.ndim == 3 and (value.shape[0] in _CHANNELS or value.shape[-1] in _CHANNELS))


def _known_formats() -> list[str]:
    Image.init()
    return Image.ID
